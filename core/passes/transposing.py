"""Transpose what a reduction over a short axis reads again and again.

    ((points[:, None, :] - centres) ** 2).sum(axis=-1)

Along the short axis, every result would need the lanes of a vector added up. With a transposed copy
of `centres`, each lane has a result of its own.
"""

from __future__ import annotations

from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array
from recursive.core.ir import Graph, Node
from recursive.core.ops import kernels
from recursive.core.passes.fusion import copy_of
from recursive.core.passes.queries import array_type
from recursive.core.passes.sizes import Sizes, space_axes

SHORT_BYTES = 128
_ENOUGH = 8
"""Results side by side, and uses of each copied element."""


def transpose_reused_operands(graph: Graph) -> None:
    if found := [node for node in graph.body.walk() if _reduces_short_axis(node)]:
        sizes = Sizes(graph)
        for node in found:
            _transpose(node, sizes)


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
        axis, own = (
            loops.index(across),
            {loop for loop, n in zip(loops, type.shape, strict=True) if n != 1},
        )
        if type.layout.packed_axes[-1:] == (axis,):
            continue
        if (
            sizes.estimate((size for loop, size in space.items() if loop not in own), _ENOUGH)
            < _ENOUGH
        ):
            return
        layouts[value] = Layout.dense(type.shape, sorted(range(type.rank), key=axis.__eq__))
    assert node.parent
    copies = {v: copy_of(v, replace(array_type(v), layout=to), node) for v, to in layouts.items()}
    node.inputs = [copies[value].result if value in copies else value for value in node.inputs]
    nodes, position = node.parent.nodes, node.parent.nodes.index(node)
    node.parent.replace_nodes([*nodes[:position], *copies.values(), *nodes[position:]])
