"""Run consecutive recurrences in one loop, where the processor can overlap them.

    for i in range(n): a[i] = s = f(s, x[i])     becomes     for i in range(n):
    for i in range(n): b[i] = t = g(t, a[i])                     a[i] = s = f(s, x[i])
                                                                 b[i] = t = g(t, a[i])

The base tier knows nothing of a loop that is half done beside another. So both must write only to
arrays that are newer than some deopt state, and all their checks go back to that one. Runs while
the graph still has its unused deopt states.
"""

from __future__ import annotations

from recursive.core.analysis import queries
from recursive.core.analysis.aliases import Aliases, viewed_array
from recursive.core.analysis.liveness import free_values
from recursive.core.analysis.queries import counter_of
from recursive.core.analysis.sizes import Sizes
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ops import arrays, checks, control

MAX_STATE = 24
"""Values that a joined loop may carry. Many more would not stay in registers."""


def join_recurrences(graph: Graph) -> None:
    blocks = [node.parent for node in graph.body.walk() if _is_recurrence(node)]
    crowded = [block for block in dict.fromkeys(blocks) if block and blocks.count(block) > 1]
    if crowded:
        joiner = _Joiner(graph)
        for block in crowded:
            joiner.join_all(block)


def _is_recurrence(loop: Node) -> bool:
    """A loop over scalars that carries a float, and is left only at the end of its count."""
    if not queries.trips_of(loop) or not any(map(queries.holds_float, loop.blocks[0].params)):
        return False
    (*steps, last), exhausted = loop.blocks[0].walk(), loop.blocks[1]
    if any(queries.jumps_away(step) or not queries.is_scalar_work(step) for step in steps):
        return False
    leaves_plainly = exhausted.terminator.attrs.get("target") is loop and all(
        not _arrays_read(node) and queries.is_scalar_work(node) for node in exhausted.nodes
    )
    return last.op is control.CONTINUE and leaves_plainly


class _Joiner:
    """Fuses each pair of consecutive recurrences that may share a loop."""

    def __init__(self, graph: Graph) -> None:
        self._aliases, self._sizes = Aliases(graph), Sizes(graph)

    def join_all(self, block: Block) -> None:
        first = None
        for loop in [node for node in block.nodes if node.op in control.LOOPS]:
            second = loop if _is_recurrence(loop) else None
            if not (first and second and self._join(block, first, second)):
                first = second

    def _join(self, block: Block, first: Node, second: Node) -> bool:
        start, stop = block.nodes.index(first), block.nodes.index(second)
        if len(first.blocks[0].params) + len(second.blocks[0].params) > MAX_STATE:
            return False
        if self._sizes.of(first.inputs[1]) != self._sizes.of(second.inputs[1]):
            return False
        if not (anchor := _anchor(block.nodes[: stop + 1], start)):
            return False
        before, after, late = list[Node](), list[Node](), set(first.results)
        for node in block.nodes[start + 1 : stop]:
            if node.may(Effect.WRITES | Effect.CAPTURES) and node.op is not checks.DEOPT_STATE:
                return False
            if any(map(queries.jumps_away, node.walk())):
                return False
            if node.op is checks.DEOPT_STATE or not late.isdisjoint(_operands(node)):
                after.append(node)
                late.update(node.results)
            elif self._reads_result_of(node, first):
                return False
            else:
                before.append(node)
        if not late.isdisjoint(_operands(second)) or not self._stays_in_step(first, second):
            return False
        delayed = (node for node in after if node.op is not checks.DEOPT_STATE)
        if any(node.may(Effect.CHECKS) or _arrays_read(node) for node in delayed):
            return False

        for node in [inner for top in (*before, first, second) for inner in top.walk()]:
            node.inputs = [anchor if queries.is_deopt_state(v) else v for v in node.inputs]
            for inner in node.blocks:  # their own deopt states may name what now comes later
                inner.replace_nodes(n for n in inner.nodes if n.op is not checks.DEOPT_STATE)
        _append(first, second)
        rest = block.nodes[stop + 1 :]
        block.replace_nodes([*block.nodes[:start], *before, first, *after, *rest])
        return True

    def _reads_result_of(self, node: Node, loop: Node) -> bool:
        written = self._aliases.written_within(loop)
        return any(not written.isdisjoint(self._aliases.roots(v)) for v in _arrays_read(node))

    def _stays_in_step(self, first: Node, second: Node) -> bool:
        """Whether the loops meet in an array only at the element that each has counted to."""
        for one in _accesses(first):
            for other in _accesses(second):
                is_read_only = one.op is other.op is arrays.ELEMENT
                if is_read_only or not self._aliases.may_overlap(one.inputs[0], other.inputs[0]):
                    continue
                array, rank = one.inputs[0], queries.array_type(one.inputs[0]).rank
                pairs = zip(one.inputs[::-1][:rank], other.inputs[::-1], strict=False)
                is_root = array is other.inputs[0] is viewed_array(array)
                if not is_root or (counter_of(first), counter_of(second)) not in pairs:
                    return False
        return True


def _operands(node: Node) -> list[Value]:
    """What it takes from outside, once its checks go elsewhere."""
    needed = {v for n in node.walk() if n.op is not checks.DEOPT_STATE for v in queries.operands(n)}
    return [value for value in free_values([node]) if value in needed]


def _arrays_read(node: Node) -> list[Value]:
    inputs = (v for step in node.walk() if step.op.effects & Effect.READS for v in step.inputs)
    return [value for value in inputs if queries.holds_array(value.type)]


def _accesses(loop: Node) -> list[Node]:
    return [node for node in loop.walk() if node.op in (arrays.ELEMENT, arrays.SET_ELEMENT)]


def _anchor(nodes: list[Node], start: int) -> Value | None:
    """The last deopt state before `nodes[start]` since which only new arrays have been written."""
    older: set[Value] = set()
    for position in reversed(range(len(nodes))):
        node = nodes[position]
        if node.op is checks.DEOPT_STATE and position < start and not older:
            return node.result
        if node.may(Effect.WRITES_HEAP) or (position < start and _may_write_back(node)):
            return None
        older.update(
            viewed_array(n.inputs[0]) for n in node.walk() if Effect.WRITES in n.op.effects
        )
        if queries.allocates_array(node):
            older.difference_update(node.results)
    return None


def _may_write_back(node: Node) -> bool:
    """Whether a pause in it may make assignments, which going back would make a second time."""
    states = filter(None, map(queries.safepoint_of, node.walk()))
    return any(state.node and state.node.attrs.get("_write_back") for state in states)


def _append(first: Node, second: Node) -> None:
    """Move all that `second` does into `first`."""
    counter_of(second).replace_uses(counter_of(first))
    first.inputs += second.inputs[2:]
    first.blocks[0].params += second.blocks[0].params[1:]
    first.take_results(second.results)
    # A safepoint that has loads to check again must stay. Otherwise one is enough.
    redundant = queries.safepoint_in(second) if queries.safepoint_in(first) else None
    for block, other in zip(first.blocks, second.blocks, strict=True):
        added = [node for node in other.nodes[:-1] if node is not redundant or node.blocks]
        block.terminator.inputs += other.terminator.inputs
        block.replace_nodes([*block.nodes[:-1], *added, block.terminator])
