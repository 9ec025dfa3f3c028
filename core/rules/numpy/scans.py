"""Functions that scan along an axis: running totals, differences, filters and Horner's rule."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from recursive.core.ir import Value
from recursive.core.ops import tensors
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import indexing, matrices, views
from recursive.core.rules.numpy.notation import Term, call, fold, loop, new, term
from recursive.core.rules.numpy.operands import as_axis, as_dtype, copy, order_of
from recursive.core.specialise.symbols import NONE, ZERO, Known

_LAST = Known(-1)
_MOST_UNROLLED = 16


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
def _accumulate(cx: Context, ufunc: Any, array: Term, /, axis: Symbol = ZERO) -> Symbol:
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
        return sum((x * kernel[k] for k, x in enumerate(shifted)), term(cx, 0)).symbol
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
    x, zero = x.astype(dtype), term(cx, 0).astype(dtype)
    if not x.sizes:
        return fold(cx, 0, count, zero, lambda k, y: y * x + p[k]).symbol
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        return functools.reduce(lambda y, k: y * x + p[k], range(count), zero).symbol
    result = call(cx, np.zeros_like, x)

    @loop(cx, 0, count)
    def _(k: Term) -> None:
        indexing.store(cx, result.value, (result * x + p[k]).value)

    return result.symbol
