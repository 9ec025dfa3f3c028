"""Typed control flow: branches, scopes and loops, with the heap's state merged where paths meet.

Bodies are callbacks, so Python's statements and the library's own loops use the same three forms.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NoReturn

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, INT
from recursive.core.base.profile import Item
from recursive.core.ir import Attributes, Block, Node, Op, Value
from recursive.core.ops import checks, control
from recursive.core.specialise import merges, symbols
from recursive.core.specialise.builder import Condition, Size, TypedBuilder
from recursive.core.specialise.findings import GraphBreak, Visit
from recursive.core.specialise.heap import Heap, LoopVariables, State
from recursive.core.specialise.merges import Edge, Pattern, holes_in
from recursive.core.specialise.outcomes import PathEnded
from recursive.core.specialise.patterns import Hole, JoinFailure, abstract
from recursive.core.specialise.symbols import Known, Record, Symbol, scalar_type

Symbols = Sequence[Symbol]


class Label:
    """The destination of some jumps."""


@dataclass(slots=True)
class Mark:
    """A point that the attempt can roll back to."""

    block: Block
    nodes: int
    edges: int
    graph_breaks: int
    visits: int
    state: State
    deopt_state: Value | None
    clock: int


class ControlFlow:
    def __init__(self, ir: TypedBuilder, heap: Heap, keeps: Callable[[Block], bool]) -> None:
        """`keeps` is `Target.keeps_raising_arm`."""
        self._ir, self._heap, self._keeps = ir, heap, keeps
        self.edges: list[Edge] = []
        self.graph_breaks: list[GraphBreak] = []
        self.visits: list[Visit] = []
        self.conditions: list[Value | None] = []
        """Of the branches round the present node, outermost first, with None for each loop."""
        self._carried: set[Record] = set()

    def mark(self) -> Mark:
        ir = self._ir
        return Mark(
            ir.block,
            len(ir.block.nodes),
            len(self.edges),
            len(self.graph_breaks),
            len(self.visits),
            self._heap.state,
            ir.deopt_state,
            ir.clock,
        )

    def roll_back(self, mark: Mark, keep_graph_breaks: bool = False) -> None:
        del mark.block.nodes[mark.nodes :], self.edges[mark.edges :]
        if not keep_graph_breaks:
            del self.graph_breaks[mark.graph_breaks :], self.visits[mark.visits :]
        self._ir.block = mark.block
        self._restore(mark)

    def jump(self, label: Label, values: Symbols = ()) -> NoReturn:
        ir = self._ir
        self.edges.append(Edge(label, ir.block, values, self._heap.state, ir.deopt_state))
        raise PathEnded

    def branch(
        self, condition: Condition, then: Callable[[], Symbols], otherwise: Callable[[], Symbols]
    ) -> Symbols:
        """`if`. An arm that can only raise becomes a guard, whatever it holds."""
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        ir, label, start = self._ir, Label(), self.mark()
        with self._under(condition):
            first = self._arm(label, then)
        if not self._reached(label, start):
            self._restore(start)
            self._leave_if(condition, first, start)
            return otherwise()
        middle = self.mark()
        self._restore(start)
        with self._under(condition):
            second = self._arm(label, otherwise)
        if len(edges := self._take(label, start)) == 2:
            node = ir.node(control.IF, [condition])
            node.add_block(first), node.add_block(second)
            return self._merge(node, control.END, edges, start)
        self._restore(start)
        self._leave_if(ir.negate(condition), second, middle, taken=1)
        return self._continue_from(edges[0])

    def scope(self, body: Callable[[Label], Symbols]) -> Symbols:
        """Run `body`, which may end early by a jump to the label."""
        label, start = Label(), self.mark()
        block = self._arm(label, lambda: body(label))
        edges = self._take(label, start)
        if len(edges) == 1 and edges[0].block is block:
            return self._continue_from(edges[0])
        node = self._ir.node(control.SCOPE, [])
        node.add_block(block)
        return self._merge(node, control.BREAK, edges, start)

    def repeat(
        self, body: Callable[[Label], None], short_loop: Hashable = None, trips: Size | None = None
    ) -> Symbols:
        """Run `body` until it jumps to the label. What it carries round is in the heap's state.

        With `trips` it runs that often instead, and its block's first parameter is the counter.
        The first guess is that only the loop's own variables change, and keep their types. It is
        widened until it holds. Each further pass is repeated by every loop round this one.
        """
        ir, start = self._ir, self.mark()
        entry = Edge(Label(), ir.block, (), start.state, start.deopt_state)
        pattern = self._first_guess(entry)
        deopt_state = start.deopt_state
        while True:
            again, done, block = Label(), Label(), Block()
            if trips is not None:
                ir.define(block.add_param(INT))
            params = (ir.define(block.add_param(type)) for type, _ in holes_in(pattern))
            merges.enter(self._heap, pattern, params, start.state)
            ir.deopt_state = deopt_state
            exhausted = Edge(done, Block(), (), self._heap.state, deopt_state)
            with ir.inside(block), self._under(None), contextlib.suppress(PathEnded):
                body(done)
                self.jump(again)
            back = self._take(again, start)
            changes, _ = merges.changes_since(start.state, [entry, *back])
            wider = merges.join(self._heap, changes, pattern, short_loop)
            holds = wider == merges.join(self._heap, changes[:1], pattern)
            keeps_deopt_state = all(edge.deopt_state is deopt_state for edge in back)
            if holds and (keeps_deopt_state or not deopt_state):
                break
            pattern, deopt_state = wider, deopt_state if keeps_deopt_state else None
            self.roll_back(start)
        op, bounds = (control.LOOP, []) if trips is None else (control.FOR_RANGE, [0, trips])
        node = ir.node(op, [*bounds, *self._arguments(entry, pattern)])
        node.add_block(block)
        if bounds:
            node.add_block(exhausted.block)
            self.edges.append(exhausted)
        for edge in back:
            self._emit_jump(edge, control.CONTINUE, node, pattern)
        return self._merge(node, control.BREAK, self._take(done, start), start)

    def _first_guess(self, entry: Edge) -> Pattern:
        """Holes for the variables that no loop has taken yet."""
        fresh = [it for it in entry.state if it.cls is LoopVariables and it not in self._carried]
        self._carried.update(fresh)
        own = entry.with_state({record: entry.state[record] for record in fresh})
        pattern = merges.join(self._heap, [own], {})
        return pattern | {
            slot: Hole(symbols.runtime_type(symbol))
            for slot, symbol in pattern.items()
            if isinstance(slot, tuple) and isinstance(slot[1], Item)
            if isinstance(symbol, Value) or scalar_type(symbol)
        }

    @contextlib.contextmanager
    def _under(self, condition: Value | None) -> Iterator[None]:
        self.conditions.append(condition)
        try:
            yield
        finally:
            self.conditions.pop()

    def _arm(self, label: Label, body: Callable[[], Symbols]) -> Block:
        ir, outer = self._ir, self._ir.block
        ir.block = block = Block()
        try:
            values = body()
            self.edges.append(Edge(label, block, values, self._heap.state, ir.deopt_state))
        except PathEnded:
            pass
        finally:
            ir.block = outer
        return block

    def _leave_if(self, condition: Condition, arm: Block, before: Mark, taken: int = 0) -> None:
        ir = self._ir
        only_raises = len(self.edges) + taken == before.edges
        if only_raises and self._keeps(arm):
            del self.graph_breaks[before.graph_breaks :]
        elif only_raises and ir.deopt_state:
            del self.graph_breaks[before.graph_breaks :], self.visits[before.visits :]
            ir.guard(ir.negate(condition))
            return
        node = ir.node(control.IF, [condition])
        node.add_block(arm)
        with ir.inside(node.add_block()):
            ir.node(control.END, [])

    def _restore(self, origin: Mark | Edge) -> None:
        self._heap.state, self._ir.deopt_state = origin.state, origin.deopt_state

    def _reached(self, label: Label, since: Mark) -> bool:
        return any(edge.label is label for edge in self.edges[since.edges :])

    def _take(self, label: Label, since: Mark) -> list[Edge]:
        recent = self.edges[since.edges :]
        self.edges[since.edges :] = [edge for edge in recent if edge.label is not label]
        return [edge for edge in recent if edge.label is label]

    def _continue_from(self, edge: Edge) -> Symbols:
        """With one way through, its nodes need no block of their own."""
        for node in edge.block.nodes:
            self._ir.block.append(node)
        self._restore(edge)
        return edge.values

    def _merge(self, node: Node, jump: Op, edges: list[Edge], start: Mark) -> Symbols:
        ir = self._ir
        if not edges:
            ir.node(checks.EXIT, [ir.miss])  # never reached
            raise PathEnded
        pattern: Pattern = {}
        rest = start.state
        if any(edge.values or edge.state is not rest for edge in edges):
            changes, rest = merges.changes_since(start.state, edges)
            pattern = {  # values from inside a construct get out only as its results
                slot: abstract(symbol, lambda value: ir.born(value) > start.clock)
                for slot, symbol in merges.join(self._heap, changes, {}).items()
            }
        for edge in edges:
            self._emit_jump(edge, jump, node, pattern)
        results = (ir.define(node.add_result(type)) for type, _ in holes_in(pattern))
        values = merges.enter(self._heap, pattern, results, rest)
        is_current = all(edge.deopt_state is start.deopt_state for edge in edges)
        ir.deopt_state = start.deopt_state if is_current else None
        for value in values:
            if isinstance(value, Known) and isinstance(value.value, JoinFailure):
                self._heap.resolve(value.value)
        return values

    def _arguments(self, edge: Edge, pattern: Pattern) -> list[Value]:
        ir = self._ir
        return [
            ir.emit(control.CONSTANT, [], DYNAMIC, value=None)  # only after a graph break
            if type == DYNAMIC
            else ir.widen(ir.value(symbol), type)
            for type, symbol in holes_in(pattern, merges.snapshot(self._heap, edge, pattern))
        ]

    def _emit_jump(self, edge: Edge, jump: Op, target: Node, pattern: Pattern) -> None:
        with self._ir.inside(edge.block):
            attrs: Attributes = {} if jump is control.END else {"target": target}
            self._ir.node(jump, self._arguments(edge, pattern), **attrs)
