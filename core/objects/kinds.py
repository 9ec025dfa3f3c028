"""Coarse descriptions of a call, by which the runtime remembers what became of calls like it."""

from __future__ import annotations

import gc
import itertools
from collections import deque
from collections.abc import Container, Hashable, Iterable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from recursive.core.objects.instances import is_module_class

SIZED = (list, tuple, str, bytes, dict)
"""Their instances all have their length at the same offset, where native code reads it."""
_LONGEST_MODE = 32
_CONTAINERS = (list, tuple, deque, dict)
_MAX_OUTLINE, _MAX_SEARCHED = 400, 20_000
_ITEMS_AT_EACH_END = 3

Kinds = tuple[object, ...]
"""For each argument: its class, `(class, value)` for a mode, or `(ndarray, dtype, rank)`."""


def kinds_of(arguments: Sequence[Any], texts: Container[int] = ()) -> Kinds:
    """The strings at the positions in `texts` are data, and no modes."""
    kinds: list[object] = []
    for position, argument in enumerate(arguments):
        if (cls := type(argument)) is np.ndarray:
            kinds.append((cls, argument.dtype, argument.ndim))
        else:
            is_mode = _is_mode(argument) and not (cls is str and position in texts)
            kinds.append((cls, argument) if is_mode else cls)
    return tuple(kinds)


def _is_mode(value: Any) -> bool:
    """Whether it may pick branches, so that one value is native where another is not."""
    return type(value) is bool or (type(value) is str and len(value) <= _LONGEST_MODE)


def extent_of(argument: Any) -> int:
    """A number that the work of a call may grow with, or -1."""
    if (cls := type(argument)) is int:
        return abs(argument) if argument.bit_length() < 63 else -1
    return argument.size if cls is np.ndarray else len(argument) if cls in SIZED else -1


def outline_of(arguments: Sequence[object]) -> Hashable:
    """The kinds of the nearest objects that the arguments lead to. It keeps none of those alive.

    Calls with one outline are taken to have the same graph breaks.
    """
    outline: list[Hashable] = []
    pending: deque[Any] = deque(arguments)
    seen: set[int] = set()
    while pending and len(outline) < _MAX_OUTLINE:
        cls = type(item := pending.popleft())
        if cls is float or cls is int:  # as most are
            outline.append(id(cls))
        elif _is_mode(item):
            outline.append(item)
        elif cls is np.ndarray:
            outline.append((item.dtype, item.ndim, item.flags.c_contiguous))
        elif cls is FunctionType:
            outline.append(id(item.__code__))
        else:
            outline.append(id(cls))
            if id(item) not in seen:
                seen.add(id(item))
                pending += _parts(item)
    return tuple(outline)


def instances_near(arguments: Sequence[object]) -> list[object]:
    """The instances of the user's classes among the nearest objects that the arguments lead to."""
    seen: dict[int, object] = {}
    level, room = list(arguments), _MAX_SEARCHED
    while level := level[:room]:
        room -= len(level)
        classes = {
            cls for cls in set(map(type, level)) if cls in _CONTAINERS or is_module_class(cls)
        }
        new = {id(it): it for it in level if type(it) in classes and id(it) not in seen}
        seen.update(new)
        level = gc.get_referents(*(it for it in new.values() if extent_of(it) <= room))
    return [it for it in seen.values() if type(it) not in _CONTAINERS]


def _parts(item: Any) -> Iterable[object]:
    """Of a container, one item of each class near its ends, since its length does not matter."""
    if type(item) in _CONTAINERS:
        items = item.values() if type(item) is dict else item
        ends = (itertools.islice(it, _ITEMS_AT_EACH_END) for it in (items, reversed(items)))
        return {id(type(part)): part for part in [*itertools.chain(*ends)]}.values()
    if not is_module_class(type(item)):
        return ()
    # Asking for its `__dict__` would make one, and slow Python's own access to its attributes.
    parts = [part for part in gc.get_referents(item) if part is not type(item)]
    return [*parts[0].values()] if [*map(type, parts)] == [dict] else parts
