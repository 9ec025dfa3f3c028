"""Make a handle act as a proxy for its converted object.

Python finds special methods on the class, so each of the user's classes gets a class of handles,
with the same name and the same special methods. It gains a property for each method that is read,
which looks in the handle's cache and checks that the method has not been replaced.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, NamedTuple

from recursive.binding.callables import ScriptMethod
from recursive.core.base.unsaved import AttributeNotSaved, Unsaved, complaint
from recursive.core.declarations import Overloads, declared_overloads
from recursive.core.objects.directives import Forwarded, Scripted
from recursive.core.objects.instances import (
    PLAIN,
    SCALARS,
    Addition,
    attributes,
    instance_dict,
    is_housekeeping,
)
from recursive.core.objects.introspection import is_dunder, weakly_cached
from recursive.core.objects.mro import ABSENT, class_member, class_members
from recursive.core.support.locking import compiler_at_work
from recursive.markers import protected
from recursive.module import Module
from recursive.slots import Handle, ModuleRecord
from recursive.state.checks import check_mode
from recursive.state.views import ContainerView

if TYPE_CHECKING:
    from recursive.binding.script_module import ScriptModule
    from recursive.binding.session import Session

_MAIN = "<call>"
"""The key of what a call of the handle runs."""
_METHODS = (FunctionType, staticmethod, classmethod, Scripted)
_NEVER_FORWARDED = frozenset(
    f"__{name}__"
    for name in """call class_getitem copy deepcopy del delattr delete dir get getattr getattribute
    getnewargs getnewargs_ex getstate init init_subclass new post_init prepare_scriptable reduce
    reduce_ex replace set set_name setattr setstate subclasshook""".split()  # noqa: SIM905
)


def read(handle: ScriptModule, name: str) -> Any:
    record = handle.__record__
    session, target, cls = record.session, record.target, type(record.target)
    plain = SCALARS if session.marshaller else PLAIN  # an array may hold remade objects
    if type(value := instance_dict(target).get(name, ABSENT)) in plain and _is_bare(cls, name):
        return protected(value) if record.slots.frozen else value
    if method := _cached(handle, name):
        return method
    if method := session.methods.find(record, name):
        _cache(handle, name, name, method)
        return method
    if getter := session.methods.getter(record, name):
        return getter()
    if name == "training" and not has_member(record.target, name):
        return record.training
    value = session.executor.program.get_attribute(target, name)
    if type(value) in plain:
        return protected(value)
    if type(value) is Unsaved and name in attributes(target):
        raise AttributeNotSaved(None, complaint(value))
    exposed = session.crossing.attribute(value, record, name)
    if issubclass(type(exposed), ContainerView):
        session.keep(exposed)
    return exposed


def _is_bare(cls: type, name: str) -> bool:
    """Whether the class leaves this attribute wholly to the instance."""
    is_generic = class_member(cls, "__getattribute__") is vars(object)["__getattribute__"]
    return is_generic and class_member(cls, name) is ABSENT and name not in declared_overloads(cls)


def write(handle: ScriptModule, name: str, value: Any) -> None:
    record = handle.__record__
    if name == "training":
        check_mode(record, value)
        if not (has_member(record.target, name) or type(record.target).__dictoffset__):
            record.training = bool(value)
            return
    record.session.crossing.assign(record, name, value)
    forget(handle, name)


def forget(handle: ScriptModule, name: str) -> None:
    """Drop whatever relies on `name` being the method that it was."""
    record = handle.__record__
    cls = type(record.target)
    if isinstance(class_member(cls, name), FunctionType) or name in declared_overloads(cls):
        record.session.executor.invalidate()
    _cache_of(handle).pop(name, None)
    if name in ("__call__", "forward"):
        _cache_of(handle).pop(_MAIN, None)
        _set_call(handle, _main_caller(record))


def has_member(target: object, name: str) -> bool:
    """Whether the user has given `name` a meaning."""
    member = class_member(type(target), name)
    if member is not ABSENT and not (is_housekeeping(member) or isinstance(member, Addition)):
        return True
    return name in instance_dict(target) or name in declared_overloads(type(target))


def main_name(target: object) -> str | None:
    """The method that calling the handle on an object runs."""
    return next((name for name in ("__call__", "forward") if has_member(target, name)), None)


def make_handle(record: ModuleRecord[Session], base: type[Handle]) -> Any:
    handle = object.__new__(
        _handle_classes(type(record.target))(base, main_name(record.target) is not None)
    )
    object.__setattr__(handle, "__record__", record)
    object.__setattr__(handle, "__target__", record.target)
    object.__setattr__(handle, "__methods__", {})
    _set_call(handle, _main_caller(record))
    return handle


def refit(handle: ScriptModule, names: Collection[str]) -> None:
    """Follow an object that has gained these methods. The handle's layout cannot change."""
    cls, members = type(handle), class_members(type(handle.__record__.target))
    gained: dict[str, Any] = {
        name: _forwarder(name) for name in names if _is_forwarded(name, members[name])
    }
    if main_name(handle.__target__) and not callable(handle):
        gained["__call__"] = Forwarded(_main_method)
    namespace = {"__slots__": (), "__module__": cls.__module__, "__hash__": cls.__hash__, **gained}
    vars(object)["__class__"].__set__(handle, type(cls.__name__, (cls,), namespace))
    for name in names:
        forget(handle, name)


