"""Guards as words in memory, which one piece of machine code reads for every function.

A table is a count, and then a pair for each guarded parameter: its position, and its first guard.
A guard is a `GuardWord` header and its parts. Objects are there by their addresses.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from recursive.annotations.guards import MAX_CHOICES, Choices, Guard, SizeTest, Test, Unguardable
from recursive.annotations.shapes import Name

MAX_NAMES = 63
"""One word has a bit for each named axis that has been given a size."""


class GuardWord(enum.IntEnum):
    TEST, CLASS, NEXT, LENGTH, PARTS = range(5)
    """`NEXT` is the guard to try if this one fails, or null. `LENGTH` counts the parts' words."""


class GuardTable:
    """Guards are only ever added, so that another thread may be reading."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._root = np.zeros(1 + 2 * len(positions), np.int64)
        self._root[0], self._root[1::2] = len(positions), positions
        self.address: int = self._root.ctypes.data
        self._known: list[dict[Guard, None]] = [{} for _ in positions]
        self._names: dict[Name, int] = {}
        self._kept: list[object] = []

    def add(self, index: int, guard: Guard) -> None:
        """It is tried first from now on."""
        if guard not in (known := self._known[index]) and len(known) < MAX_CHOICES:
            known[guard] = None
            self._root[2 + 2 * index] = self._place(guard, int(self._root[2 + 2 * index]))

    def _place(self, guard: Guard, following: int) -> int:
        parts = [word for part in guard.parts for word in self._words(guard.test, part)]
        cls = 0 if guard.cls is None else id(guard.cls)
        words = np.array([guard.test, cls, following, len(parts), *parts], np.int64)
        self._kept += words, guard
        address: int = words.ctypes.data
        return address

    def _words(self, test: Test, part: Any) -> Iterator[int]:
        if type(part) is Choices:
            first = 0
            for guard in reversed(part):
                first = self._place(guard, first)
            yield first
        elif type(part) is SizeTest:
            yield from (part.axis, part.size, self._number_of(part.name) if part.name else 0)
        else:
            yield part if type(part) is int and test is not Test.EQUAL else id(part)

    def _number_of(self, name: Name) -> int:
        if name not in self._names and len(self._names) == MAX_NAMES:
            raise Unguardable
        return self._names.setdefault(name, len(self._names) + 1)
