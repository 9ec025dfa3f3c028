"""Products of matrices and vectors, diagonals and triangles."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.aliases import viewed_array
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, elementwise, kernels
from recursive.core.ops.reductions import ALL, SUM
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import creation, indexing, operands, ufuncs, views
from recursive.core.rules.numpy.operands import as_array, cast, dtype_of, has_one_element, order_of
from recursive.core.rules.numpy.terms import Term, call, new
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, Known, array_type, is_array, tuple_of
from recursive.core.support.remedies import Remedy

_FARTHEST_DIAGONAL = 2**30
SMALLEST_PACKED = 64 * 1024
"""In bytes. A smaller matrix stays in the cache, however it is read."""


@rule(np.matmul, np.linalg.matmul)
def matmul(cx: Context, x1: Symbol, x2: Symbol, /) -> Value:
    ir, a, b = cx.ir, as_array(cx, x1), as_array(cx, x2)
    left, right = ir.sizes(a), ir.sizes(b)
    ir.guard(bool(left and right))
    ir.same_size(left[-1], right[-min(2, len(right))])
    batch = operands.broadcast(cx, left[:-2], right[:-2])
    sizes = (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
    dtype = operands.machine_dtype(np.result_type(dtype_of(a), dtype_of(b)))
    inputs = [cast(cx, a, dtype), cast(cx, b, dtype)]
    if not sizes:
        return ir.emit(arrays.MATMUL, inputs, Scalar(dtype.type))
    order = order_of(_batch_product, a, b) if len(batch) > 1 else None
    order = order and (*order, *range(len(batch), len(sizes)))
    if packed := _packed_weights(cx, *inputs):
        return ir.new_array(arrays.MATMUL, [inputs[0], packed], dtype, sizes, order, packed=True)
    return ir.new_array(arrays.MATMUL, inputs, dtype, sizes, order)


def _batch_product(a: NDArray[np.generic], b: NDArray[np.generic]) -> object:
    """Has the memory order of the batch axes of `a @ b`."""
    return np.multiply(*(x[..., 0, 0] if x.ndim > 1 else x[0] for x in (a, b)))


@rule(np.dot, np.ndarray.dot)
def dot(cx: Context, a: Value, b: Value) -> Symbol:
    ranks = array_type(a).rank, array_type(b).rank
    if 0 in ranks:
        if any(ranks) and np.result_type(dtype_of(a), dtype_of(b)).kind == "f":
            # NumPy adds into zeros, and skips a zero factor even if the other is infinite.
            raise WrongForm("`dot` of a number and an array has no native form; use `*`")
        return ufuncs.apply(cx, np.multiply, a, b)
    if ranks[1] > 2 or ranks[0] > 3:
        raise Unsupported("`dot` of stacks of matrices has no native form")
    if max(ranks) == 2:
        guard_no_skipped_zero(cx, a, b)
    are_single = max(ranks) < 3 and {*array_type(a).shape, *array_type(b).shape} == {1}
    if are_single and cx.target.defers_to_numpy:  # a sum would lose the sign of a zero
        factors = (views.reshaped(cx, x, [1] * (sum(ranks) - 2)) for x in (a, b))
        return ufuncs.apply(cx, np.multiply, *factors)
    return matmul(cx, a, b)


def guard_no_skipped_zero(cx: Context, a: Value, b: Value) -> None:
    """For `dot`, BLAS scales by an operand of one element, and may take `0 * inf` to be 0."""
    if not cx.target.defers_to_numpy or np.result_type(dtype_of(a), dtype_of(b)).kind != "f":
        return

    def guard(factor: Value, other: Value) -> tuple[()]:
        is_nonzero = ufuncs.reduce_all(cx, ALL, cast(cx, factor, np.dtype(bool)))
        is_finite = ufuncs.reduce_all(cx, ALL, ufuncs.apply(cx, np.isfinite, other))
        cx.ir.guard(cx.ir.value(ufuncs.apply(cx, np.logical_or, is_nonzero, is_finite)))
        return ()

    for factor, other in (a, b), (b, a):
        if set(array_type(other).shape) - {1}:
            cx.flow.branch(has_one_element(cx, factor), partial(guard, factor, other), tuple)


@rule(np.vdot)
def _vdot(cx: Context, a: Value, b: Value, /) -> Symbol:
    return matmul(cx, views.flattened(cx, a), views.flattened(cx, b))


@rule(np.outer)
def _outer(cx: Context, a: Value, b: Value) -> Symbol:
    return _ufunc_outer(cx, np.multiply, views.flattened(cx, a), views.flattened(cx, b))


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


def _offset(cx: Context, k: Size) -> Size:
    ir = cx.ir
    ir.guard(ir.both(ir.less(-_FARTHEST_DIAGONAL, k), ir.less(k, _FARTHEST_DIAGONAL)))
    return k


@rule(np.trace, np.ndarray.trace)
def _trace(cx: Context, a: Value, offset: Size = 0) -> Symbol:
    return ufuncs.reduce_all(cx, SUM, views.diagonal(cx, a, _offset(cx, offset)))


@rule(np.diag)
def _diag(cx: Context, v: Value, k: Size = 0) -> Symbol:
    ir, offset = cx.ir, _offset(cx, k)
    if array_type(v).rank != 1:
        return views.diagonal(cx, v, offset)
    size = ir.add(ir.sizes(v)[0], ir.maximum(offset, ir.subtract(0, offset)))
    result = creation.zeros(cx, [size, size], dtype_of(v))
    indexing.fill(cx, views.diagonal(cx, result, offset, writeable=True), v)
    return result


@rule(np.fill_diagonal)
def _fill_diagonal(cx: Context, a: Symbol, val: Symbol) -> None:
    if not is_array(a) or is_array(val := operands.as_operand(cx, val)):
        raise WrongForm("`fill_diagonal` is native with an array and a number")
    indexing.fill(cx, views.diagonal(cx, a, 0, writeable=True), val)


def _lower_mask(cx: Context, rows: Size, columns: Size, offset: Size) -> Term:
    down, across = (call(cx, np.arange, size) for size in (rows, columns))
    return Term(cx, views.insert_axes(cx, (down + offset).value, [1])) >= across


@rule(np.tri)
def _tri(cx: Context, N: Size, M: Symbol = NONE, k: Size = 0, dtype: Symbol = NONE) -> Symbol:
    columns = N if is_default(M) else as_index(cx, M)
    result = creation.allocate(cx, [N, columns], operands.as_dtype(cx, dtype, float))
    indexing.fill(cx, result, _lower_mask(cx, N, columns, _offset(cx, k)).value)
    return result


@rule({np.tril: True, np.triu: False})
def _triangle(is_lower: bool, cx: Context, m: Term, k: Size = 0) -> Symbol:
    if len(m.sizes) < 2:
        raise Unsupported("the triangle of a vector has no native form")
    rows, columns = m.sizes[-2:]
    mask = _lower_mask(cx, rows, columns, cx.ir.subtract(_offset(cx, k), int(not is_lower)))
    return (mask if is_lower else ~mask).select(m, Known(m.dtype.type(0))).symbol


@rule(np.cross)
def _cross(cx: Context, a: Term, b: Term) -> Symbol:
    for sizes in (a.sizes, b.sizes):
        if not sizes or (is_spatial := cx.ir.equal(sizes[-1], 3)) is False:
            raise WrongForm("only the cross product in three dimensions has a native form")
        cx.ir.guard(is_spatial)
    batch = operands.broadcast(cx, a.sizes[:-1], b.sizes[:-1])
    result = new(cx, [*batch, 3], np.promote_types(a.dtype, b.dtype))

    def component(vectors: Term, k: int) -> Term:
        return Term(cx, indexing.pick(cx, vectors.value, len(vectors.sizes) - 1, k % 3))

    for k in range(3):
        (a1, a2), (b1, b2) = ([component(x, k + 1), component(x, k + 2)] for x in (a, b))
        indexing.fill(cx, component(result, k).value, (a1 * b2 - a2 * b1).symbol)
    vectors = np.ones((*[1] * len(batch), 3))
    return views.of_temporary(cx, result.value, np.cross(vectors, vectors).base is not None)


@rule(np.kron)
def _kron(cx: Context, a: Value, b: Value) -> Symbol:
    ranks = array_type(a).rank, array_type(b).rank
    if 0 in ranks or order_of(lambda x, _: x, a, b):
        raise Unsupported("`kron` is native for arrays in C order", Remedy.CONTIGUOUS)
    rank = max(ranks)
    left, right = views.with_rank(cx, a, rank), views.with_rank(cx, b, rank)
    sizes = list(map(cx.ir.multiply, cx.ir.sizes(left), cx.ir.sizes(right)))
    spread = views.insert_axes(cx, left, range(1, 2 * rank, 2))
    product = Term(cx, spread) * views.insert_axes(cx, right, range(0, 2 * rank, 2))
    return views.reshaped(cx, operands.in_order(cx, product.value), sizes)


@rule(np.ufunc.outer)
def _ufunc_outer(cx: Context, ufunc: Any, a: Value, b: Value, /) -> Symbol:
    if ufunc not in elementwise.UFUNCS or ufunc.nin != 2:
        raise Unsupported("`outer` of this ufunc has no native form")
    first, added = array_type(a).rank, array_type(b).rank
    return ufuncs.apply(cx, ufunc, views.insert_axes(cx, a, range(first, first + added)), b)


@rule(np.diag_indices)
def _diag_indices(cx: Context, n: Size) -> Symbol:
    return tuple_of([call(cx, np.arange, n).symbol] * 2)


@rule(np.diag_indices_from)
def _diag_indices_from(cx: Context, arr: Symbol) -> Symbol:
    if not is_array(arr) or array_type(arr).rank != 2:
        raise WrongForm("the diagonal's indices are native for a matrix")
    return _diag_indices(cx, cx.ir.same_size(*cx.ir.sizes(arr)))
