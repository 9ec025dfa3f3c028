"""An array's own attributes, and the functions that rearrange it without computing."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.lib.stride_tricks import as_strided, sliding_window_view

from recursive.annotations.layout import Layout
from recursive.annotations.types import BOOL
from recursive.core.analysis.aliases import viewed_array
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing, operands
from recursive.core.rules.numpy.operands import as_axes, as_axis, as_sizes, copy, dtype_of, view
from recursive.core.specialise import sequences, symbols
from recursive.core.specialise.builder import Condition, as_symbol, known_sizes
from recursive.core.specialise.symbols import NONE, Built, Known, array_type, scalar_type, tuple_of

_SHAPE_KEYWORD = list(inspect.signature(np.reshape).parameters)[1]
"""It is `newshape` in NumPy 2.0."""


def remap(
    cx: Context,
    array: Value,
    sources: Sequence[tuple[int, ...]],
    sizes: Sequence[Size],
    writeable: bool = True,
) -> Value:
    """The view whose axis `i` has size `sizes[i]`, and steps along the axes `sources[i]`."""
    type, old_sizes = array_type(array), cx.ir.sizes(array)
    rank_in_memory = {axis: position for position, axis in enumerate(type.layout.order)}
    moving = {
        axis: min(rank_in_memory[source] for source in along if source in rank_in_memory)
        for axis, along in enumerate(sources)
        if sizes[axis] != 1 and rank_in_memory.keys() & along
    }
    order, packed = sorted(moving, key=moving.__getitem__), 0
    for axis, source in zip(reversed(order), reversed(type.layout.packed_axes), strict=False):
        if sources[axis] != (source,):
            break
        packed += 1
        if known_sizes([sizes[axis]]) != known_sizes([old_sizes[source]]) or (
            sum(source in along for along in sources) > 1
        ):
            break
    layout, writeable = Layout(tuple(order), packed), writeable and type.writeable
    return view(cx, arrays.REMAP, [array, *sizes], sizes, layout, writeable, sources=tuple(sources))


def transposed(cx: Context, array: Value, axes: Iterable[int]) -> Value:
    sizes, axes = cx.ir.sizes(array), list(axes)
    return remap(cx, array, [(axis,) for axis in axes], [sizes[axis] for axis in axes])


def of_temporary(cx: Context, array: Value, is_view: Condition = True) -> Value:
    """Where NumPy gives a view of a new array, which has a `base` and cannot be resized."""
    if not cx.target.keeps_objects:
        return array
    type, sizes = array_type(array), cx.ir.sizes(array)
    sources = tuple((axis,) for axis in range(type.rank))

    def whole() -> list[Value]:
        inputs = [array, *sizes]
        return [cx.ir.array(arrays.REMAP, inputs, type, sizes, sources=sources, _is_whole=True)]

    (result,) = cx.flow.branch(is_view, whole, lambda: [array])
    return cx.ir.value(result)


def insert_axes(cx: Context, array: Value, positions: Sequence[int]) -> Value:
    old = iter(enumerate(cx.ir.sizes(array)))
    rank = array_type(array).rank + len(positions)
    axes = [(None, 1) if axis in positions else next(old) for axis in range(rank)]
    return remap(
        cx, array, [() if a is None else (a,) for a, _ in axes], [size for _, size in axes]
    )


def with_rank(cx: Context, array: Value, rank: int) -> Value:
    missing = rank - array_type(array).rank
    return insert_axes(cx, array, range(missing)) if missing > 0 else array


def broadcast_to(cx: Context, array: Value, sizes: Sequence[Size]) -> Value:
    old = cx.ir.sizes(array)
    operands.guard_fits(cx, old, sizes)
    extra = len(sizes) - len(old)
    sources = [() if a < 0 or old[a] == 1 else (a,) for a in range(-extra, len(old))]
    return remap(cx, array, sources, sizes, writeable=False)


def reshaped(cx: Context, array: Value, sizes: Sequence[Size]) -> Value:
    """`sizes` are known to hold as many elements as the array."""
    type, shape = array_type(array), known_sizes(sizes)
    if type.layout.is_c_contiguous(type.shape):
        return view(cx, arrays.RESHAPE, [array, *sizes], sizes, Layout.dense(shape))
    old = [axis for axis, size in enumerate(type.shape) if size != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    if len(old) == len(new) and [type.shape[a] for a in old] == [shape[a] for a in new]:
        sources: list[tuple[int, ...]] = [()] * len(sizes)
        for source, axis in zip(old, new, strict=True):
            cx.ir.same_size(cx.ir.sizes(array)[source], sizes[axis])
            sources[axis] = (source,)
        return remap(cx, array, sources, sizes)
    dense = copy(cx, array)
    if not _must_copy(array, shape):
        cx.note_doubtful_copy(array, dense)
    return reshaped(cx, dense, sizes)


def contiguous(cx: Context, array: Value) -> Value:
    """`array` if it is in C order, else a copy that is."""
    type = array_type(array)
    if type.layout.is_c_contiguous(type.shape):
        return array
    dense = copy(cx, array)
    if type.layout.may_be_dense(type.shape):
        cx.note_doubtful_copy(array, dense)
    return dense


def _must_copy(array: Value, shape: Sequence[int | None]) -> bool:
    """Whether NumPy surely copies, because it would have to join two axes that are out of order."""
    type = array_type(array)
    if None in type.shape or None in shape or 0 in shape:
        return False
    boundaries = set(np.cumprod([1, *shape]).tolist())
    axes = [axis for axis, size in enumerate(type.shape) if size != 1]
    neighbours = set(itertools.pairwise(type.layout.order))
    return any(
        int(np.prod(type.shape[: outer + 1])) not in boundaries  # type: ignore[arg-type]
        and (outer, inner) not in neighbours
        and (outer in type.layout.order or inner in type.layout.order)
        for outer, inner in itertools.pairwise(axes)
    )


def flattened(cx: Context, array: Value) -> Value:
    """In C order, for a caller that only reads it."""
    if array_type(array).rank == 1:
        return array
    return reshaped(cx, operands.in_order(cx, array), [cx.ir.product(cx.ir.sizes(array))])


def along(cx: Context, array: Value, axis: Symbol) -> tuple[Value, int]:
    """The array and the axis. For None it is flattened, and a scalar counts as a vector."""
    if is_default(axis) or not array_type(array).rank:
        array = flattened(cx, array)
    return array, 0 if is_default(axis) else as_axis(cx, axis, array_type(array).rank)


def _as_numeric(cx: Context, a: Symbol) -> Symbol:
    return a if scalar_type(a) else operands.as_array(cx, a)


@rule(np.ndarray.shape, np.shape)
def _shape(cx: Context, a: Symbol) -> Symbol:
    return tuple_of(map(as_symbol, operands.sizes_of(cx, _as_numeric(cx, a))))


@rule(np.ndarray.ndim, np.ndim)
def _ndim(cx: Context, a: Symbol) -> Symbol:
    return Known(len(operands.sizes_of(cx, _as_numeric(cx, a))))


@rule(np.ndarray.size, np.size)
def _size(cx: Context, a: Symbol, axis: Symbol = NONE) -> Symbol:
    sizes = operands.sizes_of(cx, _as_numeric(cx, a))
    return as_symbol(
        cx.ir.product(sizes) if is_default(axis) else sizes[as_axis(cx, axis, len(sizes))]
    )


@rule(np.ndarray.dtype)
def _dtype(cx: Context, a: Symbol) -> Symbol:
    return Known(dtype_of(a))


@rule(np.ndarray.itemsize)
def _itemsize(cx: Context, a: Symbol) -> Symbol:
    return Known(dtype_of(a).itemsize)


@rule(np.ndarray.real, np.real, np.ndarray.conj, np.ndarray.conjugate)
def _real(cx: Context, a: Symbol) -> Symbol:
    if scalar_type(a) == BOOL:
        raise Unsupported("the real part of a `bool` has no native form")
    return _as_numeric(cx, a)


def _only_array(cx: Context, a: Symbol) -> Value:
    """A NumPy scalar stays a scalar under many of these functions."""
    if (type := scalar_type(a)) and not type.is_python:
        raise Unsupported("rearranging a NumPy scalar has no native form")
    return operands.as_array(cx, a)


_PERMUTATIONS = (np.transpose, np.ndarray.transpose, np.swapaxes, np.ndarray.swapaxes, np.moveaxis)


@rule({function: function for function in _PERMUTATIONS}, {np.ndarray.T: np.transpose})
def _permute(function: Any, cx: Context, /, a: Symbol, *args: Symbol, **kwargs: Symbol) -> Symbol:
    """NumPy permutes an example in which the stride of each axis is its number."""

    def axes(given: Symbol) -> Any:
        if sequences.is_sequence(given):
            return [axes(cx.member(item)) for item in sequences.items(cx, given)]
        if not isinstance(axis := cx.constant(given, "the axis"), int | np.integer | None):
            raise symbols.no_native_form(given, "as an axis")
        return axis

    rank = array_type(array := _only_array(cx, a)).rank
    example = as_strided(np.empty(1), [1] * rank, range(rank))
    positional, named = [*map(axes, args)], {name: axes(it) for name, it in kwargs.items()}
    with cx.ir.exiting_on(TypeError, ValueError, OverflowError):
        order = function(example, *positional, **named).strides
    return transposed(cx, array, order)


@rule(np.ndarray.mT, np.matrix_transpose)
def _matrix_transpose(cx: Context, a: Symbol, /) -> Symbol:
    return _permute(np.matrix_transpose, cx, a)


@rule(np.reshape)
def _reshape_function(cx: Context, a: Symbol, /, *args: Symbol, **kwargs: Symbol) -> Symbol:
    if len(given := [*args, *kwargs.values()]) != 1 or set(kwargs) - {_SHAPE_KEYWORD}:
        raise WrongForm("`reshape` is native with only a shape")
    return _reshape(cx, a, *given)


def _reshape(cx: Context, a: Symbol, shape: Symbol) -> Symbol:
    ir, sizes = cx.ir, as_sizes(cx, shape)
    array = operands.as_array(cx, a) if sizes else _only_array(cx, a)
    total = ir.product(ir.sizes(array))
    rest: Size = 1
    ir.guard(sizes.count(-1) <= 1)
    for size in sizes:
        if size != -1:
            ir.guard(ir.at_most(0, size))
            rest = ir.checked("mul", rest, size)
    if -1 in sizes:
        ir.guard(ir.less(0, rest))
        sizes[sizes.index(-1)] = missing = ir.divide(total, rest)
        rest = ir.multiply(rest, missing)
    ir.guard(ir.equal(rest, total))
    return reshaped(cx, array, sizes)


@rule(np.ndarray.reshape)
def _reshape_method(cx: Context, a: Symbol, /, *shape: Symbol) -> Symbol:
    cx.ir.guard(bool(shape))
    return _reshape(cx, a, shape[0] if len(shape) == 1 else tuple_of(shape))


@rule(np.ravel, np.ndarray.ravel)
def _ravel(cx: Context, a: Value, order: Any = "C") -> Symbol:
    type = array_type(array := _read_in(cx, a, order))
    if type.layout.is_c_contiguous(type.shape):
        return reshaped(cx, array, [cx.ir.product(cx.ir.sizes(array))])
    flat = _flat_copy(cx, array)
    if type.layout.may_be_dense(type.shape):
        cx.note_doubtful_copy(array, viewed_array(flat))
    return flat


@rule(np.ndarray.flatten)
def _flatten(cx: Context, a: Value, /, order: Any = "C") -> Symbol:
    return _flat_copy(cx, _read_in(cx, a, order))


def _flat_copy(cx: Context, array: Value) -> Value:
    """It owns its memory, as NumPy's does, wherever Python could tell."""
    sizes = cx.ir.sizes(array)
    if len(sizes) == 1:
        return copy(cx, array)
    if not cx.target.defers_to_numpy or not sizes:
        return reshaped(cx, copy(cx, array), [cx.ir.product(sizes)])
    flat = operands.empty(cx, [cx.ir.product(sizes)], dtype_of(array))
    indexing.store(cx, reshaped(cx, flat, sizes), array)
    return flat


