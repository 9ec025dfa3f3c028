"""What may run when an object dies: `__del__`, a weak reference's callback, or a generator."""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, GeneratorType, ModuleType

import numpy as np

from recursive.core.objects.libraries import is_library, is_library_namespace
from recursive.core.objects.mro import definitions
from recursive.core.support.reachable import breadth_first

_MAX_SEARCHED = 2000


def held_by(objects: Iterable[object], survivors: Collection[int] = ()) -> Iterator[object]:
    """These, and the nearest of what could die with them. `survivors` are identities."""

    def may_die(subject: object) -> bool:
        return id(subject) not in survivors and not issubclass(type(subject), type)

    def parts(owner: object) -> list[object]:
        if not may_die(owner) or type(owner) is ModuleType:
            return []
        if type(owner) is FunctionType:
            return list(owner.__closure__ or ())
        return [owner.base] if type(owner) is np.ndarray else gc.get_referents(owner)

    return itertools.islice(filter(may_die, breadth_first(objects, parts)), _MAX_SEARCHED)


def is_watched(subject: object) -> bool:
    """Whether anyone, even a library, could notice its death."""
    return bool(weakref.getweakrefcount(subject) or [*definitions(type(subject), "__del__")])


def has_finaliser(subject: object) -> bool:
    """Whether its death runs the user's code."""
    if type(subject) is GeneratorType:
        frame = subject.gi_frame if subject.gi_suspended else None
        return frame is not None and not is_library_namespace(frame.f_globals)
    hooks = list(definitions(type(subject), "__del__"))
    for reference in weakref.getweakrefs(subject):
        if issubclass(type(reference), weakref.ref):  # a proxy would forward the look-up
            callback = reference.__callback__
            pending = callback.peek() if type(callback) is weakref.finalize else None
            hooks.append(pending[1] if pending else callback)
    return any(hook is not None and not is_library(hook) for hook in hooks)
