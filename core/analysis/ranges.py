"""The most that an affine form can be at some node of a typed graph.

    filled = min(position, 128)
    scores = q @ keys[:filled].T          at most 128

A bound is found by replacing the form's newest unknown with what defines it, case by case, or by
what a test has said of it. Values that travel round a loop have bounds in a table, which rise until
they hold. No int is taken to wrap round, so code that relies on a bound must check it again.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from recursive.annotations.types import Array, Scalar
from recursive.core.analysis import queries
from recursive.core.analysis.affine import (
    Affine,
    AffineForms,
    Atom,
    can_have,
    is_integer,
    unchecked_op,
    unknown,
)
from recursive.core.analysis.queries import falls_through
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import arrays, checks, control, kernels, reductions
from recursive.core.ops import elementwise as ew

Facts = Sequence[Affine]
"""Forms that are at most zero."""
Interval = tuple[float, float]
IMPOSSIBLE, UNBOUNDED = -math.inf, math.inf
HUGE = 1 << 31
_MOST_STEPS = 600
_PATIENCE = 3
"""How often a bound rises before it starts to leap."""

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
_ARITHMETIC = (ew.MULTIPLY, ew.FLOOR_DIVIDE, ew.REMAINDER, ew.BITWISE_AND)
_MONOTONE: dict[object, Callable[[float, float], float]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: lambda a, b: a and b and a * b,
    np.floor_divide: lambda a, b: a if math.isinf(a) else b and a // b,
    np.maximum: max,
    np.minimum: min,
    np.less: operator.lt,
    np.less_equal: operator.le,
}


def interval_of(ufunc: object, a: Interval, b: Interval) -> Interval:
    """The least and the most that it gives for ints in these intervals, if none wraps round."""
    if ufunc is np.remainder and b[0] >= 0:
        return 0, max(b[1] - 1, 0)
    if ufunc is np.bitwise_and and max(a[0], b[0]) >= 0:
        return 0, min(most for least, most in (a, b) if least >= 0)
    if ufunc not in _MONOTONE or (ufunc is np.floor_divide and b[0] < 0):
        return -UNBOUNDED, UNBOUNDED
    corners = (b[0], max(b[0], 1), max(b)) if ufunc is np.floor_divide else b
    ends = [*itertools.starmap(_MONOTONE[ufunc], itertools.product(a, corners))]
    return min(ends), max(ends)


class Ranges:
    """Range analysis. A subclass that knows what is in memory extends `_extreme`, `_evaluate`."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        nodes = [node for graph in graphs for node in graph.body.walk()]
        self.forms = AffineForms(nodes)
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
        self._facts: dict[Node | None, Facts] = {None: ()}
        for graph in graphs:
            self._note_facts(graph.body, ())
        self._table: dict[tuple[Atom, int], float] = {}
        self._is_settling, self._steps = False, 0

    def most(self, form: Affine, at: Node | None) -> float:
        outer, self._steps = self._steps, 0
        found = self._most(form, self._facts[at])
        self._steps = outer
        return found

    def interval(self, number: Value, at: Node | None) -> Interval:
        form = self.forms.of(number)
        return -self.most(form * -1, at), self.most(form, at)

    def trips(self, loop: Node, at: Node) -> float:
        """In how many iterations `at` can be reached: some int must move the same way in each."""
        fewest = UNBOUNDED
        for param in loop.blocks[0].params:
            first, _ = self._senders[param][0]
            for sign in (1, -1) if can_have(param, None) and can_have(first, None) else ():
                if (step := -self._growth((param, None), -sign)) >= 1:
                    way = (unknown(param) - self.forms.of(first)) * sign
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

    def _received(self, atom: Atom, sent: Value) -> Affine:
        """What `atom` becomes when it is sent `sent`. A counter sends itself, and gains one."""
        entry = self._senders[atom[0]][0][1]
        is_counter = entry.op is control.FOR_RANGE and sent is atom[0] is queries.counter_of(entry)
        return self.forms.of(sent, atom[1]) + is_counter

    # What tests have said

    def _note_facts(self, block: Block, known: Facts) -> None:
        for node in block.nodes:
            self._facts[node] = known
            sides = [[*known, *self._on_entry(node, it is node.blocks[0])] for it in node.blocks]
            for inner, side in zip(node.blocks, sides, strict=True):
                self._note_facts(inner, side)
            if node.op is checks.GUARD:
                known = [*known, *self._implied(node.inputs[0], True)]
            elif node.op is control.IF and sum(ends := [*map(falls_through, node.blocks)]) == 1:
                known = sides[ends.index(True)]

    def _on_entry(self, node: Node, is_first_block: bool) -> Iterator[Affine]:
        if node.op is control.IF:
            yield from self._implied(node.inputs[0], is_first_block)
        elif node.op is control.FOR_RANGE:
            excess = unknown(queries.counter_of(node)) - self.forms.of(node.inputs[1])
            yield excess + 1 if is_first_block else excess * -1

    def _implied(self, condition: Value, holds: bool) -> Iterator[Affine]:
        if not (node := condition.node):
            return
        if node.op is ew.LOGICAL_NOT:
            yield from self._implied(node.inputs[0], not holds)
        elif node.op in ((ew.LOGICAL_AND, ew.BITWISE_AND) if holds else (ew.LOGICAL_OR,)):
            for operand in node.inputs:
                yield from self._implied(operand, holds)
        elif node.op is control.IF and len(node.results) == 1:
            yield from self._of_short_circuit(node, holds)
        elif node.op in _COMPARISONS and all(map(is_integer, node.inputs)):
            difference = self.forms.of(node.inputs[0]) - self.forms.of(node.inputs[1])
            for sign, margin in _COMPARISONS[node.op][not holds]:
                yield difference * sign + margin

    def _of_short_circuit(self, branch: Node, holds: bool) -> Iterator[Affine]:
        """In `a and b`, one arm gives `a` itself, which cannot be what holds."""
        if not all(map(falls_through, branch.blocks)):
            return
        test, taken, other = branch.inputs[0], *branch.blocks[:: 1 if holds else -1]
        given = other.terminator.inputs[0]
        if given is test or (given.node and given.node.attrs.get("value") is (not holds)):
            yield from self._implied(test, holds)
            yield from self._implied(taken.terminator.inputs[0], holds)

    # The search

    def _most(self, form: Affine, facts: Facts) -> float:
        if not form.terms:
            return form.constant
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return UNBOUNDED
        atom = max(form.terms, key=lambda atom: self._age[atom[0]])
        factor, best = form.terms[atom], UNBOUNDED
        for fact in facts:
            if (own := fact.terms.get(atom, 0)) * factor > 0 and factor % own == 0:
                others = [other for other in facts if atom not in other.terms]
                best = min(best, self._most(form - fact * (factor // own), others))
        return min(best, *self._by_definition(atom, factor, form - unknown(*atom) * factor, facts))

    def _by_definition(
        self, atom: Atom, factor: int, rest: Affine, facts: Facts
    ) -> Iterator[float]:
        """Some bounds of `factor * atom + rest`."""
        (value, axis), of = atom, self.forms.of
        node, sign = value.node, 1 if factor > 0 else -1

        def case(replacement: Affine, *more: Affine) -> float:
            return self._most(replacement * factor + rest, [*more, *facts])

        if axis is not None and factor < 0:
            yield case(Affine(0))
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
            yield max(case(of(side), *self._implied(test, holds)) for side, holds in arms)
        elif node and node.op is checks.POSITION:
            yield case(of(node.inputs[1]) - 1 if factor > 0 else Affine(0))
        else:
            own = min(self._extreme(atom, sign), _of_dtype(value, sign))
            yield _plus(own * abs(factor), self._most(rest, facts)) if own < UNBOUNDED else own

    def _news(self, jump: Node, construct: Node) -> Facts:
        return self._facts[jump][len(self._facts[construct]) :]

    def _extreme(self, atom: Atom, sign: int) -> float:
        """The most that `sign * atom` can be, for one that has no cases."""
        value, node = atom[0], atom[0].node
        if not node:
            return self._settled(atom, sign) if value in self._senders else UNBOUNDED
        if node.op in (arrays.REDUCE, kernels.MAP_REDUCE) and _counts(node, value):
            forms, is_kernel = self.forms, node.op is kernels.MAP_REDUCE
            sizes = forms.space(node).values() if is_kernel else forms.shape(node.inputs[0])
            return math.prod(max(self.most(size, node), 1) for size in sizes) if sign > 0 else 0
        if not isinstance(op := unchecked_op(node), ew.Elementwise) or op not in _ARITHMETIC:
            return UNBOUNDED
        # With zero in the intervals, a bound that falls round a loop stops there, and never leaps.
        a, b = (self.interval(operand, node) for operand in node.inputs[:2])
        b = b if op is ew.FLOOR_DIVIDE else _with_zero(b)
        return max(sign * end for end in interval_of(op.reference, _with_zero(a), b))

    # Values that are carried

    def _evaluate(self, atom: Atom, sign: int) -> float:
        """The bound of a carried value, if the table is right about the earlier ones."""
        value, axis = atom
        senders = [pair for pair in self._senders[value] if can_have(pair[0], axis)]
        bounds = [self.most(self._received(atom, sent) * sign, jump) for sent, jump in senders]
        if not senders or (loop := senders[0][1]).op not in control.LOOPS:
            return max(bounds, default=IMPOSSIBLE)
        if (growth := self._growth(atom, sign)) <= 0:
            return bounds[0]
        trips = sum(self.trips(loop, jump) for _, jump in senders[1:])
        return min(max(bounds), _plus(bounds[0], trips * growth if trips else 0))

    def _settled(self, atom: Atom, sign: int) -> float:
        table = self._table
        if (atom, sign) not in table:
            old = len(table)
            table[atom, sign] = IMPOSSIBLE
            if not self._is_settling:
                self._is_settling = True
                self._settle(old)
                self._is_settling = False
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
                    table[key] = found + leap if max(found, leap) < HUGE else UNBOUNDED
            if table == before:
                break
        for key in [*table][old:] * 2:  # a leap may have gone too far
            table[key] = min(table[key], self._evaluate(*key))


def _with_zero(interval: Interval) -> Interval:
    return min(interval[0], 0), max(interval[1], 0)


def _plus(a: float, b: float) -> float:
    return IMPOSSIBLE if IMPOSSIBLE in (a, b) else a + b


def _of_dtype(value: Value, sign: int) -> float:
    """The most that `sign * value` can be by its dtype. Over 16 bits counts as unbounded."""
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
