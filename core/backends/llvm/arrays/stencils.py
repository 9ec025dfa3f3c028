"""Store into an array from shifted views of itself, with no temporary of its size.

    u[1:-1] += u[:-2] + u[2:]

The rows are cut into bands so tall that a band reads only itself and its neighbours. Each is
computed into a buffer, and written back once the next has been computed. A thread takes a group of
bands, and leaves the first and the last, which other groups read, until all are done. Where the
operands are not simply shifted, one band has all the rows.
"""

from __future__ import annotations

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array
from recursive.core.analysis import costs
from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm import ndarrays
from recursive.core.backends.llvm.arrays.array_rules import band, nth_band
from recursive.core.backends.llvm.arrays.jobs import fill_map
from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import Index, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels import emit_map
from recursive.core.backends.llvm.kernels.axes import divided_up, larger, rounded_up, smaller
from recursive.core.backends.llvm.kernels.bodies import unchanged
from recursive.core.backends.llvm.values import element_count, known_strides
from recursive.core.ir import Node

BAND_BYTES = 4096
BANDS_IN_GROUP, _MOST_GROUPS = 48, 32


def lower(frame: FunctionContext, node: Node, out: Strided, operands: list[Strided | Reg]) -> None:
    code, stencil = frame.code, _Stencil(frame, node, out, operands)
    cost = element_count(out.shape) * int(costs.weight(node))
    ring = (stencil.bands > 2).select(code.index(stencil.band_bytes) * 2, 0)
    with frame.parallel_for(stencil.groups, scratch_bytes=ring, cost=cost) as (index, scratch):
        stencil.compute(index, scratch)
    with code.range(0, stencil.groups) as group:
        stencil.write_edges(group)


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


class _Stencil:
    """Emits one store that reads shifted views of its own target."""

    def __init__(
        self, frame: FunctionContext, node: Node, out: Strided, operands: list[Strided | Reg]
    ) -> None:
        self._code, self._node, self._out, self._operands = frame.code, node, out, operands
        type = array_type(node.inputs[0])
        self._order, self._axis = type.full_order, (axis := type.layout.order[0])
        self._dense = Array(type.dtype, type.shape, Layout.dense(type.shape, self._order))
        length = frame.code.index(out.shape[axis])
        row_bytes = element_count(band(out, axis, 0, 1).shape) * type.dtype.itemsize
        height = larger(BAND_BYTES // larger(row_bytes, 1), 1)
        for operand in operands:
            if isinstance(operand, Strided):
                height = larger(height, _reach(out, operand, axis))
        self._height = smaller(height, larger(length, 1))
        self.bands = frame.code.index(divided_up(length, self._height))
        self.groups = smaller(larger(self.bands // BANDS_IN_GROUP, 1), _MOST_GROUPS)
        self.band_bytes = rounded_up(row_bytes * self._height + 64, 64)
        self._edges = frame.temporary(smaller(2 * self.groups, self.bands) * self.band_bytes)

    def _group(self, number: Index) -> tuple[Pointer, Reg, Reg]:
        """The buffers of its two edges, its first band, and the one after its last."""
        edges = self._edges + number * 2 * self.band_bytes
        return edges, self.bands * number // self.groups, self.bands * (number + 1) // self.groups

    def _parts(
        self, position: Index, buffer: Pointer
    ) -> tuple[Strided, Strided, list[Strided | Reg]]:
        """The band in `buffer`, and then in the target and each operand."""
        rows = nth_band(position, self._height, self._out.shape[self._axis])
        parts = [band(x, self._axis, *rows) for x in self._operands]
        target = band(self._out, self._axis, *rows)
        data = buffer + ((target.data.address - buffer.address) & 63)  # aligned as the target is
        strides = known_strides(self._dense, target.shape)
        return Strided(data.view(self._dense.dtype), target.shape, strides), target, parts

    def _write(self, position: Index, buffer: Pointer) -> None:
        staged, target, _ = self._parts(position, buffer)
        emit_map(self._code, target, [staged], unchanged, self._order, unchanged, is_disjoint=True)

    def compute(self, group: Index, scratch: Pointer) -> None:
        code, (edges, first, stop) = self._code, self._group(group)

        def ring(position: Index) -> Pointer:
            return scratch + (position & 1) * self.band_bytes

        with code.range(first, stop) as position:
            buffer = (stop - 1).eq(position).choose(edges + self.band_bytes, ring(position))
            staged, _, operands = self._parts(position, first.eq(position).choose(edges, buffer))
            fill_map(code, self._node, staged, operands)
            with code.when(first < position - 1):
                self._write(position - 1, ring(position - 1))

    def write_edges(self, group: Index) -> None:
        code, (edges, first, stop) = self._code, self._group(group)
        with code.range(0, smaller(stop - first, 2)) as edge:
            position = code.index(edge).eq(0).select(first, stop - 1)
            self._write(position, edges + edge * self.band_bytes)
