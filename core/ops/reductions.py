"""The ways of folding many elements into one. Back ends supply the arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recursive.core.ops import gradient_rules
from recursive.core.ops import onnx_array_rules as onnx
from recursive.core.ops.onnx_rules import Onnx


@dataclass(frozen=True, repr=False)
class Reduction:
    name: str
    reference: Callable[..., Any]
    onnx: Onnx
    needs_elements: bool = False
    """It has no identity, so NumPy refuses to reduce an empty axis."""
    vjp: gradient_rules.Vjp | None = field(default=None, repr=False)
    """Also takes the axes, which `g` and `out` still have. What it gives is then broadcast."""

    def __repr__(self) -> str:
        return self.name


SUM = Reduction("sum", np.sum, onnx.total, vjp=lambda ir, g, out, x, axes: (g,))
PROD = Reduction("prod", np.prod, onnx.product_of, vjp=gradient_rules.product)
MAX = Reduction(
    "max", np.max, onnx.extreme("ReduceMax"), needs_elements=True, vjp=gradient_rules.extreme
)
MIN = Reduction(
    "min", np.min, onnx.extreme("ReduceMin"), needs_elements=True, vjp=gradient_rules.extreme
)
ANY = Reduction("any", np.any, onnx.any_of)
ALL = Reduction("all", np.all, onnx.all_of)

# Over one axis, or over all, giving the flat index in C order. The first NaN or extreme wins.
ARGMAX = Reduction("argmax", np.argmax, onnx.position_of("ArgMax"), needs_elements=True)
ARGMIN = Reduction("argmin", np.argmin, onnx.position_of("ArgMin"), needs_elements=True)
