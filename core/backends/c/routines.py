"""Sorts and factorisations, for which a plan would call NumPy and LAPACK. None needs memory."""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import BOOL, F64, Code, Index, Local, Pointer, Reg
from recursive.core.backends.llvm.kernels.functions import call_kernel
from recursive.core.backends.llvm.values import Held, flag
from recursive.core.ir import Node


def sort(frame: FunctionContext, node: Node) -> None:
    """Positions come as from a stable sort."""
    *positions, vector = map(frame.array, node.inputs)
    arguments = frame.code.index(vector.shape[0]), vector.data, *(p.data for p in positions)
    call_kernel(frame.code, _heapsort, arguments, name="sort")


def _is_before(a: Reg, b: Reg) -> Reg:
    """NaNs go last."""
    return (a < b) | (b.ne(b) & a.eq(a))


def _heapsort(code: Code, length: Reg, keys: Pointer, positions: Pointer | None = None) -> None:
    heap = positions or keys

    def precedes(a: Reg, b: Reg) -> Reg:
        if not positions:
            return _is_before(a, b)
        x, y = (keys + a).load(), (keys + b).load()
        return _is_before(x, y) | (~_is_before(y, x) & (a < b))

    if positions:
        with code.range(0, length) as i:
            (positions + i).store(code.index(i))
    # The first turns build the heap, and each later one takes its top off.
    half = length >> 1
    with code.range(0, half + length - 1) as turn:
        is_building = half > turn
        size = is_building.select(length, half + length - 1 - turn)
        hole = Local(is_building.select(half - 1 - turn, 0))
        source = heap + is_building.select(hole.get(), size)
        item = source.load()
        source.store((heap + hole.get()).load())
        with code.loop() as leave_if:
            leave_if((left := hole.get() * 2 + 1) >= size)
            right = (left + 1 < size).select(left + 1, left)
            child = precedes((heap + left).load(), (heap + right).load()).select(right, left)
            leave_if(~precedes(item, larger := (heap + child).load()))
            (heap + hole.get()).store(larger)
            hole.set(child)
        (heap + hole.get()).store(item)


def factorise(frame: FunctionContext, node: Node) -> Held:
    """The block is as `ops.routines.LAPACK` describes it."""
    code, block, task = frame.code, frame.array(node.inputs[0]), node.attrs["task"]
    succeeded = code.stack(BOOL, 1)
    succeeded.store(flag(code, True))
    call_kernel(code, TASKS[task], (block.data, *block.shape, succeeded), name=task)
    return succeeded.load()


def _subtract(
    code: Code, target: Pointer, source: Pointer, factor: Reg, rows: tuple[Index, Index]
) -> None:
    with code.range(*rows) as i:
        (target + i).store((target + i).load() - factor * (source + i).load())


def _scale(code: Code, column: Pointer, divisor: Reg, rows: tuple[Index, Index]) -> None:
    with code.range(*rows) as i:
        (column + i).store((column + i).load() / divisor)


def _solve(code: Code, a: Pointer, n: Index, columns: Index, succeeded: Pointer) -> None:
    """Elimination with partial pivoting."""
    sign, width = Local(code.constant(1, F64)), columns - 1
    with code.range(0, n) as k:
        column, best = a + k * n, Local(code.index(k))
        with code.range(k + 1, n) as i:
            size, largest = (code.intrinsic("fabs", (column + j).load()) for j in (i, best.get()))
            best.set((size > largest).select(code.index(i), best.get()))
        sign.set(best.get().eq(k).select(sign.get(), -sign.get()))
        with code.range(0, width) as j:
            upper, lower = a + (j * n + k), a + (j * n + best.get())
            displaced = upper.load()
            upper.store(lower.load())
            lower.store(displaced)
        pivot = (column + k).load()
        succeeded.store(succeeded.load() & pivot.ne(0))
        _scale(code, column, pivot, (k + 1, n))
        with code.range(k + 1, width) as j:
            _subtract(code, a + j * n, column, (a + (j * n + k)).load(), (k + 1, n))
    with code.range(n, width) as j, code.range(0, n) as turn:
        side, k = a + j * n, n - 1 - turn
        (side + k).store(unknown := (side + k).load() / (a + (k * n + k)).load())
        _subtract(code, side, a + k * n, unknown, (0, k))
    (a + width * n).store(sign.get())


def _cholesky(code: Code, a: Pointer, n: Index, columns: Index, succeeded: Pointer) -> None:
    with code.range(0, n) as k:
        column = a + k * n
        succeeded.store(succeeded.load() & ((square := (column + k).load()) > 0))
        (column + k).store(root := code.intrinsic("sqrt", square))
        _scale(code, column, root, (k + 1, n))
        with code.range(k + 1, n) as j:
            _subtract(code, a + j * n, column, (column + j).load(), (j, n))


TASKS: dict[str, Callable[..., None]] = {"solve": _solve, "cholesky": _cholesky}
"""Not eigenvectors, whose signs only LAPACK itself can match."""
