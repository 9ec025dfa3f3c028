"""The op for each of libcst's operator classes."""

from __future__ import annotations

import libcst as cst

from recursive.core.ir import Op
from recursive.core.ops import python

_ARITHMETIC = {
    "+": (cst.Add, cst.AddAssign),
    "-": (cst.Subtract, cst.SubtractAssign),
    "*": (cst.Multiply, cst.MultiplyAssign),
    "/": (cst.Divide, cst.DivideAssign),
    "//": (cst.FloorDivide, cst.FloorDivideAssign),
    "%": (cst.Modulo, cst.ModuloAssign),
    "**": (cst.Power, cst.PowerAssign),
    "@": (cst.MatrixMultiply, cst.MatrixMultiplyAssign),
    "&": (cst.BitAnd, cst.BitAndAssign),
    "|": (cst.BitOr, cst.BitOrAssign),
    "^": (cst.BitXor, cst.BitXorAssign),
    "<<": (cst.LeftShift, cst.LeftShiftAssign),
    ">>": (cst.RightShift, cst.RightShiftAssign),
}

_OPS: dict[type, Op] = {
    **{plain: python.BINARY[symbol] for symbol, (plain, _) in _ARITHMETIC.items()},
    **{in_place: python.AUGMENTED[f"{symbol}="] for symbol, (_, in_place) in _ARITHMETIC.items()},
    cst.Minus: python.UNARY["-"],
    cst.Plus: python.UNARY["+"],
    cst.BitInvert: python.UNARY["~"],
    cst.Not: python.NOT,
    cst.Equal: python.COMPARISONS["=="],
    cst.NotEqual: python.COMPARISONS["!="],
    cst.LessThan: python.COMPARISONS["<"],
    cst.LessThanEqual: python.COMPARISONS["<="],
    cst.GreaterThan: python.COMPARISONS[">"],
    cst.GreaterThanEqual: python.COMPARISONS[">="],
    cst.Is: python.IS,
    cst.IsNot: python.IS_NOT,
    cst.In: python.IN,
    cst.NotIn: python.NOT_IN,
}


def op_of(operator: cst.CSTNode) -> Op:
    return _OPS[type(operator)]
