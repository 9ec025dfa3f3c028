"""Sorting and heaps over the user's objects, comparing with their compiled `__lt__`.

Each routine makes the comparisons that Python's own makes, in the same order, so ties fall the same
way. Plain data goes to Python's own.
"""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Collection
from typing import Any

from recursive.core.datamodel.hooks import Special
from recursive.core.datamodel.objects import Objects
from recursive.core.ops.python import COMPARISONS

ORDER = Special(("__lt__", "__gt__"))


class Ordering:
    def __init__(self, objects: Objects, ordered: set[type]) -> None:
        self._ordered = ordered
        self.less = functools.partial(objects.operate, COMPARISONS["<"])
        self.greater = functools.partial(objects.operate, COMPARISONS[">"])

    def key_for(self, items: Any) -> Callable[[object], Any] | None:
        """The `key` that makes Python compare these items with compiled methods, if need be."""
        if type(items) in (list, tuple) and items and type(items[0]) in self._ordered:
            return functools.partial(_Key, self)
        return None

    def sorted(self, items: Any, **options: Any) -> list[Any]:
        return sorted(items, key=self.key_for(items), **options)

    def min(self, items: Any, **options: Any) -> Any:
        return min(items, key=self.key_for(items), **options)

    def max(self, items: Any, **options: Any) -> Any:
        return max(items, key=self.key_for(items), **options)

    def heappush(self, heap: Any, item: Any) -> None:
        if not (type(heap) is list and type(item) in self._ordered):
            return heapq.heappush(heap, item)
        heap.append(item)
        self._rise(heap, len(heap) - 1)

    def heappop(self, heap: Any) -> Any:
        if not (type(heap) is list and len(heap) > 1 and type(heap[0]) in self._ordered):
            return heapq.heappop(heap)
        smallest, heap[0] = heap[0], heap.pop()
        index = 0
        while (child := 2 * index + 1) < len(heap):  # right down to a leaf, then back up
            if child + 1 < len(heap) and not self.less(heap[child], heap[child + 1]):
                child += 1
            heap[index], heap[child], index = heap[child], heap[index], child
        self._rise(heap, index)
        return smallest

    def _rise(self, heap: list[Any], index: int) -> None:
        while index and self.less(heap[index], heap[parent := (index - 1) // 2]):
            heap[index], heap[parent], index = heap[parent], heap[index], parent


class _Key:
    def __init__(self, ordering: Ordering, item: object) -> None:
        self.ordering, self.item = ordering, item

    def __lt__(self, other: _Key) -> object:
        return self.ordering.less(self.item, other.item)

    def __gt__(self, other: _Key) -> object:
        return self.ordering.greater(self.item, other.item)


def replacement(callee: object, arguments: int, keywords: Collection[str]) -> str | None:
    """The method of `Ordering` for a call with so many positional arguments."""
    ours: list[tuple[Any, int]] = [] if keywords else [(heapq.heappop, 1), (heapq.heappush, 2)]
    if {"reverse", "default"}.issuperset(keywords):
        ours += [(sorted, 1), (min, 1), (max, 1)]
    names = (fn.__name__ for fn, count in ours if count == arguments and id(fn) == id(callee))
    return next(names, None)
