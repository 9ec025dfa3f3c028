"""Python's own numbers: ints that never wrap, floats that raise, and the `math` module.

The C library does the work of `math`, so the results are Python's to the last bit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from recursive.annotations.types import BOOL, FLOAT, INT
from recursive.annotations.values import INT_RANGE
from recursive.core.ir import Op, Value
from recursive.core.ops import elementwise
from recursive.core.ops.elementwise import ISFINITE, ISINF, ISNAN
from recursive.core.ops.python import COMPARISONS, Operator
from recursive.core.rules import Context, Size, Symbol, Unsupported, rule
from recursive.core.rules.numpy.operands import EXACT_IN_FLOAT, as_operand, truncate
from recursive.core.rules.numpy.ufuncs import UFUNC_OF
from recursive.core.specialise import calls
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import Known, is_array, name_of, no_native_form, scalar_type

_LARGEST_UNROLLED_POWER = 8
_BINARY = (math.atan2, math.copysign, math.fmod, math.nextafter, math.pow, math.remainder)


def as_float(cx: Context, number: Symbol) -> Value:
    if isinstance(number, Known):
        return cx.ir.value(Known(float(number.value)))
    return cx.ir.cast(cx.ir.value(number), FLOAT)


def _guard_finite(cx: Context, number: Value) -> Value:
    """Python raises for most results that are not finite, and the base tier sorts out which."""
    cx.ir.guard(cx.ir.emit(ISFINITE, [number], BOOL))
    return number


def unary(cx: Context, operator: Operator, operand: Symbol) -> Symbol:
    if scalar_type(operand) == FLOAT:
        cx.ir.guard(operator.symbol != "~")
        return cx.ir.emit(_op(operator), [cx.ir.value(operand)], FLOAT)
    value = as_index(cx, operand)
    if operator.symbol == "-":
        return as_symbol(cx.ir.checked("sub", 0, value))
    return cx.ir.emit(_op(operator), [value], INT)


def binary(cx: Context, operator: Operator, left: Symbol, right: Symbol) -> Symbol:
    ir, types = cx.ir, {scalar_type(left), scalar_type(right)}
    ir.guard(operator.symbol != "@")
    if FLOAT in types or operator.symbol == "/":
        if operator.symbol in COMPARISONS or FLOAT not in types:  # ints take part exactly
            for number in (left, right):
                _guard_exact(cx, number)
        return _of_floats(cx, operator, as_float(cx, left), as_float(cx, right))
    if types == {BOOL} and operator.symbol in ("&", "|", "^"):
        return ir.emit(_op(operator), [ir.value(left), ir.value(right)], BOOL)
    if operator.symbol == "**" and isinstance(right, Known) and right.value < 0:
        return _of_floats(cx, operator, as_float(cx, left), as_float(cx, right))
    return as_symbol(_of_ints(cx, operator, as_index(cx, left), as_index(cx, right)))


def _op(operator: Operator) -> Op:
    return elementwise.UFUNCS[UFUNC_OF[operator]]


def _guard_exact(cx: Context, number: Symbol) -> None:
    if scalar_type(number) == INT:
        ir, value = cx.ir, as_index(cx, number)
        ir.guard(ir.both(ir.at_most(-EXACT_IN_FLOAT, value), ir.at_most(value, EXACT_IN_FLOAT)))


def _of_floats(cx: Context, operator: Operator, a: Value, b: Value) -> Value:
    ir = cx.ir
    ir.guard(operator.symbol not in ("&", "|", "^", "<<", ">>"))
    if operator.symbol == "**":
        return _guard_finite(cx, ir.emit(elementwise.LIBM[math.pow], [a, b], FLOAT))
    if operator.symbol in ("/", "//", "%"):
        ir.guard(ir.emit(elementwise.NOT_EQUAL, [b, ir.value(Known(0.0))], BOOL))
    return ir.emit(_op(operator), [a, b], BOOL if operator.symbol in COMPARISONS else FLOAT)


def _of_ints(cx: Context, operator: Operator, a: Size, b: Size) -> Size:
    ir, symbol = cx.ir, operator.symbol
    if symbol in ("+", "-", "*"):
        return ir.checked(operator.name, a, b)
    if symbol == "**":
        return _power(cx, a, b)
    if symbol in ("//", "%"):
        ir.guard(ir.negate(ir.equal(b, 0)))
        ir.guard(ir.negate(ir.both(ir.equal(b, -1), ir.equal(a, INT_RANGE.start))))
    if symbol in ("<<", ">>"):
        ir.guard(ir.at_most(0, b))
    result = ir.emit(_op(operator), [a, b], BOOL if symbol in COMPARISONS else INT)
    if symbol == "<<":
        ir.guard(ir.equal(ir.emit(elementwise.RIGHT_SHIFT, [result, b], INT), a))
    return result


def _power(cx: Context, base: Size, exponent: Size) -> Size:
    if isinstance(exponent, Value) or exponent > _LARGEST_UNROLLED_POWER:
        cx.ir.guard(cx.ir.at_most(0, exponent))
        with cx.atomically():
            result = calls.call(cx, Known(_by_squaring), [as_symbol(base), as_symbol(exponent)])
        return as_index(cx, result)
    power: Size = 1
    for _ in range(exponent):
        power = cx.ir.checked("mul", power, base)
    return power


def _by_squaring(base: int, exponent: int) -> int:
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def _real(cx: Context, symbol: Symbol) -> Value:
    number = as_operand(cx, symbol) if is_array(symbol) else symbol
    if not scalar_type(number):
        raise no_native_form("a `math` function of", symbol)
    return as_float(cx, number)


@rule({function: function for function in elementwise.LIBM})
def _libm(function: Callable[..., Any], cx: Context, *args: Symbol) -> Symbol:
    if function is math.log and len(args) == 2:
        x, base = (cx.ir.value(_libm(math.log, cx, argument)) for argument in args)
        return _guard_finite(cx, cx.ir.emit(elementwise.DIVIDE, [x, base], FLOAT))
    if len(args) != 1 + (function in _BINARY):
        raise Unsupported(f"`{name_of(function)}` of {len(args)} arguments has no native form")
    values = [_real(cx, argument) for argument in args]
    return _guard_finite(cx, cx.ir.emit(elementwise.LIBM[function], values, FLOAT))


@rule({math.isnan: ISNAN, math.isinf: ISINF, math.isfinite: ISFINITE})
def _test(op: Op, cx: Context, x: Symbol, /) -> Symbol:
    return cx.ir.emit(op, [_real(cx, x)], BOOL)


@rule({math.floor: elementwise.FLOOR, math.ceil: elementwise.CEIL})
def to_integer(op: Op, cx: Context, x: Symbol, /) -> Symbol:
    if (type := scalar_type(x)) and type.is_python and type != FLOAT:
        return as_symbol(as_index(cx, x))
    if type and type.dtype.kind != "f":
        raise no_native_form("rounding", x)
    return truncate(cx, cx.ir.emit(op, [_real(cx, x)], FLOAT))


@rule(math.hypot)
def _hypot(cx: Context, x: Symbol, y: Symbol, /) -> Symbol:
    """CPython has its own algorithm, so this one may differ in the last bit."""
    sides = [_real(cx, x), _real(cx, y)]
    return _guard_finite(cx, cx.ir.emit(elementwise.MATH_HYPOT, sides, FLOAT))
