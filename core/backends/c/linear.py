"""Ints and sizes as sums of unknowns, and what branches and guards say about them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from recursive.annotations.join import members
from recursive.annotations.types import Array, Scalar
from recursive.core.analysis import queries
from recursive.core.analysis.sizes import space_axes
from recursive.core.ir import Block, Node, Op, Value
from recursive.core.ops import arrays, checks, control, kernels, objects
from recursive.core.ops import elementwise as ew

Atom = tuple[Value, int | None]
"""An int, or the size of an array along an axis."""
Condition = tuple[Value, bool]
"""A bool and what it is known to be, or a loop's counter and whether it is below its stop."""


@dataclass(frozen=True)
class Linear:
    constant: int = 0
    terms: Mapping[Atom, int] = field(default_factory=dict)

    def __add__(self, other: Linear | int) -> Linear:
        other = Linear(other) if isinstance(other, int) else other
        atoms = {**self.terms, **other.terms}
        sums = {atom: self.terms.get(atom, 0) + other.terms.get(atom, 0) for atom in atoms}
        return Linear(self.constant + other.constant, {a: n for a, n in sums.items() if n})

    def __mul__(self, factor: int) -> Linear:
        terms = {atom: n * factor for atom, n in self.terms.items() if factor}
        return Linear(self.constant * factor, terms)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1


def unknown(value: Value, axis: int | None = None) -> Linear:
    return Linear(0, {(value, axis): 1})


