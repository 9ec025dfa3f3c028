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
from recursive.core.ops import gradient_rules as grads
from recursive.core.ops import scalar_rules as rules
from recursive.core.ops.gradient_rules import Vjp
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
_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


def _ufunc(
    ufunc: np.ufunc, kinds: str, scalar: Rule, cost: int = 1, vjp: Vjp | None = None
) -> Elementwise:
    op = Elementwise(
        name=ufunc.__name__, reference=ufunc, scalar=scalar, kinds=kinds, cost=cost, vjp=vjp
    )
    UFUNCS[ufunc] = op
    return op


def _maths(ufunc: np.ufunc, vjp: Vjp) -> Elementwise:
    """One of our own maths functions, which work on whole vectors."""
    name = ufunc.__name__
    return _ufunc(ufunc, _FLOATS, lambda x, *rest: x.code.maths(name, x, *rest), _MATHS_COST, vjp)


def _calling(symbol: str) -> Rule:
    return lambda x, *rest: x.code.libm(symbol, x, *rest)


def _libm(ufunc: np.ufunc, symbol: str, vjp: Vjp | None = None) -> Elementwise:
    return _ufunc(ufunc, _FLOATS, _calling(symbol), _CALL_COST, vjp)


def _rounding(intrinsic: str) -> Rule:
    return lambda x: x.code.intrinsic(intrinsic, x) if x.dtype.kind == "f" else x


def _logical(combine: Rule) -> Rule:
    return lambda *operands: combine(*map(rules.truth, operands))


def _from_math(function: Callable[..., float], scalar: Rule, vjp: Vjp | None = None) -> Elementwise:
    name = f"math_{function.__name__}"
    return Elementwise(
        name=name, reference=function, scalar=scalar, kinds=_FLOATS, cost=_CALL_COST, vjp=vjp
    )


ADD = _ufunc(
    np.add,
    _ALL,
    lambda a, b: a | b if a.dtype.kind == "b" else a + b,
    vjp=lambda ir, g, out, a, b: (g, g),
)
SUBTRACT = _ufunc(np.subtract, _NUMBERS, operator.sub, vjp=lambda ir, g, out, a, b: (g, -g))
MULTIPLY = _ufunc(np.multiply, _ALL, operator.mul, vjp=lambda ir, g, out, a, b: (g * b, g * a))
DIVIDE = _ufunc(
    np.divide,
    _FLOATS,
    operator.truediv,
    _DIVISION_COST,
    vjp=lambda ir, g, out, a, b: (g / b, -(g / b) * out),
)
FLOOR_DIVIDE = _ufunc(np.floor_divide, _NUMBERS, rules.floor_divide, _CALL_COST, vjp=grads.flat)
REMAINDER = _ufunc(np.remainder, _NUMBERS, rules.remainder, _CALL_COST, vjp=grads.modulo)
FMOD = _ufunc(np.fmod, _NUMBERS, rules.fmod, _CALL_COST, vjp=grads.modulo)
POWER = _ufunc(np.power, _NUMBERS, rules.power, _CALL_COST, vjp=grads.power)
"""NumPy raises for a negative integer exponent, so the caller must check for one."""
FLOAT_POWER = _libm(np.float_power, "pow", vjp=grads.power)
NEGATIVE = _ufunc(np.negative, _NUMBERS, operator.neg, vjp=lambda ir, g, out, x: (-g,))
POSITIVE = _ufunc(np.positive, _NUMBERS, lambda x: x, cost=0, vjp=grads.identity)
CONJUGATE = _ufunc(np.conjugate, _NUMBERS, lambda x: x, cost=0, vjp=grads.identity)
SQUARE = _ufunc(np.square, _NUMBERS, lambda x: x * x, vjp=lambda ir, g, out, x: (2 * g * x,))
RECIPROCAL = _ufunc(
    np.reciprocal,
    _NUMBERS,
    rules.reciprocal,
    _DIVISION_COST,
    vjp=lambda ir, g, out, x: (-g * out * out,),
)
SQRT = _ufunc(
    np.sqrt,
    _FLOATS,
    lambda x: x.code.intrinsic("sqrt", x),
    _DIVISION_COST,
    vjp=lambda ir, g, out, x: (0.5 * g / out,),
)
GCD = _ufunc(np.gcd, _INTEGERS, rules.gcd, _CALL_COST)
LCM = _ufunc(np.lcm, _INTEGERS, rules.lcm, _CALL_COST)

