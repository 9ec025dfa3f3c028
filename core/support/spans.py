"""Places in the user's source."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.lazy_dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Source:
    """The text of one file or cell, as it was when it was compiled."""

    path: str
    lines: Sequence[str]

    def line(self, number: int) -> str:
        """Its text, or nothing if there is no such line."""
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""


@dataclass(frozen=True, slots=True)
class Span:
    """A range of source text. Lines count from 1 and columns, in characters, from 0."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int
    scope: str = ""
    """In a trace, the path of the submodule that was running."""

    @property
    def text(self) -> str:
        """The whole line on which the span starts."""
        return self.source.line(self.line).rstrip()

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line}"
