"""What annotations ask of values.

A declared type is a test, never a representation: it converts nothing and inference does not
rely on it. Testing runs none of the value's own code and consumes no iterator.
"""

from __future__ import annotations

import datetime
import inspect
import itertools
import numbers
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.shapes import NamedSizes, Shape


@dataclass(frozen=True)
class Mismatch:
    """The part of a value that does not fit. `path` leads to it, as in `['a'][0]`."""

    expected: Declared
    found: object
    path: str = ""
    reason: str = ""
    """Detail for the message, beyond the expected type and the one found."""

    def describe(self, root: str) -> str:
        found = describe(self.found)
        if isinstance(self.found, np.ndarray) and any(arrays_in(self.expected)):
            found += f" with shape {self.found.shape}"
        reason = self.reason and f", {self.reason}"
        return f"{root}{self.path}: expected {self.expected}, found {found}{reason}"


Mismatches = Iterator[Mismatch]


def _under(step: str, mismatches: Mismatches) -> Mismatches:
    return (replace(it, path=step + it.path) for it in mismatches)


class Declared:
    """The base of declared types. On its own it admits everything."""

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        """`sizes` gains the named axes of the arrays that fit."""
        return iter(())

    def mismatch(self, value: Any, sizes: NamedSizes | None = None) -> Mismatch | None:
        if isinstance(value, self.sure_classes):
            return None
        return next(self.mismatches(value, NamedSizes() if sizes is None else sizes), None)

    @property
    def sure_classes(self) -> tuple[type, ...]:
        """Classes whose every instance fits, likeliest first: a shortcut for hot paths."""
        return ()

    @property
    def goes_by_class(self) -> bool:
        """Whether nearly every value that fits is an instance of the `sure_classes`."""
        return False

    @property
    def parts(self) -> Iterable[Declared]:
        return ()

    def __str__(self) -> str:
        return "Any"


ANYTHING = Declared()

