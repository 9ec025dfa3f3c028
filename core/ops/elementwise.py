"""The ops that compute each element of their result from one element of each operand.

`UFUNCS` has every real NumPy ufunc with one output and a loop whose inputs share a dtype. Results
are NumPy's to the bit, except that transcendental functions are within 4 ulp and a NaN may have
another sign or payload. `LIBM` has the `math` module's functions, which are Python's to the bit.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import field
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Effect, Op
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import gradient_rules as grads
from recursive.core.ops import onnx_rules as onnx
from recursive.core.ops import scalar_rules as rules
from recursive.core.ops.gradient_rules import Vjp
from recursive.core.ops.onnx_rules import Onnx
from recursive.core.ops.scalar_rules import cast as cast

Rule = Callable[..., Any]
"""`scalar(kernel, *operands)`: see `scalar_rules.py`."""


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Op):
    effects: Effect = field(default=Effect.READS, kw_only=True)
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
    ufunc: np.ufunc,
    kinds: str,
    scalar: Rule,
    cost: int = 1,
    vjp: Vjp | None = None,
    onnx: Onnx | None = None,
) -> Elementwise:
    UFUNCS[ufunc] = Elementwise(ufunc.__name__, ufunc, scalar, kinds, cost, vjp=vjp, onnx=onnx)
    return UFUNCS[ufunc]


def _maths(ufunc: np.ufunc, vjp: Vjp, onnx: Onnx) -> Elementwise:
    """One of our own maths functions, which work on whole vectors."""
    name = ufunc.__name__
    return _ufunc(
        ufunc, _FLOATS, lambda kernel, *xs: kernel.maths(name, *xs), _MATHS_COST, vjp, onnx
    )


def _calling(symbol: str) -> Rule:
    return lambda kernel, *operands: kernel.libm(symbol, *operands)


def _formula(
    ufunc: np.ufunc, kinds: str, formula: Rule, cost: int = 1, vjp: Vjp | None = None
) -> Elementwise:
    """One in the operators that registers and ONNX's tensors share."""

    def rule(builder: object, *operands: object) -> Any:
        return formula(*operands)

    return _ufunc(ufunc, kinds, rule, cost, vjp, rule)


def _libm(
    ufunc: np.ufunc, symbol: str, vjp: Vjp | None = None, onnx: Onnx | None = None
) -> Elementwise:
    return _ufunc(ufunc, _FLOATS, _calling(symbol), _CALL_COST, vjp, onnx)


def _extreme(ufunc: np.ufunc, scalar: Rule, beats: Rule, name: str) -> Elementwise:
    return _ufunc(ufunc, _ALL, scalar, 2, grads.extreme_of_two(beats), onnx.node(name))


def _log_of_sum(ufunc: np.ufunc, exp: str, unit: float) -> Elementwise:
    """`unit` is the natural logarithm of the base of `exp`."""
    scalar, vjp = rules.logaddexp(exp, unit), grads.log_of_sum(exp)
    return _ufunc(ufunc, _FLOATS, scalar, 2 * _MATHS_COST, vjp, onnx.logaddexp(unit))


def _rounding(intrinsic: str) -> Rule:
    return lambda kernel, x: kernel.intrinsic(intrinsic, x) if x.dtype.kind == "f" else x


def _logical(combine: Rule) -> Rule:
    return lambda *operands: combine(*map(rules.truth, operands))


def _from_math(
    function: Callable[..., float], scalar: Rule, vjp: Vjp | None = None, onnx: Onnx | None = None
) -> Elementwise:
    name = f"math_{function.__name__}"
    return Elementwise(name, function, scalar, _FLOATS, _CALL_COST, vjp=vjp, onnx=onnx)


def _like_ufunc(function: Callable[..., float]) -> Elementwise:
    ufunc = UFUNCS[getattr(np, function.__name__)]
    in_onnx = None if function is math.remainder else ufunc.onnx  # which rounds to the nearest
    return _from_math(function, _calling(function.__name__), ufunc.vjp, in_onnx)


