"""Formulas that stand in for library functions in code that is being differentiated.

They agree with the library only up to rounding, so other code calls the library itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from recursive.core.library.registry import find


def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    highest = np.max(a, axis=axis, keepdims=True)
    shift = np.where(np.isfinite(highest), highest, 0)
    total = np.log(np.sum(np.exp(a - shift), axis=axis, keepdims=True)) + shift
    return np.sum(total, axis=axis, keepdims=keepdims)


def softmax(x: Any, axis: Any = None) -> Any:
    odds = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return odds / np.sum(odds, axis=axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    return x - logsumexp(x, axis, keepdims=True)


def matrix_power(a: Any, n: int) -> Any:
    factor = np.linalg.inv(a) if n < 0 else a
    product = np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    for _ in range(abs(n)):
        product = product @ factor
    return product


def multi_dot(arrays: Any) -> Any:
    product = arrays[0]
    for factor in arrays[1:]:
        product = product @ factor
    return product


def vecdot(x1: Any, x2: Any, /) -> Any:
    return np.einsum("...i,...i->...", x1, x2)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
    widths = dx if x is None else np.diff(x)
    return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2, axis=-1)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "numpy.linalg.matrix_power": matrix_power,
    "numpy.linalg.multi_dot": multi_dot,
    "numpy.trapezoid": trapezoid,
    "numpy.vecdot": vecdot,
    "scipy.special.log_softmax": log_softmax,
    "scipy.special.logsumexp": logsumexp,
    "scipy.special.softmax": softmax,
}


def equivalent_of(function: object) -> Callable[..., Any] | None:
    return next((it for name, it in _BY_NAME.items() if function and find(name) is function), None)
