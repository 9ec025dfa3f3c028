"""Enums, named tuples and dataclasses, whose generated members the standard library makes again.

For the last two it runs text with the names of the fields in it, which must be plain identifiers.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import inspect
import unicodedata
from enum import Enum
from types import FunctionType
from typing import Any

from recursive.archive.kinds import constructors
from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, Making, is_name, remakes
from recursive.core.objects.checkers import behind_checkers, is_checker
from recursive.core.objects.instances import instance_dict
from recursive.core.objects.introspection import functions_in, is_dunder
from recursive.core.objects.libraries import holds_user_code, is_generated, is_library
from recursive.core.objects.parts import layout_of
from recursive.core.sandbox.members import is_special
from recursive.core.sandbox.names import is_loaded

MAX_FIELDS = 2000

_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_FLAGS = ("init", "repr", "compare", "kw_only")
_ROLES = {"_FIELD": object, "_FIELD_INITVAR": dataclasses.InitVar}
_BOUNDARIES = {boundary.value: boundary for boundary in enum.FlagBoundary}
_MAX_MEMBERS = 10_000


def _drop_generated(members: dict[str, Any], module: str) -> None:
    for name, member in list(members.items()):
        fn = behind_checkers(next(iter(functions_in(member)), None))
        if type(fn) is FunctionType:
            inner = inspect.unwrap(fn) if is_library(fn) else fn
            is_made = type(inner) is FunctionType and is_generated(inner)
            if is_made or fn.__globals__.get("__name__") == module:
                del members[name]


def _is_checked_and_generated(fn: object) -> bool:
    return is_checker(fn) and is_generated(behind_checkers(fn))


def describe_tuple(survey: Survey, cls: Any, members: Json) -> tuple[list[str], list[Any]]:
    """A named tuple's fields and defaults. Takes what was generated out of `members`."""
    if _is_checked_and_generated(cls.__new__):
        members["__new__"] = staticmethod(constructors.tuple_new(cls, cls.__new__))
    _drop_generated(members, "collections")
    for name in (*cls._fields, "_fields", "_field_defaults", "__match_args__"):
        members.pop(name, None)
    is_checked = behind_checkers(cls.__new__) is not cls.__new__  # a stand-in may hide defaults
    defaults = tuple(cls._field_defaults.values()) if is_checked else cls.__new__.__defaults__
    return list(cls._fields), survey.values(defaults or ())


def bare_namedtuple(fields: Fields, name: str, namespace: dict[str, Any]) -> type:
    names = _checked_names(fields.plains("namedtuple", str))
    fields.table.sandbox.masking.note_names(names)
    cls = collections.namedtuple("Record", names, rename=True)  # type: ignore[misc]
    cls.__name__, cls.__qualname__ = name, namespace["__qualname__"]
    cls.__module__ = namespace["__module__"]
    return cls


def describe_dataclass(survey: Survey, cls: Any, members: Json) -> Json:
    inherited = [it for base in cls.__mro__[1:] for it in _fields_of(base)]
    own = [it for it in _fields_of(cls) if it not in inherited and it._field_type.name in _ROLES]
    if not all(is_name(field.name) and not is_dunder(field.name) for field in own):
        raise Unsavable(f"`{cls.__name__}`, a dataclass with a reserved name for a field")
    if "__init__" in members and _is_checked_and_generated(cls.__init__):
        members["__init__"] = constructors.dataclass_init(cls, cls.__init__)
    _drop_generated(members, "dataclasses")
    if members.get("__hash__", cls) is None:
        del members["__hash__"]
    options = {option: getattr(cls.__dataclass_params__, option) for option in _OPTIONS}
    return {**options, "fields": [_describe_field(survey, field) for field in own]}


def _fields_of(cls: type) -> list[Any]:
    return list(vars(cls).get("__dataclass_fields__", {}).values())


def _describe_field(survey: Survey, field: Any) -> Json:
    described = {
        "name": field.name,
        "role": field._field_type.name,
        "hash": field.hash,
        **{flag: bool(getattr(field, flag)) for flag in _FIELD_FLAGS},
    }
    for key in ("default", "default_factory"):
        if getattr(field, key) is not dataclasses.MISSING:
            described[key] = survey.value(getattr(field, key), f".{field.name}")
    if field.metadata:
        with survey.aside():
            described["metadata"] = survey.value(dict(field.metadata), f".{field.name}")
    return described


def finish(fields: Fields, cls: Any) -> None:
    """Runs once the class has its own members, which decide what is generated."""
    if "namedtuple" in fields:
        defaults = tuple(fields.state.values("defaults"))
        is_stored = is_loaded(cls.__new__)  # with a type checker's checks, and its own defaults
        if not (is_stored or is_generated(cls.__new__)) or len(defaults) > len(cls._fields):
            raise ValueError("it is not the named tuple that it claims to be")
        if not is_stored:
            cls.__new__.__defaults__ = defaults or None
        cls._field_defaults = dict(zip(cls._fields[-len(defaults) :], defaults, strict=False))
    if "dataclass" in fields.state:
        _make_dataclass(fields.state.group("dataclass"), cls)


