"""`summary`: what the conversion has made of each slot. None of the model's code runs."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.annotations.declared import describe
from recursive.api.scripting import scripted_form
from recursive.binding.callables import ScriptCallable
from recursive.binding.disabling import is_disabled
from recursive.binding.handles import has_member
from recursive.binding.script_module import ScriptModule, main_entry
from recursive.binding.session import Options, Session, entries_of, exported_names
from recursive.core.declarations import constants_of, declared_attributes, declared_overloads
from recursive.core.objects.instances import (
    CONTAINERS,
    contents,
    is_model_class,
    is_module_class,
    items_in,
)
from recursive.core.objects.libraries import is_foreign
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError
from recursive.slots import SLOTS_ATTRIBUTE, Handle, ModuleRecord, Slots, slots_of, unwrap
from recursive.state import tree

if TYPE_CHECKING:
    from recursive.report.summary import EntryRow, ModuleSummary, SlotKind, SlotRow

_MOST_SHOWN, _LEVELS = 4, 3
"""Of the types of a container's items, and of containers in containers."""


def summary(module: Any) -> ModuleSummary:
    """Each slot of a scripted module, with its kind and type, and then its entries.

    print(summary(script(Model())))
    """
    from recursive.report.summary import ModuleSummary  # late: reports bring in the compiler

    if is_disabled() and not issubclass(type(module), Handle) and is_model_class(type(module)):
        module = Session(Options(optimize=False)).handle_on(module)
    if not issubclass(type(module := scripted_form(module)), ScriptModule):
        hint = "summary(script(model))"
        if issubclass(type(module), type):
            hint = f"pass an instance, as in summary(script({module.__name__}()))"
        elif issubclass(type(module), ScriptCallable):
            hint = "a function has no state: try `explain`. For a method, pass its module"
        found = f"found {describe(module)}\nhint: {hint}"
        raise ArgumentError(f"summary: expected a scripted module, {found}")
    root = unwrap(module)
    return ModuleSummary(type(root).__name__, _slots(root), [*_entries(module)])


def _slots(root: object) -> list[SlotRow]:
    """Depth first. A submodule has a row in each place, and its slots follow the first."""
    rows, seen, stack = [], {id(root)}, [_own_slots(root, "")]
    while stack:
        for row, value in stack[-1]:
            rows.append(row)
            if is_module_class(type(value)) and id(value) not in seen:
                seen.add(id(value))
                stack.append(_own_slots(value, row.path))
                break
        else:
            stack.pop()
    return rows


def _own_slots(owner: object, prefix: str) -> Iterator[tuple[SlotRow, object]]:
    from recursive.report.summary import SlotRow

    cls, slots = type(owner), slots_of(owner)
    constants, declared = constants_of(cls), declared_attributes(cls) | slots.declared

    def row(leaf: tree.Leaf) -> tuple[SlotRow, object]:
        stated = declared.get(leaf.keys[0]) if len(leaf.keys) == 1 else None
        spelled = str(stated) if stated else _type_of(leaf.value)
        kind = _kind_of(leaf, slots, constants)
        return SlotRow(tree.dotted(prefix, leaf.name), kind, spelled, bool(stated)), leaf.value

    for name, value in _held(owner, {*constants, *declared}).items():
        if (whole := tree.Leaf(owner, (name,), unwrap(value))).name:
            yield row(whole)
        if issubclass(type(value), CONTAINERS):
            yield from (row(it) for it in tree.leaves(owner, {name: value}) if _is_state(it.value))


def _held(owner: object, declared: set[str]) -> dict[Any, Any]:
    """Its own values, after those that the class both declares and supplies. Not our bases' own."""
    own = contents(owner)
    members = {name: class_member(type(owner), name) for name in sorted(declared - own.keys())}
    held = {
        name: it
        for name, it in members.items()
        if it is not ABSENT and class_member(type(it), "__set__") is ABSENT
    } | own
    ours = (base for base in type(owner).__mro__ if is_foreign(base))
    hidden = {SLOTS_ATTRIBUTE, *(name for base in ours for name in inspect.get_annotations(base))}
    hidden -= {"training", class_member(type(owner), "__items_in__")}
    return {name: it for name, it in held.items() if name not in hidden}


def _is_state(value: object) -> bool:
    return issubclass(type(value), np.ndarray) or is_module_class(type(value))


def _kind_of(leaf: tree.Leaf, slots: Slots, constants: frozenset[str]) -> SlotKind:
    if is_module_class(type(leaf.value)):
        return "submodule"
    if leaf.keys[0] in slots.frozen:
        return "constant"
    is_empty = leaf.value is None and leaf.keys in slots.kinds
    if is_empty or issubclass(type(leaf.value), np.ndarray):
        return leaf.kind.value
    return "constant" if leaf.keys[0] in constants else "attribute"


def _type_of(value: Any, levels: int = _LEVELS) -> str:
    cls = type(value := unwrap(value))
    if issubclass(cls, np.ndarray):
        array = np.asarray(value)
        return f"{array.dtype}[{', '.join(map(str, array.shape))}]"
    if value is None:
        return "None"
    if issubclass(cls, np.generic):
        return f"np.{cls.__name__}"
    if cls not in (list, tuple, dict, set, frozenset) or not (value and levels):
        return cls.__name__
    if cls is tuple and len(value) <= _MOST_SHOWN:
        return f"tuple[{', '.join(_type_of(item, levels - 1) for item in value)}]"
    parts = [_union_of(value, levels - 1)] if cls is dict else []
    parts += [_union_of(items_in(value), levels - 1), *["..."] * (cls is tuple)]
    return f"{cls.__name__}[{', '.join(parts)}]"


def _union_of(items: Any, levels: int) -> str:
    types = [*dict.fromkeys(_type_of(item, levels) for item in items)]
    return " | ".join([*types[:_MOST_SHOWN], *["..."] * (len(types) > _MOST_SHOWN)])


def _entries(module: ScriptModule) -> Iterator[EntryRow]:
    """With the exported methods of submodules, and the overloads that have a name of their own."""
    from recursive.report.summary import EntryRow

    root, session = unwrap(module), module.__record__.session
    named = [name for name in session.entry_names if has_member(root, name)]
    for prefix, owner in tree.named_modules(root):
        exported = exported_names(type(owner))
        own = [*entries_of(root, named), *declared_overloads(type(root))] if owner is root else []
        for name in dict.fromkeys([*own, *exported]):
            if signatures := _signatures(session.handle_on(owner).__record__, name):
                yield EntryRow(tree.dotted(prefix, name), signatures, name in exported)


def _signatures(record: ModuleRecord[Session], name: str) -> list[str]:
    methods = record.session.methods
    method = methods.getter(record, name) or methods.entry(record, name)
    if issubclass(type(method), Handle):
        method = main_entry(method)
    return method.schema.split("\n") if isinstance(method, ScriptCallable) else []
