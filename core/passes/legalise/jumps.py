"""Make every block end only at its `end`, so that it can be run backwards or become a subgraph.

    scope:                        becomes        %way, %y = if %c: end(0, %a)
      loop:                                                 else: end(1, filler)
        if %c: break[scope](%a)                  if %way == 1: ...what followed...

A construct that can be left in several ways gives a number for the way, and the values that each
way carries. Scopes go, and loops become `scan`s. Expects a graph with no deopt states, in which a
check that fails ends the whole call, so an `exit` is a guard that always fails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, INT, Type
from recursive.core.analysis import queries
from recursive.core.analysis.queries import falls_through
from recursive.core.ir import Block, Graph, Node, Op, Span, Value
from recursive.core.ops import checks, control, elementwise
from recursive.core.passes.building import NodeBuilder

Way = tuple[Op, Node | None]
"""A jump's op, with its target. An `end` counts as a `break` out of its owner."""
RETURNS: Way = (control.RETURN, None)


@dataclass
class _Exits:
    """The ways by which control leaves some nodes, and the values that each carries."""

    carried: dict[Way, Sequence[Value]]
    way: Value | None = None
    """The number of the one that was taken, if there are several."""


def drop_deopt_states(graph: Graph) -> None:
    """For a target that has no base tier to go on in, and reports no floating-point errors."""
    idle = checks.SAFEPOINT, checks.DEOPT_STATE, checks.MISS
    for block in graph.all_blocks():
        block.replace_nodes(node for node in block.nodes if node.op not in idle)
        for node in block.nodes:
            node.inputs = queries.operands(node)
            if node.op is checks.FLOAT_ERRORS_PASS:
                node.op, node.attrs = control.CONSTANT, {"value": True}


def remove_jumps(graph: Graph) -> None:
    structurer = _Structurer(graph.span)
    with structurer.rebuilding(graph.body) as nodes:
        (((op, _), values),) = (structurer.lower(nodes).carried or {RETURNS: ()}).items()
        structurer.span = nodes[-1].span
        structurer.node(op, *values)


