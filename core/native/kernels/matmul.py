"""Matrix products: pick the kernel that suits the dtype, sizes and strides."""

from __future__ import annotations

from recursive.core.native.emit import Code, Index, Pointer, Reg, Strided, is_known
from recursive.core.native.kernels.axes import Axis, axes_of, merged, nest
from recursive.core.native.kernels.blas import blas_accepts, both, call_blas
from recursive.core.native.kernels.gemm import direct_gemm, is_tiny, packed_gemm
from recursive.core.native.kernels.reduce import emit_reduce
from recursive.core.ops.reductions import SUM

CACHED_BYTES = 64 * 1024
"""A right operand that spans no more than this gains nothing from packing."""
FEW_ROWS = 12
"""Nor does one that so few rows are multiplied by."""
BLAS_PRODUCTS = 1 << 22
"""From this many multiplications, the threads of BLAS outweigh the cost of waking them."""


def emit_matmul(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    """`out[..., m, n] = a[..., m, k] @ b[..., k, n]`, all of one dtype and rank.

    Batch axes are already broadcast. `out` is fresh, and its last axis is contiguous.
    """
    (m, k), n = a.shape[-2:], b.shape[-1]
    if any(is_known(size, 0) for size in out.shape):
        return
    if out.data.dtype.kind != "f" or is_known(n, 1) or is_known(k, 0):
        _as_reduction(code, out, a, b)
        return

    # Where `b` is the same for a whole batch, the batch may be just more rows.
    rows = Axis(m, (out.strides[-2], a.strides[-2], 0))
    batch = merged([*axes_of(out.shape[:-2], [out, a, b]), rows])
    if not batch or not is_known(batch[-1].strides[2], 0):
        _as_reduction(code, out, a, b)
        return
    rows = batch.pop()
    for to, left, right in nest(code, batch, [out.data, a.data, b.data]):
        assert isinstance(to, Pointer) and isinstance(left, Pointer) and isinstance(right, Pointer)
        _multiply_matrices(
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
    # Lacking strides, expect C order: a column is read along `k`, and anything wider along `n`.
    order = [*outer, k, n]
    body = None if out.data.dtype.kind == "f" else _multiply
    sums = Strided(out.data, (*out.shape, 1), (*out.strides, 0))
    emit_reduce(code, sums, operands, body, order, _multiply, SUM, [k], shape)


def _multiply(factors: list[Reg]) -> Reg:
    return factors[0] * factors[1]


def _multiply_matrices(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    (m, k), n = a.shape, b.shape[1]
    generated = direct_gemm if _needs_no_packing(m, b) else packed_gemm
    use_blas = both(m * n * k >= BLAS_PRODUCTS, blas_accepts(a, b))
    if isinstance(use_blas, bool):
        (call_blas if use_blas else generated)(code, out, a, b)
        return
    with code.builder.if_else(use_blas.ir) as (large, small):
        with large:
            call_blas(code, out, a, b)
        with small:
            generated(code, out, a, b)


def _needs_no_packing(m: Index, b: Strided) -> bool:
    (k, n), (down, across) = b.shape, b.strides
    if not isinstance(k, int) or not isinstance(n, int):
        return False
    if is_tiny(k, n):
        return True
    is_cached = isinstance(down, int) and abs(down) * k * b.data.dtype.itemsize <= CACHED_BYTES
    return is_known(across, 1) and (is_cached or (isinstance(m, int) and m <= FEW_ROWS))
