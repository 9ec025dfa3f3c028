"""The block of memory that calls take turns to use for their large temporaries."""

from __future__ import annotations

from recursive.core.backends.cpython import tables
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, keep
from recursive.core.passes.arena import ALIGNMENT


@helper(Pointer)
def claim(rt: Runtime, slot: Pointer, size: Reg) -> Pointer:
    """The aligned start of the block in `slot`, which is filled if need be. Null on an error."""
    rt.mark_cold()
    place = rt.object(tables.ARENA).pointer_at(abi.PyObject.ITEMS)
    with rt.when(slot.load_pointer().is_null):
        kept, needed = place.load_pointer(), size + ALIGNMENT
        is_free = kept.number_at(abi.PyObject.REFERENCES).eq(1)
        with rt.when(~is_free | (kept.number_at(abi.PyObject.LENGTH) < needed), likely=False):
            block = rt.call("PyBytes_FromStringAndSize", rt.null(), needed)
            rt.give_if(block.is_null, block, likely=None)
            keep(rt, place, block)
        slot.store_pointer(rt.retain(place.load_pointer()))
    return (slot.load_pointer() + abi.PyObject.BYTES).aligned(ALIGNMENT)
