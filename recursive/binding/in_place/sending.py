"""Keep the source of a class within reach when `cloudpickle` sends it to another process by value.

It may blank the file names in the code, and a notebook's cells are in no file to begin with. A
wrong text does no harm, since the frontend takes only one that gives the running bytecode.
"""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

from recursive.core.analysis.footprints import footprint
from recursive.core.objects.introspection import is_class
from recursive.core.objects.libraries import is_any_library, user_functions_in
from recursive.core.objects.mro import own_members

_DEFINITIONS = (ast.FunctionDef, ast.Lambda, ast.Import, ast.ImportFrom)
_BY_VALUE = frozenset(("cloudpickle", "dill"))


class SentSources(NamedTuple):
    paths: dict[tuple[str, int], str]
    """Of each function that the class leads to, by its qualified name and its first line."""
    texts: dict[str, list[str]]
    """The lines of the cells, which are no files."""


def is_sending_by_value() -> bool:
    """Whether the pickler that is at work takes a class that it cannot name."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    owners = (it.f_locals.get("self") for it in frames if it.f_code.co_name == "dump")
    bases = type(next(owners, None)).__mro__
    return any(not _BY_VALUE.isdisjoint(base.__module__.split(".")) for base in bases)


def origins_of(cls: type) -> SentSources:
    paths = {_key(fn): fn.__code__.co_filename for fn in _functions_of(cls)}
    others = (fn.__code__.co_filename for fn in _defined_beside(cls))
    cells = (it for it in dict.fromkeys([*paths.values(), *others]) if not os.path.isfile(it))
    texts = {path: _definitions_in(tuple(linecache.getlines(path))) for path in cells}
    return SentSources(paths, {path: lines for path, lines in texts.items() if lines})


def restore(cls: type, origins: SentSources) -> None:
    """For the copy of the class, once it is whole."""
    for path, lines in origins.texts.items():
        linecache.cache[path] = sum(map(len, lines)), None, lines, path
    for fn in _functions_of(cls):
        given = fn.__code__.co_filename
        if (path := origins.paths.get(_key(fn), given)) != given and not linecache.getlines(given):
            fn.__code__ = _moved(fn.__code__, path)


def _functions_of(cls: type) -> list[FunctionType]:
    found = footprint([cls], lambda it: not is_any_library(it)) or ()
    return [it for it in found if type(it) is FunctionType and not is_any_library(it)]


def _defined_beside(cls: type) -> Iterator[FunctionType]:
    """In `__main__`. An instance may hold one, as an estimator does its kernel."""
    namespace = vars(sys.modules["__main__"]) if cls.__module__ == "__main__" else {}
    for value in list(namespace.values()):
        for member in own_members(value).values() if is_class(value) else [value]:
            yield from (fn for fn in user_functions_in(member) if fn.__globals__ is namespace)


@functools.lru_cache(256)
def _definitions_in(lines: tuple[str, ...]) -> list[str]:
    """The other lines are left blank, since they may hold what the user would not send."""
    try:
        statements = ast.parse("".join(lines)).body
    except (SyntaxError, ValueError):
        return []
    kept = ["\n"] * len(lines)
    for statement in statements:
        if any(isinstance(node, _DEFINITIONS) for node in ast.walk(statement)):
            first = min(it.lineno for it in (statement, *getattr(statement, "decorator_list", ())))
            kept[first - 1 : statement.end_lineno] = lines[first - 1 : statement.end_lineno]
    return kept


def _key(fn: FunctionType) -> tuple[str, int]:
    return fn.__code__.co_qualname, fn.__code__.co_firstlineno


def _moved(code: CodeType, path: str) -> CodeType:
    constants = (_moved(it, path) if type(it) is CodeType else it for it in code.co_consts)
    return code.replace(co_filename=path, co_consts=tuple(constants))
