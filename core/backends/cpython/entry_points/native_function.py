"""The Python side of a compiled graph: its builtin, its counters and its callbacks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recursive.core.backends.llvm.linker import Linked
from recursive.core.base.trials import MAX_LOSS

FALLBACK, ON_EXIT, METER = range(3)
"""The items of a `NativeFunction`'s callbacks."""

Counter = np.ndarray[Any, np.dtype[np.int64]]
_UNREAD = np.zeros(1, np.int64)


class NativeFunction:
    """A compiled graph. `builtin` takes one positional argument for each of its parameters.

    It holds its code, its constants and its fallback, and does not need this object.
    """

    def __init__(
        self, name: str, code: Linked, saved: Counter | None = None, hits: int = 0
    ) -> None:
        """With `hits` below zero, it returns once its guards have passed."""
        self._name, self._code = name, code
        self._saved = np.zeros(1, np.int64) if saved is None else saved
        """By it and its copies, in nanoseconds, if it keeps count."""
        self._callbacks: list[Any] = [_no_fallback, operator.call, _UNREAD]
        counter = np.full(1, hits, np.int64)
        self.read_hits: Callable[[], int] = counter.item
        """Gives `hits`, and keeps nothing else alive."""
        self.builtin = code.builtin(
            name, self._callbacks, counter, self._saved, takes_keywords=False
        )
        code.keep_builtin_up_to_date(self.builtin)

    def copy(self) -> NativeFunction:
        """The same code, with no hits and no callbacks."""
        return NativeFunction(self._name, self._code, self._saved)

    def fits(self, arguments: Sequence[object]) -> bool:
        """Whether it would take this call. Nothing runs but its guards."""
        trial = NativeFunction(self._name, self._code, self._saved.copy(), hits=-2)
        trial.link(lambda *_: False)
        return bool(trial.builtin(*arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeFunction, (self._name, self._code)

    @property
    def constants(self) -> tuple[object, ...]:
        return self._code.table

    def link(
        self,
        fallback: Callable[..., Any],
        on_exit: Callable[..., Any] = operator.call,
        meter: Counter = _UNREAD,
    ) -> None:
        """`fallback` is called instead, with the same arguments, when an entry guard fails.

        `on_exit` finishes a call after a side exit, given its `resume` and the arguments for that.
        What each call saves is added to `meter`.
        """
        self._callbacks[:] = fallback, on_exit, meter

    def charge(self, cost: int) -> None:
        """Count time that was lost outside native code."""
        if self._saved.item():
            self._saved -= cost
            self._callbacks[METER] -= cost

    @property
    def has_lost(self) -> bool:
        """Then it passes on every call."""
        return bool(self._saved.item() < -MAX_LOSS)

    @property
    def hits(self) -> int:
        """How many calls did not go to the fallback."""
        return self.read_hits()


def _no_fallback(*arguments: object) -> None:
    raise TypeError("the arguments do not fit this native function, and it has no fallback")
