"""Rounding, replacing NaN and infinities, and comparing whole arrays."""

from __future__ import annotations

import math
from typing import Any

from recursive.annotations.types import BOOL, FLOAT, INT
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.reductions import ALL
from recursive.core.rules import Context, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy.operands import as_operand, copy, dtype_of, in_order, order_of
from recursive.core.rules.numpy.terms import Term, call
from recursive.core.specialise.symbols import FALSE, NONE, ZERO, Known, scalar_type

_RTOL, _ATOL = Known(1e-5), Known(1e-8)
_EXACT_POWERS_OF_TEN = 22


@rule(np.round, np.around, np.ndarray.round, np.generic.round)
def _round(cx: Context, a: Symbol, decimals: Any = 0) -> Symbol:
    x = Term(cx, as_operand(cx, a))
    if x.dtype.kind != "f" or type(decimals) is not int or abs(decimals) > _EXACT_POWERS_OF_TEN:
        raise Unsupported(f"rounding {x.dtype} to {decimals!r} places has no native form")
    x, scale = x.astype(x.dtype), 10.0 ** abs(decimals)
    if decimals == 0:
        return x.apply(np.rint).symbol
    whole = (x * scale if decimals > 0 else x / scale).apply(np.rint)
    result = whole / scale if decimals > 0 else whole * scale
    if not x.sizes:
        return result.symbol
    return in_order(cx, result.value, order_of(lambda y: y.round(decimals), x.symbol))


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
            replacement = Known(default) if is_default(chosen) else chosen
            if not scalar_type(replacement):
                raise WrongForm("`nan_to_num` is native with numbers as replacements")
            result = is_odd.select(Term(cx, replacement).astype(given.dtype), result)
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
    equal_nan: bool = False,
) -> Symbol:
    x, y = Term(cx, as_operand(cx, a)), Term(cx, as_operand(cx, b))
    if not {scalar_type(rtol), scalar_type(atol)} <= {INT, FLOAT}:
        raise WrongForm("`isclose` is native with Python numbers as tolerances")
    for tolerance in (rtol, atol):
        Term(cx, tolerance).apply(np.isfinite).guard()
    is_weak = scalar_type(y.symbol) in (BOOL, INT, FLOAT)
    y = y.astype(np.result_type(y.dtype, 1.0))
    bound = abs(y) * rtol + atol
    if is_weak:  # a Python number takes on the precision of the other side
        y, bound = Term(cx, y.item()), Term(cx, bound.item())
    result = ((abs(x - y) <= bound) & y.apply(np.isfinite)) | x.equals(y)
    if equal_nan:
        result |= x.apply(np.isnan) & y.apply(np.isnan)
    return result.symbol


@rule(np.allclose)
def _allclose(cx: Context, *args: Symbol, **kwargs: Symbol) -> Symbol:
    return call(cx, np.isclose, *args, **kwargs).reduce(ALL).item()


@rule(np.array_equal)
def _array_equal(cx: Context, a1: Term, a2: Term) -> Symbol:
    if len(a1.sizes) != len(a2.sizes):
        return FALSE
    is_alike = cx.ir.all(map(cx.ir.equal, a1.sizes, a2.sizes))
    return cx.flow.branch(is_alike, lambda: [a1.equals(a2).reduce(ALL).item()], lambda: [FALSE])[0]
