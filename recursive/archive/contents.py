"""Read what an object holds, and make one of another class that holds something else."""

from __future__ import annotations

import gc
import operator
from collections import ChainMap, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterator
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from recursive.core.objects.directives import Scripted
from recursive.core.objects.introspection import per_class
from recursive.core.objects.libraries import is_library
from recursive.slots import Handle
from recursive.state.objects import attributes, instance_dict, layout_of, store
from recursive.state.views import View

_MAPPINGS = (dict, OrderedDict, defaultdict)
_COLLECTIONS = (list, deque, set)
_BOXED = (int, float, complex, str, bytes)
_OVER_A_MAPPING: dict[type, Callable[[Any], Any]] = {
    MappingProxyType: MappingProxyType,
    type({}.keys()): dict.keys,
    type({}.values()): dict.values,
    type({}.items()): dict.items,
}
_FIXED = (tuple, frozenset, *_BOXED, *_OVER_A_MAPPING)
_LAYOUTS = (*_MAPPINGS, *_COLLECTIONS, *_FIXED, np.ndarray, SimpleNamespace)


class Contents(NamedTuple):
    items: list[Any]
    """Those of a mapping are its keys and values in turn."""
    attributes: dict[str, Any]

    def parts(self) -> Iterator[Any]:
        yield from self.items
        yield from self.attributes.values()

    def map(self, change: Callable[[Any], Any]) -> Contents:
        changed = {name: change(it) for name, it in self.attributes.items()}
        return Contents(list(map(change, self.items)), changed)

    def is_same(self, other: Contents) -> bool:
        return (
            len(self.items) == len(other.items)
            and list(self.attributes) == list(other.attributes)
            and all(map(operator.is_, self.parts(), other.parts()))
        )


@per_class
def has_contents(cls: type) -> bool:
    """Whether instances are wholly their items and attributes."""
    if issubclass(cls, (Handle, Scripted, View, np.ma.MaskedArray)):
        return False
    if (layout := layout_of(cls)) is object or issubclass(layout, BaseException):
        return not is_library(cls) or cls in (ChainMap, UserDict, UserList)
    return layout in _LAYOUTS


def is_fixed(cls: type) -> bool:
    """Whether an instance has to be given its items when it is made."""
    return layout_of(cls) in _FIXED


def is_hashing(cls: type) -> bool:
    return layout_of(cls) in (*_MAPPINGS, set)


def contents_of(value: Any) -> Contents:
    layout: Any = layout_of(type(value))
    items: Any = ()
    if layout in _MAPPINGS:
        items = (part for pair in list(layout.items(value)) for part in pair)
    elif layout in (*_COLLECTIONS, tuple, frozenset):
        items = layout.__iter__(value)
    elif layout is np.ndarray and value.dtype == object:
        items = np.asarray(value).flat
    elif layout in _OVER_A_MAPPING:
        items = gc.get_referents(value)
    elif issubclass(layout, BaseException):
        items = value.args
    return Contents(list(items), attributes(value))


def empty_like(value: Any, cls: type) -> Any:
    """An array of numbers shares the memory of `value`."""
    layout: Any = layout_of(cls)
    if layout is np.ndarray:
        plain = np.asarray(value)
        return np.ndarray.view(np.empty_like(plain) if plain.dtype == object else plain, cls)
    made = layout.__new__(cls)
    if layout is deque:
        deque.__init__(made, (), value.maxlen)
    elif layout is defaultdict:
        defaultdict.__init__(made, value.default_factory)
    return made


def build_like(value: Any, cls: type, contents: Contents) -> Any:
    layout: Any = layout_of(cls)
    if layout in _OVER_A_MAPPING:
        return _OVER_A_MAPPING[layout](*contents.items)
    made = layout.__new__(
        cls, *layout.__getnewargs__(value) if layout in _BOXED else [contents.items]
    )
    store(made, contents.attributes)
    return made


def fill(value: Any, contents: Contents) -> None:
    """Replace all that it holds, running none of its class's code."""
    layout: Any = layout_of(type(value))
    items = contents.items
    if layout is list:
        list.__setitem__(value, slice(None), items)
    elif layout in _COLLECTIONS:
        layout.clear(value)
        (set.update if layout is set else deque.extend)(value, items)
    elif layout in _MAPPINGS:
        layout.clear(value)
        for key, item in zip(items[::2], items[1::2], strict=True):
            layout.__setitem__(value, key, item)
    elif layout is np.ndarray and items:
        np.asarray(value)[...] = np.fromiter(items, object, len(items)).reshape(value.shape)
    elif issubclass(layout, BaseException):
        vars(BaseException)["args"].__set__(value, items)
    for name in attributes(value).keys() - contents.attributes.keys():
        if name in (namespace := instance_dict(value)):
            del namespace[name]
        else:
            object.__delattr__(value, name)
    store(value, contents.attributes)
