"""Products of two float matrices, a block of the result at a time held in registers.

`direct_gemm` is compiled for one shape and reads the operands where they are. `packed_gemm` takes
any sizes and strides, so a module needs one copy of it for each dtype.
"""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.types import DType
from recursive.core.backends.llvm import jit
from recursive.core.backends.llvm.emit import Code, Index, Local, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import Axis, smaller, strips
from recursive.core.backends.llvm.kernels.microkernel import load, padded, register_lanes, store
from recursive.core.backends.llvm.kernels.outline import call_kernel
from recursive.core.backends.llvm.kernels.packing import pack_panels, pack_rows

DEPTH = 256
"""How many products are added up in one run. It bounds both rounding error and cache use."""
UNROLLED = 8
"""Products with no size above this have no loop over the shared axis."""
PACKED_BYTES = 128 * 1024
"""Stack space for a block of the right operand, which should stay in the second-level cache."""


def panel_width(dtype: DType) -> int:
    return 2 * register_lanes(dtype)


def _block_shape(dtype: DType) -> tuple[int, int]:
    """Rows of two registers each, leaving a few registers for the operands."""
    return 6 if jit.target().vector_registers < 32 else 8, panel_width(dtype)


def _multiply_block(
    code: Code, rows: Sequence[Pointer], row_step: Index, b: Strided, unroll: bool = False
) -> list[Reg]:
    """Each of `rows` times `b`, whose width is known and small."""
    depth, width = b.shape
    assert isinstance(width, int)
    sums = [Local(code.constant(0, b.data.dtype, padded(width))) for _ in rows]

    def add_products(i: Index) -> None:
        right, offset = load(b.data + i * b.strides[0], [(width, b.strides[1])]), i * row_step
        for row, total in zip(rows, sums, strict=True):
            total.set(code.intrinsic("fmuladd", (row + offset).load(), right, total.get()))

    if unroll and isinstance(depth, int):
        for known in range(depth):
            add_products(known)
    else:
        with code.range(0, depth) as i:
            add_products(i)
    return [total.get() for total in sums]


def is_tiny(*sizes: Index) -> bool:
    return all(isinstance(size, int) and size <= UNROLLED for size in sizes)


