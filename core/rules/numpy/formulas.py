"""Functions that NumPy itself writes as short formulas of ufuncs and reductions."""

from __future__ import annotations

import math

import numpy as np

from recursive.annotations.types import BOOL, FLOAT, INT
from recursive.core.ops.reductions import ALL
from recursive.core.rules.numpy import indexing, ufuncs, views
from recursive.core.rules.numpy.operands import (
    as_array,
    as_axis,
    as_flag,
    as_operand,
    copy,
    dtype_of,
    order_of,
)
from recursive.core.rules.numpy.terms import Term, array_term, call, in_order
from recursive.core.rules.registry import is_default, rule
from recursive.core.specialise import sequences
from recursive.core.specialise.builder import Condition
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import (
    FALSE,
    NONE,
    ZERO,
    Known,
    Symbol,
    array_type,
    is_array,
    scalar_type,
)

_RTOL, _ATOL = Known(1e-5), Known(1e-8)
_EXACT_POWERS_OF_TEN = 22


def _as_python(x: Term) -> Symbol:
    return call(x.cx, np.ndarray.item, x).symbol


@rule(np.round, np.around, np.ndarray.round, np.generic.round)
def _round(cx: Context, a: Symbol, decimals: Symbol = ZERO) -> Symbol:
    x, places = Term(cx, as_operand(cx, a)), cx.constant(decimals, "`decimals`")
    if x.dtype.kind != "f" or type(places) is not int or abs(places) > _EXACT_POWERS_OF_TEN:
        raise Unsupported(f"rounding {x.dtype} to {places!r} places has no native form")
    x, scale = x.astype(x.dtype), 10.0 ** abs(places)
    if places == 0:
        return x.apply(np.rint).symbol
    result = (
        (x * scale).apply(np.rint) / scale if places > 0 else (x / scale).apply(np.rint) * scale
    )
    if not x.sizes:
        return result.symbol
    return in_order(cx, result.value, order_of(lambda y: y.round(places), x.symbol))


@rule(np.nan_to_num)
def _nan_to_num(
    cx: Context, x: Symbol, *, nan: Symbol = ZERO, posinf: Symbol = NONE, neginf: Symbol = NONE
) -> Symbol:
    given = Term(cx, x).astype(dtype_of(as_operand(cx, x)))
    result = given
    if given.dtype.kind == "f":
        largest = float(np.finfo(given.dtype).max)
        for is_odd, chosen, default in (
            (given.differs(given), nan, None),
            (given.equals(math.inf), posinf, largest),
            (given.equals(-math.inf), neginf, -largest),
        ):
            stand_in = Known(default) if is_default(chosen) else chosen
            if not scalar_type(stand_in):
                raise Unsupported("`nan_to_num` is native with numbers as replacements")
            result = is_odd.select(Term(cx, stand_in).astype(given.dtype), result)
    if not given.sizes:
        return result.symbol
    return copy(cx, result.value, order=order_of(np.array, given.symbol))


@rule(np.isclose)
def _isclose(
    cx: Context,
    a: Symbol,
    b: Symbol,
    rtol: Symbol = _RTOL,
    atol: Symbol = _ATOL,
    equal_nan: Symbol = FALSE,
) -> Symbol:
    x, y = Term(cx, as_operand(cx, a)), Term(cx, as_operand(cx, b))
    if not {scalar_type(rtol), scalar_type(atol)} <= {INT, FLOAT}:
        raise Unsupported("`isclose` is native with Python numbers as tolerances")
    for tolerance in (rtol, atol):
        Term(cx, tolerance).apply(np.isfinite).guard()
    is_weak = scalar_type(y.symbol) in (BOOL, INT, FLOAT)
    y = y.astype(np.result_type(y.dtype, 1.0))
    bound = abs(y) * rtol + atol
    if is_weak:  # a Python number takes on the precision of the other side
        y, bound = Term(cx, _as_python(y)), Term(cx, _as_python(bound))
    result = ((abs(x - y) <= bound) & y.apply(np.isfinite)) | x.equals(y)
    if as_flag(cx, equal_nan, "equal_nan"):
        result |= x.apply(np.isnan) & y.apply(np.isnan)
    return result.symbol


