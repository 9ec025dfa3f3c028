"""Lists that stay in memory: a group while the length is known, and else ONNX sequences."""

from __future__ import annotations

from dataclasses import replace

from recursive.annotations.types import Scalar
from recursive.core.backends.onnx.builder import TensorType
from recursive.core.backends.onnx.flow import ControlFlow
from recursive.core.backends.onnx.values import (
    Cell,
    Group,
    Item,
    List,
    Refusal,
    Series,
    View,
    cells_in,
    choose,
)
from recursive.core.ops.onnx_tensors import Tensor


def contents(flow: ControlFlow, container: Item) -> Group | Series:
    """Of a list or a tuple."""
    found = flow.load(container.cell) if isinstance(container, List) else container
    if not isinstance(found, Group | Series):
        raise Refusal("ONNX cannot hold the items of this container")
    return found


def item(flow: ControlFlow, items: Group | Series, index: Tensor) -> Item:
    if isinstance(items, Group):
        return choose(index, items.parts)
    flow.memory.require_fresh(items.cell)
    outline, cells = flow.outliner().for_items.outline(items.samples), list[Cell]()
    tensors = [
        flow.graph.emit("SequenceAt", [sequence, index], [slot])[0]
        for sequence, slot in zip(items.sequences, outline.slots, strict=True)
    ]
    found = outline.fill(iter(tensors), cells)
    others = flow.memory.reach([items.cell, *cells])
    flow.memory = flow.memory.linked((a, b) for a in cells for b in others - {a})
    return found


def put(flow: ControlFlow, target: List, new: Item, index: Tensor | None = None) -> None:
    """Replace the item at `index`, or with none append."""
    items = contents(flow, target)
    if isinstance(items, Group) and (index is None or index.known is not None):
        at = len(items.parts) if index is None else index.known
        flow.store(target.cell, Group(list, (*items.parts[:at], new, *items.parts[at + 1 :])))
        return
    graph, memory, outliner = flow.graph, flow.memory, flow.outliner().for_items
    outline = outliner.sequences([(items, memory), (Group(list, (new,)), memory)])
    series = outline.fill(iter(outliner.flatten(outline, items, memory)), [])
    assert isinstance(series, Series)
    sequences, row = [*series.sequences], outliner.outline(series.samples)
    for column, tensor in enumerate(outliner.flatten(row, new, memory)):
        sequence, slot = sequences[column], TensorType(tensor.dtype, tensor.shape, is_sequence=True)
        if index is not None:
            (sequence,) = graph.emit("SequenceErase", [sequence, index], [slot])
        inputs = [sequence, tensor] if index is None else [sequence, tensor, index]
        (sequences[column],) = graph.emit("SequenceInsert", inputs, [slot])
    cell, held = series.cell, {*cells_in(items), *cells_in(new)}
    stale = [] if memory.stale.isdisjoint(held) else [cell]
    flow.memory = memory.linked(((cell, other) for other in memory.reach(held)), stale)
    length = series.length + int(index is None)
    flow.store(target.cell, Series(series.samples, tuple(sequences), length, cell))


def as_sequence(flow: ControlFlow, items: Series) -> Tensor:
    """The one sequence of a list of like numbers or arrays."""
    flow.memory.require_fresh(items.cell)
    cls, *kinds = flow.outliner().for_items.outline(items.samples).form
    if not (cls is View or (cls is Group and isinstance(kinds[0], Scalar))):
        raise Refusal("a list whose length depends on the data must hold like numbers or arrays")
    return items.sequences[0]


def joined(flow: ControlFlow, container: Item, axis: int, slot: TensorType) -> View:
    """`np.stack` if `slot` has one more axis than the items, and else `np.concatenate`."""
    items, rank = contents(flow, container), len(slot.shape)
    if isinstance(items, Group):
        tensors = map(flow.read, items.parts)
        parts = [part if part.rank == rank else part.unsqueeze(axis) for part in tensors]
        return View.holding(flow.graph.concatenate(parts, axis).cast(slot.dtype))
    sequence = as_sequence(flow, items)
    slots, is_new = [replace(slot, dtype=sequence.dtype)], int(sequence.rank < rank)
    (whole,) = flow.graph.emit("ConcatFromSequence", [sequence], slots, axis=axis, new_axis=is_new)
    return View.holding(whole.cast(slot.dtype))
