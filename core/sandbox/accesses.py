"""What each node of a confined function does with an attribute, as far as its graph shows."""

from __future__ import annotations

import enum
from types import FunctionType

from recursive.core.base.emitter import Emitter
from recursive.core.ir import Node, Value
from recursive.core.objects.mro import class_member
from recursive.core.ops import control, python
from recursive.core.sandbox import members
from recursive.core.sandbox.members import is_special

_DISPLAYS = {python.LIST: list, python.DICT: dict, python.TUPLE: tuple, python.SET: set}
_LITERALS = (bytes, float, int, str)
CALLED_INDIRECTLY = ("sort", "training")
"""The base tier has its own meaning for these."""


class Use(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    METHOD = enum.auto()
    """Calling a method that no one can replace or hide."""
    INHERITED = enum.auto()
    """Reading by way of `super`."""
    IDENTITY = enum.auto()
    """Being an operand of `is`."""
    INSTANCE = enum.auto()
    """Being tested by `isinstance`."""
    CLASS = enum.auto()
    """Having its `type` taken."""


Access = tuple[Use, str]


class Accesses:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self.may_cache = emitter.function.program.is_metered
        """Inline caches are machine code, which only a program with a meter may have."""

    def of(self, node: Node, owner: Value) -> Access | None:
        """What `node` does with an attribute of `owner`, if a class can be cleared for that."""
        if node.op not in (python.GETATTR, python.SETATTR, python.DELATTR):
            return None
        if node.inputs[0] is not owner or is_special(name := node.attrs["name"]):
            return None
        if node.op is not python.GETATTR:
            return Use.WRITE, name
        if self.calls_cached_method(node):
            return None
        return Use.METHOD if self.calls_library_method(node) else Use.READ, name

    def is_only_called(self, read: Node) -> bool:
        users = self._emitter.out.users.get(read.result, [])
        is_called = len(users) == 1 and users[0].op is python.CALL
        return (
            is_called
            and users[0].inputs[0] is read.result
            and read.attrs["name"] not in CALLED_INDIRECTLY
        )

    def calls_library_method(self, read: Node) -> bool:
        """Whether the attribute is only called, and is likely to be no method of the program's."""
        if (name := read.attrs["name"]) not in members.LISTED_NAMES:
            return False
        is_shared = not evident_class(read.inputs[0]) and self.has_member(name, FunctionType)
        return not is_shared and self.is_only_called(read)

    def calls_cached_method(self, read: Node) -> bool:
        if not (self.may_cache and self._emitter.archive) or evident_class(read.inputs[0]):
            return False
        return self.is_only_called(read) and self.has_member(read.attrs["name"], FunctionType)

    def has_member(self, name: str, kind: type) -> bool:
        """Whether some class of the program's has a member of this name and kind."""
        return any(
            type(class_member(it, name)) is kind for it in [*self._emitter.function.program.classes]
        )


def evident_class(value: Value) -> type | None:
    """The class of a display or a literal."""
    while (node := value.node) and node.op is python.BIND:
        value = node.inputs[0]
    if node and node.op is control.CONSTANT:
        return cls if (cls := type(node.attrs["value"])) in _LITERALS else None
    return _DISPLAYS.get(node.op) if node and "_folded" not in node.attrs else None
