"""NumPy's arithmetic on one element, for the ops that take more than a line.

An op's `scalar(kernel, *operands)` emits it, given a back end's `ScalarBuilder` and `Register`s.
Each rule treats the lanes of its operands alike, and none can trap or give LLVM poison. Where C
leaves a result undefined, they give what NumPy gives on x86-64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

from recursive.annotations.types import DType
from recursive.core.library import shipped_numpy as np

_BOOL, _I32, _I64, _U8, _U64, _F64 = map(np.dtype, ("?", "i4", "i8", "u1", "u8", "f8"))


class Register(Protocol):
    """A scalar or a vector of one dtype, which picks the instruction that an operator emits.

    A Python number takes the type of the other operand. `//` and `%` round as they do in C.
    """

    @property
    def dtype(self) -> DType: ...
    def like(self, other: float) -> Self: ...
    def cast(self, dtype: DType) -> Self: ...
    def view(self, dtype: DType) -> Self: ...
    def select(self, chosen: Self | float, otherwise: Self | float) -> Self: ...
    def eq(self, other: Self | float) -> Self: ...
    def ne(self, other: Self | float) -> Self: ...
    def __lt__(self, other: Self | float) -> Self: ...
    def __gt__(self, other: Self | float) -> Self: ...
    def __ge__(self, other: Self | float) -> Self: ...
    def __neg__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __rtruediv__(self, other: float) -> Self: ...
    def __floordiv__(self, other: Self | int) -> Self: ...
    def __mod__(self, other: Self | float) -> Self: ...
    def __and__(self, other: Self | int) -> Self: ...
    def __or__(self, other: Self | int) -> Self: ...
    def __xor__(self, other: Self | int) -> Self: ...
    def __lshift__(self, other: Self | int) -> Self: ...
    def __rshift__(self, other: Self | int) -> Self: ...


R = TypeVar("R", bound=Register)


class ScalarBuilder(Protocol[R]):
    """Emits what no operator can: LLVM's intrinsics, the C library's functions, and our own."""

    def intrinsic(self, name: str, first: R, *rest: R) -> R: ...
    def libm(self, name: str, *arguments: R) -> R: ...
    def maths(self, name: str, *operands: R) -> R: ...

    def iterate(self, step: Callable[..., Sequence[R]], start: Sequence[R]) -> list[R]:
        """`while state[0]: state = step(*state)`, where each lane stops in its own time."""


Kernel = ScalarBuilder[Register]


def _bits(dtype: DType) -> int:
    return 8 * dtype.itemsize


def _as_unsigned(x: Register) -> Register:
    return x.view(np.dtype(f"u{x.dtype.itemsize}"))


def cast(x: Register, dtype: DType) -> Register:
    """`x.astype(dtype)`"""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.cast(dtype)
    if dtype == _U64:
        is_high = x >= 2.0**63
        low = _truncate(is_high.select(x - 2.0**63, x), _I64).view(_U64)
        return is_high.select(low ^ (1 << 63), low)
    return _truncate(x, _I32 if np.can_cast(dtype, _I32) else _I64).cast(dtype)


def _truncate(x: Register, dtype: DType) -> Register:
    """As the x86 instruction does: whatever does not fit becomes the lowest integer."""
    limit = 1 << (_bits(dtype) - 1)
    return (abs(x) < limit).select(x.cast(dtype), -limit)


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


def identity(kernel: Kernel, x: Register) -> Register:
    return x


def truth(x: Register) -> Register:
    return x.cast(_BOOL)


def isinf(kernel: Kernel, x: Register) -> Register:
    return abs(x).eq(math.inf) if x.dtype.kind == "f" else x.ne(x)


def isfinite(kernel: Kernel, x: Register) -> Register:
    return abs(x) < math.inf if x.dtype.kind == "f" else x.eq(x)


def signbit(kernel: Kernel, x: Register) -> Register:
    return x.view(np.dtype(f"i{x.dtype.itemsize}")) < 0


def copysign(kernel: Kernel, magnitude: Register, signed: Register) -> Register:
    return kernel.intrinsic("copysign", magnitude, signed)


def sign(kernel: Kernel, x: Register) -> Register:
    unit = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return x.ne(x).select(x, unit)


def heaviside(kernel: Kernel, x: Register, at_zero: Register) -> Register:
    return x.ne(x).select(x, x.eq(0).select(at_zero, (x > 0).cast(x.dtype)))


def spacing(kernel: Kernel, x: Register) -> Register:
    """The bits of floats count away from zero, and those after infinity's are a NaN."""
    x = x + 0.0  # both zeros step upwards
    return (_as_unsigned(x) + 1).view(x.dtype) - x


def maximum(kernel: Kernel, a: Register, b: Register) -> Register:
    return a.ne(a).select(a, (a > b).select(a, b))


def minimum(kernel: Kernel, a: Register, b: Register) -> Register:
    return a.ne(a).select(a, (a < b).select(a, b))


