"""A second spelling of a function, for the valid Python that libcst cannot parse.

    return(lambda: 1)()     becomes     return (lambda: 1)()

Python prints its own tree, and the places in that text are mapped back to the user's.
"""

from __future__ import annotations

import ast
import bisect
import copy

from recursive.core.frontend.source import Location, source_from_text, span_of
from recursive.core.ir import Span

Position = tuple[int, int]
"""A line and a column."""


class Respelling:
    def __init__(self, location: Location) -> None:
        self._source, node = location.source, copy.deepcopy(location.node)
        if not isinstance(node, ast.Lambda):
            node.decorator_list = []
        for part in ast.walk(node):
            if isinstance(part, ast.AnnAssign) and part.value:
                part.simple = 1  # or `(x): int = 1` would keep its brackets
        self.text = ast.unparse(node) + "\n"
        printed = source_from_text(self.text, "")
        statement = ast.parse(self.text).body[0]
        self._starts: dict[Position, Position] = {}
        self._ends: dict[Position, Position] = {}
        root = statement.value if isinstance(statement, ast.Expr) else statement
        pairs: list[tuple[ast.AST, ast.AST]] = [(root, node)]
        for new, old in pairs:
            if isinstance(new, ast.stmt | ast.expr) and isinstance(old, ast.stmt | ast.expr):
                here, there = span_of(new, printed), span_of(old, self._source)
                self._starts[here.line, here.column] = there.line, there.column
                self._ends[here.end_line, here.end_column] = there.end_line, there.end_column
            if not isinstance(new, ast.JoinedStr):  # whose parts have no true places before 3.12
                pairs += zip(ast.iter_child_nodes(new), ast.iter_child_nodes(old), strict=False)
        self._sorted_starts, self._sorted_ends = sorted(self._starts), sorted(self._ends)

    def original(self, start: Position, end: Position) -> Span:
        """The nearest expression or statement that holds this part of `text`."""
        starts, ends = self._sorted_starts, self._sorted_ends
        first = self._starts[starts[max(bisect.bisect_right(starts, start) - 1, 0)]]
        last = self._ends[ends[min(bisect.bisect_left(ends, end), len(ends) - 1)]]
        return Span(self._source, *first, *max(first, last))
