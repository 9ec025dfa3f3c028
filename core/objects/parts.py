"""How each kind of object comes apart and goes back together.

An object is its parts, which its C base class holds, and its attributes. A mutable one is made
empty and filled later, which is what lets cycles be copied. An immutable one is built from finished
parts. Nothing here runs `__init__`, `__getstate__`, `__setattr__` or any other code of its class.
"""

from __future__ import annotations

import functools
import gc
import inspect
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.introspection import is_python_class, weakly_cached
from recursive.core.objects.libraries import CACHE_WRAPPER

Parts = list[Any]


@weakly_cached
def layout_of(cls: type) -> type:
    """The first class in the MRO that is written in C."""
    for base in cls.__mro__:
        is_in_c = not is_python_class(base) or inspect.isbuiltin(vars(base).get("__new__"))
        if is_in_c and base is not object:
            return base
    return object


@dataclass(frozen=True)
class Anatomy:
    """How to copy one kind of object. `empty` and `build` take an example and a class."""

    parts: Callable[[Any], Iterable[Any]] = lambda obj: ()
    """Those of a mapping are its keys and values in turn."""
    build: Callable[[Any, Any, Parts], Any] | None = None
    empty: Callable[[Any, Any], Any] | None = None
    fill: Callable[[Any, Parts], object] = lambda obj, parts: None
    """Replaces all the parts."""
    has_attributes: bool = True
    """Whether `__dict__` and `__slots__` count, beside the parts."""
    owns_parts: bool = True
    """False for what merely refers to its parts, as a closure or a weak reference does."""
    bound: Callable[[Any], Iterable[Any]] | None = None
    """For a callable, the arguments that it has been bound to."""
    hashes_parts: bool = False


def built(parts: Callable[[Any], Parts], build: Callable[..., Any], owns: bool = True) -> Anatomy:
    """Of an immutable object with no attributes. `build` takes the original, then each part."""
    return Anatomy(
        parts, lambda old, _, new: build(old, *new), has_attributes=False, owns_parts=owns
    )


def _bare(base: Any) -> Callable[[Any, type], Any]:
    return lambda like, cls: base.__new__(cls)


def _frozen(base: Any) -> Anatomy:
    return Anatomy(
        base.__iter__,
        lambda like, cls, parts: base.__new__(cls, parts),
        hashes_parts=base is frozenset,
    )


def _collection(base: Any, add: Callable[[Any, Parts], object], empty: Any) -> Anatomy:
    def fill(collection: Any, parts: Parts) -> None:
        base.clear(collection)
        add(collection, parts)

    return Anatomy(base.__iter__, empty=empty, fill=fill, hashes_parts=base is set)


def _unfilled_list(like: list[Any], cls: type[list[Any]]) -> list[Any]:
    """At its full length already, or an iterator that is copied over it would lose its place."""
    made = list.__new__(cls)
    list.extend(made, list.__iter__(like))
    return made


def _empty_deque(like: deque[Any], cls: type[deque[Any]]) -> deque[Any]:
    deque.__init__(made := deque.__new__(cls), (), like.maxlen)
    return made


def _mapping(base: Any) -> Anatomy:
    def parts(mapping: Any) -> Parts:
        return [part for pair in list(base.items(mapping)) for part in pair]

    def fill(mapping: Any, parts: Parts) -> None:
        base.clear(mapping)
        for key, item in zip(parts[::2], parts[1::2], strict=True):
            base.__setitem__(mapping, key, item)

    return Anatomy(parts, empty=_bare(base), fill=fill, hashes_parts=True)


def _empty_defaultdict(like: Any, cls: Any) -> Any:
    object.__setattr__(made := defaultdict.__new__(cls), "default_factory", like.default_factory)
    return made


def _fill_defaultdict(mapping: Any, parts: Parts) -> None:
    object.__setattr__(mapping, "default_factory", parts[-1])
    _DICT.fill(mapping, parts[:-1])


def _array_items(array: Any) -> Parts:
    return list(np.asarray(array).flat) if array.dtype == object else []


def _fill_array(array: Any, items: Parts) -> None:
    if items:
        np.asarray(array)[...] = np.fromiter(items, object, len(items)).reshape(array.shape)


def _cell_contents(cell: types.CellType) -> Parts:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _fill_cell(cell: types.CellType, parts: Parts) -> None:
    if parts:
        (cell.cell_contents,) = parts


