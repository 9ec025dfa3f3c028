"""The types that inference gives to values.

They are exact: `Scalar(int)` is not a `bool`, and `Array` is not a subclass of `ndarray`. What a
user declares is looser, and never picks a representation.
"""

from __future__ import annotations

from dataclasses import field, replace
from typing import Any

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass

DType = np.dtype[Any]


class Type:
    """The base of all types. Each is immutable and hashable."""

    __slots__ = ()


@dataclass(frozen=True)
class Dynamic(Type):
    """Any Python object."""

    def __str__(self) -> str:
        return "Dynamic"


@dataclass(frozen=True)
class Scalar(Type):
    """A Python `bool`, `int` or `float`, or a NumPy scalar."""

    cls: type

    @property
    def dtype(self) -> DType:
        return np.dtype(self.cls)

    @property
    def is_python(self) -> bool:
        return not issubclass(self.cls, np.generic)

    def __str__(self) -> str:
        return self.cls.__name__ if self.is_python else f"np.{self.cls.__name__}"


@dataclass(frozen=True)
class Array(Type):
    """An aligned `ndarray` in native byte order. A size of None is known only at run time."""

    dtype: DType
    shape: tuple[int | None, ...]
    layout: Layout
    writeable: bool = True

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def full_order(self) -> tuple[int, ...]:
        """The memory order, with the axes that have no say in it first."""
        return (*(a for a in range(self.rank) if a not in self.layout.order), *self.layout.order)

    def without_sizes(self) -> Array:
        """But for those of 1, which decide how it broadcasts."""
        return replace(self, shape=tuple(1 if size == 1 else None for size in self.shape))

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        notes = [] if self.layout.is_c_contiguous(self.shape) else [str(self.layout)]
        notes += [] if self.writeable else ["read-only"]
        return f"{self.dtype}[{'; '.join([sizes, *notes])}]"


@dataclass(frozen=True)
class Instance(Type):
    """An object of exactly this class, held by reference."""

    cls: type
    dtype: DType | None = field(default=None, compare=False)
    """For messages: that of the example, if this is an array with no machine form."""

    def __str__(self) -> str:
        return self.cls.__name__ + ("" if self.dtype is None else f" of {self.dtype}")


@dataclass(frozen=True, eq=False)
class Singleton(Type):
    """One particular object, such as None or a member of an enum."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Singleton) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)

    def __str__(self) -> str:
        return getattr(self.value, "__name__", None) or repr(self.value)


@dataclass(frozen=True)
class Union(Type):
    """One of a few types, told apart by a tag at run time."""

    members: tuple[Type, ...]

    def __str__(self) -> str:
        return " | ".join(map(str, self.members))


DYNAMIC = Dynamic()
BOOL, INT, FLOAT = Scalar(bool), Scalar(int), Scalar(float)
