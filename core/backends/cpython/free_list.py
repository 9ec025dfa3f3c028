"""The large arrays that a loop is done with, kept for its next ones.

A small array stays in the slot of the node that made it, for the next iteration. If large ones did
too, a loop would hold all its temporaries at once. So each goes on a free list at its last use,
and any node that needs that shape takes it. Before new memory is asked for, most of them are freed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array
from recursive.core.backends.llvm import abi, ndarrays
from recursive.core.backends.llvm.emit import I32, I64, Code, Index, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, keep
from recursive.core.backends.llvm.values import ArrayValue, element_count, flag
from recursive.core.passes import memory

COUNT = 8
KEPT_BYTES = 8 << 20
"""What may stay when memory is asked for, so that a loop with several shapes keeps one of each."""


def is_large(code: Code, type: Array, shape: Sequence[Index]) -> Reg:
    return code.index(element_count(shape) * type.dtype.itemsize) >= memory.LARGE_BYTES


@dataclass(frozen=True)
class FreeList:
    rt: Runtime
    slots: Pointer
    sizes: Pointer
    """In bytes, for each slot that is not null."""

    def offer(self, slot: Pointer, type: Array, array: ArrayValue) -> None:
        """If `array` is large, empty the slot that holds its owner."""
        rt = self.rt
        with rt.when(is_large(rt, type, array.shape)):
            size = rt.index(element_count(array.shape) * type.dtype.itemsize)
            size = flag(rt, array.is_whole).select(size, 0)
            _offer(self.rt, self.slots, self.sizes, slot, size)

    def take(self, slot: Pointer, type: Array, shape: Sequence[Index]) -> None:
        """If such an array is large, move one to `slot`, or else make room for it."""
        rt = self.rt
        with rt.when(is_large(rt, type, shape)):
            general = type.without_sizes()
            _take(rt, general, self.slots, self.sizes, slot, *map(rt.index, shape))

    def trim(self) -> None:
        _trim(self.rt, self.slots, self.sizes)


@helper(None)
def _offer(rt: Runtime, slots: Pointer, sizes: Pointer, slot: Pointer, size: Reg) -> None:
    rt.mark_cold()
    array = slot.load_pointer()
    with (
        rt.when(~array.is_null & (size > 0)),
        rt.when(_is_reusable(rt, array)),
        rt.range(0, COUNT) as i,
        rt.when((slots + i).load_pointer().is_null),
    ):
        (slots + i).store_pointer(array)
        (sizes + i).store(size)
        slot.store_pointer(rt.null())
        rt.give()
    keep(rt, slot, rt.null())


def _is_reusable(rt: Runtime, array: Pointer) -> Reg:
    """It may have come from Python, and be a view of memory that others can see."""
    owns_data = (array.number_at(abi.NdArray.FLAGS, I32) & abi.OWNS_DATA).ne(0)
    has_no_base = array.number_at(abi.NdArray.BASE).eq(0)
    return rt.has_class(array, np.ndarray) & owns_data & has_no_base & ndarrays.is_alone(array)


@helper(None)
def _take(
    rt: Runtime, type: Array, slots: Pointer, sizes: Pointer, slot: Pointer, *shape: Reg
) -> None:
    rt.mark_cold()
    with rt.range(0, COUNT) as i:
        array = (slots + i).load_pointer()
        with rt.when(~array.is_null), rt.when(ndarrays.has_type(rt, type, array, *shape)):
            (slots + i).store_pointer(rt.null())
            keep(rt, slot, array)
            rt.give()
    _trim(rt, slots, sizes)


@helper(None)
def _trim(rt: Runtime, slots: Pointer, sizes: Pointer) -> None:
    rt.mark_cold()
    room = Local(rt.constant(KEPT_BYTES, I64))
    with rt.range(0, COUNT) as i, rt.when(~(slots + i).load_pointer().is_null):
        fits = (size := (sizes + i).load()) <= room.get()
        room.set(room.get() - fits.select(size, 0))
        with rt.when(~fits):
            keep(rt, slots + i, rt.null())
