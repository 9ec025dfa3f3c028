"""Enumerations, which `enum` itself makes again from their names and values."""

from __future__ import annotations

import enum
from enum import Enum
from typing import Any

from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, Making, remakes
from recursive.core.objects.instances import instance_dict
from recursive.core.objects.introspection import is_dunder
from recursive.core.objects.libraries import holds_user_code, is_library
from recursive.core.objects.parts import layout_of
from recursive.core.sandbox.specials import is_special

_BOUNDARIES = {boundary.value: boundary for boundary in enum.FlagBoundary}
_MAX_MEMBERS = 10_000


def describe_class(
    survey: Survey, cls: type, record: Json, state: Json, members: dict[str, Any]
) -> None:
    """Takes what `enum` has put in the class out of `members`."""
    if not issubclass(cls, Enum):
        return
    base: Any = layout_of(cls)
    for member in cls.__members__.values():
        if base is not object and base.__eq__(member, member._value_) is not True:
            raise Unsavable(f"`{cls.__name__}`, an enum whose members differ from their values")
    values = {name: survey.value(it._value_, f".{name}") for name, it in cls.__members__.items()}
    record["enum"] = {"values": values}
    if issubclass(cls, enum.Flag):
        record["enum"]["boundary"] = vars(cls)["_boundary_"].value
    with survey.aside():  # so that each gets its attributes back
        state["instances"] = survey.values(cls.__members__.values())
    for name, member in list(members.items()):
        is_machinery = _is_reserved(name) and not (holds_user_code(member) or name == "__doc__")
        if name in values or is_machinery or name in ("_new_member_", "__new_member__"):
            del members[name]


def _is_reserved(name: str) -> bool:
    if is_dunder(name):
        return is_special(name)
    return name.startswith("_") and name.endswith("_")


def bare_class(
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
