"""Keep the source of a class within reach when `cloudpickle` sends it to another process by value.

It may blank the file names in the code, and a notebook's cells are in no file to begin with. A
wrong text does no harm, since the frontend takes only one that gives the running bytecode.
"""

from __future__ import annotations

import linecache
import os
from types import CodeType, FunctionType
from typing import NamedTuple

from recursive.core.analysis.footprints import footprint
from recursive.core.objects.libraries import is_any_library


class Origins(NamedTuple):
    paths: dict[tuple[str, int], str]
    """Of each function that the class leads to, by its qualified name and its first line."""
    texts: dict[str, list[str]]
    """The lines of those that are no files."""


def origins_of(cls: type) -> Origins:
    paths = {_key(fn): fn.__code__.co_filename for fn in _functions_of(cls)}
    texts = {it: linecache.getlines(it) for it in paths.values() if not os.path.isfile(it)}
    return Origins(paths, {path: lines for path, lines in texts.items() if lines})


def restore(cls: type, origins: Origins) -> None:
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


def _key(fn: FunctionType) -> tuple[str, int]:
    return fn.__code__.co_qualname, fn.__code__.co_firstlineno


def _moved(code: CodeType, path: str) -> CodeType:
    constants = (_moved(it, path) if type(it) is CodeType else it for it in code.co_consts)
    return code.replace(co_filename=path, co_consts=tuple(constants))
