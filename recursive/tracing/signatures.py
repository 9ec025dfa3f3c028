"""What two calls must have in common for `compile` to give them the same trace."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from recursive.objects import CONTAINERS, entries, is_module_class


class _Same:
    """Compares an object that has no hash by identity, and keeps that identity its own."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Same and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def signature_of(value: Any) -> object:
    cls = type(value)
    if issubclass(cls, np.ndarray):
        return cls, value.dtype, value.shape
    if cls in (int, bool, str):
        return cls, value
    if cls in (float, complex, slice):
        return cls, repr(value)  # which tells 0.0 from -0.0, and makes NaN equal to itself
    if issubclass(cls, CONTAINERS):
        return cls, *[(signature_of(key), signature_of(item)) for key, item in entries(value)]
    if issubclass(cls, (np.number, np.random.Generator, np.random.RandomState)):
        return cls
    if is_module_class(cls):  # its attributes are read and guarded, as a model's are
        return cls
    if cls in (set, bytearray):
        return cls, frozenset(value) if cls is set else bytes(value)
    return (cls, value) if isinstance(value, Hashable) else _Same(value)
