"""Lower `strips`: measure one row, choose how many make a strip, and emit the block as a task."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from recursive.core.ir import Block, Node, Value
from recursive.core.native import array_rules
from recursive.core.native.emit import Code, Index, Pointer, Reg, Strided
from recursive.core.native.frame import Frame
from recursive.core.native.jobs import JOBS, Job
from recursive.core.native.kernels.axes import larger, rounded_up, smaller
from recursive.core.native.scope import Scope
from recursive.core.native.tasks import parallel_for
from recursive.core.native.values import ArrayValue, Held, element_count, known_strides
from recursive.core.ops import arrays
from recursive.core.ops.kernels import Cut
from recursive.core.passes import work
from recursive.core.passes.memory import share_buffers
from recursive.core.passes.queries import array_type

STRIP_BYTES = 128 * 1024
"""All that a strip touches should stay in the second-level cache."""
_CONTIGUOUS_BYTES = 4096
"""Prefetchers need runs of about a page."""
_REUSE, _REUSE_IF_SMALL, _SMALL_MATRIX = 192, 48, 16384
"""How often a strip should use each element of a matrix that all strips multiply by."""
_STRIPS_FOR_THREADS = 8
"""Not the number of threads, since results must not depend on that."""
_ALIGNMENT = 16
"""In rows, so that vectors and register tiles are full."""

Operand = Strided | Reg


def lower(frame: Frame, node: Node) -> list[Held]:
    (block,), length = node.blocks, frame.index(node.inputs[0])
    operands = [_operand(frame.held[value]) for value in node.inputs[1:]]
    cuts, joins, given = node.attrs["cuts"], node.attrs["joins"], block.terminator.inputs
    row = _Row(
        frame.code,
        block,
        [_share(x, cut, 0, 1, frame.code) for x, cut in zip(operands, cuts, strict=True)],
    )
    results = [
        frame.allocate(result, _repeated(row.array(value).shape, cut.axis, length))
        for result, value, cut in zip(node.results, given, joins, strict=True)
    ]
    cut_arrays = [
        (array, cut)
        for array, cut in zip([*operands, *results], [*cuts, *joins], strict=True)
        if cut and isinstance(array, Strided)
    ]
    height = _height(row, length, cut_arrays)
    offsets: list[Index] = [0]
    for size in row.buffer_bytes:
        offsets.append(offsets[-1] + rounded_up(size * height, 64))
    is_even = isinstance(length, int) and isinstance(height, int) and length % height == 0

    def body(code: Code, index: Reg, scratch: Pointer, *captured: Sequence[Operand]) -> None:
        inputs, outputs, starts, (length, height) = captured
        start = index * height
        count = height if is_even else smaller(length - start, height)
        strip = _Strip(
            code,
            block,
            [_share(*pair, start, count, code) for pair in zip(inputs, cuts, strict=True)],
        )
        for value, output, cut in zip(given, outputs, joins, strict=True):
            strip.outputs[value] = _share(output, cut, start, count, code)
        strip.buffers = {value: scratch + starts[i] for value, i in row.buffers.items()}
        strip.walk(lambda node, job, made: job.fill(made))

    frame.charge(total := row.work * length)
    captured = operands, [*map(_operand, results)], offsets, (length, height)
    count = (length + height - 1) // height
    parallel_for(frame, count, body, captured, scratch_bytes=offsets[-1], work=total)
    return list(results)


def _operand(held: Held) -> Operand:
    assert isinstance(held, ArrayValue | Reg)
    return Strided(held.data, held.shape, held.strides) if isinstance(held, ArrayValue) else held


def _repeated(shape: tuple[Index, ...], axis: int, times: Index) -> tuple[Index, ...]:
    return array_rules.spliced(shape, axis, axis + 1, shape[axis] * times)


def _share(operand: Operand, cut: Cut | None, start: Index, count: Index, code: Code) -> Operand:
    if cut is None:
        return operand
    if isinstance(operand, Reg):
        return code.index(count * cut.step)
    data = operand.data + start * cut.step * operand.strides[cut.axis]
    shape = array_rules.spliced(operand.shape, cut.axis, cut.axis + 1, count * cut.step)
    return Strided(data, shape, operand.strides)


class _Strip(Scope):
    def __init__(self, code: Code, block: Block, operands: Sequence[Operand]) -> None:
        super().__init__(code)
        self.block = block
        self.outputs: dict[Value, Strided] = {}
        self.buffers: dict[Value, Pointer] = {}
        for param, operand in zip(block.params, operands, strict=True):
            self.held[param] = operand if isinstance(operand, Reg) else self._unowned(operand)

    def _unowned(self, array: Strided) -> ArrayValue:
        return ArrayValue(array.data, array.shape, array.strides, self.code.null(), False)

    def allocate(self, value: Value, shape: tuple[Index, ...]) -> ArrayValue:
        if value in self.outputs:
            return self._unowned(self.outputs[value])
        type = array_type(value)
        data = self.buffers.get(value, self.code.null()).view(type.dtype)
        return self._unowned(Strided(data, shape, known_strides(type, shape)))

    def walk(self, visit: Callable[[Node, Job, list[Strided]], None]) -> None:
        for node in self.block.nodes[:-1]:
            if node.op not in JOBS:
                self.held[node.result] = array_rules.RULES[node.op](self, node)
                continue
            job = JOBS[node.op](self, node)
            made = [self.allocate(result, job.shape) for result in node.results]
            self.held.update(zip(node.results, made, strict=True))
            visit(node, job, list(made))


class _Row:
    """What one row needs. Everything grows in step with the rows."""

    def __init__(self, code: Code, block: Block, operands: Sequence[Operand]) -> None:
        assert block.owner
        self._strip = strip = _Strip(code, block, operands)
        cuts = zip(block.params, block.owner.attrs["cuts"], strict=True)
        self._shared = {param for param, cut in cuts if cut is None}
        self.buffers = share_buffers(block)
        self.buffer_bytes: list[Index] = [0] * len(set(self.buffers.values()))
        self.work: Index = 0
        self.fewest: Index = 1
        """The rows that a strip needs for its matrix products to be efficient."""
        self.array = strip.array
        strip.walk(self._note)

    def _note(self, node: Node, job: Job, made: list[Strided]) -> None:
        points = element_count(job.space)
        self.work = self.work + points * math.ceil(2 * work.weight(node)) // 2
        for value, array in zip(node.results, made, strict=True):
            if (buffer := self.buffers.get(value)) is not None:
                self.buffer_bytes[buffer] = larger(self.buffer_bytes[buffer], _bytes(array))
        for value in self._shared.intersection(node.inputs) if node.op is arrays.MATMUL else ():
            size = element_count(self.array(value).shape)
            reuse = _REUSE_IF_SMALL if isinstance(size, int) and size <= _SMALL_MATRIX else _REUSE
            self.fewest = larger(self.fewest, size * reuse // larger(points, 1))


def _bytes(array: Strided) -> Index:
    return element_count(array.shape) * array.data.dtype.itemsize


def _height(row: _Row, length: Index, arrays: Sequence[tuple[Strided, Cut]]) -> Index:
    """The rows in a strip."""
    touched: Index = sum(row.buffer_bytes)
    for array, _ in arrays:
        touched = touched + _bytes(array) // larger(length, 1)
    height = STRIP_BYTES // larger(touched, 1)
    for array, cut in arrays:
        stride, sizes = array.strides[cut.axis], array.shape[: cut.axis]
        if isinstance(stride, int) and stride and any(size != 1 for size in sizes):
            step = abs(stride) * cut.step * array.data.dtype.itemsize
            height = larger(height, _CONTIGUOUS_BYTES // step)
    height = smaller(height, (length + _STRIPS_FOR_THREADS - 1) // _STRIPS_FOR_THREADS)
    height = larger(larger(height, smaller(row.fewest, (length + 1) // 2)), 1)
    if isinstance(length, int) and isinstance(height, int):
        return _nearby_divisor(length, height)
    code = next(x for x in (length, height) if isinstance(x, Reg)).code
    height = code.index(height)
    height = (height > _ALIGNMENT).select(rounded_up(height, _ALIGNMENT), height)
    is_large = code.index(row.work * length) >= work.WORTH_THREADS
    return is_large.select(height, larger(length, 1))


def _nearby_divisor(length: int, height: int) -> int:
    """Equal strips have a known size, for which kernels are quicker."""

    def misfit(rows: int) -> float:
        is_ragged = rows > _ALIGNMENT and rows % _ALIGNMENT != 0
        return abs(math.log2(rows / height)) + is_ragged / 2 + (length // rows) % 2 / 2

    candidates = [
        n for n in range(-(-height // 2), 2 * height + 1) if length % n == 0 and n < length
    ]
    ragged = rounded_up(height, _ALIGNMENT) if height > _ALIGNMENT else height
    assert isinstance(ragged, int)
    return min(candidates, key=misfit, default=ragged)
