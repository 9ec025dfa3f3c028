"""From a value that fits its declared type to a guard, which native code can try on later values.

A guard names exact classes, so it passes fewer values than the type does, and never more.
"""

from __future__ import annotations

import enum
import inspect
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from recursive.annotations import declared as types
from recursive.annotations.declared import ANYTHING, Declared, arrays_in
from recursive.annotations.shapes import Name, NamedSizes, names_in

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_CHOICES = 32


class Test(enum.IntEnum):
    """What a guard asks besides the class. Each is followed by the guard's `parts`."""

    CLASS = 0
    ARRAY = 1
    """The class of the dtype, the rank or -1, and then `SizeTest`s."""
    LIST, TUPLE, COLLECTION = 2, 3, 4
    """The `Choices` for every item."""
    FIELDS = 5
    """The `Choices` for each item of a tuple of that length."""
    DICT = 6
    """The `Choices` for every key, and for every value."""
    KEYS = 7
    """Each key of a dict that has no other, followed by the `Choices` for its value."""
    ATTRIBUTES = 8
    """The names that the instance must have."""
    SAME, EQUAL = 9, 10
    """The value."""


class Guard(NamedTuple):
    test: Test
    cls: type | None
    """None matches any class."""
    parts: tuple[Any, ...] = ()


class Choices(tuple[Guard, ...]):
    """One of these must pass."""


class SizeTest(NamedTuple):
    """Holds `axis` to `size` or to the size of `name`. If `axis` is -1, holds `name` to `size`."""

    axis: int
    size: int
    name: Name | None = None


class Unguardable(Exception):
    """Only Python can tell whether a value like this fits."""


_ITEM_TESTS: dict[type, Test] = {list: Test.LIST, tuple: Test.TUPLE}
_ITEM_TESTS.update(dict.fromkeys((set, frozenset, deque), Test.COLLECTION))


def guard_for(declared: Declared, value: Any, sizes: NamedSizes) -> Guard:
    """`sizes` are those of the whole call, which has passed."""
    cls = type(value)
    if declared == ANYTHING:
        return Guard(Test.CLASS, None)
    if issubclass(cls, declared.sure_classes) and not _names_axes(declared):
        return Guard(Test.CLASS, cls)
    match declared:
        case types.AnyOf(members):
            for index, member in enumerate(members):
                if not member.mismatch(value, sizes.copy()):
                    rivals = filter(_names_axes, members[:index])
                    return _ruling_out(rivals, guard_for(member, value, sizes), value)
        case types.ArrayOf() if issubclass(cls, np.ndarray):
            plain = np.ndarray.view(value, np.ndarray)
            return Guard(Test.ARRAY, cls, _array_parts(declared, plain, sizes))
        case types.OneOfValues(values):
            if cls in np.ScalarType:
                return Guard(Test.EQUAL, cls, (value,))
            if any(value is literal for literal in values):
                return same_as(value)
        case types.CollectionOf(base, item) if issubclass(cls, base):
            if item == ANYTHING or not issubclass(cls, tuple(_ITEM_TESTS)):
                return Guard(Test.CLASS, cls)
            iterate = inspect.getattr_static(cls, "__iter__")
            for container, test in _ITEM_TESTS.items():
                if issubclass(cls, container) and iterate is vars(container)["__iter__"]:
                    return Guard(test, cls, (_choices(item, value, sizes),))
        case types.MappingOf(base, key, item) if issubclass(cls, base):
            if key == item == ANYTHING or not issubclass(cls, dict):
                return Guard(Test.CLASS, cls)
            keys, items = dict.keys(value), dict.values(value)
            return Guard(Test.DICT, cls, (_choices(key, keys, sizes), _choices(item, items, sizes)))
        case types.TupleOf(fields, base) if issubclass(cls, base):
            pairs = zip(fields, tuple.__iter__(value), strict=True)
            return Guard(Test.FIELDS, cls, tuple(_choices(it, [item], sizes) for it, item in pairs))
        case types.HasKeys(_, named) if cls is dict and {*map(type, value)} <= {str}:
            known, parts = dict(named), list[object]()
            for name, item in value.items():
                parts += name, _choices(known.get(name, ANYTHING), [item], sizes)
            return Guard(Test.KEYS, cls, tuple(parts))
        case types.HasMembers() if not issubclass(cls, type):
            return Guard(Test.ATTRIBUTES, cls, tuple(declared.missing_from_class(cls)))
    raise Unguardable


def same_as(value: object) -> Guard:
    """It goes by the address, since guards are compared. The caller keeps the value alive."""
    return Guard(Test.SAME, type(value), (id(value),))


def _names_axes(declared: Declared) -> bool:
    return any(axis.name for it in arrays_in(declared) if it.shape for axis in it.shape.axes)


def _ruling_out(rivals: Iterable[Declared], guard: Guard, value: Any) -> Guard:
    """The first member of a union that fits gives its names their sizes, and no guard looks back.

    So a guard for a later member must pass nothing that one of these could take.
    """
    for rival in rivals:
        if isinstance(rival, types.ArrayOf) and isinstance(value, np.ndarray):
            array = np.ndarray.view(value, np.ndarray)
            if not guard.cls or guard.test > Test.ARRAY or array.dtype.kind == "V":
                raise Unguardable
            parts = type(array.dtype), array.ndim, *guard.parts[2:], *_misfit(rival, array)
            guard = Guard(Test.ARRAY, guard.cls, parts)
        elif guard.cls is None or issubclass(guard.cls, getattr(rival, "cls", dict)):
            raise Unguardable
    return guard


def _misfit(declared: types.ArrayOf, array: NDArray[Any]) -> list[SizeTest]:
    """What keeps an array from fitting, besides its dtype and rank, whatever sizes names have."""
    spread = declared.shape and declared.shape.spread(array.ndim)
    if not (spread and declared.takes(array.dtype)):
        return []
    for place, (axis, size) in enumerate(zip(spread[0], array.shape, strict=True)):
        if axis.choices and size not in axis.choices and not (axis.may_be_one and size == 1):
            return [SizeTest(place, size)]
    raise Unguardable


def _choices(declared: Declared, values: Iterable[Any], sizes: NamedSizes) -> Choices:
    if declared == ANYTHING:
        values = [None]
    elif declared.goes_by_class:
        values = dict(zip(map(type, values), values, strict=True)).values()
    choices = Choices(dict.fromkeys(guard_for(declared, value, sizes) for value in values))
    if len(choices) > MAX_CHOICES:
        raise Unguardable
    return choices


def _array_parts(
    declared: types.ArrayOf, array: NDArray[Any], sizes: NamedSizes
) -> tuple[Any, ...]:
    if array.dtype.kind == "V":  # whose class does not tell that of its elements
        raise Unguardable
    if declared.shape is None:
        return type(array.dtype), -1
    spread = declared.shape.spread(array.ndim)
    assert spread
    wanted = [SizeTest(-1, count, name) for name, count in spread[1].items()]
    for place, (axis, size) in enumerate(zip(spread[0], array.shape, strict=True)):
        if axis.name and not (axis.may_be_one and size == 1):
            wanted.append(SizeTest(place, 0, axis.name))
        elif not axis.is_free:
            wanted.append(SizeTest(place, size))
            # A formula is not worked out again: its names must be as they are now.
            wanted += [SizeTest(-1, sizes.get(it, (-1,))[0], it) for it in names_in(axis.formula)]
    return type(array.dtype), array.ndim, *wanted
