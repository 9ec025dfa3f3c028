"""Which calls a trace records whole, and what a recorded operation does besides giving a result."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.binding.callables import ScriptCallable
from recursive.convert.generators import global_generators
from recursive.core.analysis import mutators
from recursive.core.ir import Attributes, Op
from recursive.core.library.facts import Fact
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import InPlace
from recursive.core.ops import python
from recursive.slots import Handle
from recursive.state.views import PROXIES, ContainerView
from recursive.tracing.calls import RecordedWhole
from recursive.tracing.snapshot import GENERATORS, is_holder
from recursive.tracing.tracers import ARRAYS, NUMBERS, Tracer

_METADATA = Fact.METADATA.names("numpy.ndarray")
_INTERCEPTED = ("numpy", "random", "scipy")


@dataclass(frozen=True)
class Effects:
    """What one recorded call may do besides giving its result."""

    written: Sequence[Any] = ()
    """The operands that it may write to."""
    is_sure: bool = True
    """Whether `written` is more than caution."""
    is_random: bool = False
    is_opaque: bool = False
    """It runs compiled code, or code of the user's that is not traced."""
    is_metadata: bool = False
    """It tells of an array's size or type, and not of its contents."""
    fixes_sizes: bool = False
    name: str = ""
    """That of the function, the method or the attribute."""


def of_operation(op: Op, operands: Sequence[Any], attrs: Attributes) -> Effects:
    owner = _value(operands[op is python.IN])
    is_write = op in (python.SETATTR, python.SETITEM) or getattr(op, "plain", None)
    is_opaque = _is_opaque(owner)
    is_metadata = op is python.GETATTR and (is_opaque or attrs["name"] in _METADATA)
    written = operands[:1] if is_write else ()
    return Effects(
        written, is_opaque=is_opaque, is_metadata=is_metadata, name=attrs.get("name", "")
    )


def of_call(
    owner: Any, method: str, operands: Sequence[Any], keywords: Sequence[str | None]
) -> Effects:
    """Of a call of `owner`'s method or, if that name is empty, of `owner` itself."""
    fn = _value(owner)
    if _is_opaque(fn):
        return Effects(operands, is_sure=False, is_opaque=True)
    if method:
        written = [operands[index] for index in mutators.changed_by_member(method, keywords)]
        written += [owner] if method in mutators.CHANGING_MEMBERS else []
        is_random = isinstance(fn, GENERATORS) or method == "rvs"
        return Effects(written, is_random=is_random, name=method)
    if isinstance(generator := getattr(fn, "__self__", None), GENERATORS):
        return of_call(generator, fn.__name__, operands, keywords)
    home = str(getattr(fn, "__module__", None) or "numpy")
    return Effects(
        [operands[index] for index in mutators.changed_by(fn, keywords)],
        is_sure=home.startswith("numpy"),
        is_random=home.startswith("numpy.random"),
        is_metadata=Fact.METADATA.holds_for(fn),
        fixes_sizes=Fact.TAKES_SHAPE.holds_for(fn) and None in keywords,
        name=str(getattr(fn, "__name__", "")),
    )


def _value(operand: Any) -> Any:
    return operand._value if issubclass(type(operand), Tracer) else operand


def _is_opaque(value: Any) -> bool:
    cls = type(value)
    if issubclass(cls, (*ARRAYS, *NUMBERS, tuple)):
        return False
    if issubclass(cls, (*PROXIES, functools.partial, np.vectorize)):
        return True
    return not is_library(value)


def is_driven(value: object) -> bool:
    """Whether the trace calls on this object as a whole, and does not look inside it."""
    cls = type(value)
    if issubclass(cls, InPlace):
        return False
    if issubclass(cls, (Handle, ScriptCallable, RecordedWhole, ContainerView, *GENERATORS)):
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
