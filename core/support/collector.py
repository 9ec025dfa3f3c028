"""Keeps the garbage collector from walking, again and again, what the compiler makes to last."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Only the use that raises the threshold puts it back, so uses may nest or overlap.

    One young collection then follows. It must not be skipped, since the compiler's garbage holds
    the user's objects.
    """
    young, *older = gc.get_threshold()
    if not 0 < young < _OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


def import_as_old(name: str) -> None:
    """Import a large package, and move what that makes to the oldest generation unseen.

    None of it is garbage, yet it would be walked twice on its way there, and then set off a walk
    of the whole heap.
    """
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():  # frozen must stay so
        return
    gc.collect(1)  # or earlier garbage would go with it
    with collecting_rarely():
        importlib.import_module(name)
        gc.freeze()
        gc.unfreeze()
