"""Maths functions as inlinable code that works on whole vectors, in float32 and float64.

Each is within 4 ulp everywhere, subnormals included, and treats infinities, NaN and signed zeros
as C does. On one machine, a result does not depend on the number of lanes or on the other lanes.
None branches, except that `sin`, `cos` and `tan` leave huge arguments to the C library,
as `power` leaves float64.
"""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.backends.llvm.emit import Reg
from recursive.core.backends.llvm.maths.angles import arccos, arcsin, arctan, arctan2, hypot
from recursive.core.backends.llvm.maths.exponential import cosh, exp, exp2, expm1, sinh, tanh
from recursive.core.backends.llvm.maths.logarithm import (
    arccosh,
    arcsinh,
    arctanh,
    log,
    log1p,
    log2,
    log10,
)
from recursive.core.backends.llvm.maths.outline import call_outlined
from recursive.core.backends.llvm.maths.power import power
from recursive.core.backends.llvm.maths.trigonometric import cos, sin, tan

_ALL: tuple[Callable[..., Reg], ...] = (
    *(exp, exp2, expm1, log, log2, log10, log1p, power),
    *(sin, cos, tan, arcsin, arccos, arctan, arctan2, hypot),
    *(sinh, cosh, tanh, arcsinh, arccosh, arctanh),
)
FUNCTIONS = {function.__name__: function for function in _ALL}


def call(name: str, *operands: Reg) -> Reg:
    lanes = max(x.lanes for x in operands)
    return call_outlined(name, FUNCTIONS[name], [x.splat(lanes) for x in operands], "inlinehint")
