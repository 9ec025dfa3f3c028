"""The memory of the process's one thread pool. Its code is in `pool.py`, or comes with a plan."""

from __future__ import annotations

import ctypes
import functools
import os

from recursive.core.backends.llvm.linker import Loaded
from recursive.core.support import threads

_CACHE_LINE = 64


@functools.cache
def start(code: Loaded) -> int:
    """The address of the pool's `run`."""
    _keep_for_good(code)
    return code.address


@functools.cache
def address_of_state(size: int) -> int:
    _keep_for_good(state := ctypes.create_string_buffer(size + _CACHE_LINE))
    address = -(-ctypes.addressof(state) // _CACHE_LINE) * _CACHE_LINE
    # The child has none of the workers, and starts its own.
    os.register_at_fork(after_in_child=functools.partial(ctypes.memset, address, 0, size))
    return address


def address_of_limit() -> int:
    threads.get_num_threads()
    return ctypes.addressof(threads.limit)


def _keep_for_good(value: object) -> None:
    """Workers outlive the interpreter."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
