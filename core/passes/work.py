"""Rough costs of kernels, in operations on one float32 lane: about 20 to a nanosecond."""

from __future__ import annotations

from recursive.annotations.types import Array
from recursive.core.ir import Node
from recursive.core.ops import arrays
from recursive.core.ops.elementwise import Elementwise

WORTH_THREADS = 1 << 20
"""Less work is done before another thread can wake and fetch its share of the data."""

_VECTOR_PRODUCT = 3
"""A product that uses each element once is as slow as memory."""


def weight(node: Node) -> float:
    """The cost of one position of the loops of a kernel or a matrix product."""
    types = [v.type for v in (*node.inputs, *node.results) if isinstance(v.type, Array)]
    width = max((max(type.dtype.itemsize / 4, 1) for type in types), default=1)
    if node.op is arrays.MATMUL:
        a, b = types[:2]
        is_vector = min(a.rank, b.rank) == 1 or 1 in (a.shape[-2], b.shape[-1])
        return width * (_VECTOR_PRODUCT if is_vector else 0.5)
    steps = [step.op for block in node.blocks for step in block.nodes]
    return width * (len(types) + sum(op.cost for op in steps if isinstance(op, Elementwise)))
