"""Store into an array from shifted views of itself, with no temporary of its size.

    u[1:-1] += u[:-2] + u[2:]

The rows are cut into bands so tall that a band reads only itself and its neighbours. Each is
computed into a buffer, and written back once the next has been computed. A thread takes a group of
bands, and leaves the first and the last, which other groups read, until all are done. Where the
operands are not simply shifted, one band has all the rows.
"""

from __future__ import annotations

from typing import Any

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array
from recursive.core.analysis import costs
from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm import ndarrays
from recursive.core.backends.llvm.arrays.array_rules import band, spliced
from recursive.core.backends.llvm.arrays.jobs import fill_map, loop_order
from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import Code, Index, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels import emit_map
from recursive.core.backends.llvm.kernels.axes import divided_up, larger, rounded_up, smaller
from recursive.core.backends.llvm.kernels.bodies import unchanged
from recursive.core.backends.llvm.values import element_count, known_strides
from recursive.core.ir import Node

BAND_BYTES = 4096
BANDS_IN_GROUP, _MOST_GROUPS = 48, 32


def lower(frame: FunctionContext, node: Node, out: Strided, operands: list[Strided | Reg]) -> None:
    code, type = frame.code, array_type(node.inputs[0])
    axis, itemsize = type.layout.order[0], type.dtype.itemsize
    length = code.index(out.shape[axis])
    row_bytes = element_count(band(out, axis, 0, 1).shape) * itemsize
    height = larger(BAND_BYTES // larger(row_bytes, 1), 1)
    for operand in operands:
        if isinstance(operand, Strided):
            height = larger(height, _reach(out, operand, axis))
    height = smaller(height, larger(length, 1))
    bands = divided_up(length, height)
    groups = smaller(larger(bands // BANDS_IN_GROUP, 1), _MOST_GROUPS)
    size = rounded_up(row_bytes * height + 64, 64)
    edges = frame.temporary(smaller(2 * groups, bands) * size)
    captured = height, bands, groups, size, edges, out, operands

    def compute(code: Code, group: Reg, scratch: Pointer, *captured: Any) -> None:
        _BandGroup(code, node, type, group, *captured).compute(scratch)

    total = element_count(out.shape) * int(costs.weight(node))
    scratch_bytes = (bands > 2).select(code.index(size) * 2, 0)
    frame.parallel_for(groups, compute, captured, scratch_bytes=scratch_bytes, cost=total)
    with code.range(0, groups) as group:
        _BandGroup(code, node, type, group, *captured).write_edges()


def _reach(out: Strided, operand: Strided, axis: int) -> Reg:
    """How many rows away the elements that a row reads may lie, at most."""
    code, stride = out.data.code, out.strides[axis]
    step = code.index(stride * out.data.dtype.itemsize)
    (low, high), (start, stop) = (ndarrays.extent(band(x, axis, 0, 1)) for x in (operand, out))
    # Row r reads from `low + r * step`, and row s is written from `start + s * step`.
    distance = larger(high.address - start.address, stop.address - low.address)
    is_shifted = (step > 0) & step.eq(operand.strides[axis] * operand.data.dtype.itemsize)
    rows = is_shifted.select((distance - 1) // larger(step, 1), out.shape[axis])
    return ndarrays.may_overlap(operand, out).select(rows, 0)


class _BandGroup:
    def __init__(
        self,
        code: Code,
        node: Node,
        type: Array,
        number: Index,
        height: Index,
        bands: Reg,
        groups: Index,
        size: Index,
        edges: Pointer,
        out: Strided,
        operands: list[Strided | Reg],
    ) -> None:
        self._code, self._node, self._out, self._operands = code, node, out, operands
        self._order, self._axis = loop_order(type), type.layout.order[0]
        self._dense = Array(type.dtype, type.shape, Layout.dense(type.shape, self._order))
        self._height, self._size, self._edges = height, size, edges + number * 2 * size
        self._first, self._stop = bands * number // groups, bands * (number + 1) // groups

    def _parts(
        self, position: Index, buffer: Pointer
    ) -> tuple[Strided, Strided, list[Strided | Reg]]:
        """The band in `buffer`, and then in the target and each operand."""
        axis, start = self._axis, position * self._height
        count = smaller(self._out.shape[axis] - start, self._height)
        shape = spliced(self._out.shape, axis, axis + 1, count)
        parts = [band(x, axis, start, count) for x in self._operands]
        target = band(self._out, axis, start, count)
        data = buffer + ((target.data.address - buffer.address) & 63)  # aligned as the target is
        staged = Strided(data.view(self._dense.dtype), shape, known_strides(self._dense, shape))
        return staged, target, parts

    def _write(self, position: Index, buffer: Pointer) -> None:
        staged, target, _ = self._parts(position, buffer)
        emit_map(self._code, target, [staged], unchanged, self._order, unchanged, is_disjoint=True)

    def compute(self, scratch: Pointer) -> None:
        code, first, last = self._code, self._first, self._stop - 1
        with code.range(first, self._stop) as index:
            position = code.index(index)
            buffer = position.eq(last).choose(self._edges + self._size, self._ring(scratch, index))
            buffer = position.eq(first).choose(self._edges, buffer)
            staged, _, operands = self._parts(position, buffer)
            fill_map(code, self._node, staged, operands)
            with code.when(position - 1 > first):
                self._write(position - 1, self._ring(scratch, position - 1))

    def _ring(self, scratch: Pointer, position: Index) -> Pointer:
        return scratch + (position & 1) * self._size

    def write_edges(self) -> None:
        code = self._code
        with code.range(0, smaller(self._stop - self._first, 2)) as edge:
            position = code.index(edge).eq(0).select(self._first, self._stop - 1)
            self._write(position, self._edges + edge * self._size)
