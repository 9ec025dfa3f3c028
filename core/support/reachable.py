"""Traversals of a graph that is given by a function from an item to its successors.

None recurses, so a chain may be of any length, and each visits an item once, so cycles are fine.
Items go by identity unless `key` says otherwise, and are kept alive until the traversal ends.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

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


class Worklist(Generic[T]):
    """A worklist for reachability by name. It yields items in the order they are reached.

    With a `key`, it gives each only once.
    """

    def __init__(self, key: Callable[[T], Hashable] | None = None) -> None:
        self.names: set[str] = set()
        """Those mentioned so far."""
        self._key = key
        self._seen: dict[Hashable, T] = {}
        self._pending: deque[T] = deque()
        self._waiting: dict[str, list[T]] = {}

    def add(self, *items: T) -> None:
        self._pending += items

    def add_when_named(self, name: str, *items: T) -> None:
        (self._pending if name in self.names else self._waiting.setdefault(name, [])).extend(items)

    def mention(self, names: Iterable[str]) -> None:
        for name in names:
            self.names.add(name)
            self._pending += self._waiting.pop(name, ())

    def waiting(self) -> list[T]:
        """The items whose names nothing has mentioned."""
        return [item for items in self._waiting.values() for item in items]

    def __iter__(self) -> Iterator[T]:
        while self._pending:
            item = self._pending.popleft()
            if self._key is None:
                yield item
            elif (key := self._key(item)) not in self._seen:
                self._seen[key] = item  # which keeps an identity unique
                yield item
