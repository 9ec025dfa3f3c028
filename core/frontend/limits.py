"""How deep code may nest, and the stack that it takes to get that far."""

from __future__ import annotations

import ast
import contextlib
import sys
from collections.abc import Iterator

from recursive.core.frontend.source import Location, span_of
from recursive.core.support.errors import CompileError
from recursive.core.support.locking import compiler_at_work

MAX_SYNTAX_DEPTH = 500
"""Levels of syntax in one function. Each term of `a + b + ...` is one."""

MAX_BLOCK_DEPTH = 150
"""Blocks within blocks. Each `elif`, `case` and `except`, and each `and` or `or`, is one."""

_FRAMES_PER_LEVEL = 12


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    """Make room to recurse over code at the limits, however deep the caller already is.

    The recursion limit belongs to the whole process, so one thread at a time is let in.
    """
    with compiler_at_work():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + MAX_SYNTAX_DEPTH * _FRAMES_PER_LEVEL)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def check_syntax_depth(location: Location) -> None:
    """Refuse before libcst sees the text, because its parser recurses on the C stack."""
    pending: list[tuple[ast.AST, int]] = [(location.node, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, ast.BoolOp):  # flat here, but a chain in libcst
            depth += len(node.values)
        if depth > MAX_SYNTAX_DEPTH and isinstance(node, ast.stmt | ast.expr):
            raise CompileError(
                span_of(node, location.source),
                f"this code is nested more than {MAX_SYNTAX_DEPTH} levels deep, which is the limit",
                hint="split it into several statements",
            )
        pending += [(child, depth + 1) for child in ast.iter_child_nodes(node)]
