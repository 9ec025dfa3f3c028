"""Whether NumPy would now raise for a floating-point error, which native code does not notice."""

from __future__ import annotations

import functools
import re
import warnings

import numpy as np

_ERRORS = ("divide by zero", "overflow", "underflow", "invalid value")
_OTHER_PLACES = ("accumulate", "at", "cast", "dot", "reduce")


def why_observed() -> str | None:
    """Why code must run through NumPy now, if it must."""
    if not (modes := {*np.geterr().values()}) <= {"ignore", "warn"}:
        return "`np.errstate` asks for floating-point errors, which only NumPy reports"
    if "warn" in modes and _may_raise():
        return "a warning filter makes an error of `RuntimeWarning`, which only NumPy gives"
    return None


def _may_raise() -> bool:
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category):
            if action == "error" and (not message or _matches_any(message)):
                return True
            if not (message or module or line):
                return False
    return vars(warnings).get("defaultaction") == "error"


@functools.lru_cache(maxsize=64)
def _matches_any(message: re.Pattern[str] | str) -> bool:
    ufuncs = [it.__name__ for it in vars(np).values() if isinstance(it, np.ufunc)]
    places = [*ufuncs, *(f"scalar {name}" for name in ufuncs), *_OTHER_PLACES]
    texts = (f"{error} encountered in {place}" for error in _ERRORS for place in places)
    return any(re.match(message, text) for text in texts)
