"""What `summary` gives: the slots and entries of a module, for a terminal, a page or JSON."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Literal, get_args

from recursive.report import page

SlotKind = Literal["parameter", "buffer", "constant", "attribute", "submodule"]
Table = Sequence[Sequence[str]]
"""Its first row is the headings."""


@dataclass(frozen=True)
class SlotRow:
    path: str
    kind: SlotKind
    type: str
    declared: bool
    """Whether `type` is what an annotation says, or else that of the value."""


@dataclass(frozen=True)
class EntryRow:
    name: str
    signatures: list[str]
    """One for each overload."""
    exported: bool


@dataclass(frozen=True, repr=False)
class ModuleSummary:
    """The names of the fields are the keys of `to_dict`."""

    name: str
    slots: list[SlotRow]
    entries: list[EntryRow]

    def __str__(self) -> str:
        return "\n\n".join([self._title(), *map(_as_text, self._tables())])

    __repr__ = __str__

    def to_dict(self) -> dict[str, Any]:
        """The same facts, as `json.dumps` takes them."""
        return dataclasses.asdict(self)

    def to_html(self) -> str:
        """A whole page, which needs no other file and has no script."""
        return page.whole(self.name, self._body())

    def _repr_html_(self) -> str:
        return page.inline(self._body())

    def _body(self) -> str:
        return "\n".join([f"<h1>{escape(self._title())}</h1>", *map(_as_html, self._tables())])

    def _title(self) -> str:
        counts = Counter(slot.kind for slot in self.slots)
        parts = [f"{n} {kind}{'s' * (n > 1)}" for kind in get_args(SlotKind) if (n := counts[kind])]
        return f"{self.name}: {', '.join(parts) or 'no state'}"

    def _tables(self) -> list[Table]:
        slots = [
            (it.path, it.kind, "declared" if it.declared else "inferred", it.type)
            for it in self.slots
        ]
        entries = [
            ("", "", signature) if position else (it.name, "yes" * it.exported, signature)
            for it in self.entries
            for position, signature in enumerate(it.signatures)
        ]
        tables: list[Table] = [
            [("slot", "kind", "source", "type"), *slots],
            [("entry", "exported", "signature"), *entries],
        ]
        return [table for table in tables if len(table) > 1]


def _as_text(table: Table) -> str:
    """A dict's key may hold anything, such as a line break."""
    rows = [[it if it.isprintable() else repr(it)[1:-1] for it in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _as_html(table: Table) -> str:
    headings = "".join(f"<th>{escape(it)}</th>" for it in table[0])
    rows = ("".join(f"<td><code>{escape(it)}</code></td>" for it in row) for row in table[1:])
    return "<table>" + "\n".join(f"<tr>{row}</tr>" for row in (headings, *rows)) + "</table>"
