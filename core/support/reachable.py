"""The search that several analyses end with."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(start: Iterable[T], successors: Callable[[T], Iterable[T]]) -> set[T]:
    """`start`, and all that it leads to."""
    found = set(start)
    for item in (pending := list(found)):
        pending += (new := set(successors(item)) - found)
        found |= new
    return found
