"""The values that mean nothing but their identity."""

from __future__ import annotations

import enum
import sys
import types

import numpy as np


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


def is_singleton(value: object) -> bool:
    is_unique = issubclass(type(value), _UNIQUE)
    return is_unique or _is_builtin_function(value) or is_compiled_function(value)


def is_compiled_function(value: object) -> bool:
    """A method of a class that is written in C, or any function that is written in Cython."""
    cls = type(value)
    return cls is types.MethodDescriptorType or cls.__name__ == "cython_function_or_method"


def _is_builtin_function(value: object) -> bool:
    """As opposed to a bound method of a builtin, which is a new object each time."""
    return type(value) is types.BuiltinFunctionType and isinstance(
        value.__self__, types.ModuleType | None
    )
