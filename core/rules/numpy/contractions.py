"""Matrix products."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.aliases import viewed_array
from recursive.core.ir import Value
from recursive.core.ops import arrays, kernels
from recursive.core.ops.reductions import ALL
from recursive.core.rules.numpy import reductions, ufuncs, views
from recursive.core.rules.numpy.operands import (
    as_array,
    broadcast,
    cast,
    dtype_of,
    has_one_element,
    machine_dtype,
    order_of,
)
from recursive.core.rules.registry import rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported, WrongForm
from recursive.core.specialise.symbols import Symbol, array_type

SMALLEST_PACKED = 64 * 1024
"""In bytes. A smaller matrix stays in the cache, however it is read."""


@rule(np.matmul, np.linalg.matmul)
def matmul(cx: Context, x1: Symbol, x2: Symbol, /) -> Value:
    ir, a, b = cx.ir, as_array(cx, x1), as_array(cx, x2)
    left, right = ir.sizes(a), ir.sizes(b)
    ir.guard(bool(left and right))
    ir.same_size(left[-1], right[-min(2, len(right))])
    batch = broadcast(cx, left[:-2], right[:-2])
    sizes = (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    dtype = machine_dtype(np.result_type(dtype_of(a), dtype_of(b)))
    inputs = [cast(cx, a, dtype), cast(cx, b, dtype)]
    if not sizes:
        return ir.emit(arrays.MATMUL, inputs, Scalar(dtype.type))
    order = order_of(_batch_product, a, b) if len(batch) > 1 else None
    order = order and (*order, *range(len(batch), len(sizes)))
    if packed := _packed_weights(cx, *inputs):
        return ir.new_array(arrays.MATMUL, [inputs[0], packed], dtype, sizes, order, packed=True)
    return ir.new_array(arrays.MATMUL, inputs, dtype, sizes, order)


def _batch_product(a: np.typing.NDArray[np.generic], b: np.typing.NDArray[np.generic]) -> object:
    """Has the memory order of the batch axes of `a @ b`."""
    return np.multiply(*(x[..., 0, 0] if x.ndim > 1 else x[0] for x in (a, b)))


@rule(np.dot, np.ndarray.dot)
def dot(cx: Context, a: Symbol, b: Symbol) -> Symbol:
    left, right = as_array(cx, a), as_array(cx, b)
    ranks = array_type(left).rank, array_type(right).rank
    if 0 in ranks:
        if any(ranks) and np.result_type(dtype_of(left), dtype_of(right)).kind == "f":
            # NumPy adds into zeros, and skips a zero factor even if the other is infinite.
            raise WrongForm("`dot` of a number and an array has no native form; use `*`")
        return ufuncs.apply(cx, np.multiply, left, right)
    if ranks[1] > 2 or ranks[0] > 3:
        raise Unsupported("`dot` of stacks of matrices has no native form")
    if max(ranks) == 2:
        guard_no_skipped_zero(cx, left, right)
    are_single = max(ranks) < 3 and {*array_type(left).shape, *array_type(right).shape} == {1}
    if (
        are_single and cx.target.defers_to_numpy
    ):  # a sum of one product would lose the sign of a zero
        factors = (views.reshaped(cx, x, [1] * (sum(ranks) - 2)) for x in (left, right))
        return ufuncs.apply(cx, np.multiply, *factors)
    return matmul(cx, left, right)


def guard_no_skipped_zero(cx: Context, a: Value, b: Value) -> None:
    """For `dot`, BLAS scales by an operand of one element, and may take `0 * inf` to be 0."""
    if not cx.target.defers_to_numpy or np.result_type(dtype_of(a), dtype_of(b)).kind != "f":
        return

    def guard(factor: Value, other: Value) -> tuple[()]:
        is_nonzero = reductions.reduce_all(cx, ALL, cast(cx, factor, np.dtype(bool)))
        is_finite = reductions.reduce_all(cx, ALL, ufuncs.apply(cx, np.isfinite, other))
        cx.ir.guard(cx.ir.value(ufuncs.apply(cx, np.logical_or, is_nonzero, is_finite)))
        return ()

    for factor, other in (a, b), (b, a):
        if set(array_type(other).shape) - {1}:
            cx.flow.branch(has_one_element(cx, factor), partial(guard, factor, other), tuple)


@rule(np.vdot)
def _vdot(cx: Context, a: Symbol, b: Symbol, /) -> Symbol:
    return matmul(cx, *(views.flattened(cx, as_array(cx, x)) for x in (a, b)))


@rule(np.outer)
def _outer(cx: Context, a: Symbol, b: Symbol) -> Symbol:
    column, row = (views.flattened(cx, as_array(cx, x)) for x in (a, b))
    return ufuncs.apply(cx, np.multiply, views.insert_axes(cx, column, [1]), row)


def _packed_weights(cx: Context, left: Value, matrix: Value) -> Value | None:
    """The packed copy that a sealed matrix keeps, if multiplying `left` by that is faster."""
    ir, root = cx.ir, viewed_array(matrix)
    may_guess = not (cx.target.is_exported or cx.is_cautious) and ir.deopt_state
    if not (may_guess and root in cx.loader.sealed and _gains(*map(array_type, (left, matrix)))):
        return None
    type = replace(array_type(matrix), layout=Layout((0, 1), 0))
    return ir.array(kernels.PACKED_WEIGHTS, [matrix, ir.exit_target()], type, ir.sizes(matrix))


def _gains(left: Array, matrix: Array) -> bool:
    """One row reads each weight just once, so the order hardly matters."""
    match matrix.shape:
        case int(depth), int(columns) if min(depth, columns) > 1 and len(matrix.layout.order) == 2:
            is_large = depth * columns * matrix.dtype.itemsize > SMALLEST_PACKED
            has_rows = any(size != 1 for size in left.shape[:-1])
            return is_large and has_rows and matrix.dtype.kind == "f"
    return False
