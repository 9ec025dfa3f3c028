"""What may run when an object dies: `__del__`, a weak reference's callback, or a generator."""

from __future__ import annotations

import gc
import itertools
import weakref
from collections.abc import Collection, Iterable, Iterator
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from recursive.core.objects.libraries import is_library, is_library_namespace
from recursive.core.objects.mro import definitions
from recursive.core.objects.unbound import UNBOUND

MAX_DYING, MAX_DROPPED = 128, 4096
"""The objects, and the references in them, that native code follows before it gives up."""
_NEAR = 2000
_ATOMS = frozenset({bool, bytes, complex, float, int, str, type(None)})
_NUMPY = (np.ndarray, np.generic)
_OPAQUE = frozenset({FunctionType, ModuleType, np.ndarray})


def held_by(objects: Iterable[object], survivors: Collection[int] = ()) -> Iterator[object]:
    """These and all that could die with them, less numbers and strings. `survivors` are ids."""
    seen, level = dict.fromkeys(survivors, object()), list(objects)
    while level:
        classes = {cls for cls in set(map(type, level)) - _ATOMS if not issubclass(cls, type)}
        new = {id(it): it for it in level if type(it) in classes and id(it) not in seen}
        seen.update(new)
        yield from new.values()
        level = gc.get_referents(*(it for it in new.values() if type(it) not in _OPAQUE))
        level += [part for it in new.values() if type(it) in _OPAQUE for part in _parts(it)]


def _parts(owner: Any) -> Iterable[object]:
    if type(owner) is FunctionType:
        return owner.__closure__ or ()
    return [owner.base] if type(owner) is np.ndarray else ()


def watched_among(objects: list[object]) -> list[object]:
    """Those whose death anyone, even a library, could notice."""
    classes = {cls for cls in set(map(type, objects)) if [*definitions(cls, "__del__")]}
    return [it for it in objects if type(it) in classes or weakref.getweakrefcount(it)]


def holds_nothing(subject: object) -> bool:
    return type(subject) in _ATOMS or subject is UNBOUND or isinstance(subject, _NUMPY)


def is_near_watched(objects: Iterable[object]) -> bool:
    """Whether a guard might always find something."""
    return bool(watched_among([*itertools.islice(held_by(objects), _NEAR)]))


def share_of_search(objects: list[object]) -> float:
    """A guard might give up on what `held_by` has found if this is 1 or more."""
    return max(len(objects) / MAX_DYING, len(gc.get_referents(*objects)) / MAX_DROPPED)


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