def is_integer(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.type.dtype.kind in "iub"


def can_have(value: Value, axis: int | None) -> bool:
    """Whether the value, or some member of its union, is an int or has this axis."""
    if axis is None:
        return any(isinstance(t, Scalar) and t.dtype.kind in "iub" for t in members(value.type))
    return any(isinstance(t, Array) and axis < t.rank for t in members(value.type))


class Formulas:
    """The linear form of each int and size in some nodes. It is exact unless an int overflows."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._known: dict[Atom, Linear] = {}
        self._untiled: dict[Value, Value] = {}
        """Tiles count as one tile of all the rows."""
        self.stops: dict[Value, Value] = {}
        """Of the counter of each `for_range`."""
        for node in nodes:
            if node.op is control.FOR_RANGE:
                self.stops[queries.counter_of(node)] = node.inputs[1]
            if node.op is kernels.TILES:
                (block,) = node.blocks
                self._untiled.update(zip(block.params, node.inputs[1:], strict=True))
                self._untiled.update(zip(node.results, block.terminator.inputs, strict=True))
            for value in node.results:  # in order, so that a long chain needs no deep recursion
                if isinstance(value.type, Array):
                    self.shape(value)
                elif is_integer(value):
                    self.of(value)

    def of(self, value: Value, axis: int | None = None) -> Linear:
        if (value, axis) not in self._known:
            self._known[value, axis] = self._derive(value, axis) or unknown(value, axis)
        return self._known[value, axis]

    def shape(self, array: Value) -> list[Linear]:
        return [self.of(array, axis) for axis in range(queries.array_type(array).rank)]

    def _derive(self, value: Value, axis: int | None) -> Linear | None:
        type, node = value.type, value.node
        if isinstance(type, Array) and axis is not None and (size := type.shape[axis]) is not None:
            return Linear(size)
        if value in self._untiled:
            return self.of(self._untiled[value], axis)
        if not node:
            return None
        if node.op in (objects.WIDEN, objects.NARROW) and can_have(node.inputs[0], axis):
            return self.of(node.inputs[0], axis)
        if axis is None:
            return self._number(node) if is_integer(value) else None
        return self._size(node, axis) if isinstance(type, Array) else None

    def _number(self, node: Node) -> Linear | None:
        if node.op is control.CONSTANT:
            return Linear(int(node.attrs["value"]))
        if node.op is arrays.DIM:
            return self.of(node.inputs[0], node.attrs["axis"])
        operands = queries.operands(node)
        if not operands or not all(map(is_integer, operands)) or node.blocks:
            return None
        assert isinstance(node.result.type, Scalar)
        if node.result.type.dtype != np.int64:
            return None
        name = node.attrs.get("operation") or _ARITHMETIC.get(node.op)
        match name, [*map(self.of, operands)]:
            case "same", [a]:
                return a
            case "negate", [a]:
                return a * -1
            case "add", [a, b]:
                return a + b
            case "sub", [a, b]:
                return a - b
            case "mul", [a, b] if not (a.terms and b.terms):
                return a * b.constant if a.terms else b * a.constant
        return None

    def _size(self, node: Node, axis: int) -> Linear | None:
        if node.op in (arrays.EMPTY, arrays.REMAP, arrays.RESHAPE):
            return self.of(node.inputs[axis + (node.op is not arrays.EMPTY)])
        if node.op is arrays.PICK:
            return self.of(node.inputs[0], axis + (axis >= node.attrs["axis"]))
        if node.op is arrays.SLICE:
            return None if axis == node.attrs["axis"] else self.of(node.inputs[0], axis)
        if node.op is arrays.REDUCE:
            shape, gone = self.shape(node.inputs[0]), node.attrs["axes"]
            return [n for i, n in enumerate(shape) if node.attrs["keepdims"] or i not in gone][axis]
        if node.op in (*kernels.KERNELS, arrays.MATMUL) or isinstance(node.op, ew.Elementwise):
            return self.space(node).get(space_axes(node)[-1][axis], Linear(1))
        return None

    def space(self, node: Node) -> dict[int, Linear]:
        """The sizes of the loops of a kernel. Guards have made those of its operands agree."""
        found: dict[int, Linear] = {}
        for value, loops in zip(node.inputs, space_axes(node), strict=False):
            for axis, loop in enumerate(loops):
                if (size := queries.array_type(value).shape[axis]) != 1:
                    is_better = loop not in found or size is not None
                    found[loop] = self.of(value, axis) if is_better else found[loop]
        return found

    def facts(self, condition: Value, holds: bool) -> Iterator[Linear]:
        """Sums that are then at most zero."""
        if stop := self.stops.get(condition):
            excess = self.of(condition) - self.of(stop)
            yield excess + 1 if holds else excess * -1
        if not (node := condition.node):
            return
        if node.op is ew.LOGICAL_NOT:
            yield from self.facts(node.inputs[0], not holds)
        elif node.op in ((ew.LOGICAL_AND, ew.BITWISE_AND) if holds else (ew.LOGICAL_OR,)):
            for operand in node.inputs:
                yield from self.facts(operand, holds)
        elif node.op is control.IF and len(node.results) == 1:
            yield from self._of_short_circuit(node, holds)
        elif node.op in _COMPARISONS and all(map(is_integer, node.inputs)):
            difference = self.of(node.inputs[0]) - self.of(node.inputs[1])
            for sign, margin in _COMPARISONS[node.op][not holds]:
                yield difference * sign + margin

    def _of_short_circuit(self, branch: Node, holds: bool) -> Iterator[Linear]:
        """In `a and b`, one arm gives `a` itself, which cannot be what holds."""
        if not all(map(_falls_through, branch.blocks)):
            return
        test, taken, other = branch.inputs[0], *branch.blocks[:: 1 if holds else -1]
        given = other.terminator.inputs[0]
        if given is test or (given.node and given.node.attrs.get("value") is (not holds)):
            yield from self.facts(test, holds)
            yield from self.facts(taken.terminator.inputs[0], holds)


_ARITHMETIC: dict[Op, str] = {
    ew.CAST: "same",
    ew.NEGATIVE: "negate",
    ew.ADD: "add",
    ew.SUBTRACT: "sub",
    ew.MULTIPLY: "mul",
}
_BELOW, _AT_MOST, _ABOVE, _AT_LEAST = (1, 1), (1, 0), (-1, 1), (-1, 0)
_COMPARISONS = {
    ew.LESS: ([_BELOW], [_AT_LEAST]),
    ew.LESS_EQUAL: ([_AT_MOST], [_ABOVE]),
    ew.GREATER: ([_ABOVE], [_AT_MOST]),
    ew.GREATER_EQUAL: ([_AT_LEAST], [_BELOW]),
    ew.EQUAL: ([_AT_MOST, _AT_LEAST], []),
    ew.NOT_EQUAL: ([], [_AT_MOST, _AT_LEAST]),
}
"""What each says of `a - b` if it holds, and if it does not."""


def conditions_in(
    block: Block, known: tuple[Condition, ...] = ()
) -> Iterator[tuple[Node, tuple[Condition, ...]]]:
    """Each node, with what is sure to have been tested before it."""
    for node in block.nodes:
        yield node, known
        if node.op is control.IF:
            sides = [(node.inputs[0], holds) for holds in (True, False)]
            for arm, side in zip(node.blocks, sides, strict=True):
                yield from conditions_in(arm, (*known, side))
            ends = [s for arm, s in zip(node.blocks, sides, strict=True) if _falls_through(arm)]
            known = (*known, *ends) if len(ends) == 1 else known
            continue
        for inner in node.blocks:
            counter = node.blocks[0].params[:1] if node.op is control.FOR_RANGE else ()
            counting = ((value, inner is node.blocks[0]) for value in counter)
            yield from conditions_in(inner, (*known, *counting))
        if node.op is checks.GUARD:
            known = (*known, (node.inputs[0], True))


def _falls_through(block: Block) -> bool:
    return bool(block.nodes) and block.terminator.op is control.END
