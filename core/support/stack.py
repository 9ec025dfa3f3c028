"""Room on the stack for the compiler, which recurses over the user's code."""

import contextlib
import gc
import sys
from collections.abc import Iterator

from recursive.core.support.locking import compiler_at_work

MAX_SYNTAX_DEPTH = 500
"""Levels of syntax in one function. Each operand of `and` and `or` is one."""

_FRAMES_PER_LEVEL = 12
_FRAMES_FOR_FINALISERS = 100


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
            with contextlib.suppress(ValueError):  # unless the caller is near the limit
                sys._getframe(max(limit - _FRAMES_FOR_FINALISERS, limit // 2))
                gc.collect()  # while the finalisers of LLVM's objects have room to run
            sys.setrecursionlimit(limit)
