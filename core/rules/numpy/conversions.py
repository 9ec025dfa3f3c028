"""Conversions between arrays, scalars and lists, and between dtypes and memory orders."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from recursive.annotations.join import members
from recursive.annotations.layout import Layout
from recursive.annotations.types import FLOAT, INT, DType, Scalar
from recursive.annotations.values import NUMPY_SCALARS
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import tensors
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing, operands, ufuncs, views
from recursive.core.rules.numpy.creation import int_range, order_like
from recursive.core.rules.numpy.operands import as_array, as_operand, cast, copy, dtype_of, sizes_of
from recursive.core.rules.numpy.terms import Term, call
from recursive.core.specialise import iteration, sequences, symbols
from recursive.core.specialise.loading import Trust
from recursive.core.specialise.symbols import FALSE, NONE, TRUE, ZERO, Known, array_type, is_array
from recursive.core.support.remedies import Remedy


@rule(np.ndarray.copy)
def _copy_method(cx: Context, a: Value, /, order: Any = "C") -> Symbol:
    return copy(cx, a, None, order_like(a, "C" if order is None else order))


@rule(np.ndarray.astype)
def _astype(cx: Context, a: Symbol, /, dtype: Symbol, *, copy: bool = True) -> Symbol:
    wanted = operands.as_dtype(cx, dtype, float)
    if not is_array(a):
        return cast(cx, a, wanted)
    return _array(cx, a, Known(wanted), copy=copy or None)


@rule(np.copy)
def _copy(cx: Context, a: Symbol, order: Any = "K") -> Symbol:
    return _array(cx, a, order=order)


@rule(np.asarray)
def _plain_array(cx: Context, a: Symbol, dtype: Symbol = NONE, order: Any = "K") -> Symbol:
    """An instance of a subclass, such as `Parameter`, is viewed once, in the prologue."""
    if isinstance(a, Value) and a.node and a.node.parent is cx.ir.prologue:
        examples = cx.loader.examples.get(a, ())
        if len(examples) == 1 and issubclass(type(examples[0]), np.ndarray):
            with cx.ir.at_entry():
                view = cx.ir.call_builtin(np.asarray, a)
                path = cx.loader.sources[a], np.asarray
                a = cx.loader.adopt(view, np.asarray(examples[0]), path, Trust.NEVER)
    return _asarray(cx, a, dtype, order)


@rule(np.asanyarray)
def _asarray(cx: Context, a: Symbol, dtype: Symbol = NONE, order: Any = "K") -> Symbol:
    return _array(cx, a, dtype, copy=None, order=order)


@rule(np.ascontiguousarray)
def _ascontiguousarray(cx: Context, a: Symbol, dtype: Symbol = NONE) -> Symbol:
    array = views.with_rank(cx, as_array(cx, _asarray(cx, a, dtype)), 1)
    return views.contiguous(cx, array)


@rule(np.array)
def _array(
    cx: Context,
    object: Symbol,
    dtype: Symbol = NONE,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Symbol:
    """`subok` makes no difference, since no subclass gets this far."""
    wanted = None if is_default(dtype) else operands.as_dtype(cx, dtype)
    if copy not in (True, None):
        raise Unsupported("`copy=False` has no native form")
    if order not in ("K", None):
        plain = as_array(cx, _array(cx, object, dtype, copy=None, ndmin=ndmin))
        return _in_named_order(cx, plain, order, may_stay=copy is None)
    if sequences.is_deque(object):
        result = _from_list_in_memory(cx, sequences.deque_as_list(cx, object), wanted)
    elif symbols.is_built(object, range):
        result = as_array(cx, int_range(cx, *object.parts, dtype=dtype))
        cx.ir.guard(cx.ir.less(0, cx.ir.sizes(result)[0]))  # else it is of floats
    elif not is_array(object):
        result = _from_nested(cx, object, wanted)
    elif copy is None and (wanted is None or wanted == dtype_of(object)):
        result = object
    else:
        result = operands.copy(cx, object, wanted, operands.order_of(np.array, object))
    return views.with_rank(cx, result, ndmin)


def _in_named_order(cx: Context, array: Value, order: object, may_stay: bool) -> Value:
    type, axes = array_type(array), order_like(array, order)
    if may_stay and type.layout == Layout.dense(type.shape, axes):
        return array
    if may_stay and type.layout.may_be_dense(type.shape, axes):
        raise Unsupported("whether this array is copied depends on its sizes and strides")
    return copy(cx, array, None, axes)


def _from_nested(cx: Context, nested: Symbol, dtype: DType | None) -> Value:
    if (isinstance(nested, Value) and sequences.is_sequence(nested)) or _is_long(cx, nested):
        return _from_list_in_memory(cx, nested, dtype)
    leaves: dict[tuple[int, ...], Symbol] = {}
    sizes = _collect(cx, nested, (), leaves, dtype)
    if dtype is None:
        dtype = operands.machine_dtype(
            np.result_type(*map(dtype_of, leaves.values())) if leaves else float
        )
    result = operands.empty(cx, sizes, dtype)
    for position, leaf in leaves.items():
        _put(cx, result, position, leaf)
    return result


def _is_long(cx: Context, nested: Symbol) -> bool:
    found = sequences.is_sequence(nested) and sequences.window(cx, nested)
    return bool(found) and len(found[1]) > sequences.MAX_UNROLLED  # type: ignore[index]


def _put(cx: Context, array: Value, position: Sequence[Size], leaf: Symbol) -> None:
    value = operands.cast_for_storing(cx, as_operand(cx, leaf), array_type(array).dtype)
    indexing.write(cx, array, 0, position, value)


def _collect(
    cx: Context,
    nested: Symbol,
    position: tuple[int, ...],
    leaves: dict[tuple[int, ...], Symbol],
    dtype: DType | None,
) -> Sequence[Size]:
    """Gather the numbers and arrays in nested sequences, and give the shape that they form."""
    if isinstance(nested := cx.member(nested), Value) and sequences.is_sequence(nested):
        nested = _from_list_in_memory(cx, nested, dtype)
    if not sequences.is_sequence(nested):
        operands.type_of_operand(nested)
        leaves[position] = nested
        return sizes_of(cx, nested)
    items = sequences.items(cx, nested)
    shapes = [_collect(cx, item, (*position, i), leaves, dtype) for i, item in enumerate(items)]
    cx.ir.guard(len(set(map(len, shapes))) <= 1)
    inner = [functools.reduce(cx.ir.same_size, sizes) for sizes in zip(*shapes, strict=True)]
    return [len(items), *inner]


def _from_list_in_memory(cx: Context, items: Symbol, dtype: DType | None) -> Value:
    """An empty list gives a vector of floats. An export goes on if a full one would too."""
    if not cx.target.is_exported:
        return _from_full_list(cx, items, dtype)
    found: list[Value] = []

    def full() -> Sequence[Symbol]:
        found.append(_from_full_list(cx, items, dtype))
        return found

    def hollow() -> Sequence[Symbol]:
        wanted = np.dtype(dtype)
        cx.ir.guard(all(dtype_of(x) == wanted and len(sizes_of(cx, x)) == 1 for x in found))
        return [operands.empty(cx, [0], wanted)]

    (array,) = cx.flow.branch(cx.ir.less(0, sequences.length(cx, items)), full, hollow)
    return cx.ir.value(array)


def _from_full_list(cx: Context, items: Symbol, dtype: DType | None) -> Value:
    ir, length = cx.ir, sequences.length(cx, items)
    ir.guard(ir.less(0, length))
    first = sequences.item(cx, items, ir.value(ZERO))
    types: Sequence[Any] = (
        members(first.type) if isinstance(first, Value) else [symbols.scalar_type(first)]
    )
    if not all(isinstance(type, Scalar) for type in types) and not is_array(first):
        raise WrongForm("only a list of numbers or of like arrays becomes an array natively")
    if dtype is None and len({type.dtype for type in types}) > 1:
        raise Unsupported(
            "the dtype of this list depends on which numbers it holds", Remedy.ONE_TYPE
        )
    inner, is_uniform = sizes_of(cx, first), len(types) == 1 and dtype is None
    if is_uniform and isinstance(items, Value) and cx.target.takes(tensors.JOIN_ITEMS):
        return ir.new_array(tensors.JOIN_ITEMS, [items], types[0].dtype, [length, *inner], axis=0)
    result = operands.empty(cx, [length, *inner], types[0].dtype if dtype is None else dtype)

    def put(index: Size) -> None:
        item = sequences.item(cx, items, index)

        def store() -> Sequence[Symbol]:
            ir.same_sizes(sizes_of(cx, cx.member(item)), inner)
            _put(cx, result, [index], item)
            return []

        cx.for_each_member([item], store)

    iteration.count(cx, length, put)
    return result


@rule({cls: cls for cls in NUMPY_SCALARS})
def _scalar(cls: type, cx: Context, value: Symbol, /) -> Symbol:
    if is_array(value) and array_type(value).rank:
        return _array(cx, value, Known(cls), copy=None)
    return operands.cast_for_storing(cx, as_operand(cx, value), np.dtype(cls))


@rule(np.copyto)
def _copyto(cx: Context, dst: Symbol, src: Symbol) -> None:
    cx.ir.guard(is_array(dst))
    target, value = as_array(cx, dst), as_operand(cx, src)
    if symbols.scalar_type(value) in (INT, FLOAT):
        example = 0 if symbols.scalar_type(value) == INT else 0.0
        cx.ir.guard(bool(np.result_type(dtype_of(target), example) == dtype_of(target)))
        indexing.fill(cx, target, value)
    elif is_array(value) and array_type(value).rank > array_type(target).rank:
        raise Unsupported("copying from an array of higher rank has no native form")
    else:
        ufuncs.store_result(cx, value, target)


@rule(np.ndarray.tolist)
def _tolist(cx: Context, a: Symbol, /) -> Symbol:
    array = Term(cx, a)
    if not array.sizes:
        return array.item()
    shape = array_type(array.value).shape
    if math.prod(size or math.inf for size in shape) > sequences.MAX_UNROLLED:
        raise WrongForm("`tolist` is native for a small array of known shape")
    rows = (indexing.row(cx, array.value, k) for k in range(shape[0] or 0))
    return sequences.new_list(cx, [_tolist(cx, row) for row in rows])


@rule({np.isrealobj: TRUE, np.iscomplexobj: FALSE})
def _is_real(answer: Symbol, cx: Context, x: Symbol) -> Symbol:
    as_operand(cx, x)
    return answer


@rule(np.result_type)
def _result_type(cx: Context, *given: Symbol) -> Symbol:
    def example(x: Symbol) -> object:
        if type := symbols.scalar_type(x):
            return type.cls(0)
        return dtype_of(x) if is_array(x) else cx.constant(x, "the dtype")

    with cx.ir.exiting_on(TypeError, ValueError):
        return Known(np.result_type(*map(example, given)))  # type: ignore[arg-type]


@rule(np.generic.copy, np.generic.conj, np.generic.conjugate, np.generic.squeeze, np.generic.T)
def _itself(cx: Context, number: Symbol, /) -> Symbol:
    type = operands.type_of_operand(number)
    if not isinstance(type, Scalar) or type.is_python or type.dtype.kind == "b":
        raise Unsupported(f"this method of `{type}` has no native form")
    return number


@rule(np.generic.flatten, np.generic.ravel)
def _as_vector(cx: Context, number: Symbol, /) -> Symbol:
    return call(cx, np.atleast_1d, _itself(cx, number)).symbol


@rule(np.generic.reshape)
def _reshape_number(cx: Context, number: Symbol, /, *shape: Symbol) -> Symbol:
    result = call(cx, np.ndarray.reshape, _as_vector(cx, number), *shape)
    return result.symbol if result.sizes else number