ADD = _formula(
    np.add,
    _ALL,
    lambda a, b: a | b if a.dtype.kind == "b" else a + b,
    vjp=lambda ir, g, out, a, b: (g, g),
)
SUBTRACT = _formula(np.subtract, _NUMBERS, operator.sub, vjp=lambda ir, g, out, a, b: (g, -g))
MULTIPLY = _formula(np.multiply, _ALL, operator.mul, vjp=lambda ir, g, out, a, b: (g * b, g * a))
DIVIDE = _formula(
    np.divide,
    _FLOATS,
    operator.truediv,
    _DIVISION_COST,
    vjp=lambda ir, g, out, a, b: (g / b, -(g / b) * out),
)
FLOOR_DIVIDE = _ufunc(
    np.floor_divide,
    _NUMBERS,
    rules.floor_divide,
    _CALL_COST,
    vjp=grads.flat,
    onnx=onnx.floor_divide,
)
REMAINDER = _ufunc(
    np.remainder, _NUMBERS, rules.remainder, _CALL_COST, vjp=grads.modulo, onnx=onnx.remainder
)
FMOD = _ufunc(np.fmod, _NUMBERS, rules.fmod, _CALL_COST, vjp=grads.modulo, onnx=onnx.fmod)
POWER = _ufunc(np.power, _NUMBERS, rules.power, _CALL_COST, vjp=grads.power, onnx=onnx.power)
"""NumPy raises for a negative integer exponent, so the caller must check for one."""
FLOAT_POWER = _libm(np.float_power, "pow", vjp=grads.power, onnx=onnx.node("Pow"))
NEGATIVE = _formula(np.negative, _NUMBERS, operator.neg, vjp=lambda ir, g, out, x: (-g,))
POSITIVE = _formula(np.positive, _NUMBERS, lambda x: x, cost=0, vjp=grads.identity)
CONJUGATE = _formula(np.conjugate, _NUMBERS, lambda x: x, cost=0, vjp=grads.identity)
SQUARE = _formula(np.square, _NUMBERS, lambda x: x * x, vjp=lambda ir, g, out, x: (2 * g * x,))
RECIPROCAL = _ufunc(
    np.reciprocal,
    _NUMBERS,
    rules.reciprocal,
    _DIVISION_COST,
    vjp=lambda ir, g, out, x: (-g * out * out,),
    onnx=onnx.reciprocal,
)
SQRT = _ufunc(
    np.sqrt,
    _FLOATS,
    lambda kernel, x: kernel.intrinsic("sqrt", x),
    _DIVISION_COST,
    vjp=lambda ir, g, out, x: (0.5 * g / out,),
    onnx=onnx.node("Sqrt"),
)
GCD = _ufunc(np.gcd, _INTEGERS, rules.gcd, _CALL_COST)
LCM = _ufunc(np.lcm, _INTEGERS, rules.lcm, _CALL_COST)

ABSOLUTE = _formula(np.absolute, _ALL, abs, vjp=lambda ir, g, out, x: (g * ir.sign(x),))
FABS = _formula(np.fabs, _FLOATS, abs, vjp=ABSOLUTE.vjp)
SIGN = _ufunc(np.sign, _NUMBERS, rules.sign, cost=4, vjp=grads.flat, onnx=onnx.sign)
SIGNBIT = _ufunc(np.signbit, _FLOATS, rules.signbit, onnx=onnx.signbit)
COPYSIGN = _ufunc(
    np.copysign,
    _FLOATS,
    rules.copysign,
    vjp=lambda ir, g, out, a, b: (g * ir.sign(a) * ir.copysign(1, b), None),
    onnx=onnx.copysign,
)
HEAVISIDE = _ufunc(
    np.heaviside,
    _FLOATS,
    rules.heaviside,
    cost=4,
    vjp=lambda ir, g, out, a, b: (None, ir.where(ir.equal(a, 0), g, 0)),
    onnx=onnx.heaviside,
)
MAXIMUM = _extreme(np.maximum, rules.maximum, operator.gt, "Max")
MINIMUM = _extreme(np.minimum, rules.minimum, operator.lt, "Min")
FMAX = _ufunc(np.fmax, _ALL, rules.fmax, cost=2, vjp=grads.choice, onnx=onnx.ignoring_nan("Max"))
FMIN = _ufunc(np.fmin, _ALL, rules.fmin, cost=2, vjp=grads.choice, onnx=onnx.ignoring_nan("Min"))

FLOOR = _ufunc(np.floor, _ALL, _rounding("floor"), vjp=grads.flat, onnx=onnx.rounding("Floor"))
CEIL = _ufunc(np.ceil, _ALL, _rounding("ceil"), vjp=grads.flat, onnx=onnx.rounding("Ceil"))
TRUNC = _ufunc(np.trunc, _ALL, _rounding("trunc"), vjp=grads.flat, onnx=onnx.trunc)
RINT = _ufunc(np.rint, _FLOATS, _rounding("rint"), vjp=grads.flat, onnx=onnx.node("Round"))
NEXTAFTER = _libm(np.nextafter, "nextafter")
SPACING = _ufunc(np.spacing, _FLOATS, rules.spacing, cost=3)

