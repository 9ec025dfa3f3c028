"""Logarithms and inverse hyperbolics, from `log(2**n * (1 + f)) = n * ln(2) + log(1 + f)`."""

from __future__ import annotations

import math
from fractions import Fraction

from recursive.core.backends.llvm.emit import Reg
from recursive.core.backends.llvm.maths.coefficients import ATANH, LN_2, LN_10
from recursive.core.backends.llvm.maths.floats import (
    BIAS,
    MANTISSA_BITS,
    bits,
    bits_of,
    copysign,
    muladd,
    polynomial,
    split,
    sqrt,
)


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
