"""Symbols: the specialiser's abstract values.

A `Value` exists at run time. Everything else exists only while compiling, and costs nothing unless
it must be handed to Python: see `boxing.py`.
"""

from __future__ import annotations

import functools
import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeGuard

from recursive.annotations.join import members
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import (
    Array,
    DType,
    Dynamic,
    Instance,
    Scalar,
    Singleton,
    Type,
    Union,
)
from recursive.annotations.values import is_machine_dtype, type_of
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.array_subclasses import Subclassed
from recursive.core.objects.instances import look_up
from recursive.core.objects.libraries import is_large_library
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.outcomes import Undecided, Unsupported
from recursive.core.support.remedies import Remedy


@dataclass(frozen=True, eq=False)
class Known:
    """An immutable constant, other than a tuple."""

    value: Any


@dataclass(frozen=True, eq=False)
class Built:
    """The immutable object `maker(*parts)`: a tuple, slice, range, bound method or closure."""

    maker: Callable[..., Any]
    parts: tuple[Symbol, ...]
    pointer: Value | None = None
    """The real object, if the prologue took it apart."""

    def with_parts(self, parts: Iterable[Symbol]) -> Built:
        """This very symbol, if the parts are the same."""
        return self if (new := tuple(parts)) == self.parts else Built(self.maker, new)


@dataclass(frozen=True, eq=False)
class Record:
    """One mutable object, whose contents are tracked in the heap's state."""

    cls: type
    place: Hashable
    """The path to it from the arguments, or the site that made it."""
    pointer: Value | None = None
    """The real object. One that the compiled code made has none."""
    example: Any = None


Symbol = Value | Known | Built | Record
NONE, TRUE, FALSE, MISSING = Known(None), Known(True), Known(False), Known(UNBOUND)
NO_KEYWORDS: Mapping[str, Symbol] = types.MappingProxyType({})
STRING = Instance(str)
ZERO, ONE = Known(0), Known(1)
DICTS = (dict, OrderedDict)
DICT_VIEWS = {getattr(cls, name): cls for cls in DICTS for name in ("keys", "values", "items")}


@dataclass(frozen=True)
class Items:
    """Makes a tuple, named tuple or list of its arguments."""

    cls: type

    def __call__(self, *items: object) -> object:
        return list(items) if self.cls is list else tuple.__new__(self.cls, items)


def make_partial(function: Any, args: Any, keywords: Any) -> object:
    return functools.partial(function, *args, **keywords)


strict_zip = functools.partial(zip, strict=True)


def tuple_of(items: Iterable[Symbol], cls: type = tuple) -> Built:
    return Built(Items(cls), tuple(items))


EMPTY = tuple_of(())


def is_tuple(symbol: Symbol) -> TypeGuard[Built]:
    return isinstance(symbol, Built) and isinstance(symbol.maker, Items)


def is_built(symbol: Symbol, *makers: object) -> TypeGuard[Built]:
    return isinstance(symbol, Built) and symbol.maker in makers


def is_constant(symbol: Symbol, value: object) -> bool:
    return isinstance(symbol, Known) and symbol.value is value


def is_missing(symbol: Symbol) -> bool:
    return is_constant(symbol, UNBOUND)


def is_array(symbol: Symbol) -> TypeGuard[Value]:
    return isinstance(symbol, Value) and isinstance(symbol.type, Array)


def is_string(symbol: Symbol) -> bool:
    return type(symbol.value) is str if isinstance(symbol, Known) else is_variable_string(symbol)


def is_variable_string(symbol: Symbol) -> TypeGuard[Value]:
    return (
        isinstance(symbol, Value) and isinstance(symbol.type, Instance) and symbol.type.cls is str
    )


def is_subclassed(symbol: Symbol) -> TypeGuard[Built]:
    """Whether it is an array of an ordinary subclass or, before `Context.member`, may be one."""
    return isinstance(symbol, Built) and isinstance(symbol.maker, Subclassed)


def plain_array(symbol: Symbol) -> Symbol:
    """An array of a subclass as a plain one. Anything else is given back."""
    return symbol.parts[0] if is_subclassed(symbol) else symbol


def is_dynamic(symbol: Symbol) -> bool:
    return isinstance(symbol, Value) and isinstance(symbol.type, Dynamic)


def array_type(array: Value) -> Array:
    assert isinstance(array.type, Array)
    return array.type


def scalar_type(symbol: Symbol) -> Scalar | None:
    found = type_of(symbol.value) if isinstance(symbol, Known) else getattr(symbol, "type", None)
    return found if isinstance(found, Scalar) else None


def lift(value: object) -> Symbol:
    """The symbol of an immutable object."""
    if type(value) is tuple:
        return tuple_of(map(lift, value))
    if isinstance(value, slice | range):
        return Built(type(value), tuple(map(lift, (value.start, value.stop, value.step))))
    return Known(value)


