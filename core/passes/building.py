"""Write new typed nodes, for the passes that add loops or branches of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Unpack

from recursive.annotations.types import BOOL, INT, Singleton, Type
from recursive.core.ir import Attributes, Block, Effect, Node, Op, Span, Value
from recursive.core.ops import control

Operand = Value | int


def insert_before(node: Node, new: Iterable[Node]) -> None:
    assert node.parent
    node.parent.replace(node, [*new, node])


class NodeBuilder:
    """Appends typed nodes to `block`, which at first is in no graph."""

    def __init__(self, span: Span) -> None:
        self.span, self.block = span, Block()

    def node(self, op: Op, *inputs: Operand, **attrs: Unpack[Attributes]) -> Node:
        values = [item if isinstance(item, Value) else self.constant(item) for item in inputs]
        return self.block.append(Node(op, values, self.span, attrs))

    def value(
        self, op: Op, *inputs: Operand, type: Type = INT, **attrs: Unpack[Attributes]
    ) -> Value:
        return self.node(op, *inputs, **attrs).add_result(type)

    def constant(self, number: int) -> Value:
        return self.value(
            control.CONSTANT, type=BOOL if type(number) is bool else INT, value=number
        )

    def test(self, op: Op, *inputs: Operand) -> Value:
        return self.value(op, *inputs, type=BOOL)

    def filler(self, type: Type) -> Value:
        if isinstance(type, Singleton):
            return self.value(control.CONSTANT, type=type, value=type.value)
        return self.value(control.FILLER, type=type)

    @contextmanager
    def inside(self, node: Node) -> Iterator[Block]:
        """Write a new block of `node`."""
        outer, self.block = self.block, node.add_block()
        yield self.block
        self.block = outer

    @contextmanager
    def after_pause(self, safepoint: Node) -> Iterator[None]:
        """Add to what a `safepoint` runs once other code has had its turn."""
        block = safepoint.blocks[0] if safepoint.blocks else safepoint.add_block()
        with self.rebuilding(block) as nodes:
            for node in nodes[:-1]:
                block.append(node)
            yield
            self.node(control.END)

    @contextmanager
    def rebuilding(self, block: Block) -> Iterator[list[Node]]:
        """Write `block` anew. Gives its old nodes, which count as users until the end."""
        outer, self.block, old, block.nodes = self.block, block, block.nodes, []
        yield old
        self.block, new, block.nodes = outer, block.nodes, old
        block.replace_nodes(new)

    def rewriting(self, block: Block) -> Iterator[Node]:
        """Each node in turn, to be appended again or replaced by others at its span."""
        with self.rebuilding(block) as nodes:
            for node in nodes:
                self.span = node.span
                yield node

    @contextmanager
    def when(self, condition: Value, holds: bool = True) -> Iterator[None]:
        branch = self.node(control.IF, condition)
        for arm in (True, False):
            with self.inside(branch) as block:
                if arm is holds:
                    yield
                if not block.nodes or Effect.JUMPS not in block.terminator.op.effects:
                    self.node(control.END)

    def count(
        self,
        trips: Operand,
        body: Callable[..., Sequence[Operand]],
        *initial: Operand,
        **attrs: Unpack[Attributes],
    ) -> list[Value]:
        """`for i in range(trips): state = body(i, *state)`, where the state is ints."""
        loop = self.node(control.FOR_RANGE, 0, trips, *initial, **attrs)
        with self.inside(loop) as block:
            counter, *state = (block.add_param(INT) for _ in loop.inputs[1:])
            self.node(control.CONTINUE, *body(counter, *state), target=loop)
        with self.inside(loop):
            self.node(control.BREAK, *state, target=loop)
        return [loop.add_result(INT) for _ in initial]
