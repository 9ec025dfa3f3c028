"""Appends typed nodes, for the passes that rebuild a graph block by block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Unpack

from recursive.annotations.types import BOOL, INT, Array, Scalar, Singleton, Type
from recursive.core.ir import Attributes, Block, Node, Op, Span, Value
from recursive.core.ops import arrays, control, elementwise


class Rewriter:
    def __init__(self, span: Span) -> None:
        self.block, self.span = Block(), span
        self.replacements: dict[Value, Value] = {}

    def current(self, value: Value) -> Value:
        while value in self.replacements:
            value = self.replacements[value]
        return value

    @contextmanager
    def rebuilding(self, block: Block) -> Iterator[list[Node]]:
        """Gives the old nodes of `block`, which then has only those that are appended."""
        outer, self.block = self.block, block
        yield block.replace_nodes([])
        self.block = outer

    def keep(self, node: Node) -> Node:
        node.inputs = [self.current(value) for value in node.inputs]
        return self.block.append(node)

    def node(self, op: Op, inputs: Sequence[Value], **attrs: Unpack[Attributes]) -> Node:
        return self.keep(Node(op, list(inputs), self.span, attrs))

    def emit(
        self, op: Op, inputs: Sequence[Value], type: Type, /, **attrs: Unpack[Attributes]
    ) -> Value:
        return self.node(op, inputs, **attrs).add_result(type)

    def constant(self, value: object, type: Type = INT) -> Value:
        return self.emit(control.CONSTANT, [], type, value=value)

    def equals(self, number: Value, expected: int) -> Value:
        return self.emit(elementwise.EQUAL, [number, self.constant(expected)], BOOL)

    def filler(self, type: Type) -> Value:
        """A value for a jump to carry in a place that will not be read."""
        if isinstance(type, Array):
            sizes = [self.constant(2 if size is None else size) for size in type.shape]
            return self.emit(arrays.EMPTY, sizes, type)
        if isinstance(type, Scalar):
            return self.constant(type.cls(0), type)
        return self.constant(type.value if isinstance(type, Singleton) else None, type)

    def choose(
        self, condition: Value, types: Sequence[Type], *arms: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        node = self.node(control.IF, [condition])
        for arm in arms:
            with self.rebuilding(node.add_block()):
                self.node(control.END, arm())
        return [node.add_result(type) for type in types]
