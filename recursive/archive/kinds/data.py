"""Containers, exceptions and instances: a built-in layout, of any class, and its attributes.

Neither `__init__` nor `__setattr__` runs. A class that says how it is pickled has a `PickleRecipe`.
"""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Container, Iterator
from types import SimpleNamespace
from typing import Any

from recursive.archive.kinds.recipes import FILLED, REBUILT, PickleRecipe, kept_by, recipe_of
from recursive.archive.survey import Json, Saved, Survey, Unsavable
from recursive.archive.table import Absent, Fields, Making, Stage, remakes
from recursive.core.objects.instances import (
    SCALARS,
    attributes,
    instance_dict,
    is_module_class,
    store,
)
from recursive.core.objects.libraries import is_any_library, is_library
from recursive.core.objects.mro import class_member, definers
from recursive.core.objects.parts import layout_of
from recursive.core.sandbox import Forbidden, Sandbox
from recursive.core.sandbox.proxies import Inert
from recursive.core.support.reachable import breadth_first

_NOT_STATE = ("__orig_class__",)

_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "defaultdict": defaultdict}
_SCALARS: dict[str, Any] = {cls.__name__: cls for cls in (int, float, complex, str, bytes)}
_FROZEN: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset}
_COLLECTIONS: dict[str, Any] = {"list": list, "set": set, "deque": deque}
_PLAIN: dict[str, Any] = {"object": object, "SimpleNamespace": SimpleNamespace}


def describe(survey: Survey, value: Any) -> Json | None:
    base: Any = layout_of(type(value))
    state: Json = {}
    recipe = recipe_of(survey, value, base)
    is_rebuilt = base in REBUILT or issubclass(base, BaseException)
    is_emptied = recipe and recipe.has_contents and base in FILLED
    contents = base() if is_emptied else value
    if base in _PLAIN.values():
        record: Json = {"kind": "instance", "layout": base.__name__}
    elif base in _SCALARS.values():
        exact = str.__str__(value) if base is str else base.__getnewargs__(value)[0]
        exact = complex.__complex__(value) if base is complex else exact
        record = {"kind": "boxed", "layout": base.__name__, "value": survey.value(exact)}
    elif base in _FROZEN.values():
        if base is frozenset and any(map(_has_own_hash, _flattened(value))):
            raise Unsavable("a frozenset of objects that define `__hash__`")
        record = {"kind": base.__name__, "items": survey.values(base.__iter__(value))}
    elif base in _COLLECTIONS.values():
        record, state = {"kind": base.__name__}, {"items": survey.values(base.__iter__(contents))}
        if base is deque:
            record["maxlen"] = value.maxlen
    elif base in _MAPPINGS.values():
        record = {"kind": "dict", "layout": base.__name__}
        state = _entries(survey, base, contents)
    elif issubclass(base, BaseException) and _holds_only_arguments(base):
        arguments = recipe.arguments if recipe and recipe.has_contents else value.args
        record, state = {"kind": "exception"}, {"arguments": survey.values(arguments)}
    elif base is functools.partial:
        record = {"kind": "partial", "function": survey.value(value.func, ".func")}
        state = {"arguments": survey.values(value.args), "keywords": survey.named(value.keywords)}
    elif base is property:
        parts = (value.fget, value.fset, value.fdel)
        record, state = {"kind": "property"}, {"functions": [survey.value(fn) for fn in parts]}
    else:
        return None
    if type(value) is not base or record["kind"] == "exception":
        record["class"] = survey.essential(type(value), ".__class__")
    if state := {**state, **describe_attributes(survey, value, recipe, is_rebuilt)}:
        record["state"] = state
    return record


