"""The word in which profiled code says which line it is running."""

from __future__ import annotations

import ctypes

SourceLine = tuple[str, int]
"""A path, and the number of a line."""

IN_PYTHON, IDLE = 0, -(1 << 62)
"""What the word holds in a call whose line is not known, and between calls."""


class LineMarks:
    """Each line has a positive mark. The word holds it in native code, and minus it in Python."""

    def __init__(self) -> None:
        self.word = ctypes.c_int64(IDLE)
        self.marks: dict[SourceLine, int] = {}

    def mark_of(self, line: SourceLine) -> int:
        return self.marks.setdefault(line, len(self.marks) + 1)

    def address(self) -> int:
        return ctypes.addressof(self.word)
