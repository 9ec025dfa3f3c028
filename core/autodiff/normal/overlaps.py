"""Views in which one element of memory appears more than once."""

from __future__ import annotations

from recursive.core.autodiff.normal.ops import shape_of
from recursive.core.ir import Value
from recursive.core.ops import arrays


def repeating_axes(view: Value) -> list[int]:
    """Axes such that, with a position picked on each, the rest of the view has no element twice."""
    node, shape = view.node, shape_of(view)
    if not node or node.op not in (arrays.PICK, arrays.SLICE, arrays.REMAP):
        return []
    inner = repeating_axes(node.inputs[0])
    if node.op is arrays.PICK:
        picked = node.attrs["axis"]
        return [axis - (axis > picked) for axis in inner if axis != picked]
    if node.op is arrays.SLICE:
        return [axis for axis in inner if shape[axis] != 1]
    sources, taken, repeating = node.attrs["sources"], set[int](), []
    longest_first = sorted(range(len(shape)), key=lambda axis: -(shape[axis] or 2**63))
    for axis in (axis for axis in longest_first if shape[axis] != 1):
        if sources[axis] and taken.union(inner).isdisjoint(sources[axis]):
            taken.update(sources[axis])
        else:
            repeating.append(axis)
    return sorted(repeating)
