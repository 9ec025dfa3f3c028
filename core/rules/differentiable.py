"""Formulas that replace library functions in code that is being differentiated.

They agree with the library only up to rounding, so other code calls the library itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from recursive.core.library import shipped_numpy as np
from recursive.core.library.facts import Fact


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


def expit(x: Any, /) -> Any:
    """With no overflow, which would lose the gradient of its logarithm."""
    real = np.multiply(x, 1.0)
    odds = np.exp(np.where(real < 0, real, -real))
    return np.where(real < 0, odds, 1) / (1 + odds)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """At a knot, the slope is the mean of those of the segments that meet there."""
    keys, knots, values = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, float)
    last = len(knots) - 1
    is_increasing = last == 0 or np.all(knots[:-1] <= knots[1:])
    if knots.ndim != 1 or knots.shape != values.shape or not is_increasing:
        raise ValueError("a gradient of `np.interp` needs increasing knots, and a value for each")
    at = np.maximum(np.searchsorted(knots, keys, "right") - 1, 0)
    before, after = np.maximum(at - 1, 0), np.minimum(at + 1, last)
    rise = (values[after] - values[at]) / (knots[after] - knots[at])
    earlier = (values[at] - values[before]) / (knots[at] - knots[before])
    has_rise, has_earlier = np.isfinite(rise), np.isfinite(earlier)
    total = np.where(has_rise, rise, 0) + np.where(has_earlier, earlier, 0)
    slope = np.where(keys == knots[at], np.where(has_rise & has_earlier, total / 2, total), rise)
    inside = values[at] + slope * (keys - knots[at])
    is_unbounded = np.isinf(values[at]) & (values[at] != -values[after]) & ~np.isnan(values[after])
    inside = np.where(is_unbounded & ~np.isnan(keys), values[at], inside)
    below, above = values[0] if left is None else left, values[last] if right is None else right
    return np.where(keys < knots[0], below, np.where(keys > knots[last], above, inside)) * 1.0


def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _mean_of_present(a, np.isnan(a), axis, 0, keepdims)


def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    deviations = np.asarray(a) - nanmean(a, axis, keepdims=True)
    return _mean_of_present(deviations * deviations, np.isnan(a), axis, ddof, keepdims)


def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    return np.sqrt(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _mean_of_present(a: Any, is_missing: Any, axis: Any, ddof: Any, keepdims: bool) -> Any:
    total = np.sum(np.where(is_missing, 0, a) * 1.0, axis=axis, keepdims=keepdims)
    count = np.sum(~is_missing, axis=axis, keepdims=keepdims) - ddof
    return total / np.where(count > 0, count, np.nan).astype(total.dtype)


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme_of_present(np.max, -np.inf, np.asarray(a), axis, keepdims)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme_of_present(np.min, np.inf, np.asarray(a), axis, keepdims)


def _extreme_of_present(extreme: Any, loser: float, a: Any, axis: Any, keepdims: bool) -> Any:
    if a.dtype.kind != "f":
        return extreme(a, axis=axis, keepdims=keepdims)
    is_skipped = np.isnan(a) & ~np.all(np.isnan(a), axis=axis, keepdims=True)
    return extreme(np.where(is_skipped, loser, a), axis=axis, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.prod(np.where(np.isnan(a), 1, a), axis=axis, keepdims=keepdims)


def nancumsum(a: Any, axis: Any = None) -> Any:
    return np.cumsum(np.where(np.isnan(a), 0, a), axis)


def nancumprod(a: Any, axis: Any = None) -> Any:
    return np.cumprod(np.where(np.isnan(a), 1, a), axis)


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


def formula_for(function: Any) -> Callable[..., Any] | None:
    return globals()[function.__name__] if Fact.HAS_FORMULA.holds_for(function) else None
