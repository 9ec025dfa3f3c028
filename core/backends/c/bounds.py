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

import numpy as np
from numpy.lib.array_utils import byte_bounds

from recursive.annotations.types import Singleton
from recursive.core.analysis import queries
from recursive.core.backends.c import ranges
from recursive.core.backends.c.linear import (
    Atom,
    Formulas,
    Linear,
    can_have,
    conditions_in,
    unknown,
)
from recursive.core.backends.c.origins import Origins, Root, calls, room_of
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, checks, control, objects, python
from recursive.core.ops import elementwise as ew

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
        self.origins, self.formulas = origins, Formulas(origins.nodes)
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
            if node.op is control.FOR_RANGE:
                repeats = ((params[0], jump) for jump in queries.repeats_of(node))
                self._senders[params[0]] = [(node.inputs[0], node), *repeats]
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
        sizes = [self.most(size, at or array.node) for size in self.formulas.shape(array)]
        type = queries.array_type(array)
        total = 0 if min(sizes, default=1) <= 0 else math.prod(sizes) * type.dtype.itemsize
        return total if total < _HUGE or None not in type.shape else UNBOUNDED

    def length(self, root: Root) -> float:
        """The most items that a list or a tuple can have."""
        if root in self._measuring:
            return UNBOUNDED
        self._measuring.add(root)
        total = self.first_length(root) + sum(self.appended(root, n) for n in self.appends(root))
        self._measuring.remove(root)
        return total if total < _HUGE else UNBOUNDED

    def appends(self, root: Root) -> list[Node]:
        found = (node for node in self.origins.nodes if node.op is python.APPEND)
        return [node for node in found if root in self.origins.roots(node.inputs[0])]

    def first_length(self, root: Root) -> float:
        if isinstance(root, Singleton):
            return room_of(root)
        node = root.node
        assert node
        if calls(node, operator.getitem, list):
            return _longest_slice(self.longest(node.inputs[0]), self.origins.slice_of(node))
        if calls(node, operator.mul):
            counts = self._incoming(node.inputs[1], None)
            return max(0, *(self.most(count, node) for count, _ in counts))
        return len(node.inputs)

    def longest(self, sequence: Value) -> float:
        return max(map(self.length, self.origins.roots(sequence)), default=0)

    def appended(self, root: Root, append: Node) -> float:
        """How often `append` can run on one object."""
        target, loops = append.inputs[0], queries.enclosing_loops(append)
        if target.node and target.node.op is objects.UNBOX:
            target = target.node.inputs[0]
        if isinstance(root, Value) and root.node and target is root:
            loops = [loop for loop in loops if loop not in queries.enclosing_loops(root.node)]
        elif isinstance(root, Singleton) or root in self.origins.lasting:
            return UNBOUNDED
        trips = [self._trips(loop, append) for loop in loops]
        return math.prod(trips) if all(trips) else 0

    def _trips(self, loop: Node, at: Node) -> float:
        """In how many iterations `at` can be reached: some int must move the same way in each."""
        fewest = UNBOUNDED
        for param in loop.blocks[0].params:
            first, _ = self._senders[param][0]
            for sign in (1, -1) if can_have(param, None) and can_have(first, None) else ():
                if (step := -self._growth((param, None), -sign)) >= 1:
                    way = (unknown(param) - self.formulas.of(first)) * sign
                    if (distance := self.most(way, at)) < UNBOUNDED:
                        fewest = min(fewest, distance // step + 1 if distance >= 0 else 0)
        return fewest

    def _growth(self, atom: Atom, sign: int) -> float:
        """The most that one iteration adds to a parameter of its loop."""
        changes = (
            self.most((self._received(atom, sent) - unknown(*atom)) * sign, jump)
            for sent, jump in self._senders[atom[0]]
            if jump.op is control.CONTINUE and can_have(sent, atom[1])
        )
        return max(changes, default=IMPOSSIBLE)

    def _received(self, atom: Atom, sent: Value) -> Linear:
        """What `atom` becomes when it is sent `sent`. A counter sends itself, and gains one."""
        return self.formulas.of(sent, atom[1]) + (sent is atom[0] and sent in self.formulas.stops)

    def most(self, sum: Linear, at: Node | None) -> float:
        outer, self._steps = self._steps, 0
        found = self._most(sum, self._facts_at(at) if at else ())
        self._steps = outer
        return found

    def _facts_at(self, node: Node) -> Facts:
        if node not in self._facts:
            tests = self._conditions[node]
            self._facts[node] = [fact for test in tests for fact in self.formulas.facts(*test)]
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
        (value, axis), of = atom, self.formulas.of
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
            yield max(case(of(side), *self.formulas.facts(test, holds)) for side, holds in arms)
        elif node and node.op is checks.POSITION:
            yield case(of(node.inputs[1]) - 1 if factor > 0 else Linear(0))
        else:
            is_carried = value in self._senders or (node and node.op is objects.UNBOX)
            own = self._settled(atom, sign) if is_carried else ranges.extreme(self, value, sign)
            own = min(own, ranges.of_dtype(value, sign) if axis is None else UNBOUNDED)
            yield _plus(own * abs(factor), self._most(rest, facts)) if own < UNBOUNDED else own

    def _news(self, jump: Node, construct: Node) -> Facts:
        return self._facts_at(jump)[len(self._facts_at(construct)) :]

    def _incoming(self, boxed: Value, axis: int | None) -> Iterator[tuple[Linear, Node | None]]:
        for content in self.origins.contents(boxed):
            if isinstance(content, Value):
                if can_have(content, axis):
                    yield self.formulas.of(content, axis), self._boxed_at.get(content)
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
        bounds = [self.most(self._received(atom, sent) * sign, jump) for sent, jump in senders]
        if not senders or (loop := senders[0][1]).op not in control.LOOPS:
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
        """Raise the table's entries past the first `old` to a fixed point. That may add more."""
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


def _where_boxed(nodes: Sequence[Node]) -> dict[Value, Node | None]:
    """For each value, a node at which no more is known than wherever it is boxed."""
    found: dict[Value, Node | None] = {}
    for node in nodes:
        for value in node.inputs if node.op in (objects.BOX, checks.DEOPT_STATE) else ():
            found[value] = value.node if value in found else node
    return found


def _longest_slice(longest: float, part: slice) -> float:
    """The most items in this slice of any list up to `longest`. A shorter list may give more."""
    if longest == UNBOUNDED:
        return longest
    lengths = longest, *(abs(end) for end in (part.start, part.stop) if end is not None)
    return max(len(range(int(min(length, longest)))[part]) for length in lengths)


def _plus(a: float, b: float) -> float:
    return IMPOSSIBLE if IMPOSSIBLE in (a, b) else a + b
