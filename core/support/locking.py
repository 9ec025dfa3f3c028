"""The compiler's one lock, and its room on the stack. Running compiled code needs neither."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator

COMPILER = threading.RLock()
"""For all programs, since compiling in one may call another, and for what the process shares."""

MAX_SYNTAX_DEPTH = 500
"""Levels of syntax in one function. Each term of `a + b + ...` is one."""

_FRAMES_PER_LEVEL = 12
_FRAMES_FOR_FINALISERS = 100
_OBJECTS_BETWEEN_COLLECTIONS = 30_000

# A child has only the thread that forked. Any other would leave the lock taken, and its work half
# done, so a fork waits for it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILER.acquire, after_in_parent=COMPILER.release, after_in_child=COMPILER.release
    )


@contextlib.contextmanager
def compiler_at_work() -> Iterator[None]:
    """Take the lock, and collect garbage rarely: most of what a compile makes lasts to its end."""
    with COMPILER:
        young, *older = gc.get_threshold()
        gc.set_threshold(young and max(young, _OBJECTS_BETWEEN_COLLECTIONS), *older)
        try:
            yield
        finally:
            gc.set_threshold(young, *older)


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