def fmax(kernel: Kernel, a: Register, b: Register) -> Register:
    return b.ne(b).select(a, (a > b).select(a, b))


def fmin(kernel: Kernel, a: Register, b: Register) -> Register:
    return b.ne(b).select(a, (a < b).select(a, b))


def clip(kernel: Kernel, x: Register, low: Register, high: Register) -> Register:
    """A zero that equals a bound keeps its sign, as in NumPy's loop for scalar bounds."""
    return minimum(kernel, high, maximum(kernel, low, x))


def _safe_divisor(a: Register, b: Register) -> Register:
    """`b`, or 1 where dividing by it would trap. `MIN // 1` is the wrapped `MIN // -1`."""
    traps = b.eq(0)
    if b.dtype.kind == "i":
        traps |= a.eq(np.iinfo(a.dtype).min) & b.eq(-1)
    return traps.select(1, b)


def fmod(kernel: Kernel, a: Register, b: Register) -> Register:
    return kernel.libm("fmod", a, b) if a.dtype.kind == "f" else a % _safe_divisor(a, b)


def _was_rounded_up(rest: Register, divisor: Register) -> Register:
    """Whether the truncating division that left `rest` gave one more than the floor."""
    return rest.ne(0) & (rest < 0).ne(divisor < 0)


def remainder(kernel: Kernel, a: Register, b: Register) -> Register:
    rest = fmod(kernel, a, b)
    rest = _was_rounded_up(rest, b).select(rest + b, rest)
    return copysign(kernel, rest, b) if a.dtype.kind == "f" else rest


def floor_divide(kernel: Kernel, a: Register, b: Register) -> Register:
    rest = fmod(kernel, a, b)
    excess = _was_rounded_up(rest, b).cast(a.dtype)
    if a.dtype.kind != "f":
        return b.eq(0).select(0, a // _safe_divisor(a, b) - excess)
    # `floor(a / b)` would be wrong where the division rounds up to a whole number.
    nearly_whole = (a - rest) / b - excess
    below = kernel.intrinsic("floor", nearly_whole)
    whole = (nearly_whole - below > 0.5).select(below + 1, below)
    return b.eq(0).select(a / b, copysign(kernel, whole, a / b))


def reciprocal(kernel: Kernel, x: Register) -> Register:
    return 1 / x if x.dtype.kind == "f" else cast(1 / x.cast(_F64), x.dtype)


def power(kernel: Kernel, base: Register, exponent: Register) -> Register:
    """Small exponents are multiplied out, so a constant one leaves no call and no loop."""
    square = base * base
    if base.dtype.kind == "f":
        result = kernel.maths("power", base, exponent)
        x = (base.eq(0) | base.eq(-math.inf)).select(abs(base), base)  # as `pow` takes them
        root = kernel.intrinsic("sqrt", x)
        wholes = (2, square), (3, square * base), (4, square * square)
        for small, product in (*wholes, (1.5, x * root), (-0.5, 1 / root), (-1.5, 1 / x / root)):
            result = exponent.eq(small).select(product, result)
        return result

    def take_bit(bits: Register, factor: Register, product: Register) -> tuple[Register, ...]:
        return bits >> 1, factor * factor, (bits & 1).ne(0).select(product * factor, product)

    start = take_bit(*take_bit(_as_unsigned(exponent), base, base.like(1)))
    return kernel.iterate(take_bit, start)[-1]


def gcd(kernel: Kernel, a: Register, b: Register) -> Register:
    magnitudes = _as_unsigned(abs(a)), _as_unsigned(abs(b))
    _, divisor = kernel.iterate(lambda rest, last: (fmod(kernel, last, rest), rest), magnitudes)
    return divisor.view(a.dtype)


def lcm(kernel: Kernel, a: Register, b: Register) -> Register:
    share = floor_divide(kernel, _as_unsigned(abs(a)), _as_unsigned(gcd(kernel, a, b)))
    return share.view(a.dtype) * abs(b)


def left_shift(kernel: Kernel, x: Register, count: Register) -> Register:
    width = _bits(x.dtype)
    return (_as_unsigned(count) < width).select(x << (count & (width - 1)), 0)


def right_shift(kernel: Kernel, x: Register, count: Register) -> Register:
    width = _bits(x.dtype)
    fill = x >> (width - 1) if x.dtype.kind == "i" else 0
    return (_as_unsigned(count) < width).select(x >> (count & (width - 1)), fill)


def bitwise_count(kernel: Kernel, x: Register) -> Register:
    return kernel.intrinsic("ctpop", abs(x)).cast(_U8)


def logaddexp(exp: str, unit: float) -> Callable[..., Register]:
    def rule(kernel: Kernel, a: Register, b: Register) -> Register:
        excess = kernel.maths("log1p", kernel.maths(exp, -abs(a - b))) * (1 / unit)
        # Equal infinities differ by NaN.
        return maximum(kernel, a, b) + a.eq(b).select(math.log(2) / unit, excess)

    return rule