class _Structurer(NodeBuilder):
    """Copies nodes with flags and branches in place of their early jumps."""

    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._numbers: dict[Way, int] = {}

    def lower(self, nodes: Sequence[Node]) -> _Exits:
        """Append what `nodes` do, and say how control then leaves them."""
        for position, node in enumerate(nodes[:-1]):
            self.span = node.span
            if not node.blocks:
                self.block.append(node)
                continue
            rest = nodes[position + 1 :]
            if node.op is control.IF and sum(map(falls_through, node.blocks)) == 1:
                return self._sink(node, rest)
            exits, own = self._construct(node), (control.BREAK, node)
            if own not in exits.carried:
                return exits
            node.replace_results(exits.carried.pop(own))
            if exits.carried:
                return self._if_taken(exits, own, rest)
        return self._jump(nodes[-1])

    def _jump(self, node: Node) -> _Exits:
        if node.op is checks.EXIT:
            self.span = node.span
            self.node(checks.GUARD, False)
            return _Exits({})
        op = control.BREAK if node.op is control.END else node.op
        return _Exits({(op, queries.target_of(node)): node.inputs})

    def _if_taken(self, exits: _Exits, way: Way, rest: Sequence[Node]) -> _Exits:
        assert exits.way
        return self._branch(self._is_taken(exits.way, way), lambda: self.lower(rest), lambda: exits)

    def _sink(self, node: Node, rest: Sequence[Node]) -> _Exits:
        """Only one arm goes on, so what follows can be part of it."""

        def arm(block: Block) -> _Exits:
            if not falls_through(block):
                return self.lower(block.nodes)
            node.replace_results(block.terminator.inputs)
            return self.lower([*block.nodes[:-1], *rest])

        then, otherwise = node.blocks
        return self._branch(node.inputs[0], lambda: arm(then), lambda: arm(otherwise))

    def _construct(self, node: Node) -> _Exits:
        first, last = node.blocks[0].nodes, node.blocks[-1].nodes
        if node.op is control.IF:
            return self._branch(node.inputs[0], lambda: self.lower(first), lambda: self.lower(last))
        return self._loop(node) if node.op in control.LOOPS else self.lower(first)

    def _number(self, way: Way) -> int:
        return self._numbers.setdefault(way, len(self._numbers))

    def _way_of(self, exits: _Exits) -> Value:
        if len(exits.carried) != 1:
            return exits.way if exits.way and exits.carried else self.filler(INT)
        (way,) = exits.carried
        return self.value(control.CONSTANT, value=self._number(way), _label=way)

    def _is_taken(self, number: Value, way: Way) -> Value:
        return self.test(elementwise.EQUAL, number, self._number(way))

    def _carried(self, exits: _Exits, ways: Sequence[Way]) -> list[Value]:
        """What each of `ways` carries."""
        groups = (exits.carried.get(way) or map(self.filler, _types(way)) for way in ways)
        return [value for group in groups for value in group]

    def _receive(self, node: Node, ways: Sequence[Way]) -> _Exits:
        way = node.add_result(INT)
        return _Exits({it: [*map(node.add_result, _types(it))] for it in ways}, way)

    def _branch(self, condition: Value, *arms: Callable[[], _Exits]) -> _Exits:
        node, outcomes = self.node(control.IF, condition), []
        for arm in arms:
            with self.inside(node):
                outcomes.append(arm())
        ways = list(dict.fromkeys(way for exits in outcomes for way in exits.carried))
        outer = self.block
        for self.block, exits in zip(node.blocks, outcomes, strict=True):
            self.node(control.END, self._way_of(exits), *self._carried(exits, ways))
        self.block = outer
        return self._receive(node, ways)

    def _loop(self, loop: Node) -> _Exits:
        """What the loop's ways out carry goes round with the rest, and is read only at the end."""
        again, is_counted = (control.CONTINUE, loop), loop.op is control.FOR_RANGE
        bounds = [self._cast(it, INT) for it in queries.bounds_of(loop)] or [self.constant(0)] * 2
        first = _Exits({again: loop.inputs[len(queries.bounds_of(loop)) :]})
        scan = self.node(control.SCAN, is_counted=is_counted, _label=again)
        with self.inside(scan) as body:
            counter, _, *carried = map(body.add_param, [INT, INT, *_types(again)])
            exits = self.lower(self._entered(loop, loop.blocks[0], counter, carried))
            ways = [again, *(way for way in exits.carried if way != again)]
            way = self._way_of(exits)
            goes_on = self._is_taken(way, again) if ways[1:] else True
            self.node(control.END, goes_on, way, *self._carried(exits, ways))
        body.params += [Value(type) for way in ways[1:] for type in _types(way)]
        scan.inputs = [*bounds, self._way_of(first), *self._carried(first, ways)]
        scan.erase()  # to come after the fillers, which only its body could tell
        end, exits = self.block.append(scan).add_result(INT), self._receive(scan, ways)
        last = exits.carried.pop(again)
        if not is_counted:
            return exits
        exhausted = self._entered(loop, loop.blocks[1], end, last)
        return self._if_taken(exits, again, exhausted) if exits.carried else self.lower(exhausted)

    def _entered(
        self, loop: Node, block: Block, counter: Value, carried: Sequence[Value]
    ) -> list[Node]:
        """The nodes of one of the loop's blocks, with these values for the parameters."""
        params = loop.blocks[0].params
        if loop.op is control.FOR_RANGE:
            carried = [self._cast(counter, params[0].type), *carried]
        replacements = dict(zip(params, carried, strict=True))
        for node in block.walk():
            queries.substitute(node, replacements)
        return block.nodes

    def _cast(self, value: Value, type: Type) -> Value:
        return value if value.type == type else self.value(elementwise.CAST, value, type=type)


def _types(way: Way) -> list[Type]:
    """Of what it carries."""
    op, target = way
    if not target:
        assert way == RETURNS, f"only the graph's own block may end with `{op}`"
        return [DYNAMIC]
    places = queries.destination(target) if op is control.CONTINUE else target.results
    return [place.type for place in places or ()]