ABSOLUTE = _ufunc(np.absolute, _ALL, rules.absolute, vjp=lambda ir, g, out, x: (g * ir.sign(x),))
FABS = _ufunc(np.fabs, _FLOATS, rules.absolute, vjp=ABSOLUTE.vjp)
SIGN = _ufunc(np.sign, _NUMBERS, rules.sign, cost=4, vjp=grads.flat)
SIGNBIT = _ufunc(np.signbit, _FLOATS, rules.signbit)
COPYSIGN = _ufunc(
    np.copysign,
    _FLOATS,
    rules.copysign,
    vjp=lambda ir, g, out, a, b: (g * ir.sign(a) * ir.copysign(1, b), None),
)
HEAVISIDE = _ufunc(
    np.heaviside,
    _FLOATS,
    rules.heaviside,
    cost=4,
    vjp=lambda ir, g, out, a, b: (None, ir.where(ir.equal(a, 0), g, 0)),
)
MAXIMUM = _ufunc(np.maximum, _ALL, rules.maximum, cost=2, vjp=grads.extreme_of_two(operator.gt))
MINIMUM = _ufunc(np.minimum, _ALL, rules.minimum, cost=2, vjp=grads.extreme_of_two(operator.lt))
FMAX = _ufunc(np.fmax, _ALL, rules.fmax, cost=2, vjp=grads.choice)
FMIN = _ufunc(np.fmin, _ALL, rules.fmin, cost=2, vjp=grads.choice)

FLOOR = _ufunc(np.floor, _ALL, _rounding("floor"), vjp=grads.flat)
CEIL = _ufunc(np.ceil, _ALL, _rounding("ceil"), vjp=grads.flat)
TRUNC = _ufunc(np.trunc, _ALL, _rounding("trunc"), vjp=grads.flat)
RINT = _ufunc(np.rint, _FLOATS, _rounding("rint"), vjp=grads.flat)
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

EXP = _maths(np.exp, vjp=lambda ir, g, out, x: (g * out,))
EXP2 = _maths(np.exp2, vjp=lambda ir, g, out, x: (g * out * _LN2,))
EXPM1 = _maths(np.expm1, vjp=lambda ir, g, out, x: (g * ir.exp(x),))
LOG = _maths(np.log, vjp=lambda ir, g, out, x: (g / x,))
LOG2 = _maths(np.log2, vjp=lambda ir, g, out, x: (g / (x * _LN2),))
LOG10 = _maths(np.log10, vjp=lambda ir, g, out, x: (g / (x * _LN10),))
LOG1P = _maths(np.log1p, vjp=lambda ir, g, out, x: (g / (1 + x),))
LOGADDEXP = _ufunc(
    np.logaddexp,
    _FLOATS,
    rules.logaddexp,
    2 * _MATHS_COST,
    vjp=lambda ir, g, out, a, b: (g * ir.exp(a - out), g * ir.exp(b - out)),
)
LOGADDEXP2 = _ufunc(
    np.logaddexp2,
    _FLOATS,
    rules.logaddexp2,
    2 * _MATHS_COST,
    vjp=lambda ir, g, out, a, b: (g * ir.exp2(a - out), g * ir.exp2(b - out)),
)
CBRT = _libm(np.cbrt, "cbrt", vjp=lambda ir, g, out, x: (g / (3 * out * out),))
HYPOT = _maths(np.hypot, vjp=lambda ir, g, out, a, b: (g * (a / out), g * (b / out)))

