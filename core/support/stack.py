"""Room on the stack for the compiler, which recurses over the user's code."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from recursive.core.support.locking import compiler_at_work

P = ParamSpec("P")
T = TypeVar("T")

MAX_SYNTAX_DEPTH = 500
"""Levels of syntax in one function."""

_FRAMES_PER_LEVEL = 12
_FRAMES_FOR_FINALISERS = 100
_LARGE_FRAME = 1 << 15
"""In slots. Chunks come in powers of two, so as many again are left over."""


def in_one_chunk(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that recurses to and fro, whose frames then need no system calls.

    CPython maps a chunk of memory whenever a call overflows the last, and unmaps it on return.
    That can take half of a recursion's time. A large frame gets a large chunk.
    """

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_stacksize=_LARGE_FRAME)
    return functools.wraps(function)(call)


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
