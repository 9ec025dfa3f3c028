"""What some code brings along, and so which parts of a large library are worth compiling after all.

A **footprint** is all that functions or classes lead to, by the names in their bytecode. The search
ends at a limit, so it costs little however large the library is.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from recursive.core.analysis.mentions import imported_by, mentions_of
from recursive.core.objects import libraries
from recursive.core.objects.instances import (
    CONTAINERS,
    SCALARS,
    attributes,
    has_only_attributes,
    items_in,
)
from recursive.core.objects.introspection import (
    captured_by,
    code_objects,
    functions_in,
    is_class,
    is_dunder,
    is_module,
    weakly_cached,
)
from recursive.core.objects.libraries import is_large_library, is_library
from recursive.core.objects.mro import class_member, class_members
from recursive.core.support.reachable import Worklist, breadth_first

MAX_FUNCTIONS = 500
_MAX_IN_A_HELPER = 32
_NUMERIC_MODULES = ("builtins", "itertools", "math", "numpy", "operator", "scipy", "warnings")
_REFUSED = (
    "GET_AITER",
    "GET_AWAITABLE",
    "LOAD_BUILD_CLASS",
    "dir",
    "eval",
    "exec",
    "locals",
    "vars",
)
"""The operations and the builtins that the frontend may refuse."""
_ARITHMETIC = ("-", "*", "/", "//", "**", "@")


def footprint(
    roots: Iterable[object],
    is_entered: Callable[[Any], bool],
    limit: int = MAX_FUNCTIONS,
    named: Mapping[str, object] | None = None,
) -> list[Any] | None:
    """All that is reached, or None if that takes entering more than `limit` functions.

    With `named`, one of those, or a plain method of a class, counts only once its name is spelled.
    """
    pending: Worklist[Any] = Worklist(key=id)
    pending.add(*roots)
    for name, value in (named or {}).items():
        pending.add_when_named(name, value)
    found = []
    for value in pending:
        found.append(value)
        if not (type(value) is FunctionType or is_class(value) or is_module(value)):
            pending.add(*_behind(value))
        elif not is_entered(value):
            continue
        elif type(value) is FunctionType:
            if (limit := limit - 1) < 0:
                return None
            mentions, namespace = mentions_of(value.__code__), value.__globals__
            pending.add(*(namespace[name] for name in mentions.globals if name in namespace))
            pending.add(*imported_by(value), *captured_by(value).values(), value.__defaults__)
            pending.mention(mentions.names)
        else:
            pending.add(*((*value.__bases__, type(value)) if is_class(value) else ()))
            for name, member in list(vars(value).items()):
                if is_class(value) and (named is None or is_dunder(name)):
                    pending.add(member)
                elif not is_dunder(name):
                    pending.add_when_named(name, member)
    return found


def _behind(value: Any) -> Iterator[object]:
    cls = type(value)
    if issubclass(cls, CONTAINERS):
        yield from (it for it in list(items_in(value)) if type(it) not in SCALARS)
    elif cls is libraries.CACHE_WRAPPER:
        yield value.__wrapped__
    elif issubclass(cls, libraries.HOLDERS):
        yield from functions_in(value)
    if not is_library(cls):
        yield cls


@weakly_cached
def is_numeric_helper(fn: FunctionType) -> bool:
    """Whether a large library's function does arithmetic, and needs only a few like itself."""
    owner = fn.__globals__.get(fn.__code__.co_qualname.partition(".")[0])
    methods = class_members(owner) if is_class(owner) else {}  # type: ignore[arg-type]
    found = footprint([fn], is_large_library, _MAX_IN_A_HELPER, methods)
    if found is None or not all(map(_is_numeric, found)):
        return False
    functions = (it for it in found if type(it) is FunctionType and not is_library(it))
    codes = (code for it in functions for code in code_objects(it.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    if any((it.argval if it.opname == "LOAD_GLOBAL" else it.opname) in _REFUSED for it in steps):
        return False
    return any(it.opname == "BINARY_OP" and it.argrepr.rstrip("=") in _ARITHMETIC for it in steps)


def _is_numeric(value: Any) -> bool:
    cls = type(value)
    if cls in SCALARS or issubclass(cls, (*CONTAINERS, *libraries.HOLDERS, np.ndarray, np.ufunc)):
        return True
    if is_class(value) and issubclass(value, BaseException):
        return True
    if not is_library(value):
        return (cls is FunctionType or is_module(value)) and is_large_library(value)
    home = value.__name__ if is_module(value) else getattr(value, "__module__", cls.__module__)
    return str(home or "builtins").partition(".")[0] in _NUMERIC_MODULES


def adopt_root(root: Any, entries: Iterable[str] = ()) -> None:
    """Take the modules that `root` needs for the user's own, if they are few enough to compile.

    For what the user asks us to compile. Their own package may be installed, and be large.
    """
    if type(root) is MethodType:
        root, entries = root.__self__, [root.__name__]
    if type(root) is FunctionType:
        if not _is_large_function(root):
            return
        found = footprint([root], is_large_library, named={})
    else:
        cls = type(root)
        methods = [class_member(cls, name) for name in ("__call__", "forward", *entries)]
        if not (is_large_library(cls) or any(map(_is_large_function, methods))):
            return
        roots = [*_parts_of(root), *class_members(cls).values()]
        found = footprint(roots, is_large_library, named={})
    if found:
        libraries.adopt(found)


def adopt_class(cls: type) -> None:
    """As `adopt_root`, for a class that is to be compiled in place."""
    if is_large_library(cls):
        libraries.adopt(footprint([cls, *vars(cls).values()], is_large_library, named={}) or ())


def _is_large_function(value: object) -> bool:
    """Not one that only wraps a function of the user's."""
    is_large = type(value) is FunctionType and is_large_library(value)
    return is_large and not libraries.holds_user_code(value)


def _parts_of(model: object) -> Iterator[object]:
    """The model, and the objects and functions in it that are of the same packages as its class."""
    packages = {_package_of(base) for base in type(model).__mro__}

    def is_kin(value: object) -> bool:
        return _package_of(value if type(value) is FunctionType else type(value)) in packages

    def held_by(value: Any) -> Iterable[object]:
        if issubclass(type(value), CONTAINERS):
            return (it for it in items_in(value) if type(it) not in SCALARS)
        is_open = has_only_attributes(type(value)) and is_kin(value)
        return attributes(value).values() if is_open else ()

    parts = breadth_first([model], held_by)
    return (it for it in parts if not is_library(it) and is_kin(it))


def _package_of(subject: Any) -> str:
    return str(subject.__module__).partition(".")[0]