_INTEGERS = (int, np.integer, np.bool_)
_ACCEPTED_AS: dict[type, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    bytes: (bytes, bytearray, memoryview),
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

    @property
    def goes_by_class(self) -> bool:
        return True

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if not isinstance(value, self.sure_classes):
            yield Mismatch(self, value, reason=_tell_apart(self.cls, type(value)))

    def __str__(self) -> str:
        return class_name(self.cls)


def _tell_apart(expected: type, found: type) -> str:
    """For two classes that a message would call the same."""
    if class_name(expected) != class_name(found):
        return ""
    wanted, given = (f"{it.__module__}.{it.__qualname__}" for it in (expected, found))
    if wanted == given:
        return "which is of another definition of that class"
    return f"which is `{given}` and not `{wanted}`"


NONE = InstanceOf(type(None))


@dataclass(frozen=True)
class ArrayOf(Declared):
    """An array whose elements have one of these scalar classes or names, if there are any."""

    scalars: tuple[type, ...]
    shape: Shape | None = None
    dtype_names: frozenset[str] = frozenset()
    admits_others: bool = False
    """Whether all that is no `ndarray` passes, as it may be another library's array."""
    name: str = field(default="", compare=False)

    def takes(self, dtype: np.dtype[Any]) -> bool:
        if self.dtype_names:
            return dtype.type.__name__ in self.dtype_names or dtype.name in self.dtype_names
        if not self.scalars or issubclass(dtype.type, self.scalars):
            return True
        return any(_same_storage(dtype, scalar) for scalar in self.scalars)

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if not isinstance(value, np.ndarray):
            if not self.admits_others:
                yield Mismatch(self, value)
            return
        objection = self.shape.objection(value.shape, sizes) if self.shape else None
        if objection is not None or not self.takes(value.dtype):
            yield Mismatch(self, value, reason=f"but {objection}" if objection else "")

    def __str__(self) -> str:
        elements = " | ".join(map(class_name, self.scalars))
        array = f"NDArray[{elements}]" if elements else "np.ndarray"
        return self.name or (f"{array} with shape {self.shape}" if self.shape else array)


def arrays_in(declared: Declared) -> Iterator[ArrayOf]:
    if isinstance(declared, ArrayOf):
        yield declared
    for part in declared.parts:
        yield from arrays_in(part)


@dataclass(frozen=True)
class ArrayLike(Declared):
    """What NumPy reads as data. Anything else it would only wrap in an array of one object."""

    @property
    def sure_classes(self) -> tuple[type, ...]:
        dates = datetime.date, datetime.timedelta
        return np.ndarray, list, tuple, np.generic, numbers.Number, str, bytes, range, *dates

    @property
    def goes_by_class(self) -> bool:
        return True

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if isinstance(value, self.sure_classes) or _makes_up_members(type(value)):
            return
        offers = "__array__", "__array_interface__", "__array_struct__", "__buffer__", "__getitem__"
        if isinstance(value, dict) or not any(_has_member(value, name) for name in offers):
            try:
                memoryview(value).release()
            except TypeError:
                yield Mismatch(self, value)

    def __str__(self) -> str:
        return "ArrayLike"


def _makes_up_members(cls: type) -> bool:
    """Whether only running its code could tell what an instance has."""
    is_hooked = hasattr(cls, "__getattr__") or isinstance(cls.__getattribute__, FunctionType)
    return is_hooked or cls in weakref.ProxyTypes


def _has_member(value: object, name: str) -> bool:
    return inspect.getattr_static(value, name, ANYTHING) is not ANYTHING


def _same_storage(dtype: np.dtype[Any], scalar: type) -> bool:
    """`longlong` and `int64` are two classes for one kind of element."""
    return scalar in np.ScalarType and dtype == scalar


@dataclass(frozen=True)
class AnyOf(Declared):
    members: tuple[Declared, ...]

    @property
    def sure_classes(self) -> tuple[type, ...]:
        return tuple(cls for member in self.members for cls in member.sure_classes)

    @property
    def goes_by_class(self) -> bool:
        return all(member.goes_by_class for member in self.members)

    @property
    def parts(self) -> Iterable[Declared]:
        return self.members

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if isinstance(value, self.sure_classes):  # which gives no axis a size, as in its guard
            return
        near = []
        for member in self.members:
            found = member.mismatches(value, trial := sizes.copy())
            if (first := next(found, None)) is None:
                sizes.update(trial)
                return
            if first.path or first.reason:
                near.append(itertools.chain([first], found))
        yield from near[0] if len(near) == 1 else [Mismatch(self, value)]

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

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        alike = (it for it in self.values if not InstanceOf(type(it)).mismatch(value))
        if not any(value == literal for literal in alike):
            yield Mismatch(self, value)

    def __str__(self) -> str:
        return f"Literal[{', '.join(map(repr, self.values))}]"


@dataclass(frozen=True)
class CollectionOf(Declared):
    cls: type
    item: Declared

    @property
    def parts(self) -> Iterable[Declared]:
        return (self.item,)

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if not isinstance(value, self.cls):
            yield Mismatch(self, value)
        elif isinstance(value, (list, tuple, set, frozenset, deque)) and self.item is not ANYTHING:
            sure = self.item.sure_classes
            for index, item in enumerate(value):
                if not isinstance(item, sure):
                    yield from _under(f"[{index}]", self.item.mismatches(item, sizes))

    def __str__(self) -> str:
        return f"{class_name(self.cls)}[{self.item}{', ...' * (self.cls is tuple)}]"


@dataclass(frozen=True)
class MappingOf(Declared):
    cls: type
    key: Declared
    item: Declared

    @property
    def parts(self) -> Iterable[Declared]:
        return self.key, self.item

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if not isinstance(value, self.cls):
            yield Mismatch(self, value)
        elif isinstance(value, dict):
            sure_keys, sure_items = self.key.sure_classes, self.item.sure_classes
            for key, item in dict.items(value):
                for it in () if isinstance(key, sure_keys) else self.key.mismatches(key, sizes):
                    yield replace(it, path=f" (key {key!r}){it.path}")
                for it in () if isinstance(item, sure_items) else self.item.mismatches(item, sizes):
                    yield replace(it, path=f"[{key!r}]{it.path}")

    def __str__(self) -> str:
        return f"{class_name(self.cls)}[{self.key}, {self.item}]"


@dataclass(frozen=True)
class TupleOf(Declared):
    """A tuple of fixed length, or a named tuple of class `cls`."""

    items: tuple[Declared, ...]
    cls: type[tuple[Any, ...]] = tuple

    @property
    def parts(self) -> Iterable[Declared]:
        return self.items

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if not isinstance(value, self.cls) or len(value) != len(self.items):
            yield Mismatch(self, value)
            return
        fields = getattr(self.cls, "_fields", None)
        for index, (declared, item) in enumerate(zip(self.items, value, strict=True)):
            step = f".{fields[index]}" if fields else f"[{index}]"
            yield from _under(step, declared.mismatches(item, sizes))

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

    @property
    def parts(self) -> Iterable[Declared]:
        return (declared for _, declared in self.fields)

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        if not isinstance(value, dict):
            yield Mismatch(self, value)
            return
        if missing := sorted(self.required - value.keys()):
            yield Mismatch(self, value, reason=f"which lacks {', '.join(map(repr, missing))}")
        for key, declared in self.fields:
            if key in value:
                yield from _under(f"[{key!r}]", declared.mismatches(value[key], sizes))

    def __str__(self) -> str:
        return self.name


Record = HasKeys
"""Its name in the pickles of modules that declare such a slot."""


@dataclass(frozen=True)
class HasMembers(Declared):
    """A `Protocol`: the members must exist, whatever their types."""

    name: str
    members: frozenset[str]

    def missing_from_class(self, cls: type) -> list[str]:
        """The members that an instance must hold itself."""
        if _makes_up_members(cls):
            return []
        return sorted(self.members.difference(*map(vars, cls.__mro__)))

    def mismatches(self, value: Any, sizes: NamedSizes) -> Mismatches:
        is_lazy = type(value) is ModuleType and "__getattr__" in vars(value)
        wanted = [] if is_lazy else self.missing_from_class(type(value))
        if missing := [f"`{name}`" for name in wanted if not _has_member(value, name)]:
            yield Mismatch(self, value, reason=f"which lacks {', '.join(missing)}")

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
    for cls in str, float:
        if isinstance(value, cls) and len(text := cls.__repr__(value)) <= 30:
            return f"{name} {text}"
    return name
