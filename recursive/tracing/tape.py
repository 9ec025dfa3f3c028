"""The nodes of a trace, as they are recorded.

A node is either fixed, and keeps its place among the other fixed ones, or floating. A floating node
has no effect and reads no array's contents: it is placed just before its first use, or not at all.
"""

from __future__ import annotations

import contextlib
import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Unpack

from recursive.core.ir import Attributes, Block, Graph, Node, Op, Span, Value
from recursive.core.ops import control, python
from recursive.core.support.reachable import reachable


class Tape:
    def __init__(self, where: Callable[[], Span]) -> None:
        self._where = where
        self._parameters: list[Value] = []
        self.fixed_nodes: list[Node] = []
        self.opening: list[Node] = []
        """Guards that need only the arguments and the state, and so come before any effect."""
        self._keys: dict[Value, Hashable] = {}
        """For each floating value, what it computes."""
        self._shared: dict[Hashable, Value] = {}
        self._given: set[Value] = set()
        """The values that depend on no fixed node."""
        self._earlier: dict[Node, list[Value]] = {}
        self.fallible: list[Value] = []
        """Floating values that may raise, and so must come before the next fixed node."""

    def parameter(self, name: str) -> Value:
        self._parameters.append(value := Value(variable=name))
        self._given.add(value)
        return value

    def node(self, op: Op, inputs: Iterable[Value], **attrs: Unpack[Attributes]) -> Node:
        return Node(op, list(inputs), self._where(), attrs)

    def fixed(self, op: Op, inputs: Iterable[Value], **attrs: Unpack[Attributes]) -> Node:
        self.fixed_nodes.append(node := self.node(op, inputs, **attrs))
        if self.fallible:
            self._earlier[node], self.fallible = self.fallible, []
        return node

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """The nodes that are fixed meanwhile go at the start of this block."""
        outer, self.fixed_nodes, self.fallible = (self.fixed_nodes, self.fallible), [], []
        try:
            yield
            block.replace_nodes([*self.fixed_nodes, *block.nodes])
        finally:
            self.fixed_nodes, self.fallible = outer

    def floating(self, op: Op, inputs: Iterable[Value] = (), **attrs: Unpack[Attributes]) -> Value:
        node = self.node(op, inputs, **attrs)
        value = node.add_result()
        # By `repr`, which tells 1 from 1.0 and 0.0 from -0.0.
        self._keys[value] = op, repr(attrs), *map(self.key, node.inputs)
        if self._given.issuperset(node.inputs):
            self._given.add(value)
        return value

    def shared(self, op: Op, inputs: Iterable[Value], **attrs: Unpack[Attributes]) -> Value:
        """A floating value, which is computed once however often it is asked for."""
        value = self.floating(op, inputs, **attrs)
        value = self._shared.setdefault(self._keys[value], value)
        self._keys[value] = value
        return value

    def key(self, value: Value) -> Hashable:
        return self._keys.get(value, value)

    def depends(self, value: Value, sources: set[Value]) -> bool:
        """Whether floating nodes alone compute it from one of `sources`."""

        def inputs(each: Value) -> Sequence[Value]:
            return each.node.inputs if each in self._keys and each.node else []

        return not reachable([value], inputs).isdisjoint(sources)

    def sources(self, value: Value, writes: Sequence[Node]) -> set[Value]:
        """All that its contents may come from, given the nodes that have written in place."""

        def inputs(each: Value) -> Sequence[Value]:
            is_size = each.node and each.node.attrs.get("name") in ("shape", "size", "ndim")
            return each.node.inputs if each.node and not is_size else []

        return set(reachable([value, *(it for node in writes for it in node.inputs)], inputs))

    def constant(self, literal: object) -> Value:
        return self.floating(control.CONSTANT, value=literal)

    def call(self, callee: Value, *arguments: Value) -> Value:
        """A floating call."""
        return self.floating(python.CALL, [callee, *arguments], keywords=(None,) * len(arguments))

    def keep_after(self, write: Node, reads: Sequence[Value]) -> None:
        """Make sure that these floating values, if they are used, are computed before `write`."""
        self._earlier.setdefault(write, []).extend(reads)

    def guard(self, node: Node) -> bool:
        """Add an `if` that raises. Gives whether it comes before all effects."""
        is_opening = self._given.issuperset(node.inputs)
        (self.opening if is_opening else self.fixed_nodes).append(node)
        return is_opening

    def precondition(self, conditions: object) -> None:
        self.opening.append(self.node(python.PRECONDITION, [], _conditions=conditions))

    def graph(self, qualified_name: str, span: Span) -> Graph:
        """The last fixed node must be the `return`."""
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [inspect.Parameter(str(value.variable), kind) for value in self._parameters]
        name = qualified_name.rpartition(".")[2]
        graph = Graph(name, qualified_name, span, signature=inspect.Signature(names))
        graph.body.params = self._parameters
        graph.body.replace_nodes(self._in_order([*self.opening, *self.fixed_nodes]))
        return graph

    def _in_order(self, fixed: list[Node]) -> list[Node]:
        """Backwards, operands from right to left, so that the printer can nest them again."""
        uses = self._count_uses(fixed)
        earlier = {node: [v for v in reads if v in uses] for node, reads in self._earlier.items()}
        uses.update(value for reads in earlier.values() for value in reads)
        nested = {value for value, count in uses.items() if count == 1}

        def needs(node: Node) -> list[Value]:
            return [*(it for part in node.walk() for it in earlier.get(part, ())), *_operands(node)]

        placed: list[Node] = []
        named: list[Node] = []
        """Floating nodes with several uses, which go before the statement that has the first."""
        while named or fixed:
            placed.append(root := (named or fixed).pop())
            pending = needs(root)
            while pending:
                uses[value := pending.pop()] -= 1
                if uses[value] or not (node := value.node):
                    continue
                is_floating = value in self._keys
                if value not in nested:
                    named[:0] = [node] * is_floating
                elif is_floating or (fixed and fixed[-1].results == [value]):
                    placed.append(node if is_floating else fixed.pop())
                    pending += needs(node)
        return placed[::-1]

    def _count_uses(self, fixed: list[Node]) -> Counter[Value]:
        uses: Counter[Value] = Counter()
        for node in (pending := list(fixed)):
            for value in _operands(node):
                uses[value] += 1
                if uses[value] == 1 and value in self._keys and value.node:
                    pending.append(value.node)
        return uses


def _operands(node: Node) -> Sequence[Value]:
    """What a node needs from outside, in the order in which Python evaluates it."""
    if node.op in (python.SETATTR, python.SETITEM):
        return [node.inputs[-1], *node.inputs[:-1]]
    if not node.blocks:
        return node.inputs
    inside = list(node.walk())
    return [value for part in inside for value in part.inputs if value.node not in inside]
