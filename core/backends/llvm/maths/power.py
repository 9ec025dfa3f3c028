"""Powers of float32, worked out in float64, so that whole results are exact.

Float64 has no wider type, and programs count on `10.0 ** 3`, so it stays with the C library.
"""

from __future__ import annotations

import math

from recursive.core.backends.llvm.emit import F64, Reg
from recursive.core.backends.llvm.maths.exponential import exp
from recursive.core.backends.llvm.maths.floats import copysign
from recursive.core.backends.llvm.maths.logarithm import log


def power(x: Reg, y: Reg) -> Reg:
    if x.dtype == F64:
        return x.code.libm("pow", x, y)
    size = abs(x)
    result = exp(y.cast(F64) * log(size.cast(F64))).cast(x.dtype)
    result = (y.eq(0) | (size.eq(1) & y.eq(y)) | x.eq(1)).select(1, result)
    is_odd = _is_whole(y) & ~_is_whole(y * 0.5)
    is_complex = (x < 0) & (size < math.inf) & ~_is_whole(y)
    return is_complex.select(math.nan, is_odd.select(copysign(result, x), result))


def _is_whole(x: Reg) -> Reg:
    return x.code.intrinsic("trunc", x).eq(x)
