"""Reductions.

One loop nest serves them all. It reads tiles that span one kept and one reduced axis, folds them
lane by lane into accumulators, and at the end folds the lanes of the reduced axis together:

    for each strip of the kept axes:
        for each strip of the reduced axes:
            accumulate a tile
        fold the accumulators and store a strip

The places are the operands, then the flat reduced position, then the output. Whichever axis of a
tile is cheaper to read runs along the vectors, and the other adds independent accumulators.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DType
from recursive.core.backends.llvm.emit import (
    BOOL,
    Code,
    Index,
    Local,
    Pointer,
    Reg,
    Strided,
    is_known,
)
from recursive.core.backends.llvm.kernels.axes import (
    Axis,
    Place,
    axes_of,
    known_count,
    merged,
    nest,
    places_of,
    smaller,
    strip_widths,
    strips,
)
from recursive.core.backends.llvm.kernels.bodies import Body, evaluate, load_operands, profile
from recursive.core.backends.llvm.kernels.folds import (
    ArgExtreme,
    Dot,
    Extreme,
    Fold,
    Product,
    State,
    accumulator,
    fold_for,
)
from recursive.core.backends.llvm.kernels.functions import call_kernel
from recursive.core.backends.llvm.kernels.microkernel import (
    access_cost,
    extents,
    lanes_of,
    load,
    padded,
    register_lanes,
    store,
)
from recursive.core.ops.reductions import ARGMAX, ARGMIN, SUM, Reduction

SHORT = 8
"""NumPy adds fewer elements than this one after another, and so do we."""
BAND = 8
"""How many rows of a large matrix are read side by side. Prefetchers follow only a few streams."""
BANDED_WIDTH, BANDED_BYTES = 128, 64 * 1024
"""A narrower or smaller matrix is read in one band."""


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
    extremes: Pointer | None = None,
) -> None:
    """Reduce `body` of the operands, which have the shape `shape`, over `axes`.

    `out` is fresh, and has size 1 on `axes`. The other arguments are those of `emit_map`, except
    that a sum with no `body` is the dot product of two float operands. A search for positions also
    writes what it found to `extremes`, if given, with the strides of `out`.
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
        (places_of(operands), out.data, extremes, kept, reduced, reduction, ends_reduced),
        name=reduction.name if body else "dot",
        key=key,
        elements=known_count(space),
        fresh=out.data,
    )


def _in_memory_order(space: Sequence[Axis], hint: Sequence[int]) -> list[int]:
    """The axes, with those that the operands are cheapest to read along last."""
    reads = [axis.strides[:-2] for axis in space]
    spans = [sum(abs(s) if isinstance(s, int) else math.inf for s in strides) for strides in reads]
    by_span = sorted(hint, key=spans.__getitem__, reverse=True)
    return sorted(by_span, key=lambda i: sum(map(access_cost, reads[i])), reverse=True)


def _emit(
    code: Code,
    operands: Sequence[Place],
    out: Pointer,
    extremes: Pointer | None,
    kept: Sequence[Axis],
    reduced: Sequence[Axis],
    reduction: Reduction,
    ends_reduced: bool,
    body: Body | None,
) -> None:
    dtype, is_light = profile(body, operands) if body else (out.dtype, True)
    read = [place.dtype for place in operands if isinstance(place, Pointer)]
    if reduction not in (ARGMAX, ARGMIN):
        dtype = out.dtype
    if body is None:
        fold: Fold = Dot(dtype)
    else:
        fold = fold_for(reduction, dtype, read, known_count(reduced))

    places = [*operands, code.index(0), out]
    single = [Axis(1, (0,) * len(places))]
    *outer_kept, kept_axis = kept or single
    *outer_reduced, reduced_axis = reduced or single
    lanes = register_lanes(fold.dtype, *read)
    tiling = _choose_tiling(kept_axis, reduced_axis, fold, lanes, is_light, ends_reduced)
    folder = _Folder(code, fold, body, dtype, tiling)
    height = None
    if not outer_reduced and not tiling.along_reduced and tiling.reduced_width == 1:
        height = _band_height(kept_axis, reduced_axis, fold)

    for row in nest(code, outer_kept, places):
        for top, band, is_later in _bands(code, reduced_axis, height, row):
            for start, results in strips(code, kept_axis, tiling.kept_width, top):
                state = folder.fold_strip(start, results, [*outer_reduced, band])
                target = extents([results], -1)
                if is_later is not None:
                    total = Local(state[0])
                    with code.when(is_later):
                        earlier = load(start[-1], target).cast(fold.dtype)
                        total.set(fold.combine(earlier, state[0]))
                    state = (total.get(),)
                store(start[-1], target, fold.result(state).cast(out.dtype))
                if extremes:
                    assert isinstance(start[-1], Pointer)
                    offset = (start[-1].address - out.address) // out.dtype.itemsize
                    store(extremes + offset, target, state[0])


