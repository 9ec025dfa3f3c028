"""The ways of folding many elements into one. Back ends supply the arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recursive.core.ops import gradient_rules


@dataclass(frozen=True, repr=False)
class Reduction:
    name: str
    reference: Callable[..., Any]
    needs_elements: bool = False
    """It has no identity, so NumPy refuses to reduce an empty axis."""
    vjp: gradient_rules.Vjp | None = field(default=None, repr=False)
    """Also takes the axes, which `g` and `out` still have. What it gives is then broadcast."""

    def __repr__(self) -> str:
        return self.name


SUM = Reduction("sum", np.sum, vjp=lambda ir, g, out, x, axes: (g,))
PROD = Reduction("prod", np.prod, vjp=gradient_rules.product)
MAX = Reduction("max", np.max, needs_elements=True, vjp=gradient_rules.extreme)
MIN = Reduction("min", np.min, needs_elements=True, vjp=gradient_rules.extreme)
ANY = Reduction("any", np.any)
ALL = Reduction("all", np.all)

# Over one axis, or over all, giving the flat index in C order. The first NaN or extreme wins.
ARGMAX = Reduction("argmax", np.argmax, needs_elements=True)
ARGMIN = Reduction("argmin", np.argmin, needs_elements=True)
