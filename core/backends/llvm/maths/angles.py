"""Inverse trigonometry: each function reflects its argument into the range of one polynomial."""

from __future__ import annotations

import math

from recursive.core.backends.llvm.emit import F32, F64, I32, I64, Reg
from recursive.core.backends.llvm.maths.coefficients import ARCSIN, ARCTAN, HALF_PI
from recursive.core.backends.llvm.maths.floats import (
    MANTISSA_BITS,
    copysign,
    muladd,
    odd_series,
    split,
    sqrt,
)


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
