"""Tell gradients which parameters a model has, and whether it still has just those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from recursive.core.gradients.directives import ParameterGuard, Step, guard_for, parameters_of
from recursive.objects import (
    CONTAINERS,
    attributes,
    contents,
    entries,
    instance_dict,
    is_model_class,
    is_module_class,
    items_in,
    nested_items,
)
from recursive.slots import RECORDS, Handle, Keys, Kind, attach_slots, slots_of, unwrap
from recursive.tree import Leaf, leaves, modules, named_arrays

_LONG = 32
"""A longer container with no parameter or submodule in it is data, such as a log of losses."""


@parameters_of.register(object)
def _parameters_of(model: object) -> Iterator[tuple[str, tuple[Step, ...]]]:
    if not is_model_class(type(model)):
        return
    ways: dict[int, tuple[Step, ...]] = {id(model): ()}
    for module in modules(model):
        for leaf in leaves(module):
            _keep_kind(leaf)
            if id(leaf.value) not in ways:
                ways[id(leaf.value)] = (*ways[id(module)], *_steps(leaf))
    for name, array in named_arrays(model, Kind.PARAMETER):
        yield name, ways[id(array)]


def _keep_kind(leaf: Leaf) -> None:
    """`model.weight = model.weight - step` takes the mark off a plain model's parameter."""
    if (kind := Kind.marked_on(leaf.value)) and id(leaf.owner) not in RECORDS:
        (slots_of(leaf.owner) or attach_slots(leaf.owner)).kinds[leaf.keys] = kind


def _steps(leaf: Leaf) -> Iterator[Step]:
    held = leaf.owner
    for key in leaf.keys:
        is_own = held is leaf.owner and (
            not isinstance(held, CONTAINERS) or key in attributes(held)
        )
        if is_own or type(held) is SimpleNamespace:
            yield Step(key, is_attribute=True)
            held = attributes(held)[key]
        else:
            is_field = isinstance(held, tuple) and type(key) is str
            yield Step(key := held._fields.index(key) if is_field else key, is_attribute=False)
            held = dict(entries(held))[key]
    if issubclass(type(held), Handle):
        yield Step("__target__", is_attribute=True)


class _Holder(NamedTuple):
    """What one module or container of a model looked like."""

    read: Callable[[Any], Iterable[Any]]
    types: list[type]
    """Of the things that it held."""
    inner: list[int]
    """The positions of those that come later in the list of holders."""
    kinds: dict[Keys, Kind] | None
    """For a module."""


@guard_for.register(object)
class _Guard(ParameterGuard):
    """Listing the parameters takes longer than a small gradient, so it first compares types.

    It refers to no object of the model, and serves any other model that is laid out alike.
    """

    def __init__(self, model: object) -> None:
        self._parameters, self._holders = list(parameters_of(model)), _holders_of(model)

    def holds(self, model: object) -> bool:
        if self._looks_the_same(model):
            return True
        if list(parameters_of(model)) != self._parameters:
            return False
        self._holders = _holders_of(model)
        return True

    def _looks_the_same(self, model: object) -> bool:
        found = [model]
        for holder, (read, types, inner, kinds) in zip(found, self._holders, strict=False):
            items = [*read(holder)]
            if [*map(type, items)] != types or (kinds is not None and _kinds(holder) != kinds):
                return False
            for position in inner:
                found.append(items[position])
        return True


def _holders_of(model: object) -> list[_Holder]:
    found, seen, holders = [model], {id(model)}, []
    for holder in found:
        read = _reader(holder, is_root=holder is model)
        items, inner = [*read(holder)], []
        for position, item in enumerate(items):
            if id(item) not in seen and _may_hold_parameters(item):
                seen.add(id(item))
                found.append(item)
                inner.append(position)
        is_module = holder is model or is_module_class(type(unwrap(holder)))
        kinds = dict(_kinds(holder)) if is_module else None
        holders.append(_Holder(read, [*map(type, items)], inner, kinds))
    return holders


def _reader(holder: object, is_root: bool) -> Callable[[Any], Iterable[Any]]:
    cls = type(holder)
    if issubclass(cls, CONTAINERS) and not is_root:
        return iter if cls in (list, tuple) else items_in
    is_simple = cls.__getattribute__ is object.__getattribute__ and not issubclass(cls, Handle)
    if is_simple and cls.__dictoffset__ and contents(holder).keys() == instance_dict(holder).keys():
        return lambda module: module.__dict__.values()
    return lambda module: contents(unwrap(module)).values()


def _kinds(module: object) -> dict[Keys, Kind]:
    record = RECORDS.get(id(module))
    slots = record.slots if record else slots_of(module)
    return slots.kinds if slots else {}


def _may_hold_parameters(item: Any) -> bool:
    if not issubclass(type(item), CONTAINERS):
        return is_module_class(type(unwrap(item)))
    items = items_in(item)
    if len(items) <= _LONG:
        return True
    held = [*items, *nested_items(item)]
    return any(Kind.marked_on(it) or is_module_class(type(unwrap(it))) for it in held)
