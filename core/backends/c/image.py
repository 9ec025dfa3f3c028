"""The lasting part of the state struct as `_init` leaves it, and the constant data beside it.

The struct is addressed in 64-bit words. It holds no pointer into itself, so it can be copied.

    an object      count, length, and a cell for each item or for each field that is in memory
    a cell         the number of its type, its owner, its payload, an array's sizes and strides

An owner is the word that counts the cells which hold something. The payload of an array is the
offset of its data in the struct, or with no owner its address.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from recursive.annotations.types import Array, Instance, Scalar, Singleton, Type
from recursive.core.backends.c.origins import ITEMS, Origins, class_of, room_of, type_of_constant
from recursive.core.objects.arrays import extent_of, overlapping_groups
from recursive.core.specialise.heap import Field

WORD, LINE = 8, 64
NO_OWNER, THE_STATE, PHASE = range(3)
"""The first words. Two take the counts that nothing reads."""
COUNT, LENGTH, CELLS = range(3)
HEAD, ROOM = CELLS, CELLS + 1
"""Of a deque, in place of its first cell."""
TAG, OWNER, PAYLOAD, SIZES = range(4)


class Image:
    def __init__(self, origins: Origins) -> None:
        self._origins, self._reached = origins, origins.reached_at_run_time()
        self.size = (PHASE + 1) * WORD
        self.constants = bytearray()
        self.pieces: list[tuple[int, bytes]] = []
        """What is not zero at first, by offset."""
        self.relocations: list[int] = []
        """The words to which `_init` adds the address of the constant data."""
        self._tags: dict[Hashable, int] = {}
        self._objects: dict[Singleton, int] = {}
        self._arrays: dict[Singleton, tuple[int, int]] = {}
        self._fields: dict[type, dict[Field, int]] = defaultdict(dict)
        for root, fields in self._reached.items():
            known = self._fields[class_of(root)]
            known.update((f, len(known)) for f in fields if f not in known)
        places = ((root, field) for root, fields in self._reached.items() for field in fields)
        contents = [content for place in places for content in origins.contents_at(*place)]
        types = origins.types_of(contents)
        self.cell_words = SIZES + 2 * max(
            (t.rank for t in types if isinstance(t, Array)), default=0
        )
        held = [c.value for c in (*origins.existing, *contents) if isinstance(c, Singleton)]
        groups = overlapping_groups({id(it): it for it in held if type(it) is np.ndarray}.values())
        self._groups = {Singleton(array): group for group in groups for array in group}

    def reserve(self, size: int, alignment: int = WORD) -> int:
        start = aligned(self.size, alignment)
        self.size = start + size
        return start

    def tag(self, type: Type) -> int:
        """Equal strings are one type, so that cells can be compared."""
        is_text = isinstance(type, Singleton) and isinstance(type.value, str)
        key = type.value if isinstance(type, Singleton) and is_text else type
        return self._tags.setdefault(key, len(self._tags) + 1)

    def position(self, cls: type, field: Field) -> int:
        """Of a field's cell, in words from the start of its object."""
        return CELLS + self._fields[cls].get(field, 0) * self.cell_words

    def object(self, existing: Singleton) -> int:
        """Its first word. `finish` fills it in."""
        if existing not in self._objects:
            cells = max((position + 1 for position, _ in self._cells_of(existing)), default=0)
            self._objects[existing] = self.reserve((CELLS + cells * self.cell_words) * WORD) // WORD
        return self._objects[existing]

    def _cells_of(self, existing: Singleton) -> Iterator[tuple[int, list[Any]]]:
        for field in self._reached.get(existing, ()):
            first = self._origins.first_contents(existing, field)
            if field is ITEMS:
                is_ring = isinstance(existing.value, deque)
                yield from ((i, [item]) for i, item in enumerate(first, is_ring))
                yield from [(room_of(existing), [])] * is_ring
            else:
                yield self._fields[class_of(existing)][field], first

    def array(self, existing: Singleton) -> tuple[int, int]:
        """Its owner, and its offset in the struct or, with no owner, in the constant data."""
        if existing not in self._arrays:
            self._place(self._groups[existing])
        return self._arrays[existing]

    def _place(self, arrays: list[Any]) -> None:
        group, (low, high) = [*map(Singleton, arrays)], extent_of(arrays)
        low -= low % WORD
        memory = bytearray(high - low)
        offsets = [array.ctypes.data - low for array in arrays]
        for array, offset in zip(arrays, offsets, strict=True):
            if array.size:
                np.ndarray(array.shape, array.dtype, memory, offset, array.strides)[...] = array
        alignment = LINE if len(memory) >= LINE else WORD
        if is_written := any(member in self._origins.changed for member in group):
            start = self.reserve(len(memory), alignment)
            self.pieces += [(start, bytes(memory))] if memory.strip(b"\0") else []
        else:
            start = self.add_constant(memory, alignment)
        for member, offset in zip(group, offsets, strict=True):
            self._arrays[member] = THE_STATE if is_written else NO_OWNER, start + offset

    def add_constant(self, data: bytes | bytearray, alignment: int = WORD) -> int:
        self.constants += bytes(-len(self.constants) % alignment)
        self.constants += data
        return len(self.constants) - len(data)

    def finish(self) -> None:
        """Fill in the objects, which may lead to more."""
        done = 0
        while pending := [*self._objects.items()][done:]:
            done += len(pending)
            for existing, start in pending:
                self._fill(existing, start)

    def _fill(self, existing: Singleton, start: int) -> None:
        owner, width = existing.value, self.cell_words
        words = {LENGTH: len(owner)} if isinstance(owner, list | tuple | dict | deque) else {}
        if isinstance(owner, deque) and existing in self._reached:
            words[ROOM] = room_of(existing)
        for position, held in self._cells_of(existing):
            first = CELLS + position * width
            for content in held:
                words.update(enumerate(self._cell(content, start + first), first))
        if words:
            block = np.zeros(max(words) + 1, "<i8")
            block[[*words]] = [*words.values()]
            self.pieces.append((start * WORD, block.tobytes()))

    def _cell(self, content: Singleton, at: int) -> list[int]:
        value: Any = content.value
        tag = self.tag(type := type_of_constant(value))
        if isinstance(type, Scalar):
            bits = np.array(value, type.dtype).tobytes()
            return [tag, NO_OWNER, int.from_bytes(bits.ljust(WORD, b"\0"), "little", signed=True)]
        if isinstance(type, Array):
            owner, offset = self.array(content)
            self.relocations += [at + PAYLOAD] if owner == NO_OWNER else []
            return [tag, owner, offset, *value.shape, *(s // value.itemsize for s in value.strides)]
        return [tag, self.object(content) if isinstance(type, Instance) else NO_OWNER]


def aligned(size: int, alignment: int = LINE) -> int:
    return size + -size % alignment
