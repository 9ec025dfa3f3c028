"""Named tuples and dataclasses, whose generated methods the standard library makes again.

It does so by running text with the names of the fields in it, so those must be plain identifiers.
"""

from __future__ import annotations

import collections
import dataclasses
import inspect
import unicodedata
from types import FunctionType
from typing import Any

from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import Fields, is_name
from recursive.core.objects.introspection import functions_in, is_dunder
from recursive.core.objects.libraries import is_generated, is_library

MAX_FIELDS = 2000

_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_FLAGS = ("init", "repr", "compare", "kw_only")
_ROLES = {"_FIELD": object, "_FIELD_INITVAR": dataclasses.InitVar}


def _drop_generated(members: dict[str, Any], module: str) -> None:
    for name, member in list(members.items()):
        fn = next(iter(functions_in(member)), None)
        if type(fn) is FunctionType:
            inner = inspect.unwrap(fn) if is_library(fn) else fn
            is_made = type(inner) is FunctionType and is_generated(inner)
            if is_made or fn.__globals__.get("__name__") == module:
                del members[name]


def describe_namedtuple(
    survey: Survey, cls: Any, record: Json, state: Json, members: dict[str, Any]
) -> None:
    if cls.__bases__[0] is not tuple or "_field_defaults" not in vars(cls):
        return
    record["namedtuple"] = list(cls._fields)
    state["defaults"] = survey.values(cls.__new__.__defaults__ or ())
    _drop_generated(members, "collections")
    for name in (*cls._fields, "_fields", "_field_defaults", "__match_args__"):
        members.pop(name, None)


def bare_namedtuple(fields: Fields, name: str, namespace: dict[str, Any]) -> type:
    names = _checked_names(fields.plains("namedtuple", str))
    fields.table.sandbox.masking.note_names(names)
    cls = collections.namedtuple("Record", names, rename=True)  # type: ignore[misc]
    cls.__name__, cls.__qualname__ = name, namespace["__qualname__"]
    cls.__module__ = namespace["__module__"]
    return cls


def describe_dataclass(
    survey: Survey, cls: Any, record: Json, state: Json, members: dict[str, Any]
) -> None:
    if "__dataclass_fields__" not in vars(cls):
        return
    inherited = [it for base in cls.__mro__[1:] for it in _fields_of(base)]
    own = [it for it in _fields_of(cls) if it not in inherited and it._field_type.name in _ROLES]
    if not all(is_name(field.name) and not is_dunder(field.name) for field in own):
        raise Unsavable(f"`{cls.__name__}`, a dataclass with a reserved name for a field")
    state["dataclass"] = {
        **{option: getattr(cls.__dataclass_params__, option) for option in _OPTIONS},
        "fields": [_describe_field(survey, field) for field in own],
    }
    _drop_generated(members, "dataclasses")
    if members.get("__hash__", cls) is None:
        del members["__hash__"]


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
        if not is_generated(cls.__new__) or len(defaults) > len(cls._fields):
            raise ValueError("it is not the named tuple that it claims to be")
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