def _read_in(cx: Context, array: Value, order: object) -> Value:
    """A view whose C order is that order of `array`."""
    axes = operands.named_order(order, array_type(array).rank)
    return array if order == "C" else transposed(cx, array, axes)


@rule(np.expand_dims)
def _expand_dims(cx: Context, a: Value, axis: Symbol) -> Symbol:
    added = tuple_of(map(as_symbol, as_sizes(cx, axis)))
    wider = insert_axes(cx, a, as_axes(cx, added, array_type(a).rank + len(added.parts)))
    # NumPy reshapes, so the new axes have the strides of a dense array, and not 0.
    is_dense = array_type(a).layout.is_c_contiguous(array_type(a).shape)
    return reshaped(cx, a, cx.ir.sizes(wider)) if is_dense and cx.target.defers_to_numpy else wider


@rule(np.squeeze, np.ndarray.squeeze)
def _squeeze(cx: Context, a: Symbol, axis: Symbol = NONE) -> Symbol:
    ir, array = cx.ir, _only_array(cx, a)
    sizes = ir.sizes(array)
    dropped = [k for k in as_axes(cx, axis, len(sizes)) if sizes[k] == 1 or not is_default(axis)]
    for k, size in enumerate(sizes):
        if k in dropped:
            ir.guard(ir.equal(size, 1))
        elif is_default(axis):
            ir.guard(ir.negate(ir.equal(size, 1)))
    for k in sorted(dropped, reverse=True):
        array = indexing.pick(cx, array, k, 0)
    return array


