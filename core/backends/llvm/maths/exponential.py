"""Exponentials, logarithms and what is made of them: powers, hyperbolics and their inverses.

exp(x) = 2**n * exp(r), where x = n * ln(2) + r
log(2**n * (1 + f)) = n * ln(2) + log(1 + f)
"""

from __future__ import annotations

import math
from fractions import Fraction

from recursive.core.backends.llvm.emit import F64, Reg
from recursive.core.backends.llvm.maths.coefficients import ATANH, EXP, LN_2, LN_10, SINH
from recursive.core.backends.llvm.maths.floats import (
    BIAS,
    MANTISSA_BITS,
    bits,
    bits_of,
    clamp,
    copysign,
    from_exponent,
    muladd,
    nearest_integer,
    odd_series,
    polynomial,
    split,
    sqrt,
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
    scale = from_exponent(field, x.dtype)
    grown = muladd(scale, excess, scale - 1)
    return copysign(grown / (grown + 2), x)


def _decompose(x: Reg) -> tuple[Reg, Reg]:
    """`n` and `f` for a positive, finite `x`, with `1 + f` between `sqrt(1/2)` and `sqrt(2)`."""
    dtype, width, bias = x.dtype, MANTISSA_BITS[x.dtype], BIAS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - bias)
    x = is_subnormal.select(x * 2.0**width, x)
    lowest = bits_of(math.sqrt(0.5), dtype)
    carried = bits(x) + (bits_of(1, dtype) - lowest)  # the exponent now steps at sqrt(2)
    mantissa = ((carried & ((1 << width) - 1)) + lowest).view(dtype)
    # Few CPUs convert vectors of int64, so write the exponent into a float whose ulp is 1.
    shifted = ((carried >> width) | bits_of(2.0**width, dtype)).view(dtype)
    zero = 2.0**width + bias
    return shifted - is_subnormal.select(x.like(zero + width), zero), mantissa - 1


def _logarithm(x: Reg, ln_base: Fraction, correction: Reg | None = None) -> Reg:
    """`(log(x) + correction) / ln_base`, summed from the smallest term to the largest."""
    n, f = _decompose(x)
    # log(1 + f) = 2 * atanh(s), and 2 * s = f - s * f, so the leading term is the exact `f`.
    s = f / (f + 2)
    tail = s * muladd(s * s, polynomial(s * s, ATANH[x.dtype]), -f)
    if correction is not None:
        tail += correction
    high, low = split(LN_2 / ln_base, MANTISSA_BITS[x.dtype] // 2)
    scale = float(1 / ln_base)
    result = muladd(n, high, muladd(f, scale, muladd(tail, scale, n * low)))
    special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log(x: Reg) -> Reg:
    return _logarithm(x, Fraction(1))


def log2(x: Reg) -> Reg:
    return _logarithm(x, LN_2)


def log10(x: Reg) -> Reg:
    return _logarithm(x, LN_10)


def log1p(x: Reg) -> Reg:
    rounded = x + 1
    lost = x - (rounded - 1)
    return x.eq(0).select(x, _logarithm(rounded, Fraction(1), lost / rounded))


def _log1p_or_doubled(excess: Reg, x: Reg) -> Reg:
    """`log1p(excess)`, or `log(2 * x)` where `x` is too large to have been squared."""
    is_huge = x > 2.0**60
    return log1p(is_huge.select(x, excess)) + is_huge.select(float(LN_2), x.like(0))


def arcsinh(x: Reg) -> Reg:
    size, square = abs(x), x * x
    return copysign(_log1p_or_doubled(size + square / (sqrt(square + 1) + 1), size), x)


def arccosh(x: Reg) -> Reg:
    excess = x - 1
    excess += sqrt(muladd(excess, excess, excess + excess))
    return (x < 1).select(math.nan, _log1p_or_doubled(excess, x))


def arctanh(x: Reg) -> Reg:
    size = abs(x)
    return copysign(log1p((size + size) / (1 - size)) * 0.5, x)


def power(x: Reg, y: Reg) -> Reg:
    """Float32 is worked out in float64, so that whole results are exact.

    Float64 has no wider type, and programs count on `10.0 ** 3`, so it stays with the C library.
    """
    if x.dtype == F64:
        return x.code.libm("pow", x, y)
    size = abs(x)
    result = exp(y.cast(F64) * log(size.cast(F64))).cast(x.dtype)
    result = (y.eq(0) | (size.eq(1) & y.eq(y)) | x.eq(1)).select(1, result)
    is_odd = _is_whole(y) & ~_is_whole(y * 0.5)
    is_complex = (x < 0) & (size < math.inf) & ~_is_whole(y)
    return is_complex.select(math.nan, is_odd.select(copysign(result, x), result))


def _is_whole(x: Reg) -> Reg:
    return x.code.intrinsic("trunc", x).eq(x)
