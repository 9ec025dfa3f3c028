"""How each kind of object comes apart and goes back together, for `cloning`.

A mutable object is made empty and filled later, which is what lets cycles be copied. An immutable
one is built from finished parts. Neither runs `__init__`, `__getstate__` or `__setattr__`.
"""

from __future__ import annotations

import enum
import functools
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recursive.core.objects.directives import Scripted
from recursive.core.objects.introspection import per_class
from recursive.core.objects.libraries import is_library
from recursive.markers import Attribute
from recursive.state.objects import is_module_class

Parts = list[Any]


@dataclass(frozen=True)
class Anatomy:
    parts: Callable[[Any], Iterable[Any]] = lambda original: ()
    build: Callable[[Any, Parts], Any] | None = None
    empty: Callable[[Any], Any] | None = None
    fill: Callable[[Any, Any, Parts], object] = lambda clone, original, parts: None
    has_attributes: bool = True
    """Whether `__dict__` and `__slots__` are copied too."""
    owns_parts: bool = True
    """Whether the parts are state. What a closure merely refers to is copied only if it must be."""
    bound: Callable[[Any], Iterable[Any]] | None = None
    """For a callable, the arguments that it has been bound to, which may be its maker's."""
    hashes_parts: bool = False


@dataclass(frozen=True, eq=False)
class Wrapped:
    """Stands for `wrap(value)`, which is made once `value` has been copied."""

    value: Any
    wrap: Callable[[Any], Any]


MARKERS = (Attribute, Scripted, Wrapped)
"""What never reaches the clone as itself."""


def _array_items(array: Any) -> Parts:
    return list(np.asarray(array).flat) if array.dtype == object else []


def _fill_array(clone: Any, original: Any, items: Parts) -> None:
    if items:
        np.asarray(clone)[...] = np.fromiter(items, object, len(items)).reshape(clone.shape)
    if not original.flags.writeable:
        clone.flags.writeable = False


def _mapping(base: Any) -> Anatomy:
    def fill(clone: Any, original: Any, parts: Parts) -> None:
        if base is defaultdict:
            object.__setattr__(clone, "default_factory", parts.pop())
        for key, item in zip(parts[::2], parts[1::2], strict=True):
            base.__setitem__(clone, key, item)

    def parts(original: Any) -> Parts:
        factory = [original.default_factory] if base is defaultdict else []
        return [part for pair in base.items(original) for part in pair] + factory

    return Anatomy(parts, empty=_empty(base), fill=fill, hashes_parts=True)


def _empty(base: Any) -> Callable[[Any], Any]:
    return lambda original: base.__new__(type(original))


def _unfilled_list(original: list[Any]) -> list[Any]:
    """At its full length already, or an iterator that is copied over it would lose its place."""
    clone = list.__new__(type(original))
    list.extend(clone, list.__iter__(original))
    return clone


def _cell_contents(cell: types.CellType) -> Parts:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _fill_cell(clone: types.CellType, original: types.CellType, parts: Parts) -> None:
    if parts:
        (clone.cell_contents,) = parts


def _function_parts(fn: types.FunctionType) -> Parts:
    return [fn.__defaults__, fn.__kwdefaults__, vars(fn) or None, *(fn.__closure__ or ())]


def _build_function(fn: types.FunctionType, parts: Parts) -> types.FunctionType:
    defaults, keyword_defaults, namespace, *cells = parts
    clone = types.FunctionType(fn.__code__, fn.__globals__, fn.__name__, defaults, tuple(cells))
    clone.__kwdefaults__, clone.__dict__ = keyword_defaults, {} if namespace is None else namespace
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(clone, name, getattr(fn, name))
    return clone


def _fill_partial(clone: Any, original: Any, parts: Parts) -> None:
    functools.partial.__setstate__(clone, (*parts, vars(clone)))  # type: ignore[attr-defined]


def _proxied(proxy: Any) -> Parts:
    try:
        return [proxy.__getattribute__.__self__]
    except (AttributeError, ReferenceError):
        return []


def _built(parts: Callable[[Any], Parts], build: Callable[..., Any], owns: bool = True) -> Anatomy:
    return Anatomy(parts, lambda old, new: build(old, *new), has_attributes=False, owns_parts=owns)


