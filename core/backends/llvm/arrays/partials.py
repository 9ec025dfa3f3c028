"""Lower a large reduction or vector product in bands, each of which gives a partial result.

A reduction is cut across its outermost axis. A matrix too large for the cache is read as one stream
for each band: tiles of several rows suit the registers, but the hardware prefetches a matrix that
is read from end to end about twice as fast.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from recursive.core.analysis import costs
from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm.arrays import jobs
from recursive.core.backends.llvm.arrays.array_rules import band, nth_band, spliced
from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import Index, Pointer, Reg, Strided, is_known
from recursive.core.backends.llvm.kernels import emit_map, emit_matmul, emit_reduce
from recursive.core.backends.llvm.kernels.axes import divided_up, larger, rounded_up, smaller
from recursive.core.backends.llvm.kernels.bodies import unchanged
from recursive.core.backends.llvm.kernels.gemm import packed_gemm
from recursive.core.backends.llvm.values import Held, element_count
from recursive.core.ir import Node
from recursive.core.ops.reductions import SUM, Reduction

Axes = tuple[int, ...]

_BANDS = 16
"""At most. Not the number of threads, since results must not depend on that."""
_COLUMNS = 128
"""A band of fewer would read its rows in runs that are too short."""


@contextmanager
def _partial_results(
    frame: FunctionContext, out: Strided, axis: int, bands: Index, fold: Reduction, order: Axes
) -> Iterator[Strided]:
    """Room for an `out` for each band along `axis`. Afterwards they are folded into `out`."""
    stride = rounded_up(element_count(out.shape), 16)  # so that threads share no cache line
    room = frame.temporary(bands * stride * out.data.dtype.itemsize).view(out.data.dtype)
    shape = spliced(out.shape, axis, axis + 1, bands)
    yield (partials := Strided(room, shape, spliced(out.strides, axis, axis + 1, stride)))
    emit_reduce(frame.code, out, [partials], unchanged, order, unchanged, fold, [axis], shape)


def lower_reduction(frame: FunctionContext, node: Node) -> list[Held]:
    emit = partial(_reduce, frame) if node.attrs.get("large") else None
    return jobs.lower(frame, node, jobs.reduction(frame, node, emit))


def _reduce(
    frame: FunctionContext, node: Node, outputs: list[Strided], operands: list[Strided | Reg]
) -> None:
    (out,), over = outputs, node.attrs["over"]
    space = next(operand.shape for operand in operands if isinstance(operand, Strided))
    axis, cost = over.layout.order[0], element_count(space) * int(costs.weight(node))
    wanted = smaller(larger(4 * cost // costs.WORTH_THREADS, 1), _BANDS)
    height = larger(divided_up(space[axis], wanted), 1)
    bands = larger(divided_up(space[axis], height), 1)
    fold = node.attrs["reduction"], over.full_order
    with (
        _partial_results(frame, out, axis, bands, *fold) as partials,
        frame.parallel_for(bands, cost=cost) as (index, _),
    ):
        rows = nth_band(index, height, space[axis])
        parts = [band(operand, axis, *rows) for operand in operands]
        jobs.fill_reduction(frame.code, node, [band(partials, axis, index, 1)], parts)


def lower_product(frame: FunctionContext, node: Node) -> list[Held]:
    emit, rows = None, array_type(node.inputs[0]).shape[:-1]
    if costs.is_streamed(node):
        has_matrix_first = any(size not in (1, None) for size in rows)
        emit = partial(_matrix_times_vector if has_matrix_first else _rows_times_matrix, frame)
    return jobs.lower(frame, node, jobs.product(frame, node, emit))


def _matrix_times_vector(frame: FunctionContext, out: Strided, a: Strided, b: Strided) -> None:
    vector = Strided(b.data, b.shape[-2:-1], b.strides[-2:-1])
    _stream(frame, out.data, vector, Strided(a.data, a.shape[:-3:-1], a.strides[:-3:-1]))


def _rows_times_matrix(frame: FunctionContext, out: Strided, a: Strided, b: Strided) -> None:
    """A number of rows that varies is often 1, as when a model generates text."""
    vector = Strided(a.data, a.shape[-1:], a.strides[-1:])
    matrix = Strided(b.data, b.shape[-2:], b.strides[-2:])
    if is_known(rows := a.shape[-2], 1):
        _stream(frame, out.data, vector, matrix)
        return
    with frame.code.builder.if_else(frame.code.index(rows).eq(1).ir) as (one, several):
        with one:
            _stream(frame, out.data, vector, matrix)
        with several:
            width = rounded_up(divided_up(b.shape[1], _BANDS), _COLUMNS)
            count, cost = divided_up(b.shape[1], width), rows * element_count(b.shape)
            with frame.parallel_for(count, cost=cost) as (index, _):
                columns = nth_band(index, width, b.shape[1])
                packed_gemm(frame.code, band(out, 1, *columns), a, band(b, 1, *columns))


def _stream(frame: FunctionContext, out: Pointer, vector: Strided, matrix: Strided) -> None:
    """`out[j] = sum(vector[i] * matrix[i, j])`"""
    code, (depth, width) = frame.code, matrix.shape
    by_columns = is_known(matrix.strides[0], 1)
    height = divided_up(length := width if by_columns else depth, _BANDS)
    bands, cost = divided_up(length, height), element_count(matrix.shape) * costs.VECTOR_PRODUCT
    if by_columns:
        row = Strided(vector.data, (1, depth), (0, vector.strides[0]))
        with (
            frame.parallel_for(bands, cost=cost) as (index, _),
            code.range(index * height, smaller((index + 1) * height, width)) as j,
        ):
            column = Strided(matrix.at((0, j)), (depth, 1), (1, 0))
            emit_matmul(code, Strided(out + j, (1, 1), (0, 1)), row, column)
        return
    with (
        _partial_results(frame, Strided(out, (1, width), (0, 1)), 0, bands, SUM, (0, 1)) as sums,
        frame.parallel_for(bands, cost=cost) as (index, _),
    ):
        total = Strided(sums.at((index, 0)), (width,), (1,))
        emit_map(code, total, [code.constant(0, out.dtype)], unchanged, [0], unchanged)
        with code.range(index * height, smaller((index + 1) * height, depth)) as i:
            terms = vector.at([i]).load(), Strided(matrix.at((i, 0)), (width,), matrix.strides[1:])
            emit_map(code, total, [*terms, total], _add_product, [0], _add_product)


def _add_product(terms: list[Reg]) -> Reg:
    return terms[0].code.muladd(*terms)
