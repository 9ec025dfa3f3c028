"""The steps that the maths functions share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from recursive.annotations.types import DType
from recursive.core.backends.llvm.emit import F32, F64, U32, U64, Code, Reg, new_function

MANTISSA_BITS = {F32: 23, F64: 52}
BIAS = {F32: 127, F64: 1023}
UNSIGNED = {F32: U32, F64: U64}


def bits(x: Reg) -> Reg:
    return x.view(UNSIGNED[x.dtype])


def bits_of(value: float, dtype: DType) -> int:
    return int(np.array(value, dtype).view(UNSIGNED[dtype]))


def copysign(magnitude: Reg, signed: Reg) -> Reg:
    return magnitude.code.intrinsic("copysign", magnitude, signed)


def sqrt(x: Reg) -> Reg:
    return x.code.intrinsic("sqrt", x)


def muladd(a: Reg, b: Reg | float, c: Reg | float) -> Reg:
    """`a * b + c`, fused if the CPU can. No function relies on that for its accuracy."""
    return a.code.muladd(a, b, c)


def clamp(x: Reg, low: float, high: float) -> Reg:
    """A NaN passes through."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """Evaluate the even and the odd terms side by side, which halves the latency."""
    square = x * x

    def horner(terms: Sequence[float]) -> Reg:
        total = x.like(terms[-1])
        for term in reversed(terms[:-1]):
            total = muladd(total, square, term)
        return total

    return muladd(horner(coefficients[1::2]), x, horner(coefficients[::2]))


def odd_series(r: Reg, square: Reg, coefficients: Mapping[DType, Sequence[float]]) -> Reg:
    """`r + r**3 * P(r**2)`"""
    return muladd(r * square, polynomial(square, coefficients[r.dtype]), r)


def nearest_integer(x: Reg, factor: float, offset: int = 0) -> tuple[Reg, Reg]:
    """The integer `n` nearest to `x * factor`: as a float, and as low bits that hold `n + offset`.

    Adding a number whose ulp is 1 does the rounding and the conversion at once.
    """
    shifter = 1.5 * 2 ** MANTISSA_BITS[x.dtype] + offset
    shifted = muladd(x, factor, shifter)
    return shifted - shifter, bits(shifted)


def from_exponent(field: Reg, dtype: DType) -> Reg:
    """The power of two whose biased exponent is in the low bits of `field`."""
    return (field << MANTISSA_BITS[dtype]).view(dtype)


def split(constant: Fraction, *places: int) -> list[float]:
    """Floats that add up to `constant`: one that ends at each binary place, then the rest.

    All but the last are short, so their products with a small integer are exact.
    """
    pieces = []
    for place in places:
        piece = Fraction(round(constant * 2**place), 2**place)
        pieces.append(float(piece))
        constant -= piece
    return [*pieces, float(constant)]


def subtract_multiple(x: Reg, n: Reg, pieces: Sequence[float]) -> Reg:
    """`x - n * sum(pieces)`, accurate even where nearly all of `x` cancels (Cody and Waite)."""
    for piece in pieces:
        x = muladd(n, -piece, x)
    return x


def call_outlined(
    name: str, body: Callable[..., Reg], operands: Sequence[Reg], inlining: str
) -> Reg:
    """`body(*operands)`, as a call of a function that has the attribute `inlining`.

    That is written once for each module, dtype and number of lanes, however often it is used.
    """
    x = operands[0]
    module, type = x.code.module, x.ir.type
    symbol = f"maths.{name}.{x.dtype}x{x.lanes}"
    if symbol not in module.globals:
        function = new_function(module, symbol, type, [type] * len(operands))
        function.attributes.add(inlining)
        code = Code(function)
        code.give(body(*(Reg(code, each, x.dtype, x.lanes) for each in function.args)))
    return Reg(x.code, x.code.call_typed(symbol, type, *operands), x.dtype, x.lanes)
