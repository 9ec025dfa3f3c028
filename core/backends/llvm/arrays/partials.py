"""Lower a large reduction over the outermost axis: each band of it gives a partial result."""

from __future__ import annotations

from functools import partial

from recursive.core.analysis import costs
from recursive.core.backends.llvm.arrays import jobs
from recursive.core.backends.llvm.arrays.array_rules import band
from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import Code, Index, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels import emit_reduce
from recursive.core.backends.llvm.kernels.axes import divided_up, larger, rounded_up, smaller
from recursive.core.backends.llvm.kernels.bodies import unchanged
from recursive.core.backends.llvm.values import Held, element_count
from recursive.core.ir import Node

_MOST_BANDS = 16
"""Not the number of threads, since results must not depend on that."""


def lower(frame: FunctionContext, node: Node) -> list[Held]:
    emit = partial(_emit, frame) if node.attrs.get("large") else None
    return jobs.lower(frame, node, jobs.reduction(frame, node, emit))


def _emit(
    frame: FunctionContext, node: Node, outputs: list[Strided], operands: list[Strided | Reg]
) -> None:
    (out,) = outputs
    space = next(operand.shape for operand in operands if isinstance(operand, Strided))
    axis, dtype = node.attrs["over"].layout.order[0], out.data.dtype
    length, size = space[axis], element_count(out.shape)
    cost = element_count(space) * int(costs.weight(node))
    wanted = smaller(larger(4 * cost // costs.WORTH_THREADS, 1), _MOST_BANDS)
    height = larger(divided_up(length, wanted), 1)
    bands = larger(divided_up(length, height), 1)
    stride = rounded_up(size, 16)  # so that threads share no cache line
    room = frame.temporary(bands * stride * dtype.itemsize).view(dtype)

    def body(
        code: Code, index: Reg, _: Pointer, height: Index, first: Strided, *operands: Strided | Reg
    ) -> None:
        start = index * height
        total = next(x.shape[axis] for x in operands if isinstance(x, Strided))
        is_even = isinstance(total, int) and isinstance(height, int) and total % height == 0
        count = height if is_even else smaller(total - start, height)
        parts = [band(operand, axis, start, count) for operand in operands]
        jobs.fill_reduction(code, node, [band(first, axis, index, 1)], parts)

    strides = tuple(stride if i == axis else step for i, step in enumerate(out.strides))
    partials = band(Strided(room, out.shape, strides), axis, 0, bands)
    frame.parallel_for(bands, body, [height, partials, *operands], cost=cost)
    order = jobs.loop_order(node.attrs["over"])
    fold = node.attrs["reduction"], [axis], partials.shape
    emit_reduce(frame.code, out, [partials], unchanged, order, unchanged, *fold)
