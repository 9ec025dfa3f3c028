"""Diagonals, triangles, and the products that are not contractions."""

from __future__ import annotations

import functools

import numpy as np

from recursive.core.ops import elementwise
from recursive.core.ops.reductions import SUM
from recursive.core.rules.numpy import creation, indexing, reductions, ufuncs, views
from recursive.core.rules.numpy.notation import Term, array_term, call, new
from recursive.core.rules.numpy.operands import (
    as_array,
    as_dtype,
    as_operand,
    broadcast,
    dtype_of,
    in_order,
    order_of,
)
from recursive.core.rules.registry import is_default, rule
from recursive.core.specialise.builder import Size, as_symbol
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported, WrongForm
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    NONE,
    ZERO,
    Known,
    Symbol,
    array_type,
    is_array,
    tuple_of,
)
from recursive.core.support.remedies import Remedy

_FARTHEST_DIAGONAL = 2**30


def _offset(cx: Context, k: Symbol) -> Size:
    ir, offset = cx.ir, as_index(cx, k)
    ir.guard(ir.both(ir.less(-_FARTHEST_DIAGONAL, offset), ir.less(offset, _FARTHEST_DIAGONAL)))
    return offset


@rule(np.trace, np.ndarray.trace)
def _trace(cx: Context, a: Symbol, offset: Symbol = ZERO) -> Symbol:
    return reductions.reduce_all(cx, SUM, views.diagonal(cx, as_array(cx, a), _offset(cx, offset)))


@rule(np.diag)
def _diag(cx: Context, v: Symbol, k: Symbol = ZERO) -> Symbol:
    ir, array, offset = cx.ir, as_array(cx, v), _offset(cx, k)
    if array_type(array).rank != 1:
        return views.diagonal(cx, array, offset)
    size = ir.add(ir.sizes(array)[0], ir.maximum(offset, ir.subtract(0, offset)))
    result = creation.allocate(cx, [size, size], dtype_of(array))
    indexing.fill(cx, result, ZERO)
    indexing.fill(cx, views.diagonal(cx, result, offset, writeable=True), array)
    return result


@rule(np.fill_diagonal)
def _fill_diagonal(cx: Context, a: Symbol, val: Symbol) -> Symbol:
    if not is_array(a) or is_array(val := as_operand(cx, val)):
        raise WrongForm("`fill_diagonal` is native with an array and a number")
    indexing.fill(cx, views.diagonal(cx, a, 0, writeable=True), val)
    return NONE


def _lower_mask(cx: Context, rows: Size, columns: Size, offset: Size) -> Term:
    down, across = (call(cx, np.arange, size) for size in (rows, columns))
    return Term(cx, views.insert_axes(cx, (down + offset).value, [1])) >= across


@rule(np.tri)
def _tri(
    cx: Context, N: Symbol, M: Symbol = NONE, k: Symbol = ZERO, dtype: Symbol = NONE
) -> Symbol:
    rows, columns = as_index(cx, N), as_index(cx, N if is_default(M) else M)
    result = creation.allocate(cx, [rows, columns], as_dtype(cx, dtype, float))
    indexing.fill(cx, result, _lower_mask(cx, rows, columns, _offset(cx, k)).value)
    return result


def _triangle(is_lower: bool, cx: Context, m: Symbol, k: Symbol = ZERO) -> Symbol:
    array = array_term(cx, m)
    if len(array.sizes) < 2:
        raise Unsupported("the triangle of a vector has no native form")
    rows, columns = array.sizes[-2:]
    mask = _lower_mask(cx, rows, columns, cx.ir.subtract(_offset(cx, k), int(not is_lower)))
    return (mask if is_lower else ~mask).select(array, Known(array.dtype.type(0))).symbol


rule(np.tril)(functools.partial(_triangle, True))
rule(np.triu)(functools.partial(_triangle, False))


@rule(np.cross)
def _cross(cx: Context, a: Symbol, b: Symbol) -> Symbol:
    left, right = array_term(cx, a), array_term(cx, b)
    for sizes in (left.sizes, right.sizes):
        if not sizes or (is_spatial := cx.ir.equal(sizes[-1], 3)) is False:
            raise WrongForm("only the cross product in three dimensions has a native form")
        cx.ir.guard(is_spatial)
    batch = broadcast(cx, left.sizes[:-1], right.sizes[:-1])
    result = new(cx, [*batch, 3], np.promote_types(left.dtype, right.dtype))

    def component(vectors: Term, k: int) -> Term:
        return Term(cx, indexing.pick(cx, vectors.value, len(vectors.sizes) - 1, k % 3))

    for k in range(3):
        (a1, a2), (b1, b2) = ([component(x, k + 1), component(x, k + 2)] for x in (left, right))
        indexing.fill(cx, component(result, k).value, (a1 * b2 - a2 * b1).symbol)
    return result.symbol


@rule(np.kron)
def _kron(cx: Context, a: Symbol, b: Symbol) -> Symbol:
    pair = [as_array(cx, a), as_array(cx, b)]
    ranks = [array_type(array).rank for array in pair]
    if 0 in ranks or order_of(lambda x, _: x, *pair):
        raise Unsupported("`kron` is native for arrays in C order", Remedy.CONTIGUOUS)
    rank = max(ranks)
    left, right = (views.with_rank(cx, array, rank) for array in pair)
    sizes = list(map(cx.ir.multiply, cx.ir.sizes(left), cx.ir.sizes(right)))
    spread = views.insert_axes(cx, left, range(1, 2 * rank, 2))
    product = Term(cx, spread) * views.insert_axes(cx, right, range(0, 2 * rank, 2))
    return views.reshaped(cx, in_order(cx, product.value), sizes)


@rule(np.ufunc.outer)
def _outer(cx: Context, ufunc: Symbol, a: Symbol, b: Symbol, /) -> Symbol:
    function = cx.constant(ufunc, "the ufunc")
    if function not in elementwise.UFUNCS or function.nin != 2:
        raise Unsupported("`outer` of this ufunc has no native form")
    left, right = as_array(cx, a), as_array(cx, b)
    first, added = array_type(left).rank, array_type(right).rank
    return ufuncs.apply(
        cx, function, views.insert_axes(cx, left, range(first, first + added)), right
    )


@rule(np.diag_indices)
def _diag_indices(cx: Context, n: Symbol) -> Symbol:
    return tuple_of([call(cx, np.arange, as_index(cx, n)).symbol] * 2)


@rule(np.diag_indices_from)
def _diag_indices_from(cx: Context, arr: Symbol) -> Symbol:
    if not is_array(arr) or array_type(arr).rank != 2:
        raise WrongForm("the diagonal's indices are native for a matrix")
    return _diag_indices(cx, as_symbol(cx.ir.same_size(*cx.ir.sizes(arr))))
