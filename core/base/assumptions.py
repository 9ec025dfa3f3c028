"""What compiled code takes for granted, and no guard checks.

A later `script` may share a program only while all of it still holds. Globals are checked apart,
by their `Bindings`.
"""

from __future__ import annotations

import gc
from types import FunctionType
from weakref import WeakKeyDictionary

from recursive.core.base.boundary import is_library
from recursive.core.directives import is_ignored, is_unused

_FILLED_IN_BY_PYTHON = ("__slotnames__", "__annotations__")


class _Snapshot:
    """Equal for the very same objects. It keeps none alive that might lead back to its owner."""

    def __init__(self, *objects: object) -> None:
        self.identities = tuple(map(id, objects))
        self._kept = [held for held in objects if not gc.is_tracked(held)]


class Assumptions:
    def __init__(self) -> None:
        self._classes: dict[type, dict[str, object]] = {}
        self._functions: WeakKeyDictionary[FunctionType, _Snapshot] = WeakKeyDictionary()
        self._members: dict[tuple[object, str], object] = {}
        self._has_failed = False

    @property
    def classes(self) -> list[type]:
        return list(self._classes)

    def about_class(self, cls: type) -> None:
        if cls not in self._classes and not is_library(cls):
            self._classes[cls] = _behaviour(cls)
            for base in (*cls.__bases__, type(cls)):
                self.about_class(base)

    def about_function(self, fn: FunctionType) -> None:
        parts = _parts(fn)
        self._has_failed |= self._functions.setdefault(fn, parts).identities != parts.identities

    def about_member(self, owner: object, name: str) -> None:
        """Of a library's module or class."""
        member = vars(owner).get(name)
        self._has_failed |= self._members.setdefault((owner, name), member) is not member

    def review_classes(self) -> None:
        """Code is being made now, so it will outlast a change that is later undone."""
        self._has_failed |= not all(
            _are_identical(members, _behaviour(cls)) for cls, members in self._classes.items()
        )

    def hold(self) -> bool:
        self.review_classes()
        for fn in list(self._functions):
            self.about_function(fn)
        for owner, name in self._members:
            self.about_member(owner, name)
        return not self._has_failed


def _parts(fn: FunctionType) -> _Snapshot:
    named = (part for item in (fn.__kwdefaults__ or {}).items() for part in item)
    marks = is_ignored(fn), is_unused(fn)
    return _Snapshot(fn.__code__, *marks, *(fn.__defaults__ or ()), *named)


def _behaviour(cls: type) -> dict[str, object]:
    """The members of a class, less the values of mere data, which code reads as it runs."""
    members: dict[str, object] = {
        name: member if hasattr(type(member), "__get__") or str(name).startswith("__") else None
        for name, member in list(vars(cls).items())
        if name not in _FILLED_IN_BY_PYTHON
    }
    return members | {"__bases__": cls.__bases__}


def _are_identical(one: dict[str, object], other: dict[str, object]) -> bool:
    return one.keys() == other.keys() and all(other[name] is it for name, it in one.items())
