"""Which objects `cloning` takes apart, which it leaves to `copy.deepcopy`, and which it shares."""

from __future__ import annotations

import enum
import gc
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import derives_from, is_module_class
from recursive.core.objects.introspection import weakly_cached
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import nearest_base
from recursive.core.objects.parts import CODE, DATA, INSTANCE, VIEWS, Anatomy, built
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


def _weak_collection(parts: Callable[[Any], Iterable[Any]], items: Callable[..., Any]) -> Anatomy:
    """Its parts have a reference for each weak item, so that it does not make those state."""
    return Anatomy(
        parts,
        empty=lambda _, cls: cls(),
        fill=lambda collection, parts: collection.update(items(parts)),
        has_attributes=False,
        hashes_parts=True,
    )


_EXACT: dict[type, Anatomy] = {
    **VIEWS,
    weakref.WeakSet: _weak_collection(
        lambda weak: map(weakref.ref, weak), lambda parts: [item() for item in parts]
    ),
    weakref.WeakKeyDictionary: _weak_collection(
        lambda weak: [it for key, item in weak.items() for it in (weakref.ref(key), item)],
        lambda parts: zip([key() for key in parts[::2]], parts[1::2], strict=True),
    ),
    weakref.WeakValueDictionary: _weak_collection(
        lambda weak: [it for key, item in weak.items() for it in (key, weakref.ref(item))],
        lambda parts: zip(parts[::2], [item() for item in parts[1::2]], strict=True),
    ),
}
"""These do not serve for a subclass."""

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
    *(np.number, np.bool_, np.dtype, np.ufunc),
)

_MASKED = "numpy.ma.core.MaskedConstant"
_DEAD_ENDS = (types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType)


@weakly_cached
def anatomy_of(cls: type) -> Anatomy | None:
    """None for what the clone shares with the original: values and sentinels."""
    if cls is object or issubclass(cls, _NEVER_COPIED) or derives_from(cls, _MASKED):
        return None
    if cls in _EXACT:
        return _EXACT[cls]
    if is_module_class(cls):
        return INSTANCE
    is_library_tuple = issubclass(cls, tuple) and cls is not tuple and is_library(cls)
    if is_library_tuple and not hasattr(cls, "_make"):
        return None  # a record made in C, such as `time.struct_time`
    if issubclass(cls, Scripted):
        return _ANATOMIES[Scripted]
    return _ANATOMIES[base] if (base := nearest_base(cls, _ANATOMIES)) else OPAQUE


def is_dead_end(cls: type) -> bool:
    """Whether what its instances hold is no part of any model."""
    is_ours = str(cls.__module__).startswith("recursive.")
    return is_ours or issubclass(cls, _DEAD_ENDS) or derives_from(cls, "logging.Filterer")


def referents(value: Any) -> list[Any]:
    """What a library's object holds.

    A logger leads to every other, and the standard streams to all of a notebook's variables.
    """
    cls = type(value)
    if is_dead_end(cls) or value is sys.stdout or value is sys.stderr:
        return []
    if cls is np.flatiter:  # NumPy's objects tell the garbage collector nothing
        return [value.base]
    if cls is np.broadcast:
        return list(value.iters)
    if cls is np.nditer:
        with suppress(ValueError):  # it is closed
            return list(value.operands)
    return [it for it in gc.get_referents(value) if it is not cls]
