"""Reductions.

One loop nest serves them all. It reads tiles that span one kept and one reduced axis, folds them
lane by lane into accumulators, and at the end folds the lanes of the reduced axis together:

    for each strip of the kept axes:
        for each strip of the reduced axes:
            accumulate a tile
        fold the accumulators and store a strip

Whichever of the two axes is cheaper to read runs along the vectors. The other adds independent
accumulators. The places are the operands, then the flat reduced position, then the output.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from recursive.core.native.emit import BOOL, I32, I64, Code, Index, Pointer, Reg, Strided, is_known
from recursive.core.native.kernels.axes import (
    Axis,
    Place,
    axes_of,
    known_count,
    merged,
    nest,
    places_of,
    strip_widths,
    strips,
)
from recursive.core.native.kernels.bodies import Body, evaluate, load_operands, profile
from recursive.core.native.kernels.folds import (
    ArgExtreme,
    Dot,
    Fold,
    Product,
    State,
    accumulator,
    fold_for,
)
from recursive.core.native.kernels.outline import call_kernel
from recursive.core.native.kernels.tiles import (
    access_cost,
    extents,
    lanes_of,
    padded,
    register_lanes,
    store,
)
from recursive.core.ops.reductions import ARGMAX, ARGMIN, SUM, Reduction

TINY = 16
"""Up to this many elements, a call costs about as much as the work."""
SHORT = 8
"""NumPy adds fewer elements than this one after another, and so do we."""


def emit_reduce(
    code: Code,
    out: Strided,
    operands: Sequence[Strided | Reg],
    body: Body | None,
    order: Sequence[int],
    key: Hashable,
    reduction: Reduction,
    axes: Sequence[int],
    shape: Sequence[Index],
) -> None:
    """Reduce `body` of the operands, which have the shape `shape`, over `axes`.

    `out` is fresh, and has size 1 on `axes`. The other arguments are those of `emit_map`, except
    that a sum with no `body` is the dot product of two float operands.
    """
    assert body is not None or reduction == SUM
    wants_position = reduction in (ARGMAX, ARGMIN)
    space = axes_of(shape, operands)
    position_stride: Index = 1 if wants_position else 0
    for i, axis in reversed(list(enumerate(space))):
        strides = (position_stride, 0) if i in axes else (0, out.strides[i])
        space[i] = Axis(axis.size, axis.strides + strides)
        if i in axes and wants_position:
            position_stride = position_stride * axis.size

    order = _in_memory_order(space, order)
    kept = merged(space[i] for i in order if i not in axes)
    reduced = merged(space[i] for i in (sorted(order) if wants_position else order) if i in axes)
    if not known_count(kept):
        return
    if not known_count(reduced):
        reduced = [Axis(code.index(0), (0,) * (len(operands) + 2))]
    ends_reduced = [i in axes for i in order if not is_known(shape[i], 1)][-1:] == [True]
    call_kernel(
        code,
        functools.partial(_emit, body=body),
        (places_of(operands), out.data, kept, reduced, reduction, ends_reduced),
        name=reduction.name if body else "dot",
        key=key,
        tiny=known_count(space) <= TINY,
        fresh=out.data,
    )


def _in_memory_order(space: Sequence[Axis], hint: Sequence[int]) -> list[int]:
    """The axes, with those that the operands are cheapest to read along last."""
    reads = [axis.strides[:-2] for axis in space]
    spans = [sum(abs(s) if isinstance(s, int) else math.inf for s in strides) for strides in reads]
    by_span = sorted(hint, key=spans.__getitem__, reverse=True)
    return sorted(by_span, key=lambda i: sum(map(access_cost, reads[i])), reverse=True)


@dataclass(frozen=True)
class Tiling:
    kept_width: int
    reduced_width: int
    along_reduced: bool
    """Whether neighbouring lanes are neighbours on the reduced axis, or on the kept one."""

    def tile(self, kept: Axis, reduced: Axis) -> list[Axis]:
        return [kept, reduced] if self.along_reduced else [reduced, kept]

    def reduced_offsets(self, lanes: int, width: int) -> list[int]:
        """For each lane of a tile, how far along the reduced axis it lies."""
        run = 1 if self.along_reduced else lanes // width
        return [lane // run % width for lane in range(lanes)]


def _choose_tiling(
    kept: Axis, reduced: Axis, fold: Fold, lanes: int, is_light: bool, along_reduced: bool
) -> Tiling:
    # Reordered, a product of large and small factors could overflow where NumPy's does not.
    in_order = isinstance(fold, Product) and fold.dtype.kind == "f"
    in_order |= isinstance(reduced.size, int) and reduced.size < SHORT
    along_reduced = not in_order and (along_reduced or is_known(kept.size, 1))
    main, other = (reduced, kept) if along_reduced else (kept, reduced)

    is_dense = all(access_cost(stride) <= 1 for stride in main.strides[:-2])
    registers = (8 if is_light else 2) if is_dense else 1
    if isinstance(fold, ArgExtreme):
        registers = min(registers, 4)
    if isinstance(main.size, int):
        most = registers if isinstance(fold, Dot) and not along_reduced else min(registers, 4)
        width = min(most * lanes, padded(main.size))
    else:
        width = min(registers, 2) * lanes  # the ragged end goes one element at a time

    rows = max(min(registers * lanes // width, registers, 4), 1)
    if not along_reduced and (in_order or width >= 4 * lanes or known_count([other]) < 4 * SHORT):
        rows = 1
    elif isinstance(other.size, int):
        rows = math.gcd(rows, other.size)
    elif len(strip_widths(main.size, width)) > 1:
        rows = 1  # two ragged ends would take four copies of the body
    return Tiling(rows, width, True) if along_reduced else Tiling(width, rows, False)


def _emit(
    code: Code,
    operands: Sequence[Place],
    out: Pointer,
    kept: Sequence[Axis],
    reduced: Sequence[Axis],
    reduction: Reduction,
    ends_reduced: bool,
    body: Body | None,
) -> None:
    dtype, is_light = profile(body, operands) if body else (out.dtype, True)
    narrow = dtype.itemsize <= 4 and known_count(reduced) < 2**30
    if reduction not in (ARGMAX, ARGMIN):
        dtype = out.dtype
    fold = fold_for(reduction, dtype, I32 if narrow else I64) if body else Dot(dtype)
    lanes = register_lanes(dtype, *(p.dtype for p in operands if isinstance(p, Pointer)))
    if isinstance(fold, ArgExtreme):
        lanes = min(lanes, register_lanes(fold.position_dtype))

    places = [*operands, code.index(0), out]
    single = [Axis(1, (0,) * len(places))]
    *outer_kept, kept_axis = kept or single
    *outer_reduced, reduced_axis = reduced or single
    tiling = _choose_tiling(kept_axis, reduced_axis, fold, lanes, is_light, ends_reduced)
    widths = strip_widths(reduced_axis.size, tiling.reduced_width)
    steps = known_count(outer_reduced) * max(known_count([reduced_axis]) / widths[0], 1)

    for row in nest(code, outer_kept, places):
        for start, results in strips(code, kept_axis, tiling.kept_width, row):
            accumulators = {
                width: accumulator(code, fold, lanes_of([results]) * padded(width), steps)
                for width in widths
            }
            for line in nest(code, outer_reduced, start):
                for here, strip in strips(code, reduced_axis, tiling.reduced_width, line):
                    assert isinstance(strip.size, int)
                    item = _read_item(code, fold, body, here, tiling, results, strip)
                    accumulators[strip.size].add(item)
            states = [
                _fold_lanes(fold, held.get(), tiling, padded(width))
                for width, held in accumulators.items()
            ]
            value = fold.result(functools.reduce(fold.merge, states))
            store(start[-1], extents([results], -1), value.cast(out.dtype))


def _read_item(
    code: Code,
    fold: Fold,
    body: Body | None,
    places: Sequence[Place],
    tiling: Tiling,
    kept: Axis,
    reduced: Axis,
) -> list[Reg]:
    *operands, position, _ = places
    tile, width = tiling.tile(kept, reduced), reduced.size
    assert isinstance(width, int) and isinstance(position, Reg)
    if body is None:
        item = load_operands(operands, tile)
    else:
        item = [evaluate(code, body, operands, tile).cast(fold.dtype)]
    offsets = tiling.reduced_offsets(lanes_of(tile), padded(width))
    if width != padded(width):
        is_real = code.vector([offset < width for offset in offsets], BOOL)
        item = [is_real.select(part, fold.identity) for part in item]
    if isinstance(fold, ArgExtreme):
        item.append(position.cast(fold.position_dtype) + code.vector(offsets, fold.position_dtype))
    return item


def _fold_lanes(fold: Fold, state: State, tiling: Tiling, width: int) -> State:
    """Halve the reduced axis of a tile until only the kept one is left."""
    while width > 1:
        offsets = tiling.reduced_offsets(state[0].lanes, width)
        width //= 2
        low = [lane for lane, offset in enumerate(offsets) if offset < width]
        high = [lane for lane, offset in enumerate(offsets) if offset >= width]
        state = fold.merge(*(tuple(part.shuffle(half) for part in state) for half in (low, high)))
    return state
