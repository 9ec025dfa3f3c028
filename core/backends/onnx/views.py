"""Reads and writes through views, on tensors that never change.

    v = a[2:5]                 a' = Concat(a[:2], x, a[5:])
    v[...] = x

A write gives the whole array new contents, by undoing the view's steps from the last to the first.
"""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.backends.onnx.values import Cell, CellContents, View, ViewStep, as_tensor
from recursive.core.ir import Effect, Op
from recursive.core.ops import arrays
from recursive.core.ops.onnx_tensors import Size, Tensor, product

_AT = Op("at", Effect.VIEWS, onnx=lambda graph, array, positions: array.ravel().take(positions))


def at(cell: Cell, positions: Tensor) -> View:
    """Any view at all, as positions in the flattened array."""
    return View(
        cell, (ViewStep(_AT, (positions,)),), as_tensor(cell.initial).dtype, positions.shape
    )


def stepped(view: View, step: ViewStep) -> View:
    """The step is tried on a stand-in, for its shape. Nothing needs those nodes, so they go."""
    shape = step(as_tensor(view.cell.initial).like(0).expand(view.shape)).shape
    return View(view.cell, (*view.steps, step), view.dtype, shape)


def read(view: View, memory: CellContents) -> Tensor:
    return _follow(view.steps, as_tensor(memory[view.cell]))


def positions(view: View) -> Tensor:
    """The flat position of each element, as `at` takes them."""
    return _follow(view.steps, _numbered(as_tensor(view.cell.initial)))


def written(view: View, memory: CellContents, new: Tensor) -> CellContents:
    wholes = [as_tensor(memory[view.cell])]
    for step in view.steps[:-1]:
        wholes.append(step(wholes[-1]))
    for step, whole in reversed([*zip(view.steps, wholes, strict=False)]):
        new = _put(step, whole, new)
    return memory.written(view.cell, new)


def _follow(steps: Sequence[ViewStep], array: Tensor) -> Tensor:
    for step in steps:
        array = step(array)
    return array


def _numbered(array: Tensor) -> Tensor:
    return array.graph.arange(product(array.shape)).reshape(array.shape)


def _put(step: ViewStep, whole: Tensor, part: Tensor) -> Tensor:
    attrs = dict(step.attrs)
    if step.op is arrays.RESHAPE:
        return part.reshape(whole.shape)
    if step.op is arrays.PICK:
        if attrs["axis"] == 0:
            return whole.apply("ScatterND", step.operands, part, shape=whole.shape)
        return _splice(whole, part.unsqueeze(attrs["axis"]), attrs["axis"], step.operands[0])
    if step.op is arrays.SLICE and attrs["step"] == 1:
        return _splice(whole, part, attrs["axis"], step.operands[0])
    if step.op is arrays.REMAP and _only_reorders(attrs["sources"], part):
        order = sorted(range(part.rank), key=attrs["sources"].__getitem__)
        return part.transpose(order).reshape(whole.shape)
    flat, places = whole.ravel(), step(_numbered(whole)).ravel()
    flat = flat.apply("ScatterElements", places, part.ravel(), shape=flat.shape)
    return flat.reshape(whole.shape)


def _splice(whole: Tensor, part: Tensor, axis: int, start: Size) -> Tensor:
    stop = start + part.shape[axis]
    before, after = whole.narrow(axis, 0, start), whole.narrow(axis, stop, whole.shape[axis] - stop)
    return whole.graph.concatenate([before, part, after], axis).reshape(whole.shape)


def _only_reorders(sources: Sequence[tuple[int, ...]], part: Tensor) -> bool:
    used = [source for along in sources for source in along]
    pairs = zip(sources, part.shape, strict=True)
    is_plain = all(len(along) == 1 or (not along and size == 1) for along, size in pairs)
    return is_plain and len(set(used)) == len(used)
