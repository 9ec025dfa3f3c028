"""Copies of nodes, with their values and jump targets renamed."""

from __future__ import annotations

from collections.abc import Iterable

from recursive.core.ir.graph import Block, Node, Value


class Cloner:
    def __init__(self, kept: Iterable[Value] = ()) -> None:
        """The copies use the `kept` values as they are."""
        self.values: dict[Value, Value] = {value: value for value in kept}
        self.nodes: dict[Node, Node] = {}

    def parameters(self, values: Iterable[Value], into: Block) -> None:
        for value in values:
            self.values[value] = into.add_param(value.type, value.variable)

    def results(self, values: Iterable[Value], into: Node) -> None:
        for value in values:
            self.values[value] = into.add_result(value.type, value.variable)

    def block(self, block: Block, into: Block) -> Block:
        self.parameters(block.params, into)
        self.all(block.nodes, into)
        return into

    def all(self, nodes: Iterable[Node], into: Block) -> None:
        for node in nodes:
            self.node(node, into)

    def node(self, node: Node, into: Block) -> None:
        inputs = [self.values[value] for value in node.inputs]
        self.nodes[node] = copy = into.append(Node(node.op, inputs, node.span, node.attrs.copy()))
        if "target" in node.attrs:
            copy.attrs["target"] = self.nodes[node.attrs["target"]]
        for block in node.blocks:
            self.block(block, copy.add_block())
        self.results(node.results, copy)
