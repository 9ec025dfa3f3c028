"""The gradient of a determinant, which a singular matrix has too."""

from __future__ import annotations

import numpy as np

from recursive.core.ops.linalg import cofactors
from recursive.core.rules.numpy import notation
from recursive.core.rules.registry import rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import Symbol

__all__ = ["cofactors"]


@rule(cofactors)
def _cofactors(cx: Context, a: Symbol) -> Symbol:
    """The native form of the cofactors, which takes a side exit for a singular matrix."""
    determinant = notation.call(cx, np.linalg.det, a)
    (abs(determinant) >= float(np.finfo(determinant.dtype).tiny)).guard()
    inverse = notation.call(cx, np.linalg.inv, notation.call(cx, np.transpose, a))
    return (inverse * determinant).symbol
