"""What two calls must have in common for `compile` to give them the same trace."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from recursive.core.objects.instances import CONTAINERS, entries, is_module_class


class _Same:
    """Compares an object that has no hash by identity, and keeps that identity its own."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Same and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def signature_of(value: Any, seen: dict[int, int]) -> object:
    """`seen` numbers the mutable objects, so that one passed twice differs from two equal ones."""
    cls = type(value)
    if issubclass(cls, np.ndarray):
        return cls, value.dtype, value.shape, seen.setdefault(id(value), len(seen))
    if cls in (int, bool, str):
        return cls, value
    if issubclass(cls, CONTAINERS):
        number = None if issubclass(cls, tuple) else seen.setdefault(id(value), len(seen))
        items = [(_constant(key), signature_of(item, seen)) for key, item in entries(value)]
        return cls, number, _setting(value), *items
    if issubclass(cls, (np.number, np.random.Generator, np.random.RandomState)):
        return cls
    if is_module_class(cls):  # its attributes are read and guarded, as a model's are
        return cls, seen.setdefault(id(value), len(seen))
    return _constant(value)


def _constant(value: Any) -> object:
    """Stricter than `==`, which takes 1 for 1.0, 0.0 for -0.0, and no NaN for itself."""
    cls = type(value)
    if cls in (float, complex, slice, range, bytearray):
        return cls, repr(value)
    if issubclass(cls, np.number):
        return cls, value.dtype, value.tobytes()
    if cls in (tuple, set, frozenset):
        return cls, *map(_constant, value)
    return (cls, value) if isinstance(value, Hashable) else _Same(value)


def _setting(container: object) -> object:
    if isinstance(container, defaultdict):
        return _constant(container.default_factory)
    return container.maxlen if isinstance(container, deque) else None
