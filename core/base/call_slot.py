"""The place from which callers take the code that they are to run."""

from collections.abc import Callable
from typing import Any


class CallSlot:
    """Callers read `run` at each call, so no one has to tell them that it has changed.

    It is the first slot, which native code finds straight after the object's header.
    """

    __slots__ = ("run",)

    def __init__(self, run: Callable[..., Any]) -> None:
        self.run = run
