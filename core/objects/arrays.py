"""Copy arrays so that those which shared memory still do, with the same strides.

Sharing is found from addresses and not from `base`, which `as_strided` and buffers obscure.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from recursive.core.objects.instances import instance_dict
from recursive.core.support.pages import copy_pages, is_large

Array = NDArray[Any]


def base_chain(array: Array) -> list[Any]:
    """The array, and each object that keeps its memory alive. The last one owns the memory."""
    chain: list[Any] = [array]
    base: object
    while True:
        if isinstance(last := chain[-1], np.ndarray):
            base = last.base
        elif type(last) is memoryview:
            base = last.obj
        else:  # as `as_strided` makes
            base = instance_dict(last).get("base")
        if base is None or any(base is link for link in chain):
            return chain
        chain.append(base)


def owner_of(array: Array) -> Any:
    base = array if array.base is None else array.base
    return base if type(base) is np.ndarray and base.base is None else base_chain(array)[-1]


def is_same_array(one: Any, other: Any) -> bool:
    alike = type(one) is type(other) and (one.dtype, one.shape) == (other.dtype, other.shape)
    return bool(alike and one.tobytes() == other.tobytes())


def overlapping_groups(arrays: Iterable[Array]) -> list[list[Array]]:
    """Partition arrays so that the address ranges of different groups are disjoint."""
    groups: list[list[Array]] = []
    current: list[Array] = []
    reach = 0
    for (start, stop), array in sorted(((_bounds(a), a) for a in arrays), key=lambda it: it[0]):
        if not array.nbytes:
            groups.append([array])
            continue
        if start >= reach:
            groups.append(current := [])
        current.append(array)
        reach = max(reach, stop)
    return groups


def view_in(memory: Array, dtype: Any, shape: Any, offset: int, strides: Any) -> Array:
    if dtype.hasobject:
        return as_strided(memory.reshape(-1)[offset // dtype.itemsize :], shape, strides)
    return np.ndarray(shape, dtype, memory if memory.nbytes else None, offset, strides)


def copy_together(group: list[Array]) -> list[Array]:
    """Plain, writeable copies of one group. The caller fills those of object arrays."""
    plain = list(map(np.asarray, group))
    if len(plain) == 1 and (plain[0].flags.forc or not plain[0].nbytes):
        return [_copy(plain[0])]
    start, stop = extent_of(plain)
    whole = None
    if all(array.dtype == object for array in plain):
        memory = np.empty((stop - start) // plain[0].itemsize, object)
    elif any(array.dtype.hasobject for array in plain):  # references cannot be copied as bytes
        return [array.copy(order="K") for array in plain]
    else:
        whole = next((a for a in plain if a.flags.forc and _bounds(a) == (start, stop)), None)
        memory = _read(start, stop) if whole is None else _copy(whole)
    views = (view_in(memory, a.dtype, a.shape, _address(a) - start, a.strides) for a in plain)
    return [memory if array is whole else view for array, view in zip(plain, views, strict=True)]


def can_move(group: list[Array], whole: Any, copy: Any) -> bool:
    """Whether the group lies within the array `whole`, so that `copy_into` can use its `copy`."""
    if not all(type(it) is np.ndarray and it.flags.forc and it.size for it in (whole, copy)):
        return False
    is_alike = (whole.dtype, whole.shape, whole.strides) == (copy.dtype, copy.shape, copy.strides)
    return is_alike and whole.dtype.kind in "biufc" and extent_of([whole, *group]) == _bounds(whole)


def copy_into(group: list[Array], buffer: Any, copy: Any) -> list[Array]:
    """Arrays that lie in `copy` as those of the group do in `buffer`."""
    start = _address(buffer if type(buffer) is np.ndarray else np.frombuffer(buffer, np.uint8))
    return [np.ndarray(a.shape, a.dtype, copy, _address(a) - start, a.strides) for a in group]


def cast_together(group: list[Array], dtype: np.dtype[Any]) -> list[Array]:
    """Cast one group, whose arrays all have the same dtype."""
    plain = list(map(np.asarray, group))
    start, stop = extent_of(plain)
    old, new = plain[0].itemsize, dtype.itemsize
    steps = (step for array in plain for step in (_address(array) - start, *array.strides))
    if len(plain) == 1 or any(step % old for step in steps):
        cast = [array.astype(dtype) for array in plain]
    else:
        memory = np.zeros((stop - start) // old, dtype)
        cast = []
        for array in plain:
            offset, strides = _address(array) - start, [s // old * new for s in array.strides]
            cast.append(np.ndarray(array.shape, dtype, memory, offset // old * new, strides))
            cast[-1][...] = array
    for before, after in zip(plain, cast, strict=True):
        after.flags.writeable = before.flags.writeable
    return cast


def _address(array: Array) -> int:
    return array.ctypes.data


def _bounds(array: Array) -> tuple[int, int]:
    if array.dtype.kind == "T":  # `byte_bounds` cannot describe variable-width strings
        return _address(array), _address(array) + array.nbytes
    return byte_bounds(np.asarray(array))


def extent_of(group: list[Array]) -> tuple[int, int]:
    starts, stops = zip(*map(_bounds, group), strict=True)
    return min(starts), max(stops)


def _copy(array: Array) -> Array:
    """A copy of a contiguous array, byte for byte: `copy` skips what lies between fields."""
    has_fields = array.dtype.names and array.nbytes and not array.dtype.hasobject
    if not (is_large(array) or has_fields):
        return array.copy(order="K")
    copy = np.zeros(array.shape, array.dtype, "C" if array.flags.c_contiguous else "F")
    copy_pages(*(it.ravel("K").view(np.uint8) for it in (array, copy)))
    return copy


def _read(start: int, stop: int) -> Array:
    """Copy a range that live arrays span, to an address that is aligned as `start` is."""
    alignment, size = 16, stop - start
    block = np.zeros(size + alignment, np.uint8)
    memory = block[(start - _address(block)) % alignment :]
    spanned = memoryview((ctypes.c_char * size).from_address(start))
    copy_pages(np.frombuffer(spanned, np.uint8), memory[:size])
    return memory
