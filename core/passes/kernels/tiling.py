"""Run large kernels a tile of rows at a time, so that they share the cache and the threads.

    %m = map_reduce[max, 1](%x)       becomes      %y = tiles(%rows, %x):
    %e = map(%x, %m)                                 body(%part):
    %s = map_reduce[sum, 1](%e)                        %m = map_reduce[max, 1](%part)
    %y = map(%e, %s)                                   ...
                                                       give(%y)

This is how work fuses through reductions and round matrix products: what only the block uses is
never made in full. Runs last, on kernels.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from recursive.annotations.types import INT, Array, Scalar, Type
from recursive.core.analysis import costs, queries
from recursive.core.analysis.affine import space_axes
from recursive.core.analysis.aliases import viewed_array
from recursive.core.analysis.sizes import Sizes
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ir.clone import Cloner
from recursive.core.ops import arrays, kernels, reductions
from recursive.core.ops.kernels import Cut
from recursive.core.passes.kernels.fusion import copy_of
from recursive.core.passes.kernels.row_runs import LOOPS, RowRun, work_of

_TYPICAL, _TYPICAL_IN_LOOP = 1 << 20, 32
"""An unknown size may be huge, and tiles cost little if it is not. In a loop, even that counts."""
_TALL = 256
"""Partial results of fewer rows would take about as much room as the rows."""
SMALLEST_START = 1024
_ENOUGH_ROWS = 8
"""To keep several threads busy."""


def cut_into_tiles(graph: Graph) -> None:
    if not any(node.op in LOOPS for node in graph.body.walk()):
        return
    sizes, nodes = Sizes(graph), list(graph.body.walk())
    for block in [graph.body, *(b for node in nodes if node.op not in LOOPS for b in node.blocks)]:
        _cut_block(block, sizes)


def _cut_block(block: Block, sizes: Sizes) -> None:
    typical = _TYPICAL_IN_LOOP if queries.enclosing_loops(block.terminator) else _TYPICAL
    pending, done, too_small = deque(block.nodes), [], set[Node]()
    while pending:
        run = None if pending[0] in too_small else _best_run(pending, sizes, typical)
        if run and run.work >= costs.WORTH_THREADS:
            for _ in range(len(run.members) + len(run.others)):
                pending.popleft()
            pending.extendleft(reversed([*run.others, *_wrap(run)]))
        else:
            too_small.update(node for node in (run.members if run else ()) if node.op in LOOPS)
            done.append(pending.popleft())
    block.replace_nodes(done)
    for node in filter(_can_be_banded, done):
        if work_of(node, sizes, typical) >= costs.WORTH_THREADS:
            node.attrs["large"] = True


def _can_be_banded(node: Node) -> bool:
    """Whether threads can share a kernel that gives no rows: a store, or a sum of rows."""
    if node.op is kernels.MAP_INTO:
        target = queries.array_type(node.inputs[0])
        return bool(target.layout.order) and queries.has_distinct_elements(target)
    if node.op is not kernels.MAP_REDUCE or node.attrs["reduction"] not in reductions.ASSOCIATIVE:
        return False
    over: Array = node.attrs["over"]
    outermost = over.layout.order[:1]
    return any(a in node.attrs["axes"] and (over.shape[a] or _TYPICAL) >= _TALL for a in outermost)


def _best_run(nodes: Sequence[Node], sizes: Sizes, typical: int) -> RowRun | None:
    first = nodes[0]
    if first.op not in (*LOOPS, arrays.EMPTY) or not first.results:
        return None
    if not isinstance(type := first.results[0].type, Array):
        return None
    shape = sizes.shape(first.results[0])
    space = shape if first.op is arrays.EMPTY else sizes.space(first).values()
    if sizes.estimate(space, typical) < SMALLEST_START:
        return None
    runs: list[RowRun] = []
    for axis in type.layout.order:
        # Tiles across the innermost axis waste cache lines, but a wide product has no better.
        if axis != type.layout.order[-1] or not runs or first.op is arrays.MATMUL:
            run = RowRun(sizes, typical, shape[axis])
            if run.start(first, axis):
                run.extend(itertools.islice(nodes, 1, None))
                runs.append(run)

    def merit(run: RowRun) -> float:
        return run.work * min(sizes.estimate([run.length], typical), _ENOUGH_ROWS)

    return max(runs, key=merit, default=None)


def _wrap(run: RowRun) -> list[Node]:
    """The `tiles` node, with what must go before and after it."""
    first, needed, read = next(iter(run.members)), set[Value](), set[Value]()
    for node in reversed(run.members):
        for value in node.results:
            if any(user not in run.members for user in value.users):
                needed.add(value)
        if node.op in arrays.VIEWS and node.result in needed:
            needed.add(node.inputs[0])
        if node.op not in arrays.VIEWS or node.result in read:
            read.update(node.inputs)
    members = [node for node in run.members if node.op not in arrays.VIEWS or node.result in read]
    results = [value for value in run.cuts if value in needed and viewed_array(value) is value]
    in_place = _made_in_place(results, members, run.cuts)

    before, length = _length(first, run.members[first])
    joins = [run.cuts[value] for value in results]
    tiles = Node(kernels.TILES, [length], first.span, {"cuts": [], "joins": joins})
    body, parts = tiles.add_block(), dict[tuple[Value, Cut | None], Value]()

    def part(value: Value, cut: Cut | None) -> Value:
        if (value, cut) not in parts:
            tiles.inputs += (value,)
            tiles.attrs["cuts"].append(cut)
            parts[value, cut] = body.add_param(_sliced(value.type, cut))
        return parts[value, cut]

    for node in members:
        inputs = [part(*pair) for pair in zip(node.inputs, run.members[node], strict=True)]
        copy = body.append(Node(node.op, inputs, node.span, node.attrs.copy()))
        for block in node.blocks:
            Cloner().block(block, copy.add_block())
        if node.op is kernels.MAP_REDUCE:
            loop = space_axes(node)[-1][run.cuts[node.results[0]].axis]
            copy.attrs["over"] = _resized(node.attrs["over"], loop)
        for value in node.results:
            type, cut = queries.array_type(value), run.cuts[value]
            own = (
                _sliced(type, cut) if viewed_array(value) in in_place else _resized(type, cut.axis)
            )
            parts[value, cut] = copy.add_result(own)

    given = []
    for value in results:
        made = parts[value, run.cuts[value]]
        if value not in in_place:
            made = body.append(copy_of(made, _sliced(value.type, run.cuts[value]), tiles)).result
        given.append(made)
    tiles.take_results(results)
    body.append(Node(kernels.GIVE, given, first.span))
    views = [node for node in run.members if node.op in arrays.VIEWS and node.result in needed]
    return [*before, tiles, *views]


def _made_in_place(results: list[Value], members: list[Node], cuts: dict[Value, Cut]) -> set[Value]:
    """The results that tiles can write directly.

    A reshape, or a kernel with two results, needs a dense tile, and so a cut that is outermost.
    """
    dense = {viewed_array(node.result) for node in members if node.op is arrays.RESHAPE}
    dense.update(value for node in members if len(node.results) > 1 for value in node.results)
    return {
        value
        for value in results
        if value not in dense or queries.array_type(value).layout.order[0] == cuts[value].axis
    }


def _length(first: Node, cuts: list[Cut | None]) -> tuple[list[Node], Value]:
    value, cut = next((value, cut) for value, cut in zip(first.inputs, cuts, strict=True) if cut)
    if isinstance(value.type, Scalar):
        return [], value
    size = Node(arrays.DIM, [value], first.span, {"axis": cut.axis})
    return [size], size.add_result(INT)


def _resized(type: Array, axis: int) -> Array:
    return replace(type, shape=(*type.shape[:axis], None, *type.shape[axis + 1 :]))


def _sliced(type: Type, cut: Cut | None) -> Type:
    if not cut or not isinstance(type, Array):
        return type
    return replace(_resized(type, cut.axis), layout=type.layout.narrowed(cut.axis))
