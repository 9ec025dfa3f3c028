"""Whose memory an array is in: its own, a session's, a parameter's, a map's or another object's."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from recursive.core.objects.arrays import Array, base_chain, owner_of
from recursive.core.objects.instances import contents
from recursive.markers import PARAMETERS
from recursive.slots import EAGER_MODULES, RECORDS, Kind, ModuleRecord, Owner, Slots, slots_of
from recursive.state.tree import leaves

_CTYPES = (ctypes.Array, ctypes.Structure, ctypes.Union, ctypes._SimpleCData)


def is_mapping(owner: object) -> bool:
    """Whether this stands for memory that a file, another process or C code has too."""
    if issubclass(type(owner), np.ndarray):
        return owner.base is None and not owner.flags.owndata  # type: ignore[attr-defined]
    if issubclass(type(owner), _CTYPES):
        return not owner._b_needsfree_  # type: ignore[attr-defined]
    is_block = type(owner).__module__ == "multiprocessing.shared_memory"
    return is_block or issubclass(type(owner), mmap.mmap)


def foreign_buffers(arrays: Iterable[Array]) -> list[Any]:
    """The owners of these arrays' memory that are no arrays, and can be reached without them.

    `pickle` and safetensors leave each array in a buffer too, but one that is the array's alone.
    """
    chains = (base_chain(array) for array in arrays if array.base is not None)
    links = {id(it[-2]): it[-1] for it in chains if not isinstance(it[-1], np.ndarray | bytes)}
    owners = list(links.values())
    del links
    return held_elsewhere(owners)


def held_elsewhere(held: list[Any]) -> list[Any]:
    """The objects that have an unknown holder. `held` lists an object once for each known one."""
    counts = Counter(map(id, held))
    holder = [object()]
    distinct = list({id(it): it for it in (*held, *holder)}.values())
    *references, of_probe = map(sys.getrefcount, distinct)
    overhead = of_probe - len(holder)
    return [
        it
        for it, found in zip(distinct, references, strict=False)
        if found - overhead > 2 * counts[id(it)]  # once in its holder, and once in `held`
    ]


def parameters_among(arrays: Iterable[Array]) -> list[Array]:
    """The parameters of any live model that lie in the same allocations as these arrays."""
    owners = {id(owner_of(array)) for array in arrays}
    return [it for it in _all_parameters() if id(owner_of(it)) in owners] if owners else []


def _all_parameters() -> Iterator[Array]:
    """A converted model hands out plain arrays, so only their slots say what they are."""
    marked = (reference() for reference in PARAMETERS.valuerefs())
    yield from (array for array in marked if array is not None)
    for reference in RECORDS.valuerefs():
        if (record := reference()) and record.slots.kinds:
            yield from _parameters_in(record.target, record.slots)
    for reference in EAGER_MODULES.valuerefs():
        if (module := reference()) is not None:
            yield from _parameters_in(module, slots_of(module))


def _parameters_in(module: object, slots: Slots) -> Iterator[Array]:
    kinds, held = dict(slots.kinds), contents(module)
    names = {keys[0] for keys, kind in kinds.items() if kind is Kind.PARAMETER}
    for leaf in leaves(module, {name: held.get(name) for name in names}):
        if kinds.get(leaf.keys) is Kind.PARAMETER and isinstance(leaf.value, np.ndarray):
            yield leaf.value


class OwnArrays:
    """The arrays that are a session's own copies.

    NumPy will not resize an array that has a weak reference, so one that lies in a slot goes by
    its `id`. That may since have gone to another array, and is checked against the slots.
    """

    def __init__(self, records: Mapping[int, ModuleRecord[Owner]]) -> None:
        self._records = records
        self._holders: dict[int, set[int]] = {}
        """For the `id` of an array, those of the objects in whose slots it was."""
        self._elsewhere: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def add(self, arrays: Iterable[Array], records: Iterable[ModuleRecord[Owner]]) -> None:
        new, holders = {id(array): array for array in arrays}, dict[int, set[int]]()
        for record in records if new else ():
            for leaf in leaves(record.target):
                if id(leaf.value) in new:
                    holders.setdefault(id(leaf.value), set()).add(id(record.target))
        self._holders.update(holders)
        self._elsewhere.update((key, array) for key, array in new.items() if key not in holders)

    def __contains__(self, value: object) -> bool:
        known = map(self._records.get, self._holders.get(id(value), ()))
        if not (holders := [record for record in known if record]):
            return id(value) in self._elsewhere
        searched = (*holders, *self._records.values())  # it may have moved
        if any(leaf.value is value for record in searched for leaf in leaves(record.target)):
            return True
        self._holders.pop(id(value), None)
        return id(value) in self._elsewhere
