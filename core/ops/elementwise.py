"""The ops that compute each element of their result from one element of each operand.

`UFUNCS` has every real NumPy ufunc with one output and a loop whose inputs share a dtype. Results
are NumPy's to the bit, except that transcendental functions are within 4 ulp and a NaN may have
another sign or payload. `LIBM` has the `math` module's functions, which are Python's to the bit.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.ir import Effect, Op
from recursive.core.ops import scalar_rules as rules
from recursive.core.ops.scalar_rules import cast as cast

if TYPE_CHECKING:
    from recursive.core.native.emit import Reg

    Rule = Callable[..., Reg]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Elementwise(Op):
    effects: Effect = Effect.READS
    reference: Callable[..., Any]
    scalar: Rule
    """Emits the op. Its operands have the dtypes of the ufunc's loop, and equally many lanes."""
    kinds: str
    """The dtype kinds of the first operand that `scalar` handles."""
    cost: int = 1
    """Roughly the instructions for one element. Fusion does not recompute a costly op."""


UFUNCS: dict[np.ufunc, Elementwise] = {}

_ALL, _NUMBERS, _BITS, _INTEGERS, _FLOATS = "biuf", "iuf", "biu", "iu", "f"
_DIVISION_COST, _MATHS_COST, _CALL_COST = 4, 20, 50


def _ufunc(ufunc: np.ufunc, kinds: str, scalar: Rule, cost: int = 1) -> Elementwise:
    op = Elementwise(name=ufunc.__name__, reference=ufunc, scalar=scalar, kinds=kinds, cost=cost)
    UFUNCS[ufunc] = op
    return op


def _maths(ufunc: np.ufunc) -> Elementwise:
    """One of our own maths functions, which work on whole vectors."""
    name = ufunc.__name__
    return _ufunc(ufunc, _FLOATS, lambda x, *rest: x.code.maths(name, x, *rest), _MATHS_COST)


def _calling(symbol: str) -> Rule:
    return lambda x, *rest: x.code.libm(symbol, x, *rest)


def _libm(ufunc: np.ufunc, symbol: str) -> Elementwise:
    return _ufunc(ufunc, _FLOATS, _calling(symbol), _CALL_COST)


def _rounding(intrinsic: str) -> Rule:
    return lambda x: x.code.intrinsic(intrinsic, x) if x.dtype.kind == "f" else x


def _logical(combine: Rule) -> Rule:
    return lambda *operands: combine(*map(rules.truth, operands))


def _from_math(function: Callable[..., float], scalar: Rule, cost: int = _CALL_COST) -> Elementwise:
    name = f"math_{function.__name__}"
    return Elementwise(name=name, reference=function, scalar=scalar, kinds=_FLOATS, cost=cost)


ADD = _ufunc(np.add, _ALL, lambda a, b: a | b if a.dtype.kind == "b" else a + b)
SUBTRACT = _ufunc(np.subtract, _NUMBERS, operator.sub)
MULTIPLY = _ufunc(np.multiply, _ALL, operator.mul)
DIVIDE = _ufunc(np.divide, _FLOATS, operator.truediv, _DIVISION_COST)
FLOOR_DIVIDE = _ufunc(np.floor_divide, _NUMBERS, rules.floor_divide, _CALL_COST)
REMAINDER = _ufunc(np.remainder, _NUMBERS, rules.remainder, _CALL_COST)
FMOD = _ufunc(np.fmod, _NUMBERS, rules.fmod, _CALL_COST)
POWER = _ufunc(np.power, _NUMBERS, rules.power, _CALL_COST)
"""NumPy raises for a negative integer exponent, so the caller must check for one."""
FLOAT_POWER = _libm(np.float_power, "pow")
NEGATIVE = _ufunc(np.negative, _NUMBERS, operator.neg)
POSITIVE = _ufunc(np.positive, _NUMBERS, lambda x: x, cost=0)
CONJUGATE = _ufunc(np.conjugate, _NUMBERS, lambda x: x, cost=0)
SQUARE = _ufunc(np.square, _NUMBERS, lambda x: x * x)
RECIPROCAL = _ufunc(np.reciprocal, _NUMBERS, rules.reciprocal, _DIVISION_COST)
SQRT = _ufunc(np.sqrt, _FLOATS, lambda x: x.code.intrinsic("sqrt", x), _DIVISION_COST)
GCD = _ufunc(np.gcd, _INTEGERS, rules.gcd, _CALL_COST)
LCM = _ufunc(np.lcm, _INTEGERS, rules.lcm, _CALL_COST)

ABSOLUTE = _ufunc(np.absolute, _ALL, rules.absolute)
FABS = _ufunc(np.fabs, _FLOATS, rules.absolute)
SIGN = _ufunc(np.sign, _NUMBERS, rules.sign, cost=4)
SIGNBIT = _ufunc(np.signbit, _FLOATS, rules.signbit)
COPYSIGN = _ufunc(np.copysign, _FLOATS, rules.copysign)
HEAVISIDE = _ufunc(np.heaviside, _FLOATS, rules.heaviside, cost=4)
MAXIMUM = _ufunc(np.maximum, _ALL, rules.maximum, cost=2)
MINIMUM = _ufunc(np.minimum, _ALL, rules.minimum, cost=2)
FMAX = _ufunc(np.fmax, _ALL, rules.fmax, cost=2)
FMIN = _ufunc(np.fmin, _ALL, rules.fmin, cost=2)

