"""A table on the stack that remembers typed values by index, for `memoise`."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.backends.cpython.frame import PlanFrame
from recursive.core.backends.llvm.emit import I64, Index, Pointer
from recursive.core.backends.llvm.runtime import put
from recursive.core.backends.llvm.values import OWNER, Bundle, Held, part_types
from recursive.core.ir import Node


class MemoTable:
    """A row has words for its values. In the frame's slots it has a mark, and then their owners."""

    def __init__(self, frame: PlanFrame, memo: Node) -> None:
        self._frame, self.row = frame, Bundle(frame.rt, [value.type for value in memo.results])
        self._width = len(self.row.part_types)
        self._slot_count = 1 + sum(OWNER in part_types(type) for type in self.row.types)
        self._words = frame.rt.stack(I64, memo.attrs["length"] * self._width)
        self._first_slot = frame.reserve_slots(memo.attrs["length"] * self._slot_count)

    def mark(self, index: Index) -> Pointer:
        """The slot that is null while the row is empty."""
        return self._frame.slot(self._first_slot + index * self._slot_count)

    def read(self, index: Index) -> list[Held]:
        """The row must have been filled."""
        return self.row.load(self._words + index * self._width)

    def fill(self, index: Index, held: Sequence[Held]) -> None:
        rt, slots = self._frame.rt, self.mark(index)
        self.row.store(self._words + index * self._width, held)
        for position, owner in enumerate([rt.object(None), *self.row.owners(held).values()]):
            put(rt, slots + position, rt.retain(owner))

    def forget(self, index: Index) -> None:
        """Its owners stay until it is filled again, as its values may still be in use."""
        put(self._frame.rt, self.mark(index), self._frame.rt.null())
