"""The members for static methods, class methods and properties."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from recursive.binding.in_place.eligibility import (
    does_work,
    is_compilable,
)
from recursive.binding.in_place.members import Member, ScriptMember

if TYPE_CHECKING:
    from recursive.binding.in_place.classes import ScriptedClass


class _StaticMethod(Member, staticmethod):  # type: ignore[type-arg]
    def __init__(self, scripted: ScriptedClass, name: str, written: Any) -> None:
        super().__init__(ScriptMember(scripted, name, written.__func__, bound=False))
        self.scripted, self.name, self.written = scripted, name, written


class _ClassMethod(Member, classmethod):  # type: ignore[type-arg]
    def __init__(self, scripted: ScriptedClass, name: str, written: Any) -> None:
        super().__init__(ScriptMember(scripted, name, written.__func__))
        self.scripted, self.name, self.written = scripted, name, written


class _Property(Member, property):
    def __init__(self, scripted: ScriptedClass, name: str, written: property) -> None:
        def compiled(fn: Any) -> Any:
            return ScriptMember(scripted, name, fn) if is_compilable(fn) and does_work(fn) else fn

        super().__init__(compiled(written.fget), compiled(written.fset), written.fdel)
        self.scripted, self.name, self.written = scripted, name, written
        self.__doc__ = written.__doc__
        self.__set_name__(scripted.cls, name)  # type: ignore[attr-defined]
        vars(self).update(getter=written.getter, setter=written.setter, deleter=written.deleter)


class _CachedProperty(Member, functools.cached_property[Any]):
    def __init__(self, scripted: ScriptedClass, name: str, written: Any) -> None:
        super().__init__(ScriptMember(scripted, name, written.func))
        self.scripted, self.name, self.written = scripted, name, written
        self.attrname = written.attrname


DESCRIPTORS: dict[type, Callable[[ScriptedClass, str, Any], object]] = {
    staticmethod: _StaticMethod,
    classmethod: _ClassMethod,
    property: _Property,
    functools.cached_property: _CachedProperty,
}
