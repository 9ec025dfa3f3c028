"""An iterator of Python's, as it is lent to a native loop."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from recursive.core.objects.instances import nested_items
from recursive.core.objects.introspection import weakly_cached
from recursive.core.objects.libraries import is_any_library
from recursive.core.objects.mro import class_member

END = object()
"""What `next` gives once there are no more items."""
_NATIVE = (deque, dict, list, np.ndarray, range, str, tuple)


@weakly_cached
def can_lend(cls: type) -> bool:
    """Whether only Python can iterate over an instance, and the base tier would leave it to."""
    is_iterable = callable(class_member(cls, "__iter__"))
    is_ours = str(cls.__module__).startswith("recursive.")
    return is_iterable and is_any_library(cls) and not (is_ours or cls in _NATIVE)


class LentIterator:
    """Plans and side exits hold this, and not the iterator, so `close` ends that one's life.

    Python drops the iterator as it leaves the loop, and a generator's `finally` shows when.
    """

    def __init__(self, iterable: Iterable[Any]) -> None:
        # `chain` would call the iterator's own `__iter__`, which may rewind it or be missing.
        self.items: Iterator[Any] = itertools.islice(iterable, None)
        self.example: object = END
        """The first item, if that is mere data."""

    def __iter__(self) -> Iterator[Any]:
        return self.items

    def peek(self) -> bool:
        """Take the first item for an example, and say whether there is one."""
        self.put_back(first := next(self.items, END))
        if all(type(it) in (list, tuple) for it in nested_items([first])):
            self.example = first
        return first is not END

    def put_back(self, item: object) -> LentIterator:
        self.items = iter(()) if item is END else itertools.chain(iter([item]), self.items)
        return self

    def close(self) -> None:
        del self.items, self.example
