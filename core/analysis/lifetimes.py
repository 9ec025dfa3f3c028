"""Find where each array, or object that may hold arrays, is needed for the last time.

An *owner* is a value that holds a reference: a new array or object, or what a jump delivers. Views,
boxes and deopt states borrow from owners, and keep them live.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set

from recursive.annotations.types import Scalar, Singleton
from recursive.core.analysis import queries
from recursive.core.analysis.liveness import defined_values
from recursive.core.ir import Block, Graph, Node, Trait, Value
from recursive.core.ops import control, objects

Owners = dict[Value, None]
"""A set with an order, so that equal graphs give equal code."""
NeededOwners = dict[Value, Owners]
LastUses = dict[Node | Block, list[Value]]
"""The owners that die after a node, at a jump (a loop is entered by one), or as a block starts."""

_CONSTRUCTS = (control.IF, control.SCOPE, *control.LOOPS)


def find_owners(
    nodes: Sequence[Node],
    overwrites: Mapping[Value, Value],
    boxed: Set[Value],
    is_tracked: Callable[[Value, Node], bool],
) -> NeededOwners:
    """For each value, the owners that it needs. `is_tracked` is given the node that defines one.

    A view in `boxed` keeps its object, so it is an owner too.
    """
    needed: NeededOwners = {}
    for node in nodes:
        is_new = Trait.OWNS_RESULT in node.op.traits or queries.allocates_array(node)
        borrowed = {} if is_new else _owners(node.inputs, needed)
        params = node.blocks[0].params if node.op in control.LOOPS else ()
        for value in (*params, *node.results):
            if value in overwrites:
                needed[value] = needed[overwrites[value]]
            elif not isinstance(value.type, Scalar | Singleton):
                has_object = is_new or node.op is objects.BOX or value in boxed
                is_owner = has_object and is_tracked(value, node)
                needed[value] = borrowed | dict.fromkeys([value] * is_owner)
    return needed


def _owners(values: Iterable[Value], needed: NeededOwners) -> Owners:
    return {owner: None for value in values for owner in needed.get(value, ())}


def find_last_uses(graph: Graph, needed: NeededOwners) -> LastUses:
    liveness = _LastUseFinder(needed)
    liveness.before_block(graph.body)
    return liveness.last_uses


class _LastUseFinder:
    """Liveness in one backward walk. All that a loop uses from outside is live throughout it."""

    def __init__(self, needed: NeededOwners) -> None:
        self.last_uses: LastUses = {}
        self._needed = needed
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
        self._at_head[loop] = live = _without(live, defined_values(inside))
        initial = _owners(loop.inputs, self._needed)
        self._note(loop, initial, live)
        for block in loop.blocks:
            start = self.before_block(block)
            if block is body or not _soon_leaves(block):
                self._note(block, live | self._defined(body.params), start)
        return live | initial

    def _at_target(self, node: Node) -> Owners:
        known = self._at_head if node.op is control.CONTINUE else self._after
        return known.get(target, {}) if (target := queries.target_of(node)) else {}

    def _used(self, nodes: Iterable[Node]) -> Owners:
        return _owners((value for node in nodes for value in node.inputs), self._needed)

    def _defined(self, values: Iterable[Value]) -> Owners:
        return {value: None for value in values if value in self._needed.get(value, ())}

    def _note(self, place: Node | Block, before: Owners, after: Owners) -> None:
        if dead := [owner for owner in before if owner not in after]:
            self.last_uses[place] = dead


def _without(owners: Owners, values: Collection[Value]) -> Owners:
    return {owner: None for owner in owners if owner not in values}


def _soon_leaves(block: Block) -> bool:
    """Whether the call ends, which releases everything, before any more memory is needed."""
    ends_call = queries.destination(block.terminator) is None
    return ends_call and not any(n.blocks or queries.allocates_array(n) for n in block.nodes)
