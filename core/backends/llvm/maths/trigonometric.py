"""Trigonometry, from `x = n * pi/2 + r`: `n` picks the sign, and `sin(r)` or `cos(r)`."""

from __future__ import annotations

from recursive.core.backends.llvm.emit import F32, F64, Local, Reg
from recursive.core.backends.llvm.maths.coefficients import COS, HALF_PI, SIN
from recursive.core.backends.llvm.maths.floats import (
    UNSIGNED,
    bits,
    muladd,
    nearest_integer,
    odd_series,
    polynomial,
    split,
    subtract_multiple,
)
from recursive.core.backends.llvm.maths.outline import call_outlined

_HALF_PI_PIECES = {F32: split(HALF_PI, 26), F64: split(HALF_PI, 26, 53, 83)}
_LARGEST_REDUCIBLE = 2.0**23
"""Up to here, `n` times a short piece of pi/2 fits in a float64."""


def _reduce(x: Reg, quarter_turns: int) -> tuple[Reg, Reg, Reg]:
    """`sin(r)`, `cos(r)`, and `n + quarter_turns` in the low bits of an integer."""
    dtype, wide = x.dtype, x.cast(F64)
    n, quadrant = nearest_integer(wide, float(1 / HALF_PI), quarter_turns)
    r = subtract_multiple(wide, n, _HALF_PI_PIECES[dtype]).cast(dtype)
    square = r * r
    cosine = muladd(square, muladd(square, polynomial(square, COS[dtype]), -0.5), 1)
    return odd_series(r, square, SIN), cosine, quadrant.cast(UNSIGNED[dtype])


def _sine(x: Reg, quarter_turns: int) -> Reg:
    """`sin(x + quarter_turns * pi/2)`"""
    sine, cosine, quadrant = _reduce(x, quarter_turns)
    sign = (quadrant >> 1) << (8 * x.dtype.itemsize - 1)
    return (bits((quadrant & 1).eq(0).select(sine, cosine)) ^ sign).view(x.dtype)


def _with_libm_for_huge(name: str, x: Reg, ours: Reg) -> Reg:
    """Only the huge lanes change, so that no result depends on its neighbours."""
    result, is_huge = Local(ours), abs(x) > _LARGEST_REDUCIBLE
    with x.code.when(is_huge.any(), likely=False):
        theirs = call_outlined(f"huge_{name}", lambda y: y.code.libm(name, y), [x], "noinline")
        result.set(is_huge.select(theirs, ours))
    return result.get()


def sin(x: Reg) -> Reg:
    return _with_libm_for_huge("sin", x, x.eq(0).select(x, _sine(x, 0)))


def cos(x: Reg) -> Reg:
    return _with_libm_for_huge("cos", x, _sine(x, 1))


def tan(x: Reg) -> Reg:
    sine, cosine, quadrant = _reduce(x, 0)
    is_even = (quadrant & 1).eq(0)
    ratio = is_even.select(sine, -cosine) / is_even.select(cosine, sine)
    return _with_libm_for_huge("tan", x, x.eq(0).select(x, ratio))
