"""Which writes to Python objects can change which reads.

Objects are not told apart, only their parts: a write to `a.x` may change `b.x`, but not `a.y`.
"""

from __future__ import annotations

import enum
from collections.abc import Set

from recursive.annotations.types import Instance, Singleton
from recursive.core.analysis.aliases import runs_foreign_code
from recursive.core.analysis.queries import constant_of
from recursive.core.ir import Effect, Node, Value
from recursive.core.ops.checks import SAFEPOINT


class HeapPart(enum.Enum):
    """A place that is read or written, other than one named attribute."""

    LIST_ITEMS = enum.auto()
    SOME_ATTRIBUTE = enum.auto()
    """Changes with every attribute, as an object's `__dict__` does."""
    EVERYTHING = enum.auto()


Place = HeapPart | str
"""A string stands for the attributes of that name."""


def places_read(node: Node) -> Set[Place]:
    if Effect.READS_HEAP not in node.op.effects:
        return set()
    if "name" in node.attrs:
        return {node.attrs["name"], HeapPart.EVERYTHING}
    container = _class_of(node.inputs[0])
    if issubclass(container, tuple):
        return set()
    if container is list:
        return {HeapPart.LIST_ITEMS, HeapPart.EVERYTHING}
    if isinstance(key := _constant(node.inputs[-1]), str):
        return {key, HeapPart.EVERYTHING}
    return set(HeapPart)


def places_written(node: Node) -> Set[Place]:
    """What may change at `node` itself, whatever its blocks do."""
    if runs_foreign_code(node):
        return {HeapPart.EVERYTHING}
    if Effect.WRITES_HEAP not in node.op.effects:
        return set()
    return (
        {node.attrs["name"], HeapPart.SOME_ATTRIBUTE}
        if "name" in node.attrs
        else {HeapPart.LIST_ITEMS}
    )


def places_written_within(loop: Node) -> Set[Place]:
    """Ignoring other threads' writes at its safepoints."""
    return {p for node in loop.walk() if node.op is not SAFEPOINT for p in places_written(node)}


def _class_of(value: Value) -> type:
    return value.type.cls if isinstance(value.type, Instance) else type(_constant(value))


def _constant(value: Value) -> object:
    return value.type.value if isinstance(value.type, Singleton) else constant_of(value)