def is_static(symbol: Symbol) -> bool:
    """Whether `static_value` can give its value."""
    if is_tuple(symbol) or is_built(symbol, slice, range):
        return all(map(is_static, symbol.parts))
    return isinstance(symbol, Known)


def static_value(symbol: Symbol) -> Any:
    if isinstance(symbol, Built):
        return symbol.maker(*map(static_value, symbol.parts))
    assert isinstance(symbol, Known)
    return symbol.value


def runtime_type(symbol: Symbol) -> Type:
    """The type of a run-time value that could stand for `symbol`."""
    if isinstance(symbol, Value):
        return symbol.type
    if isinstance(symbol, Known):
        return scalar_type(symbol) or Singleton(symbol.value)
    if isinstance(symbol, Record) and symbol.pointer:
        return Instance(symbol.cls)
    raise Unsupported(
        f"which {describe(symbol)} this is depends on the data",
        Remedy.IN_BRANCHES,
        remedy_for(symbol),
    )


def class_of(symbol: Symbol) -> type:
    """`type(x)`, for anything but a union."""
    if isinstance(symbol, Known):
        return type(symbol.value)
    if isinstance(symbol, Record):
        return symbol.cls
    if isinstance(symbol, Value):
        if isinstance(symbol.type, (Scalar, Instance)):
            return symbol.type.cls
        if isinstance(symbol.type, Array):
            return np.ndarray
        raise Undecided
    if is_subclassed(symbol) and isinstance(getattr(symbol.parts[1], "type", None), Union):
        raise Undecided
    maker = symbol.maker
    return maker if isinstance(maker, type) else getattr(maker, "cls", None) or _MADE_BY[maker]


_MADE_BY: dict[object, type] = {
    getattr: types.BuiltinMethodType,
    iter: type(iter(())),
    operator.getitem: list,  # the lazy contents of a slice
    operator.mul: list,
    make_partial: functools.partial,
    strict_zip: zip,
    **{view: type(view(cls())) for view, cls in DICT_VIEWS.items()},
}


def is_atom(symbol: Symbol) -> bool:
    """Whether it is `None` or one of Python's numbers, so that asking for its items raises."""
    return class_of(symbol) in (bool, int, float, complex, type(None))


def describe(symbol: Symbol) -> str:
    if isinstance(symbol, Value):
        if isinstance(symbol.type, Instance) and symbol.type.cls is np.ndarray:
            return _describe_array(symbol.type.dtype)
        return f"`{symbol.type}`"
    return f"`{class_of(symbol).__name__}`"


def _describe_array(dtype: DType | None) -> str:
    if dtype is None:
        return "an array that is not of aligned real numbers in native byte order"
    if is_machine_dtype(dtype):
        return f"an unaligned array of `{dtype}`"
    note = " with metadata" * bool(dtype.metadata) + " in swapped byte order" * (not dtype.isnative)
    return f"an array of `{dtype}`{note}"


def remedy_for(symbol: Symbol) -> Remedy:
    """For an operation that has no native form because it is on this kind of value."""
    if is_subclassed(symbol):
        return Remedy.REWRITE
    if not isinstance(symbol, Value):
        return Remedy.about(class_of(symbol))
    kinds = [kind for kind in members(symbol.type) if isinstance(kind, Instance)]
    return Remedy.first(*(Remedy.about(it.cls if it.dtype is None else it.dtype) for it in kinds))


def no_native_form(*words: str | Symbol) -> Unsupported:
    """As in `no_native_form("indexing", container)`. Its remedy is that of the symbols."""
    phrase = " ".join(word if isinstance(word, str) else describe(word) for word in words)
    remedies = (remedy_for(word) for word in words if not isinstance(word, str))
    return Unsupported(f"{phrase} has no native form", *remedies)


def no_rule_for(callee: object) -> Unsupported:
    if is_large_library(callee):
        return Unsupported(f"`{name_of(callee)}` is part of a large library", Remedy.LARGE_LIBRARY)
    return Unsupported(f"`{name_of(callee)}` has no native form", Remedy.about(callee))


def same_constant(a: object, b: object) -> bool:
    """Equality that tells 0.0 from -0.0, and 1 from True."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, float | complex | np.inexact):
        return repr(a) == repr(b)
    return isinstance(a, int | str | bytes | np.generic | np.dtype) and bool(a == b)


def name_of(callee: object) -> str:
    """As the user would import it, without the private modules on the way."""
    name = str(getattr(callee, "__qualname__", None) or getattr(callee, "__name__", callee))
    module = str(getattr(callee, "__module__", None) or "builtins")
    path, outermost = module.removeprefix("_").split("."), name.partition(".")[0]
    homes = [".".join(path[:end]) for end in range(1, len(path) + 1)]
    original = look_up(module, outermost)
    if isinstance(callee, np.ufunc):  # which may not know its module
        homes, original = ["numpy", "scipy.special"], callee
    public = (it for it in homes if original is not None and look_up(it, outermost) is original)
    module = next(public, module)
    return name if module in ("builtins", "__main__") else f"{module}.{name}"
