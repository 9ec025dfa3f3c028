"""Which values a generic graph still needs at a given point."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable
from dataclasses import field
from functools import cached_property

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.queries import bodies_around
from recursive.core.ir.graph import Block, Node, Value
from recursive.core.ops import control

_STRIDE = 32


def free_values(nodes: Iterable[Node]) -> list[Value]:
    """The values that `nodes` use and do not define, in order of first use."""
    inside = [node for top in nodes for node in top.walk()]
    defined = defined_values(inside)
    return [*dict.fromkeys(v for node in inside for v in node.inputs if v not in defined)]


def defined_values(nodes: Iterable[Node]) -> set[Value]:
    """The results of these very nodes, and the parameters of their blocks."""
    groups = (it for node in nodes for it in (node.results, *(b.params for b in node.blocks)))
    return {value for group in groups for value in group}


def leaves(jump: Node, nodes: Collection[Node]) -> bool:
    """Whether `jump`, which lies in `nodes`, is a return, break or continue that goes outside."""
    if jump.op in (control.BREAK, control.CONTINUE):
        target = jump.attrs["target"]
        return not any(node in nodes for node in (target, *target.ancestors()))
    return jump.op is control.RETURN


class Liveness:
    """What the rest of each block uses, for graphs that no longer change.

    One backward sweep keeps the answer at every `_STRIDE`th node, so no query walks a long block.
    """

    def __init__(self) -> None:
        self._positions: dict[Node, int] = {}
        self._kept: dict[Block, dict[int, list[Value]]] = {}

    def after(self, node: Node) -> list[Value]:
        """The free values of the nodes that follow it in its block, in order of first use."""
        block = node.parent
        assert block
        if block not in self._kept:
            self._positions.update((it, position) for position, it in enumerate(block.nodes))
            kept = self._kept[block] = {}
            for start in reversed(range(_STRIDE, len(block.nodes), _STRIDE)):
                kept[start] = self._from(block, start)
        return self._from(block, self._positions[node] + 1)

    def _from(self, block: Block, start: int) -> list[Value]:
        stop = start - start % _STRIDE + _STRIDE
        nodes, later = block.nodes[start:stop], self._kept[block].get(stop, ())
        defined = defined_values(nodes)
        return [*dict.fromkeys([*free_values(nodes), *(v for v in later if v not in defined)])]


class ResumeAt(enum.Enum):
    BEFORE = enum.auto()
    """Run the node."""
    INSIDE = enum.auto()
    """The node has begun, and a pending call finishes it and gives its result."""
    LOOP_HEAD = enum.auto()
    """The node is a loop, about to start another iteration."""


@dataclass(frozen=True)
class ResumePoint:
    """Where the base tier takes over from native code."""

    node: Node
    entry: ResumeAt
    liveness: Liveness = field(default_factory=Liveness, compare=False)
    """Points in one graph may share this."""

    @cached_property
    def open_loops(self) -> list[Node]:
        """The `for` loops that are under way here, outermost first."""
        at_head = self.entry is ResumeAt.LOOP_HEAD and self.node.op is control.FOR
        return [*reversed(bodies_around(self.node, control.FOR)), *[self.node] * at_head]

    @cached_property
    def live(self) -> list[Value]:
        """The values that were defined before this point and may be used after it."""
        node = self.node
        live: list[Value] = []
        if self.entry is ResumeAt.BEFORE:
            live += free_values([node])
        elif self.entry is ResumeAt.LOOP_HEAD:
            live += node.blocks[0].params[node.op is control.FOR :]
            live += _used_by_blocks(node, 0)
        while block := node.parent:
            live += [value for value in self.liveness.after(node) if value.node is not node]
            if not block.owner:
                break
            node, position = block.owner, block.owner.blocks.index(block)
            if node.op is control.TRY:
                live += _used_by_blocks(node, position + 1)
            elif node.op in control.GENERIC_LOOPS and position == 0:
                live += _used_by_blocks(node, 0)
        return list(dict.fromkeys(live))


def _used_by_blocks(node: Node, first: int) -> list[Value]:
    return [
        value
        for block in node.blocks[first:]
        for value in free_values(block.nodes)
        if value not in block.params
    ]
