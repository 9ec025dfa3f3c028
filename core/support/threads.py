"""How many threads native code may use. The number never changes a result."""

from __future__ import annotations

import ctypes
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager

from recursive.core.support.errors import ArgumentError

MAX_THREADS = 64

limit = ctypes.c_int64()
"""Native code reads this at every parallel loop. It is 0 until first asked for."""
_is_chosen = False


def set_num_threads(n: int) -> None:
    """Let native code use `n` threads, the calling one included. More than 64 count as 64."""
    global _is_chosen
    if isinstance(n, bool) or not hasattr(n, "__index__") or operator.index(n) < 1:
        raise ArgumentError(f"the number of threads must be a positive int, not {n!r}")
    limit.value, _is_chosen = min(operator.index(n), MAX_THREADS), True


def get_num_threads() -> int:
    """By default `RECURSIVE_NUM_THREADS`, or else the CPUs that this process may use."""
    if not _is_chosen:
        limit.value = min(_from_environment() or _usable_cpus(), MAX_THREADS)
    return limit.value


@contextmanager
def single_threaded() -> Iterator[None]:
    global _is_chosen
    earlier = get_num_threads(), _is_chosen
    set_num_threads(1)
    try:
        yield
    finally:
        limit.value, _is_chosen = earlier


def _from_environment() -> int | None:
    if not (text := os.environ.get("RECURSIVE_NUM_THREADS", "").strip()):
        return None
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentError(f"RECURSIVE_NUM_THREADS must be a positive int, not {text!r}")
    return int(text)


def _usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
