"""Element-wise loops: maps, fills and copies."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from recursive.core.backends.llvm import jit
from recursive.core.backends.llvm.emit import Code, Pointer, Reg, Strided, is_known
from recursive.core.backends.llvm.kernels.axes import (
    Axis,
    Place,
    axes_of,
    known_count,
    larger,
    merged,
    nest,
    places_of,
    smaller,
    strips,
)
from recursive.core.backends.llvm.kernels.bodies import Body, evaluate, profile
from recursive.core.backends.llvm.kernels.functions import call_kernel
from recursive.core.backends.llvm.kernels.microkernel import (
    access_cost,
    extents,
    lanes_of,
    padded,
    register_lanes,
    store,
)

LARGE = 16384
"""From this many elements, speed is worth more than compile time."""
_ALIGNED_FROM = 16
"""Strips in a row, of which aligning may add one."""


def emit_map(
    code: Code,
    out: Strided,
    operands: Sequence[Strided | Reg],
    body: Body,
    order: Sequence[int],
    key: Hashable,
    is_disjoint: bool = False,
) -> None:
    """Set each element of `out` to `body` of the operands' elements there.

    Operands are scalars or have the shape of `out`, which may be the very same view as one of them
    but overlaps none otherwise. `order` is the likely order of the axes in memory, outermost first.
    Bodies with equal keys must be equal. `body` may be called several times, and must emit into
    the `code` of its arguments. If `out` `is_disjoint` from all operands, some elements may be
    written twice, so that the vectors between them are aligned.
    """
    arrays = [*operands, out]
    unordered = axes_of(out.shape, arrays)
    axes = merged(_in_memory_order([unordered[i] for i in order]))
    if count := known_count(axes):
        arguments = places_of(arrays), axes, code.is_hot or count >= LARGE, is_disjoint
        emit = partial(_emit, body=body)
        call_kernel(code, emit, arguments, name="map", key=key, elements=count)


def _in_memory_order(axes: list[Axis]) -> list[Axis]:
    """Follow the output, since scattered stores cost more than scattered loads."""
    steps = {axis: abs(step) for axis in axes if isinstance(step := axis.strides[-1], int)}
    if all(axis in steps for axis in axes):
        return sorted(axes, key=steps.__getitem__, reverse=True)
    return sorted(axes, key=lambda axis: steps.get(axis) == 1)


def _emit(
    code: Code,
    places: Sequence[Place],
    axes: Sequence[Axis],
    is_hot: bool,
    is_disjoint: bool,
    body: Body,
) -> None:
    lanes = register_lanes(*(p.dtype for p in places if isinstance(p, Pointer)))
    is_light = profile(body, places[:-1]).is_light

    def compute(here: Sequence[Place], tile: Sequence[Axis]) -> None:
        value = evaluate(code, body, here[:-1], tile).cast(here[-1].dtype)
        store(here[-1], extents(tile, -1), value)

    outer, short = _split_short_axes(axes, 4 * lanes if is_light else 2 * lanes)
    if not outer:
        compute(places, short)
        return
    axis = outer.pop()
    walk = strips
    if short:
        width = max(lanes // lanes_of(short), 1)
    elif is_hot and is_disjoint and _is_long(axis, 4 * lanes):
        width, walk = 4 * lanes, _aligned_strips
    else:
        width = _width(axis, lanes, 4 if is_hot else 2 if is_light else 1)
    crossing = [] if short else _take_crossing_axis(outer, axis)
    for row in nest(code, outer, places):
        with code.when(code.index(axis.size) > 0):
            row = _load_invariants(row, [axis, *crossing, *short])
            for start, strip in walk(code, axis, width, row):
                for here in nest(code, crossing, start):
                    compute(here, [strip, *short])


def _is_long(axis: Axis, width: int) -> bool:
    is_dense = all(is_known(stride, 0) or is_known(stride, 1) for stride in axis.strides)
    return is_dense and isinstance(axis.size, int) and axis.size >= _ALIGNED_FROM * width


def _aligned_strips(
    code: Code, axis: Axis, width: int, places: Sequence[Place]
) -> Iterator[tuple[list[Place], Axis]]:
    """The first and the last strip overlap their neighbours. Views of a stencil gain the most."""
    out = places[-1]
    assert isinstance(out, Pointer)
    early = (out.address & (jit.target().vector_bytes - 1)) // out.dtype.itemsize
    with code.range(-early, axis.size, width) as position:
        yield (
            axis.advance(places, smaller(larger(position, 0), axis.size - width)),
            axis.first(width),
        )


def _split_short_axes(axes: Sequence[Axis], most_lanes: int) -> tuple[list[Axis], list[Axis]]:
    """Take off the innermost axes that are too short to deserve loops."""
    outer, short, lanes = list(axes), list[Axis](), 1
    while outer and isinstance(size := outer[-1].size, int):
        lanes *= padded(size)
        if lanes > min(most_lanes, 16):
            break
        short.insert(0, outer.pop())
    return outer, short


def _width(axis: Axis, lanes: int, most_registers: int) -> int:
    """Several registers at a time hide latency, but are not worth a ragged end of their own."""
    if not isinstance(axis.size, int) or any(access_cost(stride) > 1 for stride in axis.strides):
        return lanes
    if axis.size % lanes:
        return lanes * min(most_registers, 2)
    return lanes * math.gcd(axis.size // lanes, most_registers)


def _take_crossing_axis(outer: list[Axis], inner: Axis) -> list[Axis]:
    """Remove the axis, if any, along which a transposed operand is contiguous.

    Walking it inside each strip uses up that operand's cache lines while they are still there.
    """
    for column, stride in enumerate(inner.strides[:-1]):
        for i, axis in enumerate(outer):
            if access_cost(stride) > 1 and is_known(axis.strides[column], 1):
                return [outer.pop(i)]
    return []


def _load_invariants(places: Sequence[Place], axes: Sequence[Axis]) -> list[Place]:
    """Read operands that `axes` only broadcast. LLVM would fear that the stores change them."""
    result = list(places)
    for column, place in enumerate(places[:-1]):
        if isinstance(place, Pointer) and all(is_known(a.strides[column], 0) for a in axes):
            result[column] = place.load()
    return result
