"""Which copy stands for each of the user's submodules, so that assigning one twice ties it.

fast.encoder = shared
fast.decoder = shared       the same copy, as Python would hold the same object
"""

from __future__ import annotations

import pickle
import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from recursive.convert.anatomy import MARKERS, OPAQUE, anatomy_of
from recursive.core.objects.instances import SCALARS, attributes
from recursive.core.objects.parts import ARRAY
from recursive.core.support.errors import ArgumentError
from recursive.core.support.reachable import breadth_first
from recursive.markers import unmark
from recursive.slots import SLOTS_ATTRIBUTE, ModuleRecord, Owner, Place, unwrap
from recursive.state.tree import submodules

_DIFFERENT = object(), object()


class Originals:
    """Maps the user's submodules to their copies. `records` is the session's own table."""

    def __init__(self, records: Mapping[int, ModuleRecord[Owner]]) -> None:
        self._records = records
        self._originals: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._copies: WeakValueDictionary[int, ModuleRecord[Owner]] = WeakValueDictionary()
        """Both tables go by the `id` of the original."""

    def note(self, original: object, record: ModuleRecord[Owner]) -> None:
        if record.is_weak:
            self._originals[id(original)], self._copies[id(original)] = original, record

    def copy_of(self, value: object, place: Place) -> Any:
        """The earlier copy of an object that is being assigned to `place`, or else the object."""
        record = self._copies.get(id(value)) if id(value) in self._originals else None
        if record is None or (copy := record.target) is None:
            return value
        if _have_same_state(value, copy):
            return copy
        slot = re.escape(str(place).removesuffix("[...]"))
        if re.match(rf"{slot}($|[.[])", str(record.place)) or not self._is_held(copy):
            return value
        raise ArgumentError(
            f"{place}: this {type(value).__name__} was copied to {record.place}, and one of the "
            "two has changed since\nhint: assign the scripted submodule to tie them, "
            "or a `copy.deepcopy` to keep them apart"
        )

    def _is_held(self, copy: object) -> bool:
        owners = (record.target for record in list(self._records.values()))
        return any(leaf.value is copy for owner in owners for leaf in submodules(owner))


def _have_same_state(original: object, copy: object) -> bool:
    pairs = breadth_first([(original, copy)], _paired_parts, lambda pair: tuple(map(id, pair)))
    return all(pair is not _DIFFERENT for pair in pairs)


def _paired_parts(pair: tuple[Any, Any]) -> list[tuple[Any, Any]]:
    """The corresponding parts of two objects, or `_DIFFERENT` if the two differ in themselves."""
    if (old := unwrap(pair[0])) is (new := unwrap(pair[1])):
        return []
    old, new = unmark(old), unmark(new)
    anatomy = anatomy_of(type(old))
    if anatomy and issubclass(type(old), MARKERS):
        return [(part, new) for part in anatomy.parts(old)]
    if type(old) is not type(new):
        return [_DIFFERENT]
    if anatomy is None or anatomy is OPAQUE:
        return [] if _are_equal(old, new) else [_DIFFERENT]
    if anatomy is ARRAY and not _are_equal_arrays(np.asarray(old), np.asarray(new)):
        return [_DIFFERENT]
    before, after = _held(old), _held(new)
    if "training" not in before:
        after.pop("training", None)
    first, second = list(anatomy.parts(old)), list(anatomy.parts(new))
    if isinstance(old, set | frozenset) and old == new:  # whatever their order
        first = second = []
    if before.keys() != after.keys() or len(first) != len(second):
        return [_DIFFERENT]
    return [*zip(first, second, strict=True), *((before[name], after[name]) for name in before)]


def _held(value: object) -> dict[str, Any]:
    return {name: it for name, it in attributes(value).items() if name != SLOTS_ATTRIBUTE}


def _are_equal_arrays(old: Any, new: Any) -> bool:
    is_alike = old.shape == new.shape and old.dtype == new.dtype
    return is_alike and (old.dtype == object or _are_equal(old.ravel(), new.ravel()))


def _are_equal(old: Any, new: Any) -> bool:
    """Compares pickles, since a random generator has no `==`, and NaN is not equal to itself."""
    if type(old) in SCALARS and old == new:
        return True
    try:
        return pickle.dumps(old, protocol=4) == pickle.dumps(new, protocol=4)
    except Exception:
        return False