class _Cached(NamedTuple):
    """An entry of a handle's cache, in the order that native code reads it."""

    target: object
    name: str
    original: object
    method: Any


def _cache_of(handle: ScriptModule) -> dict[str, _Cached]:
    cache: dict[str, _Cached] = object.__getattribute__(handle, "__methods__")
    return cache


def _cached(handle: ScriptModule, key: str) -> Any:
    """The method that is kept under `key`, if the object still has its original."""
    if entry := _cache_of(handle).get(key):
        found = _original(entry.target, entry.name)
        if found is entry.original or (type(found) is MethodType and found == entry.original):
            return entry.method
    return None


def _original(target: object, name: str) -> object:
    """What the name means now, unless only the user's code could tell."""
    member = class_member(type(target), name)
    if not (member is ABSENT or isinstance(member, _METHODS)):
        return ABSENT
    try:
        return object.__getattribute__(target, name)
    except AttributeError:
        return ABSENT


def _cache(handle: ScriptModule, key: str, name: str, method: object) -> None:
    record, cls = handle.__record__, type(handle)
    original = _original(record.target, name)
    if original is ABSENT or name in declared_overloads(type(record.target)):
        return
    entry = _cache_of(handle)[key] = _Cached(record.target, name, original, method)
    is_quick = isinstance(getattr(vars(cls).get(key), "fget", None), BuiltinFunctionType)
    if not record.session.options.optimize or is_quick or is_dunder(key):
        return
    with compiler_at_work():
        from recursive.core.backends.cpython import method_cache  # late: it brings in llvmlite

        if key == _MAIN:
            _set_call(handle, method_cache.caller(entry, _main_caller(record)))
        else:
            otherwise = functools.partial(_reread, cls, name)
            setattr(cls, key, Forwarded(method_cache.getter(key, otherwise)))


def _set_call(handle: Handle, call: Callable[..., Any]) -> None:
    """A handle that was made callable has a slot for `__call__`, the quickest way to be called."""
    if type(class_member(type(handle), "__call__")) is MemberDescriptorType:
        object.__setattr__(handle, "__call__", call)


def _main_caller(record: ModuleRecord[Session]) -> Callable[..., Any]:
    """It keeps the object alive, as a bound method does, and not the handle, which holds it."""
    target, session = record.target, record.session
    return lambda *args, **kwargs: _main_method(session.handle_on(target, record.place))(
        *args, **kwargs
    )


def _reread(cls: type[ScriptModule], name: str, handle: ScriptModule) -> Any:
    if has_member(handle.__target__, name):
        return read(handle, name)
    return getattr(super(cls, handle), name)


def _main_method(handle: ScriptModule) -> Any:
    """What a call of the handle runs."""
    if method := _cached(handle, _MAIN):
        return method
    record = handle.__record__
    if (name := main_name(record.target)) is None:
        raise TypeError(f"{type(record.target).__name__!r} object is not callable")
    method = record.session.methods.entry(record, name)
    method = method.direct if isinstance(method, ScriptMethod) else method
    _cache(handle, _MAIN, name, method)
    return method


@weakly_cached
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
    slots = ("__methods__", "__call__") if is_callable else ("__methods__",)
    namespace = {"__slots__": slots, "__module__": base.__module__, "__hash__": base.__hash__}
    return type(name, (base,), namespace | special)


def _is_forwarded(name: str, member: object) -> bool:
    if not is_dunder(name) or name in _NEVER_FORWARDED:
        return False
    if isinstance(member, (FunctionType, MethodDescriptorType, WrapperDescriptorType)):
        return member is not Module.__repr__
    return isinstance(member, Overloads) or (member is None and name != "__doc__")


def _forwarder(name: str) -> Callable[..., Any]:
    def forward(handle: ScriptModule, /, *args: Any, **kwargs: Any) -> Any:
        return read(handle, name)(*args, **kwargs)

    return forward
