"""Make a handle act as a proxy for its converted object.

Python finds special methods on the class, so each of the user's classes gets a class of handles,
with the same name and the same special methods. These functions decide what an access
means, and leave a shortcut so that the next one like it runs no Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from types import (
    FunctionType,
    MethodDescriptorType,
    MethodType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, NamedTuple

from recursive.binding import shortcuts
from recursive.binding.callables import ScriptMethod
from recursive.core.backends.cpython.shortcuts import ENTRY
from recursive.core.base.unsaved import AttributeNotSaved, Unsaved, complaint
from recursive.core.declarations import Overloads, declared_overloads
from recursive.core.objects.directives import Scripted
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
from recursive.markers import protected
from recursive.module import Module
from recursive.slots import Handle, ModuleRecord
from recursive.state.checks import check_mode
from recursive.state.views import ContainerView

if TYPE_CHECKING:
    from recursive.binding.script_module import ScriptModule
    from recursive.binding.session import Session

_METHODS = (FunctionType, staticmethod, classmethod, Scripted)
_NEVER_FORWARDED = frozenset(
    f"__{name}__"
    for name in """call class_getitem copy deepcopy del delattr delete dir get getattr getattribute
    getnewargs getnewargs_ex getstate init init_subclass new post_init prepare_scriptable reduce
    reduce_ex replace set set_name setattr setstate subclasshook""".split()  # noqa: SIM905
)


def read(handle: ScriptModule, name: str) -> Any:
    record, shortcut = handle.__record__, shortcuts.begin(handle, name)
    session, target, cls = record.session, record.target, type(record.target)
    plain = SCALARS if session.marshaller else PLAIN  # an array may hold remade objects
    if type(value := instance_dict(target).get(name, ABSENT)) in plain and _is_bare(cls, name):
        exposed = protected(value) if record.slots.frozen else value
    elif method := _method(handle, name):
        if shortcut and name in handle.__methods__:
            shortcuts.to_method(handle, shortcut, method)
        return method
    elif getter := session.methods.getter(record, name):
        if shortcut:
            shortcuts.to_getter(handle, shortcut, getter)
        return getter()
    elif name == "training" and not has_member(record.target, name):
        return record.training
    else:
        value = session.executor.program.get_attribute(target, name)
        exposed = protected(value) if type(value) in plain else _expose(record, name, value)
    if shortcut:
        shortcuts.to_value(handle, shortcut, value, exposed)
    return exposed


def _expose(record: ModuleRecord[Session], name: str, value: Any) -> Any:
    if type(value) is Unsaved and name in attributes(record.target):
        raise AttributeNotSaved(None, complaint(value))
    exposed = record.session.crossing.attribute(value, record, name)
    if issubclass(type(exposed), ContainerView):
        record.session.keep(exposed)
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
    shortcut = shortcuts.begin(handle, name)
    record.session.crossing.assign(record, name, value)
    forget(handle, name)
    if shortcut:
        shortcuts.to_assignment(handle, shortcut, value)


def forget(handle: ScriptModule, name: str) -> None:
    """Drop whatever relies on `name` being the method that it was."""
    record = handle.__record__
    cls = type(record.target)
    if isinstance(class_member(cls, name), FunctionType) or name in declared_overloads(cls):
        record.session.executor.invalidate()
    if name in handle.__methods__:
        _drop(handle, name)
    if name in ("__call__", "forward"):
        _drop(handle, ENTRY)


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
    cls = _handle_classes(type(record.target))(base, main_name(record.target) is not None)
    handle: Any = object.__new__(_with_seals(cls, record.session) if record.session.seals else cls)
    slots = {"record": record, "target": record.target, "methods": {}, "reads": {}, "writes": {}}
    for name, value in slots.items():
        class_member(Handle, f"__{name}__").__set__(handle, value)
    return handle


def _with_seals(cls: type, session: Session) -> type:
    """Another program that sees through the handle guards its class, and so knows the seals."""
    if cls not in session.handle_classes:
        session.handle_classes[cls] = _subclass(cls, {"__seals__": session.seals})
    return session.handle_classes[cls]


def _subclass(cls: type, members: dict[str, Any]) -> type:
    kept = {name: getattr(cls, name) for name in ("__module__", "__hash__", "__doc__")}
    if "__call__" in vars(cls):  # where the specialiser looks for it
        kept["__call__"] = vars(cls)["__call__"]
    return type(cls.__name__, (cls,), {"__slots__": (), **kept, **members})


def refit(handle: ScriptModule, names: Collection[str]) -> None:
    """Follow an object that has gained these methods. The handle's layout cannot change."""
    cls, members = type(handle), class_members(type(handle.__record__.target))
    gained: dict[str, Any] = {
        name: _forwarder(name) for name in names if _is_forwarded(name, members[name])
    }
    if main_name(handle.__target__) and not callable(handle):
        gained["__call__"] = property(_main_method)
    vars(object)["__class__"].__set__(handle, _subclass(cls, gained))
    for name in names:
        forget(handle, name)


class _Cached(NamedTuple):
    """A method of a handle, with the name and the meaning of what it stands for."""

    name: str
    original: object
    method: Any


def _method(handle: ScriptModule, name: str) -> Any:
    """The method of that name, which is the same object for as long as its original is."""
    record = handle.__record__
    if method := _cached(handle, name):
        return method
    if method := record.session.methods.find(record, name):
        _cache(handle, name, name, method)
    return method


def _cached(handle: ScriptModule, key: str) -> Any:
    """The method that is kept under `key`, if the object still has its original."""
    if entry := handle.__methods__.get(key):
        found = _original(handle.__target__, entry.name)
        if found is entry.original or (type(found) is MethodType and found == entry.original):
            return entry.method
        _drop(handle, key)
    return None


def _drop(handle: ScriptModule, key: str) -> None:
    handle.__methods__.pop(key, None)
    handle.__reads__.pop(key, None)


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
    original = _original(target := handle.__target__, name)
    if original is not ABSENT and name not in declared_overloads(type(target)):
        handle.__methods__[key] = _Cached(name, original, method)


def _main_method(handle: ScriptModule) -> Any:
    """What a call of the handle runs."""
    record = handle.__record__
    if not record.session.optimize and (method := _cached(handle, ENTRY)):
        return method
    if (name := main_name(record.target)) is None:
        raise TypeError(f"{type(record.target).__name__!r} object is not callable")
    shortcut = shortcuts.begin(handle, name)
    if not (method := _cached(handle, ENTRY)):
        method = record.session.methods.entry(record, name)
        method = method.direct if isinstance(method, ScriptMethod) else method
        _cache(handle, ENTRY, name, method)
    if shortcut and (entry := handle.__methods__.get(ENTRY)) and entry.name == name:
        shortcuts.to_entry(handle, shortcut, method)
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
    namespace = {"__slots__": (), "__module__": base.__module__, "__hash__": base.__hash__}
    call = {"__call__": property(_main_method)} if is_callable else {}
    return type(name, (base,), namespace | special | call)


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