@rule({np.atleast_1d: 1, np.atleast_2d: 2})
def _at_least(rank: int, cx: Context, a: Value, /) -> Symbol:
    return with_rank(cx, a, rank)


@rule(np.broadcast_to)
def _broadcast_to(cx: Context, array: Value, shape: Symbol) -> Symbol:
    sizes = as_sizes(cx, shape)
    for size in sizes:
        cx.ir.guard(cx.ir.at_most(0, size))
    return broadcast_to(cx, array, sizes)


def diagonal(cx: Context, matrix: Value, offset: Size = 0, writeable: bool = False) -> Value:
    ir = cx.ir
    if array_type(matrix).rank != 2:
        raise WrongForm("only the diagonal of a matrix has a native form")
    if offset != 0:
        starts = ir.maximum(ir.checked("sub", 0, offset), 0), ir.maximum(offset, 0)
        corner = [Built(slice, (as_symbol(start), NONE, NONE)) for start in starts]
        matrix = indexing.select(cx, matrix, corner)
    return remap(cx, matrix, [(0, 1)], [ir.minimum(*ir.sizes(matrix))], writeable)


@rule(np.diagonal, np.ndarray.diagonal)
def _diagonal(cx: Context, a: Value, /) -> Value:
    return diagonal(cx, a)


