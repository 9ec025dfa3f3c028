"""Make constants of the state that a model's own code never writes.

Nothing that compiled code computes rests on the analysis in `writes`: a folded number is still
guarded, and an array that it has wrongly let through is read-only, so a write to it raises.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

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
    is_module_class,
    names_used_by,
)
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.support.errors import ArgumentError
from recursive.core.support.sealed import is_worth_sealing
from recursive.slots import SLOTS_ATTRIBUTE, unwrap
from recursive.state import tree
from recursive.state.checks import is_constant


def freeze(module: Any) -> Any:
    """A copy of a scripted module, in eval mode, whose unwritten state is constant.

        frozen = freeze(script(Model()))

    Constants cannot be assigned to, and are not in `state_dict`. Their arrays are read-only,
    their numbers are folded into the native code, and their matrices are packed for products once.
    What any method may write stays as it was.
    """
    if not isinstance(module := scripted_form(module), ScriptModule):
        if is_disabled():
            tree.set_training(plain := copy.deepcopy(module), False)
            return plain
        found = f"found {describe(module)}\nhint: freeze(script(model))"
        raise ArgumentError(f"freeze: expected a scripted module, {found}")
    session = module.__record__.session.fork()
    root = session.convert(
        unwrap(module), Share.PARTS & ~Share.PARAMETERS, _weights(unwrap(module))
    )
    _enter_eval_mode(root, session)
    inventory = Inventory(root)
    writes = Writes(inventory)
    for group in _unwritten_groups(inventory, writes):
        for array in group if all(map(session.owns, group)) else ():
            array.flags.writeable = False
    for owner in inventory.modules:
        if record := session.records.get(id(owner)):
            record.slots.frozen = frozenset(_unwritten_names(owner, writes))
            session.offer_constants(record)
    return session.enter(root, session.entry_names)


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


def _weights(root: object) -> set[int]:
    """The `id` of each unwritten array that products may want in another order."""
    inventory = Inventory(root)
    groups = _unwritten_groups(inventory, Writes(inventory))
    return {id(array) for group in groups for array in group if is_worth_sealing(array)}


def _unwritten_groups(inventory: Inventory, writes: Writes) -> list[list[Array]]:
    """The arrays that overlap nothing which may be written."""
    held, hidden = inventory.leaves, inventory.hidden
    values = (*(leaf.value for leaf in held), *hidden)
    arrays = {id(value): value for value in values if isinstance(value, np.ndarray)}
    written = {*map(id, hidden), *(id(leaf.value) for leaf in held if _is_written(leaf, writes))}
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