def direct_gemm(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    """The sizes of `b` must be known."""
    arguments = (a.data, b.data, out.data), (*a.shape, b.shape[1]), a.strides, b.strides
    call_kernel(code, _emit_direct, (*arguments, out.strides[0]), name="matmul", fresh=out.data)


def _emit_direct(
    code: Code,
    places: Sequence[Pointer],
    sizes: tuple[Index, int, int],
    a_strides: tuple[Index, Index],
    b_strides: tuple[Index, Index],
    out_stride: Index,
) -> None:
    m, k, n = sizes
    height, width = _block_shape(places[0].dtype)
    if isinstance(m, int):  # a lower block that divides the rows saves a copy of the loop
        height = next((rows for rows in (height, 5, 4) if m % rows == 0 and m <= 128), height)
    down, across = Axis(m, (a_strides[0], 0, out_stride)), Axis(n, (0, b_strides[1], 1))
    for start, rows in strips(code, down, height, places):
        for (a, b, out), columns in strips(code, across, width, start):
            assert isinstance(a, Pointer) and isinstance(b, Pointer)
            assert isinstance(rows.size, int) and isinstance(columns.size, int)
            zero = code.constant(-0.0, a.dtype, padded(columns.size))
            totals = [Local(zero) for _ in range(rows.size)]
            with code.range(0, k, DEPTH) as done:
                lines = [a + i * a_strides[0] + done * a_strides[1] for i in range(rows.size)]
                shape = smaller(k - done, DEPTH), columns.size
                panel = Strided(b + done * b_strides[0], shape, b_strides)
                sums = _multiply_block(code, lines, a_strides[1], panel, is_tiny(*sizes))
                for total, part in zip(totals, sums, strict=True):
                    total.set(total.get() + part)
            for i, total in enumerate(totals):
                store(out + i * out_stride, [(columns.size, 1)], total.get())


def packed_gemm(code: Code, out: Strided, a: Strided, b: Strided, is_packed: bool = False) -> None:
    """`is_packed` says that `b` is in panels already, each as deep as the matrix."""
    # Wrapping each number anew keeps equal ones apart, so that all calls share one function.
    numbers = *a.shape, b.shape[1], *a.strides, *b.strides, out.strides[0]
    distinct = [code.index(0) + code.index(number) for number in numbers]
    pointers = [matrix.data + code.index(0) for matrix in (out, a, b)]
    call_kernel(
        code, _emit_packed, (is_packed, *pointers, *distinct), name="gemm", fresh=pointers[0]
    )


def _emit_packed(
    code: Code, is_packed: bool, out: Pointer, a: Pointer, b: Pointer, *numbers: Reg
) -> None:
    m, k, n, a_down, a_across, b_down, b_across, out_down = numbers
    height, width = _block_shape(out.dtype)
    span = PACKED_BYTES // out.dtype.itemsize // DEPTH
    room = code.stack(out.dtype, 0 if is_packed else DEPTH * span)
    if is_packed:
        with code.when(m.eq(1)):
            _multiply_row(code, out, a, a_across, Strided(b, (k, n), (b_down, b_across)))
            code.builder.ret_void()

    # With nothing to add up, one empty run still writes the zeros.
    with code.range(0, code.intrinsic("smax", k, 1), DEPTH) as done:
        depth = smaller(k - done, DEPTH)
        with code.range(0, n, span) as left:
            columns = smaller(n - left, span)
            corner = b + done * b_down + left * b_across
            panels, step = (corner, b_across) if is_packed else (room, depth)
            if not is_packed:
                source = Strided(corner, (depth, columns), (b_down, b_across))
                pack_panels(code, room, source, width)
            with code.range(0, m, height) as top:
                rows = smaller(m - top, height)
                corner = a + top * a_down + done * a_across
                lines = pack_rows(
                    code, Strided(corner, (rows, depth), (a_down, a_across)), height, DEPTH
                )
                with code.range(0, columns, width) as column:
                    panel = Strided(panels + column * step, (depth, width), (width, 1))
                    sums = _multiply_block(code, lines, 1, panel)
                    shape = rows, smaller(columns - column, width)
                    block = Strided(out + top * out_down + (left + column), shape, (out_down, 1))
                    _write_block(code, block, sums, accumulate=code.index(done) > 0)


def _multiply_row(code: Code, out: Pointer, row: Pointer, step: Index, panels: Strided) -> None:
    """One row reads each panel from end to end, as memory likes best."""
    (k, n), width = panels.shape, panel_width(out.dtype)
    with code.range(0, n, width) as column, code.range(0, k, DEPTH) as done:
        panel = Strided(panels.at((done, column)), (smaller(k - done, DEPTH), width), (width, 1))
        sums = _multiply_block(code, [row + done * step], step, panel)
        block = Strided(out + column, (1, smaller(n - column, width)), (0, 1))
        _write_block(code, block, sums, accumulate=code.index(done) > 0)


def _write_block(code: Code, block: Strided, sums: Sequence[Reg], accumulate: Reg) -> None:
    """Write as much of `sums` as `block` has room for."""
    (rows, columns), width = block.shape, sums[0].lanes

    def write(i: Index, j: Index, part: Reg) -> None:
        target, value = block.at((i, j)), Local(part)
        with code.when(accumulate):
            value.set(part + target.load(part.lanes))
        target.store(value.get())

    is_wide = code.index(columns).eq(width)
    with code.builder.if_else((is_wide & code.index(rows).eq(len(sums))).ir, True) as (
        whole,
        ragged,
    ):
        with whole:
            for known, row in enumerate(sums):
                write(known, 0, row)
        with ragged:  # going through memory keeps the loops rolled
            spilled = code.stack(block.data.dtype, len(sums) * width)
            for known, row in enumerate(sums):
                (spilled + known * width).store(row)
            with code.range(0, rows) as i:
                with code.when(is_wide):
                    write(i, 0, (spilled + i * width).load(width))
                with code.range(0, is_wide.select(0, code.index(columns))) as j:
                    write(i, j, (spilled + (i * width + j)).load())
