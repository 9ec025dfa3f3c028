"""The stand-ins for modules and for the data of classes, and which objects need which."""

from __future__ import annotations

from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np

from recursive.binding.callables import ScriptCallable
from recursive.convert.generators import global_generators
from recursive.core.objects.libraries import is_library
from recursive.slots import Handle
from recursive.state.views import View
from recursive.tracing.calls import RecordedWhole
from recursive.tracing.effects import GENERATORS
from recursive.tracing.snapshot import is_holder
from recursive.tracing.tracers import StandIn

_INTERCEPTED = ("numpy", "random", "scipy")


class LibraryStandIn(StandIn):
    """Stands in for a module of NumPy or SciPy, or for `random`."""

    def __getattr__(self, name: str) -> Any:
        return self._handler(self.__wrapped__, name)


class ClassData(StandIn):
    """Stands in for data on a class, and reports the reads that bypass the attribute hooks."""

    def __get__(self, instance: object, owner: type) -> Any:
        is_class = issubclass(type(instance), type)  # then the owner is its metaclass
        return self._handler(self.__wrapped__, owner, *[instance] * is_class)


def plain(value: Any) -> Any:
    """What a stand-in other than a tracer stands for."""
    return value.__wrapped__ if issubclass(type(value), StandIn) else value


def is_driven(value: object) -> bool:
    """Whether the trace calls on this object as a whole, and does not look inside it."""
    cls = type(value)
    if issubclass(cls, (Handle, ScriptCallable, RecordedWhole, View, *GENERATORS)):
        return True
    if hasattr(cls, "__get__") or cls in (MethodType, BuiltinMethodType):
        owner = getattr(value, "__self__", None)
        return isinstance(owner, GENERATORS) and not any(owner is it for it in global_generators())
    is_value = issubclass(cls, (np.dtype, np.finfo, np.iinfo, np.generic, np.ufunc, np.errstate))
    is_value |= issubclass(cls, (np.ndarray, type, type(np.s_), ModuleType)) or is_holder(cls)
    return (
        not is_value and is_library(cls) and cls.__module__.partition(".")[0] in ("numpy", "scipy")
    )


def is_intercepted(value: Any) -> bool:
    """Whether this is NumPy, SciPy, `random` or one of their functions. Ufuncs dispatch already."""
    if issubclass(type(value), ModuleType):
        return is_library(value) and value.__name__.partition(".")[0] in _INTERCEPTED
    if not callable(value) or issubclass(type(value), (type, np.ufunc, np.errstate)):
        return False
    if isinstance(getattr(value, "__self__", None), GENERATORS):
        return True
    home = str(getattr(value, "__module__", ""))
    return is_library(value) and home.partition(".")[0] in _INTERCEPTED
