"""Classes. One is made bare, so that no hook of a base or a metaclass runs, and filled later."""

from __future__ import annotations

import abc
import enum
import functools
import inspect
import typing
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

import typing_extensions

from recursive.annotations.declared import Declared
from recursive.archive.kinds import generated
from recursive.archive.kinds.modules import Packages, own_name, package_of
from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Absent, Fields, Making, Stage, is_name, remakes
from recursive.binding.script_module import Authored, ScriptClass
from recursive.core.declarations import constants_of, own_declarations
from recursive.core.objects.instances import Addition
from recursive.core.objects.introspection import is_class
from recursive.core.objects.libraries import is_any_library, is_library
from recursive.core.objects.mro import own_members
from recursive.core.objects.stored import unguarded
from recursive.core.sandbox import Forbidden
from recursive.core.sandbox.classes import HookedABCMeta
from recursive.core.sandbox.members import SUBCLASS_HOOK
from recursive.core.sandbox.proxies import Inert
from recursive.module import Module

MAX_ANCESTORS = 100

_TYPING_BASES = (typing.Generic, typing.Protocol, typing_extensions.Protocol)
_NOT_MEMBERS = frozenset(
    """__abstractmethods__ __annotations__ __callable_proto_members_only__ __constants__ __dict__
    __firstlineno__ __module__ __non_callable_proto_members__ __orig_bases__ __parameters__
    __protocol_attrs__ __qualname__ __slotnames__ __slots__ __static_attributes__ __type_params__
    __dataclass_fields__ __dataclass_params__ __weakref__ _abc_impl
    _is_protocol _is_runtime_protocol""".split()  # noqa: SIM905
)
_IMPLIED_METACLASSES = (type, abc.ABCMeta, HookedABCMeta, enum.EnumType, ScriptClass)
_ORDERINGS = ("__lt__", "__le__", "__gt__", "__ge__")


def describe(survey: Survey, cls: type) -> Json:
    if is_library(cls) or survey.helper(Packages).is_named(cls):
        raise Unsavable(f"`{cls.__module__}.{cls.__qualname__}`, which has no public name")
    if typing_extensions.is_typeddict(cls):
        return {"kind": "library", "name": "builtins:dict"}
    survey.helper(Packages).check_size(cls)
    bases = [base for base in cls.__bases__ if base not in (object, *_TYPING_BASES)]
    if Authored in bases and sum(issubclass(base, Module) for base in bases) > 1:
        bases.remove(Authored)  # it is saved as `Module`, which could not come before a subclass
    record: Json = {
        "kind": "class",
        "name": cls.__name__,
        "qualname": cls.__qualname__,
        "module": str(cls.__module__),
        "bases": [survey.essential(base, base.__name__) for base in bases],
    }
    metaclass = type(cls)
    is_typing = metaclass.__module__ in ("typing", "typing_extensions")
    if not (is_typing or metaclass in _IMPLIED_METACLASSES):
        record["metaclass"] = survey.essential(metaclass, metaclass.__name__)
    if isinstance(cls, abc.ABCMeta):
        record["abstract"] = sorted(cls.__abstractmethods__)
    if "__slots__" in vars(cls):
        kinds = (MemberDescriptorType, GetSetDescriptorType)
        record["slots"] = [name for name, it in vars(cls).items() if _is_slot(cls, it, kinds)]
    members = {name: it for name, it in own_members(cls).items() if _is_member(cls, name, it)}
    if "__doc__" in members:  # first, as in a remade class, so that one saves to the same bytes
        members = {"__doc__": None, **members}
    state: Json = {}
    if issubclass(cls, enum.Enum):
        record["enum"], state["instances"] = generated.describe_enum(survey, cls, members)
    if cls.__bases__[0] is tuple and "_field_defaults" in vars(cls):
        record["namedtuple"], state["defaults"] = generated.describe_tuple(survey, cls, members)
    if "__dataclass_fields__" in vars(cls):
        state["dataclass"] = generated.describe_dataclass(survey, cls, members)
    state.update(_describe_traits(survey, cls, members))
    state["members"] = survey.members(members)
    return {**record, "state": state}


def _is_slot(cls: type, member: Any, kinds: Any = MemberDescriptorType) -> bool:
    return isinstance(member, kinds) and member.__objclass__ is cls


def _is_member(cls: type, name: object, member: object) -> bool:
    if type(name) is not str or name in _NOT_MEMBERS:
        return False
    if issubclass(type(member), Addition):
        return name == "__call__"  # which is saved as the function behind it
    if type(member) is classmethod and getattr(member.__func__, "__module__", "") == __name__:
        return False  # `_restore_traits` made it
    if type(member) is MemberDescriptorType:
        return not _is_slot(cls, member)
    fn = member.__func__ if type(member) is classmethod else member
    return not (type(fn) is FunctionType and is_library(fn) and package_of(fn).startswith("typing"))


def _describe_traits(survey: Survey, cls: type, members: dict[str, Any]) -> Json:
    """What decorators, annotations and `typing` have made of the class."""
    derived = [
        name
        for name in _ORDERINGS
        if type(fn := members.get(name)) is FunctionType and package_of(fn) == "functools"
    ]
    for name in derived:
        del members[name]
    protocol = getattr(vars(cls).get("__subclasshook__"), "protocol", None)
    if vars(cls).get("_is_runtime_protocol") and typing_extensions.is_protocol(cls):
        protocol = sorted(typing_extensions.get_protocol_members(cls))
        if not all(callable(getattr(cls, name, None)) for name in protocol):
            raise Unsavable(f"`{cls.__name__}`, a run-time protocol with data members")
    registry = getattr(abc, "_get_dump")(cls)[0] if isinstance(cls, abc.ABCMeta) else ()  # noqa: B009
    virtual = sorted(filter(None, (ref() for ref in registry)), key=lambda it: it.__qualname__)
    with survey.aside():
        traits = {
            "constants": sorted(constants_of(cls)),
            "declared": {name: survey.item(it) for name, it in own_declarations(cls).items()},
            "is_totally_ordered": bool(derived),
            "is_generic": any(base in _TYPING_BASES for base in cls.__bases__)
            or ("__class_getitem__" in vars(cls) and "__class_getitem__" not in members),
            "protocol": protocol,
            "virtual_subclasses": survey.values(virtual),
        }
    return {key: value for key, value in traits.items() if value}


