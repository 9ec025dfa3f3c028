"""Transpose, once, what a kernel would read crosswise again and again.

    ((points[:, None, :] - centres) ** 2).sum(axis=-1)

Along the short axis, every result would need the lanes of a vector added up. With a transposed copy
of `centres`, each lane has a result of its own. Likewise `h @ weight.T` in a loop would pack the
weight in every iteration.
"""

from __future__ import annotations

from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array
from recursive.core.analysis.affine import space_axes
from recursive.core.analysis.aliases import Aliases
from recursive.core.analysis.queries import array_type, enclosing_loops, known_trips
from recursive.core.analysis.sizes import Sizes
from recursive.core.ir import Graph, Node
from recursive.core.ops import arrays, kernels
from recursive.core.passes.building import insert_before
from recursive.core.passes.kernels.fusion import copy_of

SHORT_BYTES = 128
_ENOUGH = 8
"""Results side by side, and uses of each copied element."""


def transpose_reused_operands(graph: Graph) -> None:
    if found := [node for node in graph.body.walk() if _reduces_short_axis(node)]:
        sizes = Sizes(graph)
        for node in found:
            _transpose(node, sizes)
    if found := [node for node in graph.body.walk() if _repacks_in_a_loop(node)]:
        aliases, sizes = Aliases(graph), Sizes(graph)
        for node in found:
            _transpose_before_loop(node, aliases, sizes)


def _repacks_in_a_loop(node: Node) -> bool:
    if node.op is not arrays.MATMUL or not (loops := enclosing_loops(node)):
        return False
    a, b = map(array_type, node.inputs)
    has_rows = any(size != 1 for size in a.shape[:-1])
    is_repeated = known_trips(loops[0]) >= _ENOUGH and node.parent is loops[0].blocks[0]
    return has_rows and is_repeated and b.rank == 2 and b.layout.order == (1, 0)


def _transpose_before_loop(product: Node, aliases: Aliases, sizes: Sizes) -> None:
    loop, matrix = enclosing_loops(product)[0], product.inputs[1]
    inside, views = set(loop.walk()), list[Node]()
    while (view := matrix.node) and view in inside and view.op is arrays.REMAP:
        views.insert(0, view)
        matrix = view.inputs[0]
    needed = [matrix, *(size for view in views for size in view.inputs[1:])]
    if any(value.node in inside or value in loop.blocks[0].params for value in needed):
        return
    for view in views:  # they will go before the loop's checks, so must need none
        if (sources := view.attrs["sources"]) not in (((0,), (1,)), ((1,), (0,))):
            return
        if sizes.shape(view.result) != [sizes.shape(view.inputs[0])[axis] for (axis,) in sources]:
            return
    if not aliases.written_within(loop).isdisjoint(aliases.roots(matrix)):
        return
    type = array_type(product.inputs[1])
    copy = copy_of(product.inputs[1], replace(type, layout=Layout.dense(type.shape)), product)
    product.set_input(1, copy.result)
    loop.blocks[0].replace_nodes(node for node in loop.blocks[0].nodes if node not in views)
    insert_before(loop, [*views, copy])


def _reduces_short_axis(node: Node) -> bool:
    if node.op is not kernels.MAP_REDUCE or not isinstance(node.results[0].type, Array):
        return False
    over, axes = node.attrs["over"], node.attrs["axes"]
    is_innermost = len(over.layout.order) > 2 and axes == over.layout.order[-1:]
    return (
        is_innermost and (over.shape[axes[0]] or SHORT_BYTES) * over.dtype.itemsize <= SHORT_BYTES
    )


def _transpose(node: Node, sizes: Sizes) -> None:
    across, space = node.attrs["over"].layout.order[-2], sizes.space(node)
    if across not in space or sizes.estimate([space[across]], _ENOUGH) < _ENOUGH:
        return
    layouts = {}
    for value, loops in zip(node.inputs, space_axes(node), strict=False):
        if across not in loops or (type := array_type(value)).shape[loops.index(across)] == 1:
            continue
        axis = loops.index(across)
        own = {loop for loop, n in zip(loops, type.shape, strict=True) if n != 1}
        if type.layout.packed_axes[-1:] == (axis,):
            continue
        reuse = (size for loop, size in space.items() if loop not in own)
        if sizes.estimate(reuse, _ENOUGH) < _ENOUGH:
            return
        layouts[value] = Layout.dense(type.shape, sorted(range(type.rank), key=axis.__eq__))
    copies = {v: copy_of(v, replace(array_type(v), layout=to), node) for v, to in layouts.items()}
    node.inputs = [copies[value].result if value in copies else value for value in node.inputs]
    insert_before(node, copies.values())