def _function_parts(fn: types.FunctionType) -> Parts:
    return [fn.__defaults__, fn.__kwdefaults__, vars(fn) or None, *(fn.__closure__ or ())]


def _build_function(fn: types.FunctionType, _: type, parts: Parts) -> types.FunctionType:
    defaults, keyword_defaults, namespace, *cells = parts
    clone = types.FunctionType(fn.__code__, fn.__globals__, fn.__name__, defaults, tuple(cells))
    clone.__kwdefaults__, clone.__dict__ = keyword_defaults, {} if namespace is None else namespace
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(clone, name, getattr(fn, name))
    return clone


def _fill_partial(partial: Any, parts: Parts) -> None:
    functools.partial.__setstate__(partial, (*parts, vars(partial)))  # type: ignore[attr-defined]


def _proxied(proxy: Any) -> Parts:
    try:
        return [proxy.__getattribute__.__self__]
    except (AttributeError, ReferenceError):
        return []


def _method(parts: Callable[[Any], Parts], build: Callable[..., Any]) -> Anatomy:
    return replace(built(parts, build), bound=lambda method: [method.__self__])


def _boxed(base: Any) -> Anatomy:
    return Anatomy(build=lambda like, cls, _: base.__new__(cls, *base.__getnewargs__(like)))


def _over_a_mapping(make: Callable[[Any], Any]) -> Anatomy:
    return built(gc.get_referents, lambda _, mapping: make(mapping), owns=False)


INSTANCE = Anatomy(empty=_bare(object))
ARRAY = Anatomy(_array_items, fill=_fill_array)
"""It has no `empty`, since what memory the new array is to have is for the caller to say."""

_DICT = _mapping(dict)
_BUILTIN_METHOD = _method(lambda m: [m.__self__], lambda m, owner: getattr(owner, m.__name__))
_PROXY = built(_proxied, lambda _, target: weakref.proxy(target), owns=False)

DATA: dict[type, Anatomy] = {
    np.ndarray: ARRAY,
    list: Anatomy(
        list.__iter__,
        empty=_unfilled_list,
        fill=lambda it, parts: list.__setitem__(it, slice(None), parts),
    ),
    deque: _collection(deque, deque.extend, _empty_deque),
    set: _collection(set, set.update, _bare(set)),
    dict: _DICT,
    OrderedDict: _mapping(OrderedDict),
    defaultdict: replace(
        _DICT,
        parts=lambda mapping: [*_DICT.parts(mapping), mapping.default_factory],
        empty=_empty_defaultdict,
        fill=_fill_defaultdict,
    ),
    types.SimpleNamespace: Anatomy(empty=_bare(types.SimpleNamespace)),
    tuple: _frozen(tuple),
    frozenset: _frozen(frozenset),
}
"""Containers and arrays, by base class."""

VIEWS: dict[type, Anatomy] = {
    types.MappingProxyType: _over_a_mapping(types.MappingProxyType),
    **{type(view({})): _over_a_mapping(view) for view in (dict.keys, dict.values, dict.items)},
}
"""Views of mappings."""

WRAPPERS = VIEWS | {base: _boxed(base) for base in (int, float, complex, str, bytes)}
"""Subclasses of numbers and strings, and the views."""

CODE: dict[type, Anatomy] = {
    functools.partial: Anatomy(
        lambda old: [old.func, old.args, old.keywords],
        empty=lambda like, cls: functools.partial.__new__(cls, like.func),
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
        _cell_contents, empty=lambda *_: types.CellType(), fill=_fill_cell, has_attributes=False
    ),
    CACHE_WRAPPER: built(
        lambda cached: [cached.__wrapped__],
        lambda cached, fn: functools.lru_cache(**cached.cache_parameters())(fn),
    ),
    weakref.ref: built(lambda ref: [ref()], lambda _, target: weakref.ref(target), owns=False),
    weakref.WeakMethod: built(lambda ref: [ref()], lambda ref, fn: type(ref)(fn), owns=False),
    weakref.ProxyType: _PROXY,
    weakref.CallableProxyType: _PROXY,
}
"""Callables, the cells of closures, and weak references."""

EXCEPTION = Anatomy(
    lambda error: error.args,
    empty=lambda like, cls: _bare(layout_of(cls))(like, cls),
    fill=vars(BaseException)["args"].__set__,
)
