"""What a trace assumes about the process: its globals, classes, functions and caches.

These cannot be guards like the others, which would draw all that they test into an archive or an
export. So one `precondition` node checks them, and code that leaves the process goes without it.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ops.python import UNBOUND
from recursive.core.support.errors import TraceMismatch


class Slot(NamedTuple):
    """An item of a dict, or else an attribute of a function, a cell or an instance."""

    owner: Any
    key: Any

    def read(self) -> Any:
        if type(self.owner) is dict:
            return self.owner.get(self.key, UNBOUND)
        try:
            return getattr(self.owner, self.key)
        except ValueError:  # an empty cell
            return UNBOUND


class Binding(NamedTuple):
    """The value that one slot must have, and what to say if it has not."""

    slot: Slot
    value: object
    message: str


class Query(NamedTuple):
    """A call of a library function, whose result must stay the same."""

    ask: Callable[[], object]
    answer: object
    slots: Callable[[], Sequence[Slot]]
    """The slots that the answer depends on. Empty if that is not known."""
    message: str


@dataclass(eq=False)
class Preconditions:
    bindings: Sequence[Binding]
    queries: Sequence[Query]
    lock: contextlib.AbstractContextManager[Any]
    """Held by a thread that is tracing, and so has put proxies in the slots."""

    def __post_init__(self) -> None:
        items = [it for it in self.bindings if type(it.slot.owner) is dict]
        others = [it for it in self.bindings if type(it.slot.owner) is not dict]
        self._items, self._attributes = (
            ([it.slot.owner for it in group], [it.slot.key for it in group])
            for group in (items, others)
        )
        self._values = [it.value for it in (*items, *others)]

    def failure(self) -> str | None:
        """The message of the first binding or query that does not hold."""
        if not self.queries and self._are_untouched():
            return None
        with self.lock:
            for slot, value, message in () if self._are_untouched() else self.bindings:
                if not are_alike(slot.read(), value):
                    return message
            for query in self.queries:
                if not are_alike(query.ask(), query.answer, by_contents=True):
                    return query.message
        return None

    def check(self) -> None:
        if message := self.failure():
            raise TraceMismatch(f"{message}, which no longer holds")

    def _are_untouched(self) -> bool:
        """Whether every slot holds the same object. This runs on each call, so it loops in C."""
        try:
            found = *map(dict.get, *self._items, repeat(UNBOUND)), *map(getattr, *self._attributes)
        except ValueError:  # an empty cell
            return False
        return all(map(operator.is_, found, self._values))


def are_alike(one: Any, other: Any, by_contents: bool = False) -> bool:
    """Whether they are one object, or immutable and equal. `by_contents` admits equal arrays."""
    cls = type(one)
    if one is other or cls is not type(other):
        return one is other
    if issubclass(cls, tuple):
        return len(one) == len(other) and all(map(are_alike, one, other, repeat(by_contents)))
    if cls in (float, complex):  # `==` takes 0.0 for -0.0
        return repr(one) == repr(other)
    if issubclass(cls, np.number) or (by_contents and cls is np.ndarray):
        is_one_type = (one.dtype, one.shape) == (other.dtype, other.shape)
        return is_one_type and bool(one.tobytes() == other.tobytes())
    return cls in (int, str, bytes, frozenset) and bool(one == other)
