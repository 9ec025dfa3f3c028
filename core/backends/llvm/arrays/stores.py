"""Lower `map_into`, whose operands may overlap its target, and which may be worth threads."""

from __future__ import annotations

from dataclasses import replace

from recursive.core.analysis import costs
from recursive.core.analysis.queries import array_type, has_distinct_elements
from recursive.core.backends.llvm import ndarrays
from recursive.core.backends.llvm.arrays import stencils
from recursive.core.backends.llvm.arrays.array_rules import band, nth_band
from recursive.core.backends.llvm.arrays.jobs import fill_map, operands_of
from recursive.core.backends.llvm.contexts import FunctionContext
from recursive.core.backends.llvm.emit import Local, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import divided_up, larger
from recursive.core.backends.llvm.values import element_count
from recursive.core.ir import Node

_BANDS_AT_THRESHOLD = 8
"""In a store that is just worth threads."""


def lower(frame: FunctionContext, node: Node) -> None:
    target, *sources = node.inputs
    type, out = array_type(target), frame.array(target)
    operands = operands_of(frame, sources, type.rank)
    frame.charge(element_count(out.shape))
    if node.attrs.get("staged"):
        stencils.lower(frame, node, out, operands)
        return
    if node.attrs.get("in_order") and frame.aliases.may_overlap(target, *sources):
        (copied,) = operands
        assert isinstance(copied, Strided)
        _copy_in_order(frame, out, copied)
        return
    for i, (source, operand) in enumerate(zip(sources, operands, strict=True)):
        is_harmless = source is target and has_distinct_elements(type)
        if not is_harmless and frame.aliases.may_overlap(target, source):
            assert isinstance(operand, Strided)
            operands[i] = _disjoint_from(frame, out, operand)
    if node.attrs.get("large"):
        _in_bands(frame, node, out, operands)
    else:
        fill_map(frame.code, node, out, operands)


def _copy_in_order(frame: FunctionContext, out: Strided, source: Strided) -> None:
    """As NumPy does: it copies the source first only if the two run in opposite directions."""
    code, (count,) = frame.code, map(frame.code.index, out.shape)
    (to,), (step,) = map(code.index, out.strides), map(code.index, source.strides)
    data = Local(source.data)
    with code.when((to < 0).ne(step < 0)):
        data.set(_disjoint_from(frame, out, source).data)
    source = replace(source, data=data.get())
    lowest = (to < 0).select(count - 1, 0)
    start, target = source.at([lowest]), out.at([lowest]).address
    stop = start + count * (to < 0).select(-step, step)
    is_backwards = (to < 0).ne((start.address < target) & (target < stop.address))
    with code.range(0, count) as i:
        position = is_backwards.select(count - 1 - i, i)
        out.at([position]).store(source.at([position]).load())


def _disjoint_from(frame: FunctionContext, out: Strided, operand: Strided) -> Strided:
    """`operand`, or a copy if it may overlap `out`. One kernel serves both: the strides stay."""
    start, stop = ndarrays.extent(operand)
    data = Local(operand.data)
    with frame.code.when(ndarrays.may_overlap(operand, out), likely=False):
        data.set(frame.snapshot(operand.data, start, stop))
    return replace(operand, data=data.get())


def _in_bands(
    frame: FunctionContext, node: Node, out: Strided, operands: list[Strided | Reg]
) -> None:
    axis = array_type(node.inputs[0]).layout.order[0]
    length, total = out.shape[axis], element_count(out.shape) * int(costs.weight(node))
    height = larger(length * costs.WORTH_THREADS // larger(total * _BANDS_AT_THRESHOLD, 1), 1)
    with frame.parallel_for(divided_up(length, height), cost=total) as (index, _):
        rows = nth_band(index, height, length)
        parts = [band(x, axis, *rows) for x in operands]
        fill_map(frame.code, node, band(out, axis, *rows), parts)
