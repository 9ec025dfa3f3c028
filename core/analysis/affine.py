"""Ints and the sizes of arrays as affine forms: a constant plus multiples of unknowns.

    %n = dim[0](%x)                     the unknown (%x, 0)
    %k = sub(mul(%n, 2), %i)            2 * (%x, 0) - %i
    %y = exp(empty(%k))                 has that size too

A form is exact unless an int64 wraps round, and values with equal forms are equal even then.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field

import numpy as np

from recursive.annotations.join import members
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Scalar
from recursive.annotations.values import INT_RANGE
from recursive.core.analysis import queries
from recursive.core.ir import Node, Op, Value
from recursive.core.ops import arrays, checks, control, kernels, objects
from recursive.core.ops import elementwise as ew

Atom = tuple[Value, int | None]
"""An unknown: an int, or the size of an array along an axis."""

_CHECKED = {"add": ew.ADD, "sub": ew.SUBTRACT, "mul": ew.MULTIPLY}
_BROADCASTING = (*kernels.KERNELS, arrays.MATMUL, arrays.GATHER)


@dataclass(frozen=True)
class Affine:
    constant: int = 0
    terms: Mapping[Atom, int] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __add__(self, other: Affine | int) -> Affine:
        other = Affine(other) if isinstance(other, int) else other
        sums = {**self.terms, **{a: self.terms.get(a, 0) + n for a, n in other.terms.items()}}
        return Affine(self.constant + other.constant, {a: n for a, n in sums.items() if n})

    def __mul__(self, factor: int) -> Affine:
        terms = {atom: n * factor for atom, n in self.terms.items() if factor}
        return Affine(self.constant * factor, terms)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1


def unknown(value: Value, axis: int | None = None) -> Affine:
    return Affine(0, {(value, axis): 1})


def is_integer(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.dtype.kind in "iub"


def can_have(value: Value, axis: int | None) -> bool:
    """Whether the value, or some member of its union, is an int or has this axis."""
    if axis is None:
        return any(isinstance(t, Scalar) and t.dtype.kind in "iub" for t in members(value.type))
    return any(isinstance(t, Array) and axis < t.rank for t in members(value.type))


def is_int64(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.dtype == np.int64


def unchecked_op(node: Node) -> Op:
    """Its op, or for `checked` the element-wise one that gives the same number."""
    return _CHECKED[node.attrs["operation"]] if node.op is checks.CHECKED else node.op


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


class AffineForms:
    """The form of each int and size in some nodes. Tiles count as one tile of all the rows.

    To follow sizes from array to array, the nodes must broadcast only by type.
    """

    def __init__(self, nodes: Iterable[Node], follows_sizes: bool = True) -> None:
        self._follows_sizes = follows_sizes
        self._known: dict[Atom, Affine] = {}
        self._untiled: dict[Value, Value] = {}
        for node in nodes:
            if node.op is kernels.TILES:
                (block,) = node.blocks
                self._untiled.update(zip(block.params, node.inputs[1:], strict=True))
                self._untiled.update(zip(node.results, block.terminator.inputs, strict=True))
            for value in node.results:  # in order, so that a long chain needs no deep recursion
                if isinstance(value.type, Array):
                    self.shape(value)
                elif is_integer(value):
                    self.of(value)

    def of(self, value: Value, axis: int | None = None) -> Affine:
        if (value, axis) not in self._known:
            form = self._derive(value, axis)
            if not form or form.constant not in INT_RANGE:
                form = unknown(value, axis)
            self._known[value, axis] = form
        return self._known[value, axis]

    def shape(self, array: Value) -> list[Affine]:
        return [self.of(array, axis) for axis in range(queries.array_type(array).rank)]

    def _derive(self, value: Value, axis: int | None) -> Affine | None:
        type, node = value.type, value.node
        if isinstance(type, Array) and axis is not None and (size := type.shape[axis]) is not None:
            return Affine(size)
        if value in self._untiled:
            return self.of(self._untiled[value], axis)
        if not node:
            return None
        if node.op in (objects.WIDEN, objects.NARROW) and can_have(node.inputs[0], axis):
            return self.of(node.inputs[0], axis)
        if axis is None:
            return self._number(node) if is_integer(value) else None
        return self._size(node, axis) if self._follows_sizes and isinstance(type, Array) else None

    def _number(self, node: Node) -> Affine | None:
        if node.op is control.CONSTANT:
            return Affine(int(node.attrs["value"]))
        if node.op is arrays.DIM:
            return self.of(node.inputs[0], node.attrs["axis"])
        operands = queries.operands(node)
        if node.blocks or not (is_int64(node.results[0]) and all(map(is_integer, operands))):
            return None
        match unchecked_op(node), [*map(self.of, operands)]:
            case ew.CAST, [a]:
                return a
            case ew.MAXIMUM, [a, Affine(0, terms)] if not terms:  # as in `range(len(x))`
                return a if queries.inputs_of(operands[0], arrays.DIM) else None
            case ew.NEGATIVE, [a]:
                return a * -1
            case ew.ADD, [a, b]:
                return a + b
            case ew.SUBTRACT, [a, b]:
                return a - b
            case ew.MULTIPLY, [a, b] if not (a.terms and b.terms):
                return a * b.constant if a.terms else b * a.constant
        return None

    def _size(self, node: Node, axis: int) -> Affine | None:
        if node.op in (arrays.EMPTY, arrays.REMAP, arrays.RESHAPE):
            return self.of(node.inputs[axis + (node.op is not arrays.EMPTY)])
        if node.op is arrays.PICK:
            return self.of(node.inputs[0], axis + (axis >= node.attrs["axis"]))
        if node.op is arrays.SLICE:
            return None if axis == node.attrs["axis"] else self.of(node.inputs[0], axis)
        if node.op is arrays.REDUCE:
            shape, gone = self.shape(node.inputs[0]), node.attrs["axes"]
            return [n for i, n in enumerate(shape) if node.attrs["keepdims"] or i not in gone][axis]
        if node.op in _BROADCASTING or isinstance(node.op, ew.Elementwise):
            return self.space(node).get(space_axes(node)[-1][axis], Affine(1))
        return None

    def space(self, node: Node) -> dict[int, Affine]:
        """The sizes of the loops of `space_axes`, but for those of 1. Guards made them agree."""
        found: dict[int, Affine] = {}
        for value, loops in zip(node.inputs, space_axes(node), strict=False):
            for loop, size in zip(loops, self.shape(value) if loops else (), strict=True):
                if loop >= 0 and size != Affine(1) and (loop not in found or not size.terms):
                    found[loop] = size
        return found
