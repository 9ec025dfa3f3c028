"""Functions from text. They are ordinary Python functions, whose source is kept in `linecache`."""

from __future__ import annotations
import __future__

import ast
import builtins
import itertools
import linecache
import re
import textwrap
import unicodedata
import weakref
from collections.abc import Container
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.core.analysis.reachability import all_nodes
from recursive.core.frontend import graph_of
from recursive.core.frontend.source import parse, source_from_text, span_of
from recursive.core.ir import Source
from recursive.core.objects.introspection import functions_in
from recursive.core.ops import python
from recursive.core.support.errors import ArgumentError, CompileError

_numbers = itertools.count(1)


def scope_of(frame: FrameType) -> dict[str, Any]:
    """What names mean in a frame now, less those that tell where its module came from."""
    visible = {"np": np, **frame.f_globals, **frame.f_locals}
    return {
        name: it for name, it in visible.items() if str(name).isidentifier() and name[:2] != "__"
    }


def _mentioned(scope: dict[str, Any], text: str) -> dict[str, Any]:
    """Only the names that the text mentions, so as to keep nothing else alive."""
    text = unicodedata.normalize("NFKC", text)  # as Python does to names
    if re.search(r"\b(globals|eval|exec|__globals__|f_globals)\b", text):
        return scope
    words = set(re.findall(r"\w+", text))
    return {n: it for n, it in scope.items() if n in words or (not n.isascii() and n in text)}


class Text:
    """A string of `def`s and imports, with the globals that they will have."""

    def __init__(self, text: str, scope: dict[str, Any]) -> None:
        if not isinstance(text, str):
            raise ArgumentError(f"define: expected source text, found {describe(text)}")
        path = f"<string {next(_numbers)}>"
        self._source = source = source_from_text(textwrap.dedent(text), path)
        needed = _mentioned(scope, text)
        self._namespace = {**needed, "__name__": "<string>", "__loader__": _TextLoader(source)}
        self._tree = parse(source)

    def define(self, taken: Container[str], are_global: bool) -> dict[str, Any]:
        """What the `def`s make, by name. Methods do not become globals."""
        made: dict[str, Any] = {}
        for statement in self._tree.body:
            match statement:
                case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                    if name in taken or (name in made and not statement.decorator_list):
                        raise self._error(statement, f"`{name}` is already defined")
                    self._run(statement, made)
                    self._namespace.update(made if are_global else {})
                case ast.Import() | ast.ImportFrom():
                    self._run(statement, self._namespace)
                case ast.Expr(value=ast.Constant()):
                    pass
                case _:
                    raise self._error(statement, "expected a `def` or an `import`")
        for fn in (fn for member in made.values() for fn in functions_in(member)):
            if type(fn) is FunctionType and fn.__globals__ is self._namespace:
                self._check_names(fn)
        return made

    def _run(self, statement: ast.stmt, names: dict[str, Any]) -> None:
        lazily = __future__.annotations.compiler_flag
        code = compile(ast.Module([statement], []), self._source.path, "exec", lazily, True)
        try:
            exec(code, self._namespace, names)
        except Exception as error:  # in a default, a decorator or an import
            raise self._error(statement, f"{type(error).__name__}: {error}") from error

    def _check_names(self, fn: FunctionType) -> None:
        """Nothing can add to these globals later, so a missing one is a mistake on any branch."""
        nodes = list(all_nodes(graph_of(fn)))
        known = {*self._namespace, *vars(builtins)}
        known.update(node.attrs["name"] for node in nodes if node.op is python.SET_GLOBAL)
        for node in nodes:
            if node.op is python.GLOBAL and (name := node.attrs["name"]) not in known:
                hint = "define it in the text, or in the caller's scope beforehand"
                raise CompileError(node.span, f"name `{name}` is not defined", hint)

    def _error(self, statement: ast.stmt, message: str) -> CompileError:
        return CompileError(span_of(statement, self._source), message)


class _TextLoader:
    """Keeps the text for as long as its functions live, even if `linecache` is cleared."""

    def __init__(self, source: Source) -> None:
        self._text = "".join(source.lines)
        linecache.cache[source.path] = len(self._text), None, list(source.lines), source.path
        weakref.finalize(self, linecache.cache.pop, source.path, None).atexit = False

    def get_data(self, path: str) -> bytes:
        return self._text.encode()
