"""Sums, products, extremes and truth tests along axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from recursive.annotations.types import DType, Scalar
from recursive.core.ir import Attributes, Value
from recursive.core.ops import arrays
from recursive.core.ops.reductions import ALL, ANY, ARGMAX, ARGMIN, MAX, MIN, PROD, SUM, Reduction
from recursive.core.rules.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_flag,
    as_operand,
    cast,
    dtype_of,
    guard_has_elements,
    order_of,
)
from recursive.core.rules.registry import is_default, rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import FALSE, NONE, ZERO, Symbol, array_type, is_array

_OF_UFUNC = {
    np.add: SUM,
    np.multiply: PROD,
    np.maximum: MAX,
    np.minimum: MIN,
    np.logical_or: ANY,
    np.logical_and: ALL,
}


def reduce(
    cx: Context,
    reduction: Reduction,
    array: Value,
    axes: Sequence[int],
    keepdims: bool = False,
    dtype: DType | None = None,
) -> Value:
    ir, sizes, axes = cx.ir, cx.ir.sizes(array), tuple(sorted(axes))
    if dtype is None:
        dtype = reduction.reference(np.ones(1, dtype_of(array))).dtype
    gives_position = reduction in (ARGMAX, ARGMIN)
    if not sizes:
        return cast(cx, ZERO if gives_position else as_operand(cx, array), dtype)
    if not axes:
        raise Unsupported("a reduction over no axes has no native form")
    if reduction.needs_elements:
        for axis in axes:
            ir.guard(ir.less(0, sizes[axis]))
    source = array if gives_position else cast(cx, array, dtype)
    attrs: Attributes = {"reduction": reduction, "axes": axes, "keepdims": keepdims}
    kept = [1 if k in axes else size for k, size in enumerate(sizes) if keepdims or k not in axes]
    if not kept:
        return ir.emit(arrays.REDUCE, [source], Scalar(dtype.type), **attrs)
    order = None if gives_position else order_of(lambda x: x.sum(axes, keepdims=keepdims), array)
    if order:
        guard_has_elements(cx, array)
    elif sum(size != 1 for size in kept) > 1:
        guard_has_elements(cx, array, axes)
    return ir.new_array(arrays.REDUCE, [source], dtype, kept, order, **attrs)


def reduce_all(cx: Context, reduction: Reduction, operand: Symbol) -> Symbol:
    if not is_array(operand):
        return operand
    return reduce(cx, reduction, operand, range(array_type(operand).rank))


def _accumulate(
    reduction: Reduction,
    cx: Context,
    a: Symbol,
    axis: Symbol = NONE,
    dtype: Symbol = NONE,
    *,
    keepdims: Symbol = FALSE,
) -> Value:
    array = as_array(cx, a)
    axes, keep = as_axes(cx, axis, array_type(array).rank), as_flag(cx, keepdims, "keepdims")
    chosen = None if is_default(dtype) else as_dtype(cx, dtype)
    if chosen is not None and chosen.kind == "b":
        raise Unsupported("accumulating in `bool` has no native form")
    return reduce(cx, reduction, array, axes, keep, chosen)


def _fold(
    reduction: Reduction, cx: Context, a: Symbol, axis: Symbol = NONE, *, keepdims: Symbol = FALSE
) -> Value:
    if reduction in (ARGMAX, ARGMIN) and not is_default(axis):
        as_axis(cx, axis, array_type(as_array(cx, a)).rank)  # a tuple is an error
    return _accumulate(reduction, cx, a, axis, keepdims=keepdims)


for _reduction in (SUM, PROD, MAX, MIN, ANY, ALL, ARGMAX, ARGMIN):
    rule(_reduction.reference, getattr(np.ndarray, _reduction.name))(
        functools.partial(_accumulate if _reduction in (SUM, PROD) else _fold, _reduction)
    )
rule(np.amax)(functools.partial(_fold, MAX))
rule(np.amin)(functools.partial(_fold, MIN))


@rule(np.ufunc.reduce)
def _ufunc_reduce(
    cx: Context, ufunc: Symbol, array: Symbol, /, axis: Symbol = ZERO, *, keepdims: Symbol = FALSE
) -> Symbol:
    if not (reduction := _OF_UFUNC.get(cx.constant(ufunc, "the ufunc"))):
        raise Unsupported("`reduce` of this ufunc has no native form")
    return _fold(reduction, cx, array, axis, keepdims=keepdims)
