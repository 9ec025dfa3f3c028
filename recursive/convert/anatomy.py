"""Which objects `cloning` takes apart, which it leaves to `copy.deepcopy`, and which it shares."""

from __future__ import annotations

import enum
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import is_module_class
from recursive.core.objects.introspection import weakly_cached
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import nearest_base
from recursive.core.objects.parts import CODE, DATA, INSTANCE, Anatomy, built
from recursive.markers import Attribute


@dataclass(frozen=True, eq=False)
class Wrapped:
    """Stands for `wrap(value)`, which is made once `value` has been copied."""

    value: Any
    wrap: Callable[[Any], Any]


MARKERS = (Attribute, Scripted, Wrapped)
"""What never reaches the clone as itself."""

OPAQUE = Anatomy(has_attributes=False)
"""A library's object, which `copy.deepcopy` copies if it can."""

_ANATOMIES: dict[type, Anatomy] = {
    **DATA,
    **CODE,
    np.vectorize: INSTANCE,
    Attribute: built(lambda marker: [marker.value], lambda _, value: value),
    Wrapped: built(lambda it: [it.value], lambda it, value: it.wrap(value)),
    Scripted: built(lambda scripted: [scripted.original], lambda _, original: original),
}

_NEVER_COPIED = (
    *(int, float, complex, str, bytes, range, slice, type, enum.Enum, types.ModuleType),
    *(np.number, np.bool_, np.dtype, np.ufunc, type(np.ma.masked), weakref.WeakMethod),
)


@weakly_cached
def anatomy_of(cls: type) -> Anatomy | None:
    """None for what the clone shares with the original: values and sentinels."""
    if cls is object or issubclass(cls, _NEVER_COPIED):
        return None
    if is_module_class(cls):
        return INSTANCE
    is_library_tuple = issubclass(cls, tuple) and cls is not tuple and is_library(cls)
    if is_library_tuple and not hasattr(cls, "_make"):
        return None  # a record made in C, such as `time.struct_time`
    if issubclass(cls, Scripted):
        return _ANATOMIES[Scripted]
    return _ANATOMIES[base] if (base := nearest_base(cls, _ANATOMIES)) else OPAQUE
