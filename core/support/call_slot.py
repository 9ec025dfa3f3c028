"""An indirect call whose target its owner may change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class CallSlot:
    """Callers read `run` at each call, so no one has to tell them that it has changed.

    It is the first slot, which native code finds straight after the object's header.
    """

    __slots__ = ("run",)

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run
