"""Objects whose death runs the user's code. A plan leaves it to Python to let go of one.

Native code would drop it at another moment, when the attributes are not yet, or no longer, what
the finaliser should see.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable

from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import definitions
from recursive.core.specialise.outcomes import Unsupported

_MAX_CHECKED = 1000


def check_replaceable(examples: Iterable[object]) -> None:
    """`examples` are what an assignment may be about to overwrite."""
    if any(map(_has_finaliser, itertools.islice(examples, _MAX_CHECKED))):
        raise Unsupported("what this replaces has a `__del__` or a weak reference's callback")


def _has_finaliser(example: object) -> bool:
    hooks = list(definitions(type(example), "__del__"))
    for reference in weakref.getweakrefs(example):
        if issubclass(type(reference), weakref.ref):  # a proxy would forward the look-up
            callback = reference.__callback__
            pending = callback.peek() if type(callback) is weakref.finalize else None
            hooks.append(pending[1] if pending else callback)
    return any(hook is not None and not is_library(hook) for hook in hooks)
