"""Reductions and scans along axes: sums, extremes, statistics, running totals and filters."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import tensors
from recursive.core.ops.reductions import ALL, ANY, ARGMAX, ARGMIN, MAX, MIN, PROD, SUM, Reduction
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing, matrices, operands, ufuncs, views
from recursive.core.rules.numpy.operands import as_axes, as_axis, as_dtype, copy, dtype_of, order_of
from recursive.core.rules.numpy.terms import Term, array_term, call, fold, loop, new
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, ZERO, Known, array_type

_FOLDS = (MAX, MIN, ANY, ALL, ARGMAX, ARGMIN)
_OF_UFUNC = {it.combine: it for it in (SUM, PROD, *_FOLDS) if it.combine}
_LAST = Known(-1)
_MOST_UNROLLED = 16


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


# Statistics


def _mean_along(cx: Context, array: Value, axes: Sequence[int], keep: bool, ddof: Size) -> Symbol:
    ir, dtype = cx.ir, dtype_of(array) if dtype_of(array).kind == "f" else np.dtype(float)
    count = ir.product([ir.sizes(array)[axis] for axis in axes])
    count = ir.checked("sub", count, ddof)
    if cx.target.is_exported:
        count = ir.maximum(count, 0)
    else:
        ir.guard(ir.less(0, count))  # NumPy warns
    return (Term(cx, ufuncs.reduce(cx, SUM, array, axes, keep, dtype)) / count).symbol


@rule(np.mean, np.ndarray.mean)
def _mean(cx: Context, a: Value, axis: Symbol = NONE, *, keepdims: bool = False) -> Symbol:
    return _mean_along(cx, a, as_axes(cx, axis, array_type(a).rank), keepdims, 0)


@rule(np.var, np.ndarray.var)
def _var(
    cx: Context, a: Value, axis: Symbol = NONE, *, ddof: Size = 0, keepdims: bool = False
) -> Symbol:
    axes = as_axes(cx, axis, array_type(a).rank)
    deviations = ufuncs.apply(cx, np.subtract, a, _mean_along(cx, a, axes, True, 0))
    squares = operands.as_array(cx, ufuncs.apply(cx, np.square, deviations))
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
        a = Term(cx, operands.as_operand(cx, a.symbol))
        a = a.equals(a).select(a, 0)
    return call(cx, np.sum, a, axis, keepdims=keepdims).symbol


# Scans


@rule({np.cumsum: np.add, np.ndarray.cumsum: np.add})
@rule({np.cumprod: np.multiply, np.ndarray.cumprod: np.multiply})
def _running(
    ufunc: np.ufunc, cx: Context, a: Value, axis: Symbol = NONE, dtype: Symbol = NONE
) -> Symbol:
    source, along = views.along(cx, a, axis)
    array = Term(cx, source)
    wide = as_dtype(cx, dtype, ufunc.accumulate(np.ones(1, array.dtype)).dtype)
    order, inputs = order_of(lambda x: x.cumsum(along), array.value), [array.astype(wide).value]
    if ufunc is np.add:
        return cx.ir.new_array(tensors.CUMSUM, inputs, wide, array.sizes, order, axis=along)
    op = tensors.ACCUMULATE
    return cx.ir.new_array(op, inputs, wide, array.sizes, order, axis=along, combine=ufunc)


@rule(np.ufunc.accumulate)
def _ufunc_accumulate(cx: Context, ufunc: Any, array: Term, /, axis: Symbol = ZERO) -> Symbol:
    if ufunc not in (np.add, np.multiply, np.maximum, np.minimum) or is_default(axis):
        raise Unsupported("this use of `ufunc.accumulate` has no native form")
    cx.ir.guard(bool(array.sizes))
    return _running(ufunc, cx, array.value, axis)


@rule(np.diff)
def _diff(cx: Context, a: Term, n: Any = 1, axis: Symbol = _LAST) -> Symbol:
    ir = cx.ir
    if type(n) is not int or not 0 < n <= _MOST_UNROLLED:
        raise Unsupported(f"a difference of order {n!r} has no native form")
    along = as_axis(cx, axis, len(a.sizes))
    for _ in range(n):
        count = ir.maximum(ir.subtract(a.sizes[along], 1), 0)
        later = indexing.narrow(cx, a.value, along, ir.minimum(count, 1), count)
        earlier = indexing.narrow(cx, a.value, along, 0, count)
        ufunc = np.not_equal if a.dtype.kind == "b" else np.subtract
        a = Term(cx, later).apply(ufunc, earlier)
    return a.symbol


def _vectors(signal: Term, kernel: Term) -> tuple[Term, Term]:
    dtype = np.result_type(signal.dtype, kernel.dtype)
    if not len(signal.sizes) == len(kernel.sizes) == 1 or dtype.kind == "b":
        raise WrongForm("only vectors of numbers are correlated natively")
    return signal.astype(dtype), kernel.astype(dtype)


def _slide(cx: Context, signal: Term, kernel: Term, mode: Any, is_flipped: bool = False) -> Symbol:
    ir, (length,), (width,) = cx.ir, signal.sizes, kernel.sizes
    fits = ir.at_most(width, length)
    if mode not in ("full", "same", "valid") or (fits is False and not cx.target.is_exported):
        raise Unsupported(f"this correlation, with mode {mode!r}, has no native form")
    if not cx.target.is_exported:  # NumPy would swap the two, and has less to add
        ir.guard(fits)
        fits = True
    shorter = ir.select(fits, width, length)
    ir.guard(ir.less(0, shorter))
    if mode != "valid" or fits is not True:
        kernel.apply(np.isfinite).guard()  # it is about to meet zeros that NumPy never adds
        overhang = ir.subtract(shorter, 1)
        # How much the mode leaves out of the full result: at its start, and in all.
        middle = ir.divide(overhang if is_flipped else ir.select(fits, overhang, shorter), 2)
        cuts: dict[str, tuple[Size, Size]] = {
            "full": (0, 0),
            "same": (middle, overhang),
            "valid": (overhang, ir.multiply(overhang, 2)),
        }
        (skipped, lost), margin = cuts[mode], ir.subtract(width, 1)
        padded = new(
            cx, [ir.subtract(ir.add(length, ir.multiply(margin, 2)), lost)], signal.dtype, 0
        )
        place = indexing.narrow(cx, padded.value, 0, ir.subtract(margin, skipped), length)
        indexing.store(cx, place, signal.value)
        signal = padded
    count = ir.add(ir.subtract(signal.sizes[0], width), 1)
    if isinstance(width, int) and width <= _MOST_UNROLLED:
        shifted = (Term(cx, indexing.narrow(cx, signal.value, 0, k, count)) for k in range(width))
        return sum((x * kernel[k] for k, x in enumerate(shifted)), Term(cx, 0)).symbol
    windows = views.remap(cx, signal.value, [(0,), (0,)], [count, width])
    return matrices.matmul(cx, windows, kernel.value)


@rule(np.correlate)
def _correlate(cx: Context, a: Term, v: Term, mode: Any = "valid") -> Symbol:
    return _slide(cx, *_vectors(a, v), mode)


@rule(np.convolve)
def _convolve(cx: Context, a: Term, v: Term, mode: Any = "full") -> Symbol:
    signal, kernel = _vectors(a, v)
    if cx.ir.less(signal.sizes[0], kernel.sizes[0]) is True:
        signal, kernel = kernel, signal
    return _slide(cx, signal, Term(cx, copy(cx, call(cx, np.flip, kernel).value)), mode, True)


@rule(np.polyval)
def _polyval(cx: Context, p: Term, x: Term) -> Symbol:
    if len(p.sizes) != 1:
        raise WrongForm("`polyval` is native for a vector of coefficients")
    (count,), dtype = p.sizes, np.result_type(p.dtype, x.dtype)
    if isinstance(count, int):
        cx.ir.guard(count > 0)
    x, zero = x.astype(dtype), Term(cx, 0).astype(dtype)
    if not x.sizes:
        return fold(cx, 0, count, zero, lambda k, y: y * x + p[k]).symbol
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        return functools.reduce(lambda y, k: y * x + p[k], range(count), zero).symbol
    result = call(cx, np.zeros_like, x)

    @loop(cx, 0, count)
    def _(k: Term) -> None:
        indexing.store(cx, result.value, (result * x + p[k]).value)

    return result.symbol