FLOOR = _ufunc(np.floor, _ALL, _rounding("floor"))
CEIL = _ufunc(np.ceil, _ALL, _rounding("ceil"))
TRUNC = _ufunc(np.trunc, _ALL, _rounding("trunc"))
RINT = _ufunc(np.rint, _FLOATS, _rounding("rint"))
NEXTAFTER = _libm(np.nextafter, "nextafter")
SPACING = _ufunc(np.spacing, _FLOATS, rules.spacing, cost=3)

LESS = _ufunc(np.less, _ALL, operator.lt)
LESS_EQUAL = _ufunc(np.less_equal, _ALL, operator.le)
GREATER = _ufunc(np.greater, _ALL, operator.gt)
GREATER_EQUAL = _ufunc(np.greater_equal, _ALL, operator.ge)
EQUAL = _ufunc(np.equal, _ALL, lambda a, b: a.eq(b))
NOT_EQUAL = _ufunc(np.not_equal, _ALL, lambda a, b: a.ne(b))
ISNAN = _ufunc(np.isnan, _ALL, lambda x: x.ne(x))
ISINF = _ufunc(np.isinf, _ALL, rules.isinf)
ISFINITE = _ufunc(np.isfinite, _ALL, rules.isfinite)

LOGICAL_AND = _ufunc(np.logical_and, _ALL, _logical(operator.and_))
LOGICAL_OR = _ufunc(np.logical_or, _ALL, _logical(operator.or_))
LOGICAL_XOR = _ufunc(np.logical_xor, _ALL, _logical(operator.xor))
LOGICAL_NOT = _ufunc(np.logical_not, _ALL, _logical(operator.invert))
BITWISE_AND = _ufunc(np.bitwise_and, _BITS, operator.and_)
BITWISE_OR = _ufunc(np.bitwise_or, _BITS, operator.or_)
BITWISE_XOR = _ufunc(np.bitwise_xor, _BITS, operator.xor)
INVERT = _ufunc(np.invert, _BITS, operator.invert)
LEFT_SHIFT = _ufunc(np.left_shift, _INTEGERS, rules.left_shift, cost=2)
RIGHT_SHIFT = _ufunc(np.right_shift, _INTEGERS, rules.right_shift, cost=2)
BITWISE_COUNT = _ufunc(np.bitwise_count, _INTEGERS, rules.bitwise_count, cost=4)

EXP = _maths(np.exp)
EXP2 = _maths(np.exp2)
EXPM1 = _maths(np.expm1)
LOG = _maths(np.log)
LOG2 = _maths(np.log2)
LOG10 = _maths(np.log10)
LOG1P = _maths(np.log1p)
LOGADDEXP = _ufunc(np.logaddexp, _FLOATS, rules.logaddexp, 2 * _MATHS_COST)
LOGADDEXP2 = _ufunc(np.logaddexp2, _FLOATS, rules.logaddexp2, 2 * _MATHS_COST)
CBRT = _libm(np.cbrt, "cbrt")
HYPOT = _maths(np.hypot)

SIN = _maths(np.sin)
COS = _maths(np.cos)
TAN = _maths(np.tan)
ARCSIN = _maths(np.arcsin)
ARCCOS = _maths(np.arccos)
ARCTAN = _maths(np.arctan)
ARCTAN2 = _maths(np.arctan2)
SINH = _maths(np.sinh)
COSH = _maths(np.cosh)
TANH = _maths(np.tanh)
ARCSINH = _maths(np.arcsinh)
ARCCOSH = _maths(np.arccosh)
ARCTANH = _maths(np.arctanh)
DEG2RAD = _ufunc(np.deg2rad, _FLOATS, lambda x: x * (x.like(math.pi) / 180))
RAD2DEG = _ufunc(np.rad2deg, _FLOATS, lambda x: x * (180 / x.like(math.pi)))
RADIANS = _ufunc(np.radians, _FLOATS, DEG2RAD.scalar)
DEGREES = _ufunc(np.degrees, _FLOATS, RAD2DEG.scalar)

WHERE = Elementwise(
    name="where", reference=np.where, scalar=lambda test, a, b: test.select(a, b), kinds="b"
)
CLIP = Elementwise(name="clip", reference=np.clip, scalar=rules.clip, kinds=_ALL, cost=4)
CAST = Elementwise(name="cast", reference=np.asarray, scalar=lambda x: x, kinds=_ALL)
"""The conversion is the `cast` of what `scalar` gives to the dtype of the node's result."""

ERF = _from_math(math.erf, _calling("erf"))
ERFC = _from_math(math.erfc, _calling("erfc"))
GAMMA = _from_math(math.gamma, _calling("tgamma"))
LGAMMA = _from_math(math.lgamma, _calling("lgamma"))
MATH_HYPOT = _from_math(math.hypot, _calling("hypot"))

# CPython has its own `gamma`, `lgamma` and `hypot`, whose last bits differ from the C library's.
_CALLED_BY_PYTHON: tuple[Callable[..., float], ...] = (
    *(math.exp, math.exp2, math.expm1, math.log, math.log2, math.log10, math.log1p),
    *(math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.atan2),
    *(math.sinh, math.cosh, math.tanh, math.asinh, math.acosh, math.atanh),
    *(math.pow, math.cbrt, math.fmod, math.remainder, math.nextafter),
)
LIBM: dict[Callable[..., float], Elementwise] = {
    **{f: _from_math(f, _calling(f.__name__)) for f in _CALLED_BY_PYTHON},
    math.erf: ERF,
    math.erfc: ERFC,
    math.sqrt: SQRT,
    math.fabs: FABS,
    math.copysign: COPYSIGN,
    math.degrees: DEGREES,
    math.radians: RADIANS,
}
"""For float64 only. Where a result is not finite Python may raise, so the caller must check."""
