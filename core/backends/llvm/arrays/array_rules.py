"""Lower views, and access to single elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm.contexts import BlockContext, LoweringTable
from recursive.core.backends.llvm.emit import Index, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import smaller
from recursive.core.backends.llvm.values import ArrayValue, Held, conform
from recursive.core.ir import Node
from recursive.core.ops import arrays

Operand = TypeVar("Operand", Strided, Strided | Reg)

RULES = LoweringTable[BlockContext, Held]()


@RULES.of(arrays.DIM)
def _dim(scope: BlockContext, node: Node) -> Held:
    return scope.code.index(scope.array(node.inputs[0]).shape[node.attrs["axis"]])


def _view(
    node: Node, base: ArrayValue, data: Pointer, shape: Sequence[Index], strides: Sequence[Index]
) -> ArrayValue:
    view = ArrayValue(data, tuple(shape), tuple(strides), base.owner, is_whole=False)
    return conform(view, array_type(node.result))


def spliced(items: Sequence[Index], start: int, stop: int, *new: Index) -> tuple[Index, ...]:
    return (*items[:start], *new, *items[stop:])


def band(operand: Operand, axis: int, start: Index, count: Index) -> Operand:
    """A range along one axis. A scalar is the same everywhere."""
    if isinstance(operand, Reg):
        return operand
    data = operand.data + start * operand.strides[axis]
    return Strided(data, spliced(operand.shape, axis, axis + 1, count), operand.strides)


def nth_band(index: Index, height: Index, length: Index) -> tuple[Index, Index]:
    """Its start and its count. Equal bands have a known size, for which kernels are quicker."""
    is_even = isinstance(length, int) and isinstance(height, int) and length % height == 0
    start = index * height
    return start, height if is_even else smaller(length - start, height)


@RULES.of(arrays.PICK)
def _pick(scope: BlockContext, node: Node) -> Held:
    base, axis = scope.array(node.inputs[0]), node.attrs["axis"]
    data = base.data + scope.index(node.inputs[1]) * base.strides[axis]
    shape, strides = spliced(base.shape, axis, axis + 1), spliced(base.strides, axis, axis + 1)
    return _view(node, base, data, shape, strides)


@RULES.of(arrays.SLICE)
def _slice(scope: BlockContext, node: Node) -> Held:
    base, axis = scope.array(node.inputs[0]), node.attrs["axis"]
    start, count = map(scope.index, node.inputs[1:])
    stride = base.strides[axis]
    strides = spliced(base.strides, axis, axis + 1, stride * node.attrs["step"])
    shape = spliced(base.shape, axis, axis + 1, count)
    return _view(node, base, base.data + start * stride, shape, strides)


@RULES.of(arrays.REMAP, arrays.RESHAPE)
def _remap(scope: BlockContext, node: Node) -> Held:
    """A reshaped array is dense, so its type gives all its strides."""
    base = scope.array(node.inputs[0])
    strides = [sum(base.strides[axis] for axis in axes) for axes in node.attrs.get("sources", ())]
    return _view(node, base, base.data, [scope.index(size) for size in node.inputs[1:]], strides)


@RULES.of(arrays.ELEMENT)
def _element(scope: BlockContext, node: Node) -> Held:
    array, *position = node.inputs
    return scope.array(array).at([scope.index(i) for i in position]).load()


@RULES.of(arrays.SET_ELEMENT)
def _set_element(scope: BlockContext, node: Node) -> None:
    array, scalar, *position = node.inputs
    scope.array(array).at([scope.index(i) for i in position]).store(scope.reg(scalar))
