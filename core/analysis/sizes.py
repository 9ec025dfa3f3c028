"""Sizes as products of a number and unknowns, so that a pass can tell when two must be equal."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from recursive.annotations.types import Array
from recursive.core.analysis.queries import array_type
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, checks, control, elementwise, kernels, objects


@dataclass(frozen=True)
class Size:
    factor: int
    unknowns: frozenset[tuple[Hashable, int]] = frozenset()
    """Each with its power."""

    @staticmethod
    def unknown(name: Hashable) -> Size:
        return Size(1, frozenset([(name, 1)]))

    def __mul__(self, other: Size) -> Size:
        powers = Counter(dict(self.unknowns)) + Counter(dict(other.unknowns))
        return Size(self.factor * other.factor, frozenset(powers.items()))

    def over(self, other: Size) -> Size | None:
        """The quotient, if it is sure to be whole."""
        own, others = Counter(dict(self.unknowns)), Counter(dict(other.unknowns))
        if not other.factor or self.factor % other.factor or others - own:
            return None
        return Size(self.factor // other.factor, frozenset((own - others).items()))


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(Size.__mul__, sizes, Size(1))


def space_axes(node: Node) -> list[list[int]]:
    """For each input and then each result of a kernel, `matmul` or `gather`, the loop of each axis.

    A scalar has no axes. A negative number is no loop: it marks an axis of size 1 beyond them, or
    one that indices choose from.
    """
    ranks = [v.type.rank if isinstance(v.type, Array) else 0 for v in (*node.inputs, *node.results)]
    if node.op is arrays.MATMUL:
        left, right, _ = ranks
        m, n, k = (batch := max(left, right, 2) - 2), batch + 1, batch + 2
        a = [*range(m - (left - 2), m), m, k] if left > 1 else [k]
        b = [*range(m - (right - 2), m), k, n] if right > 1 else [k]
        return [a, b, [*range(m), *[m] * (left > 1), *[n] * (right > 1)]]
    if node.op is arrays.GATHER:
        (table, *indices, rank), first = ranks, node.attrs["first"]
        stop = rank - (table - first - len(indices))
        source = [*range(first), *[-1] * len(indices), *range(stop, rank)]
        return [source, *([*range(stop - own, stop)] for own in indices), [*range(rank)]]
    if node.op is not kernels.MAP_REDUCE:
        rank = ranks[-1 if node.results else 0]
        return [[*range(rank - own, rank)] for own in ranks]
    rank, reduced = node.attrs["over"].rank, node.attrs["axes"]
    kept = [-1 if axis in reduced else axis for axis in range(rank)]
    kept = [axis for axis in kept if axis >= 0 or ranks[-1] == rank]
    inputs = [[*range(rank - own, rank)] for own in ranks[: len(node.inputs)]]
    return [*inputs, *[kept] * len(node.results)]


class Sizes:
    """The symbolic sizes of a graph's arrays. Two that differ as symbols may still be equal."""

    def __init__(self, graph: Graph) -> None:
        self._shapes: dict[Value, list[Size]] = {}
        self._bounds: dict[Hashable, int] = {}
        for value in (value for node in graph.body.walk() for value in node.results):
            if isinstance(value.type, Array):
                self.shape(value)  # in order, so that a long chain needs no deep recursion

    def estimate(self, sizes: Iterable[Size], typical: int) -> int:
        """Their product, if each unknown is `typical`, or as near to that as it can be."""
        size = product(sizes)
        guesses = (min(self._bounds.get(name, typical), typical) ** n for name, n in size.unknowns)
        return size.factor * math.prod(guesses)

    def of(self, number: Value) -> Size:
        if not (node := number.node):
            return Size.unknown(number)
        is_checked_product = node.op is checks.CHECKED and node.attrs["operation"] == "mul"
        if node.op is control.CONSTANT:
            return Size(int(node.attrs["value"]))
        if node.op is arrays.DIM:
            return self.shape(node.inputs[0])[int(node.attrs["axis"])]
        if node.op is elementwise.MULTIPLY or is_checked_product:
            return product(map(self.of, node.inputs[:2]))
        if node.op is elementwise.MAXIMUM and self.of(node.inputs[1]) == Size(0):
            source = node.inputs[0].node  # as in `range(len(x))`
            return (
                self.of(node.inputs[0])
                if source and source.op is arrays.DIM
                else Size.unknown(number)
            )
        if node.op is elementwise.FLOOR_DIVIDE:
            return self.of(node.inputs[0]).over(self.of(node.inputs[1])) or Size.unknown(number)
        return Size.unknown(number)

    def shape(self, array: Value) -> list[Size]:
        if array not in self._shapes:
            known = array_type(array).shape
            found = self._derive(array) if None in known else None
            self._shapes[array] = [
                Size(size) if size is not None else found[i] if found else Size.unknown((array, i))
                for i, size in enumerate(known)
            ]
        return self._shapes[array]

    def space(self, node: Node) -> dict[int, Size]:
        """The sizes of the loops of `space_axes`, other than those known to be 1."""
        found: dict[int, Size] = {}
        for value, loops in zip(node.inputs, space_axes(node), strict=False):
            for loop, size in zip(loops, self.shape(value) if loops else (), strict=True):
                if loop >= 0 and size != Size(1) and (loop not in found or not size.unknowns):
                    found[loop] = size
        return found

    def _derive(self, array: Value) -> list[Size] | None:
        match node := array.node:
            case Node(op=arrays.EMPTY):
                return [*map(self.of, node.inputs)]
            case Node(op=arrays.REMAP | arrays.RESHAPE):
                return [*map(self.of, node.inputs[1:])]
            case Node(op=arrays.PICK | arrays.SLICE):
                shape, axis = self.shape(node.inputs[0]), node.attrs["axis"]
                if node.op is arrays.SLICE and not shape[axis].unknowns:
                    self._bounds[node.inputs[2]] = shape[axis].factor
                return [*shape[:axis], *map(self.of, node.inputs[2:]), *shape[axis + 1 :]]
            case Node(op=objects.WIDEN) if isinstance(node.inputs[0].type, Array):
                return self.shape(node.inputs[0])
            case Node(op=kernels.MAP | kernels.MAP_REDUCE | arrays.MATMUL | arrays.GATHER):
                space = self.space(node)
                return [space.get(loop, Size(1)) for loop in space_axes(node)[-1]]
        return None
