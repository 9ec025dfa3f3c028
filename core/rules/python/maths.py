"""The `math` module. The C library does the work, so the results are Python's to the last bit."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from recursive.annotations.types import BOOL, FLOAT
from recursive.core.ir import Op, Value
from recursive.core.ops import elementwise
from recursive.core.rules.numpy.operands import as_operand, truncate
from recursive.core.rules.python.numbers import as_float, guard_finite
from recursive.core.rules.registry import rule
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import Symbol, is_array, name_of, no_native_form, scalar_type

_BINARY = (math.atan2, math.copysign, math.fmod, math.nextafter, math.pow, math.remainder)


def _real(cx: Context, symbol: Symbol) -> Value:
    number = as_operand(cx, symbol) if is_array(symbol) else symbol
    if not scalar_type(number):
        raise no_native_form("a `math` function of", symbol)
    return as_float(cx, number)


def _libm(function: Callable[..., Any], cx: Context, *args: Symbol) -> Symbol:
    if function is math.log and len(args) == 2:
        x, base = (cx.ir.value(_libm(math.log, cx, argument)) for argument in args)
        return guard_finite(cx, cx.ir.emit(elementwise.DIVIDE, [x, base], FLOAT))
    if len(args) != 1 + (function in _BINARY):
        raise Unsupported(f"`{name_of(function)}` of {len(args)} arguments has no native form")
    values = [_real(cx, argument) for argument in args]
    return guard_finite(cx, cx.ir.emit(elementwise.LIBM[function], values, FLOAT))


def _test(op: Op, cx: Context, x: Symbol, /) -> Symbol:
    return cx.ir.emit(op, [_real(cx, x)], BOOL)


def to_integer(op: Op, cx: Context, x: Symbol, /) -> Symbol:
    if (type := scalar_type(x)) and type.is_python and type != FLOAT:
        return as_symbol(as_index(cx, x))
    if type and type.dtype.kind != "f":
        raise no_native_form("rounding", x)
    return truncate(cx, cx.ir.emit(op, [_real(cx, x)], FLOAT))


for _function in elementwise.LIBM:
    rule(_function)(functools.partial(_libm, _function))
rule(math.isnan)(functools.partial(_test, elementwise.ISNAN))
rule(math.isinf)(functools.partial(_test, elementwise.ISINF))
rule(math.isfinite)(functools.partial(_test, elementwise.ISFINITE))
rule(math.floor)(functools.partial(to_integer, elementwise.FLOOR))
rule(math.ceil)(functools.partial(to_integer, elementwise.CEIL))


@rule(math.hypot)
def _hypot(cx: Context, x: Symbol, y: Symbol, /) -> Symbol:
    """CPython has its own algorithm, so this one may differ in the last bit."""
    sides = [_real(cx, x), _real(cx, y)]
    return guard_finite(cx, cx.ir.emit(elementwise.MATH_HYPOT, sides, FLOAT))
