"""Exponentials and hyperbolics, from `exp(x) = 2**n * exp(r)` where `x = n * ln(2) + r`."""

from __future__ import annotations

from recursive.core.backends.llvm.emit import Reg
from recursive.core.backends.llvm.maths.coefficients import EXP, LN_2, SINH
from recursive.core.backends.llvm.maths.floats import (
    BIAS,
    MANTISSA_BITS,
    clamp,
    copysign,
    from_exponent,
    muladd,
    nearest_integer,
    odd_series,
    polynomial,
    split,
    subtract_multiple,
)

_LN_2 = float(LN_2)
_SATURATED = 40.0
"""`exp(-_SATURATED)` vanishes beside 1, even in float64."""


def _expm1_near_zero(r: Reg) -> Reg:
    return muladd(r * r, polynomial(r, EXP[r.dtype]), r)


def _reduce(x: Reg, offset: int) -> tuple[Reg, Reg]:
    """`exp(r) - 1`, and `n + offset` in the low bits of an integer."""
    n, field = nearest_integer(x, float(1 / LN_2), offset)
    r = subtract_multiple(x, n, split(LN_2, MANTISSA_BITS[x.dtype] // 2))
    return _expm1_near_zero(r), field


def _scale(x: Reg, fields: Reg) -> Reg:
    """Multiply by two powers of two whose biased exponents add up to `fields`.

    One power could reach neither the subnormals nor overflow. At the bottom of the range both are
    zero, so the masked scores of a softmax never pay for a slow underflow.
    """
    half = fields >> 1
    return x * from_exponent(half, x.dtype) * from_exponent(fields - half, x.dtype)


def exp(x: Reg) -> Reg:
    reach = 2 * BIAS[x.dtype]
    excess, fields = _reduce(clamp(x, -reach * _LN_2, reach * _LN_2), reach)
    return _scale(excess + 1, fields)


def exp2(x: Reg) -> Reg:
    reach = 2 * BIAS[x.dtype]
    x = clamp(x, -reach, reach)
    n, fields = nearest_integer(x, 1, reach)
    return _scale(_expm1_near_zero((x - n) * _LN_2) + 1, fields)


def expm1(x: Reg) -> Reg:
    bias = BIAS[x.dtype]
    # Work on half the result: just short of overflow, `2**n` itself is too large.
    excess, field = _reduce(clamp(x, -_SATURATED, (bias + 1.25) * _LN_2), bias - 1)
    half_power = from_exponent(field, x.dtype)
    half = muladd(half_power, excess, half_power - 0.5)
    return (abs(x) < 2.0**-60).select(x, half + half)  # halving would round a subnormal


def _half_exp(size: Reg) -> Reg:
    """`exp(size) / 2`, which is finite a little further than `exp(size)`."""
    reach = 2 * BIAS[size.dtype]
    excess, fields = _reduce((size > reach * _LN_2).select(reach * _LN_2, size), reach - 1)
    return _scale(excess + 1, fields)


def sinh(x: Reg) -> Reg:
    size = abs(x)
    half = _half_exp(size)
    return copysign((size < 1).select(odd_series(size, x * x, SINH), half - 0.25 / half), x)


def cosh(x: Reg) -> Reg:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Reg) -> Reg:
    """`expm1(2x) / (expm1(2x) + 2)`, in which nothing cancels for positive `x`."""
    doubled = abs(x + x)
    excess, field = _reduce((doubled > _SATURATED).select(_SATURATED, doubled), BIAS[x.dtype])
    power = from_exponent(field, x.dtype)
    grown = muladd(power, excess, power - 1)
    return copysign(grown / (grown + 2), x)