LESS = _formula(np.less, _ALL, operator.lt)
LESS_EQUAL = _formula(np.less_equal, _ALL, operator.le)
GREATER = _formula(np.greater, _ALL, operator.gt)
GREATER_EQUAL = _formula(np.greater_equal, _ALL, operator.ge)
EQUAL = _formula(np.equal, _ALL, lambda a, b: a.eq(b))
NOT_EQUAL = _formula(np.not_equal, _ALL, lambda a, b: a.ne(b))
ISNAN = _ufunc(np.isnan, _ALL, lambda kernel, x: x.ne(x), onnx=onnx.isnan)
ISINF = _ufunc(np.isinf, _ALL, rules.isinf, onnx=onnx.isinf)
ISFINITE = _ufunc(np.isfinite, _ALL, rules.isfinite, onnx=rules.isfinite)

LOGICAL_AND = _formula(np.logical_and, _ALL, _logical(operator.and_))
LOGICAL_OR = _formula(np.logical_or, _ALL, _logical(operator.or_))
LOGICAL_XOR = _formula(np.logical_xor, _ALL, _logical(operator.xor))
LOGICAL_NOT = _formula(np.logical_not, _ALL, _logical(operator.invert))
BITWISE_AND = _formula(np.bitwise_and, _BITS, operator.and_)
BITWISE_OR = _formula(np.bitwise_or, _BITS, operator.or_)
BITWISE_XOR = _formula(np.bitwise_xor, _BITS, operator.xor)
INVERT = _formula(np.invert, _BITS, operator.invert)
LEFT_SHIFT = _ufunc(np.left_shift, _INTEGERS, rules.left_shift, cost=2, onnx=onnx.left_shift)
RIGHT_SHIFT = _ufunc(np.right_shift, _INTEGERS, rules.right_shift, cost=2, onnx=onnx.right_shift)
BITWISE_COUNT = _ufunc(
    np.bitwise_count, _INTEGERS, rules.bitwise_count, cost=4, onnx=onnx.bitwise_count
)

EXP = _maths(np.exp, vjp=lambda ir, g, out, x: (g * out,), onnx=onnx.node("Exp"))
EXP2 = _maths(
    np.exp2,
    vjp=lambda ir, g, out, x: (g * out * _LN2,),
    onnx=lambda graph, x: x.like(2).apply("Pow", x),
)
EXPM1 = _maths(np.expm1, vjp=lambda ir, g, out, x: (g * ir.exp(x),), onnx=onnx.expm1)
LOG = _maths(np.log, vjp=lambda ir, g, out, x: (g / x,), onnx=onnx.node("Log"))
LOG2 = _maths(np.log2, vjp=lambda ir, g, out, x: (g / (x * _LN2),), onnx=onnx.logarithm(2))
LOG10 = _maths(np.log10, vjp=lambda ir, g, out, x: (g / x * (1 / _LN10),), onnx=onnx.logarithm(10))
LOG1P = _maths(np.log1p, vjp=lambda ir, g, out, x: (g / (1 + x),), onnx=onnx.log1p)
LOGADDEXP = _log_of_sum(np.logaddexp, "exp", 1)
LOGADDEXP2 = _log_of_sum(np.logaddexp2, "exp2", _LN2)
CBRT = _libm(np.cbrt, "cbrt", vjp=lambda ir, g, out, x: (g / (3 * out * out),), onnx=onnx.cbrt)
HYPOT = _maths(np.hypot, vjp=grads.hypot, onnx=onnx.hypot)

