"""The ONNX rules of element-wise ops that take more than a line.

An op's `onnx(graph, *operands, **attrs)` appends nodes and gives the result. An
op that writes gives the new contents of its first operand, and then any result. Rules may use any
integer dtype, but float64 only where ONNX Runtime has a kernel for it. One that has no form for
these attributes raises `NotImplementedError`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from recursive.core.library import shipped_numpy as np
from recursive.core.ops.onnx_tensors import OnnxBuilder, Tensor

Onnx = Callable[..., Any]

_HUGE = 1e150
"""Its square is finite, and adding one to it changes nothing."""
_ERF_SPLIT, _ERF_TERMS, _ERFC_TERMS = 2.0, 32, 56


def node(op: str) -> Onnx:
    return lambda graph, *operands: graph.node(op, *operands)


def rounding(op: str) -> Onnx:
    return lambda graph, x: x.apply(op) if x.dtype.kind == "f" else x


def where(graph: OnnxBuilder, test: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """ONNX Runtime keeps the sign of a zero only on the false side, and swaps sides after `Not`."""
    if a.dtype.kind != "f":
        return test.select(a, b)
    fails = test ^ True
    holds = fails ^ True if test.op == "Not" else test
    if _has_no_negative_zero(a):
        return holds.select(a, b)
    if _has_no_negative_zero(b):
        return fails.select(b, a)
    return fails.select(1, a) * holds.select(1, b)


def _has_no_negative_zero(x: Tensor) -> bool:
    return x.known is not None and (x.known != 0 or not np.signbit(x.known))


def trunc(graph: OnnxBuilder, x: Tensor) -> Tensor:
    return (x > 0).select(x.apply("Floor"), x.apply("Ceil")) if x.dtype.kind == "f" else x


def sign(graph: OnnxBuilder, x: Tensor) -> Tensor:
    return x.ne(0).cast(x.dtype) if x.dtype.kind == "u" else x.apply("Sign")


def reciprocal(graph: OnnxBuilder, x: Tensor) -> Tensor:
    return 1 / (x if x.dtype.kind == "f" else x.cast(np.float64))


def isnan(graph: OnnxBuilder, x: Tensor) -> Tensor:
    return x.apply("IsNaN") if x.dtype.kind == "f" else x.ne(x)


def isinf(graph: OnnxBuilder, x: Tensor) -> Tensor:
    return x.apply("IsInf") if x.dtype.kind == "f" else x.ne(x)


def signbit(graph: OnnxBuilder, x: Tensor) -> Tensor:
    """False for every NaN."""
    return x + 1 / x < 0


def _unit(x: Tensor) -> Tensor:
    return signbit(x.graph, x).select(x.like(-1), 1)


def copysign(graph: OnnxBuilder, magnitude: Tensor, signed: Tensor) -> Tensor:
    return abs(magnitude) * _unit(signed)


def heaviside(graph: OnnxBuilder, x: Tensor, at_zero: Tensor) -> Tensor:
    return x.ne(0).select(x.apply("Sign").maximum(0), at_zero)


def ignoring_nan(op: str) -> Onnx:
    def rule(graph: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
        return isnan(graph, a).select(b, isnan(graph, b).select(a, a.apply(op, b)))

    return rule


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """Rounded towards zero, and never by a divisor that would trap."""
    if b.dtype.kind == "u":
        return a / b.maximum(1)
    return b.eq(-1).select(-a, a / (b.eq(0) | b.eq(-1)).select(1, b))


def fmod(graph: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return a.apply("Mod", b, fmod=1)
    return b.eq(0).select(0, a - _quotient(a, b) * b)  # `Mod` would go by way of float64


def _was_rounded_up(a: Tensor, b: Tensor, rest: Tensor) -> Tensor:
    return ((a < 0) ^ (b < 0)) & rest.ne(0)


def remainder(graph: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
    rest = fmod(graph, a, b)
    rest = _was_rounded_up(a, b, rest).select(rest + b, rest)
    return copysign(graph, rest, b) if a.dtype.kind == "f" else rest


def floor_divide(graph: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
    rest = fmod(graph, a, b)
    excess = _was_rounded_up(a, b, rest).cast(a.dtype)
    if a.dtype.kind != "f":
        return b.eq(0).select(0, _quotient(a, b) - excess)
    nearly_whole = (a - rest) / b - excess
    below = nearly_whole.apply("Floor")
    whole = (nearly_whole - below > 0.5).select(below + 1, below)
    return b.eq(0).select(a / b, copysign(graph, whole, a / b))


def power(graph: OnnxBuilder, base: Tensor, exponent: Tensor) -> Tensor:
    """`Pow` would round large integers."""
    if base.dtype.kind == "f":
        return base.apply("Pow", exponent)

    def take_bit(_: object, bits: Tensor, factor: Tensor, total: Tensor) -> list[Tensor]:
        return [bits / 2, factor * factor, (bits & 1).eq(1).select(total * factor, total)]

    state = [exponent, base, base.like(1).expand((base * exponent).shape)]
    if exponent.known is None:
        return graph.repeat(8 * base.dtype.itemsize, state, take_bit)[-1]
    for position in range(exponent.known.bit_length()):
        state = take_bit(position, base.like(exponent.known >> position), *state[1:])
    return state[-1]


def _shifted(x: Tensor, count: Tensor, direction: str) -> Tensor:
    """As if `x` were uint64."""
    places = count.cast(np.uint64)
    moved = x.cast(np.uint64).apply("BitShift", places & 63, direction=direction)
    return (places < 64).select(moved, 0).cast(x.dtype)


def left_shift(graph: OnnxBuilder, x: Tensor, count: Tensor) -> Tensor:
    return _shifted(x, count, "LEFT")


def right_shift(graph: OnnxBuilder, x: Tensor, count: Tensor) -> Tensor:
    fill = -(x < 0).cast(x.dtype)
    return _shifted(x ^ fill, count, "RIGHT") ^ fill


def bitwise_count(graph: OnnxBuilder, x: Tensor) -> Tensor:
    bits = abs(x.cast(np.int64) if x.dtype.kind == "i" else x).cast(np.uint64)
    for width in (1, 2, 4, 8, 16, 32):
        mask = (2**64 - 1) // (2**width + 1)
        bits = (bits & mask) + (bits.apply("BitShift", width, direction="RIGHT") & mask)
    return bits.cast(np.uint8)


def expm1(graph: OnnxBuilder, x: Tensor) -> Tensor:
    grown = x.apply("Exp")
    near = (grown.eq(1) ^ True).select((grown - 1) * (x / grown.apply("Log")), x)
    return (abs(x) > 0.5).select(grown - 1, near)


def log1p(graph: OnnxBuilder, x: Tensor) -> Tensor:
    """The quotient undoes the rounding of the sum."""
    total = 1 + x
    logarithm = total.apply("Log")
    near = (total.eq(1) ^ True).select(logarithm * (x / (total - 1)), x)
    return (x > 1).select(logarithm, near)


def logarithm(base: int) -> Onnx:
    """Exact at the powers of `base`, since callers often round it."""

    def rule(graph: OnnxBuilder, x: Tensor) -> Tensor:
        near = x.apply("Log") / math.log(base)
        whole = near.apply("Round")
        is_power = x.like(base).apply("Pow", whole).eq(x) & (abs(near - whole) < 1e-3)
        return is_power.select(whole, near)

    return rule


def logaddexp(unit: float) -> Onnx:
    """`unit` is the natural logarithm of the base."""

    def rule(graph: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
        gap = a.eq(b).select(0, abs(a - b))  # equal infinities differ by NaN
        return a.maximum(b) + log1p(graph, (gap * -unit).apply("Exp")) / unit

    return rule


def cbrt(graph: OnnxBuilder, x: Tensor) -> Tensor:
    rough = copysign(graph, abs(x).apply("Pow", 1 / 3), x)
    better = rough - (rough - x / (rough * rough)) / 3
    return better.eq(better).select(better, rough)


def hypot(graph: OnnxBuilder, a: Tensor, b: Tensor) -> Tensor:
    long, short = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    ratio = short.eq(0).select(0, short / long)
    length = long * (1 + ratio * ratio).apply("Sqrt")
    return (isinf(graph, a) | isinf(graph, b)).select(math.inf, length)


def arctan2(graph: OnnxBuilder, y: Tensor, x: Tensor) -> Tensor:
    slope = abs(y).eq(abs(x)).select(y.ne(0).cast(y.dtype), abs(y / x))
    angle = arctan(graph, slope)
    return copysign(graph, signbit(graph, x).select(math.pi - angle, angle), y)


def _or_in_float64(op: str) -> Callable[[Callable[[Tensor], Tensor]], Onnx]:
    """ONNX Runtime has this op for float32 alone, so float64 gets the formula."""
    return lambda formula: lambda graph, x: x.apply(op) if x.dtype == np.float32 else formula(x)


@_or_in_float64("Tan")
def tan(x: Tensor) -> Tensor:
    return x.apply("Sin") / x.apply("Cos")


@_or_in_float64("Atan")
def arctan(x: Tensor) -> Tensor:
    """What float32 gives, plus the tangent of its error."""
    slope = abs(x).minimum(_HUGE)
    rough = slope.cast(np.float32).apply("Atan").cast(x.dtype)
    sine, cosine = rough.apply("Sin"), rough.apply("Cos")
    return (rough + (slope * cosine - sine) / (cosine + slope * sine)) * _unit(x)


@_or_in_float64("Asin")
def arcsin(x: Tensor) -> Any:
    return arctan(x.graph, x / ((1 - x) * (1 + x)).apply("Sqrt"))


@_or_in_float64("Acos")
def arccos(x: Tensor) -> Any:
    return 2 * arctan(x.graph, (1 - x).apply("Sqrt") / (1 + x).apply("Sqrt"))


def _half_exp(x: Tensor) -> Tensor:
    """`exp(abs(x)) / 2`, which overflows no sooner than it must."""
    root = (abs(x) / 2).apply("Exp")
    return root / 2 * root


@_or_in_float64("Cosh")
def cosh(x: Tensor) -> Tensor:
    return _half_exp(x) + 0.25 / _half_exp(x)


@_or_in_float64("Sinh")
def sinh(x: Tensor) -> Tensor:
    gain = expm1(x.graph, abs(x))
    return (abs(x) > 20).select(_half_exp(x), (gain + gain / (gain + 1)) / 2) * _unit(x)


def _log_of_double(x: Tensor, otherwise: Tensor) -> Tensor:
    return (x > _HUGE).select(x.apply("Log") + math.log(2), otherwise)


@_or_in_float64("Asinh")
def arcsinh(x: Tensor) -> Tensor:
    excess = abs(x) + x * x / (1 + (1 + x * x).apply("Sqrt"))
    return _log_of_double(abs(x), log1p(x.graph, excess)) * _unit(x)


@_or_in_float64("Acosh")
def arccosh(x: Tensor) -> Tensor:
    excess = x - 1 + (x - 1).apply("Sqrt") * (x + 1).apply("Sqrt")
    return _log_of_double(x, log1p(x.graph, excess))


@_or_in_float64("Atanh")
def arctanh(x: Tensor) -> Tensor:
    return log1p(x.graph, 2 * (abs(x) / (1 - abs(x)))) / 2 * _unit(x)


def _erf_near_zero(x: Tensor) -> Tensor:
    """By the series whose terms are all of one sign."""
    square, total = x * x, x.like(1)
    for n in range(_ERF_TERMS, 0, -1):
        total = 1 + total * square * (2 / (2 * n + 1))
    return x * total * (-square).apply("Exp") * (2 / math.sqrt(math.pi))


def _erfc_far_out(size: Tensor) -> Tensor:
    """By Laplace's continued fraction."""
    fraction = size
    for n in range(_ERFC_TERMS, 0, -1):
        fraction = size + (n / 2) / fraction
    return (-size * size).apply("Exp") / (fraction * math.sqrt(math.pi))


@_or_in_float64("Erf")
def erf(x: Tensor) -> Tensor:
    return (abs(x) > _ERF_SPLIT).select((1 - _erfc_far_out(abs(x))) * _unit(x), _erf_near_zero(x))


def erfc(graph: OnnxBuilder, x: Tensor) -> Tensor:
    wide = x.cast(np.float64)
    return (wide > _ERF_SPLIT).select(_erfc_far_out(abs(wide)), 1 - erf(graph, wide))
