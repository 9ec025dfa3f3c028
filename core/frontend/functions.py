"""The frontend's entry points. Each code object is located, parsed and lowered at most once."""

from __future__ import annotations

import ast
import contextlib
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Generic, TypeVar

from recursive.core.frontend.definition import Definition
from recursive.core.frontend.limits import deep_stack
from recursive.core.frontend.source import Location, locate, parse, source_from_text
from recursive.core.ir import Graph
from recursive.core.objects.stored import stored_in
from recursive.core.support.meters import timed

T = TypeVar("T")


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    """Python has already warned about this text, and one thread parses at a time."""
    with deep_stack(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=SyntaxWarning)
        warnings.filterwarnings("ignore", "invalid (octal )?escape", DeprecationWarning)
        yield


class _PerCode(Generic[T]):
    """A cache by identity, because code objects from different files can be equal."""

    def __init__(self, compute: Callable[[FunctionType], T]) -> None:
        self._compute = compute
        self._results: dict[int, T] = {}

    def __call__(self, function: FunctionType) -> T:
        key = id(function.__code__)
        if key not in self._results:
            with _parsing():
                if key not in self._results:
                    self._results[key] = self._compute(function)
                    weakref.finalize(function.__code__, self._results.pop, key).atexit = False
        return self._results[key]


_location_of = _PerCode(locate)


def graph_of(function: FunctionType) -> Graph:
    """The generic graph of this very function, not of one that it wraps. Shared: never edit it."""
    stored = stored_in(function.__globals__)
    if stored and (code := stored.code.get(id(function.__code__))):
        return code.graph
    return _graph_of(function)


def definition_of(function: FunctionType) -> Definition:
    """Raises `CompileError`, as `graph_of` does, if the source is missing or has changed."""
    return _definition_of(function)


@_PerCode
def _graph_of(function: FunctionType) -> Graph:
    location, code = _location_of(function), function.__code__

    from recursive.core.frontend.lowering import lower
    from recursive.core.frontend.syntax import Syntax

    names = function.__globals__
    frame_names = tuple(dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars))
    with timed(code.co_qualname, "parsing"):
        return lower(Syntax(location, code), code.co_qualname, code.co_freevars, names, frame_names)


@_PerCode
def _definition_of(function: FunctionType) -> Definition:
    location = _location_of(function)
    span = location.span
    text = "".join(span.source.lines[span.line - 1 : span.end_line])
    has_annotation = any(isinstance(node, ast.AnnAssign) for node in ast.walk(location.node))
    if not has_annotation and not re.search(r"#\s*type:", text):
        return Definition(span)  # as most do, and so spares libcst the work

    from recursive.core.frontend.declarations import read_definition
    from recursive.core.frontend.syntax import Syntax

    return read_definition(Syntax(location))


def graphs_from_source(text: str, path: str, module_names: Iterable[str] = ()) -> dict[str, Graph]:
    """The graphs of the top-level `def`s. Nothing is run: not decorators, nor other statements.

    `module_names` are the globals that the functions will have besides those in the text.
    """
    from recursive.core.frontend.lowering import lower
    from recursive.core.frontend.syntax import Syntax

    source = source_from_text(text, path)
    with _parsing():
        tree = parse(source)
        module = compile(tree, path, "exec", dont_inherit=True)
        names = {*module_names, *module.co_names}
        return {
            node.name: lower(Syntax(Location(source, node)), node.name, (), names)
            for node in tree.body
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        }
