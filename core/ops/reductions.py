"""The ways of folding many elements into one. Back ends supply the arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import gradient_rules
from recursive.core.ops import onnx_array_rules as onnx
from recursive.core.ops.onnx_rules import Onnx


@dataclass(frozen=True, repr=False)
class Reduction:
    name: str
    reference: Callable[..., Any]
    combine: np.ufunc | None
    """The ufunc whose `reduce` it is. A search for a position has none."""
    onnx: Onnx
    vjp: gradient_rules.Vjp | None = field(default=None, repr=False)
    """Also takes the axes, which `g` and `out` still have. What it gives is then broadcast."""

    @property
    def needs_elements(self) -> bool:
        """It has no identity, so NumPy refuses to reduce an empty axis."""
        return self.combine is None or self.combine.identity is None

    def __repr__(self) -> str:
        return self.name


SUM = Reduction("sum", np.sum, np.add, onnx.total, vjp=lambda ir, g, out, x, axes: (g,))
PROD = Reduction("prod", np.prod, np.multiply, onnx.product_of, vjp=gradient_rules.product)
MAX = Reduction("max", np.max, np.maximum, onnx.extreme("ReduceMax"), vjp=gradient_rules.extreme)
MIN = Reduction("min", np.min, np.minimum, onnx.extreme("ReduceMin"), vjp=gradient_rules.extreme)
ANY = Reduction("any", np.any, np.logical_or, onnx.any_of)
ALL = Reduction("all", np.all, np.logical_and, onnx.all_of)
ASSOCIATIVE = (SUM, MAX, MIN, ANY, ALL)
"""Those that may be done in parts. A product could then overflow where NumPy's does not."""

# Over one axis, or over all, giving the flat index in C order. The first NaN or extreme wins.
ARGMAX = Reduction("argmax", np.argmax, None, onnx.position_of("ArgMax"))
ARGMIN = Reduction("argmin", np.argmin, None, onnx.position_of("ArgMin"))
