"""Match the classes that an archive remade with the caller's own, by their full names."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from recursive.annotations.declared import InstanceOf, Mismatch
from recursive.core.objects.instances import look_up, slot_descriptors
from recursive.core.objects.introspection import mentioned_names
from recursive.core.objects.libraries import holds_user_code, is_library, user_functions_in
from recursive.core.objects.mro import class_member, class_members
from recursive.core.objects.parts import layout_of
from recursive.core.sandbox.names import is_loaded

_MAKERS = {"__init__", "__post_init__"}


def full_name(cls: type) -> tuple[str, str]:
    """A worker of `multiprocessing` runs the main script under another name."""
    return str(cls.__module__).replace("__mp_main__", "__main__"), cls.__qualname__


@dataclass(frozen=True)
class InstanceOfNamesake(InstanceOf):
    """A remade class, as a declared type. An instance of the original passes too."""

    def mismatch(self, value: Any) -> Mismatch | None:
        names = map(full_name, type(value).__mro__)
        return None if full_name(self.cls) in names else Mismatch(self, value)


class Namesakes:
    """`spelled` has the names in the archive's code. A trusted archive may name any class."""

    def __init__(self, classes: Collection[type], spelled: set[str], is_trusted: bool) -> None:
        self.remade, self.spelled, self._is_trusted = {*classes}, spelled, is_trusted
        # A name that several classes have, as those from one factory do, tells none apart.
        counts = Counter(map(full_name, classes))
        self._by_name = {full_name(cls): cls for cls in classes if counts[full_name(cls)] == 1}
        self.has_enums = any(issubclass(cls, enum.Enum) for cls in classes)
        self._short_names = {cls.__name__ for cls in classes}
        self._inner: dict[type, type | None] = {}
        self._outer: dict[type, type] = {}

    def inner_class(self, cls: type) -> type | None:
        """What stands for a class of the caller's in loaded code, if not the class itself."""
        if cls not in self._inner:
            self._inner[cls] = None if cls in self.remade or is_library(cls) else self._match(cls)
        if inner := self._inner[cls]:
            self._outer[inner] = cls
        return inner

    def outer_class(self, cls: type) -> type | None:
        """The original that the caller last passed, or else the one that its module has now."""
        if cls in self._outer:
            return self._outer[cls]
        if self._by_name.get(full_name(cls)) is not cls:
            return None
        found = look_up(*full_name(cls))
        is_class = issubclass(type(found), type) and not is_library(found)
        if not (is_class and full_name(found) == full_name(cls) and _are_alike(found, cls)):
            return None
        # A stranger must not get to make an object whose methods would trust its attributes.
        is_safe = self._is_trusted or issubclass(cls, enum.Enum) or _is_mere_data(found)
        return found if is_safe else None

    def was_passed(self, remade: type) -> bool:
        return remade in self._outer

    def names_an_original(self, cls: type) -> bool:
        """Whether loaded code may call a method of `cls` that tells a remade class from its own."""
        members = (it for name, it in class_members(cls).items() if name in self.spelled - _MAKERS)
        return any(map(self.is_named_by, members))

    def is_named_by(self, member: object) -> bool:
        """Whether this is code of the caller's that spells the name of a remade class."""
        functions = (fn for fn in user_functions_in(member) if not is_loaded(fn))
        words = (it for fn in functions for it in (*mentioned_names(fn), *fn.__code__.co_freevars))
        return not self._short_names.isdisjoint(words)

    def _match(self, cls: type) -> type | None:
        if (remade := self._by_name.get(full_name(cls))) is not None:
            return remade if _are_alike(cls, remade) else None
        bases = (self._by_name.get(full_name(base)) for base in cls.__mro__[1:])
        if issubclass(cls, enum.Enum) or not (base := next(filter(None, bases), None)):
            return None
        try:  # the caller's own subclass keeps its methods, and passes `isinstance`
            namespace = {"__module__": cls.__module__, "__slots__": ()}
            return type(cls)(cls.__name__, (cls, base), namespace)  # type: ignore[misc,no-any-return]
        except TypeError:
            return None


def same_member(member: enum.Enum, cls: Any) -> Any:
    """The member of `cls` that stands for this one, or else the member itself."""
    if not isinstance(member, enum.Flag):
        return cls.__members__.get(member._name_, member)
    try:
        return cls(member._value_)
    except ValueError:
        return member


def _are_alike(one: type, other: type) -> bool:
    def traits(cls: type) -> object:
        slots, fields = set(slot_descriptors(cls)), class_member(cls, "_fields")
        return layout_of(cls), issubclass(cls, enum.Enum), slots, bool(cls.__dictoffset__), fields

    return traits(one) == traits(other)


def _is_mere_data(cls: type) -> bool:
    return not any(
        holds_user_code(it) for name, it in class_members(cls).items() if name not in _MAKERS
    )