@rule(np.flip)
def _flip(cx: Context, m: Symbol, axis: Symbol = NONE) -> Symbol:
    array = _only_array(cx, m)
    rank = array_type(array).rank
    axes = as_axes(cx, axis, rank)
    parts = [symbols.lift(slice(None, None, -1 if k in axes else None)) for k in range(rank)]
    return indexing.get(cx, array, tuple_of(parts))


@rule({np.flipud: 0, np.fliplr: 1})
def _flip_along(axis: int, cx: Context, m: Value) -> Symbol:
    return _flip(cx, m, Known(axis))


@rule(sliding_window_view)
def _windows(cx: Context, x: Value, window_shape: Symbol, axis: Symbol = NONE) -> Symbol:
    ir = cx.ir
    sizes, widths = list(ir.sizes(x)), as_sizes(cx, window_shape)
    axes = as_axes(cx, axis, len(sizes))
    ir.guard(len(axes) == len(widths))
    for k, width in zip(axes, widths, strict=True):
        ir.guard(ir.both(ir.less(0, width), ir.at_most(width, sizes[k])))
        sizes[k] = ir.add(ir.subtract(sizes[k], width), 1)
    sources = [(k,) for k in (*range(len(sizes)), *axes)]
    return remap(cx, x, sources, [*sizes, *widths], writeable=False)
