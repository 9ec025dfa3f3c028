"""Tell gradients which parameters a model has, and whether it still has just those."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from recursive.core.objects.arrays import owner_of
from recursive.core.objects.gradients import ParameterGuard, PathStep
from recursive.core.objects.instances import (
    CONTAINERS,
    attributes,
    entries,
    is_model_class,
)
from recursive.slots import RECORDS, Handle, Kind, attach_slots, slots_of
from recursive.state.structure import Structure
from recursive.state.tree import (
    Leaf,
    dotted,
    leaves,
    modules,
    named_arrays,
    named_modules,
    own_arrays,
)


def guard_for(model: object) -> ParameterGuard | None:
    return LayoutGuard(model) if any(parameters_of(model)) else None


def parameters_of(
    model: object, keeps_kinds: bool = True
) -> Iterator[tuple[str, tuple[PathStep, ...]]]:
    """The name of each parameter, and the way to it. With `keeps_kinds`, each stays one."""
    if not is_model_class(type(model)):
        return
    ways: dict[int, tuple[PathStep, ...]] = {id(model): ()}
    for module in modules(model):
        for leaf in leaves(module):
            if keeps_kinds:
                _keep_kind(leaf)
            if id(leaf.value) not in ways:
                ways[id(leaf.value)] = (*ways[id(module)], *_steps(leaf))
    for name, array in named_arrays(model, Kind.PARAMETER):
        yield name, ways[id(array)]


def _keep_kind(leaf: Leaf) -> None:
    """`model.weight = model.weight - step` takes the mark off a plain model's parameter."""
    if (kind := Kind.marked_on(leaf.value)) and id(leaf.owner) not in RECORDS:
        slots_of(leaf.owner, attach_slots).kinds[leaf.keys] = kind


def _steps(leaf: Leaf) -> Iterator[PathStep]:
    held = leaf.owner
    for key in leaf.keys:
        is_own = held is leaf.owner and (
            not isinstance(held, CONTAINERS) or key in attributes(held)
        )
        if is_own or type(held) is SimpleNamespace:
            yield PathStep(key, is_attribute=True)
            held = attributes(held)[key]
        else:
            is_field = isinstance(held, tuple) and type(key) is str
            yield PathStep(key := held._fields.index(key) if is_field else key, is_attribute=False)
            held = dict(entries(held))[key]
    if issubclass(type(held), Handle):
        yield PathStep("__target__", is_attribute=True)


class LayoutGuard(ParameterGuard):
    """Listing the parameters takes longer than a small gradient, so it first compares structures.

    It keeps no object of the model alive, and serves any other model that is laid out alike.
    """

    def __init__(self, model: object, keeps_kinds: bool = True) -> None:
        self.parameters, self._aliases = list(parameters_of(model, keeps_kinds)), _aliases_in(model)
        self._structure, self._keeps_kinds = Structure(model), keeps_kinds

    def holds(self, model: object) -> bool:
        if self._structure.fits(model):
            return True
        found = list(parameters_of(model, self._keeps_kinds))
        if found != self.parameters or _aliases_in(model) != self._aliases:
            return False
        self._structure = Structure(model)
        return True


def _aliases_in(model: object) -> list[tuple[str, str, bool]]:
    """Each name whose array shares a parameter's memory: with that one's, and whether it is it."""
    by_owner: dict[int, list[tuple[str, Any]]] = {}
    for name, parameter in named_arrays(model, Kind.PARAMETER):
        by_owner.setdefault(id(owner_of(parameter)), []).append((name, parameter))
    return [
        (dotted(prefix, leaf.name), name, leaf.value is parameter)
        for prefix, module in named_modules(model)
        for leaf in own_arrays(module)
        for name, parameter in by_owner.get(id(owner_of(leaf.value)), ())
        if np.shares_memory(leaf.value, parameter)
    ]