def _method(parts: Callable[[Any], Parts], build: Callable[..., Any]) -> Anatomy:
    return replace(_built(parts, build), bound=lambda method: [method.__self__])


INSTANCE = Anatomy(empty=_empty(object))
ARRAY = Anatomy(_array_items, fill=_fill_array)
"""Arrays are made in groups, by `arrays.copy_together`."""
OPAQUE = Anatomy(has_attributes=False)
"""A library's object, which `copy.deepcopy` copies if it can."""

_BUILTIN_METHOD = _method(lambda m: [m.__self__], lambda m, owner: getattr(owner, m.__name__))
_PROXY = _built(_proxied, lambda _, target: weakref.proxy(target), owns=False)

_ANATOMIES: dict[type, Anatomy] = {
    np.ndarray: ARRAY,
    list: Anatomy(
        list.__iter__,
        empty=_unfilled_list,
        fill=lambda new, _, parts: list.__setitem__(new, slice(None), parts),
    ),
    deque: Anatomy(
        deque.__iter__,
        empty=_empty(deque),
        fill=lambda new, old, parts: deque.__init__(new, parts, old.maxlen),
    ),
    set: Anatomy(
        set.__iter__,
        empty=_empty(set),
        fill=lambda new, _, parts: set.update(new, parts),
        hashes_parts=True,
    ),
    **{base: _mapping(base) for base in (dict, OrderedDict, defaultdict)},
    types.SimpleNamespace: Anatomy(empty=_empty(types.SimpleNamespace)),
    tuple: Anatomy(tuple.__iter__, lambda old, parts: tuple.__new__(type(old), parts)),
    frozenset: Anatomy(
        frozenset.__iter__,
        lambda old, parts: frozenset.__new__(type(old), parts),
        hashes_parts=True,
    ),
    Attribute: _built(lambda marker: [marker.value], lambda _, value: value),
    Wrapped: _built(lambda it: [it.value], lambda it, value: it.wrap(value)),
    Scripted: _built(lambda scripted: [scripted.original], lambda _, original: original),
    functools.partial: Anatomy(
        lambda old: [old.func, old.args, old.keywords],
        empty=lambda old: functools.partial.__new__(type(old), old.func),
        fill=_fill_partial,
        bound=lambda old: [*old.args, *old.keywords.values()],
    ),
    types.MethodType: _method(
        lambda method: [method.__func__, method.__self__],
        lambda _, fn, owner: types.MethodType(fn, owner),
    ),
    types.BuiltinMethodType: _BUILTIN_METHOD,
    types.MethodWrapperType: _BUILTIN_METHOD,
    types.FunctionType: Anatomy(
        _function_parts, _build_function, has_attributes=False, owns_parts=False
    ),
    types.CellType: Anatomy(
        _cell_contents,
        empty=lambda _: types.CellType(),
        fill=_fill_cell,
        has_attributes=False,
    ),
    type(functools.cache(len)): _built(
        lambda cached: [cached.__wrapped__],
        lambda cached, fn: functools.lru_cache(**cached.cache_parameters())(fn),
    ),
    weakref.ref: _built(lambda ref: [ref()], lambda _, target: weakref.ref(target), owns=False),
    weakref.ProxyType: _PROXY,
    weakref.CallableProxyType: _PROXY,
    np.vectorize: INSTANCE,
}

_NEVER_COPIED = (
    *(int, float, complex, str, bytes, range, slice, type, enum.Enum, types.ModuleType),
    *(np.number, np.bool_, np.dtype, np.ufunc, type(np.ma.masked), weakref.WeakMethod),
)


@per_class
def anatomy_of(cls: type) -> Anatomy | None:
    """None for what the clone shares with the original: values and sentinels."""
    if cls is object or issubclass(cls, _NEVER_COPIED):
        return None
    if is_module_class(cls):
        return INSTANCE
    if (
        issubclass(cls, tuple)
        and cls is not tuple
        and is_library(cls)
        and not hasattr(cls, "_make")
    ):
        return None  # a record made in C, such as `time.struct_time`
    if issubclass(cls, Scripted):
        return _ANATOMIES[Scripted]
    return next((_ANATOMIES[base] for base in cls.__mro__ if base in _ANATOMIES), OPAQUE)
