"""Which loops are worth all of LLVM's passes: those whose time goes on arithmetic in line."""

from __future__ import annotations

import math

from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.queries import is_scalar_arithmetic
from recursive.core.backends.llvm.kernels.functions import TINY
from recursive.core.ir import Effect, Node
from recursive.core.ops import arrays, control, elementwise, kernels


def gains_from_all_passes(loop: Node) -> bool:
    """A loop that it holds is judged by itself."""
    return not any(map(_takes_long, loop.blocks[0].nodes)) and any(map(_computes, loop.walk()))


def _computes(node: Node) -> bool:
    """As opposed to moving and checking data."""
    if not is_scalar_arithmetic(node) or node.op is elementwise.CAST:
        return False
    return isinstance(type := node.result.type, Scalar) and type.dtype.kind != "b"


def _takes_long(node: Node) -> bool:
    """Whether it is a loop or a call. LLVM can carry nothing that it has loaded past a call."""
    if node.op is control.SCOPE:
        return any(map(_takes_long, node.blocks[0].nodes))
    if node.op in (*kernels.KERNELS, kernels.TILES, arrays.MATMUL):
        shapes = [value.type.shape for value in node.inputs if isinstance(value.type, Array)]
        return any(math.prod(size or TINY + 1 for size in shape) > TINY for shape in shapes)
    return node.op in control.LOOPS or Effect.WRITES_HEAP in node.op.effects