def _make_dataclass(described: Fields, cls: Any) -> None:
    groups = described.groups("fields")
    names = _checked_names([group.text("name") for group in groups])
    for base in cls.__mro__[1:]:  # inherited fields go into the text too
        _checked_names([field.name for field in _fields_of(base)])
    described.table.sandbox.check_dataclass(cls, names)
    before, module = dict(vars(cls)), cls.__module__
    temporary = {
        **{name: _field(group) for name, group in zip(names, groups, strict=True)},
        "__annotations__": {group.text("name"): group.choice("role", _ROLES) for group in groups},
        "__doc__": cls.__name__,  # or it is made from the `repr` of each default
        "__module__": f"<{module}>",  # or the generated methods take that module's globals
    }
    for name, value in temporary.items():
        type.__setattr__(cls, name, value)
    dataclasses.dataclass(cls, **{option: described.flag(option) for option in _OPTIONS})
    for name in temporary:
        if name in before:
            type.__setattr__(cls, name, before[name])


def _field(described: Fields) -> object:
    options: dict[str, Any] = {flag: described.flag(flag) for flag in _FIELD_FLAGS}
    options |= {
        key: described.value(key) for key in ("default", "default_factory") if key in described
    }
    return dataclasses.field(
        hash=described.value("hash", bool | None),
        metadata=described.value("metadata", dict | None),
        **options,
    )


def _checked_names(names: list[str]) -> list[str]:
    if len(names) > MAX_FIELDS:
        raise ValueError(f"it has more than {MAX_FIELDS} fields")
    for name in names:
        if not is_name(name) or is_dunder(name) or unicodedata.normalize("NFKC", name) != name:
            raise ValueError("a field has a name that is not a plain identifier")
    return names


def describe_enum(survey: Survey, cls: type[Enum], members: Json) -> tuple[Json, list[Any]]:
    """Its values and its instances. Takes what `enum` has put in the class out of `members`."""
    base: Any = layout_of(cls)
    for member in cls.__members__.values():
        if base is not object and base.__eq__(member, member._value_) is not True:
            raise Unsavable(f"`{cls.__name__}`, an enum whose members differ from their values")
    values = survey.named({name: it._value_ for name, it in cls.__members__.items()})
    described: Json = {"values": values}
    if issubclass(cls, enum.Flag):
        described["boundary"] = vars(cls)["_boundary_"].value
    for name, member in list(members.items()):
        is_machinery = _is_reserved(name) and not (holds_user_code(member) or name == "__doc__")
        if name in values or is_machinery or name in ("_new_member_", "__new_member__"):
            del members[name]
    with survey.aside():  # so that each gets its attributes back
        return described, survey.values(cls.__members__.values())


def _is_reserved(name: str) -> bool:
    if is_dunder(name):
        return is_special(name)
    return name.startswith("_") and name.endswith("_")


def bare_enum(
    fields: Fields, metaclass: Any, name: str, bases: tuple[type, ...], namespace: dict[str, Any]
) -> type:
    values = fields.members("values")
    fields.table.check_keys(list(values.values()))
    if any(_is_reserved(key) or is_dunder(key) for key in values) or len(values) > _MAX_MEMBERS:
        raise ValueError("its members are too many, or one has a reserved name")
    fields.table.sandbox.masking.note_names(values)
    layouts = {layout_of(base) for base in bases} - {object}
    if not all(isinstance(value, layout) for layout in layouts for value in values.values()):
        raise ValueError("a value is not of the enum's own type")
    body = enum.EnumType.__prepare__(name, bases)
    for key, value in {**namespace, **values}.items():
        body[key] = value
    boundary = fields.choice("boundary", _BOUNDARIES) if "boundary" in fields else None
    made: type = enum.EnumType.__new__(metaclass, name, bases, body, boundary=boundary)
    return made


def describe_member(survey: Survey, member: Enum) -> Json:
    record: Json = {"kind": "enum_member", "class": survey.essential(type(member))}
    if type(member).__members__.get(member._name_) is member:
        record["name"] = member._name_
    elif isinstance(member, enum.Flag):
        record["flags"] = survey.value(member._value_)
    else:
        raise Unsavable(f"a member that `{type(member).__name__}` does not list")
    own = {name: it for name, it in instance_dict(member).items() if not _is_reserved(name)}
    if own and not is_library(member):
        record["state"] = {"attributes": survey.members(own)}
    return record


@remakes("enum_member")
def _member(fields: Fields) -> Making:
    cls: Any = fields.subclass(Enum)
    if "flags" in fields and issubclass(cls, enum.Flag):
        member = cls(fields.value("flags", int))
    else:
        member = cls.__members__[fields.text("name")]
    yield member
    attributes = fields.state.members("attributes")
    if attributes and (is_library(cls) or any(map(_is_reserved, attributes))):
        raise ValueError("it has an attribute that a member may not be given")
    instance_dict(member).update(attributes)
