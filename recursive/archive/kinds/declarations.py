"""Declared types and the facts about slots. No annotation is stored as text, or evaluated."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from recursive.annotations import declared as types
from recursive.annotations.declared import ANYTHING, Declared
from recursive.annotations.shapes import Shape
from recursive.archive.class_map import InstanceOfRemade
from recursive.archive.survey import Json, Survey, Unsavable
from recursive.archive.table import MAX_WEIGHT, Fields, remakes
from recursive.core.objects.instances import SCALARS
from recursive.core.objects.libraries import holds_user_code
from recursive.core.objects.mro import class_member
from recursive.core.objects.stored import unguarded
from recursive.slots import Kind, Slots


def describe(survey: Survey, declared: Declared) -> Json:
    """A class that cannot be saved is declared as nothing: a hint never makes a program fail."""
    with survey.aside():
        try:
            form, classes, parts, rest = _take_apart(survey, declared)
            if any(map(_has_own_test, classes)):
                raise Unsavable("a class that only says what its instances are")
            found = {"classes": [survey.essential(cls) for cls in classes]}
        except Unsavable:
            form, found, parts, rest = "any", {}, (), {}
        found = {**found, "parts": [survey.item(part) for part in parts], **rest}
    return {"kind": "declared", "form": form, **{key: it for key, it in found.items() if it}}


def is_kept(survey: Survey, declared: Declared) -> bool:
    """Whether all of it is saved."""
    is_lost = declared != ANYTHING and survey.described(declared).record["form"] == "any"
    return not is_lost and all(is_kept(survey, part) for part in declared.parts)


def _has_own_test(cls: type) -> bool:
    """To check such a hint would be to run its package."""
    tests = class_member(type(cls), "__instancecheck__"), class_member(cls, "__subclasshook__")
    return any(map(holds_user_code, tests))


def _take_apart(survey: Survey, declared: Declared) -> tuple[str, Any, Any, Json]:
    match declared:
        case types.InstanceOf(cls):
            return ("none", (), (), {}) if declared == types.NONE else ("instance", [cls], (), {})
        case types.ArrayOf(scalars, shape, names, admits_others, name):
            rest: Json = {"names": sorted(names), "admits_others": admits_others, "name": name}
            return "array", scalars, (), {**rest, "shape": shape and [shape.text]}
        case types.ArrayLike():
            return "array_like", (), (), {}
        case types.AnyOf(members):
            return "union", (), members, {}
        case types.OneOfValues(values):
            return "literal", (), (), {"values": survey.values(values)}
        case types.CollectionOf(cls, item):
            return "collection", [cls], [item], {}
        case types.MappingOf(cls, key, item):
            return "mapping", [cls], [key, item], {}
        case types.TupleOf(items, cls):
            return "tuple", [cls], items, {}
        case types.HasKeys(name, fields, required):
            rest = {"name": name, "names": [key for key, _ in fields], "required": sorted(required)}
            return "record", (), [part for _, part in fields], rest
        case types.HasMembers(name, members):
            return "protocol", (), (), {"name": name, "names": sorted(members)}
    return "any", (), (), {}


def _instance_of(fields: Fields, cls: type) -> Declared:
    """The member of another enum is never as good: it is only ever told by its identity."""
    is_remade = fields.table.kinds.get(id(cls)) == "class" and not issubclass(cls, enum.Enum)
    return InstanceOfRemade(cls) if is_remade else types.InstanceOf(cls)


def _array(fields: Fields, classes: list[type]) -> Declared:
    return types.ArrayOf(
        tuple(cls for cls in classes if issubclass(cls, np.generic)),
        next(map(Shape, fields.plains("shape", str)), None),
        frozenset(fields.plains("names", str)),
        fields.flag("admits_others"),
        fields.value("name", str | None) or "",
    )


_FORMS: dict[str, Callable[[Fields, list[Any], list[Any]], Declared]] = {
    "any": lambda fields, classes, parts: ANYTHING,
    "none": lambda fields, classes, parts: types.NONE,
    "instance": lambda fields, classes, parts: _instance_of(fields, *classes),
    "array": lambda fields, classes, parts: _array(fields, classes),
    "array_like": lambda fields, classes, parts: types.ArrayLike(),
    "union": lambda fields, classes, parts: types.any_of(parts),
    "literal": lambda fields, classes, parts: types.OneOfValues(tuple(fields.values("values"))),
    "collection": lambda fields, classes, parts: types.CollectionOf(*classes, *parts),
    "mapping": lambda fields, classes, parts: types.MappingOf(*classes, *parts),
    "tuple": lambda fields, classes, parts: types.TupleOf(tuple(parts), *classes),
    "record": lambda fields, classes, parts: types.HasKeys(
        fields.text("name"),
        tuple(zip(fields.plains("names", str), parts, strict=True)),
        frozenset(fields.plains("required", str)),
    ),
    "protocol": lambda fields, classes, parts: types.HasMembers(
        fields.text("name"), frozenset(fields.plains("names", str))
    ),
}
_CLASS_COUNTS = {"instance": 1, "collection": 1, "mapping": 1, "tuple": 1}


@remakes("declared", has_weight=True)
def _declared(fields: Fields) -> Declared:
    make, parts = fields.choice("form", _FORMS), fields.values("parts", Declared)
    classes = list(map(unguarded, fields.values("classes")))
    fields.table.check_keys(fields.values("values"))
    if fields.table.weight_so_far() > MAX_WEIGHT:
        raise ValueError(f"it has more than {MAX_WEIGHT} parts")
    if len(classes) != _CLASS_COUNTS.get(fields.text("form"), len(classes)):
        raise ValueError("it should name one class")
    if not all(issubclass(type(cls), type) for cls in classes):  # as when one is not permitted
        return ANYTHING
    return make(fields, classes, parts)


def describe_slots(survey: Survey, slots: Slots) -> Json:
    kinds = {keys: kind for keys, kind in slots.kinds.items() if set(map(type, keys)) <= SCALARS}
    return {
        "kind": "slots",
        "kinds": [{"keys": survey.values(keys), "is": kind.value} for keys, kind in kinds.items()],
        "declared": {name: survey.item(declared) for name, declared in slots.declared.items()},
        "frozen": sorted(slots.frozen),
        **({"transient": sorted(slots.transient)} if slots.transient else {}),
    }


@remakes("slots")
def _slots(fields: Fields) -> Slots:
    options = {kind.value: kind for kind in Kind}
    groups = fields.groups("kinds")
    keys = [tuple(group.values("keys", tuple(SCALARS))) for group in groups]
    fields.table.check_keys(keys)
    kinds = dict(zip(keys, (group.choice("is", options) for group in groups), strict=True))
    frozen, transient = (frozenset(fields.plains(it, str)) for it in ("frozen", "transient"))
    return Slots(kinds, fields.members("declared", Declared), frozen, transient)
