"""Keeps the garbage collector from walking, again and again, what the compiler makes to last."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_MANY_MODULES = 10


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Only the use that raises the threshold puts it back, so uses may nest or overlap."""
    young, *older = gc.get_threshold()
    if not 0 < young < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    modules = len(sys.modules)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if len(sys.modules) - modules >= _MANY_MODULES:
            _tenure()
        gc.set_threshold(young, *older)


def _tenure() -> None:
    """Move all objects to the oldest generation, without looking at any.

    What an import makes is never garbage, and yet would be walked twice on its way there, and then
    set off a walk of the whole heap. Any garbage among it waits for the next of those.
    """
    if not gc.get_freeze_count():  # what the user has frozen must stay so
        gc.freeze()
        gc.unfreeze()
