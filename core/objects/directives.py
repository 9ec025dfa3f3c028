"""The decorators that steer the compiler, and the base classes that identify its own objects.

None changes how the code behaves in plain Python.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from types import CodeType, FrameType, FunctionType
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

from recursive.annotations.declared import describe
from recursive.core.objects.introspection import functions_in
from recursive.core.support.errors import ArgumentError

T = TypeVar("T")


def export(target: T) -> T:
    """Make a method an entry, compiled by `script` along with `forward`."""
    return _mark(target, "_recursive_export")


def ignore(target: T) -> T:
    """Leave a function uncompiled: compiled code calls it as plain Python."""
    Floors.ignored.update(fn.__code__ for fn in _marked(target) if type(fn) is FunctionType)
    return _mark(target, "_recursive_ignore")


def unused(target: T) -> T:
    """Leave a function uncompiled: compiled code that calls it raises."""
    return _mark(target, "_recursive_unused")


def is_exported(fn: object) -> bool:
    return _has_mark(fn, "_recursive_export")


def is_ignored(fn: object) -> bool:
    return _has_mark(fn, "_recursive_ignore")


def is_unused(fn: object) -> bool:
    return _has_mark(fn, "_recursive_unused")


class Scripted:
    """A scripted function or method. Compiled code may call `original` in its place."""

    original: Callable[..., Any]
    highest_order: int | None = None
    """The highest order of derivative that it allows, or None for any."""

    @property
    def adds_frames(self) -> bool:
        """Whether each call from Python goes through Python code of ours."""
        return False


def unscripted(value: Any) -> Any:
    """The original of a scripted function or method. Anything else is given back."""
    return value.original if issubclass(type(value), Scripted) else value


class Marked:
    """A subclass of `ndarray` that only says what kind of slot it is for."""

    __slots__ = ()


class ScriptedObject:
    """Python's handle on an object. Compiled code may use `__target__` in its place."""

    __slots__ = ("__reads__", "__record__", "__target__", "__writes__")
    __seals__: ClassVar[Collection[Any]] = ()
    """Those of its frozen weights. A model that has any has classes of handles of its own."""
    __record__: Any
    __target__: Any
    __reads__: dict[str, Any]
    __writes__: dict[str, Any]
    """These two hold shortcuts by name: see `core/backends/cpython/shortcuts.py`."""


class HandleAddresses:
    """`recursive/binding/addresses.py` says whose `id` stands for an object's in compiled code."""

    holder_of: ClassVar[Callable[[object], object]] = lambda value: value
    are_taken_by: ClassVar[Callable[[FunctionType], bool]] = lambda _: False
    """Whether a function that is not compiled may call `id`."""
    for_callback: ClassVar[Callable[[object], object]] = lambda value: value
    """What such a function gets, so that it finds the `id` that compiled code does."""


class Floors:
    """The user's functions that run in place of compiled code: see `core/runtime/originals.py`."""

    is_under: ClassVar[Callable[[FrameType], bool]] = lambda _: False
    allowed: ClassVar[WeakSet[CodeType]] = WeakSet()
    """The code that may have given way to its original."""
    ignored: ClassVar[WeakSet[CodeType]] = WeakSet()
    """The code that is plain Python wherever it is called."""


def is_scripting() -> bool:
    """True in compiled code, where the branch for plain Python is not compiled."""
    return Floors.is_under(sys._getframe(1))


def annotate(type: object, value: T) -> T:
    """State the type of a value, as in `annotate(list[int], [])`. Gives the value itself."""
    return value


def _marked(target: object) -> list[Any]:
    if not isinstance(target, type):
        return functions_in(target)
    members = (fn for member in vars(target).values() for fn in functions_in(member))
    return [fn for fn in members if isinstance(fn, FunctionType)]


def _mark(target: T, mark: str) -> T:
    for fn in _marked(target):
        if not (callable(fn) and isinstance(getattr(fn, "__dict__", None), dict)):
            name = mark.rpartition("_")[2]
            raise ArgumentError(f"@{name} takes a Python function, found {describe(fn)}")
        vars(fn)[mark] = True
    return target


def _has_mark(member: object, mark: str) -> bool:
    functions = functions_in(member)
    return bool(functions) and mark in getattr(functions[0], "__dict__", ())
