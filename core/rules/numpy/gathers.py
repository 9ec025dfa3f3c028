"""Indexing with arrays of positions and with masks.

A key is first reduced to a view, in which the axes that arrays index are side by side. A loop over
the broadcast index arrays then copies one element, or one block of the other axes, at a time. A
large gather is one op instead, which tiles fuse with the work that uses it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import BOOL, Array
from recursive.core.analysis.aliases import viewed_array
from recursive.core.analysis.queries import allocates_array
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, tensors
from recursive.core.rules import Context, Size, Symbol, Unsupported, is_default
from recursive.core.rules.numpy import indexing, operands, terms, ufuncs, views
from recursive.core.rules.numpy.operands import as_array, as_operand, cast, copy, dtype_of, empty
from recursive.core.specialise import sequences, symbols
from recursive.core.specialise.examples import probe
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import Known, array_type, is_array, is_built, is_constant

_WHOLE = symbols.lift(slice(None))
MANY = 8192
"""Elements of a gather that is worth an op of its own."""
_SHORT_MASK = 128
_MOST_SCATTERED = 16384
"""NumPy copies values and indices only if they overlap the target, and this code always does."""
_REREADS_INDICES = np.lib.NumpyVersion(np.__version__) < "2.3.0"
"""Whether an assignment that overwrites its own indices goes on with the new ones."""


@dataclass(frozen=True)
class _Selection:
    """A subscript, split into a view and the arrays of positions that index it."""

    view: Value
    first: int
    """The first of the axes of `view` that `indices` are for."""
    indices: Sequence[Value]
    shape: Sequence[Size]
    """What the indices broadcast to."""

    def sizes(self, cx: Context) -> list[Size]:
        sizes = cx.ir.sizes(self.view)
        return [*sizes[: self.first], *self.shape, *sizes[self.first + len(self.indices) :]]

    def example(self) -> Any:
        """NumPy's result for probes."""
        key: list[Any] = [slice(None)] * self.first
        for index in self.indices:
            key.append(probe(array_type(index)))
            key[-1][...] = 0
        return probe(array_type(self.view))[tuple(key)]


def gather(cx: Context, array: Value, parts: Sequence[Symbol], may_view: bool = True) -> Symbol:
    parts = [_as_part(cx, part) for part in parts]
    if _is_whole_mask(array, parts) and is_array(mask := parts[0]) and _is_long(cx, mask):
        cx.ir.same_sizes(cx.ir.sizes(mask), cx.ir.sizes(array))
        return _compressed(cx, mask, array)
    example = (chosen := _select(cx, array, parts)).example()
    result = _gathered(cx, chosen, operands.memory_order(example))
    return views.of_temporary(cx, result, may_view and example.base is not None)


def _gathered(cx: Context, chosen: _Selection, order: Sequence[int]) -> Value:
    dtype = dtype_of(chosen.view)
    sizes, lengths = chosen.sizes(cx), cx.ir.sizes(chosen.view)[chosen.first :]
    if cx.target.takes(arrays.GATHER) or _is_large(cx, sizes):
        _guard_in_range(cx, chosen.indices, lengths)
        inputs = [chosen.view, *chosen.indices]
        return cx.ir.new_array(arrays.GATHER, inputs, dtype, sizes, order, first=chosen.first)
    result = empty(cx, sizes, dtype, order)

    @terms.nest(cx, chosen.shape)
    def _(*at: terms.Term) -> None:
        here = [i.index for i in at]
        there = list(map(cx.ir.position, _indices_at(cx, chosen, here), lengths))
        indexing.write(
            cx, result, chosen.first, here, indexing.read(cx, chosen.view, chosen.first, there)
        )

    return result


def _is_large(cx: Context, sizes: Sequence[Size]) -> bool:
    """Whether to check the indices first, so that the copying can join the kernels round it.

    An unknown size counts as large, since that costs little if it is not.
    """
    count = math.prod(size if isinstance(size, int) else MANY for size in sizes)
    return count >= MANY and cx.target.defers_to_numpy


def _guard_in_range(cx: Context, indices: Sequence[Value], lengths: Sequence[Size]) -> None:
    for index, length in zip(indices, lengths, strict=False):
        ir, positions = cx.ir, terms.Term(cx, index).astype(np.intp)
        is_outside = (positions < ir.subtract(0, length)) | (positions >= length)
        ir.guard(ir.negate(ir.cast(terms.call(cx, np.any, is_outside).value, BOOL)))


