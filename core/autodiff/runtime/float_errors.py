"""Keeps floating-point errors quiet where the function itself would have none.

That is in the backward pass, and where the function has an `np.errstate` that ignores them. Native
code reports none, so this matters only in the base tier.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from recursive.core.rules.registry import rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import NONE, Symbol

_earlier_modes: ContextVar[list[Any] | None] = ContextVar("earlier_modes", default=None)


@contextmanager
def own_error_state() -> Iterator[None]:
    """Goes round a derivative, and undoes any `silence` that it has left in force."""
    token = _earlier_modes.set([])
    try:
        with np.errstate():
            yield
    finally:
        _earlier_modes.reset(token)


def silence(is_start: bool) -> None:
    """Start or end a stretch in which errors are ignored."""
    earlier = _earlier_modes.get()
    if earlier is not None and is_start:
        earlier.append(np.seterr(all="ignore"))
    elif earlier:
        np.seterr(**earlier.pop())


@rule(silence)
def _silence(cx: Context, is_start: Symbol) -> Symbol:
    return NONE
