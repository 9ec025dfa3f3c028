"""What is known of an array's strides.

Memory order is part of NumPy's behaviour, because it decides whether a later `reshape` gives a
view or a copy. It also picks the axis that a kernel vectorises.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from recursive.annotations.lazy_dataclasses import dataclass

Shape = Sequence[int | None]


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...]
    """Axes from the longest stride to the shortest, without those of size 1 or stride 0."""
    packed: int
    """How many of the last axes in `order` are known to form one block with no gaps."""

    @staticmethod
    def dense(shape: Shape, order: Iterable[int] | None = None) -> Layout:
        """The layout of a new array, in C order unless `order` says otherwise."""
        axes = tuple(a for a in (range(len(shape)) if order is None else order) if shape[a] != 1)
        return Layout(axes, len(axes))

    @staticmethod
    def of(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Layout:
        if 0 in shape:
            return Layout.dense(shape)
        axes = [axis for axis, size in enumerate(shape) if size != 1 and strides[axis]]
        axes.sort(key=lambda axis: -abs(strides[axis]))
        packed, step = 0, itemsize
        for axis in reversed(axes):
            if strides[axis] != step:
                break
            packed, step = packed + 1, step * shape[axis]
        return Layout(tuple(axes), packed)

    @property
    def packed_axes(self) -> tuple[int, ...]:
        return self.order[len(self.order) - self.packed :]

    def without(self, axis: int) -> Layout:
        """Once `axis` has size 1."""
        order = tuple(other for other in self.order if other != axis)
        return Layout(order, self.narrowed(axis, has_gaps=True).packed)

    def narrowed(self, axis: int, has_gaps: bool = False) -> Layout:
        """Of a slice along `axis`."""
        if axis not in self.order:
            return self
        inner = len(self.order) - self.order.index(axis) - 1
        return Layout(self.order, min(self.packed, inner + (not has_gaps)))

    def is_dense(self, shape: Shape) -> bool:
        return self.packed == sum(size != 1 for size in shape)

    def is_c_contiguous(self, shape: Shape) -> bool:
        return self == Layout.dense(shape)

    def may_be_dense(self, shape: Shape, order: Iterable[int] | None = None) -> bool:
        """Whether the array could be dense. An axis not known to be packed may still be."""
        return None in shape or 0 in shape or self.order == Layout.dense(shape, order).order

    def __str__(self) -> str:
        """Axes in memory order, with a prime on each whose stride is not known."""
        known = self.packed_axes
        return "order " + " ".join(f"{axis}" + "'" * (axis not in known) for axis in self.order)
