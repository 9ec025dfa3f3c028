"""What stands for a variable, an attribute or a key that has no value."""

import enum


class Unbound(enum.Enum):
    UNBOUND = enum.auto()

    def __repr__(self) -> str:
        return "UNBOUND"


UNBOUND = Unbound.UNBOUND
"""The constant that a variable holds on a path that has not assigned it."""
