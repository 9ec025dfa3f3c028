"""Sorts, for which a plan would call NumPy. A heapsort needs no memory."""

from __future__ import annotations

from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import Code, Local, Pointer, Reg
from recursive.core.backends.llvm.kernels.functions import call_kernel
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