SIN = _maths(np.sin, vjp=lambda ir, g, out, x: (g * ir.cos(x),))
COS = _maths(np.cos, vjp=lambda ir, g, out, x: (-g * ir.sin(x),))
TAN = _maths(np.tan, vjp=lambda ir, g, out, x: (g * (1 + out * out),))
ARCSIN = _maths(np.arcsin, vjp=lambda ir, g, out, x: (g / ir.sqrt((1 - x) * (1 + x)),))
ARCCOS = _maths(np.arccos, vjp=lambda ir, g, out, x: (-g / ir.sqrt((1 - x) * (1 + x)),))
ARCTAN = _maths(np.arctan, vjp=lambda ir, g, out, x: (g / (1 + x * x),))
ARCTAN2 = _maths(np.arctan2, vjp=grads.arctan2)
SINH = _maths(np.sinh, vjp=lambda ir, g, out, x: (g * ir.cosh(x),))
COSH = _maths(np.cosh, vjp=lambda ir, g, out, x: (g * ir.sinh(x),))
TANH = _maths(np.tanh, vjp=lambda ir, g, out, x: (g * (1 - out * out),))
ARCSINH = _maths(np.arcsinh, vjp=lambda ir, g, out, x: (g / ir.hypot(x, 1),))
ARCCOSH = _maths(np.arccosh, vjp=lambda ir, g, out, x: (g / ir.sqrt((x - 1) * (x + 1)),))
ARCTANH = _maths(np.arctanh, vjp=lambda ir, g, out, x: (g / ((1 - x) * (1 + x)),))
DEG2RAD = _ufunc(
    np.deg2rad,
    _FLOATS,
    lambda x: x * (x.like(math.pi) / 180),
    vjp=lambda ir, g, out, x: (ir.deg2rad(g),),
)
RAD2DEG = _ufunc(
    np.rad2deg,
    _FLOATS,
    lambda x: x * (180 / x.like(math.pi)),
    vjp=lambda ir, g, out, x: (ir.rad2deg(g),),
)
RADIANS = _ufunc(np.radians, _FLOATS, DEG2RAD.scalar, vjp=DEG2RAD.vjp)
DEGREES = _ufunc(np.degrees, _FLOATS, RAD2DEG.scalar, vjp=RAD2DEG.vjp)

WHERE = Elementwise(
    name="where",
    reference=np.where,
    scalar=lambda test, a, b: test.select(a, b),
    kinds="b",
    vjp=lambda ir, g, out, test, a, b: (None, ir.where(test, g, 0), ir.where(test, 0, g)),
)
CLIP = Elementwise(
    name="clip", reference=np.clip, scalar=rules.clip, kinds=_ALL, cost=4, vjp=grads.clip
)
CAST = Elementwise(
    name="cast", reference=np.asarray, scalar=lambda x: x, kinds=_ALL, vjp=grads.identity
)
"""The conversion is the `cast` of what `scalar` gives to the dtype of the node's result."""

ERF = _from_math(
    math.erf, _calling("erf"), vjp=lambda ir, g, out, x: (g * _ERF_SLOPE * ir.exp(-x * x),)
)
ERFC = _from_math(
    math.erfc, _calling("erfc"), vjp=lambda ir, g, out, x: (-g * _ERF_SLOPE * ir.exp(-x * x),)
)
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
    **{
        f: _from_math(f, _calling(f.__name__), UFUNCS[getattr(np, f.__name__)].vjp)
        for f in _CALLED_BY_PYTHON
    },
    math.erf: ERF,
    math.erfc: ERFC,
    math.sqrt: SQRT,
    math.fabs: FABS,
    math.copysign: COPYSIGN,
    math.degrees: DEGREES,
    math.radians: RADIANS,
}
"""For float64 only. Where a result is not finite Python may raise, so the caller must check."""
