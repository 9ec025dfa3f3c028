"""Decide which reads, assignments and calls through a handle may skip Python next time.

Each function here follows an access that has passed all the checks. It leaves a shortcut only for
the values that those checks would treat alike, and has it watch whatever else they depend on.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from recursive.core.backends.cpython.entry_points.slots import speed_up
from recursive.core.backends.cpython.shortcuts import ENTRY, Access, Shortcut
from recursive.core.base.unsaved import Unsaved
from recursive.core.declarations import declared_overloads
from recursive.core.objects.instances import CONTAINERS, PLAIN, instance_dict, is_module_class
from recursive.core.objects.introspection import is_dunder, weakly_cached
from recursive.core.objects.mro import ABSENT, class_member, definitions
from recursive.core.objects.unbound import UNBOUND
from recursive.core.support.locking import COMPILER
from recursive.markers import Attribute, MarkedArray
from recursive.module import Module
from recursive.slots import Handle
from recursive.state.checks import accepts_all_like
from recursive.state.views import PROXIES
from recursive.state_dict import SOURCES

_CONVERTED = (*CONTAINERS, *PROXIES, Attribute, MarkedArray, MethodType, Unsaved, np.dtype)
"""A dtype is here only because its class stands for arrays."""
_PLAIN_SETTERS = (vars(object)["__setattr__"], Module.__setattr__)


def begin(handle: Handle, name: str) -> Shortcut | None:
    """A shortcut to fill in, if the name can have one."""
    record = handle.__record__
    if record.session.optimize and name not in declared_overloads(type(record.target)):
        return Shortcut(record.target, sys.intern(str(name)))
    return None


def to_entry(handle: Handle, shortcut: Shortcut, method: Callable[..., Any]) -> None:
    shortcut.method, shortcut.key = method, ENTRY
    if (held := instance_dict(handle.__target__).get(shortcut.name, ABSENT)) is not ABSENT:
        shortcut.held = held
    handle.__reads__[ENTRY] = shortcut
    _speed_up(type(handle), Access.CALL)


def to_method(handle: Handle, shortcut: Shortcut, method: Callable[..., Any]) -> None:
    shortcut.method = method
    _add_read(handle, shortcut)


def to_getter(handle: Handle, shortcut: Shortcut, getter: Callable[[], Any]) -> None:
    shortcut.getter = getter
    _add_read(handle, shortcut)


def to_value(handle: Handle, shortcut: Shortcut, value: Any, exposed: Any) -> None:
    """A read of the attribute, which holds `value`, has given `exposed`."""
    cls = type(handle.__target__)
    if class_member(cls, "__getattribute__") is not vars(object)["__getattribute__"]:
        return
    if not _is_stored(cls, shortcut.name):
        return
    if issubclass(type(exposed), Handle) and exposed.__target__ is value:
        shortcut.handle = weakref.ref(exposed)
    elif exposed is value and _crosses_as_it_is(handle, value):
        marshaller = handle.__record__.marshaller
        if marshaller and type(value) is np.ndarray:
            shortcut.require_idle(marshaller)
        shortcut.let_pass(value, handle.__reads__.get(shortcut.name))
    else:
        return
    _add_read(handle, shortcut)


def to_assignment(handle: Handle, shortcut: Shortcut, value: Any) -> None:
    """`value` has just been assigned. Native code also wants the former value to pass."""
    record, name = handle.__record__, shortcut.name
    cls = type(record.target)
    if is_dunder(name) or not (_is_stored(cls, name) and _crosses_as_it_is(handle, value)):
        return
    if not all(setter in _PLAIN_SETTERS for setter in definitions(cls, "__setattr__")):
        return
    shortcut.watch_dict(record.slots.kinds)
    shortcut.watch_dict(record.slots.declared)
    if type(value) is np.ndarray:
        shortcut.require_empty(SOURCES)
    if accepts_all_like(record, name, value):
        shortcut.let_pass(value, handle.__writes__.get(name))
        handle.__writes__[name] = shortcut
        _speed_up(type(handle), Access.WRITE)


def _add_read(handle: Handle, shortcut: Shortcut) -> None:
    if not is_dunder(shortcut.name):  # the handle's own class answers for those
        handle.__reads__[shortcut.name] = shortcut
        _speed_up(type(handle), Access.READ)


def _is_stored(cls: type, name: str) -> bool:
    """Whether the attribute is mere data, in the instance or its class."""
    kind = type(class_member(cls, name))
    return kind is MemberDescriptorType or kind in PLAIN or kind in (object, list, tuple, dict)


def _crosses_as_it_is(handle: Handle, value: Any) -> bool:
    """Whether all values of its kind do, given what `Shortcut.kinds` says of them."""
    cls, record = type(value), handle.__record__
    if record.marshaller:
        return cls in PLAIN and (cls is not np.ndarray or value.dtype.kind not in "OV")
    if cls in PLAIN or cls in (list, tuple, dict):
        return True
    return not (cls is type(UNBOUND) or issubclass(cls, _CONVERTED) or is_module_class(cls))


def _speed_up(cls: type, access: Access) -> None:
    """Not for the first call, whose result should not wait for this code to be compiled."""
    accesses = _native_accesses(cls)
    if (is_native := accesses.get(access, None if access is Access.CALL else False)) is False:
        with COMPILER:
            speed_up(cls, access)
    accesses[access] = is_native is not None


@weakly_cached
def _native_accesses(cls: type) -> dict[Access, bool]:
    return {}
