"""A report as plain data. The names of the fields are the keys of `Report.to_dict`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from recursive.core.drawing.steps import Kernel, SourcePlace, Step

LineMark = Literal["native", "later", "numpy"]
MEANINGS: dict[LineMark, str] = {
    "native": "compiled to machine code",
    "later": "uses what NumPy gives, and is compiled for those values if it can be",
    "numpy": "runs through Python and NumPy",
}
"""From best to worst. A line has the worst mark of what is on it."""
REGIONS = (
    "A numpy line with no reason of its own holds, calls or lies close by one that has.",
    "Each native region between them is fused and compiled by itself, if and when that pays.",
)


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    mark: LineMark | None
    """None where there is no code, or it is not reached, or only on the way to an exception."""


@dataclass(frozen=True)
class TimedLine(Line):
    share: float
    """Of the call's time, from 0 to 1, without that of the listed lines which it calls."""

    @property
    def percentage(self) -> str:
        return f"{self.share:.1%}" if self.share else ""


@dataclass(frozen=True)
class Listing:
    """One of the user's functions."""

    name: str
    file: str
    lines: list[Line]
    types: dict[str, str]

    @property
    def origin(self) -> str:
        """An archive has the numbers of its lines, but not their text."""
        return self.file + " (no source)" * (not any(line.text for line in self.lines))

    def dedented(self) -> Iterator[tuple[Line, str]]:
        texts = textwrap.dedent("\n".join(line.text for line in self.lines)).split("\n")
        return zip(self.lines, texts, strict=True)


@dataclass(frozen=True)
class Obstacle:
    place: SourcePlace
    reason: str
    remedy: str
    calls: list[str]


@dataclass(frozen=True)
class Note:
    place: SourcePlace
    text: str


@dataclass
class Findings:
    name: str
    fully_native: bool
    summary: str
    is_one_plan: bool = False
    obstacles: list[Obstacle] = field(default_factory=list)
    functions: list[Listing] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    graph: list[Step] = field(default_factory=list)
    ir: str = ""

    @property
    def has_regions(self) -> bool:
        """As opposed to one plan, which may make calls to NumPy."""
        return bool(self.obstacles) and not self.is_one_plan and self.marks() != ["numpy"]

    def obstacles_at(self, file: str, line: int) -> list[Obstacle]:
        return [it for it in self.obstacles if (it.place.file, it.place.line) == (file, line)]

    def marks(self) -> list[LineMark]:
        used = {line.mark for listing in self.functions for line in listing.lines}
        return [mark for mark in MEANINGS if mark in used]
