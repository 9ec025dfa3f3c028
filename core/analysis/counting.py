"""Recognise the loops that count, as the specialiser writes a `for`.

loop(0, ...):
  body(%i, ...):
    if(logical_not(less(%i, %n))): break
    ...
    continue(add(%i, 1), ...)
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from recursive.annotations.types import INT, Scalar
from recursive.core.analysis import queries
from recursive.core.ir import Effect, Node, Value
from recursive.core.ops import arrays, checks, control, elementwise


@dataclass(frozen=True)
class Counted:
    loop: Node
    counter: Value
    trips: Value
    """The same in every iteration, though the loop may hold the node that gives it."""
    exit: Node
    """The `if` that ends the count. Nothing before it has an effect, other than a safepoint."""

    @property
    def header(self) -> list[Node]:
        nodes = self.loop.blocks[0].nodes
        return nodes[: nodes.index(self.exit)]

    @property
    def body(self) -> list[Node]:
        nodes = self.loop.blocks[0].nodes
        return nodes[nodes.index(self.exit) + 1 :]

    @property
    def known_trips(self) -> float:
        """Infinite if only the run can tell."""
        node = self.trips.node
        return int(node.attrs["value"]) if node and node.op is control.CONSTANT else math.inf

    @property
    def safepoint(self) -> Node | None:
        return next((node for node in self.header if node.op is checks.SAFEPOINT), None)


def counted(loop: Node) -> Counted | None:
    if loop.op is not control.LOOP:
        return None
    (block,) = loop.blocks
    exit = next(n for n in block.nodes if n.op is not checks.SAFEPOINT and n.may(Effect.OBSERVABLE))
    if exit.op is not control.IF or not _only_leaves(exit, loop):
        return None
    match exit.inputs[0].node:
        case Node(op=elementwise.LOGICAL_NOT, inputs=[Value(node=Node() as test)]):
            if test.op is not elementwise.LESS or test.inputs[0] not in block.params:
                return None
        case _:
            return None
    (counter, trips), inside = test.inputs, set(loop.walk())
    if not all(map(is_index, test.inputs)):
        return None
    position = block.params.index(counter)
    repeats = (n for n in inside if n.op is control.CONTINUE and n.attrs["target"] is loop)
    if not queries.is_constant(loop.inputs[position], 0) or not _is_invariant(trips, loop, inside):
        return None
    if not all(_is_successor(repeat.inputs[position], counter) for repeat in repeats):
        return None
    return Counted(loop, counter, trips, exit)


def is_index(value: Value) -> bool:
    """Whether it is an `int` or an `int64`."""
    return isinstance(value.type, Scalar) and value.type.dtype == INT.dtype


def uncast(value: Value) -> Value:
    """As it was before any change between Python's type and NumPy's."""
    match queries.inputs_of(value, elementwise.CAST), value.type:
        case [Value(type=Scalar() as before) as source], Scalar() as after:
            return uncast(source) if before.dtype == after.dtype else value
    return value


def is_next(value: Value, counter: Value) -> bool:
    """Whether it is `counter + 1` as a `while` may write it: with casts, or with a check."""
    node = uncast(value).node
    if not node or not (node.op is elementwise.ADD or node.attrs.get("operation") == "add"):
        return False
    return uncast(node.inputs[0]) is counter and queries.is_constant(node.inputs[1], 1)


def _only_leaves(branch: Node, loop: Node) -> bool:
    leaving, staying = branch.blocks
    is_break = leaving.terminator.op is control.BREAK and leaving.terminator.attrs["target"] is loop
    return is_break and [node.op for node in staying.nodes] == [control.END] and not branch.results


def _is_invariant(value: Value, loop: Node, inside: set[Node]) -> bool:
    if (node := value.node) not in inside:
        return value not in loop.blocks[0].params
    assert node
    is_pure = node.op in (control.CONSTANT, arrays.DIM)
    return is_pure and all(_is_invariant(operand, loop, inside) for operand in node.inputs)


def _is_successor(value: Value, counter: Value) -> bool:
    if not (node := value.node) or node.op is not elementwise.ADD:
        return False
    return node.inputs[0] is counter and queries.is_constant(node.inputs[1], 1)
