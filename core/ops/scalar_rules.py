"""NumPy's arithmetic on one element, for the ops that take more than a line.

Each rule treats the lanes of its operands alike, and none can trap or give LLVM poison. Where C
leaves a result undefined, they give what NumPy gives on x86-64.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from recursive.annotations.types import DType
    from recursive.core.backends.llvm.emit import Reg

_BOOL, _I32, _I64, _U8, _U64, _F64 = map(np.dtype, ("?", "i4", "i8", "u1", "u8", "f8"))


def _bits(dtype: DType) -> int:
    return 8 * dtype.itemsize


def _as_unsigned(x: Reg) -> Reg:
    return x.view(np.dtype(f"u{x.dtype.itemsize}"))


def cast(x: Reg, dtype: DType) -> Reg:
    """`x.astype(dtype)`"""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.cast(dtype)
    if dtype == _U64:
        is_high = x >= 2.0**63
        low = _truncate(is_high.select(x - 2.0**63, x), _I64).view(_U64)
        return is_high.select(low ^ (1 << 63), low)
    return _truncate(x, _I32 if np.can_cast(dtype, _I32) else _I64).cast(dtype)


def _truncate(x: Reg, dtype: DType) -> Reg:
    """As the x86 instruction does: whatever does not fit becomes the lowest integer."""
    limit = 1 << (_bits(dtype) - 1)
    return (absolute(x) < limit).select(x.cast(dtype), -limit)


@functools.cache
def casts_like_numpy(source: DType, target: DType) -> bool:
    """Whether `cast` gives what this NumPy does for floats that `target` cannot hold.

    That depends on the processor, and can differ between a loop's vectors and its last elements.
    """
    sizes = [1.5, 200, 7e4, 2**31, 3e9, 2**32 + 2**20, 2**63, 1e19, 2**64, math.inf, math.nan]
    with np.errstate(all="ignore"):
        for x in np.array([*sizes, *(-size for size in sizes)], source):
            many = np.full(131, x)
            found = {*many.astype(target).tolist(), *many[::2].astype(target).tolist()}
            if found | {int(x.astype(target))} != {_cast_number(float(x), target)}:
                return False
    return True


def _cast_number(x: float, dtype: DType) -> int:
    """`cast`, of a Python float."""
    limit = 1 << (31 if np.can_cast(dtype, _I32) else 63)
    offset = limit if dtype == _U64 and x >= limit else 0
    whole = int(x - offset) if abs(x - offset) < limit else -limit
    return int(np.array((whole ^ offset) % 2**64, _U64).astype(dtype))


def truth(x: Reg) -> Reg:
    return x.cast(_BOOL)


def isinf(x: Reg) -> Reg:
    return absolute(x).eq(math.inf) if x.dtype.kind == "f" else x.ne(x)


def isfinite(x: Reg) -> Reg:
    return absolute(x) < math.inf if x.dtype.kind == "f" else x.eq(x)


def signbit(x: Reg) -> Reg:
    return x.view(np.dtype(f"i{x.dtype.itemsize}")) < 0


def absolute(x: Reg) -> Reg:
    if x.dtype.kind == "f":
        return x.code.intrinsic("fabs", x)
    return (x < 0).select(-x, x) if x.dtype.kind == "i" else x


def copysign(magnitude: Reg, signed: Reg) -> Reg:
    return magnitude.code.intrinsic("copysign", magnitude, signed)


def sign(x: Reg) -> Reg:
    unit = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return x.ne(x).select(x, unit)


def heaviside(x: Reg, at_zero: Reg) -> Reg:
    return x.ne(x).select(x, x.eq(0).select(at_zero, (x > 0).cast(x.dtype)))


def spacing(x: Reg) -> Reg:
    """The bits of floats count away from zero, and those after infinity's are a NaN."""
    x = x + 0.0  # both zeros step upwards
    return (_as_unsigned(x) + 1).view(x.dtype) - x


def maximum(a: Reg, b: Reg) -> Reg:
    return a.ne(a).select(a, (a > b).select(a, b))


def minimum(a: Reg, b: Reg) -> Reg:
    return a.ne(a).select(a, (a < b).select(a, b))


def fmax(a: Reg, b: Reg) -> Reg:
    return b.ne(b).select(a, (a > b).select(a, b))


def fmin(a: Reg, b: Reg) -> Reg:
    return b.ne(b).select(a, (a < b).select(a, b))


