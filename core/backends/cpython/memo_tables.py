"""A table on the stack that remembers typed values by index, for `memoise`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from recursive.annotations.types import Type
from recursive.core.backends.cpython.frame import PlanFrame
from recursive.core.backends.llvm import values
from recursive.core.backends.llvm.emit import I64, Code, Index, Pointer, Reg
from recursive.core.backends.llvm.runtime import put
from recursive.core.backends.llvm.values import OWNER, Held


class MemoTable(NamedTuple):
    words: Pointer
    first_slot: int
    """The owners go when the frame's slots are cleared."""


def _widths(types: Sequence[Type]) -> tuple[int, int]:
    """The words and the slots in a row."""
    parts = [values.part_types(type) for type in types]
    return sum(map(len, parts)), 1 + sum(OWNER in names for names in parts)


def new_table(frame: PlanFrame, types: Sequence[Type], length: int) -> MemoTable:
    words, slots = _widths(types)
    return MemoTable(frame.code.stack(I64, length * words), frame.reserve_slots(length * slots))


def _places(
    words: Pointer, types: Sequence[Type], index: Index
) -> list[dict[values.PartName, Pointer]]:
    width, _ = _widths(types)
    start, offsets = words + index * width, iter(range(width))
    return [{name: start + next(offsets) for name in values.part_types(type)} for type in types]


def read_row(code: Code, words: Pointer, types: Sequence[Type], index: Index) -> list[Held]:
    """The row must have been filled."""

    def parts(type: Type, places: dict[values.PartName, Pointer]) -> values.Parts:
        machine_types = values.part_types(type)
        return {n: code.builder.load(p.ir, typ=machine_types[n]) for n, p in places.items()}

    pairs = zip(types, _places(words, types, index), strict=True)
    return [values.assemble(code, type, parts(type, places)) for type, places in pairs]


class MemoRow:
    def __init__(
        self, frame: PlanFrame, table: MemoTable, types: Sequence[Type], index: Index
    ) -> None:
        self._frame, self._types = frame, types
        self._places = _places(table.words, types, index)
        self._slots = frame.slot(table.first_slot + index * _widths(types)[1])

    def is_empty(self) -> Reg:
        return self._slots.load_pointer().is_null

    def forget(self) -> None:
        """Its owners stay until it is filled again, as its values may still be in use."""
        put(self._frame.rt, self._slots, self._frame.code.null())

    def fill(self, held: Sequence[Held]) -> None:
        rt, code = self._frame.rt, self._frame.code
        owners = [rt.object(None)]  # marks the row as filled
        for type, value, places in zip(self._types, held, self._places, strict=True):
            parts = values.take_apart(code, type, value)
            for name, place in places.items():
                code.builder.store(parts[name], place.ir)
            owners += [Pointer(code, parts[OWNER])] if OWNER in parts else []
        for position, owner in enumerate(owners):
            put(rt, self._slots + position, rt.retain(owner))
