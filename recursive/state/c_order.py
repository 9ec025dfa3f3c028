"""Stand-ins in C order for the arrays of a state dict that are not.

safetensors writes an array's memory as it lies, and would silently scramble a transposed one.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from recursive.state.arrays import Array

_SOURCES: dict[int, Array] = {}
"""What each live stand-in is a copy of, by its `id`."""


def in_c_order(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    copy = array.copy(order="C")
    copy.flags.writeable = False  # a write to it would be lost
    _SOURCES[id(copy)] = array
    weakref.finalize(copy, _SOURCES.pop, id(copy)).atexit = False
    return copy


def source_of(value: Any) -> Any:
    """The array that a stand-in is for. Anything else is its own source."""
    return _SOURCES.get(id(value), value)


def _refreshed(value: Any) -> Any:
    if (source := source_of(value)) is not value:
        value.flags.writeable = True
        value[...] = source
        value.flags.writeable = False
    return value


class Refreshing(dict[str, Array]):
    """A state dict whose stand-ins are up to date when they are read, as its other arrays are."""

    def __getitem__(self, name: str) -> Any:
        return _refreshed(super().__getitem__(name))

    def __iter__(self) -> Iterator[str]:
        """Having this makes `dict(state)` and `**state` call `__getitem__`."""
        return super().__iter__()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def copy(self) -> Refreshing:
        return Refreshing(self)

    def get(self, name: str, default: Any = None) -> Any:
        return _refreshed(super().get(name, default))

    def pop(self, name: str, *default: Any) -> Any:
        return _refreshed(super().pop(name, *default))

    def items(self) -> Any:
        self._refresh()
        return super().items()

    def values(self) -> Any:
        self._refresh()
        return super().values()

    def _refresh(self) -> None:
        for value in super().values():
            _refreshed(value)
