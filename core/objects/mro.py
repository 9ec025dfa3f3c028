"""Looking up the members of a class along its MRO. No descriptor or metaclass hook is run.

They are given as the user wrote them, also where `@script` has compiled a class in place.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator
from typing import Any

ABSENT: Any = object()
"""What a look-up gives when it finds nothing."""


class InPlace:
    """A member that `@script` has put in a class, and that does what `written` does."""

    __slots__ = ()
    written: Any
    is_inherited = False
    """Then the class had no such member, and this one defers to the rest of the MRO."""
    is_overloaded = False
    """Then a call of it chooses among other methods, and may not run `written`."""


class InPlaceFunction(functools.partial[Any], InPlace):
    """One that stands for a function, which native code finds in its slot."""

    __slots__ = ("written",)


def written_form(member: Any) -> Any:
    return member.written if issubclass(type(member), InPlace) else member


def _own_member(cls: type, name: str) -> Any:
    member = vars(cls).get(name, ABSENT)
    if not issubclass(type(member), InPlace):
        return member
    return ABSENT if member.is_inherited else member.written


def own_members(cls: type) -> dict[str, Any]:
    """`vars(cls)`, as written."""
    members = dict(vars(cls))
    for name in [name for name, it in members.items() if issubclass(type(it), InPlace)]:
        if (member := members[name]).is_inherited:
            del members[name]
        else:
            members[name] = member.written
    return members


def class_member(cls: type, name: str) -> Any:
    """What the class defines or inherits under `name`, or `ABSENT`."""
    for base in cls.__mro__:  # generated code calls this for every operator that a class defines
        if name in (members := base.__dict__):
            if not issubclass(type(member := members[name]), InPlace):
                return member
            if not member.is_inherited:
                return member.written
    return ABSENT


def definers(cls: type, name: str, after: type | None = None) -> Iterator[type]:
    """The bases that define `name`, nearest first. With `after`, only those that follow it."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after is not None else cls.__mro__
    return (base for base in bases if _own_member(base, name) is not ABSENT)


def definitions(cls: type, name: str, after: type | None = None) -> Iterator[Any]:
    """What each of `definers` holds under `name`."""
    return (_own_member(base, name) for base in definers(cls, name, after))


def super_member(cls: type, name: str, after: type) -> Any:
    """What `super(after, instance)` finds for an instance of `cls`, or `ABSENT`."""
    return next(definitions(cls, name, after), ABSENT)


def class_members(cls: type) -> dict[str, Any]:
    """What the class defines or inherits, except from `object`."""
    bases = reversed(cls.__mro__[:-1])
    return {name: it for base in bases for name, it in own_members(base).items()}


def all_members(cls: type) -> list[tuple[str, Any]]:
    """The names and members of every base, nearest first, including those that are overridden."""
    return [pair for base in cls.__mro__ for pair in own_members(base).items()]


def nearest_base(cls: type, among: Container[type]) -> type | None:
    """The first class of the MRO that is one of these."""
    return next((base for base in cls.__mro__ if base in among), None)
