"""The members for ordinary methods: a class's own, overloaded and inherited ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Self

from recursive.binding.dispatchers import Dispatcher, OverloadedDispatcher
from recursive.binding.in_place.members import FunctionMember, Member, ScriptMember
from recursive.core.backends.cpython.entry_points.trampolines import ClassGuard
from recursive.core.backends.llvm.abi import (
    bind_as_function,
    call_without_binding,
    inherit_vectorcall,
)
from recursive.core.declarations import declared_overloads
from recursive.core.objects.mro import (
    super_member,
)
from recursive.core.support.locking import COMPILER

if TYPE_CHECKING:
    from recursive.binding.in_place.classes import ScriptedClass
    from recursive.binding.in_place.definitions import ScriptedDefinition


class Method(ScriptMember):
    """A read from the class gives the written function, for `inspect` and `pickle`."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.written if instance is None else MethodType(self, instance)

    __reduce__ = Member.__reduce__


class DecoratedMethod(Method):
    """A read from the class gives the function's `ScriptedDefinition`."""

    definition: ScriptedDefinition

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self.definition if instance is None else MethodType(self, instance)


class OverloadedMethod(ScriptMember):
    """A name in `__overloads__`. Its `def`, if it has one, is not what compiled code would run."""

    is_overloaded = True

    def __new__(cls, scripted: ScriptedClass, name: str, written: Any, has_def: bool) -> Self:
        self = super().__new__(cls, scripted, name, written)
        self.is_inherited, self.original = not has_def, self._choose_and_call
        return self

    def _new_dispatcher(self) -> Dispatcher | OverloadedDispatcher:
        session, cls = self.scripted.session_for(self.name), self.scripted.cls
        return OverloadedDispatcher(session, declared_overloads(cls)[self.name], cls, bound=True)

    def _choose_and_call(self, /, *args: Any, **kwargs: Any) -> Any:
        overloads = declared_overloads(self.scripted.cls)[self.name]
        return overloads.select(args, kwargs, self.scripted.options.check_types)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return OverloadedMethod, (self.scripted, self.name, self.written, not self.is_inherited)


class InheritedMethod(FunctionMember):
    """Compiles the method of a plain base, for as long as that is what Python would find."""

    is_inherited = True
    _method: Method
    _first_step: Callable[..., Any]
    _guard: ClassGuard | None

    def __new__(cls, scripted: ScriptedClass, name: str, fn: FunctionType) -> Self:
        self = super().__new__(cls, fn)
        self.scripted, self.name, self.written = scripted, name, fn
        functools.update_wrapper(self, fn, updated=())
        self._method, self._guard = Method(scripted, name, fn), None
        # A call in progress only borrows what the `partial` holds.
        self._first_step = self._look_up_and_call
        self._call_with(self._first_step)
        return self

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return getattr(super(self.scripted.cls, owner), self.name)
        found = getattr(super(self.scripted.cls, instance), self.name)
        is_ours = type(found) is MethodType and found.__func__ is self.written
        return MethodType(self._method, instance) if is_ours else found

    def _look_up_and_call(self, instance: object, /, *args: Any, **kwargs: Any) -> Any:
        """Later calls skip this, until the class of the receiver or one of its bases changes."""
        if not self._guard and self.scripted.options.optimize:
            with COMPILER:
                self._guard = self._guard or ClassGuard(self.name, self._method, self._first_step)
                self._call_with(self._guard.builtin)
                self._guard.serve(self)
        version = ClassGuard.version_of(cls := type(instance))
        if super_member(cls, self.name, self.scripted.cls) is not self.written:
            return self.__get__(instance)(*args, **kwargs)
        if self._guard:
            self._guard.let_pass(version)
        return self._method(instance, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return InheritedMethod, (self.scripted, self.name, self.written)


for _class in (Method, DecoratedMethod, OverloadedMethod, InheritedMethod):
    call_without_binding(_class)
inherit_vectorcall(InheritedMethod)
bind_as_function(ScriptMember)  # a class method binds it at each call
