"""Lower arithmetic, views and kernels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from recursive.annotations.types import Array, Scalar
from recursive.core.ir import Block, Node, Value
from recursive.core.native import ndarrays
from recursive.core.native.emit import Code, Index, Pointer, Reg, Strided, Variable, is_known
from recursive.core.native.frame import Frame, Rules
from recursive.core.native.kernels import emit_map, emit_matmul, emit_reduce
from recursive.core.native.runtime import is_null
from recursive.core.native.values import ArrayValue, Held, conform, element_count, known_shape
from recursive.core.ops import arrays, control, elementwise, kernels
from recursive.core.passes.common_subexpressions import constant_key
from recursive.core.passes.queries import array_type

RULES = Rules()


def arithmetic(node: Node, operands: Sequence[Reg]) -> Reg:
    op, type = node.op, node.result.type
    assert isinstance(op, elementwise.Elementwise), f"{op} cannot be lowered"
    assert isinstance(type, Scalar), "arithmetic on arrays must first be made into kernels"
    lanes = max(operand.lanes for operand in operands)
    result = op.scalar(*(operand.splat(lanes) for operand in operands))
    return elementwise.cast(result, type.dtype) if op is elementwise.CAST else result


def number(code: Code, constant: Node) -> Reg:
    type = constant.result.type
    assert isinstance(type, Scalar)
    return code.constant(constant.attrs["value"], type.dtype)


@RULES.of(arrays.DIM)
def _dim(frame: Frame, node: Node) -> Held:
    return frame.code.index(frame.array(node.inputs[0]).shape[node.attrs["axis"]])


def _view(
    node: Node, base: ArrayValue, data: Pointer, shape: Sequence[Index], strides: Sequence[Index]
) -> ArrayValue:
    view = ArrayValue(data, tuple(shape), tuple(strides), base.owner, is_whole=False)
    return conform(view, array_type(node.result))


def _spliced(items: Sequence[Index], start: int, stop: int, *new: Index) -> tuple[Index, ...]:
    return (*items[:start], *new, *items[stop:])


@RULES.of(arrays.PICK)
def _pick(frame: Frame, node: Node) -> Held:
    base, axis = frame.array(node.inputs[0]), node.attrs["axis"]
    data = base.data + frame.index(node.inputs[1]) * base.strides[axis]
    shape, strides = _spliced(base.shape, axis, axis + 1), _spliced(base.strides, axis, axis + 1)
    return _view(node, base, data, shape, strides)


@RULES.of(arrays.SLICE)
def _slice(frame: Frame, node: Node) -> Held:
    base, axis = frame.array(node.inputs[0]), node.attrs["axis"]
    start, count = map(frame.index, node.inputs[1:])
    stride = base.strides[axis]
    strides = _spliced(base.strides, axis, axis + 1, stride * node.attrs["step"])
    shape = _spliced(base.shape, axis, axis + 1, count)
    return _view(node, base, base.data + start * stride, shape, strides)


@RULES.of(arrays.REMAP)
def _remap(frame: Frame, node: Node) -> Held:
    base = frame.array(node.inputs[0])
    strides = [sum(base.strides[axis] for axis in axes) for axes in node.attrs["sources"]]
    return _view(node, base, base.data, [frame.index(size) for size in node.inputs[1:]], strides)


@RULES.of(arrays.RESHAPE)
def _reshape(frame: Frame, node: Node) -> Held:
    base = frame.array(node.inputs[0])
    return _view(node, base, base.data, [frame.index(size) for size in node.inputs[1:]], ())


@RULES.of(arrays.EMPTY)
def _empty(frame: Frame, node: Node) -> Held:
    sizes = [frame.index(size) for size in node.inputs]
    return frame.allocate(node.result, known_shape(array_type(node.result), sizes))


@RULES.of(arrays.ELEMENT)
def _element(frame: Frame, node: Node) -> Held:
    array, *position = node.inputs
    return frame.array(array).at([frame.index(i) for i in position]).load()


@RULES.of(arrays.SET_ELEMENT)
def _set_element(frame: Frame, node: Node) -> None:
    array, scalar, *position = node.inputs
    frame.array(array).at([frame.index(i) for i in position]).store(frame.reg(scalar))


def _evaluate(block: Block, elements: list[Reg]) -> Reg:
    regs = dict(zip(block.params, elements, strict=True))
    for node in block.nodes[:-1]:
        if node.op is control.CONSTANT:
            regs[node.result] = number(elements[0].code, node)
        else:
            regs[node.result] = arithmetic(node, [regs[value] for value in node.inputs])
    return regs[block.terminator.inputs[0]]


def _body_key(block: Block) -> Hashable:
    values = [*block.params, *(result for node in block.nodes for result in node.results)]
    numbers = {value: i for i, value in enumerate(values)}
    steps = tuple(
        constant_key(node)
        if node.op is control.CONSTANT
        else (node.op, *(numbers[value] for value in node.inputs))
        for node in block.nodes
    )
    return steps, tuple(value.type for value in values)


def _aligned(frame: Frame, value: Value, rank: int) -> Strided:
    """With exactly `rank` axes, and a known size of 1 on just those that broadcasting stretches."""
    array, type = frame.array(value), array_type(value)
    # A size that only happens to be a constant 1 equals the others: guards have seen to that.
    strides = [0 if n == 1 else s for n, s in zip(type.shape, array.strides, strict=True)]
    missing, extra = max(rank - type.rank, 0), max(type.rank - rank, 0)
    shape = (*[1] * missing, *array.shape[extra:])
    return Strided(array.data, shape, (*[0] * missing, *strides[extra:]))


def _operands(frame: Frame, values: Sequence[Value], rank: int) -> list[Strided | Reg]:
    return [
        _aligned(frame, value, rank) if isinstance(value.type, Array) else frame.reg(value)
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


def _loop_order(type: Array) -> list[int]:
    order = type.layout.order
    return [*(axis for axis in range(type.rank) if axis not in order), *order]


def _emit_map(
    frame: Frame, node: Node, type: Array, out: Strided, operands: Sequence[Strided | Reg]
) -> None:
    (block,) = node.blocks
    frame.charge(element_count(out.shape))
    body, operands = partial(_evaluate, block), _stretched(operands, out.shape)
    emit_map(frame.code, out, operands, body, _loop_order(type), _body_key(block))


@RULES.of(kernels.MAP)
def _map(frame: Frame, node: Node) -> Held:
    type = array_type(node.result)
    operands = _operands(frame, node.inputs, type.rank)
    out = frame.allocate(node.result, _common_shape(type, operands))
    _emit_map(frame, node, type, out, operands)
    return out


@RULES.of(kernels.MAP_INTO)
def _map_into(frame: Frame, node: Node) -> None:
    target, *sources = node.inputs
    type, out = array_type(target), frame.array(target)
    repeats_elements = len(type.layout.order) < sum(size != 1 for size in type.shape)
    operands = _operands(frame, sources, type.rank)
    for i, (source, operand) in enumerate(zip(sources, operands, strict=True)):
        is_harmless = source is target and not repeats_elements
        if not is_harmless and frame.aliases.may_overlap(target, source):
            assert isinstance(operand, Strided)
            operands[i] = _apart_from(frame, out, operand)
    _emit_map(frame, node, type, out, operands)


def _apart_from(frame: Frame, out: Strided, operand: Strided) -> Strided:
    """`operand`, or a copy if it may overlap `out`. One kernel serves both: the strides stay."""
    (start, stop), (out_start, out_stop) = ndarrays.extent(operand), ndarrays.extent(out)
    data = Variable(operand.data)
    overlaps = (start.address < out_stop.address) & (out_start.address < stop.address)
    with frame.code.when(overlaps, likely=False):
        copy = ndarrays.snapshot(frame.rt, frame.new_slot(), operand.data, start, stop)
        frame.fail_if(is_null(copy))
        data.set(copy)
    return replace(operand, data=data.get())


def _output(frame: Frame, result: Value, shape: Sequence[Index]) -> Strided:
    if isinstance(result.type, Scalar):
        return Strided(frame.code.stack(result.type.dtype, 1), (), ())
    return frame.allocate(result, known_shape(array_type(result), shape))


def _with_unit_axes(array: Strided, axes: Sequence[int]) -> Strided:
    shape, strides = array.shape, array.strides
    for axis in sorted(axes):
        shape, strides = _spliced(shape, axis, axis, 1), _spliced(strides, axis, axis, 0)
    return Strided(array.data, shape, strides)


@RULES.of(kernels.MAP_REDUCE)
def _map_reduce(frame: Frame, node: Node) -> Held:
    over, axes, (block,) = node.attrs["over"], node.attrs["axes"], node.blocks
    operands = _operands(frame, node.inputs, over.rank)
    shape = _common_shape(over, operands)
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    if node.attrs["keepdims"] and isinstance(node.result.type, Array):
        out = full = _output(frame, node.result, kept)
    else:
        out = _output(frame, node.result, [n for axis, n in enumerate(kept) if axis not in axes])
        full = _with_unit_axes(out, axes)
    frame.charge(element_count(shape))
    kernel = _stretched(operands, shape), partial(_evaluate, block), _loop_order(over)
    emit_reduce(frame.code, full, *kernel, _body_key(block), node.attrs["reduction"], axes, shape)
    return out if isinstance(out, ArrayValue) else out.data.load()


@RULES.of(arrays.MATMUL)
def _matmul(frame: Frame, node: Node) -> Held:
    left_rank, right_rank = (array_type(value).rank for value in node.inputs)
    rank = max(left_rank, right_rank, 2)
    a = _aligned(frame, node.inputs[0], rank)
    if right_rank == 1:
        b = _with_unit_axes(_aligned(frame, node.inputs[1], rank - 1), [rank - 1])
    else:
        b = _aligned(frame, node.inputs[1], rank)
    batch = [_common_size(sizes) for sizes in zip(a.shape[:-2], b.shape[:-2], strict=True)]
    sizes = [*batch, a.shape[-2], b.shape[-1]]
    dropped = [rank - 2] * (left_rank == 1) + [rank - 1] * (right_rank == 1)
    out = _output(frame, node.result, [n for axis, n in enumerate(sizes) if axis not in dropped])

    full = _with_unit_axes(out, dropped)
    *batch, m, n = full.shape
    k = min(a.shape[-1], b.shape[-2], key=lambda size: isinstance(size, Reg))
    frame.charge(element_count([*full.shape, k]) // 4)
    a, b = replace(a, shape=(*batch, m, k)), replace(b, shape=(*batch, k, n))
    emit_matmul(frame.code, full, a, b)
    return out if isinstance(out, ArrayValue) else out.data.load()
