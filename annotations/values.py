"""Values to types."""

from __future__ import annotations

import enum
import sys
import types
from typing import Any

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array, DType, Instance, Scalar, Singleton, Type

INT_RANGE = range(-(2**63), 2**63)
NUMPY_SCALARS = frozenset(
    np.dtype(name).type
    for name in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)


class Unique:
    """A base for objects that, as functions and classes do, mean nothing but their identity."""

    __slots__ = ()


_UNIQUE = (
    Unique,
    type,
    enum.Enum,
    np.ufunc,
    type(np.sum),
    type(sys.float_info),
    type(sys.version_info),
    types.EllipsisType,
    types.FunctionType,
    types.ModuleType,
    types.NoneType,
    types.NotImplementedType,
)


def is_machine_dtype(dtype: DType) -> bool:
    """Whether native code computes with elements of this dtype."""
    return dtype.type in NUMPY_SCALARS and dtype.isnative and dtype.metadata is None


def type_of(value: Any) -> Type:
    """The most exact type. What has no machine form, like a huge int, is an `Instance`."""
    cls = type(value)
    if cls in NUMPY_SCALARS or cls in (bool, float) or (cls is int and value in INT_RANGE):
        return Scalar(cls)
    if cls is np.ndarray and _is_machine_array(value):
        layout = Layout.of(value.shape, value.strides, value.itemsize)
        return Array(value.dtype, value.shape, layout, value.flags.writeable)
    if issubclass(cls, _UNIQUE) or _is_builtin_function(value) or is_compiled_function(value):
        return Singleton(value)
    return Instance(cls)


def _is_machine_array(array: np.ndarray[Any, Any]) -> bool:
    return is_machine_dtype(array.dtype) and array.flags.aligned


def is_compiled_function(value: object) -> bool:
    """A method of a class that is written in C, or any function that is written in Cython."""
    cls = type(value)
    return cls is types.MethodDescriptorType or cls.__name__ == "cython_function_or_method"


def _is_builtin_function(value: object) -> bool:
    """As opposed to a bound method of a builtin, which is a new object each time."""
    return type(value) is types.BuiltinFunctionType and isinstance(
        value.__self__, types.ModuleType | None
    )
