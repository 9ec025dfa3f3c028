"""The parts of a drawing, as plain data. The names of the fields are keys of `Report.to_dict`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from recursive.core.ir import Span


@dataclass(frozen=True, order=True)
class Place:
    """Lines and columns count from 1."""

    file: str
    line: int
    column: int

    @staticmethod
    def of(span: Span) -> Place:
        return Place(span.source.path, span.line, span.column + 1)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Kernel:
    place: Place
    formula: str
    type: str
    in_strips: bool


@dataclass(eq=False)
class Step:
    """A piece of work, or a loop or branch that holds some."""

    id: int
    kind: Literal["input", "kernel", "native", "numpy", "output", "block"]
    label: str
    type: str
    place: Place | None
    inputs: list[int] = field(default_factory=list)
    """The steps that it uses. One that does not come before it is from the last time round."""
    steps: list[Step] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        yield self
        for inner in self.steps:
            yield from inner.walk()