def describe_attributes(
    survey: Survey,
    value: object,
    recipe: PickleRecipe | None,
    is_rebuilt: bool = False,
    without: Container[str] = _NOT_STATE,
) -> Json:
    """`is_rebuilt` says that a bare object of this layout can follow any recipe."""
    if instance_dict(value) is value and not recipe:  # after `self.__dict__ = self`
        return {"is_own_namespace": True}
    if not recipe and (first := survey.helper(_SharedDicts).earlier_owner(value)):
        survey.link(first)
        return {"shares_with": first}
    held = kept_by(survey, recipe, is_rebuilt) if recipe else attributes(value)
    held = {name: it for name, it in held.items() if name not in without}
    if not all(type(name) is str for name in held):
        raise Unsavable("an object with an attribute whose name is not a string")
    is_open = is_any_library(value) and type(value) is not SimpleNamespace  # its code may read any
    return {"attributes": survey.named(held) if is_open else survey.members(held)} if held else {}


class _SharedDicts:
    """Finds the instances whose `__dict__` is another's too, or is held as a dict."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._owners: dict[int, Saved] = {}
        self._namespaces: list[object] = []
        """Held, since a call in another thread may free one that nothing refers to."""
        survey.last_chores.append(self._name_held)

    def earlier_owner(self, value: object) -> Saved | None:
        if not (is_module_class(cls := type(value)) and cls.__dictoffset__):
            return None
        if len(attributes(value)) != len(namespace := instance_dict(value)):
            return None
        self._namespaces.append(namespace)
        first = self._owners.setdefault(id(namespace), self._survey.current)
        return None if first is self._survey.current or first.problem else first

    def _name_held(self) -> None:
        for owner in self._owners.values():
            namespace = instance_dict(owner.original)
            if self._survey.has_met(namespace) and not owner.problem:
                state = owner.record.setdefault("state", {})
                with self._survey.within(owner, is_aside=True):
                    state["namespace"] = state.get("namespace") or self._survey.item(namespace)


def _admitted(fields: Fields, made: object) -> object:
    """A bare object, if it may be given its attributes. A library's would believe them."""
    try:
        for name in fields.state.plain("attributes", dict, {}):
            fields.table.sandbox.check_attribute(made, name)
    except Forbidden as refusal:
        name = f"{refusal.needs}:{type(made).__name__}"
        if is_any_library(made):
            raise Absent(Inert(Sandbox.name_of(type(made)) or name, refusal.needs)) from None
        raise Absent(Inert(name, refusal.needs, refusal.action)) from None
    return made


def restore_attributes(fields: Fields, made: object) -> None:
    state, sandbox = fields.state, fields.table.sandbox
    if state.flag("is_own_namespace"):
        sandbox.require("builtins", f"make a `{type(made).__name__}` its own `__dict__`")
        object.__setattr__(made, "__dict__", made)
    if "namespace" in state:  # whoever holds that could give it any attribute
        sandbox.require("builtins", f"hold the `__dict__` of a `{type(made).__name__}`")
        object.__setattr__(made, "__dict__", state.value("namespace", dict))
    held = state.members("attributes")
    for name in held:
        sandbox.check_attribute(made, name)
    store(made, held)


def _entries(survey: Survey, base: Any, mapping: Any) -> Json:
    pairs = list(base.items(mapping))
    steps = [f"[{key!r}]" if type(key) in SCALARS else "[...]" for key, _ in pairs]
    state: Json = {
        "keys": [survey.value(key, ".keys()") for key, _ in pairs],
        "values": [survey.value(pair[1], step) for pair, step in zip(pairs, steps, strict=True)],
    }
    if base is defaultdict:
        state["factory"] = survey.value(mapping.default_factory, ".default_factory")
    return state


def _holds_only_arguments(base: type) -> bool:
    return base.__basicsize__ == BaseException.__basicsize__


def _flattened(value: Any) -> Iterator[Any]:
    return breadth_first([value], lambda part: part if type(part) in (tuple, frozenset) else ())


def _has_own_hash(value: object) -> bool:
    """Such a method is only put in its class once all objects have been made."""
    owner = next(definers(type(value), "__hash__"))
    return not is_library(owner) and class_member(owner, "__hash__") is not object.__hash__


