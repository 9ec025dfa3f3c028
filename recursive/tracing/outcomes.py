"""The result of a run and the state that it leaves, and how two runs differ."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.instances import SCALARS
from recursive.tracing import contents
from recursive.tracing.contents import Contents
from recursive.tracing.snapshot import GENERATORS, Snapshot, is_holder


def outcome(snapshot: Snapshot, run: Callable[[], Any]) -> Contents:
    """A copy of a run's result and of the state that it leaves, by name."""
    parts: Contents = {"the result": run()}
    for key in snapshot.states:
        value, place = snapshot.objects[key]
        kind = "the generator " if issubclass(type(value), GENERATORS) else ""
        parts[f"{kind}`{place}`", key] = snapshot.state_of(value)
    return {name: _copied(part, snapshot, {}) for name, part in parts.items()}


@dataclass(frozen=True)
class _Made:
    """A container or an object that the run has made."""

    cls: type
    parts: Contents


def _copied(value: Any, snapshot: Snapshot, seen: dict[int, Any]) -> Any:
    cls = type(value)
    if issubclass(cls, np.ndarray):
        is_masked = id(value) not in snapshot.objects and np.ma.isMA(value)
        return value.copy() if is_masked else np.array(value)
    if id(value) in snapshot.states or not (issubclass(cls, tuple) or is_holder(cls)):
        return value
    if id(value) not in seen:
        made = seen[id(value)] = _Made(cls, {})
        held = dict(enumerate(value)) if issubclass(cls, tuple) else contents.of(value)
        made.parts.update((key, _copied(item, snapshot, seen)) for key, item in held.items())
    return seen[id(value)]


def difference(expected: Contents, found: Contents, digits: float = 0.7) -> str | None:
    """The first difference, in words. Floats must agree in this share of their digits."""
    for name, part in expected.items():
        if how := _difference(part, found[name], digits):
            return f"{name if isinstance(name, str) else name[0]}{how}"
    return None


def _difference(expected: Any, found: Any, digits: float) -> str | None:
    cls = type(expected)
    if expected is found:
        return None
    if _class_of(expected) is not _class_of(found):
        return f" is a `{_class_of(found).__name__}`, and not a `{_class_of(expected).__name__}`"
    if cls is _Made:
        if expected.parts.keys() != found.parts.keys():
            return " has other items or attributes"
        for key, part in expected.parts.items():
            if how := _difference(part, found.parts[key], digits):
                return contents.step(key) + how
        return None
    if issubclass(cls, (np.ndarray, np.generic, float, complex)):
        return _difference_of_arrays(np.asarray(expected), np.asarray(found), digits)
    is_comparable = cls in SCALARS or issubclass(cls, (set, frozenset, range, slice, np.dtype))
    return f" is {found!r}, and not {expected!r}" if is_comparable and expected != found else None


def _class_of(value: object) -> type:
    return value.cls if type(value) is _Made else type(value)


def _difference_of_arrays(expected: Any, found: Any, digits: float) -> str | None:
    if (expected.dtype, expected.shape) != (found.dtype, found.shape):
        return (
            f" is {found.dtype}{list(found.shape)}, and not {expected.dtype}{list(expected.shape)}"
        )
    if expected.tobytes() == found.tobytes():
        return None
    if expected.dtype.kind not in "fc":
        return None if np.array_equal(expected, found) else " has other values"
    # Even for the same calls, the last bits of a sum may depend on where an array lies.
    scale = np.abs(expected).max(where=np.isfinite(expected), initial=0)
    tolerance = scale * np.finfo(expected.dtype).eps ** digits
    if np.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True):
        return None
    return f" differs by {np.abs(found - expected).max():.3g}"
