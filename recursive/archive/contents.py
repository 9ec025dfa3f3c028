"""The objects that a call into loaded code takes apart, to make them again in other classes."""

from __future__ import annotations

import operator
from collections import ChainMap, UserDict, UserList, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recursive.core.objects.instances import attributes, replace_attributes, store
from recursive.core.objects.introspection import per_class
from recursive.core.objects.libraries import is_library
from recursive.core.objects.parts import DATA, EXCEPTION, INSTANCE, WRAPPERS, Anatomy, layout_of
from recursive.state.views import PROXIES

# The factory of a `defaultdict` is not translated.
_ANATOMIES = DATA | WRAPPERS | {defaultdict: replace(DATA[dict], empty=DATA[defaultdict].empty)}


class Contents(NamedTuple):
    items: list[Any]
    """The items. A mapping's are its keys and values in turn."""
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
    if issubclass(cls, (*PROXIES, np.ma.MaskedArray)):
        return False
    if (layout := layout_of(cls)) is object or issubclass(layout, BaseException):
        return not is_library(cls) or cls in (ChainMap, UserDict, UserList)
    return layout in _ANATOMIES


@per_class
def anatomy_of(cls: type) -> Anatomy:
    return EXCEPTION if issubclass(cls, BaseException) else _ANATOMIES.get(layout_of(cls), INSTANCE)


def is_fixed(cls: type) -> bool:
    """Whether an instance has to be given its items when it is made."""
    return anatomy_of(cls).build is not None


def contents_of(value: Any) -> Contents:
    return Contents(list(anatomy_of(type(value)).parts(value)), attributes(value))


def empty_like(value: Any, cls: type) -> Any:
    """An array of numbers shares the memory of `value`."""
    if empty := anatomy_of(cls).empty:
        return empty(value, cls)
    plain = np.asarray(value)
    return np.ndarray.view(np.empty_like(plain) if plain.dtype == object else plain, cls)


def build_like(value: Any, cls: type, contents: Contents) -> Any:
    build = anatomy_of(cls).build
    assert build
    store(made := build(value, cls, contents.items), contents.attributes)
    return made


def fill(value: Any, contents: Contents) -> None:
    anatomy_of(type(value)).fill(value, contents.items)
    replace_attributes(value, contents.attributes)
