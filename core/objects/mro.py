"""Looking up the members of a class along its MRO. No descriptor or metaclass hook is run."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

ABSENT: Any = object()
"""What a look-up gives when it finds nothing."""


def class_member(cls: type, name: str) -> Any:
    """What the class defines or inherits under `name`, or `ABSENT`."""
    for base in cls.__mro__:  # generated code calls this for every operator that a class defines
        if name in (members := base.__dict__):
            return members[name]
    return ABSENT


def definers(cls: type, name: str, after: type | None = None) -> Iterator[type]:
    """The bases that define `name`, nearest first. With `after`, only those that follow it."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after is not None else cls.__mro__
    return (base for base in bases if name in vars(base))


def definitions(cls: type, name: str, after: type | None = None) -> Iterator[Any]:
    """What each of `definers` holds under `name`."""
    return (vars(base)[name] for base in definers(cls, name, after))


def super_member(cls: type, name: str, after: type) -> Any:
    """What `super(after, instance)` finds for an instance of `cls`, or `ABSENT`."""
    return next(definitions(cls, name, after), ABSENT)


def class_members(cls: type) -> dict[str, Any]:
    """What the class defines or inherits, except from `object`."""
    return {name: it for base in reversed(cls.__mro__[:-1]) for name, it in vars(base).items()}


def all_members(cls: type) -> list[tuple[str, Any]]:
    """The names and members of every base, nearest first, including those that are overridden."""
    return [pair for base in cls.__mro__ for pair in vars(base).items()]


def nearest_base(cls: type, among: Container[type]) -> type | None:
    """The first class of the MRO that is one of these."""
    return next((base for base in cls.__mro__ if base in among), None)
