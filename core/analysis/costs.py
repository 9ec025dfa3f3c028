"""Rough costs of kernels, in operations on one float32 lane: about 20 to a nanosecond."""

from __future__ import annotations

from recursive.annotations.types import Array
from recursive.core.analysis.queries import array_type
from recursive.core.ir import Node
from recursive.core.ops import arrays
from recursive.core.ops.elementwise import Elementwise

WORTH_THREADS = 1 << 20
"""Less work is done before another thread can wake and fetch its share of the data."""
STREAMED_BYTES = 2 << 20
"""A matrix of this size is in no core's own cache."""
STREAMED_SIDE = 128

VECTOR_PRODUCT = 3
"""A product that uses each element once is as slow as memory."""
WALK_STEP, STEPS_TO_HAND_OVER = 128, 3
"""A step down a tree, and the steps that it costs to pass a walk's end to another core."""
_LOOKUP = 16
"""Of one element, by one index."""


def weight(node: Node) -> float:
    """The cost of one position of the loops of a kernel, a matrix product or a gather."""
    types = [v.type for v in (*node.inputs, *node.results) if isinstance(v.type, Array)]
    width = max((max(type.dtype.itemsize / 4, 1) for type in types), default=1)
    if node.op is arrays.MATMUL:
        a, b = types[:2]
        is_vector = min(a.rank, b.rank) == 1 or 1 in (a.shape[-2], b.shape[-1])
        return width * (VECTOR_PRODUCT if is_vector else 0.5)
    if node.op is arrays.GATHER and types[0].rank == len(node.inputs) - 1:
        return _LOOKUP * types[0].rank
    steps = [step.op for block in node.blocks for step in block.nodes]
    return width * (len(types) + sum(op.cost for op in steps if isinstance(op, Elementwise)))


def is_streamed(node: Node) -> bool:
    """Whether it may be the product of one vector and one matrix that only memory can hold."""
    if node.op is not arrays.MATMUL or node.attrs.get("packed"):
        return False
    a, b = map(array_type, node.inputs)
    if all(size == 1 for size in a.shape[:-1]) or a.shape[:-1] == (None,):
        return _is_vast(b)
    return (b.rank == 1 or (b.rank, b.shape[-1]) == (2, 1)) and _is_vast(a)


def _is_vast(matrix: Array) -> bool:
    match matrix.shape:
        case int(rows), int(columns) if min(rows, columns) >= STREAMED_SIDE:
            is_large = rows * columns * matrix.dtype.itemsize >= STREAMED_BYTES
            return is_large and matrix.dtype.kind == "f" and matrix.layout.packed > 0
    return False
