"""Trigonometry, from `x = n * pi/2 + r`: `n` picks the sign, and `sin(r)` or `cos(r)`.

Each inverse function reflects its argument into the range of one polynomial.
"""

from __future__ import annotations

import math

from recursive.core.backends.llvm.emit import F32, F64, I32, I64, Local, Reg
from recursive.core.backends.llvm.maths.coefficients import ARCSIN, ARCTAN, COS, HALF_PI, SIN
from recursive.core.backends.llvm.maths.floats import (
    MANTISSA_BITS,
    UNSIGNED,
    bits,
    call_outlined,
    copysign,
    muladd,
    nearest_integer,
    odd_series,
    polynomial,
    split,
    sqrt,
    subtract_multiple,
)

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


def _short_of(quarter_turns: int, angle: Reg) -> Reg:
    """`quarter_turns * pi/2 - angle`"""
    high, low = split(quarter_turns * HALF_PI, MANTISSA_BITS[angle.dtype] - quarter_turns + 1)
    return high - (angle - low)


def _arcsine(x: Reg) -> tuple[Reg, Reg]:
    """Whether `|x| > 1/2`, and then `arccos(|x|) / 2`, otherwise `arcsin(|x|)`."""
    size = abs(x)
    is_steep = size > 0.5
    square = is_steep.select(muladd(size, -0.5, 0.5), size * size)
    return is_steep, odd_series(is_steep.select(sqrt(square), size), square, ARCSIN)


def arcsin(x: Reg) -> Reg:
    is_steep, angle = _arcsine(x)
    return copysign(is_steep.select(_short_of(1, angle + angle), angle), x)


def arccos(x: Reg) -> Reg:
    is_steep, angle = _arcsine(x)
    steep = (x < 0).select(_short_of(2, angle + angle), angle + angle)
    return is_steep.select(steep, _short_of(1, copysign(angle, x)))


def _first_quadrant(rise: Reg, run: Reg) -> Reg:
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    angle = odd_series(slope, slope * slope, ARCTAN)
    angle = is_steep.select(_short_of(1, angle), angle)
    return rise.eq(run).select(rise.eq(0).select(rise, math.pi / 4), angle)  # 0/0 and inf/inf too


def arctan(x: Reg) -> Reg:
    return copysign(_first_quadrant(abs(x), x.like(1)), x)


def arctan2(y: Reg, x: Reg) -> Reg:
    angle = _first_quadrant(abs(y), abs(x))
    is_negative = x.view(I32 if x.dtype == F32 else I64) < 0  # as -0.0 is
    return copysign(is_negative.select(_short_of(2, angle), angle), y)


def hypot(x: Reg, y: Reg) -> Reg:
    """Scaling by a power of two keeps the squares in range, and whole triangles exact."""
    x, y = abs(x), abs(y)
    if x.dtype == F32:
        length = _length(x.cast(F64), y.cast(F64)).cast(F32)
    else:
        is_huge, is_tiny = x + y > 2.0**500, x + y < 2.0**-400
        scale = is_huge.select(2.0**-600, is_tiny.select(2.0**600, x.like(1)))
        undo = is_huge.select(2.0**600, is_tiny.select(2.0**-600, x.like(1)))
        length = _length(x * scale, y * scale) * undo
    return (x.eq(math.inf) | y.eq(math.inf)).select(math.inf, length)


def _length(x: Reg, y: Reg) -> Reg:
    """Not fused, which would make the result depend on the order of the sides."""
    return sqrt(x * x + y * y)
