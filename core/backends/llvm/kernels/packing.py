"""Copy blocks of a matrix product's operands into the order in which its inner loop reads them.

Weights that are larger than the cache arrive here from memory, in runs too short for the hardware
to prefetch, so the copies ask for what comes next themselves.
"""

from __future__ import annotations

from recursive.core.backends.llvm.emit import Code, Index, Local, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import rounded_up, smaller

ROWS_AHEAD = 16
_SQUARE = 8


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


def pack_rows(code: Code, a: Strided, height: int, most_depth: int) -> list[Pointer]:
    """`height` contiguous rows: those of `a`, copied if need be, and then its last again."""
    rows, depth = a.shape
    first, stride = Local(a.data), Local(code.index(a.strides[0]))
    with code.when(code.index(a.strides[1]).ne(1)):
        copy = code.stack(a.data.dtype, height * most_depth)
        with code.range(0, depth) as j, code.range(0, rows) as i:
            (copy + (i * most_depth + j)).store(a.at((i, j)).load())
        first.set(copy)
        stride.set(code.index(most_depth))
    return [first.get() + smaller(rows - 1, i) * stride.get() for i in range(height)]
