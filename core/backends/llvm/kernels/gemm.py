"""Products of two float matrices, a block of the result at a time held in registers.

`direct_gemm` is compiled for one shape and reads the operands where they are. `packed_gemm` takes
any sizes and strides, so a module needs one copy of it for each dtype. It copies blocks of the
operands into the order in which its inner loop reads them. Weights that are larger than the cache
come in runs too short for the hardware to prefetch, so the copies ask for what is next themselves.
"""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.types import DType
from recursive.core.backends.llvm import jit
from recursive.core.backends.llvm.emit import Code, Index, Local, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import Axis, rounded_up, smaller, strips
from recursive.core.backends.llvm.kernels.functions import call_kernel
from recursive.core.backends.llvm.kernels.microkernel import load, padded, register_lanes, store

DEPTH = 256
"""How many products are added up in one run. It bounds both rounding error and cache use."""
UNROLLED = 8
"""Products with no size above this have no loop over the shared axis."""
PACKED_BYTES = 128 * 1024
"""Stack space for a block of the right operand, which should stay in the second-level cache."""
ROWS_AHEAD = 16
_SQUARE = 8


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
            total.set(code.muladd((row + offset).load(), right, total.get()))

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
    call_kernel(code, _emit_direct, (out, a, b), name="matmul", fresh=out.data)


def _emit_direct(code: Code, out: Strided, a: Strided, b: Strided) -> None:
    (m, k), n, dtype = a.shape, b.shape[1], out.data.dtype
    height, width = _block_shape(dtype)
    if isinstance(m, int):  # a lower block that divides the rows saves a copy of the loop
        height = next((rows for rows in (height, 5, 4) if m % rows == 0 and m <= 128), height)
    down, across = Axis(m, (a.strides[0], 0, out.strides[0])), Axis(n, (0, b.strides[1], 1))
    for start, rows in strips(code, down, height, [a.data, b.data, out.data]):
        for (left, right, to), columns in strips(code, across, width, start):
            assert isinstance(left, Pointer) and isinstance(right, Pointer)
            assert isinstance(rows.size, int) and isinstance(columns.size, int)
            zero = code.constant(-0.0, dtype, padded(columns.size))
            totals = [Local(zero) for _ in range(rows.size)]
            with code.range(0, k, DEPTH) as done:
                lines = [left + i * a.strides[0] + done * a.strides[1] for i in range(rows.size)]
                shape = smaller(k - done, DEPTH), columns.size
                panel = Strided(right + done * b.strides[0], shape, b.strides)
                sums = _multiply_block(code, lines, a.strides[1], panel, is_tiny(m, k, n))
                for total, part in zip(totals, sums, strict=True):
                    total.set(total.get() + part)
            for i, total in enumerate(totals):
                store(to + i * out.strides[0], [(columns.size, 1)], total.get())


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
            code.give()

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
                lines = _pack_rows(code, Strided(corner, (rows, depth), (a_down, a_across)), height)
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
    is_wide = code.index(columns).eq(width)
    is_whole = is_wide & code.index(rows).eq(len(sums))
    with code.builder.if_else(is_whole.ir, likely=True) as (whole, ragged):
        with whole:
            for known, row in enumerate(sums):
                store_or_add(block.at((known, 0)), row, accumulate)
        with ragged:
            spilled = spill(sums)
            with code.range(0, rows) as i:
                with code.when(is_wide):
                    store_or_add(block.at((i, 0)), (spilled + i * width).load(width), accumulate)
                with code.range(0, is_wide.select(0, code.index(columns))) as j:
                    store_or_add(block.at((i, j)), (spilled + (i * width + j)).load(), accumulate)


def spill(vectors: Sequence[Reg]) -> Pointer:
    """Going through memory keeps the loops over them rolled."""
    code, lanes = vectors[0].code, vectors[0].lanes
    spilled = code.stack(vectors[0].dtype, len(vectors) * lanes)
    for position, vector in enumerate(vectors):
        (spilled + position * lanes).store(vector)
    return spilled


def store_or_add(target: Pointer, part: Reg, is_later: Reg) -> None:
    total = Local(part)
    with part.code.when(is_later):
        total.set(part + target.load(part.lanes))
    target.store(total.get())


def pack_panels(code: Code, panels: Pointer, b: Strided, width: int) -> None:
    """Copy `b` as contiguous panels of `width` columns, padding the last."""
    (depth, columns), (down, across) = map(code.index, b.shape), map(code.index, b.strides)
    whole, side = columns & -width, min(_SQUARE, width // 2)
    by_rows, by_columns = across.eq(1), across.ne(1) & down.eq(1)

    def target(i: Index, j: Index) -> Pointer:
        return panels + ((j & -width) * depth + i * width + (j & (width - 1)))

    with code.when(by_rows), code.range(0, depth) as i, code.range(0, whole, width) as j:
        b.at((i + ROWS_AHEAD, j)).prefetch()
        target(i, j).store(b.at((i, j)).load(width))
    squares = by_columns.select(depth & -side, 0)
    with code.range(0, rounded_up(columns, width), side) as j, code.range(0, squares, side) as i:
        lines = [b.data + i + smaller(j + line, columns - 1) * across for line in range(side)]
        for line in lines:
            (line + across * ROWS_AHEAD).prefetch()
        for row, elements in enumerate(_transposed([line.load(side) for line in lines])):
            (target(i, j) + row * width).store(elements)

    with code.range(squares, depth) as i:  # what is left, one element at a time
        with code.when(whole < columns):
            target(i, whole).store(code.constant(0, panels.dtype, width))
        with code.range(by_rows.select(whole, 0), columns) as j:
            target(i, j).store(b.at((i, j)).load())


def _transposed(rows: list[Reg]) -> list[Reg]:
    """Each round swaps one bit of the row's number with that bit of the lane's."""
    size = len(rows)
    for bit in (1 << power for power in range(size.bit_length() - 1)):
        low = [size + (lane ^ bit) if lane & bit else lane for lane in range(size)]
        high = [size + lane if lane & bit else lane ^ bit for lane in range(size)]
        rows = [
            rows[i & ~bit].shuffle(high if i & bit else low, rows[i | bit]) for i in range(size)
        ]
    return rows


def _pack_rows(code: Code, a: Strided, height: int) -> list[Pointer]:
    """`height` contiguous rows: those of `a`, copied if need be, and then its last again."""
    rows, depth = a.shape
    first, stride = Local(a.data), Local(code.index(a.strides[0]))
    with code.when(code.index(a.strides[1]).ne(1)):
        copy = code.stack(a.data.dtype, height * DEPTH)
        with code.range(0, depth) as j, code.range(0, rows) as i:
            (copy + (i * DEPTH + j)).store(a.at((i, j)).load())
        first.set(copy)
        stride.set(code.index(DEPTH))
    return [first.get() + smaller(rows - 1, i) * stride.get() for i in range(height)]
