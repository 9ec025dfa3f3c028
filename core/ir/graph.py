"""Graphs, blocks, nodes and values.

A block is a list of nodes of which the last, and only the last, jumps. A value is visible after
its definition, in its own block and in the blocks nested there. `ops/control.py` says how values
travel along jumps.

Each value knows its `users`: the nodes that take it as an input and are in a graph. Setting a
node's `inputs`, and the methods that add and drop nodes and blocks, keep that right. So a pass may
build nodes on the side, and they count once it puts them in. Only a block that is in no graph may
have its list of `nodes` edited directly, unless `replace_nodes` then finds the old list.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, Type
from recursive.core.ir.attributes import Attributes
from recursive.core.ir.op import Effect, Op
from recursive.core.support.spans import Span


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """An SSA value: a node's result, or a block's parameter."""

    type: Type = DYNAMIC
    variable: str | None = None
    """The source variable that holds it. Values of one variable are never live together."""
    node: Node | None = None
    """What defines it, or None for a block's parameter."""
    users: dict[Node, None] = field(default_factory=dict)
    """A set. Its order is the same in every run, but is not that of the graph."""

    def replace_uses(self, other: Value) -> None:
        for user in list(self.users):
            user.inputs = [other if value is self else value for value in user.inputs]

    def __repr__(self) -> str:
        return f"<%{self.variable or ''}: {self.type}>"


class Node:
    """One use of an op, with its inputs, attributes, blocks and results."""

    __slots__ = "_inputs", "_is_in_graph", "attrs", "blocks", "op", "parent", "results", "span"

    def __init__(
        self, op: Op, inputs: Iterable[Value], span: Span, attrs: Attributes | None = None
    ) -> None:
        self.op, self.span = op, span
        self.attrs: Attributes = attrs or {}
        self.blocks: list[Block] = []
        self.results: list[Value] = []
        self.parent: Block | None = None
        self._inputs, self._is_in_graph = tuple(inputs), False

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self._inputs

    @inputs.setter
    def inputs(self, values: Iterable[Value]) -> None:
        old, self._inputs = self._inputs, tuple(values)
        if self._is_in_graph:
            self._move_uses(old, self._inputs)

    def set_input(self, position: int, value: Value) -> None:
        inputs = list(self._inputs)
        inputs[position] = value
        self.inputs = inputs

    def _move_uses(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        for value in old:
            value.users.pop(self, None)
        for value in new:
            value.users[self] = None

    def _set_in_graph(self, is_in: bool) -> None:
        if is_in != self._is_in_graph:
            self._is_in_graph = is_in
            self._move_uses(self._inputs, self._inputs if is_in else ())
            for block in self.blocks:
                block._set_in_graph(is_in)

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    def add_result(self, type: Type = DYNAMIC, variable: str | None = None) -> Value:
        self.results.append(Value(type, variable, self))
        return self.results[-1]

    def take_results(self, values: Iterable[Value]) -> None:
        """Define these too, in the place of a node that is about to go."""
        for value in values:
            value.node = self
            self.results.append(value)

    def replace_results(self, values: Iterable[Value]) -> None:
        """Make the users of its results take these instead."""
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)

    def erase(self) -> None:
        assert self.parent
        self.parent.nodes.remove(self)
        self._set_in_graph(False)

    def add_block(self, block: Block | None = None) -> Block:
        block = block or Block()
        block.owner = self
        block._set_in_graph(self._is_in_graph)
        self.blocks.append(block)
        return block

    def walk(self) -> Iterator[Node]:
        """This node and all that it holds, in source order."""
        return _walk([self])

    def ancestors(self) -> Iterator[Node]:
        """The nodes that hold this one, innermost first."""
        node = self
        while node.parent and node.parent.owner:
            yield (node := node.parent.owner)

    def may(self, effect: Effect) -> bool:
        """Whether this node, or one that it holds, may have any of these effects."""
        if not self.blocks:
            return bool(self.op.effects & effect)
        return any(node.op.effects & effect for node in self.walk())

    def __repr__(self) -> str:
        return f"<{self.op.name} at {self.span}>"


@dataclass(eq=False, repr=False, slots=True)
class Block:
    """Nodes that run in order. Its `owner` is the node that holds it."""

    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    owner: Node | None = None
    _is_in_graph: bool = field(default=False, init=False)

    @property
    def terminator(self) -> Node:
        return self.nodes[-1]

    def add_param(self, type: Type = DYNAMIC, variable: str | None = None) -> Value:
        self.params.append(Value(type, variable))
        return self.params[-1]

    def append(self, node: Node) -> Node:
        node.parent = self
        if node._is_in_graph != self._is_in_graph:
            node._set_in_graph(self._is_in_graph)
        self.nodes.append(node)
        return node

    def replace(self, old: Node, new: Sequence[Node]) -> None:
        """Put `new` where `old` is. It may hold `old`, or what `old` held."""
        position = self.nodes.index(old)
        self.nodes[position : position + 1] = new
        for node in new:
            node.parent = self
            node._set_in_graph(self._is_in_graph)
        if old.parent is self and old not in new:
            old._set_in_graph(False)

    def replace_nodes(self, nodes: Iterable[Node]) -> list[Node]:
        """Gives the old ones. A new one may come from another block, which must then drop it."""
        new, old = list(nodes), self.nodes
        self.nodes = new
        for node in new:
            node.parent = self
            if node._is_in_graph != self._is_in_graph:
                node._set_in_graph(self._is_in_graph)
        for node in set(old).difference(new):
            if node.parent is self:
                node._set_in_graph(False)
        return old

    def _set_in_graph(self, is_in: bool) -> None:
        self._is_in_graph = is_in
        for node in self.nodes:
            if node.parent is self:
                node._set_in_graph(is_in)

    def walk(self) -> Iterator[Node]:
        return _walk(self.nodes[::-1])


def _walk(pending: list[Node]) -> Iterator[Node]:
    while pending:
        yield (node := pending.pop())
        if node.blocks:
            for block in reversed(node.blocks):
                pending += block.nodes[::-1]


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

    def __post_init__(self) -> None:
        self.body._set_in_graph(True)

    def all_blocks(self) -> list[Block]:
        """Each comes before those that it holds."""
        return [self.body, *(block for node in self.body.walk() for block in node.blocks)]

    def __str__(self) -> str:
        from recursive.core.ir.printer import Printer

        return Printer(self).text

    __repr__ = __str__
