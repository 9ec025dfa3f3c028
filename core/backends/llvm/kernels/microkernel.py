"""Move a small block of an array, a tile, between memory and one vector.

A tile is a few axes of known size. Its lanes are in C order, with each axis padded to a power of
two, because LLVM breaks other vectors into scalars wherever they cross a branch. Padding repeats
the last element, so a loop body only ever sees values that are really in the array.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from recursive.annotations.types import DType
from recursive.core.backends.llvm import jit
from recursive.core.backends.llvm.emit import BOOL, U8, Index, Local, Pointer, Reg, is_known
from recursive.core.backends.llvm.kernels.axes import Axis, Place

Extent = tuple[int, Index]
"""A size and a stride."""

MOST_LANES = 16
"""In one register. A body over bytes may well compute in doubles, which take eight times more."""


def register_lanes(*dtypes: DType) -> int:
    return min(jit.target().vector_bytes // max(dtype.itemsize for dtype in dtypes), MOST_LANES)


def padded(size: int) -> int:
    return 1 << (size - 1).bit_length()


def lanes_of(tile: Sequence[Axis]) -> int:
    return math.prod(padded(size) for size, _ in extents(tile, 0))


def extents(tile: Sequence[Axis], column: int) -> list[Extent]:
    """The tile as it lies in the array of one place."""
    result = []
    for axis in tile:
        assert isinstance(axis.size, int)
        result.append((axis.size, axis.strides[column]))
    return result


def access_cost(stride: Index) -> int:
    """A rough price of a vector whose lanes are `stride` apart."""
    return {0: 0, 1: 0, -1: 1, 2: 1}.get(stride, 3) if isinstance(stride, int) else 3


def load(place: Place, tile: Sequence[Extent]) -> Reg:
    if isinstance(place, Reg):
        return place.splat(math.prod(padded(size) for size, _ in tile))
    if place.dtype == BOOL:  # bytes shuffle better than bits
        return load(place.view(U8), tile).cast(BOOL)
    (size, stride), *inner = _joined(tile)
    if not inner:
        return _load_row(place, size, stride)
    if is_known(stride, 0):
        row = load(place, inner)
        return row.shuffle(list(range(row.lanes)) * padded(size))
    rows = [load(place + i * stride, inner) for i in range(size)]
    rows += rows[-1:] * (padded(size) - size)
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return rows[0]


def store(pointer: Place, tile: Sequence[Extent], value: Reg) -> None:
    assert isinstance(pointer, Pointer)
    if pointer.dtype == BOOL:
        pointer, value = pointer.view(U8), value.cast(U8)
    (size, stride), *inner = _joined(tile)
    if not inner:
        _store_row(pointer, size, stride, value)
        return
    lanes = value.lanes // padded(size)
    for i in range(size):
        store(pointer + i * stride, inner, value.shuffle(range(i * lanes, (i + 1) * lanes)))


def _joined(tile: Sequence[Extent]) -> list[Extent]:
    """At least one extent, with rows that follow each other in memory and in lanes made one."""
    result: list[Extent] = []
    for size, stride in tile:
        if size == 1:
            continue
        unpadded = isinstance(stride, int) and size == padded(size)
        if result and unpadded and result[-1][1] == size * stride:
            size *= result.pop()[0]
        result.append((size, stride))
    return result or [(1, 0)]


def _load_row(pointer: Pointer, size: int, stride: Index) -> Reg:
    elements = [min(lane, size - 1) for lane in range(padded(size))]
    if size == 1 or is_known(stride, 0):
        return pointer.load().splat(len(elements))
    if is_known(stride, 1):
        row = pointer.load(size)
        return row if size == len(elements) else row.shuffle(elements)
    if is_known(stride, -1):
        return (pointer + (1 - size)).load(size).shuffle([size - 1 - i for i in elements])
    if is_known(stride, 2):  # the two loads overlap, so as to end on the last element
        picks = [2 * i + (2 * i >= size) for i in elements]
        return pointer.load(size).shuffle(picks, (pointer + (size - 1)).load(size))
    if isinstance(stride, int) or size < 4:
        return _gather(pointer, elements, stride)
    code = pointer.code
    result = Local(code.constant(0, pointer.dtype, len(elements)))
    with code.builder.if_else(stride.eq(1).ir) as (adjacent, apart):
        with adjacent:
            result.set(_load_row(pointer, size, 1))
        with apart:
            result.set(_gather(pointer, elements, stride))
    return result.get()


def _gather(pointer: Pointer, elements: Sequence[int], stride: Index) -> Reg:
    values = [(pointer + i * stride).load() for i in range(elements[-1] + 1)]
    row = pointer.code.constant(0, pointer.dtype, len(elements))
    for lane, i in enumerate(elements):
        row = row.with_lane(lane, values[i])
    return row


def _store_row(pointer: Pointer, size: int, stride: Index, row: Reg) -> None:
    if size == 1 or is_known(stride, 1):
        pointer.store(row if size == row.lanes else row.shuffle(range(size)))
    elif is_known(stride, -1):
        (pointer + (1 - size)).store(row.shuffle(range(size - 1, -1, -1)))
    elif isinstance(stride, int) or size < 4:
        _scatter(pointer, size, stride, row)
    else:
        with pointer.code.builder.if_else(stride.eq(1).ir) as (adjacent, apart):
            with adjacent:
                _store_row(pointer, size, 1, row)
            with apart:
                _scatter(pointer, size, stride, row)


def _scatter(pointer: Pointer, size: int, stride: Index, row: Reg) -> None:
    for i in range(size):
        (pointer + i * stride).store(row.lane(i))
