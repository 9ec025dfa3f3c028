"""What a typed graph takes for granted about names, classes and functions.

The specialiser folds `np.tanh`, a helper's code or a class's property as it finds them, and notes
each here. One guard then checks them all.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from types import FunctionType
from typing import Any, NamedTuple

from recursive.core.base.call_profile import VERSION
from recursive.core.objects.introspection import is_dunder
from recursive.core.objects.libraries import is_library
from recursive.core.objects.unbound import UNBOUND

_FILLED_IN_BY_PYTHON = frozenset(("__slotnames__", "__annotations__"))

definition_parts = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
"""What can be assigned to a function to change what a call of it does."""


class Names(NamedTuple):
    """What some names of one namespace are assumed to be bound to."""

    namespace: dict[str, Any]
    values: dict[str, object]
    """`UNBOUND` for a name that must be absent."""

    def hold(self) -> bool:
        return all(self.namespace.get(name, UNBOUND) is it for name, it in self.values.items())


class _ClassSnapshot:
    """The members of a class, less the values of mere data, which code reads as it runs."""

    def __init__(self, cls: type) -> None:
        members = dict(vars(cls))
        self._cls, self._bases = cls, cls.__mro__
        self._names = members.keys() - _FILLED_IN_BY_PYTHON
        self._code = {
            name: member
            for name, member in members.items()
            if name in self._names and (_is_descriptor(member) or is_dunder(str(name)))
        }
        self._data = self._names - self._code.keys()

    def holds(self) -> bool:
        members = vars(self._cls)
        return (
            self._cls.__mro__ is self._bases
            and members.keys() - _FILLED_IN_BY_PYTHON == self._names
            and all(map(operator.is_, map(members.get, self._code), self._code.values()))
            and not any(map(_is_descriptor, map(members.get, self._data)))
        )


def _is_descriptor(member: object) -> bool:
    return hasattr(type(member), "__get__")


class Assumptions:
    def __init__(self) -> None:
        self.names: dict[int, Names] = {}
        """By the identity of the namespace."""
        self.classes: dict[type, _ClassSnapshot] = {}
        self.functions: dict[FunctionType, tuple[object, ...]] = {}
        self.virtual_subclasses: dict[tuple[type, type], None] = {}
        """Each with its abstract class. Nothing undoes `register`, so these need no guard."""

    def __bool__(self) -> bool:
        return bool(self.names or self.classes or self.functions)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only their subjects. Whoever loads this must know that those are as they were here."""
        names = tuple((namespace, tuple(values)) for namespace, values in self.names.values())
        classes, functions = tuple(self.classes), tuple(self.functions)
        return _about, (names, classes, functions, tuple(self.virtual_subclasses))

    def about_name(self, namespace: dict[str, Any], name: str) -> None:
        names = self.names.setdefault(id(namespace), Names(namespace, {}))
        names.values.setdefault(name, namespace.get(name, UNBOUND))

    def about_class(self, cls: type) -> None:
        if cls not in self.classes and not is_library(cls):
            self.classes[cls] = _ClassSnapshot(cls)
            for base in (*cls.__bases__, type(cls)):
                self.about_class(base)

    def about_function(self, fn: FunctionType) -> None:
        self.functions.setdefault(fn, definition_parts(fn))

    def about_subclass(self, cls: type, base: type) -> None:
        if base not in cls.__mro__:
            self.virtual_subclasses[cls, base] = None

    def include(self, other: Assumptions) -> None:
        for key, (namespace, values) in other.names.items():
            self.names.setdefault(key, Names(namespace, {})).values.update(values)
        self.classes.update(other.classes)
        self.functions.update(other.functions)
        self.virtual_subclasses.update(other.virtual_subclasses)

    def hold(self) -> bool:
        return self.definitions_hold() and self.names_hold()

    def names_hold(self) -> bool:
        return all(names.hold() for names in self.names.values())

    def are_superseded(self) -> bool:
        """Whether they rest on a call profile that has been revised, and so never hold again."""
        return any(VERSION in names.values and not names.hold() for names in self.names.values())

    def definitions_hold(self) -> bool:
        """Whether the assumptions about classes and functions hold."""
        return all(behaviour.holds() for behaviour in self.classes.values()) and all(
            all(map(operator.is_, definition_parts(fn), parts))
            for fn, parts in self.functions.items()
        )


def _about(
    names: Iterable[tuple[dict[str, Any], Iterable[str]]],
    classes: Iterable[type],
    functions: Iterable[FunctionType],
    virtual_subclasses: Iterable[tuple[type, type]],
) -> Assumptions:
    assumptions = Assumptions()
    for namespace, assumed in names:
        for name in assumed:
            assumptions.about_name(namespace, name)
    for cls in classes:
        assumptions.about_class(cls)
    for fn in functions:
        assumptions.about_function(fn)
    for cls, base in virtual_subclasses:
        if not issubclass(cls, base):
            raise TypeError(f"this process has not registered {cls} with {base}")
        assumptions.about_subclass(cls, base)
    return assumptions
