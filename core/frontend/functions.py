"""The frontend's entry points. Each code object is located, parsed and lowered at most once."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable
from inspect import Parameter
from types import FunctionType
from typing import TypeVar

from recursive.core.frontend.source import locate
from recursive.core.ir import Graph, Node
from recursive.core.objects.introspection import captured_by
from recursive.core.objects.sources import Definition
from recursive.core.objects.stored import stored_in
from recursive.core.ops import python
from recursive.core.support.collector import import_as_old
from recursive.core.support.errors import CompileError
from recursive.core.support.metrics import timed
from recursive.core.support.stack import deep_stack

T = TypeVar("T")
_SPREADS: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


def _per_code(compute: Callable[[FunctionType], T]) -> Callable[[FunctionType], T]:
    """A cache by identity, because code objects from different files can be equal."""
    results: dict[int, T] = {}

    def cached(function: FunctionType) -> T:
        if (key := id(function.__code__)) not in results:
            # One thread parses at a time, and Python has already warned about this text.
            with deep_stack(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", category=SyntaxWarning)
                warnings.filterwarnings("ignore", "invalid (octal )?escape", DeprecationWarning)
                if key not in results:
                    results[key] = compute(function)
                    weakref.finalize(function.__code__, results.pop, key).atexit = False
        return results[key]

    return cached


_location_of = _per_code(locate)


def graph_of(function: FunctionType) -> Graph:
    """The generic graph of this very function, not of one that it wraps. Shared: never edit it."""
    stored = stored_in(function.__globals__)
    if stored and (code := stored.code.get(id(function.__code__))):
        return code.graph
    return _graph_of(function)


@_per_code
def _graph_of(function: FunctionType) -> Graph:
    location, code = _location_of(function), function.__code__

    import_as_old("libcst")
    from recursive.core.frontend.statements import lower

    with timed(code.co_qualname, "parsing"):
        return lower(location, code.co_qualname, code.co_freevars, function.__globals__, code)


@_per_code
def definition_of(function: FunctionType) -> Definition:
    """Raises `CompileError`, as `graph_of` does, if the source is missing or has changed."""
    import_as_old("libcst")
    from recursive.core.frontend.declarations import read_definition

    return read_definition(_location_of(function))


def forwards_to_wrapped(wrapper: FunctionType) -> bool:
    """Whether a decorator's wrapper hands on its arguments untouched: `fn(self, *args, **kwargs)`.

    What `fn` declares of its parameters then holds for the wrapper's callers too. Any other wrapper
    may convert, add or drop arguments.
    """
    wrapped = vars(wrapper).get("__wrapped__")
    if type(wrapped) is not FunctionType:
        return False
    try:
        graph = graph_of(wrapper)
    except CompileError:
        return False
    parameters = graph.signature.parameters
    spelling = [_SPREADS.get(parameter.kind) for parameter in parameters.values()]
    code, named = wrapped.__code__, tuple(parameters)[:-2]
    if spelling != [None] * len(named) + ["*", "**"] or wrapper.__defaults__:
        return False
    if named != code.co_varnames[: code.co_argcount][: len(named)]:
        return False
    arguments = graph.body.params[len(graph.free_variables) :]
    names = {name for name, value in captured_by(wrapper).items() if value is wrapped}

    def is_forwarding(node: Node) -> bool:
        if node.op is not python.CALL or not (callee := node.inputs[0].node):
            return False
        is_wrapped = callee.op is python.CELL_GET and callee.attrs["name"] in names
        is_as_given = (
            list(node.inputs[1:]) == arguments and list(node.attrs["keywords"]) == spelling
        )
        return is_wrapped and is_as_given

    users = [*arguments[-2].users, *arguments[-1].users]
    return bool(users) and all(map(is_forwarding, users))
