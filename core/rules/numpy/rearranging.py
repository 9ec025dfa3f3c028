"""Functions that copy an array's elements into a new pattern: padded, rolled or repeated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recursive.annotations.layout import Layout
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import creation, indexing, joins, operands, views
from recursive.core.rules.numpy.operands import as_array, as_sizes, copy, dtype_of, empty, order_of
from recursive.core.rules.numpy.terms import Term, call
from recursive.core.specialise import sequences
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, Known, array_type, no_native_form, scalar_type
from recursive.core.support.remedies import Remedy

_BORDERS = ("edge", "wrap", "reflect", "symmetric")


def _pairs(cx: Context, given: Symbol, rank: int) -> list[Sequence[Symbol]]:
    """Numbers for before and after each axis, broadcast from `given`."""

    def stretched(nested: Symbol, count: int) -> Sequence[Symbol]:
        items = sequences.items(cx, nested) if sequences.is_sequence(nested) else [nested]
        cx.ir.guard(len(items) in (1, count))
        return [cx.member(item) for item in items] * (count if len(items) == 1 else 1)

    rows = sequences.items(cx, given) if sequences.is_sequence(given) else []
    lengths = {sequences.length(cx, row) if sequences.is_sequence(row) else None for row in rows}
    cx.ir.guard(len(lengths) <= 1)
    is_nested = bool(lengths - {None})
    pairs = [stretched(row, 2) for row in (stretched(given, rank) if is_nested else [given] * rank)]
    for number in (number for pair in pairs for number in pair):
        if not scalar_type(number):
            raise no_native_form("padding by", number)
    return pairs


def _padded_order(array: Value) -> Sequence[int] | None:
    """Fortran order is kept, if the array has no gaps."""
    type = array_type(array)
    backwards = range(type.rank)[::-1]
    if len(type.layout.order) < 2 or type.layout.order != Layout.dense(type.shape, backwards).order:
        return None
    if not type.layout.is_dense(type.shape):
        raise Unsupported("the layout of this padded array depends on strides", Remedy.CONTIGUOUS)
    return backwards


@rule(np.pad)
def _pad(
    cx: Context,
    array: Value,
    pad_width: Symbol,
    mode: Any = "constant",
    *,
    constant_values: Symbol | None = None,
) -> Symbol:
    ir = cx.ir
    rank, dtype, order = array_type(array).rank, dtype_of(array), _padded_order(array)
    if not rank or not (mode == "constant" or (mode in _BORDERS and constant_values is None)):
        raise Unsupported(f"this padding, with mode {mode!r}, has no native form")
    joins.guard_orders_count(cx, [array])
    if order:
        operands.guard_has_elements(cx, array)
    given = _pairs(cx, pad_width, rank)
    ir.guard(all(dtype_of(width).kind == "i" for pair in given for width in pair))
    widths, sizes = [[as_index(cx, width) for width in pair] for pair in given], []
    for size, (before, after) in zip(ir.sizes(array), widths, strict=True):
        ir.guard(ir.both(ir.at_most(0, before), ir.at_most(0, after)))
        sizes.append(ir.checked("add", size, ir.checked("add", before, after)))
    result = creation.allocate(cx, sizes, dtype, "F" if order else "C")
    values = _pairs(cx, constant_values or Known(0), rank)
    if len({dtype_of(value) for pair in values for value in pair}) > 1:
        raise Unsupported("padding with constants of several types has no native form")

    if mode == "constant" and len({value for pair in values for value in pair}) == 1:
        indexing.fill(cx, middle := result, values[0][0])
        for axis, (size, (before, _)) in enumerate(zip(ir.sizes(array), widths, strict=True)):
            middle = indexing.narrow(cx, middle, axis, before, size)
        indexing.store(cx, middle, array)
        return result
    for axis, pair in enumerate(widths):
        before_part, after_part = (
            _constant_border(cx, array, axis, width, values[axis][side])
            if mode == "constant"
            else _border(cx, array, axis, width, mode, is_after=bool(side))
            for side, width in enumerate(pair)
        )
        if pair != [0, 0]:
            array = joins.concatenated(cx, [before_part, array, after_part], axis)
    indexing.store(cx, result, array)
    return result


def _resized(cx: Context, array: Value, axis: int, size: Size) -> list[Size]:
    return [size if k == axis else old for k, old in enumerate(cx.ir.sizes(array))]


def _constant_border(cx: Context, array: Value, axis: int, width: Size, value: Symbol) -> Value:
    element = as_array(cx, operands.cast_for_storing(cx, value, dtype_of(array)))
    return views.broadcast_to(cx, element, _resized(cx, array, axis, width))


def _border(cx: Context, array: Value, axis: int, width: Size, kind: str, is_after: bool) -> Value:
    ir, size = cx.ir, cx.ir.sizes(array)[axis]
    if width == 0:
        return empty(cx, _resized(cx, array, axis, 0), dtype_of(array))
    if kind == "edge":
        ir.guard(ir.less(0, size))
        edge = indexing.narrow(cx, array, axis, ir.subtract(size, 1) if is_after else 0, 1)
        return (
            edge if width == 1 else views.broadcast_to(cx, edge, _resized(cx, array, axis, width))
        )
    skipped = int(kind == "reflect")
    fits = ir.at_most(ir.add(width, skipped), size)
    if cx.target.is_exported and fits is not True:
        return _repeated_border(cx, array, axis, width, kind, is_after)
    if fits is False:
        raise Unsupported("padding that is wider than the array has no native form")
    ir.guard(fits)
    if kind == "wrap":
        return indexing.narrow(cx, array, axis, 0 if is_after else ir.subtract(size, width), width)
    start = ir.subtract(size, 1 + skipped) if is_after else ir.add(width, skipped - 1)
    return indexing.narrow(cx, array, axis, start, width, -1)


def _repeated_border(
    cx: Context, array: Value, axis: int, width: Size, kind: str, is_after: bool
) -> Value:
    """One that may be wider than the array."""
    size = Term(cx, cx.ir.sizes(array)[axis])
    positions = call(cx, np.arange, width) + (size if is_after else cx.ir.subtract(0, width))
    if kind == "wrap":
        positions %= size
    else:
        period = size * 2 if kind == "symmetric" else (size * 2 - 2).maximum(1)
        positions %= period
        positions = positions.minimum(period - int(kind == "symmetric") - positions)
    return call(cx, np.take, array, positions, axis).value


@rule(np.roll)
def _roll(cx: Context, a: Value, shift: Symbol, axis: Symbol = NONE) -> Value:
    shifts = as_sizes(cx, shift)
    if is_default(axis):
        flat = _roll(cx, views.flattened(cx, a), shift, Known(0))
        return views.reshaped(cx, flat, cx.ir.sizes(a))
    axes = [operands.as_axis(cx, as_symbol(k), array_type(a).rank) for k in as_sizes(cx, axis)]
    if len(axes) != len(shifts) or not axes:
        raise WrongForm("`roll` is native with one shift for each axis")
    order = order_of(np.empty_like, a)
    for along, distance in zip(axes, shifts, strict=True):
        a = _rolled(cx, a, along, distance, order)
    return a


def _rolled(
    cx: Context, array: Value, axis: int, shift: Size, order: Sequence[int] | None
) -> Value:
    ir, size = cx.ir, cx.ir.sizes(array)[axis]
    if size in (0, 1):
        return copy(cx, array, order=order)
    period = ir.maximum(size, 1)
    head = ir.subtract(shift, ir.multiply(ir.divide(shift, period), period))
    tail, result = ir.subtract(size, head), empty(cx, ir.sizes(array), dtype_of(array), order)
    for to, start, count in ((0, tail, head), (head, 0, tail)):
        if count != 0:
            part = indexing.narrow(cx, array, axis, start, count)
            indexing.store(cx, indexing.narrow(cx, result, axis, to, count), part)
    return result


def _repeated(cx: Context, array: Value, counts: Sequence[Size], is_tiled: bool) -> Value:
    """Each axis is paired with a broadcast one: outside it to tile, and inside it to repeat."""
    ir, old = cx.ir, cx.ir.sizes(array)
    sources: list[tuple[int, ...]] = []
    sizes: list[Size] = []
    for axis, count in enumerate(counts):
        ir.guard(ir.at_most(0, count))
        sources += [(), (axis,)] if is_tiled else [(axis,), ()]
        sizes += [count, old[axis]] if is_tiled else [old[axis], count]
    totals = [ir.checked("mul", size, count) for size, count in zip(old, counts, strict=True)]
    result = creation.allocate(cx, totals, dtype_of(array))
    indexing.store(cx, views.reshaped(cx, result, sizes), views.remap(cx, array, sources, sizes))
    return result


@rule(np.tile)
def _tile(cx: Context, A: Value, reps: Symbol) -> Symbol:
    counts = as_sizes(cx, reps)
    array = views.with_rank(cx, A, len(counts))
    if not counts or order_of(np.array, array):
        raise Unsupported("only an array in C order is tiled natively", Remedy.CONTIGUOUS)
    operands.guard_has_elements(cx, array)  # else NumPy gives a view
    tiled = _repeated(cx, array, [*[1] * (array_type(array).rank - len(counts)), *counts], True)
    is_copy = cx.ir.all(cx.ir.equal(count, 1) for count in counts)
    return views.of_temporary(cx, tiled, cx.ir.negate(is_copy))


@rule(np.repeat, np.ndarray.repeat)
def _repeat(cx: Context, a: Value, repeats: Size, axis: Symbol = NONE) -> Symbol:
    array, along = views.along(cx, a, axis)
    rank = array_type(array).rank
    return _repeated(cx, array, [repeats if k == along else 1 for k in range(rank)], False)
