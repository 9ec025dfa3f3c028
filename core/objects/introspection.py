"""Facts about classes, functions and code objects, read without running the user's code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from recursive.core.objects.mro import InPlace
from recursive.core.objects.stored import ClassCache

T = TypeVar("T")
SubjectT = TypeVar("SubjectT")

CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "__setstate__")

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_weak_caches: list[WeakKeyDictionary[Any, Any]] = []


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_class(value: object) -> bool:
    """Whether it is a class. Unlike `isinstance`, this never reads `__class__`."""
    return issubclass(type(value), type)


def is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


def is_python_class(cls: type) -> bool:
    """Whether it is like those that `class` makes. A few that are written in C are too."""
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def cells_of(fn: FunctionType) -> dict[str, CellType]:
    """By the names of its free variables, in the order of its closure."""
    return dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))


def captured_by(fn: FunctionType) -> dict[str, Any]:
    """What its free variables hold. Those that are unbound are left out."""
    captured = {}
    for name, cell in cells_of(fn).items():
        with suppress(ValueError):
            captured[name] = cell.cell_contents
    return captured


def declared_parameters(callee: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(callee).parameters
    except (TypeError, ValueError):  # it is written in C
        return {}


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function defined inside it."""
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending.extend(inner for inner in code.co_consts if isinstance(inner, CodeType))


def mentioned_names(fn: FunctionType) -> set[str]:
    """The globals, attributes and imports that `fn` and its closures spell out."""
    return {name for code in code_objects(fn.__code__) for name in code.co_names}


def spelled_in(code: CodeType) -> set[str]:
    """Its `mentioned_names`, and its constants that are strings."""
    words = (it for inner in code_objects(code) for it in (*inner.co_names, *inner.co_consts))
    return {word for word in words if type(word) is str}


def functions_in(member: object) -> list[Any]:
    """The functions behind a member of a class, which may be a descriptor or a bound method."""
    if issubclass(type(member), InPlace):
        member = member.written  # type: ignore[attr-defined]
    if isinstance(member, property):
        return [fn for fn in (member.fget, member.fset, member.fdel) if fn is not None]
    if isinstance(member, functools.cached_property):
        return [member.func]
    if isinstance(member, (staticmethod, classmethod)) or inspect.ismethod(member):
        return [member.__func__]
    return [member]


def weakly_cached(compute: Callable[[SubjectT], T]) -> Callable[[SubjectT], T]:
    """Cache a fact about a class, a code object or the like, for as long as that lives."""
    cache: WeakKeyDictionary[SubjectT, T] = WeakKeyDictionary()
    _weak_caches.append(cache)

    @functools.wraps(compute)
    def cached(subject: SubjectT) -> T:
        try:
            return cache[subject]
        except KeyError:
            pass
        if (facts := ClassCache.about(subject)) is None:
            return cache.setdefault(subject, compute(subject))
        if (compute, subject) not in facts:
            facts[compute, subject] = compute(subject)
        return cast(T, facts[compute, subject])

    return cached


def clear_weak_caches() -> None:
    """For when the line between library code and the user's has moved."""
    for cache in _weak_caches:
        cache.clear()
