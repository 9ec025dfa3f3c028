"""Make constants of the state that a model's own code never writes.

Nothing that compiled code computes rests on the analysis in `writes`: a folded number is still
guarded, and an array that it has wrongly let through is read-only, so a write to it raises.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from recursive.annotations.declared import describe
from recursive.api.scripting import scripted_form
from recursive.binding.disabling import is_disabled
from recursive.binding.script_module import ScriptModule
from recursive.binding.session import Session
from recursive.convert.inventory import Inventory
from recursive.convert.object_graph import Share
from recursive.convert.writes import ITEM, Writes
from recursive.core.objects.arrays import Array, overlapping_groups
from recursive.core.objects.instances import (
    CONTAINERS,
    SCALARS,
    attributes,
    entries,
    is_module_class,
    names_used_by,
)
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError, did_you_mean
from recursive.core.support.sealed import is_worth_sealing
from recursive.slots import SLOTS_ATTRIBUTE, unwrap
from recursive.state import tree
from recursive.state.checks import checked_names, is_constant

T = TypeVar("T")


def freeze(module: T, preserved: Iterable[str] = ()) -> T:
    """A copy of a scripted module, in eval mode, whose unwritten state is constant.

        frozen = freeze(script(Model()))

    Constants cannot be assigned to, and are not in `state_dict`. Their arrays are read-only,
    their numbers are folded into the native code, and their matrices are packed for products once.
    What any method may write stays as it was, and so does what has a dotted name in `preserved`.
    """
    names = checked_names(preserved, "preserved", "dotted names")
    if not isinstance(scripted := scripted_form(module), ScriptModule):
        if is_disabled():
            tree.set_training(plain := copy.deepcopy(module), False)
            return plain
        found = f"found {describe(module)}\nhint: freeze(script(model))"
        raise ArgumentError(f"freeze: expected a scripted module, {found}")
    session = scripted.__record__.session.fork()
    weights = _weights(unwrap(scripted), _Preserved(unwrap(scripted), names))
    root = session.convert(unwrap(scripted), Share.PARTS & ~Share.PARAMETERS, weights)
    _enter_eval_mode(root, session)
    inventory = Inventory(root)
    writes, kept = Writes(inventory), _Preserved(root, names)
    for group in _unwritten_groups(inventory, writes, kept):
        for array in group if all(map(session.owns, group)) else ():
            array.flags.writeable = False
    for owner in inventory.modules:
        if record := session.records.get(id(owner)):
            record.slots.frozen = frozenset(_unwritten_names(owner, writes)) - kept.slots[id(owner)]
    session.offer_constants([*session.records.values()])
    return cast(T, session.enter(root, session.entry_names))


class _Preserved:
    """What some dotted names lead to, with all that it holds."""

    def __init__(self, root: object, names: list[str]) -> None:
        self.slots: dict[int, set[str]] = defaultdict(set)
        """By the `id` of their owner."""
        self.values: set[int] = set()
        for name in names:
            if not self._find(root, name):
                hint = did_you_mean(name, [*_dotted_names(root)])
                message = f"preserved: {type(root).__name__} has no `{name}`"
                raise ArgumentError(f"{message}\nhint: {hint}" if hint else message)

    def _find(self, owner: object, name: str) -> bool:
        for child in tree.submodules(owner):
            if name.startswith(f"{child.name}."):
                return self._find(child.value, name.removeprefix(f"{child.name}."))
        found = [it for it in tree.leaves(owner) if f"{it.name}.".startswith(f"{name}.")]
        for leaf in found:
            self._keep(leaf)
        slot, *keys = name.split(".")
        if _has_item(attributes(owner), [slot, *keys]):
            self.slots[id(owner)].add(slot)
            return True
        return bool(found) or name == "training" or class_member(type(owner), name) is not ABSENT

    def _keep(self, leaf: tree.Leaf) -> None:
        self.slots[id(leaf.owner)].add(leaf.keys[0])
        self.values.add(id(leaf.value))
        for module in tree.modules(leaf.value) if is_module_class(type(leaf.value)) else ():
            self.slots[id(module)].update(attributes(module))
            self.values.update(id(it.value) for it in tree.leaves(module))


def _has_item(container: Any, keys: list[str]) -> bool:
    if not (keys and issubclass(type(container), CONTAINERS)):
        return not keys
    return any(str(key) == keys[0] and _has_item(it, keys[1:]) for key, it in entries(container))


def _dotted_names(root: object) -> Iterator[str]:
    for prefix, module in tree.named_modules(root):
        yield from (tree.dotted(prefix, name) for name in attributes(module))


def _enter_eval_mode(root: object, session: Session) -> None:
    """A shared submodule is the source's too, so its mode is not ours to change."""
    for name, module in tree.named_modules(root):
        is_asked = "training" in names_used_by(type(module))
        mode = attributes(module).get("training", class_member(type(module), "training"))
        if is_asked and not session.owns(module) and (mode is True or mode is ABSENT):
            raise ArgumentError(
                f"freeze: {type(root).__name__}.{name} is in training mode, and is shared, since "
                "the code can also reach it from outside the model\nhint: call `eval()` first"
            )
    tree.set_training(root, False, only=session.owns)


def _weights(root: object, kept: _Preserved) -> set[int]:
    """The `id` of each unwritten array that products may want in another order."""
    inventory = Inventory(root)
    groups = _unwritten_groups(inventory, Writes(inventory), kept)
    return {id(array) for group in groups for array in group if is_worth_sealing(array)}


def _unwritten_groups(inventory: Inventory, writes: Writes, kept: _Preserved) -> list[list[Array]]:
    """The arrays that overlap nothing which may be written."""
    held, hidden = inventory.leaves, inventory.hidden
    values = (*(leaf.value for leaf in held), *hidden)
    arrays = {id(value): value for value in values if isinstance(value, np.ndarray)}
    written = {*map(id, hidden), *(id(leaf.value) for leaf in held if _is_written(leaf, writes))}
    written |= kept.values
    groups = overlapping_groups(arrays.values())
    return [group for group in groups if written.isdisjoint(map(id, group))]


def _is_written(leaf: tree.Leaf, writes: Writes) -> bool:
    return (
        issubclass(type(leaf.owner), CONTAINERS)  # `self[0]` has no name to go by
        or any(writes.may_rebind(key) or writes.may_change(key) for key in leaf.keys)
        or any(writes.may_change(key, ITEM) for key in leaf.keys[:-1])
    )


def _unwritten_names(owner: object, writes: Writes) -> Iterator[str]:
    for name, value in attributes(owner).items():
        if name == SLOTS_ATTRIBUTE or writes.may_rebind(name):
            continue
        if type(value) in SCALARS or is_module_class(type(value)):
            yield name
        elif not writes.may_change(name):
            parts = (leaf.value for leaf in tree.leaves(owner, {name: value}))
            if all(map(_is_settled, parts)):
                yield name


def _is_settled(value: object) -> bool:
    """False for what has state of its own, such as a random generator."""
    if isinstance(value, np.ndarray):
        return not value.flags.writeable
    return is_module_class(type(value)) or is_constant(value)
