"""The compiler's one lock, which running compiled code does not need, and the GIL."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from recursive.core.support.collector import collecting_rarely

T = TypeVar("T")

COMPILER = threading.RLock()
"""For all programs, since compiling in one may call another, and for what the process shares."""

# A child has only the thread that forked. Any other would leave the lock taken, and its work half
# done, so a fork waits for it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILER.acquire, after_in_parent=COMPILER.release, after_in_child=COMPILER.release
    )


@contextlib.contextmanager
def compiler_at_work() -> Iterator[None]:
    """Take the lock, and collect garbage rarely: most of what a compile makes lasts to its end."""
    with COMPILER, collecting_rarely():
        yield


def offer_gil() -> None:
    """Entering any Python function hands the GIL to a thread that has asked for it.

    Releasing and retaking it does not: the waiting thread wakes too late, and starts its wait anew.
    """


class on_demand(Generic[T]):
    """A `cached_property` that takes only the compiler's lock, so it may import and parse."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make, self._name, self.__doc__ = make, make.__name__, make.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        with compiler_at_work():
            known: dict[str, T] = vars(instance)
            if self._name not in known:
                known[self._name] = self._make(instance)
            return known[self._name]
