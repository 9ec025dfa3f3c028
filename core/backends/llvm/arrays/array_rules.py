"""Lower views, and access to single elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from recursive.core.analysis.queries import array_type
from recursive.core.backends.llvm.contexts import BlockContext, LoweringTable
from recursive.core.backends.llvm.emit import Index, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import smaller
from recursive.core.backends.llvm.values import ArrayValue, Held, conform
from recursive.core.ir import Node
from recursive.core.ops import arrays

Operand = TypeVar("Operand", Strided, Strided | Reg)

RULES = LoweringTable[BlockContext, Held]()


@RULES.of(arrays.DIM)
def _dim(scope: BlockContext, node: Node) -> Held:
    return scope.code.index(scope.array(node.inputs[0]).shape[node.attrs["axis"]])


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


def strides_of_view(view: Node, strides: Sequence[Index]) -> tuple[Index, ...]:
    """From those of its input. A reshaped array is dense, so its type gives all of them."""
    if (axis := view.attrs.get("axis")) is None:
        return tuple(sum(strides[i] for i in axes) for axes in view.attrs.get("sources", ()))
    kept = [strides[axis] * view.attrs["step"]] if view.op is arrays.SLICE else []
    return spliced(strides, axis, axis + 1, *kept)


@RULES.of(*arrays.VIEWS)
def _view(scope: BlockContext, node: Node) -> Held:
    base, numbers = scope.array(node.inputs[0]), tuple(map(scope.index, node.inputs[1:]))
    data, shape = base.data, numbers
    if (axis := node.attrs.get("axis")) is not None:
        data += numbers[0] * base.strides[axis]
        shape = spliced(base.shape, axis, axis + 1, *numbers[1:])
    view = ArrayValue(data, shape, strides_of_view(node, base.strides), base.owner, is_whole=False)
    return conform(view, array_type(node.result))


@RULES.of(arrays.ELEMENT)
def _element(scope: BlockContext, node: Node) -> Held:
    array, *position = node.inputs
    return scope.array(array).at([scope.index(i) for i in position]).load()


@RULES.of(arrays.SET_ELEMENT)
def _set_element(scope: BlockContext, node: Node) -> None:
    array, scalar, *position = node.inputs
    scope.array(array).at([scope.index(i) for i in position]).store(scope.reg(scalar))