@remakes("class")
def _class(fields: Fields) -> Making:
    sandbox, name, state = fields.table.sandbox, fields.text("name"), fields.state
    bases = tuple(_real_class(fields, base) for base in fields.values("bases"))
    if sum(len(base.__mro__) for base in bases) > MAX_ANCESTORS:
        raise ValueError(f"it has more than {MAX_ANCESTORS} ancestors")
    namespace: dict[str, Any] = {
        "__module__": own_name(fields.text("module")),
        "__qualname__": fields.text("qualname"),
    }
    if "slots" in fields:
        namespace["__slots__"] = tuple(fields.plains("slots", str))
        if not all(map(is_name, namespace["__slots__"])):
            raise ValueError("a slot has a name that no attribute can have")
    try:
        sandbox.check_class(name, bases, namespace)
        sandbox.check_member_names(name, bases, _member_names(state))
        cls = _bare_class(fields, name, bases, namespace)
    except Forbidden as refusal:  # it may never be used
        raise Absent(Inert(f"{refusal.needs}:{name}", refusal.needs, refusal.action)) from None
    fields.table.facts.adopt(cls)
    if "abstract" in fields:  # what it inherits as abstract would bar its instances until then
        _set(cls, "__abstractmethods__", frozenset())
    yield cls
    yield Stage.CLASSES
    members = state.members("members")
    sandbox.check_class(name, bases, members)
    if fields.table.is_trial:
        members.pop("__del__", None)
    for key, member in members.items():
        _set(cls, key, member)
    generated.finish(fields, cls)
    _restore_traits(state, cls)
    if "abstract" in fields:
        _set(cls, "__abstractmethods__", frozenset(fields.plains("abstract", str)))


def _member_names(state: Fields) -> dict[str, bool]:
    """The names of the members, each with whether it may be a function. None need exist yet."""
    members, kind_of = state.plain("members", dict, {}), state.table.kind_of
    if not _NOT_MEMBERS.isdisjoint(members):
        raise ValueError("it has a member that a class may not be given")
    return {key: kind_of(it) in ("function", "library") for key, it in members.items()}


def _real_class(fields: Fields, value: object) -> type:
    if not is_class(cls := unguarded(fields.table.present(value))):
        raise ValueError("a base or its metaclass is not a class")
    return typing.cast(type, cls)


def _bare_class(
    fields: Fields, name: str, bases: tuple[type, ...], namespace: dict[str, Any]
) -> type:
    metaclass: Any = abc.ABCMeta if "abstract" in fields else type
    if "metaclass" in fields:
        metaclass = _real_class(fields, fields.value("metaclass"))
        if is_any_library(metaclass):
            fields.table.sandbox.require(
                package_of(metaclass), f"use it as the metaclass of `{name}`"
            )
    if SUBCLASS_HOOK in fields.state.plain("members", dict, {}):
        metaclass = type if "namedtuple" in fields else metaclass
        metaclass = fields.table.sandbox.metaclass_with_hook(name, metaclass)
    if "enum" in fields:
        metaclass = enum.EnumType if metaclass is type else metaclass
        return generated.bare_enum(fields.group("enum"), metaclass, name, bases, namespace)
    if "namedtuple" in fields:
        return generated.bare_namedtuple(fields, name, namespace)
    maker: Any = abc.ABCMeta if issubclass(metaclass, abc.ABCMeta) else type
    return typing.cast(type, maker.__new__(metaclass, name, bases, namespace))


def _set(cls: type, name: str, value: object) -> None:
    """Past the hooks of a metaclass, but never through a descriptor such as `__bases__`."""
    is_intercepted = hasattr(inspect.getattr_static(type(cls), name, None), "__set__")
    if is_intercepted and name not in ("__doc__", "__annotations__", "__abstractmethods__"):
        raise ValueError(f"a class may not be given the member `{name}`")
    type.__setattr__(cls, name, value)


def _restore_traits(state: Fields, cls: type) -> None:
    _set(cls, "__annotations__", state.members("declared", Declared))
    if constants := state.plains("constants", str):
        _set(cls, "__constants__", tuple(constants))
    if state.flag("is_totally_ordered"):
        functools.total_ordering(cls)
    if state.flag("is_generic") and "__class_getitem__" not in vars(cls):
        _set(cls, "__class_getitem__", classmethod(lambda generic, parameters: generic))
    if methods := state.plains("protocol", str):

        def has_methods(asked: type, other: type) -> Any:
            fits = asked is cls and all(getattr(other, name, None) for name in methods)
            return fits or NotImplemented

        hook: Any = classmethod(has_methods)
        _set(cls, "__subclasshook__", hook)
        vars(hook)["protocol"] = methods
    for subclass in map(unguarded, state.values("virtual_subclasses")):
        if issubclass(type(subclass), type) and isinstance(cls, abc.ABCMeta):
            abc.ABCMeta.register(cls, subclass)