def scatter(
    cx: Context,
    array: Value,
    parts: Sequence[Symbol],
    value: Symbol,
    combine: np.ufunc | None = None,
) -> None:
    """`array[parts] = value`, or `combine.at(array, parts, value)`."""
    parts, value = [_as_part(cx, part) for part in parts], _as_stored(cx, value, array)
    cx.ir.guard(array_type(array).writeable)  # even if nothing is selected
    if not (combine or is_array(value)) and _is_whole_mask(array, parts):
        (mask,) = parts
        assert isinstance(mask, Value)
        if mask is not array and viewed_array(mask) is viewed_array(array):
            raise Unsupported("NumPy reads this mask while the assignment overwrites it")
        if mask is not array and (cx.target.is_exported or cx.target.defers_to_numpy):
            _guard_mask_is_apart(cx, mask, array)
        cx.ir.same_sizes(cx.ir.sizes(mask), cx.ir.sizes(array))
        indexing.fill(cx, array, ufuncs.where(cx, mask, value, array))
        return
    chosen = _select(cx, array, parts)
    if is_array(value):
        if array_type(value).rank > len(chosen.sizes(cx)) or not _is_written_in_order(parts):
            raise Unsupported("this assignment through index arrays has no native form")
        terms.limit(cx, cx.ir.product(chosen.shape), _MOST_SCATTERED, "scattering an array")
        value = views.broadcast_to(cx, copy(cx, value), chosen.sizes(cx))
    lengths = cx.ir.sizes(chosen.view)[chosen.first :]
    if cx.target.takes(tensors.SCATTER):
        _guard_in_range(cx, chosen.indices, lengths)
        inputs = [chosen.view, cast(cx, value, dtype_of(array)), *chosen.indices]
        cx.ir.node(tensors.SCATTER, inputs, first=chosen.first, combine=combine)
        cx.ir.note_write(array)
        return
    if _REREADS_INDICES and not (cx.target.is_exported or combine) and dtype_of(array) == np.intp:
        for part in parts:
            if is_array(part) and dtype_of(part) == np.intp:
                cx.ir.guard(cx.ir.negate(may_share_memory(cx, array, part)))
    chosen = replace(chosen, indices=[*map(partial(_checked, cx), chosen.indices, lengths)])

    @terms.nest(cx, chosen.shape)
    def _(*at: terms.Term) -> None:
        here = [i.index for i in at]
        there = _indices_at(cx, chosen, here)
        item = indexing.read(cx, value, chosen.first, here) if is_array(value) else value
        if combine:
            item = ufuncs.apply(
                cx, combine, indexing.read(cx, chosen.view, chosen.first, there), item
            )
        indexing.write(cx, chosen.view, chosen.first, there, cx.ir.value(item))


def may_share_memory(cx: Context, a: Symbol, b: Symbol) -> Value:
    ir, pointers = cx.ir, [cx.box(a), cx.box(b)]
    found = ir.call_builtin(np.may_share_memory, *pointers)
    return ir.is_object(found, True)


def positions_of(cx: Context, mask: Value) -> list[Value]:
    """`np.nonzero`: the columns of one table."""
    if array_type(mask).rank == 1 and _is_long(cx, mask):
        return [_compressed(cx, mask)]
    truths = terms.Term(cx, mask).astype(bool)
    if cx.target.takes(tensors.NONZERO):
        shape = (rank := len(truths.sizes), None)
        found = cx.ir.emit(
            tensors.NONZERO, [truths.value], Array(np.dtype(np.intp), shape, Layout.dense(shape))
        )
        return [indexing.pick(cx, found, 0, axis) for axis in range(rank)]
    sizes, count = truths.sizes, terms.call(cx, np.sum, truths).index
    # Each position is written to the next free row, which a spare row allows without a branch.
    table = terms.new(cx, [cx.ir.add(count, 1), len(sizes)], np.intp)

    def scan(row: terms.Term, *at: terms.Term) -> terms.Term:
        if len(at) < len(sizes):
            return terms.fold(cx, 0, sizes[len(at)], row, lambda i, row: scan(row, *at, i))
        for axis, position in enumerate(at):
            table[row, axis] = position
        return (row + truths[at]).minimum(count)

    scan(terms.Term(cx, 0))
    filled = indexing.narrow(cx, table.value, 0, 0, count)
    return [indexing.pick(cx, filled, 1, axis) for axis in range(len(sizes))]


def _is_long(cx: Context, mask: Value) -> bool:
    size = cx.ir.product(cx.ir.sizes(mask))
    return not cx.target.takes(tensors.NONZERO) and (
        not isinstance(size, int) or size > _SHORT_MASK
    )


def _compressed(cx: Context, mask: Value, *source: Value) -> Value:
    truths = terms.Term(cx, mask).astype(bool).value
    vectors = [views.flattened(cx, operands.in_order(cx, array)) for array in (truths, *source)]
    dtype = dtype_of(source[0]) if source else np.dtype(np.intp)
    result = empty(cx, [_count(cx, vectors[0])], dtype)
    cx.ir.node(arrays.COMPRESS, [result, *vectors])
    return result


def _count(cx: Context, truths: Value) -> Size:
    """Of a vector. Most are first added up in bytes, many to a register."""
    ir, (length,) = cx.ir, cx.ir.sizes(truths)
    rows = ir.divide(length, _SHORT_MASK)
    split = ir.multiply(rows, _SHORT_MASK)
    head = views.reshaped(cx, indexing.narrow(cx, truths, 0, 0, split), [rows, _SHORT_MASK])
    tail = indexing.narrow(
        cx, truths, 0, ir.select(ir.less(split, length), split, 0), ir.subtract(length, split)
    )
    subtotals = terms.call(cx, np.sum, head, 1, Known(np.uint8))
    return ir.add(
        *(terms.call(cx, np.sum, x, dtype=Known(np.intp)).index for x in (subtotals, tail))
    )


