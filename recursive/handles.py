"""Make a handle act as the object that it is on.

Python finds special methods on the class, so each of the user's classes gets a class of handles,
with the same name and the same special methods.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

from recursive.callables import ScriptMethod
from recursive.checks import check_mode
from recursive.core.introspection import is_dunder, per_class
from recursive.core.overloads import Overloads, declared_overloads
from recursive.core.unsaved import AttributeNotSaved, Unsaved, complaint
from recursive.markers import guarded
from recursive.methods import is_housekeeping
from recursive.module import Module
from recursive.objects import (
    ABSENT,
    PLAIN,
    Addition,
    assigns,
    attributes,
    class_member,
    class_members,
    instance_dict,
)
from recursive.slots import Handle, Record
from recursive.views import View

_NEVER_FORWARDED = frozenset(
    f"__{name}__"
    for name in """call class_getitem copy deepcopy del delattr delete dir get getattr getattribute
    getnewargs getnewargs_ex getstate init init_subclass new post_init prepare_scriptable reduce
    reduce_ex replace set set_name setattr setstate subclasshook""".split()  # noqa: SIM905
)


def read(handle: Handle, name: str) -> Any:
    record = handle.__record__
    session, target, cls = record.session, record.target, type(record.target)
    if name in vars(handle):
        return vars(handle)[name]
    if type(value := instance_dict(target).get(name, ABSENT)) in PLAIN and _is_bare(cls, name):
        return guarded(value) if record.slots.frozen else value
    if method := session.methods.find(record, name):
        if not _may_be_rebound(cls, name):
            vars(handle)[name] = method  # from now on Python finds it without us
        return method
    if getter := session.methods.getter(record, name):
        return getter()
    if name == "training" and not has_member(record, name):
        return record.training
    value = session.executor.program.get_attribute(target, name)
    if type(value) in PLAIN:
        return guarded(value)
    if type(value) is Unsaved and name in attributes(target):
        raise AttributeNotSaved(None, complaint(value))
    exposed = session.crossing.attribute(value, record, name)
    if issubclass(type(exposed), View):
        session.keep(exposed)
    return exposed


def _is_bare(cls: type, name: str) -> bool:
    """Whether the class leaves this attribute wholly to the instance."""
    is_generic = class_member(cls, "__getattribute__") is vars(object)["__getattribute__"]
    return is_generic and class_member(cls, name) is ABSENT and name not in declared_overloads(cls)


def write(handle: Handle, name: str, value: Any) -> None:
    record = handle.__record__
    if name == "training":
        check_mode(record, value)
        if not (has_member(record, name) or type(record.target).__dictoffset__):
            record.training = bool(value)
            return
    record.session.crossing.assign(record, name, value)
    forget(handle, name)


def forget(handle: Handle, name: str) -> None:
    """Drop whatever relies on `name` being the method that it was."""
    record = handle.__record__
    cls = type(record.target)
    if isinstance(class_member(cls, name), FunctionType) or name in declared_overloads(cls):
        record.session.executor.invalidate()
    vars(handle).pop(name, None)
    if name == main_name(record):
        _arm(handle)


def has_member(record: Record, name: str) -> bool:
    """Whether the user has given `name` a meaning."""
    member = class_member(type(record.target), name)
    if member is not ABSENT and not (is_housekeeping(member) or isinstance(member, Addition)):
        return True
    return name in instance_dict(record.target) or name in declared_overloads(type(record.target))


def main_name(record: Record) -> str | None:
    """The method that calling the handle runs."""
    return next((name for name in ("__call__", "forward") if has_member(record, name)), None)


def make_handle(record: Record, base: type[Handle]) -> Any:
    handle = object.__new__(
        _handle_classes(type(record.target))(base, main_name(record) is not None)
    )
    object.__setattr__(handle, "__record__", record)
    object.__setattr__(handle, "__target__", record.target)
    _arm(handle)
    return handle


def refit(handle: Handle, names: Collection[str]) -> None:
    """Follow an object that has gained these methods. The handle's layout cannot change."""
    cls, members = type(handle), class_members(type(handle.__record__.target))
    gained = {name: _forwarder(name) for name in names if _is_forwarded(name, members[name])}
    if main_name(handle.__record__) and not callable(handle):
        gained["__call__"] = lambda self, /, *args, **kwargs: vars(self)["__call__"](
            *args, **kwargs
        )
    namespace = {"__slots__": (), "__module__": cls.__module__, "__hash__": cls.__hash__, **gained}
    vars(object)["__class__"].__set__(handle, type(cls.__name__, (cls,), namespace))
    for name in names:
        forget(handle, name)


def _arm(handle: Handle) -> None:
    """Fill the `__call__` slot. After the first call it holds the method itself, with no detour."""
    record, target = handle.__record__, handle.__target__
    if (name := main_name(record)) is None:
        return

    def first_call(*args: Any, **kwargs: Any) -> Any:
        method = record.session.methods.entry(record, name)
        # To capture the handle would make a cycle, and put off freeing a replaced submodule.
        if record.handle is not None and not _may_be_rebound(type(target), name):
            quickest = method.direct if isinstance(method, ScriptMethod) else method
            object.__setattr__(record.handle, "__call__", quickest)
        return method(*args, **kwargs)

    object.__setattr__(handle, "__call__", first_call)


def _may_be_rebound(cls: type, name: str) -> bool:
    if name not in (known := _rebinding(cls)):
        known[name] = assigns(cls, name)
    return known[name]


@per_class
def _rebinding(cls: type) -> dict[str, bool]:
    return {}


@per_class
def _handle_classes(cls: type) -> Callable[..., type[Handle]]:
    members = {**class_members(cls), **declared_overloads(cls)}
    special = {
        name: None if member is None else _forwarder(name)
        for name, member in members.items()
        if _is_forwarded(name, member)
    }
    doc = {"__doc__": cls.__doc__}
    return functools.cache(functools.partial(_handle_class, cls.__name__, special | doc))


def _handle_class(
    name: str, special: dict[str, Any], base: type[Handle], is_callable: bool
) -> type[Handle]:
    slots = ("__call__",) if is_callable else ()
    namespace = {"__slots__": slots, "__module__": base.__module__, "__hash__": base.__hash__}
    return type(name, (base,), namespace | special)


def _is_forwarded(name: str, member: object) -> bool:
    if not is_dunder(name) or name in _NEVER_FORWARDED:
        return False
    if isinstance(member, (FunctionType, MethodDescriptorType, WrapperDescriptorType)):
        return member is not Module.__repr__
    return isinstance(member, Overloads) or (member is None and name != "__doc__")


def _forwarder(name: str) -> Callable[..., Any]:
    def forward(handle: Handle, /, *args: Any, **kwargs: Any) -> Any:
        return read(handle, name)(*args, **kwargs)

    return forward
