"""Read and replace what a container or an object holds, running none of the user's code."""

from __future__ import annotations

import operator
from collections import ChainMap, OrderedDict, UserDict, UserList, deque
from collections.abc import Iterable
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.instances import attributes, replace_attributes, store
from recursive.core.objects.parts import DATA


@dataclass(frozen=True)
class Name:
    """The key of an attribute, as against that of an item."""

    name: str


Contents = dict[Any, Any]
_BASES: tuple[Any, ...] = (OrderedDict, dict, list, deque)


def base_of(holder: object) -> Any:
    """The standard container that it is one of, if any."""
    return next((base for base in _BASES if issubclass(type(holder), base)), None)


def wrapped_name(cls: type) -> str | None:
    """The attribute in which one of the library's own containers keeps its items."""
    return "maps" if cls is ChainMap else "data" if cls in (UserDict, UserList) else None


def of(holder: Any) -> Contents:
    """Its items, then its attributes."""
    pairs: Iterable[tuple[Any, Any]] = ()
    if base := base_of(holder):
        pairs = base.items(holder) if issubclass(base, dict) else enumerate(base.__iter__(holder))
    return {**dict(pairs), **{Name(name): it for name, it in attributes(holder).items()}}


def refill(holder: Any, wanted: Contents) -> None:
    """Leaves alone what is as wanted already, since the code may be iterating over it."""
    held, base = of(holder), base_of(holder)
    if is_alike := list(held) == list(wanted):
        wanted = {key: it for key, it in wanted.items() if it is not held[key]}
    items = {key: it for key, it in wanted.items() if type(key) is not Name}
    if is_alike:
        for key, item in items.items():
            base.__setitem__(holder, key, item)
    elif base:
        parts = DATA[dict].parts(items) if issubclass(base, dict) else items.values()
        DATA[base].fill(holder, list(parts))
    named = {key.name: it for key, it in wanted.items() if type(key) is Name}
    (store if is_alike else replace_attributes)(holder, named)


def are_same(one: Contents, other: Contents) -> bool:
    return list(one) == list(other) and all(map(operator.is_, one.values(), other.values()))


def with_items(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """The very same tuple, unless an item differs."""
    if all(map(operator.is_, original, items)):
        return original
    return tuple.__new__(type(original), items)


def step(key: object) -> str:
    return f".{key.name}" if type(key) is Name else f"[{key!r}]"


def replace(holder: Any, key: Any, old: object, new: object) -> None:
    """Put `new` in one place, if that still holds `old`."""
    if new is old:
        return
    if type(key) is not Name:
        base_of(holder).__setitem__(holder, key, new)
    elif attributes(holder).get(key.name, new) is old:
        store(holder, {key.name: new})
