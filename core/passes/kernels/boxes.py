"""Rectangular parts of an array."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from recursive.annotations.types import Array
from recursive.core.analysis.queries import array_type
from recursive.core.ir import Value
from recursive.core.ops import arrays
from recursive.core.passes.building import NodeBuilder, Operand


class Range(NamedTuple):
    start: Operand
    length: Operand


Box = Mapping[int, Range]
"""By axis. It spans the whole of any other."""


def is_known(box: Box) -> bool:
    return all(isinstance(number, int) for part in box.values() for number in part)


def _ends(part: Range) -> tuple[int, int]:
    assert isinstance(part.start, int) and isinstance(part.length, int)
    return part.start, part.start + part.length


def volume(box: Box) -> int:
    return math.prod(stop - start for start, stop in map(_ends, box.values()))


def overlap(a: Box, b: Box) -> Box | None:
    found = dict(a)
    for axis, part in b.items():
        starts, stops = zip(_ends(part), _ends(a.get(axis, part)), strict=True)
        found[axis] = Range(max(starts), max(min(stops) - max(starts), 0))
    return found if volume(found) else None


def without(box: Box, hole: Box) -> Iterator[Box]:
    """What is left, as slabs. `box` must name all the axes that `hole` does."""
    if (shared := overlap(box, hole)) is None:
        yield box
        return
    for axis, part in sorted(shared.items()):
        (first, last), (low, high) = _ends(box[axis]), _ends(part)
        for start, stop in ((first, low), (high, last)):
            if start < stop:
                yield {**box, axis: Range(start, stop - start)}
        box = {**box, axis: part}


def placed(part: Box, frame: Box) -> Box:
    """A part of `frame`, as a part of the whole."""
    moved = {axis: _moved(own, frame.get(axis), +1) for axis, own in part.items()}
    return {**frame, **moved}


def relative(part: Box, frame: Box) -> Box:
    """The reverse of `placed`."""
    inner = {axis: own for axis, own in part.items() if own != frame.get(axis)}
    return {axis: _moved(own, frame.get(axis), -1) for axis, own in inner.items()}


def _moved(own: Range, frame: Range | None, sign: int) -> Range:
    return own if frame is None else Range(_ends(own)[0] + sign * _ends(frame)[0], own.length)


def sliced(writer: NodeBuilder, operand: Value, box: Box, rank: int) -> Value:
    """The part of an operand that a kernel with `rank` loops reads within `box`."""
    for loop, (start, length) in box.items():
        type = operand.type
        if isinstance(type, Array) and (axis := loop + type.rank - rank) >= 0:
            size = length if isinstance(length, int) else None
            if type.shape[axis] != 1 and (size is None or size != type.shape[axis]):
                shape = (*type.shape[:axis], size, *type.shape[axis + 1 :])
                layout = type.layout.without(axis) if size == 1 else type.layout.narrowed(axis)
                part = replace(type, shape=shape, layout=layout)
                operand = writer.value(
                    arrays.SLICE, operand, start, length, type=part, axis=axis, step=1
                )
    return operand


def with_new_axis(writer: NodeBuilder, array: Value, axis: int) -> Value:
    type = array_type(array)
    sources: list[tuple[int, ...]] = [(old,) for old in range(type.rank)]
    sizes: list[Operand] = [writer.value(arrays.DIM, array, axis=old) for old in range(type.rank)]
    sources.insert(axis, ())
    sizes.insert(axis, 1)
    layout = replace(type.layout, order=tuple(old + (old >= axis) for old in type.layout.order))
    wider = replace(type, shape=(*type.shape[:axis], 1, *type.shape[axis:]), layout=layout)
    return writer.value(arrays.REMAP, array, *sizes, type=wider, sources=tuple(sources))