def clip(x: Reg, low: Reg, high: Reg) -> Reg:
    """A zero that equals a bound keeps its sign, as in NumPy's loop for scalar bounds."""
    return minimum(high, maximum(low, x))


def _safe_divisor(a: Reg, b: Reg) -> Reg:
    """`b`, or 1 where dividing by it would trap. `MIN // 1` is the wrapped `MIN // -1`."""
    traps = b.eq(0)
    if b.dtype.kind == "i":
        traps |= a.eq(np.iinfo(a.dtype).min) & b.eq(-1)
    return traps.select(1, b)


def fmod(a: Reg, b: Reg) -> Reg:
    return a.code.libm("fmod", a, b) if a.dtype.kind == "f" else a % _safe_divisor(a, b)


def _was_rounded_up(rest: Reg, divisor: Reg) -> Reg:
    """Whether the truncating division that left `rest` gave one more than the floor."""
    return rest.ne(0) & (rest < 0).ne(divisor < 0)


def remainder(a: Reg, b: Reg) -> Reg:
    rest = fmod(a, b)
    rest = _was_rounded_up(rest, b).select(rest + b, rest)
    return copysign(rest, b) if a.dtype.kind == "f" else rest


def floor_divide(a: Reg, b: Reg) -> Reg:
    rest = fmod(a, b)
    excess = _was_rounded_up(rest, b).cast(a.dtype)
    if a.dtype.kind != "f":
        return b.eq(0).select(0, a // _safe_divisor(a, b) - excess)
    # `floor(a / b)` would be wrong where the division rounds up to a whole number.
    nearly_whole = (a - rest) / b - excess
    below = a.code.intrinsic("floor", nearly_whole)
    whole = (nearly_whole - below > 0.5).select(below + 1, below)
    return b.eq(0).select(a / b, copysign(whole, a / b))


def reciprocal(x: Reg) -> Reg:
    return 1 / x if x.dtype.kind == "f" else cast(1 / x.cast(_F64), x.dtype)


def power(base: Reg, exponent: Reg) -> Reg:
    """Small exponents are multiplied out, so a constant one leaves no call and no loop."""
    square = base * base
    if base.dtype.kind == "f":
        result = base.code.maths("power", base, exponent)
        x = (base.eq(0) | base.eq(-math.inf)).select(absolute(base), base)  # as `pow` takes them
        root = x.code.intrinsic("sqrt", x)
        wholes = (2, square), (3, square * base), (4, square * square)
        for small, product in (*wholes, (1.5, x * root), (-0.5, 1 / root), (-1.5, 1 / x / root)):
            result = exponent.eq(small).select(product, result)
        return result

    def take_bit(bits: Reg, factor: Reg, product: Reg) -> tuple[Reg, ...]:
        return bits >> 1, factor * factor, (bits & 1).ne(0).select(product * factor, product)

    start = take_bit(*take_bit(_as_unsigned(exponent), base, base.like(1)))
    return base.code.iterate(take_bit, start)[-1]


def gcd(a: Reg, b: Reg) -> Reg:
    magnitudes = _as_unsigned(absolute(a)), _as_unsigned(absolute(b))
    _, divisor = a.code.iterate(lambda rest, last: (fmod(last, rest), rest), magnitudes)
    return divisor.view(a.dtype)


def lcm(a: Reg, b: Reg) -> Reg:
    share = floor_divide(_as_unsigned(absolute(a)), _as_unsigned(gcd(a, b)))
    return share.view(a.dtype) * absolute(b)


def left_shift(x: Reg, count: Reg) -> Reg:
    width = _bits(x.dtype)
    return (_as_unsigned(count) < width).select(x << (count & (width - 1)), 0)


def right_shift(x: Reg, count: Reg) -> Reg:
    width = _bits(x.dtype)
    fill = x >> (width - 1) if x.dtype.kind == "i" else 0
    return (_as_unsigned(count) < width).select(x >> (count & (width - 1)), fill)


def bitwise_count(x: Reg) -> Reg:
    return x.code.intrinsic("ctpop", absolute(x)).cast(_U8)


def logaddexp(a: Reg, b: Reg) -> Reg:
    excess = a.code.maths("log1p", a.code.maths("exp", -absolute(a - b)))
    return maximum(a, b) + a.eq(b).select(math.log(2), excess)  # equal infinities differ by NaN


def logaddexp2(a: Reg, b: Reg) -> Reg:
    excess = a.code.maths("log1p", a.code.maths("exp2", -absolute(a - b))) * math.log2(math.e)
    return maximum(a, b) + a.eq(b).select(1, excess)
