"""The sandbox's verdicts on classes, members and callees, for the code of one function."""

from __future__ import annotations

import collections
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType
from typing import TYPE_CHECKING, Any

from recursive.core.base.dispatch import plain_types_with
from recursive.core.base.loaded import is_callable_as_it_is
from recursive.core.base.tracebacks import EMISSION
from recursive.core.datamodel.hooks import Property, Read
from recursive.core.datamodel.roles import NAMES_WITH_ROLES
from recursive.core.objects.directives import ScriptedObject
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import class_member
from recursive.core.objects.stored import stored_in
from recursive.core.sandbox.accesses import Use
from recursive.core.sandbox.arrays import VIEW
from recursive.core.sandbox.members import is_special
from recursive.core.sandbox.names import is_own
from recursive.core.sandbox.proxies import Namespace, Proxy

if TYPE_CHECKING:
    from recursive.core.base.function import Emission
    from recursive.core.sandbox.sandbox import Sandbox

_CONTAINERS = frozenset([collections.defaultdict, collections.deque, dict, list, set, str])
_IMMUTABLE_TYPE = 1 << 8


class Judge:
    """Says what needs neither a check nor a search for its compiled form, in one function."""

    def __init__(self, sandbox: Sandbox, emission: Emission, archive: int | None) -> None:
        self._attributes, self._admit, self._archive = sandbox.attributes, sandbox.admit, archive
        self._settings = sandbox.settings
        self._program = emission.function.program
        self._resolve: Callable[[Any], Any] = self._program.callees.resolve
        self._call_stubs: dict[type, object] = {}
        """The stub that each callable class had for its `__call__`."""

    def is_clear(self, cls: type, use: Use, name: str) -> bool:
        if use is Use.IDENTITY:
            return not issubclass(cls, ScriptedObject)
        if use in (Use.INSTANCE, Use.CLASS):
            is_proxy = issubclass(cls, (Proxy, Namespace))
            return not is_proxy and (use is Use.INSTANCE or self._admit(cls) is cls)
        if use is Use.WRITE:
            return name != VIEW and self._attributes.is_freely_written(cls, name)
        if not self._attributes.is_free(cls, name):
            return False
        if use is Use.READ:
            return True
        if use is Use.INHERITED:
            return is_own(cls) and not Read(name).concerns(cls)
        return _is_fixed_method(cls, name)

    def callable_for(self, callee: Any) -> Any:
        """What to call. A function that the host or a library has handed over is checked here."""
        kind = type(callee)
        if kind is FunctionType:
            made = callee.__globals__.get(EMISSION)
            if made and made.function.program is self._program and callee.__code__ is made.code:
                return callee
        elif kind is BuiltinFunctionType:
            if self._is_plain_method(callee.__self__, callee.__name__):
                return callee
        elif kind in self._call_stubs:
            if kind.__call__ is self._call_stubs[kind]:
                return callee
        elif kind not in (type, MethodType) and self._is_stub(
            call := class_member(kind, "__call__")
        ):
            self._call_stubs[kind] = call
        return self._resolve(self._admit(callee))

    def _is_plain_method(self, owner: object, name: str) -> bool:
        """Whether the code could have read this method itself, and it calls nothing back."""
        if not self._attributes.is_known_free(owner, name) or is_special(name):
            return False
        return name != "sort" if type(owner) in _CONTAINERS else name not in NAMES_WITH_ROLES

    def _is_stub(self, fn: object) -> bool:
        """Whether it is one of this archive's, and quick to call."""
        archive = self._archive
        return (
            type(fn) is FunctionType and archive is not None and is_callable_as_it_is(fn, archive)
        )

    def method_to_run(self, name: str, cls: type, member: Any) -> Any:
        """What a call of this member leads to, if that needs no check."""
        if not self._attributes.is_free(cls, name) or Read(name).concerns(cls):
            return None
        if type(member) is MethodDescriptorType:
            is_plain = member.__objclass__ in _CONTAINERS or name not in NAMES_WITH_ROLES
            return member if is_plain and issubclass(cls, member.__objclass__) else None
        if type(member) is FunctionType and is_library(member):
            return member if self._resolve(member) is member else None
        return self._behind_stub(member)

    def getter_to_run(self, name: str, cls: type, member: Any) -> Any:
        is_property = self._attributes.is_free(cls, name) and Property(name).concerns(cls)
        return self._behind_stub(member.fget) if is_property and type(member) is property else None

    def _behind_stub(self, fn: Any) -> Any:
        """The compiled form of one of this archive's functions, unless its stub has work to do."""
        stored = stored_in(fn.__globals__) if type(fn) is FunctionType else None
        if not (stored and id(stored.facts) == self._archive):
            return None
        marshaller = stored.facts.marshaller  # none while code that needs a scope may still come
        is_inside = marshaller and not marshaller.stands_before(self._program)
        if is_inside and not self._settings.may_change.is_set():
            return self._resolve(fn)
        return fn if self._is_stub(fn) else None


def _is_fixed_method(cls: type, name: str) -> bool:
    if cls.__dictoffset__:
        return False
    is_in_c = (
        cls.__flags__ & _IMMUTABLE_TYPE and type(class_member(cls, name)) is MethodDescriptorType
    )
    return cls in plain_types_with(name) or bool(is_in_c and name not in NAMES_WITH_ROLES)
