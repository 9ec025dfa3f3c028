"""Traversals of a graph that is given by a function from an item to its successors.

None recurses, so a chain may be of any length, and each visits an item once, so cycles are fine.
Items go by identity unless `key` says otherwise, and are kept alive until the traversal ends.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)
Key = Callable[[Any], Hashable]


def breadth_first(
    start: Iterable[T], successors: Callable[[T], Iterable[T]], key: Key = id
) -> Iterator[T]:
    """Nearest first. An item is given before its successors are asked for."""
    seen: dict[Hashable, T] = {}
    for group in (queue := [start]):
        for item in group:
            if (name := key(item)) not in seen:
                seen[name] = item
                yield item
                queue.append(successors(item))


def depth_first(
    start: Iterable[T],
    successors: Callable[[T], Iterable[T]],
    key: Key = id,
    is_post_order: bool = False,
) -> Iterator[T]:
    """Each item before what it leads to or, with `is_post_order`, after it, cycles aside."""
    seen: dict[Hashable, T] = {}
    path: list[T] = []
    stack = [iter(start)]
    while stack:
        for item in stack[-1]:
            if (name := key(item)) not in seen:
                seen[name] = item
                if is_post_order:
                    path.append(item)
                else:
                    yield item
                stack.append(iter(successors(item)))
                break
        else:
            stack.pop()
            if path:
                yield path.pop()


def reachable(start: Iterable[H], successors: Callable[[H], Iterable[H]]) -> set[H]:
    """`start`, and all that it leads to. Items go by equality."""
    return set(breadth_first(start, successors, lambda item: item))
