"""Take independent walks, such as descents of a tree or binary searches, a step at a time in turn.

    for i in range(n):                 becomes       for i in range(n):
        node = 0                                         if i % LANES == 0:
        while left[node] >= 0:                               walk for i, i + 1, ... side by side
            node = ...                                   node = where that walk got to
                                                         while left[node] >= 0: ...

Each step of one walk waits for the loads of the last, but steps of different walks overlap. The
walk itself stays, and merely starts further on. So the jammed copy may stop anywhere: it does at
whatever is unusual, and leaves that to the real loop. If a short loop lies between the two, as over
the trees of a forest, each of its iterations gets walks of its own, and threads may share them out.
After a pause, in which other code may have changed the way, the walks taken so far are forgotten.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from functools import partial

from recursive.annotations.layout import Layout
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import BOOL, INT, Array, Scalar
from recursive.core.analysis import costs, heap_effects, queries
from recursive.core.analysis.aliases import Aliases
from recursive.core.analysis.liveness import defined_values, free_values
from recursive.core.analysis.queries import counter_of, jumps_away
from recursive.core.ir import Block, Effect, Graph, Node, Trait, Value
from recursive.core.ir.clone import Cloner
from recursive.core.ops import arrays, checks, control, objects
from recursive.core.ops import elementwise as ew
from recursive.core.passes.building import NodeBuilder, insert_before
from recursive.core.passes.counted_loops import make_test_explicit
from recursive.core.passes.memoising import MAX_ITEMS

LANES = 64
FEWEST_LANES = 4
MAX_ROUNDS = 64
MAX_STEP_NODES = 160

_ON_OBJECTS = (objects.UNBOX, *objects.TESTS)
_RANGES = (checks.POSITION, checks.IN_RANGE)
_PAUSES = (checks.DEOPT_STATE, checks.SAFEPOINT)


def unroll_and_jam(graph: Graph) -> None:
    walks = [node for node in graph.body.walk() if node.op in control.LOOPS and _is_walk(node)]
    aliases = Aliases(graph) if walks else None
    for walk in walks:
        assert aliases
        if (nests := _nests(walk)) and walk.op is control.FOR_RANGE:
            make_test_explicit(walk)  # each lane has a count of its own
        if plan := next(filter(None, (_plan(walk, nest, aliases) for nest in nests)), None):
            _Jammer(plan).run()


def _is_cheap(node: Node) -> bool:
    return queries.is_scalar_arithmetic(node) or Trait.CHEAP in node.op.traits


def _steps(walk: Node) -> list[Node]:
    tops = (top for block in walk.blocks for top in block.nodes if top.op not in _PAUSES)
    return [node for top in tops for node in top.walk()]


def _state(walk: Node) -> list[Value]:
    """What the last node passes to the next step, before any widening."""
    return [*map(queries.before_widening, walk.blocks[0].terminator.inputs)]


def _is_walk(loop: Node) -> bool:
    """Whether a loop over scalars loads from a place that an earlier load has chosen."""
    block, steps = loop.blocks[0], _steps(loop)
    if len(steps) > MAX_STEP_NODES or not all(_is_cheap(n) or jumps_away(n) for n in steps):
        return False
    if [n for n in steps if n.op in (control.CONTINUE, control.RETURN)] != [block.terminator]:
        return False
    if block.terminator.attrs.get("target") is not loop:
        return False
    if not all(isinstance(value.type, Scalar) for value in _state(loop)):
        return False

    def reached(start: Iterable[Value]) -> set[Value]:
        found = set(start)
        for node in steps:
            found.update(to for sent, to in queries.transfers(node) if sent in found)
            if not node.blocks and not found.isdisjoint(node.inputs):
                found.update(node.results)
        return found

    loads = [node.result for node in steps if node.op is arrays.ELEMENT]
    return not reached(reached(loads) & set(block.params)).isdisjoint(loads)


def _nests(walk: Node) -> list[list[Node]]:
    """The loops that the walk lies directly in, outermost first: two if possible, or else one."""
    loops = [walk]
    for owner in [*walk.ancestors()][:2]:
        if not queries.trips_of(owner) or loops[0].parent is not owner.blocks[0]:
            break
        loops.insert(0, owner)
    loops.pop()
    is_short = len(loops) == 2 and queries.known_trips(loops[1]) <= MAX_ITEMS
    nests = [loops] * is_short + [loops[-1:]] * bool(loops)
    return [
        n for n in nests if queries.safepoint_in(n[0]) and queries.known_trips(n[0]) >= FEWEST_LANES
    ]


@dataclass(frozen=True)
class _JamPlan:
    """An inner loop that can be jammed, and the loops round it that supply its lanes."""

    walk: Node
    nest: Sequence[Node]
    shared: list[Node]
    """What leads up to the walk, and is the same for all lanes."""
    own: list[Node]
    """What each lane works out again for every step."""


def _plan(walk: Node, nest: Sequence[Node], aliases: Aliases) -> _JamPlan | None:
    written = aliases.written_within(nest[0])
    changed = heap_effects.places_written_within(nest[0])
    unknown = defined_values(nest[0].walk()).difference(map(counter_of, nest))
    varying, plan = {counter_of(nest[0])}, _JamPlan(walk, nest, [], [])

    def is_steady(nodes: Iterable[Node]) -> bool:
        return all(
            changed.isdisjoint(heap_effects.places_read(node))
            and (node.op is not arrays.ELEMENT or written.isdisjoint(aliases.roots(node.inputs[0])))
            for node in nodes
        )

    for loop, inner in zip(nest, [*nest[1:], walk], strict=True):
        for node in loop.blocks[0].nodes[: loop.blocks[0].nodes.index(inner)]:
            parts = list(node.walk())
            if node.op in _PAUSES:
                continue
            if any(map(jumps_away, parts)):
                return None  # the checks that follow may be for only some iterations
            needs = [value for value in free_values([node]) if not queries.is_deopt_state(value)]
            is_cheap = node.op is objects.MEMOISE or all(map(_is_cheap, parts))
            is_load = node.op.effects == Effect.READS_HEAP or node.op in _ON_OBJECTS
            is_own = not varying.isdisjoint(needs)
            may_repeat = is_cheap or (is_load and not is_own)
            if may_repeat and unknown.isdisjoint(needs) and is_steady(parts):
                (plan.own if is_own else plan.shared).append(node)
                unknown.difference_update(node.results)
                varying.update(node.results if is_own else ())
    steps = _steps(walk)
    local = {*walk.blocks[0].params, *defined_values(steps)}
    needs = [v for node in (walk, *steps) for v in queries.operands(node) if v not in local]
    lanes_differ = not varying.isdisjoint(needs)
    return plan if lanes_differ and unknown.isdisjoint(needs) and is_steady(steps) else None


class _Jammer:
    """Rewrites the loops of one `_JamPlan`."""

    def __init__(self, plan: _JamPlan) -> None:
        self._plan, self._walk, self._outer = plan, plan.walk, plan.nest[0]
        self._writer = writer = NodeBuilder(plan.walk.span)
        self._groups = int(queries.known_trips(plan.nest[1])) if len(plan.nest) > 1 else 1
        safepoint, nodes = queries.safepoint_in(self._outer), self._outer.blocks[0].nodes
        assert safepoint
        self._deopt_state = safepoint.inputs[-1]
        self._first_step = nodes[nodes.index(safepoint) + 1]

        def table(type: Scalar, size: int) -> Value:
            array = Array(type.dtype, (size,), Layout.dense((size,)))
            return writer.value(arrays.EMPTY, size, type=array)

        types = [v.type for v in _state(plan.walk) if isinstance(v.type, Scalar)]
        self._tables = [table(type, self._groups * LANES) for type in types]
        self._has_moved = table(BOOL, self._groups * LANES)
        self._active = table(INT, self._groups * LANES)
        self._insert_before(self._outer)

    def _insert_before(self, node: Node) -> None:
        insert_before(node, self._writer.block.nodes)
        self._writer.block = Block()

    def run(self) -> None:
        writer, outer, nest = self._writer, self._outer, self._plan.nest
        lane = writer.value(ew.BITWISE_AND, counter_of(outer), LANES - 1)
        with writer.when(writer.test(ew.EQUAL, lane, 0)):
            remaining = writer.value(ew.SUBTRACT, outer.inputs[1], counter_of(outer))
            lanes = writer.value(ew.MINIMUM, remaining, LANES)
            writer.count(
                self._groups, partial(self._walk_group, lanes), 0, parallel=self._groups > 1
            )
        self._insert_before(self._first_step)

        place = self._place(counter_of(nest[1]) if len(nest) > 1 else writer.constant(0), lane)
        has_moved = writer.value(arrays.ELEMENT, self._has_moved, place, type=BOOL)
        branch = writer.node(control.IF, has_moved)
        with writer.inside(branch):
            writer.node(control.END, *self._stored_state(place))
        with writer.inside(branch):
            writer.node(control.END, *self._walk.inputs)
        self._walk.inputs = [branch.add_result(v.type) for v in self._walk.blocks[0].params]
        self._insert_before(self._walk)
        for safepoint in [node for node in outer.walk() if node.op is checks.SAFEPOINT]:
            with writer.after_pause(safepoint):
                writer.count(self._groups * LANES, self._forget)

    def _forget(self, place: Value) -> list[Value]:
        self._writer.node(arrays.SET_ELEMENT, self._has_moved, False, place)
        return []

    def _place(self, group: Value, lane: Value) -> Value:
        return self._writer.value(ew.ADD, self._writer.value(ew.MULTIPLY, group, LANES), lane)

    def _stored_state(self, place: Value) -> list[Value]:
        cloner = Cloner()
        for value, table in zip(_state(self._walk), self._tables, strict=True):
            cloner.values[value] = self._writer.value(arrays.ELEMENT, table, place, type=value.type)
        return [self._widened(value, cloner) for value in self._walk.blocks[0].terminator.inputs]

    def _widened(self, value: Value, cloner: Cloner) -> Value:
        if value not in cloner.values:
            assert value.node
            self._widened(value.node.inputs[0], cloner)
            cloner.node(value.node, self._writer.block)
        return cloner.values[value]

    def _walk_group(self, lanes: Value, group: Value, _: Value) -> list[Value]:
        writer, cloner, nest = self._writer, Cloner(), self._plan.nest
        used = {value for node in self._outer.walk() for value in node.inputs}
        cloner.values = {v: self._deopt_state if queries.is_deopt_state(v) else v for v in used}
        cloner.values.update((counter_of(loop), group) for loop in nest[1:])
        cloner.all(self._plan.shared, writer.block)

        def round(number: Value, active: Value, steps: Value) -> list[Value]:
            rounds = writer.block.owner
            assert rounds
            with writer.when(writer.test(ew.EQUAL, active, 0)):
                writer.node(control.BREAK, active, steps, target=rounds)
            kept = writer.count(active, partial(self._step, cloner, group, False), 0)
            return [*kept, writer.value(ew.ADD, steps, active)]

        started = writer.count(lanes, partial(self._step, cloner, group, True), 0)
        overhead = writer.value(ew.MULTIPLY, lanes, -costs.STEPS_TO_HAND_OVER)
        _, steps = writer.count(MAX_ROUNDS, round, *started, overhead)
        return [writer.value(ew.MULTIPLY, steps, costs.WALK_STEP)]

    def _step(
        self, cloner: Cloner, group: Value, is_first: bool, turn: Value, kept: Value
    ) -> list[Value]:
        """One step of one lane. Those that go on move to the front of the active ones."""
        writer, block = self._writer, self._walk.blocks[0]
        lane = turn
        if not is_first:
            lane = writer.value(arrays.ELEMENT, self._active, self._place(group, turn))
        place = self._place(group, lane)
        cloner.values[counter_of(self._outer)] = writer.value(ew.ADD, counter_of(self._outer), lane)
        cloner.all(self._plan.own, writer.block)
        if is_first:
            writer.node(arrays.SET_ELEMENT, self._has_moved, False, place)
        initial = [cloner.values[value] for value in self._walk.inputs]
        state = initial if is_first else self._stored_state(place)
        cloner.values.update(zip(block.params, state, strict=True))
        with writer.inside(scope := writer.node(control.SCOPE)):
            stop = partial(writer.node, control.BREAK, kept, target=scope)
            self._speculate((n for n in block.nodes[:-1] if n.op not in _PAUSES), cloner, stop)
            for value, table in zip(_state(self._walk), self._tables, strict=True):
                writer.node(arrays.SET_ELEMENT, table, cloner.values[value], place)
            if is_first:
                writer.node(arrays.SET_ELEMENT, self._has_moved, True, place)
            writer.node(arrays.SET_ELEMENT, self._active, lane, self._place(group, kept))
            writer.node(control.END, writer.value(ew.ADD, kept, 1))
        return [scope.add_result(INT)]

    def _in_range(self, check: Node, cloner: Cloner) -> Value:
        """Of the shortest array that the walk uses this index for, so that one test serves all."""
        writer, (index, length), steps = self._writer, check.inputs[:2], _steps(self._walk)
        sizes = [n.inputs[1].node for n in steps if n.op in _RANGES and n.inputs[0] is index]
        dims = [n for n in sizes if n and n.op is arrays.DIM and n.inputs[0].node not in steps]
        lengths = [writer.value(n.op, cloner.values[n.inputs[0]], **n.attrs) for n in dims]
        lengths += [] if length.node in dims else [cloner.values[length]]
        shortest = functools.reduce(partial(writer.value, ew.MINIMUM), lengths)
        return writer.test(checks.IN_RANGE, cloner.values[index], shortest)

    def _speculate(self, nodes: Iterable[Node], cloner: Cloner, stop: partial[Node]) -> None:
        """Copy `nodes`, but `stop` wherever they would leave the walk."""
        writer = self._writer
        for node in nodes:
            inputs = [cloner.values[value] for value in queries.operands(node)]
            if jumps_away(node):
                stop()
            elif node.op in (checks.GUARD, checks.POSITION):
                test = inputs[0] if node.op is checks.GUARD else self._in_range(node, cloner)
                with writer.when(test, holds=False):
                    stop()
                cloner.values.update(dict.fromkeys(node.results, inputs[0]))
            elif node.op is checks.IN_RANGE:  # it chooses between equal ways
                cloner.values[node.result] = self._in_range(node, cloner)
            elif node.op is control.IF:
                branch = writer.node(control.IF, *inputs, **node.attrs)
                for arm in node.blocks:
                    with writer.inside(branch):
                        self._speculate(arm.nodes, cloner, stop)
                cloner.results(node.results, branch)
            else:
                cloner.node(node, writer.block)
