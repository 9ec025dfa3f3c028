"""Values of any type as the words of a cell, which `image` describes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recursive.annotations.join import members
from recursive.annotations.types import Array, Instance, Scalar, Singleton, Type, Union
from recursive.core.backends.c import static_checks
from recursive.core.backends.c.image import NO_OWNER, OWNER, PAYLOAD, SIZES, TAG, THE_STATE
from recursive.core.backends.c.origins import type_of_constant
from recursive.core.backends.c.unit import ObjectFile
from recursive.core.backends.llvm import values
from recursive.core.backends.llvm.emit import I64, POINTER, U8, U64, Index, Pointer, Reg
from recursive.core.backends.llvm.values import ArrayValue, Held, UnionValue, conform, flag

Cell = list[Reg]
"""It may stop short of the words that its type does not use."""


class Cells:
    def __init__(self, unit: ObjectFile, state: Pointer) -> None:
        self._unit, self._image, self._code, self.state = unit, unit.image, state.code, state

    def held_constant(self, existing: Singleton) -> Held:
        code = self._code
        value: Any = existing.value
        match type := type_of_constant(value):
            case Scalar():
                return code.constant(value, type.dtype)
            case Instance():
                return self.state + self._image.object(existing)
            case Array():
                word, offset = self._image.array(existing)
                base = self.state.view(U8) if word == THE_STATE else self._unit.data(code)
                owner = self.state + word if word == THE_STATE else code.null()
                strides = tuple(stride // value.itemsize for stride in value.strides)
                array = ArrayValue(base + offset, value.shape, strides, owner, False)
                return conform(array, type)
        return None

    def of_constant(self, existing: Singleton) -> Cell:
        return self.encode(type_of_constant(existing.value), self.held_constant(existing))

    def _word_of(self, owner: Pointer) -> Reg:
        return owner.is_null.select(NO_OWNER, (owner.address - self.state.address) >> 3)

    def encode(self, type: Type, held: Held) -> Cell:
        code = self._code
        if isinstance(type, Union):
            assert isinstance(held, UnionValue)
            merged: Cell = []
            for position, member in enumerate(type.members):
                own = self.encode(member, values.assemble(code, member, held.parts))
                pairs = zip(own, merged, strict=False)
                both = [held.tag.eq(position).select(*pair) for pair in pairs]
                merged = both + own[len(both) :] + merged[len(both) :]
            return merged
        words: list[Index] = [self._image.tag(type), NO_OWNER, 0]
        if isinstance(held, Reg):
            bits = held if held.dtype.kind == "b" else held.view(_unsigned(held))
            words[PAYLOAD] = bits.cast(U64).view(I64)
        elif isinstance(held, Pointer):
            words[OWNER] = self._word_of(held)
        elif isinstance(held, ArrayValue):
            base = held.owner.is_null.select(0, self.state.address)
            words[OWNER:] = self._word_of(held.owner), held.data.address - base
            words += *held.shape, *held.strides
        return [*map(code.index, words)]

    def decode(self, cell: Cell, type: Type, possible: Sequence[Type]) -> tuple[Held, Reg]:
        """The value, and whether the cell really has this type."""
        code, parts, fits = self._code, values.Parts(), flag(self._code, False)
        for position, member in reversed([*enumerate(members(type))]):
            is_member = self._is_one_of(
                cell, [t for t in possible if static_checks.fits(t, member)], possible
            )
            held = self._read(cell, member)
            if not isinstance(type, Union):
                return held, is_member
            held = values.widen(code, held, member, type, [position], lambda _: code.null())
            own = values.take_apart(code, type, held)
            parts = {
                name: code.builder.select(is_member.ir, part, parts.get(name) or part)
                for name, part in own.items()
            }
            fits |= is_member
        is_sure = static_checks.always_fit(possible, type)
        return values.assemble(code, type, parts), flag(code, True) if is_sure else fits

    def _is_one_of(self, cell: Cell, wanted: Sequence[Type], possible: Sequence[Type]) -> Reg:
        if len(wanted) == len(possible):
            return flag(self._code, True)
        found = flag(self._code, False)
        for type in wanted:
            found |= cell[TAG].eq(self._image.tag(type))
        return found

    def _read(self, cell: Cell, type: Type) -> Held:
        code = self._code
        if isinstance(type, Scalar):
            if type.dtype.kind == "b":
                return cell[PAYLOAD].ne(0)
            return cell[PAYLOAD].cast(_unsigned(type)).view(type.dtype)
        if isinstance(type, Instance):
            return self.state + cell[OWNER]
        if not isinstance(type, Array):
            return None
        is_outside, rank = cell[OWNER].eq(NO_OWNER), type.rank
        outside = Pointer(code, code.builder.inttoptr(cell[PAYLOAD].ir, POINTER))
        data = is_outside.choose(outside, self.state.view(U8) + cell[PAYLOAD])
        owner = is_outside.choose(code.null(), self.state + cell[OWNER])
        numbers = [*cell[SIZES:], *[code.index(0)] * 2 * rank]
        array = ArrayValue(data, (*numbers[:rank],), (*numbers[rank : 2 * rank],), owner, False)
        return conform(array, type)

    def load(self, place: Pointer) -> Cell:
        return [(place + i).load() for i in range(self._image.cell_words)]

    def store(self, place: Pointer, cell: Cell, is_counted: bool) -> None:
        if is_counted:
            self._count(cell[OWNER], 1)
            self._count((place + OWNER).load(), -1)
        for i, word in enumerate(cell[: self._image.cell_words]):
            (place + i).store(word)

    def _count(self, owner: Reg, change: int) -> None:
        count = self.state + owner
        count.store(count.load() + change)


def _unsigned(like: Reg | Scalar) -> np.dtype[Any]:
    return np.dtype(f"u{like.dtype.itemsize}")