def _bands(
    code: Code, axis: Axis, height: Index | None, places: list[Place]
) -> Iterator[tuple[list[Place], Axis, Reg | None]]:
    """Cut `axis` into at least one band, and tell whether each has others before it."""
    if height is None:
        yield places, axis, None
        return
    count = code.intrinsic("smax", code.index(axis.size + height - 1) // height, 1)
    with code.range(0, count) as band:
        top = band * height
        size = smaller(code.index(axis.size) - top, height)
        if isinstance(height, int) and isinstance(axis.size, int) and axis.size % height == 0:
            size = height
        yield axis.advance(places, top), Axis(size, axis.strides), code.index(band) > 0


@dataclass(frozen=True)
class _Folder:
    """Emits the loops of one reduction."""

    code: Code
    fold: Fold
    body: Body | None
    element: DType
    tiling: Tiling

    def fold_strip(self, places: Sequence[Place], kept: Axis, reduced: Sequence[Axis]) -> State:
        """Reduce everything that belongs to one strip of the output."""
        code, fold, (*outer, inner) = self.code, self.fold, reduced
        widths = strip_widths(inner.size, self.tiling.reduced_width)
        steps = known_count(outer) * max(known_count([inner]) / widths[0], 1)
        accumulators = {
            width: accumulator(code, fold, lanes_of([kept]) * padded(width), steps)
            for width in widths
        }
        for line in nest(code, outer, places):
            for here, strip in strips(code, inner, self.tiling.reduced_width, line):
                assert isinstance(strip.size, int)
                tile = self.tiling.tile(kept, strip)
                accumulators[strip.size].add(self._read_item(here, tile, strip.size))
        states = [self._finish(held.get(), padded(n)) for n, held in accumulators.items()]
        return functools.reduce(fold.merge, states)

    def _read_item(self, places: Sequence[Place], tile: list[Axis], width: int) -> list[Reg]:
        code, fold, (*operands, position, _) = self.code, self.fold, places
        if self.body is None:
            item = load_operands(operands, tile)
        else:
            item = [evaluate(code, self.body, operands, tile).cast(self.element).cast(fold.dtype)]
        offsets = self.tiling.reduced_offsets(lanes_of(tile), padded(width))
        if width != padded(width):
            is_real = code.vector([offset < width for offset in offsets], BOOL)
            item = [is_real.select(part, fold.identity) for part in item]
        if isinstance(fold, ArgExtreme):
            assert isinstance(position, Reg)
            dtype = fold.position_dtype
            item.append(position.cast(dtype) + code.vector(offsets, dtype))
        return item

    def _finish(self, state: State, width: int) -> State:
        """Finding the extreme, and then the first lane that has it, beats folding the pairs."""
        if not isinstance(fold := self.fold, ArgExtreme) or width == 1:
            return self._fold_lanes(fold, state, width)
        (values, positions), last = state, Extreme(fold.position_dtype, largest=False)
        (best,) = self._fold_lanes(Extreme(fold.dtype, fold.largest), (values,), width)
        spread = (
            best.shuffle(self.tiling.kept_offsets(values.lanes, width)) if best.lanes > 1 else best
        )
        found = (values.eq(spread) | values.ne(values)).select(positions, last.identity)
        return best, *self._fold_lanes(last, (found,), width)

    def _fold_lanes(self, fold: Fold, state: State, width: int) -> State:
        """Halve the reduced axis of a tile until only the kept one is left."""
        while width > 1:
            offsets = self.tiling.reduced_offsets(state[0].lanes, width)
            width //= 2
            low = [lane for lane, offset in enumerate(offsets) if offset < width]
            high = [lane for lane, offset in enumerate(offsets) if offset >= width]
            halves = (tuple(part.shuffle(half) for part in state) for half in (low, high))
            state = fold.merge(*halves)
        return state


@dataclass(frozen=True)
class Tiling:
    """How many elements of the kept and of the reduced axis one step takes."""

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

    def kept_offsets(self, lanes: int, width: int) -> list[int]:
        return [i // width if self.along_reduced else i % (lanes // width) for i in range(lanes)]


def _choose_tiling(
    kept: Axis, reduced: Axis, fold: Fold, lanes: int, is_light: bool, along_reduced: bool
) -> Tiling:
    in_order = _is_float_product(fold) or known_count([reduced]) < SHORT
    along_reduced = not in_order and (along_reduced or is_known(kept.size, 1))
    main, other = (reduced, kept) if along_reduced else (kept, reduced)

    is_dense = all(access_cost(stride) <= 1 for stride in main.strides[:-2])
    registers = (8 if is_light else 2) if is_dense else 1
    if isinstance(fold, ArgExtreme):  # with positions beside the values, more would spill
        is_narrow = along_reduced and fold.position_dtype.itemsize <= fold.dtype.itemsize
        registers = min(registers, 4 if is_narrow else 2)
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


def _is_float_product(fold: Fold) -> bool:
    """Reordered, a product of large and small factors could overflow where NumPy's does not."""
    return isinstance(fold, Product) and fold.dtype.kind == "f"


def _band_height(kept: Axis, reduced: Axis, fold: Fold) -> Index | None:
    """How many rows to fold at a time when reducing the columns of a matrix, if not all.

    Bands are added to the output naively, as NumPy adds the rows of such a matrix.
    """
    steps = zip(kept.strides[:-2], reduced.strides, strict=False)
    if not any(is_known(across, 1) and not is_known(down, 0) for across, down in steps):
        return None
    if isinstance(fold, ArgExtreme) or _is_float_product(fold):
        return None
    if known_count([kept, reduced]) * fold.dtype.itemsize <= BANDED_BYTES:
        return None
    if isinstance(kept.size, int):
        return BAND if kept.size >= BANDED_WIDTH else None
    return (kept.size >= BANDED_WIDTH).select(BAND, kept.size.like(1) + reduced.size)
