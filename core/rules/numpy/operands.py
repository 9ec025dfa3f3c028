"""Conversions between symbols, numbers and arrays, as NumPy makes them."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from recursive.annotations.layout import Layout
from recursive.annotations.types import BOOL, FLOAT, INT, Array, DType, Scalar
from recursive.annotations.values import INT_RANGE, is_machine_dtype
from recursive.core.ir import Attributes, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, elementwise, scalar_rules
from recursive.core.ops.reductions import ALL
from recursive.core.rules import Context, Size, Symbol, Unsupported
from recursive.core.specialise import calls, sequences, symbols
from recursive.core.specialise.builder import Condition, as_symbol, known_sizes
from recursive.core.specialise.examples import probe
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import Known, array_type, class_of, is_array, scalar_type
from recursive.core.support.remedies import Remedy

EXACT_IN_FLOAT = 2**53
"""Every int up to this size is a float too."""


def is_numeric(symbol: Symbol) -> bool:
    return is_array(symbol) or scalar_type(symbol) is not None


def type_of_operand(operand: Symbol) -> Array | Scalar:
    found = array_type(operand) if is_array(operand) else scalar_type(operand)
    if not found:
        raise symbols.no_native_form("computing with", operand)
    return found


def dtype_of(operand: Symbol) -> DType:
    return type_of_operand(operand).dtype


def sizes_of(cx: Context, operand: Symbol) -> tuple[Size, ...]:
    return cx.ir.sizes(operand) if is_array(operand) else ()


def machine_dtype(dtype: Any) -> DType:
    try:
        found: DType = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError) as error:
        raise Unsupported(str(error)) from None
    if not is_machine_dtype(found):
        raise Unsupported(f"dtype {found} has no native form", Remedy.about(found.type))
    return found


def as_dtype(cx: Context, symbol: Symbol, default: Any = None) -> DType:
    chosen = cx.constant(symbol, "the dtype")
    return machine_dtype(default if chosen is None else chosen)


def as_flag(cx: Context, symbol: Symbol, role: str) -> bool:
    return bool(as_constant_int(cx, symbol, role))


def as_constant_int(cx: Context, symbol: Symbol, role: str) -> int:
    if not isinstance(value := cx.constant(symbol, f"`{role}`"), int | np.integer):
        raise symbols.no_native_form(symbol, f"as `{role}`")
    return int(value)


def as_sizes(cx: Context, shape: Symbol) -> list[Size]:
    parts = sequences.items(cx, shape) if sequences.is_sequence(shape) else [shape]
    cx.ir.guard(all(scalar_type(cx.member(part)) != BOOL for part in parts))
    return [as_index(cx, part) for part in parts]


def as_axis(cx: Context, symbol: Symbol, rank: int) -> int:
    return _axis(cx, cx.constant(symbol, "the axis"), rank)


def as_axes(cx: Context, symbol: Symbol, rank: int) -> tuple[int, ...]:
    """None stands for them all."""
    given = cx.constant(symbol, "the axis")
    listed = range(rank) if given is None else given if isinstance(given, tuple) else [given]
    axes = tuple(_axis(cx, axis, rank) for axis in listed)
    cx.ir.guard(len(set(axes)) == len(axes))
    return axes


def _axis(cx: Context, axis: Any, rank: int) -> int:
    is_integer = isinstance(axis, int | np.integer) and not isinstance(axis, bool)
    cx.ir.guard(bool(is_integer and -rank <= axis < rank))
    return int(axis) % rank


def as_array(cx: Context, symbol: Symbol) -> Value:
    """`np.asarray`"""
    if is_array(symbol := cx.member(symbol)):
        return symbol
    array = calls.call(cx, Known(np.array), [symbol])
    assert is_array(array)
    return array


def as_operand(cx: Context, symbol: Symbol) -> Symbol:
    """A scalar, or an array of rank 1 or more."""
    symbol = cx.member(symbol)
    if sequences.is_sequence(symbol) or class_of(symbol) in (range, deque):
        symbol = as_array(cx, symbol)
    type = type_of_operand(symbol)
    if isinstance(type, Array) and type.rank == 0:
        return cx.ir.emit(arrays.ELEMENT, [cx.ir.value(symbol)], Scalar(type.dtype.type))
    return symbol


def cast(cx: Context, operand: Symbol, dtype: DType) -> Value:
    """An operand in the dtype that a ufunc computes in. A Python int must fit."""
    ir, type, target = cx.ir, type_of_operand(operand), Scalar(dtype.type)
    if isinstance(operand, Known):
        if type == INT and dtype.kind in "iu":
            ir.guard(np.iinfo(dtype).min <= operand.value <= np.iinfo(dtype).max)
        with np.errstate(all="ignore"):
            return ir.value(Known(np.asarray(operand.value).astype(dtype)[()]))
    value = ir.value(operand)
    _guard_castable(cx, value, dtype)
    if isinstance(type, Array):
        if type.dtype == dtype:
            return value
        return ir.new_array(elementwise.CAST, [value], dtype, ir.sizes(value), type.full_order)
    if type == INT and dtype.kind in "iu":
        _guard_range(cx, value, dtype)
    elif type == INT and dtype.kind == "f":
        value = ir.cast(value, FLOAT)
    return ir.cast(value, target)


def _guard_castable(cx: Context, value: Value, dtype: DType) -> None:
    """Leave to NumPy the floats that `dtype` cannot hold, unless it treats them as we do."""
    ir, source = cx.ir, dtype_of(value)
    if source.kind != "f" or dtype.kind not in "iu" or not cx.target.defers_to_numpy:
        return
    if scalar_rules.casts_like_numpy(source, dtype):
        return
    limits, sizes = np.iinfo(dtype), sizes_of(cx, value)
    for op, bound in (elementwise.GREATER, limits.min - 1), (elementwise.LESS, limits.max + 1):
        inputs = [value, ir.value(Known(source.type(bound)))]
        if not sizes:
            ir.guard(ir.emit(op, inputs, BOOL))
            continue
        fits = ir.new_array(op, inputs, BOOL.dtype, sizes, array_type(value).full_order)
        axes = tuple(range(len(sizes)))
        ir.guard(ir.emit(arrays.REDUCE, [fits], BOOL, reduction=ALL, axes=axes, keepdims=False))


def cast_for_storing(cx: Context, operand: Symbol, dtype: DType) -> Value:
    """An operand that is assigned into an array, where a scalar that does not fit may raise."""
    type = type_of_operand(operand)
    if isinstance(type, Scalar) and dtype.kind in "iu" and not np.can_cast(type.dtype, dtype):
        is_float = type.dtype.kind == "f"
        operand = as_symbol(
            truncate(cx, cx.ir.value(operand)) if is_float else as_index(cx, operand)
        )
    return cast(cx, operand, dtype)


def truncate(cx: Context, number: Value) -> Value:
    """`int(number)` of a float."""
    ir, wide = cx.ir, cx.ir.cast(number, FLOAT)
    size = ir.emit(elementwise.ABSOLUTE, [wide], FLOAT)
    ir.guard(ir.emit(elementwise.LESS, [size, ir.value(Known(2.0**63))], BOOL))
    return ir.cast(wide, INT)


def _guard_range(cx: Context, value: Value, dtype: DType) -> None:
    ir, limits = cx.ir, np.iinfo(dtype)
    if limits.min > INT_RANGE.start:
        ir.guard(ir.at_most(int(limits.min), value))
    if limits.max < INT_RANGE.stop - 1:
        ir.guard(ir.at_most(value, int(limits.max)))


def broadcast(
    cx: Context, *shapes: Sequence[Size], is_elementwise: bool = False
) -> tuple[Size, ...]:
    """A size that turns out to be 1 only at run time takes a side exit.

    For an element-wise op, some targets can stretch it instead.
    """
    ir, result = cx.ir, []

    def stretch(a: Size, b: Size) -> Size:
        size = a if isinstance(a, int) or a is b else b
        if not isinstance(size, int) and a is not b:
            size = ir.select(ir.equal(a, 1), b, a)
        for given in (a, b):
            _guard_stretches(cx, given, size)
        return size

    meet = stretch if is_elementwise and cx.target.broadcasts_at_run_time else ir.same_size
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        result.append(functools.reduce(meet, sizes) if sizes else 1)
    return tuple(result)


def _guard_stretches(cx: Context, size: Size, wanted: Size) -> None:
    if size is not wanted:
        cx.ir.guard(cx.ir.equal(cx.ir.select(cx.ir.equal(size, 1), wanted, size), wanted))


def guard_fits(
    cx: Context, sizes: Sequence[Size], target: Sequence[Size], is_stored: bool = False
) -> None:
    """That `sizes` broadcasts to `target`."""
    cx.ir.guard(len(sizes) <= len(target))
    for size, wanted in zip(reversed(sizes), reversed(target), strict=False):
        if size != 1 and cx.target.broadcasts_at_run_time and is_stored:
            _guard_stretches(cx, size, wanted)
        elif size != 1:
            cx.ir.same_size(size, wanted)


def named_order(letter: object, rank: int) -> Sequence[int]:
    if letter not in ("C", "F"):
        raise Unsupported(f"order {letter!r} has no native form")
    return range(rank)[:: 1 if letter == "C" else -1]


def order_of(function: Callable[..., Any], *operands: Symbol) -> tuple[int, ...] | None:
    """The memory order of `function(*operands)`, found by asking NumPy. None means C order."""
    types = [type_of_operand(operand) for operand in operands]
    if all(isinstance(type, Scalar) or _runs_forwards(type) for type in types):
        return None
    with np.errstate(all="ignore"):
        return memory_order(np.asarray(function(*map(probe, types))))


def has_one_element(cx: Context, array: Value) -> Condition:
    if any(size not in (1, None) for size in array_type(array).shape):
        return False
    return cx.ir.equal(cx.ir.product(cx.ir.sizes(array)), 1)


def guard_has_elements(cx: Context, array: Value, axes: Sequence[int] | None = None) -> None:
    """For where NumPy gives an empty array's result another layout. Only Python could tell."""
    if not cx.target.defers_to_numpy:
        return
    sizes = [size for k, size in enumerate(cx.ir.sizes(array)) if axes is None or k in axes]
    if 0 in sizes:
        raise Unsupported(
            "the layout of this result depends on strides, as its source is empty",
            Remedy.CONTIGUOUS,
        )
    for size in sizes:
        cx.ir.guard(cx.ir.less(0, size))


