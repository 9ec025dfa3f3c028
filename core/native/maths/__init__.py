"""Maths functions as inlinable code that works on whole vectors, in float32 and float64.

Each is within 4 ulp everywhere, subnormals included, and treats infinities, NaN and signed zeros
as C does. On one machine, a result does not depend on the number of lanes or on the other lanes.
None branches, except that `sin` and `cos` leave huge arguments to the C library.
"""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.native.emit import Reg
from recursive.core.native.maths.exponential import exp, exp2, expm1, tanh
from recursive.core.native.maths.logarithm import log, log1p, log2, log10
from recursive.core.native.maths.outline import call_outlined
from recursive.core.native.maths.trigonometric import cos, sin

FUNCTIONS: dict[str, Callable[[Reg], Reg]] = {
    function.__name__: function
    for function in (exp, exp2, expm1, tanh, log, log2, log10, log1p, sin, cos)
}


def call(name: str, x: Reg) -> Reg:
    return call_outlined(name, FUNCTIONS[name], x, "inlinehint")
