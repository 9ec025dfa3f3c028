"""Multiply by the panels that a sealed matrix keeps, and not by ones packed for each product."""

from __future__ import annotations

from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array
from recursive.core.analysis.aliases import viewed_array
from recursive.core.ir import Value
from recursive.core.ops import kernels
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import array_type

SMALLEST_PACKED = 64 * 1024
"""In bytes. A smaller matrix stays in the cache, however it is read."""


def panels_of(cx: Context, left: Value, matrix: Value) -> Value | None:
    """What to multiply `left` by in the place of `matrix`, if anything is better."""
    ir, root = cx.ir, viewed_array(matrix)
    may_guess = not (cx.target.is_exported or cx.is_cautious) and ir.deopt_state
    if not (may_guess and root in cx.loader.sealed and _gains(*map(array_type, (left, matrix)))):
        return None
    type = replace(array_type(matrix), layout=Layout((0, 1), 0))
    return ir.array(kernels.PANELS, [matrix, ir.exit_target()], type, ir.sizes(matrix))


def _gains(left: Array, matrix: Array) -> bool:
    """One row reads each weight just once, so the order hardly matters."""
    match matrix.shape:
        case int(depth), int(columns) if min(depth, columns) > 1 and len(matrix.layout.order) == 2:
            is_large = depth * columns * matrix.dtype.itemsize > SMALLEST_PACKED
            has_rows = any(size != 1 for size in left.shape[:-1])
            return is_large and has_rows and matrix.dtype.kind == "f"
    return False
