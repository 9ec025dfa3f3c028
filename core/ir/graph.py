"""Graphs, blocks, nodes and values.

A block is a list of nodes of which the last, and only the last, jumps. A value is visible after
its definition, in its own block and in the blocks nested there. `ops/control.py` says how values
travel along jumps.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from recursive.annotations.types import DYNAMIC, Type
from recursive.core.ir.op import Effect, Op
from recursive.core.support.span import Span


@dataclass(eq=False, repr=False, slots=True)
class Value:
    type: Type = DYNAMIC
    variable: str | None = None
    """The source variable that holds it. Values of one variable are never live together."""
    node: Node | None = None
    """What defines it, or None for a block's parameter."""

    def __repr__(self) -> str:
        return f"<%{self.variable or ''}: {self.type}>"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: Op
    inputs: list[Value]
    span: Span
    attrs: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    parent: Block | None = None

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def add_result(self, type: Type = DYNAMIC, variable: str | None = None) -> Value:
        self.results.append(Value(type, variable, self))
        return self.results[-1]

    def add_block(self, block: Block | None = None) -> Block:
        block = block or Block()
        block.owner = self
        self.blocks.append(block)
        return block

    def walk(self) -> Iterator[Node]:
        """This node and all that it holds, in source order."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            for block in reversed(node.blocks):
                pending.extend(reversed(block.nodes))

    def ancestors(self) -> Iterator[Node]:
        """The nodes that hold this one, innermost first."""
        node = self
        while node.parent and node.parent.owner:
            yield (node := node.parent.owner)

    def may(self, effect: Effect) -> bool:
        """Whether this node, or one that it holds, may have any of these effects."""
        return any(node.op.effects & effect for node in self.walk())

    def __repr__(self) -> str:
        return f"<{self.op.name} at {self.span}>"


@dataclass(eq=False, repr=False, slots=True)
class Block:
    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    owner: Node | None = None

    @property
    def terminator(self) -> Node:
        return self.nodes[-1]

    def add_param(self, type: Type = DYNAMIC, variable: str | None = None) -> Value:
        self.params.append(Value(type, variable))
        return self.params[-1]

    def append(self, node: Node) -> Node:
        node.parent = self
        self.nodes.append(node)
        return node

    def replace_nodes(self, nodes: Iterable[Node]) -> None:
        self.nodes = list(nodes)
        for node in self.nodes:
            node.parent = self

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield from node.walk()


@dataclass(eq=False, repr=False)
class Graph:
    """One function.

    The body's parameters are the cells of `free_variables`, then one value for each parameter of
    `signature` in its order, with `*args` as one tuple and `**kwargs` as one dict. Defaults belong
    to the function object, not to the graph.
    """

    name: str
    qualified_name: str
    span: Span
    body: Block = field(default_factory=Block)
    signature: inspect.Signature = field(default_factory=inspect.Signature)
    free_variables: tuple[str, ...] = ()
    is_generator: bool = False
    doc: str | None = None
    """The docstring of a nested function. Any other has a function object to hold it."""
    annotations: dict[str, str | None] = field(default_factory=dict)
    """Likewise. Each is the text of an expression of globals, or None if `closure` has its value.

    Text is evaluated only if the function object is made, so native code and archives need not
    understand it.
    """

    def all_blocks(self) -> list[Block]:
        """Each comes before those that it holds."""
        return [self.body, *(block for node in self.body.walk() for block in node.blocks)]

    def __str__(self) -> str:
        from recursive.core.ir.printer import format_graph

        return format_graph(self)

    __repr__ = __str__