def _as_part(cx: Context, part: Symbol) -> Symbol:
    """A basic index, or an array of rank 1 or more."""
    if indexing.is_basic(part):
        return part
    if sequences.is_sequence(part) and sequences.length(cx, part) == 0:
        return empty(cx, [0], np.dtype(np.intp))
    if is_array(part) or sequences.is_sequence(part) or is_built(part, range):
        type = array_type(array := as_array(cx, part))
        if type.rank and np.can_cast(type.dtype, np.intp):
            return array
    raise symbols.no_native_form("indexing an array with", part)


def _as_stored(cx: Context, value: Symbol, target: Value) -> Symbol:
    operand, dtype = as_operand(cx, value), dtype_of(target)
    if sequences.is_sequence(value) and dtype.kind in "iu" and dtype_of(operand) != dtype:
        raise Unsupported("assigning this sequence to an array of integers has no native form")
    return operands.cast_for_storing(cx, operand, dtype)


def _is_mask(part: Symbol) -> bool:
    return is_array(part) and dtype_of(part).kind == "b"


def _axes_used(part: Symbol) -> int:
    if is_array(part) and _is_mask(part):
        return array_type(part).rank
    return int(not (is_default(part) or is_constant(part, ...)))


def _is_whole_mask(array: Value, parts: Sequence[Symbol]) -> bool:
    """And no two elements share memory, so that it is harmless to write them all."""
    type = array_type(array)
    is_whole = len(parts) == 1 and _is_mask(parts[0]) and _axes_used(parts[0]) == type.rank
    return is_whole and type.layout.is_dense(type.shape)


def _guard_mask_is_apart(cx: Context, mask: Value, target: Value) -> None:
    """Two arrays of bytes may be views of one, unless the later of them is new."""
    later = max(map(viewed_array, (mask, target)), key=cx.ir.born)
    if dtype_of(target).itemsize == 1 and not (later.node and allocates_array(later.node)):
        cx.ir.guard(cx.ir.negate(may_share_memory(cx, mask, target)))


def _is_written_in_order(parts: Sequence[Symbol]) -> bool:
    """NumPy follows the strides of the indices, which decides who wins if a position repeats."""
    types = [array_type(part) for part in parts if is_array(part) and not _is_mask(part)]
    forwards = [type.layout.is_c_contiguous(type.shape) for type in types]
    if all(type.rank == 1 for type in types):
        return sum(map(is_array, parts)) == 1 or any(forwards) or not types
    return all(forwards)


def _select(cx: Context, array: Value, parts: Sequence[Symbol]) -> _Selection:
    ir, sizes = cx.ir, cx.ir.sizes(array)
    skipped = len(sizes) - sum(map(_axes_used, parts))
    ir.guard(skipped >= 0 and sum(is_constant(part, ...) for part in parts) <= 1)
    basic: list[Symbol] = []
    indices: dict[int, Value] = {}
    advanced: dict[int, int] = {}  # from the place in the key to the axis of the view
    source_axis = view_axis = 0
    for place, part in enumerate(parts):
        used = skipped if is_constant(part, ...) else _axes_used(part)
        if is_array(part) or indexing.is_integer(part):
            advanced[place] = view_axis
        if is_array(part):
            if _is_mask(part):
                ir.same_sizes(ir.sizes(part), sizes[source_axis:][:used])
            found = positions_of(cx, part) if _is_mask(part) else [part]
            indices.update(enumerate(found, view_axis))
        basic += [_WHOLE] * used if is_array(part) else [part]
        source_axis += used
        view_axis += 0 if indexing.is_integer(part) else used + is_default(part)

    view, first = indexing.select(cx, array, basic), min(advanced.values())
    if max(advanced) - min(advanced) >= len(advanced):  # they are apart, so they go to the front
        rest = [axis for axis in range(array_type(view).rank) if axis not in indices]
        view, first = views.transposed(cx, view, [*indices, *rest]), 0
    shape = operands.broadcast(cx, *(operands.sizes_of(cx, index) for index in indices.values()))
    return _Selection(view, first, list(indices.values()), shape)


def _checked(cx: Context, index: Value, length: Size) -> Value:
    """A copy that is in range, and that no write can change."""
    given, result = terms.Term(cx, index), terms.new(cx, cx.ir.sizes(index), np.intp)
    result.tabulate(lambda *at: cx.ir.position(given[at].index, length))
    return result.value


def _indices_at(cx: Context, chosen: _Selection, at: Sequence[Size]) -> list[Size]:
    def read(index: Value) -> Size:
        shape = array_type(index).shape
        own = [0 if size == 1 else i for size, i in zip(shape, at[-len(shape) :], strict=True)]
        return as_index(cx, indexing.element(cx, index, own))

    return list(map(read, chosen.indices))