SIN = _maths(np.sin, vjp=lambda ir, g, out, x: (g * ir.cos(x),), onnx=onnx.node("Sin"))
COS = _maths(np.cos, vjp=lambda ir, g, out, x: (-g * ir.sin(x),), onnx=onnx.node("Cos"))
TAN = _maths(np.tan, vjp=lambda ir, g, out, x: (g * (1 + out * out),), onnx=onnx.tan)
ARCSIN = _maths(
    np.arcsin, vjp=lambda ir, g, out, x: (g / ir.sqrt((1 - x) * (1 + x)),), onnx=onnx.arcsin
)
ARCCOS = _maths(
    np.arccos, vjp=lambda ir, g, out, x: (-g / ir.sqrt((1 - x) * (1 + x)),), onnx=onnx.arccos
)
ARCTAN = _maths(np.arctan, vjp=lambda ir, g, out, x: (g / (1 + x * x),), onnx=onnx.arctan)
ARCTAN2 = _maths(np.arctan2, vjp=grads.arctan2, onnx=onnx.arctan2)
SINH = _maths(np.sinh, vjp=lambda ir, g, out, x: (g * ir.cosh(x),), onnx=onnx.sinh)
COSH = _maths(np.cosh, vjp=lambda ir, g, out, x: (g * ir.sinh(x),), onnx=onnx.cosh)
TANH = _maths(np.tanh, vjp=lambda ir, g, out, x: (g * (1 - out * out),), onnx=onnx.node("Tanh"))
ARCSINH = _maths(np.arcsinh, vjp=lambda ir, g, out, x: (g / ir.hypot(x, 1),), onnx=onnx.arcsinh)
ARCCOSH = _maths(
    np.arccosh,
    vjp=lambda ir, g, out, x: (g / (ir.sqrt(x - 1) * ir.sqrt(x + 1)),),
    onnx=onnx.arccosh,
)
ARCTANH = _maths(
    np.arctanh, vjp=lambda ir, g, out, x: (g / ((1 - x) * (1 + x)),), onnx=onnx.arctanh
)
DEG2RAD = _formula(
    np.deg2rad,
    _FLOATS,
    lambda x: x * (x.like(math.pi) / 180),
    vjp=lambda ir, g, out, x: (ir.deg2rad(g),),
)
RAD2DEG = _formula(
    np.rad2deg,
    _FLOATS,
    lambda x: x * (180 / x.like(math.pi)),
    vjp=lambda ir, g, out, x: (ir.rad2deg(g),),
)
RADIANS = _ufunc(np.radians, _FLOATS, DEG2RAD.scalar, vjp=DEG2RAD.vjp, onnx=DEG2RAD.onnx)
DEGREES = _ufunc(np.degrees, _FLOATS, RAD2DEG.scalar, vjp=RAD2DEG.vjp, onnx=RAD2DEG.onnx)

WHERE = Elementwise(
    name="where",
    attrs="_unpredictable?",
    reference=np.where,
    scalar=lambda kernel, test, a, b: test.select(a, b),
    kinds="b",
    vjp=lambda ir, g, out, test, a, b: (None, ir.where(test, g, 0), ir.where(test, 0, g)),
    onnx=onnx.where,
)
CLIP = Elementwise(
    name="clip",
    reference=np.clip,
    scalar=rules.clip,
    kinds=_ALL,
    cost=4,
    vjp=grads.clip,
    onnx=lambda graph, x, low, high: x.maximum(low).minimum(high),
)
CAST = Elementwise(
    "cast", np.asarray, rules.identity, _ALL, vjp=grads.identity, onnx=rules.identity
)
"""The conversion is the `cast` of what `scalar` gives to the dtype of the node's result."""

ERF = _from_math(
    math.erf,
    _calling("erf"),
    vjp=lambda ir, g, out, x: (g * _ERF_SLOPE * ir.exp(-x * x),),
    onnx=onnx.erf,
)
ERFC = _from_math(
    math.erfc,
    _calling("erfc"),
    vjp=lambda ir, g, out, x: (-g * _ERF_SLOPE * ir.exp(-x * x),),
    onnx=onnx.erfc,
)
MATH_HYPOT = _from_math(math.hypot, _calling("hypot"), vjp=grads.hypot, onnx=onnx.hypot)

# CPython has its own `gamma`, `lgamma` and `hypot`, whose last bits differ from the C library's.
_CALLED_BY_PYTHON: tuple[Callable[..., float], ...] = (
    *(math.exp, math.exp2, math.expm1, math.log, math.log2, math.log10, math.log1p),
    *(math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.atan2),
    *(math.sinh, math.cosh, math.tanh, math.asinh, math.acosh, math.atanh),
    *(math.pow, math.cbrt, math.fmod, math.remainder, math.nextafter),
)
LIBM: dict[Callable[..., float], Elementwise] = {
    **{f: _like_ufunc(f) for f in _CALLED_BY_PYTHON},
    math.erf: ERF,
    math.erfc: ERFC,
    math.sqrt: SQRT,
    math.fabs: FABS,
    math.copysign: COPYSIGN,
    math.degrees: DEGREES,
    math.radians: RADIANS,
}
"""For float64 only. Where a result is not finite Python may raise, so the caller must check."""
