"""Placeholders for objects that could not be saved. Any use of one raises `NotSaved`."""

from __future__ import annotations

from typing import Any, NoReturn, Self

from recursive.core.base import tracebacks
from recursive.core.objects.introspection import is_dunder
from recursive.core.support.errors import ArchiveError, CompileError


class NotSaved(CompileError, ArchiveError):
    """A `CompileError` too, since no `except` in compiled code may swallow one of those."""


class AttributeNotSaved(NotSaved, AttributeError):
    """For Python, an attribute that was left out is just not there."""


class Unsaved:
    """Raises `NotSaved` on any use."""

    __slots__ = ("__weakref__", "_unsaved")

    def __init__(self, path: str, reason: str) -> None:
        object.__setattr__(self, "_unsaved", (path, reason))

    def __getattr__(self, name: str) -> Any:
        if is_dunder(name):  # libraries probe for these
            raise AttributeError(name)
        refuse(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{self._unsaved[0]}, which was not saved>"


def complaint(unsaved: Unsaved) -> str:
    return "{} was left out of the archive, because it is {}".format(*unsaved._unsaved)


def refuse(unsaved: Unsaved, *args: object, **kwargs: object) -> NoReturn:
    tracebacks.refuse(NotSaved(None, complaint(unsaved)))


_OPERATORS = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"
_USES = """abs array bool call contains delitem enter exit float format ge getitem gt index
    instancecheck int invert iter le len lt neg next pos setattr setitem str subclasscheck"""
for _name in (*_USES.split(), *(side + op for op in _OPERATORS.split() for side in ("", "r"))):
    setattr(Unsaved, f"__{_name}__", refuse)
