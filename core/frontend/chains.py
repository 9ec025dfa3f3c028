"""Respell long chains of operators, which libcst would nest a level deeper for each term.

    a + b * c - d ...        becomes        (a , b * c , d ...)()

Its parser recurses on the C stack, and copies the tree so far at each step. Python's own tree says
where the chains are, and keeps their operators.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Sequence

from recursive.core.frontend.source import Location, span_of

Position = tuple[int, int]
"""A line and a column."""

_LONG = 64
_OPEN, _CLOSE = "(", ")()"
_OPERATOR = re.compile(r"(?:[\s)\\]|#.*)*(\*\*|//|<<|>>|.)")
_KEPT_AS_TEXT = ("annotation", "returns")


def links_of(node: ast.AST) -> list[ast.BinOp]:
    """The operations of the long chain that ends at `node`, first to last, or none."""
    links: list[ast.BinOp] = []
    while isinstance(node, ast.BinOp) and (not links or _start(node) == _start(links[0])):
        links.append(node)  # one that starts later is in brackets
        node = node.left
    return links[::-1] if len(links) >= _LONG else []


def _start(node: ast.expr) -> Position:
    return node.lineno, node.col_offset


def operands_of(links: Sequence[ast.BinOp]) -> list[ast.expr]:
    return [links[0].left, *(link.right for link in links)]


def find_chains(function: ast.AST) -> Iterator[list[ast.BinOp]]:
    """Not those in f-strings and annotations, whose text matters."""
    pending: list[object] = [function]
    for node in pending:
        if isinstance(node, list):
            pending += node
        elif isinstance(node, ast.BinOp) and (links := links_of(node)):
            yield links
            pending += operands_of(links)
        elif isinstance(node, ast.AST) and not isinstance(node, ast.JoinedStr):
            skipped = (*_KEPT_AS_TEXT, "decorator_list" if node is function else "")
            pending += [part for name, part in ast.iter_fields(node) if name not in skipped]


class Flattened:
    """An excerpt of a function with its long chains respelled. Positions have the file's lines."""

    def __init__(self, location: Location, excerpt: str, first_line: int) -> None:
        self.text, self._source, self._first_line = excerpt, location.source, first_line
        self.chains: dict[Position, list[ast.BinOp]] = {}
        """By where each starts in the file."""
        self._insertions: dict[int, list[tuple[int, int]]] = {}
        """For each line, the file's columns at which text is put in, with its lengths."""
        if chains := list(find_chains(location.node)):
            self._respell(chains)

    def _respell(self, chains: list[list[ast.BinOp]]) -> None:
        excerpt, characters = self.text, list(self.text)
        starts = [0, *itertools.accumulate(len(line) + 1 for line in excerpt.split("\n"))]
        before = [""] * len(characters)

        def offset(line: int, column: int) -> int:
            return starts[line - self._first_line] + column

        for links in chains:
            for link in links:
                left = span_of(link.left, self._source)
                found = _OPERATOR.match(excerpt, offset(left.end_line, left.end_column))
                assert found
                characters[slice(*found.span(1))] = ",".ljust(len(found[1]))
            span = span_of(links[-1], self._source)
            self.chains[span.line, span.column] = links
            ends = (span.line, span.column, _OPEN), (span.end_line, span.end_column, _CLOSE)
            for line, column, text in ends:
                before[offset(line, column)] += text
                self._insertions.setdefault(line, []).append((column, len(text)))
        self.text = "".join(map(str.__add__, before, characters))

    def original(self, line: int, column: int) -> Position:
        """Where this place in `text` is in the file."""
        for start, length in sorted(self._insertions.get(line, ())):
            if column > start:
                column = max(column - length, start)
        return line, column
