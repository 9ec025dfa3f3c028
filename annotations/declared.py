"""What annotations ask of values.

A declared type is a test, never a representation: it converts nothing and inference does not
rely on it. Testing runs none of the value's own code and consumes no iterator.
"""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass


@dataclass(frozen=True)
class Mismatch:
    """The part of a value that does not fit. `path` leads to it, as in `['a'][0]`."""

    expected: Declared
    found: object
    path: str = ""

    def under(self, step: str) -> Mismatch:
        return Mismatch(self.expected, self.found, step + self.path)

    def describe(self, root: str) -> str:
        return f"{root}{self.path}: expected {self.expected}, found {describe(self.found)}"


class Declared:
    """The base of declared types. On its own it admits everything."""

    def mismatch(self, value: Any) -> Mismatch | None:
        return None

    @property
    def sure_classes(self) -> tuple[type, ...]:
        """Classes whose every instance fits, likeliest first: a shortcut for hot paths."""
        return ()

    def __str__(self) -> str:
        return "Any"


ANYTHING = Declared()

_INTEGERS = (int, np.integer, np.bool_)
_ACCEPTED_AS: dict[type, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: _INTEGERS,
    float: (float, np.floating, *_INTEGERS),
    complex: (complex, float, np.inexact, *_INTEGERS),
}


@dataclass(frozen=True)
class InstanceOf(Declared):
    """An instance of a class. Narrower numbers and NumPy's scalars pass for Python's numbers."""

    cls: type

    @property
    def sure_classes(self) -> tuple[type, ...]:
        return _ACCEPTED_AS.get(self.cls, (self.cls,))

    def mismatch(self, value: Any) -> Mismatch | None:
        return None if isinstance(value, self.sure_classes) else Mismatch(self, value)

    def __str__(self) -> str:
        return class_name(self.cls)


NONE = InstanceOf(type(None))


@dataclass(frozen=True)
class ArrayOf(Declared):
    """An array whose elements are of one of these NumPy scalar classes."""

    scalars: tuple[type, ...]

    def mismatch(self, value: Any) -> Mismatch | None:
        fits = isinstance(value, np.ndarray) and (
            issubclass(value.dtype.type, self.scalars)
            or any(_same_storage(value.dtype, scalar) for scalar in self.scalars)
        )
        return None if fits else Mismatch(self, value)

    def __str__(self) -> str:
        return f"NDArray[{' | '.join(map(class_name, self.scalars))}]"


def _same_storage(dtype: np.dtype[Any], scalar: type) -> bool:
    """`longlong` and `int64` are two classes for one kind of element."""
    return scalar in np.ScalarType and dtype == scalar


@dataclass(frozen=True)
class AnyOf(Declared):
    members: tuple[Declared, ...]

    @property
    def sure_classes(self) -> tuple[type, ...]:
        return tuple(cls for member in self.members for cls in member.sure_classes)

    def mismatch(self, value: Any) -> Mismatch | None:
        deeper = []
        for member in self.members:
            if (mismatch := member.mismatch(value)) is None:
                return None
            if mismatch.path:
                deeper.append(mismatch)
        return deeper[0] if len(deeper) == 1 else Mismatch(self, value)

    def __str__(self) -> str:
        return " | ".join(map(str, self.members))


def any_of(members: Iterable[Declared]) -> Declared:
    flat: list[Declared] = []
    for member in members:
        parts = member.members if isinstance(member, AnyOf) else (member,)
        flat += [part for part in parts if part not in flat]
    if ANYTHING in flat:
        return ANYTHING
    return flat[0] if len(flat) == 1 else AnyOf(tuple(flat))


def optional(declared: Declared) -> Declared:
    return any_of([declared, NONE])


@dataclass(frozen=True)
class OneOfValues(Declared):
    values: tuple[object, ...]

    def mismatch(self, value: Any) -> Mismatch | None:
        for literal in self.values:
            if InstanceOf(type(literal)).mismatch(value) is None and value == literal:
                return None
        return Mismatch(self, value)

    def __str__(self) -> str:
        return f"Literal[{', '.join(map(repr, self.values))}]"


