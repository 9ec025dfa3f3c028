"""Respell long chains of operators, which libcst would nest a level deeper for each term.

    a + b * c - d ...        becomes        (a , b * c , d ...)()
    a or b or c or d ...                    (a or b) or (c or d) ...
    if ... elif ... elif ...                if ... elif ... if   ...

Its parser recurses on the C stack, and copies the tree so far at each step. Python's own tree says
where the chains are, and keeps their operators.
"""

from __future__ import annotations

import ast
import bisect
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


def _groups_of(node: ast.BoolOp) -> list[list[ast.expr]]:
    """Its operands in runs of at least `_LONG`."""
    count, values = max(len(node.values) // _LONG, 1), node.values
    bounds = (len(values) * index // count for index in range(count + 1))
    return [values[start:stop] for start, stop in itertools.pairwise(bounds)]


def _elif_of(node: ast.If) -> ast.If | None:
    match node.orelse:
        case [ast.If() as following] if following.col_offset == node.col_offset:
            return following
    return None


def _respellable(function: ast.AST) -> Iterator[ast.AST]:
    """Outer nodes first, less f-strings and annotations, whose text matters."""
    pending: list[object] = [function]
    for node in pending:
        if isinstance(node, list):
            pending += node
        elif isinstance(node, ast.BinOp) and (links := links_of(node)):
            yield node
            pending += operands_of(links)
        elif isinstance(node, ast.AST) and not isinstance(node, ast.JoinedStr):
            yield node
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
        self.joints: set[Position] = set()
        """Where each `if` is that was an `elif`, and each `and` or `or` between two groups."""
        self.depths: dict[ast.AST, int] = {}
        """The levels that libcst adds to Python's own tree at these nodes, or takes off."""
        nodes = list(_respellable(location.node))
        chains = [links for links in map(links_of, nodes) if links]
        tests = [it for it in nodes if isinstance(it, ast.BoolOp) and len(it.values) >= 2 * _LONG]
        counts: dict[ast.If | None, int] = {}
        for branch in (it for it in nodes if isinstance(it, ast.If)):
            counts[_elif_of(branch)] = counts.get(branch, 0) + 1
        elifs = [branch for branch, count in counts.items() if branch and not count % _LONG]
        if chains or tests or elifs:
            self._respell(chains, tests, elifs)

    def _respell(
        self, chains: list[list[ast.BinOp]], tests: list[ast.BoolOp], elifs: list[ast.If]
    ) -> None:
        excerpt, characters = self.text, list(self.text)
        starts = [0, *itertools.accumulate(len(line) + 1 for line in excerpt.split("\n"))]
        before = [""] * len(characters)

        def offset(line: int, column: int) -> int:
            return starts[line - self._first_line] + column

        def operator_after(operand: ast.expr) -> tuple[int, int]:
            span = span_of(operand, self._source)
            found = _OPERATOR.match(excerpt, offset(span.end_line, span.end_column))
            assert found
            return found.span(1)

        def insert(line: int, column: int, text: str) -> None:
            before[offset(line, column)] += text
            self._insertions.setdefault(line, []).append((column, len(text)))

        for links in chains:
            for start, stop in (operator_after(link.left) for link in links):
                characters[start:stop] = ",".ljust(stop - start)
            span = span_of(links[-1], self._source)
            self.chains[span.line, span.column] = links
            insert(span.line, span.column, _OPEN)
            insert(span.end_line, span.end_column, _CLOSE)
        for test in tests:
            groups, span = _groups_of(test), span_of(test, self._source)
            self.depths[test] = len(groups) + 2 * _LONG
            insert(span.line, span.column, "(")
            for group in groups[:-1]:
                start, _ = operator_after(group[-1])
                row = bisect.bisect_right(starts, start) - 1
                self.joints.add(joint := (row + self._first_line, start - starts[row]))
                insert(*joint, ")")
                insert(joint[0], joint[1] + len("or" if type(test.op) is ast.Or else "and"), "(")
            insert(span.end_line, span.end_column, ")")
        for branch in elifs:
            span = span_of(branch, self._source)
            self.joints.add((span.line, span.column))
            self.depths[branch], start = -_LONG, offset(span.line, span.column)
            characters[start : start + len("elif")] = "if  "
        self.text = "".join(map(str.__add__, before, characters))

    @property
    def has_insertions(self) -> bool:
        return bool(self._insertions)

    def original(self, line: int, column: int) -> Position:
        """Where this place in `text` is in the file."""
        for start, length in sorted(self._insertions.get(line, ())):
            if column > start:
                column = max(column - length, start)
        return line, column
