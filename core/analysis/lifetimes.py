"""Find where each array, or object that may hold arrays, is needed for the last time.

An *owner* is a value that holds a reference: a new array or object, or what a jump delivers. Views,
boxes and deopt states borrow from owners, and keep them live.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set

from recursive.annotations.types import Scalar, Singleton
from recursive.core.analysis import queries
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import control, objects, python, routines, subroutines

Owners = dict[Value, None]
"""A set with an order, so that equal graphs give equal code."""
Lenders = dict[Value, Owners]
LastUses = dict[Node | Block, list[Value]]
"""The owners that die after a node, at a jump (a loop is entered by one), or as a block starts."""

_CONSTRUCTS = (control.IF, control.SCOPE, *control.LOOPS)
_NEW_OBJECTS = (python.LIST, python.TUPLE, routines.PYTHON_CALL, subroutines.CALL)


def find_lenders(
    nodes: Sequence[Node],
    overwrites: Mapping[Value, Value],
    boxed: Set[Value],
    is_tracked: Callable[[Value, Node], bool],
) -> Lenders:
    """For each value, the owners that it needs. `is_tracked` is given the node that defines one.

    A view in `boxed` keeps its object, so it is an owner too.
    """
    lenders: Lenders = {}
    for node in nodes:
        is_new = node.op in (*_CONSTRUCTS, *_NEW_OBJECTS) or queries.allocates_array(node)
        borrowed = {} if is_new else _owners(node.inputs, lenders)
        params = node.blocks[0].params if node.op in control.LOOPS else ()
        for value in (*params, *node.results):
            if value in overwrites:
                lenders[value] = lenders[overwrites[value]]
            elif not isinstance(value.type, Scalar | Singleton):
                has_object = is_new or node.op is objects.BOX or value in boxed
                is_owner = has_object and is_tracked(value, node)
                lenders[value] = borrowed | dict.fromkeys([value] * is_owner)
    return lenders


def _owners(values: Iterable[Value], lenders: Lenders) -> Owners:
    return {owner: None for value in values for owner in lenders.get(value, ())}


def find_last_uses(graph: Graph, lenders: Lenders) -> LastUses:
    liveness = _LastUseFinder(lenders)
    liveness.before_block(graph.body)
    return liveness.last_uses


class _LastUseFinder:
    """Liveness in one backward walk. All that a loop uses from outside is live throughout it."""

    def __init__(self, lenders: Lenders) -> None:
        self.last_uses: LastUses = {}
        self._lenders = lenders
        self._after: dict[Node, Owners] = {}
        self._at_head: dict[Node, Owners] = {}

    def before_block(self, block: Block) -> Owners:
        live: Owners = {}
        for node in reversed(block.nodes):
            if node.op in _CONSTRUCTS:
                live = self._before_construct(node, live)
            else:
                live = self._before_node(node, self._at_target(node) or live)
        return live

    def _before_node(self, node: Node, after: Owners) -> Owners:
        used = self._used(node.walk())
        self._note(node, used | self._defined(node.results), after)
        return _without(after | used, node.results)

    def _before_construct(self, node: Node, after: Owners) -> Owners:
        self._after[node] = _without(after, node.results)
        if node.op in control.LOOPS:
            return self._before_loop(node)
        starts = [self.before_block(block) for block in node.blocks]
        live = {owner: None for start in starts for owner in start}
        for block, start in zip(node.blocks, starts, strict=True):
            if not _soon_leaves(block):
                self._note(block, live, start)
        return live

    def _before_loop(self, loop: Node) -> Owners:
        body, inside = loop.blocks[0], list(loop.walk())
        live = self._used(inside[1:])
        for node in inside:
            live |= self._at_target(node)  # of jumps that leave: the others are yet to be seen
        defined = [
            v for n in inside for v in (*n.results, *(p for b in n.blocks for p in b.params))
        ]
        self._at_head[loop] = live = _without(live, defined)
        initial = _owners(loop.inputs, self._lenders)
        self._note(loop, initial, live)
        for block in loop.blocks:
            start = self.before_block(block)
            if block is body or not _soon_leaves(block):
                self._note(block, live | self._defined(body.params), start)
        return live | initial

    def _at_target(self, node: Node) -> Owners:
        if node.op is control.CONTINUE:
            return self._at_head.get(node.attrs["target"], {})
        if node.op is control.BREAK:
            return self._after.get(node.attrs["target"], {})
        if node.op is control.END and node.parent and node.parent.owner:
            return self._after.get(node.parent.owner, {})
        return {}

    def _used(self, nodes: Iterable[Node]) -> Owners:
        return _owners((value for node in nodes for value in node.inputs), self._lenders)

    def _defined(self, values: Iterable[Value]) -> Owners:
        return {value: None for value in values if value in self._lenders.get(value, ())}

    def _note(self, place: Node | Block, before: Owners, after: Owners) -> None:
        if dead := [owner for owner in before if owner not in after]:
            self.last_uses[place] = dead


def _without(owners: Owners, values: Iterable[Value]) -> Owners:
    left = dict(owners)
    for value in values:
        left.pop(value, None)
    return left


def _soon_leaves(block: Block) -> bool:
    """Whether the call ends, which releases everything, before any more memory is needed."""
    ends_call = queries.destination(block.terminator) is None
    return ends_call and not any(n.blocks or queries.allocates_array(n) for n in block.nodes)
