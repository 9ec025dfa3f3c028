"""Make every block end only at its `end`, so that it can be run backwards.

    scope:                        becomes        %way, %y = if %c: end(0, %a)
      loop:                                                 else: end(1, filler)
        if %c: break[scope](%a)                  if %way == 1: ...what followed...

A construct that can be left in several ways gives a number for the way, and the values that each
way carries. Scopes go, and loops become `scan`s. A loop that only counts keeps its bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from recursive.annotations.types import BOOL, INT, Type
from recursive.core.analysis.liveness import leaves
from recursive.core.analysis.queries import destination
from recursive.core.autodiff.normal.ops import RESULT, SCAN
from recursive.core.autodiff.normal.rewriting import Rewriter
from recursive.core.ir import Block, Graph, Node, Op, Span, Value
from recursive.core.ops import checks, control, elementwise
from recursive.core.passes.counted_loops import make_test_explicit

Way = tuple[Op, Node | None]
"""`break` or `continue`, with its target. An `end` counts as a `break` out of its owner."""
_OUT: Way = (RESULT, None)


@dataclass
class _Exits:
    carried: dict[Way, list[Value]]
    way: Value | None = None
    """The number of the one that was taken, if there are several."""


def remove_jumps(graph: Graph) -> None:
    structurer, result = _Structurer(graph.span), graph.body.terminator
    with structurer.rebuilding(graph.body) as nodes:
        structurer.span = result.span
        carried = structurer.lower(nodes).carried
        structurer.node(RESULT, carried[_OUT])


class _Structurer(Rewriter):
    def __init__(self, span: Span) -> None:
        super().__init__(span)
        self._numbers: dict[Way, int] = {}

    def lower(self, nodes: Sequence[Node]) -> _Exits:
        """Append what `nodes` do, and say how control then leaves them."""
        for position, node in enumerate(nodes[:-1]):
            self.span = node.span
            if not node.blocks:
                self.keep(node)
                continue
            rest = nodes[position + 1 :]
            if node.op is control.IF and sum(map(_falls_through, node.blocks)) == 1:
                return self._sink(node, rest)
            exits, own = self._construct(node), (control.BREAK, node)
            if own not in exits.carried:
                return exits
            self.replacements.update(zip(node.results, exits.carried.pop(own), strict=True))
            if exits.carried:
                return self._if_taken(exits, own, rest)
        return self._jump(nodes[-1])

    def _jump(self, node: Node) -> _Exits:
        if node.op is checks.EXIT:
            self.keep(Node(checks.GUARD, [self.constant(False, BOOL)], node.span))
            return _Exits({})
        way: Way = _OUT if node.op is RESULT else (node.op, node.attrs.get("target"))
        if node.op is control.END:
            assert node.parent
            way = control.BREAK, node.parent.owner
        return _Exits({way: [self.current(value) for value in node.inputs]})

    def _if_taken(self, exits: _Exits, way: Way, rest: Sequence[Node]) -> _Exits:
        assert exits.way
        is_taken = self.equals(exits.way, self._number(way))
        return self._branch(is_taken, lambda: self.lower(rest), lambda: exits)

    def _sink(self, node: Node, rest: Sequence[Node]) -> _Exits:
        """Only one arm goes on, so what follows can be part of it."""

        def arm(block: Block) -> _Exits:
            if not _falls_through(block):
                return self.lower(block.nodes)
            self.replacements.update(zip(node.results, block.terminator.inputs, strict=True))
            return self.lower([*block.nodes[:-1], *rest])

        then, otherwise = node.blocks
        return self._branch(node.inputs[0], lambda: arm(then), lambda: arm(otherwise))

    def _construct(self, node: Node) -> _Exits:
        first, last = node.blocks[0].nodes, node.blocks[-1].nodes
        if node.op is control.IF:
            return self._branch(node.inputs[0], lambda: self.lower(first), lambda: self.lower(last))
        if node.op is control.FOR_RANGE:
            if _only_counts(node):
                return self._counted(node)
            make_test_explicit(node)
        return self._uncounted(node) if node.op is control.LOOP else self.lower(first)

    def _number(self, way: Way) -> int:
        return self._numbers.setdefault(way, len(self._numbers))

    def _flatten(self, exits: _Exits, ways: Sequence[Way]) -> list[Value]:
        """The number of the way, and what each of `ways` carries."""
        if len(exits.carried) > 1:
            assert exits.way
            values = [exits.way]
        else:
            values = [self.constant(self._number(next(iter(exits.carried), _OUT)))]
        for way in ways:
            values += exits.carried.get(way) or [self.filler(it.type) for it in self._places(way)]
        return values

    def _receive(self, node: Node, ways: Sequence[Way]) -> _Exits:
        way = node.add_result(INT)
        return _Exits({w: [node.add_result(it.type) for it in self._places(w)] for w in ways}, way)

    def _places(self, way: Way) -> list[Value]:
        op, target = way
        assert target, "a graph has one result"
        return (destination(target) or []) if op is control.CONTINUE else target.results

    def _branch(self, condition: Value, *arms: Callable[[], _Exits]) -> _Exits:
        node, outcomes = self.node(control.IF, [condition]), []
        for arm in arms:
            with self.rebuilding(node.add_block()):
                outcomes.append(arm())
        ways = list(dict.fromkeys(way for exits in outcomes for way in exits.carried))
        outer = self.block
        for self.block, exits in zip(node.blocks, outcomes, strict=True):
            self.node(control.END, self._flatten(exits, ways))
        self.block = outer
        return self._receive(node, ways)

    def _uncounted(self, loop: Node) -> _Exits:
        """What the loop's ways out carry goes round with the rest, and is read only at the end."""
        again, (old,), body = (control.CONTINUE, loop), loop.blocks, Block()
        body.add_param(INT)
        with self.rebuilding(body):
            exits = self.lower(old.nodes)
            ways = [way for way in exits.carried if way != again]
            way, *carried = self._flatten(exits, [again, *ways])
            count = len(old.params)
            goes_on = self.equals(way, self._number(again))
            self.node(control.END, [goes_on, *carried[:count], way, *carried[count:]])
        zero, unset = self.constant(0), self._flatten(_Exits({}), ways)
        scan = self.node(SCAN, [zero, zero, *loop.inputs, *unset], is_counted=False)
        scan.add_block(body).params += [*old.params, *(Value(value.type) for value in unset)]
        for param in body.params[: 1 + count]:
            scan.add_result(param.type)
        return self._receive(scan, ways)

    def _counted(self, loop: Node) -> _Exits:
        (start, stop, *initial), (old, exhausted) = loop.inputs, loop.blocks
        (counter, *carried), body = old.params, Block()
        bounds = [self._cast(start, INT), self._cast(stop, INT)]
        scan = self.node(SCAN, [*bounds, *initial], is_counted=True)
        scan.add_block(body).params = [Value(INT), *carried]
        with self.rebuilding(body):
            self.replacements[counter] = self._cast(body.params[0], counter.type)
            following = self._flatten(self.lower(old.nodes), [(control.CONTINUE, loop)])[1:]
            self.node(control.END, [self.constant(True, BOOL), *following])
        end, *last = (scan.add_result(param.type) for param in body.params)
        self.replacements.update(
            zip(old.params, [self._cast(end, counter.type), *last], strict=True)
        )
        return self.lower(exhausted.nodes)

    def _cast(self, value: Value, type: Type) -> Value:
        return value if value.type == type else self.emit(elementwise.CAST, [value], type)


def _only_counts(loop: Node) -> bool:
    """Whether its body has no way out, so that its bounds are enough to run it backwards."""
    return not any(
        node.op is RESULT
        or leaves(node, [loop])
        or (node.op, node.attrs.get("target")) == (control.BREAK, loop)
        for node in loop.blocks[0].walk()
    )


def _falls_through(block: Block) -> bool:
    return block.terminator.op is control.END
