"""Pickles in which only values are copied, and every other object is named, or else refused.

A copy of a list or an instance would be a wrong answer, if it was the user's or the whole
process's. So nothing is copied unless its class says that it may be.
"""

from __future__ import annotations

import dataclasses
import enum
import io
import operator
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType, NoneType
from typing import Any

import numpy as np

from recursive.core.objects.libraries import CACHE_WRAPPER, is_library
from recursive.core.persistence.fingerprints import Fingerprint, Unnameable
from recursive.core.support import metrics

_VALUES = frozenset({NoneType, bool, int, float, complex, bytes, tuple, slice, range})
_LONGEST_COPIED = 64
"""A longer tuple of the user's is data, which stays off the disk."""
_OWN_PACKAGES = ("recursive.core.", "recursive.annotations.")


class Deferred:
    """A call that the unpickler makes, and whose result takes its place."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._parts = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._parts


class Pickler(pickle.Pickler):
    """Names objects by their numbers in a fingerprint, and the `shared` ones by their keys."""

    def __init__(self, fingerprint: Fingerprint, shared: Mapping[str, object]) -> None:
        super().__init__(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        self._file, self.fingerprint = file, fingerprint
        self.named: dict[int, object] = {}
        """The objects that it has named by their numbers."""
        self._replacements: dict[int, Deferred] = {}
        self._shared = {id(value): name.encode() for name, value in shared.items()}

    def replace(self, value: object, function: Callable[..., object], *arguments: object) -> None:
        """Load what this call gives in place of the value, which must stay alive till then."""
        self._replacements.setdefault(id(value), Deferred(function, *arguments))

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, value: Any) -> object:
        """A string stands for itself, interned, because native code compares names by address."""
        if (kind := type(value)) is str:
            return value
        if id(value) in self._replacements:
            return self._replacements[id(value)]
        if id(value) in self._shared:
            return self._shared[id(value)]
        is_numbered = id(value) in self.fingerprint.numbers
        is_data = kind is tuple and is_numbered and len(value) > _LONGEST_COPIED
        if (kind in _VALUES and not is_data) or issubclass(kind, np.dtype | np.generic):
            return None
        if not is_numbered and (kind in (operator.itemgetter, frozenset) or _is_own(value)):
            return None
        self.named[number := self.fingerprint.require(value)] = value
        return number

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, np.dtype) and value.metadata is None:
            if value is np.dtype(value.type) or value == np.dtype(value.str):
                return np.dtype, (value.type if value is np.dtype(value.type) else value.str,)
        elif issubclass(kind, np.number | np.bool) and type(value.item()) in _VALUES:
            if value.dtype.kind != "m":  # a duration has a unit too
                return kind, (value.item(),)
        elif kind in (*_VALUES, operator.itemgetter, FunctionType) or issubclass(kind, type):
            return NotImplemented
        elif issubclass(kind, enum.Enum):
            return getattr, (kind, value.name)
        elif kind is CACHE_WRAPPER or "__reduce__" in vars(kind):
            return value.__reduce__()
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return kind, tuple(value)
        elif hasattr(kind, "__dataclass_fields__") and "__setattr__" in vars(kind):  # it is frozen
            names = (field.name for field in dataclasses.fields(kind))
            return _restore, (kind, *((name, getattr(value, name)) for name in names))
        raise Unnameable(kind)

    def by_attributes(self, value: object) -> tuple[Any, ...]:
        """How to pickle an object of ours that owns the lists, sets and dicts that have no name."""
        return _restore, (type(value), *((k, self._owned(it)) for k, it in vars(value).items()))

    def _owned(self, value: Any) -> object:
        is_named = id(value) in self._replacements or id(value) in self.fingerprint.numbers
        if is_named or type(value) not in (list, set, dict):
            return value
        return Deferred(type(value), tuple(value.items() if type(value) is dict else value))


class IdentityPickler(Pickler):
    """For profiles, whose ints may be the `id`s of objects. Equal values give equal bytes."""

    def __init__(self, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint, {})
        self.fast = True

    def reducer_override(self, value: Any) -> Any:
        """Mutable records are copied too."""
        is_record = hasattr(type(value), "__dataclass_fields__") and hasattr(value, "__dict__")
        return self.by_attributes(value) if is_record else super().reducer_override(value)

    def persistent_id(self, value: Any) -> object:
        if type(value) is int and value in self.fingerprint.numbers:
            return ~self.fingerprint.numbers[value]
        return super().persistent_id(value)


def _restore(cls: type, *attributes: tuple[str, object]) -> object:
    made: object = object.__new__(cls)
    for name, value in attributes:
        object.__setattr__(made, name, value)
    return made


def _is_own(value: Any) -> bool:
    is_code = type(value) in (FunctionType, CACHE_WRAPPER) or issubclass(type(value), type)
    subject = value if is_code else type(value)
    return str(subject.__module__).startswith(_OWN_PACKAGES) and is_library(subject)


class Unpickler(pickle.Unpickler):
    def __init__(
        self, pickled: bytes, objects: Sequence[Any] | Mapping[int, Any], shared: Mapping[str, Any]
    ) -> None:
        super().__init__(io.BytesIO(pickled))
        self._objects, self._shared = objects, shared

    def persistent_load(self, name: Any) -> object:
        if type(name) is str:
            return sys.intern(name)
        if type(name) is bytes:
            return self._shared[name.decode()]
        if type(name) is not int:
            return name  # the call that replaced it has run
        return self._objects[name] if name >= 0 else id(self._objects[~name])


def pack(fingerprint: Fingerprint, *pickles: bytes) -> bytes:
    """A disk entry: the pickles, the fingerprint's steps, and the digest that those must give."""
    return pickle.dumps((fingerprint.steps, fingerprint.digest, pickles))


def unpack(entry: bytes, fingerprint: Fingerprint, shared: Mapping[str, object]) -> list[Any]:
    steps, digest, pickles = pickle.loads(entry)
    for step in steps:
        fingerprint.take(step)
    if fingerprint.digest != digest:
        raise Unnameable("something that it names has changed")
    return [Unpickler(it, fingerprint.objects, shared).load() for it in pickles]


@contextmanager
def unless_impossible() -> Iterator[None]:
    """Whatever goes wrong in storing or restoring costs only a recompile."""
    try:
        yield
    except Exception as error:
        metrics.count("disk cache", f"passed over for {error!r}")