@rule(np.allclose)
def _allclose(cx: Context, *args: Symbol, **kwargs: Symbol) -> Symbol:
    return _as_python(call(cx, np.isclose, *args, **kwargs).reduce(ALL))


@rule(np.array_equal)
def _array_equal(cx: Context, a1: Symbol, a2: Symbol) -> Symbol:
    ir, x, y = cx.ir, array_term(cx, a1), array_term(cx, a2)
    if len(x.sizes) != len(y.sizes):
        return FALSE
    same_shape: Condition = True
    for left, right in zip(x.sizes, y.sizes, strict=True):
        same_shape = ir.both(same_shape, ir.equal(left, right))
    (result,) = cx.flow.branch(
        same_shape, lambda: [_as_python(x.equals(y).reduce(ALL))], lambda: [FALSE]
    )
    return result


@rule(np.ptp)
def _ptp(cx: Context, a: Symbol, axis: Symbol = NONE, *, keepdims: Symbol = FALSE) -> Symbol:
    high, low = (call(cx, extreme, a, axis, keepdims=keepdims) for extreme in (np.max, np.min))
    return (high - low).symbol


@rule(np.average)
def _average(
    cx: Context, a: Symbol, axis: Symbol = NONE, weights: Symbol = NONE, *, keepdims: Symbol = FALSE
) -> Symbol:
    array = array_term(cx, a)
    if is_default(weights):
        mean = call(cx, np.mean, array, axis, keepdims=keepdims)
        cx.ir.guard(cx.ir.less(0, cx.ir.product(mean.sizes)))  # NumPy divides by this
        return mean.symbol
    shares, rank = array_term(cx, weights), len(array.sizes)
    if len(shares.sizes) == rank:
        covered = list(range(rank))
    elif len(shares.sizes) == 1 and indexing.is_integer(axis):
        covered = [as_axis(cx, axis, rank)]
    else:
        raise Unsupported("weights are native for each element, or along one axis")
    for k, size in zip(covered, shares.sizes, strict=True):
        cx.ir.same_size(size, array.sizes[k])
    dtype = np.result_type(array.dtype, shares.dtype, "f4" if array.dtype.kind == "f" else "f8")
    spread = views.insert_axes(cx, shares.value, [k for k in range(rank) if k not in covered])
    shares = Term(cx, spread).astype(dtype)
    total = call(cx, np.sum, shares, axis, keepdims=keepdims)
    total.differs(0).guard()
    return (call(cx, np.sum, array.astype(dtype) * shares, axis, keepdims=keepdims) / total).symbol


@rule(np.copyto)
def _copyto(cx: Context, dst: Symbol, src: Symbol) -> Symbol:
    cx.ir.guard(is_array(dst))
    target, value = as_array(cx, dst), as_operand(cx, src)
    if scalar_type(value) in (INT, FLOAT):
        example = 0 if scalar_type(value) == INT else 0.0
        cx.ir.guard(bool(np.result_type(dtype_of(target), example) == dtype_of(target)))
        indexing.fill(cx, target, value)
    elif is_array(value) and array_type(value).rank > array_type(target).rank:
        raise Unsupported("copying from an array of higher rank has no native form")
    else:
        ufuncs.store_result(cx, value, target)
    return NONE


@rule(np.ndarray.tolist)
def _tolist(cx: Context, a: Symbol, /) -> Symbol:
    array = Term(cx, a)
    if not array.sizes:
        return _as_python(array)
    shape = array_type(array.value).shape
    if math.prod(size or math.inf for size in shape) > sequences.MAX_UNROLLED:
        raise Unsupported("`tolist` is native for a small array of known shape")
    rows = (indexing.row(cx, array.value, k) for k in range(shape[0] or 0))
    return sequences.new_list(cx, [_tolist(cx, row) for row in rows])
