"""Work that another thread may do before its result is needed.

Nothing depends on that thread: if it has not begun, or fails, the caller does the work instead.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_LONGEST_WAIT = 10
"""Seconds. The collector may have the other thread run a `__del__` that needs the caller's lock."""


class Ahead(Generic[T]):
    def __init__(self, work: Callable[[], T], start: Callable[[Callable[[], None]], None]) -> None:
        """`start` gives a function to the other thread."""
        self._work, self._claim = work, threading.Lock()
        self._result: T | None = None
        start(self._run)

    def _run(self) -> None:
        if self._claim.acquire(blocking=False):
            with contextlib.suppress(Exception):
                self._result = self._work()
            self._claim.release()

    def take(self) -> T | None:
        """The result, unless it has failed or has not begun, in which case it never will."""
        self._claim.acquire(timeout=_LONGEST_WAIT)
        return self._result