def _runs_forwards(type: Array) -> bool:
    return type.layout.order == Layout.dense(type.shape).order


def empty(
    cx: Context, sizes: Sequence[Size], dtype: DType, order: Sequence[int] | None = None
) -> Value:
    """`sizes` are known not to be negative."""
    return cx.ir.new_array(arrays.EMPTY, sizes, dtype, sizes, order)


def copy(
    cx: Context, array: Value, dtype: DType | None = None, order: Sequence[int] | None = None
) -> Value:
    dtype, sizes = array_type(array).dtype if dtype is None else dtype, cx.ir.sizes(array)
    if sizes:
        _guard_castable(cx, array, dtype)
        return cx.ir.new_array(elementwise.CAST, [array], dtype, sizes, order)
    result = empty(cx, (), dtype)
    cx.ir.node(arrays.SET_ELEMENT, [result, cast(cx, as_operand(cx, array), dtype)])
    return result


def view(
    cx: Context,
    op: Any,
    inputs: Sequence[Size],
    sizes: Sequence[Size],
    layout: Layout,
    writeable: bool | None = None,
    **attrs: Unpack[Attributes],
) -> Value:
    """A view of `inputs[0]`."""
    assert isinstance(inputs[0], Value)
    source = array_type(inputs[0])
    writeable = source.writeable if writeable is None else writeable
    type = Array(source.dtype, known_sizes(sizes), layout, writeable)
    return cx.ir.array(op, inputs, type, sizes, **attrs)


def in_order(cx: Context, array: Value, order: Sequence[int] | None = None) -> Value:
    """`array` if it is dense in this memory order, or else a copy that is."""
    type = array_type(array)
    return array if type.layout == Layout.dense(type.shape, order) else copy(cx, array, None, order)


def memory_order(model: Any) -> tuple[int, ...]:
    """Of what NumPy made of some probes."""
    layout = Layout.of(model.shape, model.strides, model.itemsize)
    return Array(model.dtype, model.shape, layout).full_order
