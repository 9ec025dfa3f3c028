"""Sums, products, extremes, truth tests, means and spreads along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recursive.core.ir import Value
from recursive.core.ops.reductions import ALL, ANY, ARGMAX, ARGMIN, MAX, MIN, PROD, SUM, Reduction
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing, ufuncs, views
from recursive.core.rules.numpy.notation import Term, array_term, call
from recursive.core.rules.numpy.operands import as_array, as_axes, as_axis, as_dtype, dtype_of
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, ZERO, array_type

_FOLDS = (MAX, MIN, ANY, ALL, ARGMAX, ARGMIN)
_OF_UFUNC = {
    np.add: SUM,
    np.multiply: PROD,
    np.maximum: MAX,
    np.minimum: MIN,
    np.logical_or: ANY,
    np.logical_and: ALL,
}


@rule({np.sum: SUM, np.ndarray.sum: SUM, np.prod: PROD, np.ndarray.prod: PROD})
def _accumulate(
    reduction: Reduction,
    cx: Context,
    a: Value,
    axis: Symbol = NONE,
    dtype: Symbol = NONE,
    *,
    keepdims: bool = False,
) -> Value:
    axes = as_axes(cx, axis, array_type(a).rank)
    chosen = None if is_default(dtype) else as_dtype(cx, dtype)
    if chosen is not None and chosen.kind == "b":
        raise Unsupported("accumulating in `bool` has no native form")
    return ufuncs.reduce(cx, reduction, a, axes, keepdims, chosen)


@rule({it.reference: it for it in _FOLDS}, {np.amax: MAX, np.amin: MIN})
@rule({getattr(np.ndarray, it.name): it for it in _FOLDS})
def _fold(
    reduction: Reduction, cx: Context, a: Value, axis: Symbol = NONE, *, keepdims: bool = False
) -> Value:
    if reduction in (ARGMAX, ARGMIN) and not is_default(axis):
        as_axis(cx, axis, array_type(a).rank)  # a tuple is an error
    return _accumulate(reduction, cx, a, axis, keepdims=keepdims)


@rule(np.ufunc.reduce)
def _ufunc_reduce(
    cx: Context, ufunc: Any, array: Value, /, axis: Symbol = ZERO, *, keepdims: bool = False
) -> Symbol:
    if not (reduction := _OF_UFUNC.get(ufunc)):
        raise Unsupported("`reduce` of this ufunc has no native form")
    return _fold(reduction, cx, array, axis, keepdims=keepdims)


def _mean_along(cx: Context, array: Value, axes: Sequence[int], keep: bool, ddof: Size) -> Symbol:
    ir, dtype = cx.ir, dtype_of(array) if dtype_of(array).kind == "f" else np.dtype(float)
    count = ir.product([ir.sizes(array)[axis] for axis in axes])
    count = ir.checked("sub", count, ddof)
    if cx.target.is_exported:
        count = ir.maximum(count, 0)
    else:
        ir.guard(ir.less(0, count))  # NumPy warns
    return ufuncs.apply(
        cx, np.divide, ufuncs.reduce(cx, SUM, array, axes, keep, dtype), as_symbol(count)
    )


@rule(np.mean, np.ndarray.mean)
def _mean(cx: Context, a: Value, axis: Symbol = NONE, *, keepdims: bool = False) -> Symbol:
    return _mean_along(cx, a, as_axes(cx, axis, array_type(a).rank), keepdims, 0)


@rule(np.var, np.ndarray.var)
def _var(
    cx: Context, a: Value, axis: Symbol = NONE, *, ddof: Size = 0, keepdims: bool = False
) -> Symbol:
    axes = as_axes(cx, axis, array_type(a).rank)
    deviations = ufuncs.apply(cx, np.subtract, a, _mean_along(cx, a, axes, True, 0))
    squares = as_array(cx, ufuncs.apply(cx, np.square, deviations))
    return _mean_along(cx, squares, axes, keepdims, ddof)


@rule(np.std, np.ndarray.std)
def _std(
    cx: Context, a: Value, axis: Symbol = NONE, *, ddof: Size = 0, keepdims: bool = False
) -> Symbol:
    return ufuncs.apply(cx, np.sqrt, _var(cx, a, axis, ddof=ddof, keepdims=keepdims))


@rule(np.ptp)
def _ptp(cx: Context, a: Symbol, axis: Symbol = NONE, *, keepdims: bool = False) -> Symbol:
    high, low = (call(cx, extreme, a, axis, keepdims=keepdims) for extreme in (np.max, np.min))
    return (high - low).symbol


@rule(np.average)
def _average(
    cx: Context, a: Term, axis: Symbol = NONE, weights: Symbol = NONE, *, keepdims: bool = False
) -> Symbol:
    if is_default(weights):
        mean = call(cx, np.mean, a, axis, keepdims=keepdims)
        cx.ir.guard(cx.ir.less(0, cx.ir.product(mean.sizes)))  # NumPy divides by this
        return mean.symbol
    shares, rank = array_term(cx, weights), len(a.sizes)
    if len(shares.sizes) == rank:
        covered = list(range(rank))
    elif len(shares.sizes) == 1 and indexing.is_integer(axis):
        covered = [as_axis(cx, axis, rank)]
    else:
        raise WrongForm("weights are native for each element, or along one axis")
    cx.ir.same_sizes(shares.sizes, [a.sizes[k] for k in covered])
    dtype = np.result_type(a.dtype, shares.dtype, "f4" if a.dtype.kind == "f" else "f8")
    spread = views.insert_axes(cx, shares.value, [k for k in range(rank) if k not in covered])
    shares = Term(cx, spread).astype(dtype)
    total = call(cx, np.sum, shares, axis, keepdims=keepdims)
    total.differs(0).guard()
    return (call(cx, np.sum, a.astype(dtype) * shares, axis, keepdims=keepdims) / total).symbol


@rule(np.cov)
def _cov(
    cx: Context, m: Term, *, rowvar: bool = True, bias: bool = False, ddof: Symbol = NONE
) -> Symbol:
    data = m.astype(np.float64)
    if len(data.sizes) != 2 or 1 in data.sizes:
        raise WrongForm("`cov` is native for a matrix of several variables")
    data = data if rowvar else call(cx, np.transpose, data)
    lost = int(not bias) if is_default(ddof) else as_index(cx, ddof)
    freedom = cx.ir.checked("sub", data.sizes[1], lost)
    cx.ir.guard(cx.ir.both(cx.ir.less(1, cx.ir.minimum(*data.sizes)), cx.ir.less(0, freedom)))
    centred = data - call(cx, np.mean, data, 1, keepdims=True)
    return (call(cx, np.matmul, centred, call(cx, np.transpose, centred)) / freedom).symbol


@rule(np.nansum)
def _nansum(cx: Context, a: Term, axis: Symbol = NONE, *, keepdims: bool = False) -> Symbol:
    if a.dtype.kind == "f":
        a = a.equals(a).select(a, 0)
    return call(cx, np.sum, a, axis, keepdims=keepdims).symbol
