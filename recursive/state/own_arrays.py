"""Which arrays are a session's own copies.

NumPy will not resize an array that has a weak reference, so one that lies in a slot is remembered
by its `id`. That may since have gone to another array, and is checked against the slots.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from weakref import WeakValueDictionary

from recursive.slots import Owner, Record
from recursive.state.arrays import Array
from recursive.state.tree import leaves


class OwnArrays:
    def __init__(self, records: Mapping[int, Record[Owner]]) -> None:
        self._records = records
        self._holders: dict[int, set[int]] = {}
        """For the `id` of an array, those of the objects in whose slots it was."""
        self._elsewhere: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def add(self, arrays: Iterable[Array], records: Iterable[Record[Owner]]) -> None:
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
