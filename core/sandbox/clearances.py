"""What generated code remembers of the sandbox's verdicts, so that it need not ask each time.

A verdict on reading or writing holds for good. One on a method or a global rests on what that is
now, and is revoked before confined code can change it.
"""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from recursive.core.base.dispatch import plain_types_with
from recursive.core.base.loaded import is_callable_as_it_is
from recursive.core.base.tracebacks import EMISSION
from recursive.core.datamodel.hooks import Read
from recursive.core.objects.directives import ScriptedObject
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import class_member, definitions
from recursive.core.sandbox.arrays import VIEW
from recursive.core.sandbox.names import is_own
from recursive.core.sandbox.proxies import Namespace, Proxy

if TYPE_CHECKING:
    from recursive.core.base.function import Emission
    from recursive.core.sandbox.sandbox import Sandbox

_CONTAINERS = frozenset([collections.defaultdict, collections.deque, dict, list, set, str])


class Use(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    METHOD = enum.auto()
    """Reading an attribute only to call it."""
    INHERITED = enum.auto()
    """The same, by way of `super`."""
    IDENTITY = enum.auto()
    """Being an operand of `is`."""
    INSTANCE = enum.auto()
    """Being tested by `isinstance`."""
    CLASS = enum.auto()
    """Having its `type` taken."""


Access = tuple[Use, str]


class Revocable(Protocol):
    def revoke(self) -> None: ...


class Dependents:
    """By name, the code that relies on what that means."""

    def __init__(self) -> None:
        self.unstable: set[str] = set()
        """The names that nothing may rely on any more."""
        self._by_name: dict[str, WeakValueDictionary[int, Revocable]] = {}

    def add(self, name: str, dependent: Revocable) -> None:
        self._by_name.setdefault(name, WeakValueDictionary())[id(dependent)] = dependent

    def revoke(self, name: str) -> None:
        for reference in self._by_name[name].valuerefs() if name in self._by_name else ():
            if (dependent := reference()) is not None:
                dependent.revoke()

    def revoke_for_good(self, name: str) -> None:
        if name not in self.unstable:
            self.unstable.add(name)
            self.revoke(name)


class StableGlobal:
    """Stands behind a key of generated code's scope, which leads to a global's value at once."""

    def __init__(self, scope: dict[str, Any], key: str) -> None:
        self._scope, self._key = scope, key

    def revoke(self) -> None:
        self._scope[self._key] = _Revoked()


class _Revoked:
    """It is no value that any code expects, and nor are its attributes."""

    def __getattr__(self, name: str) -> _Revoked:
        return self


class Clearance(dict[type, bool]):
    """For each class, whether its instances need no check for any of some accesses.

    The first such class is also a global of the generated code, under `key`, which is quicker.
    `revoked_key` is for a running function, which may have kept a verdict.
    """

    def __init__(self, judge: Judge, accesses: frozenset[Access], emission: Emission) -> None:
        self._judge, self._scope = judge, emission.scope
        self._accesses = sorted(accesses, key=lambda it: it[0] is not Use.WRITE)  # which may revoke
        self.key, self.revoked_key = emission.reserve(), emission.reserve()
        for use, name in accesses:
            if use in (Use.METHOD, Use.INHERITED):
                judge.attributes.method_dependents.add(name, self)

    def __missing__(self, cls: type) -> bool:
        self[cls] = is_clear = all(self._judge.is_clear(cls, *it) for it in self._accesses)
        if is_clear and self._scope[self.key] is None:
            self._scope[self.key] = cls
        return is_clear

    def revoke(self) -> None:
        self._scope[self.key], self._scope[self.revoked_key] = None, True
        self.clear()


class Judge:
    """Says what needs neither a check nor a search for its compiled form, in one function."""

    def __init__(self, sandbox: Sandbox, emission: Emission, archive: int | None) -> None:
        self.attributes, self._admit, self._archive = sandbox.attributes, sandbox.admit, archive
        self._program = emission.function.program
        self._resolve: Callable[[Any], Any] = self._program.callees.resolve
        self._callables = Clearance(self, frozenset([(Use.METHOD, "__call__")]), emission)

    def is_clear(self, cls: type, use: Use, name: str) -> bool:
        if use is Use.IDENTITY:
            return not issubclass(cls, ScriptedObject)
        if use in (Use.INSTANCE, Use.CLASS):
            is_proxy = issubclass(cls, (Proxy, Namespace))
            return not is_proxy and (use is Use.INSTANCE or self._admit(cls) is cls)
        if use is Use.WRITE:
            return name != VIEW and self.attributes.is_freely_written(cls, name)
        if not self.attributes.is_free(cls, name):
            return False
        if use is Use.READ:
            return True
        if use is Use.INHERITED:
            return is_own(cls) and all(map(self._is_direct, definitions(cls, name)))
        may_be_hidden = cls.__dictoffset__ and name in self.attributes.method_dependents.unstable
        if may_be_hidden or Read(name).concerns(cls):
            return False
        if name == "__call__":  # a builtin function has one too, and is judged singly
            return self._is_stub(class_member(cls, name))
        return cls in plain_types_with(name) or self._is_direct(class_member(cls, name))

    def callable_for(self, callee: Any) -> Any:
        """What to call. A function that the host or a library has handed over is checked here."""
        kind = type(callee)
        if kind is FunctionType:
            made = callee.__globals__.get(EMISSION)
            if made and made.function.program is self._program and callee.__code__ is made.code:
                return callee
        elif kind is BuiltinFunctionType:
            if type(callee.__self__) in _CONTAINERS and callee.__name__ != "sort":
                return callee
        elif self._callables[kind]:
            return callee
        return self._resolve(self._admit(callee))

    def _is_direct(self, member: Any) -> bool:
        """Whether calling this member of a class leads to just what `callable_for` would."""
        if type(member) in (MethodDescriptorType, WrapperDescriptorType):
            return True
        if type(member) is FunctionType and is_library(member):
            return self._resolve(member) is member
        is_wrapped = type(member) in (classmethod, staticmethod)
        return self._is_stub(member.__func__ if is_wrapped else member)

    def _is_stub(self, fn: object) -> bool:
        archive = self._archive
        return (
            type(fn) is FunctionType and archive is not None and is_callable_as_it_is(fn, archive)
        )
