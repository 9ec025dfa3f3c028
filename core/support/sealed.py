"""Arrays that stay read-only, so that a rearranged copy of one stays true.

A read-only flag is not enough, since anyone may set it again. NumPy refuses to do that for an
array whose base offers no buffer.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recursive.core.support.pages import copy_pages

Array = NDArray[Any]

ALIGNMENT = 64
"""A cache line. A vector that straddles two costs two loads."""
_SMALLEST = 1024
_MOST_COPIES = 3
"""A window that moves over a weight would leave a copy in each place that it had been."""


class Seal:
    """The base of a sealed array. Native code keeps the packed weights of its matrices here."""

    __slots__ = ("__array_interface__", "_memory", "_panels", "_room")

    def __init__(self, memory: Array) -> None:
        self._memory, self.__array_interface__ = memory, memory.__array_interface__
        self._panels: dict[bytes, Array] = {}
        self._room = np.array([_MOST_COPIES * memory.nbytes], np.int64)


def is_worth_sealing(array: Array) -> bool:
    """Whether it could be the weight of a matrix product."""
    is_plain = type(array) is np.ndarray and array.dtype.metadata is None and array.flags.forc
    is_real = array.dtype in (np.float32, np.float64)
    return is_plain and is_real and array.ndim > 1 and array.size >= _SMALLEST


def seal(memory: Array) -> Array:
    """A sealed array in the memory of one that nothing else will write."""
    memory.flags.writeable = False
    array = np.asarray(base := Seal(memory))
    del base.__array_interface__
    return array


def sealed_copy(array: Array) -> Array:
    memory = _aligned(array.size, array.dtype)
    memory = np.reshape(memory, array.shape, order="C" if array.flags.c_contiguous else "F")
    copy_pages(array, memory)
    return seal(memory)


def is_sealed(value: object) -> bool:
    """True for views too, whose base is the sealed array."""
    if type(value) is not np.ndarray:
        return False
    base: object = value.base
    return type(base.base if type(base) is np.ndarray else base) is Seal


def _aligned(count: int, dtype: np.dtype[Any]) -> Array:
    block = np.zeros(count + ALIGNMENT // dtype.itemsize, dtype)
    start = -block.ctypes.data % ALIGNMENT // dtype.itemsize
    return block[start : start + count]
