"""Arrays that stay read-only, so that a rearranged copy of one stays true.

A read-only flag is not enough, since anyone may set it again. NumPy refuses to do that for an
array whose base offers no buffer. `np.add.at` and its like ignore the flag, so Python gets a weight
only on loan, and each product packs it afresh for as long as some view of that loan lives. Once
Python may have had it in any other way, that goes on for good: see `Custody`.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any
from weakref import WeakSet, ref

import numpy as np

from recursive.core.support.pages import Array, copy_pages

ALIGNMENT = 64
"""A cache line. A vector that straddles two costs two loads."""
FIELDS = "_panels", "_room", "_fresh", "_loans"
"""Those of a `Seal` that native code reads."""
_SMALLEST = 1024
_MOST_COPIES = 3
"""A window that moves over a weight would leave a copy in each place that it had been."""


class Seal:
    """The base of a sealed array. Native code keeps the packed weights of its matrices here."""

    __slots__ = (
        "__array_interface__",
        "__weakref__",
        "_fresh",
        "_loans",
        "_memory",
        "_panels",
        "_room",
    )
    __array_interface__: dict[str, Any]

    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self._panels: dict[bytes, Array] = {}
        self._room = np.array([_MOST_COPIES * memory.nbytes], np.int64)
        self._fresh: dict[bytes, object] = {}
        """The keys of the panels that are sure to be up to date."""
        self._loans: set[ref[Seal] | None] = set()
        """Copies of this seal, each the base of what Python has been given. None is for good."""


def is_worth_sealing(array: Array) -> bool:
    """Whether it could be the weight of a matrix product."""
    is_plain = type(array) is np.ndarray and array.dtype.metadata is None and array.flags.forc
    is_real = array.dtype in (np.float32, np.float64)
    return is_plain and is_real and array.ndim > 1 and array.size >= _SMALLEST


def seal(memory: Array) -> Array:
    """A sealed array in the memory of one that nothing else will write."""
    memory.flags.writeable = False
    return _based_on(Seal(memory), memory)


def on_loan(array: Array) -> Array:
    """A sealed array again, for code that might write to it in spite of its flag."""
    if ref(base := _base_of(array)) in base._loans:
        return array
    base._loans.add(ref(loan := copy.copy(base), base._loans.discard))
    base._fresh.clear()
    return _based_on(loan, array)


def give_away(array: Any) -> None:
    """Python is to have this very array, so there is no telling when its last view goes."""
    _break(_base_of(array))


def _break(base: Seal) -> None:
    if ref(base) not in base._loans:
        base._loans.add(None)
        base._fresh.clear()


def seals_of(values: Iterable[object]) -> list[Seal]:
    return [_base_of(value) for value in values if is_sealed(value)]


class Custody:
    """The seals that one program's code can reach.

    A view that was written and dropped leaves no trace, and nor does a read of `model.weight`. So
    packed weights are trusted only until the program first lets Python have one of its objects.
    """

    def __init__(self) -> None:
        self._seals: WeakSet[Seal] = WeakSet()
        self._has_ended = False

    def take(self, seals: Iterable[Seal]) -> None:
        self._seals.update(seals)
        if self._has_ended:
            self._give_away()

    def end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._give_away()

    def _give_away(self) -> None:
        while self._seals:
            _break(self._seals.pop())


def _based_on(base: Seal, like: Array) -> Array:
    base.__array_interface__ = like.__array_interface__
    array = np.asarray(base)
    del base.__array_interface__
    return array


def sealed_copy(array: Array) -> Array:
    memory = _aligned(array.size, array.dtype)
    memory = np.reshape(memory, array.shape, order="C" if array.flags.c_contiguous else "F")
    copy_pages(array, memory)
    return seal(memory)


def is_sealed(value: object) -> bool:
    """True for views too, whose base is the sealed array."""
    return type(value) is np.ndarray and type(_base_of(value)) is Seal


def _base_of(array: Any) -> Any:
    return array.base.base if type(array.base) is np.ndarray else array.base


def _aligned(count: int, dtype: np.dtype[Any]) -> Array:
    block = np.zeros(count + ALIGNMENT // dtype.itemsize, dtype)
    start = -block.ctypes.data % ALIGNMENT // dtype.itemsize
    return block[start : start + count]
