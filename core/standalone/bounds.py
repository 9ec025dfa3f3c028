"""How large an array or a list can become, in any call.

    filled = min(self.position, 128)
    scores = q @ self.keys[:filled].T          at most 128

A bound of a sum is found by replacing its newest unknown with what defines it, case by case, or by
what a test has said of it. Values that travel round a loop, or from call to call, have bounds in a
table, which rise until they hold. Compiled code checks each size again, so safety rests on none.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from recursive.annotations.types import Array, Scalar, Singleton
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, checks, control, kernels, objects, python, reductions
from recursive.core.ops import elementwise as ew
from recursive.core.passes import queries
from recursive.core.standalone.linear import (
    Atom,
    Formulas,
    Linear,
    can_have,
    conditions_in,
    unknown,
)
from recursive.core.standalone.origins import Origins, Root, calls

Facts = Sequence[Linear]
"""Sums that are at most zero."""
IMPOSSIBLE, UNBOUNDED = -math.inf, math.inf
_HUGE = 1 << 31
_MOST_STEPS = 600
_PATIENCE = 3
"""How often a bound rises before it starts to leap."""


class Bounds:
    def __init__(self, graphs: Sequence[Graph], origins: Origins) -> None:
        nodes = [node for graph in graphs for node in graph.body.walk()]
        self._origins, self._formulas = origins, Formulas(origins.nodes)
        self._conditions = {n: known for g in graphs for n, known in conditions_in(g.body)}
        self._age: dict[Value, int] = defaultdict(int)
        self._senders: dict[Value, list[tuple[Value, Node]]] = defaultdict(list)
        for position, node in enumerate(nodes):
            params = [param for block in node.blocks for param in block.params]
            self._age.update(dict.fromkeys(params, position))
            if node.parent and node.parent.owner and node is node.parent.terminator:
                self._age.update(dict.fromkeys(node.parent.owner.results, position))
            self._age.update(dict.fromkeys(node.results, position))
            for sent, receiver in queries.transfers(node):
                self._senders[receiver].append((sent, node))
        self._boxed_at = _where_boxed(nodes)
        self._facts: dict[Node, Facts] = {}
        self._table: dict[tuple[Atom, int], float] = {}
        self._is_settling, self._steps = False, 0
        self._measuring: set[Root] = set()

    def extent(self, root: Root) -> float:
        """The bytes that an array spans."""
        if isinstance(root, Value):
            return self.bytes(root)
        start, stop = byte_bounds(np.asarray(root.value))
        return stop - start

    def bytes(self, array: Value, at: Node | None = None) -> float:
        sizes = [self.most(size, at or array.node) for size in self._formulas.shape(array)]
        type = queries.array_type(array)
        total = 0 if min(sizes, default=1) <= 0 else math.prod(sizes) * type.dtype.itemsize
        return total if total < _HUGE or None not in type.shape else UNBOUNDED

    def length(self, root: Root) -> float:
        """Of a list or a tuple."""
        if root in self._measuring:
            return UNBOUNDED
        self._measuring.add(root)
        total = self.first_length(root) + sum(self.appended(root, n) for n in self.appends(root))
        self._measuring.remove(root)
        return total if total < _HUGE else UNBOUNDED

    def appends(self, root: Root) -> list[Node]:
        found = (node for node in self._origins.nodes if node.op is python.APPEND)
        return [node for node in found if root in self._origins.roots(node.inputs[0])]

    def first_length(self, root: Root) -> float:
        if isinstance(root, Singleton):
            sequence: Any = root.value
            return len(sequence)
        node = root.node
        assert node
        if calls(node, operator.getitem):
            part: Any = self._origins.constant(node.inputs[1])
            return _longest_slice(self._longest(node.inputs[0]), part.value)
        if calls(node, operator.mul):
            counts = self._incoming(node.inputs[1], None)
            return max(0, *(self.most(count, node) for count, _ in counts))
        return len(node.inputs)

    def _longest(self, sequence: Value) -> float:
        return max(map(self.length, self._origins.roots(sequence)), default=0)

    def appended(self, root: Root, append: Node) -> float:
        """How often `append` can run on one object."""
        target, loops = append.inputs[0], queries.enclosing_loops(append)
        if target.node and target.node.op is objects.UNBOX:
            target = target.node.inputs[0]
        if isinstance(root, Value) and root.node and target is root:
            loops = [loop for loop in loops if loop not in queries.enclosing_loops(root.node)]
        elif isinstance(root, Singleton) or root in self._origins.lasting:
            return UNBOUNDED
        trips = [self._trips(loop, append) for loop in loops]
        return math.prod(trips) if all(trips) else 0

    def _trips(self, loop: Node, at: Node) -> float:
        """In how many iterations `at` can be reached: some int must move the same way in each."""
        fewest = UNBOUNDED
        for param, first in zip(loop.blocks[0].params, loop.inputs, strict=True):
            for sign in (1, -1) if can_have(param, None) and can_have(first, None) else ():
                if (step := -self._growth((param, None), -sign)) >= 1:
                    way = (unknown(param) - self._formulas.of(first)) * sign
                    steps = self.most(way, at) / step if step < math.inf else 0
                    fewest = min(
                        fewest,
                        max(math.floor(steps) + 1, 0) if math.isfinite(steps) else max(steps, 0),
                    )
        return fewest

    def _growth(self, atom: Atom, sign: int) -> float:
        """The most that one iteration adds to a parameter of its loop."""
        changes = (
            self.most((self._formulas.of(sent, atom[1]) - unknown(*atom)) * sign, jump)
            for sent, jump in self._senders[atom[0]]
            if jump.op is control.CONTINUE and can_have(sent, atom[1])
        )
        return max(changes, default=IMPOSSIBLE)

    def most(self, sum: Linear, at: Node | None) -> float:
        outer, self._steps = self._steps, 0
        found = self._most(sum, self._facts_at(at) if at else ())
        self._steps = outer
        return found

    def _facts_at(self, node: Node) -> Facts:
        if node not in self._facts:
            tests = self._conditions[node]
            self._facts[node] = [fact for test in tests for fact in self._formulas.facts(*test)]
        return self._facts[node]

    def _most(self, sum: Linear, facts: Facts) -> float:
        if not sum.terms:
            return sum.constant
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return UNBOUNDED
        atom = max(sum.terms, key=lambda atom: self._age[atom[0]])
        factor, best = sum.terms[atom], UNBOUNDED
        for fact in facts:
            if (own := fact.terms.get(atom, 0)) * factor > 0 and factor % own == 0:
                others = [other for other in facts if atom not in other.terms]
                best = min(best, self._most(sum - fact * (factor // own), others))
        return min(best, *self._by_definition(atom, factor, sum - unknown(*atom) * factor, facts))

    def _by_definition(
        self, atom: Atom, factor: int, rest: Linear, facts: Facts
    ) -> Iterator[float]:
        """Some bounds of `factor * atom + rest`."""
        (value, axis), of = atom, self._formulas.of
        node, sign = value.node, 1 if factor > 0 else -1

        def case(replacement: Linear, *more: Linear) -> float:
            return self._most(replacement * factor + rest, [*more, *facts])

        if axis is not None and factor < 0:
            yield case(Linear(0))
        if node and node.blocks and value in self._senders:
            senders = (pair for pair in self._senders[value] if can_have(pair[0], axis))
            cases = (case(of(sent, axis), *self._news(jump, node)) for sent, jump in senders)
            yield max(cases, default=IMPOSSIBLE)
        elif node and node.op is arrays.SLICE:
            yield case(of(node.inputs[2]))
            yield case(of(node.inputs[0], axis)) if factor > 0 else UNBOUNDED
        elif node and node.op in (ew.MAXIMUM, ew.MINIMUM):
            pick = max if (node.op is ew.MAXIMUM) == (factor > 0) else min
            yield pick(case(of(operand)) for operand in node.inputs)
        elif node and node.op is ew.WHERE:
            test, *sides = node.inputs
            arms = zip(sides, (True, False), strict=True)
            yield max(case(of(side), *self._formulas.facts(test, holds)) for side, holds in arms)
        elif node and node.op is checks.POSITION:
            yield case(of(node.inputs[1]) - 1 if factor > 0 else Linear(0))
        else:
            is_carried = value in self._senders or (node and node.op is objects.UNBOX)
            own = self._settled(atom, sign) if is_carried else self._extreme(value, sign)
            own = min(own, _of_dtype(value, sign) if axis is None else UNBOUNDED)
            yield _plus(own * abs(factor), self._most(rest, facts)) if own < UNBOUNDED else own

    def _news(self, jump: Node, construct: Node) -> Facts:
        return self._facts_at(jump)[len(self._facts_at(construct)) :]

    def _extreme(self, value: Value, sign: int) -> float:
        """The most that `sign * value` can be, where it is no sum."""
        if not (node := value.node):
            return UNBOUNDED
        if node.op is objects.LENGTH:
            return self._longest(node.inputs[0]) if sign > 0 else 0
        if node.op in (arrays.REDUCE, kernels.MAP_REDUCE) and _counts(node, value):
            formulas, is_kernel = self._formulas, node.op is kernels.MAP_REDUCE
            sizes = formulas.space(node).values() if is_kernel else formulas.shape(node.inputs[0])
            return math.prod(max(self.most(size, node), 1) for size in sizes) if sign > 0 else 0
        if node.op is arrays.ELEMENT:
            return max(
                (self._of_table(r, sign) for r in self._origins.roots(node.inputs[0])),
                default=UNBOUNDED,
            )
        if node.op in _NONLINEAR or node.op is checks.CHECKED:
            (low, high), (least, most) = (self._range(operand, node) for operand in node.inputs[:2])
            if node.op is ew.REMAINDER and least >= 0:
                return most - 1 if sign > 0 else 0
            if node.op is ew.BITWISE_AND and max(low, least) >= 0:
                return min(m for n, m in ((low, high), (least, most)) if n >= 0) if sign > 0 else 0
            if node.op is ew.FLOOR_DIVIDE and least >= 0:
                top = max(high if sign > 0 else -low, 0)
                return (
                    top if top == UNBOUNDED else (top + (sign < 0) * max(least, 1)) // max(least, 1)
                )
            if node.op in (ew.MULTIPLY, checks.CHECKED) and min(low, least) >= 0:
                return (high * most if min(high, most) > 0 else 0) if sign > 0 else 0
        return UNBOUNDED

    def _range(self, value: Value, at: Node) -> tuple[float, float]:
        sum = self._formulas.of(value)
        return -self.most(sum * -1, at), self.most(sum, at)

    def _of_table(self, root: Root, sign: int) -> float:
        if isinstance(root, Value) or root in self._origins.changed:
            return UNBOUNDED
        table = np.asarray(root.value)
        return sign * int(table.max(initial=0) if sign > 0 else table.min(initial=0))

    def _incoming(self, boxed: Value, axis: int | None) -> Iterator[tuple[Linear, Node | None]]:
        for content in self._origins.contents(boxed):
            if isinstance(content, Value):
                if can_have(content, axis):
                    yield self._formulas.of(content, axis), self._boxed_at.get(content)
            elif axis is None and isinstance(content.value, int | np.integer):
                yield Linear(int(content.value)), None
            elif axis is not None and axis < len(shape := getattr(content.value, "shape", ())):
                yield Linear(shape[axis]), None

    def _evaluate(self, atom: Atom, sign: int) -> float:
        """The bound of a carried value, if the table is right about the earlier ones."""
        value, axis = atom
        if node := value.node:
            incoming = self._incoming(node.inputs[0], axis)
            return max((self.most(n * sign, at) for n, at in incoming), default=IMPOSSIBLE)
        senders = [pair for pair in self._senders[value] if can_have(pair[0], axis)]
        bounds = [self.most(self._formulas.of(sent, axis) * sign, jump) for sent, jump in senders]
        if not senders or (loop := senders[0][1]).op is not control.LOOP:
            return max(bounds, default=IMPOSSIBLE)
        if (growth := self._growth(atom, sign)) <= 0:
            return bounds[0]
        trips = sum(self._trips(loop, jump) for _, jump in senders[1:])
        return min(max(bounds), _plus(bounds[0], trips * growth if trips else 0))

    def _settled(self, atom: Atom, sign: int) -> float:
        table = self._table
        if (atom, sign) not in table:
            old = len(table)
            table[atom, sign] = IMPOSSIBLE
            if not self._is_settling:
                self._is_settling, measuring, self._measuring = True, self._measuring, set()
                self._settle(old)
                self._is_settling, self._measuring = False, measuring
        return table[atom, sign]

    def _settle(self, old: int) -> None:
        """Of all but the first `old` entries, to which asking adds more."""
        table, rises = self._table, defaultdict[object, int](int)
        while True:
            before = dict(table)
            for key in [*table][old:]:
                if (found := self._evaluate(*key)) > table[key]:
                    rises[key] += 1
                    leap = 2 ** (rises[key] - _PATIENCE) if rises[key] > _PATIENCE else 0
                    table[key] = found + leap if max(found, leap) < _HUGE else UNBOUNDED
            if table == before:
                break
        for key in [*table][old:] * 2:  # a leap may have gone too far
            table[key] = min(table[key], self._evaluate(*key))


_NONLINEAR = (ew.REMAINDER, ew.BITWISE_AND, ew.FLOOR_DIVIDE, ew.MULTIPLY)


def _where_boxed(nodes: Sequence[Node]) -> dict[Value, Node]:
    """For each value, a node such that all that is known there is known wherever it is boxed."""
    boxes: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for value in node.inputs if node.op in (objects.BOX, checks.CHECKPOINT) else ():
            boxes[value].append(node)
    return {
        v: v.node if len(found) > 1 and v.node else found[0]
        for v, found in boxes.items()
        if len(found) == 1 or v.node
    }


def _longest_slice(longest: float, part: slice) -> float:
    """One that starts from one end and stops from the other may be longer in a shorter list."""
    if longest == UNBOUNDED:
        return longest
    lengths = longest, *(abs(end) for end in (part.start, part.stop) if end is not None)
    return max(len(range(int(min(length, longest)))[part]) for length in lengths)


def _plus(a: float, b: float) -> float:
    return IMPOSSIBLE if IMPOSSIBLE in (a, b) else a + b


def _of_dtype(value: Value, sign: int) -> float:
    if not isinstance(value.type, Scalar) or (dtype := value.type.dtype).itemsize > 2:
        return UNBOUNDED
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if sign > 0 else -low


def _counts(reduction: Node, result: Value) -> bool:
    """Whether it gives a position, or a number of truths."""
    if reduction.attrs["reduction"] in (reductions.ARGMAX, reductions.ARGMIN):
        return result is reduction.results[0]
    term = (reduction.blocks[0].terminator if reduction.blocks else reduction).inputs[0]
    while term.node and term.node.op is ew.CAST:
        term = term.node.inputs[0]
    is_truth = isinstance(term.type, Array | Scalar) and term.type.dtype.kind == "b"
    return is_truth and reduction.attrs["reduction"] is reductions.SUM
