"""The block of memory that calls take turns to use for their large temporaries."""

from __future__ import annotations

from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import Pointer, Reg
from recursive.core.backends.llvm.runtime import (
    Runtime,
    helper,
    is_null,
    keep,
    number_at,
    pointer_at,
)
from recursive.core.passes.arena import ALIGNMENT

_kept = [b""]
"""It is free while this list holds the only reference to it."""


@helper(Pointer)
def claim(rt: Runtime, slot: Pointer, size: Reg) -> Pointer:
    """The aligned start of the block in `slot`, which is filled if need be. Null on an error."""
    code, place = rt.code, pointer_at(rt.object(_kept), abi.Object.ITEMS)
    with code.when(is_null(slot.load_pointer())):
        kept, needed = place.load_pointer(), size + ALIGNMENT
        is_free = number_at(kept, abi.Object.REFERENCES).eq(1)
        with code.when(~is_free | (number_at(kept, abi.Object.LENGTH) < needed), likely=False):
            block = rt.call("PyBytes_FromStringAndSize", code.null(), needed)
            with code.when(is_null(block)):
                rt.give(block)
            keep(rt, place, block)
        slot.store_pointer(rt.retain(place.load_pointer()))
    data = slot.load_pointer() + int(abi.Object.BYTES)
    return data + (-data.address & (ALIGNMENT - 1))
