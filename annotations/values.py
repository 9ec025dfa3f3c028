"""Values to types."""

from __future__ import annotations

from typing import Any

import numpy as np

from recursive.annotations.identity import is_singleton
from recursive.annotations.layout import Layout
from recursive.annotations.types import (
    BOOL,
    FLOAT,
    INT,
    Array,
    DType,
    Instance,
    Scalar,
    Singleton,
    Type,
)

INT_RANGE = range(-(2**63), 2**63)
NUMPY_SCALARS = frozenset(
    np.dtype(name).type
    for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)
_SCALARS = {type.cls: type for type in (BOOL, INT, FLOAT, *map(Scalar, NUMPY_SCALARS))}


def is_machine_dtype(dtype: DType) -> bool:
    """Whether native code computes with elements of this dtype."""
    return dtype.type in NUMPY_SCALARS and dtype.isnative and dtype.metadata is None


def type_of(value: Any) -> Type:
    """The most exact type. What has no machine form, like a huge int, is an `Instance`."""
    cls = type(value)
    if cls in _SCALARS and (cls is not int or value in INT_RANGE):
        return _SCALARS[cls]
    if cls is np.ndarray and _is_machine_array(value):
        layout = Layout.of(value.shape, value.strides, value.itemsize)
        return Array(value.dtype, value.shape, layout, value.flags.writeable)
    if is_singleton(value):
        return Singleton(value)
    return Instance(cls, value.dtype if cls is np.ndarray else None)


def _is_machine_array(array: np.ndarray[Any, Any]) -> bool:
    return is_machine_dtype(array.dtype) and array.flags.aligned
