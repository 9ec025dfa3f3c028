"""Products of a few long rows with long, contiguous columns, as in the gradient of a convolution.

Vectors run along the shared axis, so neither operand is packed, and no lane is padding.
"""

from __future__ import annotations

from recursive.core.backends.llvm import jit
from recursive.core.backends.llvm.emit import BOOL, Code, Local, Pointer, Reg, Strided, is_known
from recursive.core.backends.llvm.kernels.axes import smaller
from recursive.core.backends.llvm.kernels.functions import call_kernel
from recursive.core.backends.llvm.kernels.gemm import spill, store_or_add
from recursive.core.backends.llvm.kernels.microkernel import register_lanes

SHORTEST, MOST_ROWS = 1024, 64
"""Adding up the lanes takes too long for shorter rows, and more rows repay packing."""
_STEPS = 128
"""How many products each lane adds up in one run. It bounds both rounding error and cache use."""
_HEIGHT = 4


def suits_dots(a: Strided, b: Strided) -> bool:
    (m, k), is_along = a.shape, is_known(a.strides[1], 1) and is_known(b.strides[0], 1)
    return (
        is_along and isinstance(m, int) and isinstance(k, int) and m <= MOST_ROWS and k >= SHORTEST
    )


def dot_gemm(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    call_kernel(code, _emit, (out, a, b), name="dots", fresh=out.data)


def _emit(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    (m, k), n, lanes = a.shape, b.shape[1], register_lanes(out.data.dtype)
    assert isinstance(k, int)
    width, whole = 4 if jit.target().vector_registers >= 32 else 3, k - k % lanes
    with (
        code.range(0, whole, _STEPS * lanes) as done,
        code.range(0, n, width) as left,
        code.range(0, m, _HEIGHT) as top,
    ):
        rows = [a.at((smaller(top + i, m - 1), 0)) for i in range(_HEIGHT)]
        columns = [b.at((0, smaller(left + j, n - 1))) for j in range(width)]
        is_first = code.index(done).eq(0)
        sums = [Local(_tail(row, column, k, is_first)) for row in rows for column in columns]
        with code.range(done, smaller(done + _STEPS * lanes, whole), lanes) as step:
            rights, totals = [(column + step).load(lanes) for column in columns], iter(sums)
            for factor in ((row + step).load(lanes) for row in rows):
                for right, total in zip(rights, totals, strict=False):
                    total.set(code.muladd(factor, right, total.get()))
        shape = smaller(m - top, _HEIGHT), smaller(n - left, width)
        block = Strided(out.at((top, left)), shape, out.strides)
        _write(code, block, [total.get() for total in sums], width, is_first)


def _tail(row: Pointer, column: Pointer, length: int, is_wanted: Reg) -> Reg:
    """The products past the last whole vector, from one that ends where the row does."""
    code, lanes = row.code, register_lanes(row.dtype)
    nothing = code.constant(-0.0, row.dtype, lanes)
    if not length % lanes:
        return nothing
    is_new = code.vector([lane >= lanes - length % lanes for lane in range(lanes)], BOOL)
    products = (row + (length - lanes)).load(lanes) * (column + (length - lanes)).load(lanes)
    return (is_new & is_wanted).select(products, nothing)


def _write(code: Code, block: Strided, sums: list[Reg], width: int, is_first: Reg) -> None:
    lanes, spilled = sums[0].lanes, spill(sums)
    with code.range(0, block.shape[0]) as i, code.range(0, block.shape[1]) as j:
        total, target = (spilled + (i * width + j) * lanes).load(lanes), block.at((i, j))
        while half := total.lanes // 2:
            total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
        store_or_add(target, total, ~is_first)
