"""Maths functions as inlinable code that works on whole vectors, in float32 and float64.

Each is within 4 ulp everywhere, subnormals included, and treats infinities, NaN and signed zeros
as C does. On one machine, a result does not depend on the number of lanes or on the other lanes.
None branches, except that `sin`, `cos` and `tan` leave huge arguments to the C library,
as `power` leaves float64.
"""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.backends.llvm.emit import Reg
from recursive.core.backends.llvm.maths import exponential as exp
from recursive.core.backends.llvm.maths import trigonometric as trig
from recursive.core.backends.llvm.maths.floats import call_outlined

_ALL: tuple[Callable[..., Reg], ...] = (
    *(exp.exp, exp.exp2, exp.expm1, exp.log, exp.log2, exp.log10, exp.log1p, exp.power),
    *(exp.sinh, exp.cosh, exp.tanh, exp.arcsinh, exp.arccosh, exp.arctanh),
    *(trig.sin, trig.cos, trig.tan, trig.hypot),
    *(trig.arcsin, trig.arccos, trig.arctan, trig.arctan2),
)
FUNCTIONS = {function.__name__: function for function in _ALL}


def call(name: str, *operands: Reg) -> Reg:
    lanes = max(x.lanes for x in operands)
    return call_outlined(name, FUNCTIONS[name], [x.splat(lanes) for x in operands], "alwaysinline")
