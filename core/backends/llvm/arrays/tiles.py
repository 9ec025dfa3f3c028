"""Lower `tiles`: measure one row, choose how many make a tile, and emit the block as a task."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from recursive.core.analysis import costs
from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm.arrays import array_rules
from recursive.core.backends.llvm.arrays.array_rules import band, nth_band
from recursive.core.backends.llvm.arrays.jobs import JOBS, Job
from recursive.core.backends.llvm.contexts import BlockContext, FunctionContext
from recursive.core.backends.llvm.emit import Code, Index, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import divided_up, larger, rounded_up, smaller
from recursive.core.backends.llvm.kernels.gemm import panel_width
from recursive.core.backends.llvm.marking import Marker
from recursive.core.backends.llvm.values import (
    ArrayValue,
    Held,
    element_count,
    known_strides,
    unowned,
)
from recursive.core.ir import Node, Value
from recursive.core.ops import arrays, kernels
from recursive.core.ops.kernels import Cut
from recursive.core.passes.memory import share_buffers

TILE_BYTES = 128 * 1024
"""All that a tile touches should stay in the second-level cache."""
CONTIGUOUS_BYTES = 4096
"""Prefetchers need runs of about a page."""
_REUSE, _REUSE_IF_SMALL, _SMALL_MATRIX = 192, 48, 16384
"""How often a tile should use each element of a matrix that all tiles multiply by."""
_TILES_FOR_THREADS = 8
"""Not the number of threads, since results must not depend on that."""
_ALIGNMENT = 16
"""In rows, so that vectors and register tiles are full."""

Operand = Strided | Reg


def lower(frame: FunctionContext, node: Node) -> list[Held]:
    length, joins = frame.index(node.inputs[0]), node.attrs["joins"]
    operands = [frame.operand(value) for value in node.inputs[1:]]
    row = _RowNeeds(_Tile(frame.code, node, operands, start=0, count=1))
    results = []
    for whole, value, cut in zip(node.results, row.tile.given, joins, strict=True):
        shape = [*row.tile.array(value).shape]
        shape[cut.axis] *= length
        results.append(frame.allocate(whole, tuple(shape)))
    parts = zip([*operands, *results], [*node.attrs["cuts"], *joins], strict=True)
    height = _height(row, length, [(x, cut) for x, cut in parts if cut and isinstance(x, Strided)])
    for value, cut in zip(node.inputs[1:], node.attrs["cuts"], strict=True):
        if cut and value.node and value.node.op is kernels.PACKED_WEIGHTS:
            height = rounded_up(height, panel_width(array_type(value).dtype))
    offsets = [*itertools.accumulate((rounded_up(n * height, 64) for n in row.bytes), initial=0)]
    frame.charge(cost := row.work * length)
    tiles = divided_up(length, height)
    with frame.parallel_for(tiles, scratch_bytes=offsets[-1], cost=cost) as (index, scratch):
        start, count = nth_band(index, height, length)
        tile = _Tile(frame.code, node, operands, start, count)
        for value, result, cut in zip(tile.given, results, joins, strict=True):
            tile.outputs[value] = band(result, cut.axis, start * cut.step, count * cut.step)
        tile.buffers = {value: scratch + offsets[i] for value, i in row.buffers.items()}
        tile.walk(tile.fill)
    return list(results)


class _Tile(BlockContext):
    """The block of `node`, on `count` rows from `start`."""

    def __init__(
        self, code: Code, node: Node, operands: Sequence[Operand], start: Index, count: Index
    ) -> None:
        super().__init__(code)
        (self.block,) = node.blocks
        self.given = self.block.terminator.inputs
        self.shared: set[Value] = set()
        self.outputs: dict[Value, Strided] = {}
        self.buffers: dict[Value, Pointer] = {}
        cuts = node.attrs["cuts"]
        for param, operand, cut in zip(self.block.params, operands, cuts, strict=True):
            if not cut:
                self.shared.add(param)
            elif isinstance(operand, Reg):
                operand = code.index(count * cut.step)
            else:
                operand = band(operand, cut.axis, start * cut.step, count * cut.step)
            self.held[param] = operand if isinstance(operand, Reg) else unowned(operand)

    def allocate(self, value: Value, shape: tuple[Index, ...]) -> ArrayValue:
        if value in self.outputs:
            return unowned(self.outputs[value])
        type = array_type(value)
        data = self.buffers.get(value, self.code.null()).view(type.dtype)
        unknown = [0] * type.rank  # for a result, while a row is only measured
        return unowned(Strided(data, shape, known_strides(type, shape, unknown)))

    def fill(self, node: Node, job: Job, made: list[Strided]) -> None:
        Marker(self.code).before(node)
        job.fill(made)

    def walk(self, visit: Callable[[Node, Job, list[Strided]], None]) -> None:
        for node in self.block.nodes[:-1]:
            if node.op not in JOBS:
                self.held[node.result] = array_rules.RULES[node.op](self, node)
                continue
            job = JOBS[node.op](self, node)
            made = [self.allocate(result, job.shape) for result in node.results]
            self.held.update(zip(node.results, made, strict=True))
            visit(node, job, list(made))


class _RowNeeds:
    """The resources that one row needs. They grow linearly with the rows."""

    def __init__(self, tile: _Tile) -> None:
        self.tile, self.buffers = tile, share_buffers(tile.block)
        self.bytes: list[Index] = [0] * len(set(self.buffers.values()))
        """Of each buffer."""
        self.work: Index = 0
        self.fewest: Index = 1
        """The rows that a tile needs for its matrix products to be efficient."""
        tile.walk(self._note)

    def _note(self, node: Node, job: Job, made: list[Strided]) -> None:
        points = element_count(job.space)
        self.work = self.work + points * math.ceil(2 * costs.weight(node)) // 2
        for value, array in zip(node.results, made, strict=True):
            if (buffer := self.buffers.get(value)) is not None:
                self.bytes[buffer] = larger(self.bytes[buffer], _bytes(array))
        for value in self.tile.shared.intersection(node.inputs) if node.op is arrays.MATMUL else ():
            size = element_count(self.tile.array(value).shape)
            reuse = _REUSE_IF_SMALL if isinstance(size, int) and size <= _SMALL_MATRIX else _REUSE
            self.fewest = larger(self.fewest, size * reuse // larger(points, 1))


def _bytes(array: Strided) -> Index:
    return element_count(array.shape) * array.data.dtype.itemsize


def _height(row: _RowNeeds, length: Index, arrays: Sequence[tuple[Strided, Cut]]) -> Index:
    """The rows in a tile."""
    touched: Index = sum(row.bytes)
    for array, _ in arrays:
        touched = touched + _bytes(array) // larger(length, 1)
    share, half = divided_up(length, _TILES_FOR_THREADS), (length + 1) // 2
    contiguous = max(itertools.starmap(_rows_to_prefetch, arrays), default=1)
    height = larger(smaller(TILE_BYTES // larger(touched, 1), share), smaller(row.fewest, half))
    if isinstance(share, int) and contiguous >= share and isinstance(height, Reg):
        height = 1  # columns of a known number beat a finer choice at run time
    height = larger(larger(height, smaller(contiguous, half)), 1)
    if isinstance(length, int) and isinstance(height, int):
        return _nearby_divisor(length, height)
    code = next(x for x in (length, height) if isinstance(x, Reg)).code
    height = code.index(height)
    height = (height > _ALIGNMENT).select(rounded_up(height, _ALIGNMENT), height)
    is_large = code.index(row.work * length) >= costs.WORTH_THREADS
    return is_large.select(height, larger(length, 1))


def _rows_to_prefetch(array: Strided, cut: Cut) -> int:
    """The rows that make a long enough run in memory, if a tile of this array is many runs."""
    stride, is_split = array.strides[cut.axis], any(size != 1 for size in array.shape[: cut.axis])
    if not (isinstance(stride, int) and stride and is_split):
        return 1
    return CONTIGUOUS_BYTES // (abs(stride) * cut.step * array.data.dtype.itemsize)


def _nearby_divisor(length: int, height: int) -> int:
    """Equal tiles have a known size, for which kernels are quicker."""

    def misfit(rows: int) -> float:
        is_ragged = rows > _ALIGNMENT and rows % _ALIGNMENT != 0
        return abs(math.log2(rows / height)) + is_ragged / 2 + (length // rows) % 2 / 2

    candidates = [
        n for n in range(-(-height // 2), 2 * height + 1) if length % n == 0 and n < length
    ]
    ragged = rounded_up(height, _ALIGNMENT) if height > _ALIGNMENT else height
    assert isinstance(ragged, int)
    return min(candidates, key=misfit, default=ragged)