def _new(fields: Fields, layout: Any, *arguments: object) -> Any:
    if layout_of(cls := fields.subclass(layout)) is not layout:
        raise ValueError(f"a `{cls.__name__}` is more than a {layout.__name__} with attributes")
    return layout.__new__(cls, *arguments)


@remakes("instance")
def _instance(fields: Fields) -> Making:
    yield (made := _admitted(fields, _new(fields, fields.choice("layout", _PLAIN))))
    restore_attributes(fields, made)
    if "shares_with" in fields.state:
        yield Stage.CLASSES  # the other has its own by now
        first = fields.state.value("shares_with")
        if type(first) is Inert:
            raise first.refusal()
        if not (is_module_class(type(made)) and is_module_class(type(first))):
            raise ValueError("only the program's own plain objects can share a `__dict__`")
        object.__setattr__(made, "__dict__", instance_dict(first))


@remakes("boxed")
def _boxed(fields: Fields) -> Making:
    base = fields.choice("layout", _SCALARS)
    yield (made := _new(fields, base, fields.value("value", base)))
    restore_attributes(fields, made)


@remakes(*_FROZEN, has_weight=True)
def _frozen(fields: Fields) -> Making:
    base, items = fields.choice("kind", _FROZEN), fields.values("items")
    if base is frozenset:
        fields.table.check_keys(items)
    yield (made := _new(fields, base, items))
    restore_attributes(fields, made)


@remakes(*_COLLECTIONS)
def _collection(fields: Fields) -> Making:
    yield (made := _new(fields, base := fields.choice("kind", _COLLECTIONS)))
    restore_attributes(fields, made)
    items = fields.state.values("items")
    if base is set:
        yield from _when_hashable(fields, items)
    elif base is deque:
        deque.__init__(made, (), fields.value("maxlen", int | None))
    (set.update if base is set else base.extend)(made, items)


@remakes("dict")
def _dict(fields: Fields) -> Making:
    base, state = fields.choice("layout", _MAPPINGS), fields.state
    yield (made := _new(fields, base))
    restore_attributes(fields, made)
    if base is defaultdict:
        vars(defaultdict)["default_factory"].__set__(made, state.value("factory"))
    yield from _when_hashable(fields, keys := state.values("keys"))
    for key, value in zip(keys, state.values("values"), strict=True):
        base.__setitem__(made, key, value)


def _when_hashable(fields: Fields, keys: list[Any]) -> Making:
    if not SCALARS.issuperset(map(type, keys)):
        yield Stage.HASHING
        fields.table.check_weights(keys)
        if fields.table.order and any(map(_has_own_hash, _flattened(tuple(keys)))):
            yield Stage.RESTORING  # the hash may read what a recipe has yet to restore
    fields.table.check_keys(keys)


@remakes("exception")
def _exception(fields: Fields) -> Making:
    base: Any = layout_of(cls := fields.subclass(BaseException))
    if not _holds_only_arguments(base):
        raise ValueError(f"a {base.__name__} cannot be remade")
    yield (made := base.__new__(cls))
    vars(BaseException)["args"].__set__(made, fields.state.values("arguments"))
    restore_attributes(fields, made)


@remakes("partial")
def _partial(fields: Fields) -> Making:
    base: Any = functools.partial
    function, state = fields.value("function"), fields.state
    yield (made := _new(fields, base, int))
    yield Stage.HASHING  # only now can an instance be callable
    base.__setstate__(
        made, (function, tuple(state.values("arguments")), state.members("keywords"), {})
    )
    restore_attributes(fields, made)


@remakes("property")
def _property(fields: Fields) -> Making:
    yield (made := _new(fields, property))
    getter, setter, deleter = fields.state.values("functions")
    property.__init__(made, getter, setter, deleter, "")
    restore_attributes(fields, made)
