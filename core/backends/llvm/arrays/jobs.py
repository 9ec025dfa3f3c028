"""Lower kernels, gathers and matrix products, in two steps: what each needs, and then its loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm.arithmetic import body_key, evaluate
from recursive.core.backends.llvm.arrays.array_rules import spliced
from recursive.core.backends.llvm.contexts import BlockContext, FunctionContext, LoweringTable
from recursive.core.backends.llvm.emit import Code, Index, Reg, Strided, is_known
from recursive.core.backends.llvm.kernels import emit_gather, emit_map, emit_matmul, emit_reduce
from recursive.core.backends.llvm.values import ArrayValue, Held, element_count, known_shape
from recursive.core.ir import Node, Value
from recursive.core.ops import arrays, kernels


@dataclass(frozen=True)
class Job:
    """An array op that is ready to emit, once its results have memory."""

    shape: tuple[Index, ...]
    """Of each result."""
    space: Sequence[Index]
    """The sizes of its loops."""
    fill: Callable[[list[Strided]], None]
    """Emits the loops, given memory for the results."""


Reducer = Callable[[Node, list[Strided], list[Strided | Reg]], None]
Multiplier = Callable[[Strided, Strided, Strided], None]

JOBS = LoweringTable[BlockContext, Job]()


def lower(frame: FunctionContext, node: Node, job: Job | None = None) -> list[Held]:
    job = job or JOBS[node.op](frame, node)
    outputs = [
        Strided(frame.code.stack(result.type.dtype, 1), (), ())
        if isinstance(result.type, Scalar)
        else frame.allocate(result, job.shape)
        for result in node.results
    ]
    frame.charge(element_count(job.space) // (4 if node.op is arrays.MATMUL else 1))
    job.fill(outputs)
    return [out if isinstance(out, ArrayValue) else out.data.load() for out in outputs]


def _aligned(scope: BlockContext, value: Value, rank: int) -> Strided:
    """With exactly `rank` axes, and a known size of 1 on just those that broadcasting stretches."""
    array, type = scope.array(value), array_type(value)
    # A size that only happens to be a constant 1 equals the others: guards have seen to that.
    strides = [0 if n == 1 else s for n, s in zip(type.shape, array.strides, strict=True)]
    missing, extra = max(rank - type.rank, 0), max(type.rank - rank, 0)
    shape = (*[1] * missing, *array.shape[extra:])
    return Strided(array.data, shape, (*[0] * missing, *strides[extra:]))


def operands_of(scope: BlockContext, values: Sequence[Value], rank: int) -> list[Strided | Reg]:
    return [
        _aligned(scope, value, rank) if isinstance(value.type, Array) else scope.reg(value)
        for value in values
    ]


def _common_size(sizes: Sequence[Index]) -> Index:
    unstretched = [size for size in sizes if not is_known(size, 1)]
    return min(unstretched, key=lambda size: isinstance(size, Reg), default=1)


def _common_shape(type: Array, operands: Sequence[Strided | Reg]) -> tuple[Index, ...]:
    shapes = [operand.shape for operand in operands if isinstance(operand, Strided)]
    return known_shape(type, [_common_size(sizes) for sizes in zip(*shapes, strict=True)])


def _stretched(operands: Sequence[Strided | Reg], shape: tuple[Index, ...]) -> list[Strided | Reg]:
    return [replace(item, shape=shape) if isinstance(item, Strided) else item for item in operands]


def _shape_of(result: Value, sizes: Sequence[Index]) -> tuple[Index, ...]:
    return known_shape(result.type, sizes) if isinstance(result.type, Array) else ()


def _with_unit_axes(array: Strided, axes: Sequence[int]) -> Strided:
    shape, strides = array.shape, array.strides
    for axis in sorted(axes):
        shape, strides = spliced(shape, axis, axis, 1), spliced(strides, axis, axis, 0)
    return Strided(array.data, shape, strides)


def fill_map(code: Code, node: Node, out: Strided, operands: Sequence[Strided | Reg]) -> None:
    """The loops of a `map` or a `map_into`."""
    (block,), type = node.blocks, array_type((node.results or node.inputs)[0])
    body, operands = partial(evaluate, block), _stretched(operands, out.shape)
    is_store = node.op is kernels.MAP_INTO  # a `map` may take over the memory of an operand
    is_disjoint = is_store and (node.attrs.get("staged") or node.inputs[0] not in node.inputs[1:])
    emit_map(code, out, operands, body, type.full_order, body_key(code, block), is_disjoint)


@JOBS.of(arrays.EMPTY)
def _empty(scope: BlockContext, node: Node) -> Job:
    sizes = [scope.index(size) for size in node.inputs]
    shape = _shape_of(node.result, sizes)

    def fill(outputs: list[Strided]) -> None:
        if node.attrs.get("zeroed"):
            outputs[0].data.clear(element_count(shape))

    return Job(shape, shape if node.attrs.get("zeroed") else [0], fill)


@JOBS.of(kernels.MAP)
def _map(scope: BlockContext, node: Node) -> Job:
    type = array_type(node.result)
    operands = operands_of(scope, node.inputs, type.rank)
    shape = _common_shape(type, operands)
    return Job(shape, shape, lambda outputs: fill_map(scope.code, node, outputs[0], operands))


@JOBS.of(kernels.MAP_INTO)
def _map_into(scope: BlockContext, node: Node) -> Job:
    """Where nothing overlaps the target but itself. `stores.py` has the general case."""
    target = scope.array(node.inputs[0])
    operands = operands_of(scope, node.inputs[1:], len(target.shape))
    return Job((), target.shape, lambda outputs: fill_map(scope.code, node, target, operands))


def fill_reduction(
    code: Code, node: Node, outputs: Sequence[Strided], operands: Sequence[Strided | Reg]
) -> None:
    """The outputs have size 1 on the reduced axes, and the operands have the shape of the loops."""
    (out, *extreme), (block,) = outputs, node.blocks
    space = next(operand.shape for operand in operands if isinstance(operand, Strided))
    kernel = (
        operands,
        partial(evaluate, block),
        node.attrs["over"].full_order,
        body_key(code, block),
    )
    fold = node.attrs["reduction"], node.attrs["axes"], space
    emit_reduce(code, out, *kernel, *fold, *(x.data for x in extreme))


def reduction(scope: BlockContext, node: Node, emit: Reducer | None = None) -> Job:
    over, axes = node.attrs["over"], node.attrs["axes"]
    operands = operands_of(scope, node.inputs, over.rank)
    space = _common_shape(over, operands)
    keeps_axes = node.attrs["keepdims"] and isinstance(node.results[0].type, Array)
    sizes = [1 if i in axes else n for i, n in enumerate(space) if keeps_axes or i not in axes]

    def fill(outputs: list[Strided]) -> None:
        full = [_with_unit_axes(out, () if keeps_axes else axes) for out in outputs]
        (emit or partial(fill_reduction, scope.code))(node, full, _stretched(operands, space))

    return Job(_shape_of(node.results[0], sizes), space, fill)


JOBS[kernels.MAP_REDUCE] = reduction


@JOBS.of(arrays.GATHER)
def _gather(scope: BlockContext, node: Node) -> Job:
    (source, *given), type, first = node.inputs, array_type(node.result), node.attrs["first"]
    table = scope.array(source)
    before, after = table.shape[:first], table.shape[first + len(given) :]
    rank = type.rank - len(before) - len(after)
    indices = [_aligned(scope, value, rank) for value in given]
    common = map(_common_size, zip(*(index.shape for index in indices), strict=True))
    shape = known_shape(type, [*before, *common, *after])
    indices = [replace(index, shape=shape[first : first + rank]) for index in indices]
    return Job(shape, shape, lambda out: emit_gather(scope.code, out[0], table, indices, first))


def product(scope: BlockContext, node: Node, emit: Multiplier | None = None) -> Job:
    left_rank, right_rank = (array_type(value).rank for value in node.inputs)
    rank = max(left_rank, right_rank, 2)
    a = _aligned(scope, node.inputs[0], rank)
    if right_rank == 1:
        b = _with_unit_axes(_aligned(scope, node.inputs[1], rank - 1), [rank - 1])
    else:
        b = _aligned(scope, node.inputs[1], rank)
    batch = [_common_size(sizes) for sizes in zip(a.shape[:-2], b.shape[:-2], strict=True)]
    sizes = [*batch, a.shape[-2], b.shape[-1]]
    dropped = [rank - 2] * (left_rank == 1) + [rank - 1] * (right_rank == 1)
    k = min(a.shape[-1], b.shape[-2], key=lambda size: isinstance(size, Reg))

    whole = partial(emit_matmul, scope.code, is_packed=node.attrs.get("packed", False))

    def fill(outputs: list[Strided]) -> None:
        out = _with_unit_axes(outputs[0], dropped)
        *batch, m, n = out.shape
        left, right = replace(a, shape=(*batch, m, k)), replace(b, shape=(*batch, k, n))
        (emit or whole)(out, left, right)

    shape = _shape_of(node.result, [n for axis, n in enumerate(sizes) if axis not in dropped])
    return Job(shape, [*sizes, k], fill)


JOBS[arrays.MATMUL] = product
