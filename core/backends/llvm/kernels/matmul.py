"""Matrix products: pick the kernel that suits the dtype, sizes and strides.

None calls BLAS, which measures no faster, and whose threads would compete with ours.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from recursive.core.backends.llvm.emit import Code, Index, Pointer, Reg, Strided, is_known
from recursive.core.backends.llvm.kernels.axes import Axis, axes_of, merged, nest
from recursive.core.backends.llvm.kernels.dots import dot_gemm, suits_dots
from recursive.core.backends.llvm.kernels.gemm import direct_gemm, is_tiny, packed_gemm
from recursive.core.backends.llvm.kernels.reduce import emit_reduce
from recursive.core.ops.reductions import SUM

CACHED_BYTES = 64 * 1024
"""A right operand that spans no more than this gains nothing from packing."""
FEW_ROWS, NEAR_BYTES = 12, 512 * 1024
"""Nor does one that so few rows are multiplied by, unless it is too large for the next cache."""


def emit_matmul(code: Code, out: Strided, a: Strided, b: Strided, is_packed: bool = False) -> None:
    """`out[..., m, n] = a[..., m, k] @ b[..., k, n]`, all of one dtype and rank.

    Batch axes are already broadcast. `out` is fresh, and its last axis is contiguous.
    `is_packed` says that `b` is one matrix in panels.
    """
    (m, k), n = a.shape[-2:], b.shape[-1]
    if any(is_known(size, 0) for size in out.shape):
        return
    if not is_packed and (out.data.dtype.kind != "f" or is_known(n, 1) or is_known(k, 0)):
        _as_reduction(code, out, a, b)
        return

    # Where `b` is the same for a whole batch, the batch may be just more rows.
    rows = Axis(m, (out.strides[-2], a.strides[-2], 0))
    batch = merged([*axes_of(out.shape[:-2], [out, a, b]), rows])
    if not is_packed and not (batch and is_known(batch[-1].strides[2], 0)):
        _as_reduction(code, out, a, b)
        return
    rows = batch.pop() if batch else rows
    multiply = partial(packed_gemm, is_packed=True) if is_packed else _multiply_matrices
    for to, left, right in nest(code, batch, [out.data, a.data, b.data]):
        assert isinstance(to, Pointer) and isinstance(left, Pointer) and isinstance(right, Pointer)
        multiply(
            code,
            Strided(to, (rows.size, n), (rows.strides[0], 1)),
            Strided(left, (rows.size, k), (rows.strides[1], a.strides[-1])),
            Strided(right, (k, n), b.strides[-2:]),
        )


def _as_reduction(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    """Sum over the last axis of the space `[..., m, n, k]`."""
    shape = (*out.shape, a.shape[-1])
    operands = [
        Strided(a.data, shape, (*a.strides[:-1], 0, a.strides[-1])),
        Strided(b.data, shape, (*b.strides[:-2], 0, b.strides[-1], b.strides[-2])),
    ]
    *outer, n, k = range(len(shape))
    order = [*outer, k, n]  # lacking strides, expect `b` in C order
    body = None if out.data.dtype.kind == "f" else _multiply
    sums = Strided(out.data, (*out.shape, 1), (*out.strides, 0))
    emit_reduce(code, sums, operands, body, order, _multiply, SUM, [k], shape)


def _multiply(factors: list[Reg]) -> Reg:
    return factors[0] * factors[1]


def _multiply_matrices(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    (m, k), n = a.shape, b.shape[1]
    if _needs_no_packing(m, b):
        direct_gemm(code, out, a, b)
        return

    if suits_dots(a, b):
        dot_gemm(code, out, a, b)
        return

    # An unknown size may turn out to be 1, and packing a matrix for one vector is wasted work.
    vectors: list[tuple[Reg, Strided, Strided, Strided]] = []
    if isinstance(m, Reg) and _has_unit_stride(b):
        vectors.append((m.eq(1), replace(out, shape=(1, n)), replace(a, shape=(1, k)), b))
    if isinstance(n, Reg) and _has_unit_stride(a):
        vectors.append((n.eq(1), replace(out, shape=(m, 1)), a, replace(b, shape=(k, 1))))
    with ExitStack() as chain:  # if, elif, else
        for condition, *matrices in vectors:
            then, otherwise = chain.enter_context(code.builder.if_else(condition.ir))
            with then:
                _as_reduction(code, *matrices)
            chain.enter_context(otherwise)
        packed_gemm(code, out, a, b)


def _has_unit_stride(matrix: Strided) -> bool:
    return any(is_known(stride, 1) for stride in matrix.strides)


def _needs_no_packing(m: Index, b: Strided) -> bool:
    (k, n), (down, across) = b.shape, b.strides
    if not isinstance(k, int) or not isinstance(n, int):
        return False
    if is_tiny(k, n):
        return True
    limit = NEAR_BYTES if isinstance(m, int) and m <= FEW_ROWS else CACHED_BYTES
    is_near = isinstance(down, int) and abs(down) * k * b.data.dtype.itemsize <= limit
    return is_known(across, 1) and is_near
