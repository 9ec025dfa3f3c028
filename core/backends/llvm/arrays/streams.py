"""Lower the product of a vector and a matrix too large for the cache, as one stream for each band.

Tiles of several rows suit the registers, but the hardware prefetches a matrix that is read from
end to end about twice as fast.
"""

from __future__ import annotations

from functools import partial

from recursive.core.analysis import costs
from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm.arrays import jobs
from recursive.core.backends.llvm.arrays.array_rules import band
from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import Code, Index, Pointer, Reg, Strided, is_known
from recursive.core.backends.llvm.kernels import emit_map, emit_matmul, emit_reduce
from recursive.core.backends.llvm.kernels.axes import divided_up, rounded_up, smaller
from recursive.core.backends.llvm.kernels.bodies import unchanged
from recursive.core.backends.llvm.kernels.gemm import packed_gemm
from recursive.core.backends.llvm.values import Held, element_count
from recursive.core.ir import Node
from recursive.core.ops.reductions import SUM

_BANDS = 16
"""Not the number of threads, since results must not depend on that."""
_COLUMNS = 128
"""A band of fewer would read its rows in runs that are too short."""


def lower(frame: FunctionContext, node: Node) -> list[Held]:
    emit = None
    if costs.is_streamed(node):
        has_matrix_first = any(
            size not in (1, None) for size in array_type(node.inputs[0]).shape[:-1]
        )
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
            frame.parallel_for(count, _multiply_columns, (width, out, a, b), cost=cost)


def _multiply_columns(
    code: Code, index: Reg, _: Pointer, width: Index, out: Strided, a: Strided, b: Strided
) -> None:
    start = index * width
    count = smaller(b.shape[1] - start, width)
    packed_gemm(code, band(out, 1, start, count), a, band(b, 1, start, count))


def _stream(frame: FunctionContext, out: Pointer, vector: Strided, matrix: Strided) -> None:
    """`out[j] = sum(vector[i] * matrix[i, j])`"""
    (depth, width), dtype = matrix.shape, out.dtype
    cost = element_count(matrix.shape) * costs.VECTOR_PRODUCT
    if is_known(matrix.strides[0], 1):
        height = divided_up(width, _BANDS)
        operands = height, out, vector, matrix
        frame.parallel_for(divided_up(width, height), _dot_columns, operands, cost=cost)
        return
    height = divided_up(depth, _BANDS)
    bands, stride = divided_up(depth, height), rounded_up(width, 16)
    room = frame.temporary(bands * stride * dtype.itemsize).view(dtype)
    partials = Strided(room, (bands, width), (stride, 1))
    frame.parallel_for(bands, _add_rows, (height, partials, vector, matrix), cost=cost)
    total = Strided(out, (1, width), (0, 1))
    emit_reduce(
        frame.code, total, [partials], unchanged, (0, 1), unchanged, SUM, [0], partials.shape
    )


def _dot_columns(
    code: Code,
    index: Reg,
    _: Pointer,
    height: Index,
    out: Pointer,
    vector: Strided,
    matrix: Strided,
) -> None:
    depth, width = matrix.shape
    row = Strided(vector.data, (1, depth), (0, vector.strides[0]))
    with code.range(index * height, smaller((index + 1) * height, width)) as j:
        column = Strided(matrix.at((0, j)), (depth, 1), (1, 0))
        emit_matmul(code, Strided(out + j, (1, 1), (0, 1)), row, column)


def _add_rows(
    code: Code,
    index: Reg,
    _: Pointer,
    height: Index,
    partials: Strided,
    vector: Strided,
    matrix: Strided,
) -> None:
    depth, width = matrix.shape
    total = Strided(partials.at((index, 0)), (width,), (1,))
    emit_map(code, total, [code.constant(0, total.data.dtype)], unchanged, [0], unchanged)
    with code.range(index * height, smaller((index + 1) * height, depth)) as i:
        row = Strided(matrix.at((i, 0)), (width,), matrix.strides[1:])
        emit_map(code, total, [vector.at([i]).load(), row, total], _add_product, [0], _add_product)


def _add_product(terms: list[Reg]) -> Reg:
    return terms[0].code.intrinsic("fmuladd", *terms)