@dataclass(frozen=True)
class CollectionOf(Declared):
    cls: type
    item: Declared

    def mismatch(self, value: Any) -> Mismatch | None:
        if not isinstance(value, self.cls):
            return Mismatch(self, value)
        if isinstance(value, (list, tuple, set, frozenset, deque)):
            sure = self.item.sure_classes
            for index, item in enumerate(value):
                if not isinstance(item, sure) and (mismatch := self.item.mismatch(item)):
                    return mismatch.under(f"[{index}]")
        return None

    def __str__(self) -> str:
        return f"{class_name(self.cls)}[{self.item}{', ...' * (self.cls is tuple)}]"


@dataclass(frozen=True)
class MappingOf(Declared):
    cls: type
    key: Declared
    item: Declared

    def mismatch(self, value: Any) -> Mismatch | None:
        if not isinstance(value, self.cls):
            return Mismatch(self, value)
        if isinstance(value, dict):
            for key, item in dict.items(value):
                if mismatch := self.key.mismatch(key):
                    return mismatch.under(f" (key {key!r})")
                if mismatch := self.item.mismatch(item):
                    return mismatch.under(f"[{key!r}]")
        return None

    def __str__(self) -> str:
        return f"{class_name(self.cls)}[{self.key}, {self.item}]"


@dataclass(frozen=True)
class TupleOf(Declared):
    """A tuple of fixed length, or a named tuple of class `cls`."""

    items: tuple[Declared, ...]
    cls: type[tuple[Any, ...]] = tuple

    def mismatch(self, value: Any) -> Mismatch | None:
        if not isinstance(value, self.cls) or len(value) != len(self.items):
            return Mismatch(self, value)
        fields = getattr(self.cls, "_fields", None)
        for index, (declared, item) in enumerate(zip(self.items, value, strict=True)):
            if mismatch := declared.mismatch(item):
                return mismatch.under(f".{fields[index]}" if fields else f"[{index}]")
        return None

    def __str__(self) -> str:
        if self.cls is not tuple:
            return class_name(self.cls)
        return f"tuple[{', '.join(map(str, self.items)) or '()'}]"


@dataclass(frozen=True)
class HasKeys(Declared):
    """A `TypedDict`: the required keys must exist, and each value must have its type."""

    name: str
    fields: tuple[tuple[str, Declared], ...]
    required: frozenset[str]

    def mismatch(self, value: Any) -> Mismatch | None:
        if not isinstance(value, dict) or not self.required <= value.keys():
            return Mismatch(self, value)
        for key, declared in self.fields:
            if key in value and (mismatch := declared.mismatch(value[key])):
                return mismatch.under(f"[{key!r}]")
        return None

    def __str__(self) -> str:
        return self.name


Record = HasKeys
"""Its name in the pickles of modules that declare such a slot."""


@dataclass(frozen=True)
class HasMembers(Declared):
    """A `Protocol`: the members must exist, whatever their types."""

    name: str
    members: frozenset[str]

    def mismatch(self, value: Any) -> Mismatch | None:
        if hasattr(type(value), "__getattr__"):
            return None
        for member in self.members:
            if inspect.getattr_static(value, member, self) is self:
                return Mismatch(self, value)
        return None

    def __str__(self) -> str:
        return self.name


def class_name(cls: type) -> str:
    if cls is type(None):
        return "None"
    return f"np.{cls.__name__}" if cls.__module__ == "numpy" else cls.__name__


def describe(value: object) -> str:
    """The type of a value, for a message."""
    name = class_name(type(value))
    if isinstance(value, np.ndarray):
        return f"{name} of {value.dtype}"
    if type(value) is tuple:
        return f"tuple of length {len(value)}"
    if isinstance(value, (str, float)) and len(text := repr(value)) <= 30:
        return f"{name} {text}"
    return name
