"""Typed control flow: branches, scopes and loops, with the heap's state merged where paths meet.

Bodies are callbacks, so Python's statements and the library's own loops use the same three forms.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

from recursive.annotations.join import members
from recursive.annotations.types import DYNAMIC, INT, Singleton, Type
from recursive.core.ir import Attributes, Block, Graph, Node, Op, Span, Value
from recursive.core.ops import checks, control
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise import symbols
from recursive.core.specialise.builder import Condition, Size, TypedBuilder
from recursive.core.specialise.heap import Field, Heap, Item, State, had_field
from recursive.core.specialise.outcomes import PathEnded
from recursive.core.specialise.patterns import Hole, JoinFailure, abstract, fill, generalise, holes
from recursive.core.specialise.symbols import Known, Record, Symbol, scalar_type
from recursive.core.support.errors import CallSite
from recursive.core.support.remedies import Remedy

Symbols = Sequence[Symbol]
Slot = tuple[Record, Field] | int
"""A field of the heap, or the position of a value that a jump carries."""
Pattern = dict[Slot, Symbol]


@dataclass(frozen=True)
class GraphBreak:
    """Something that keeps code from running natively."""

    span: Span
    reason: str
    calls: tuple[CallSite, ...]
    node: Node
    """The node of the outermost function that led here."""
    remedy: Remedy = Remedy.REWRITE


@dataclass(slots=True)
class Visit:
    """One node of the user's generic graph, at one place where it was inlined, for `explain`."""

    graph: Graph
    site: tuple[Node, ...]
    """The calls that led to the node, outermost first, and then the node."""
    inputs: Sequence[Symbol]
    results: Sequence[Symbol] = ()
    is_graph_break: bool = False
    is_undecided: bool = False
    """It uses the result of a graph break."""

    @property
    def node(self) -> Node:
        return self.site[-1]


class Label:
    """The destination of some jumps."""


@dataclass(frozen=True)
class Edge:
    """A jump from the end of `block`. It is emitted when all jumps to its label are known."""

    label: Label
    block: Block
    values: Symbols
    state: State
    deopt_state: Value | None


@dataclass(frozen=True)
class Mark:
    block: Block
    nodes: int
    edges: int
    graph_breaks: int
    visits: int
    state: State
    deopt_state: Value | None
    clock: int


class ControlFlow:
    def __init__(self, ir: TypedBuilder, heap: Heap) -> None:
        self._ir, self._heap = ir, heap
        self.edges: list[Edge] = []
        self.graph_breaks: list[GraphBreak] = []
        self.visits: list[Visit] = []
        self.trim: Callable[[Block], None] | None = None
        """If this is set, an arm that can only raise goes through it and stays, and is no guard."""
        self._carried: set[Record] = set()

    def mark(self) -> Mark:
        ir = self._ir
        counts = len(ir.block.nodes), len(self.edges), len(self.graph_breaks), len(self.visits)
        return Mark(ir.block, *counts, self._heap.state, ir.deopt_state, ir.clock)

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
        first = self._arm(label, then)
        if not self._reached(label):
            self._restore(start)
            self._leave_if(condition, first, start)
            return otherwise()
        middle = self.mark()
        self._restore(start)
        second = self._arm(label, otherwise)
        if len(edges := self._take(label)) == 2:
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
        edges = self._take(label)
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
        pattern = self._snapshot(entry, self._slots([entry]))
        pattern |= self._own_variables(pattern)
        deopt_state = start.deopt_state
        while True:
            again, done, block = Label(), Label(), Block()
            if trips is not None:
                ir.define(block.add_param(INT))
            self.enter(pattern, (ir.define(block.add_param(t)) for t, _ in holes_in(pattern)), {})
            ir.deopt_state = deopt_state
            exhausted = Edge(done, Block(), (), self._heap.state, deopt_state)
            with ir.inside(block), contextlib.suppress(PathEnded):
                body(done)
                self.jump(again)
            back = self._take(again)
            wider = self._generalise([entry, *back], pattern, short_loop)
            keeps_deopt_state = all(edge.deopt_state is deopt_state for edge in back)
            if wider == pattern and (keeps_deopt_state or not deopt_state):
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
        return self._merge(node, control.BREAK, self._take(done), start)

    def _own_variables(self, pattern: Pattern) -> Pattern:
        """Holes for the variables that no loop has taken yet."""
        fresh = {
            record for record in self._heap.state if record.cls is LoopVariables
        } - self._carried
        self._carried |= fresh
        return {
            slot: Hole(symbols.runtime_type(symbol))
            for slot, symbol in pattern.items()
            if isinstance(slot, tuple) and slot[0] in fresh and slot[1] is not _EXISTS
            if isinstance(symbol, Value) or scalar_type(symbol)
        }

    def _arm(self, label: Label, body: Callable[[], Symbols]) -> Block:
        block = Block()
        with self._ir.inside(block), contextlib.suppress(PathEnded):
            self.jump(label, body())
        return block

    def _leave_if(self, condition: Condition, arm: Block, before: Mark, taken: int = 0) -> None:
        ir = self._ir
        only_raises = len(self.edges) + taken == before.edges
        if only_raises and self.trim:
            del self.graph_breaks[before.graph_breaks :]
            self.trim(arm)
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

    def _reached(self, label: Label) -> bool:
        return any(edge.label is label for edge in self.edges)

    def _take(self, label: Label) -> list[Edge]:
        taken = [edge for edge in self.edges if edge.label is label]
        self.edges = [edge for edge in self.edges if edge.label is not label]
        return taken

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
        pattern = {  # values from inside a construct get out only as its results
            slot: abstract(symbol, lambda value: ir.born(value) > start.clock)
            for slot, symbol in self._generalise(edges, {}).items()
        }
        for edge in edges:
            self._emit_jump(edge, jump, node, pattern)
        results = (ir.define(node.add_result(type)) for type, _ in holes_in(pattern))
        values = self.enter(pattern, results, {})
        is_current = all(edge.deopt_state is start.deopt_state for edge in edges)
        ir.deopt_state = start.deopt_state if is_current else None
        for value in values:
            if isinstance(value, Known) and isinstance(value.value, JoinFailure):
                self._heap.resolve(value.value)
        return values

    def _slots(self, edges: Sequence[Edge]) -> list[Slot]:
        """An object that only some paths have made is out of reach where they meet."""
        slots: dict[Slot, None] = dict.fromkeys(range(len(edges[0].values)))
        for edge in edges:
            for record, fields in edge.state.items():
                if record.pointer or all(record in other.state for other in edges):
                    slots.update(dict.fromkeys((record, field) for field in [_EXISTS, *fields]))
        return list(slots)

    def _snapshot(self, edge: Edge, slots: Sequence[Slot]) -> Pattern:
        def at(slot: Slot) -> Symbol:
            if isinstance(slot, int):
                return edge.values[slot]
            if slot[1] is _EXISTS:
                return _PRESENT
            return edge.state.get(slot[0], {}).get(slot[1]) or self._heap.unwritten(*slot)

        return {slot: at(slot) for slot in slots}

    def _generalise(self, edges: list[Edge], seed: Pattern, short_loop: Hashable = None) -> Pattern:
        slots = list(dict.fromkeys([*seed, *self._slots(edges)]))
        pattern = self._snapshot(edges[0], slots) | seed
        for edge in edges[1:]:
            for slot, symbol in self._snapshot(edge, slots).items():
                pattern[slot] = _generalise_slot(slot, pattern[slot], symbol, short_loop)
            for slot in _added_in_another_order(edges[0].state, edge.state):
                reason = "the order of these attributes or keys depends on the data"
                pattern[slot] = Known(JoinFailure(reason, Remedy.PRESET))
        return pattern

    def _arguments(self, edge: Edge, pattern: Pattern) -> list[Value]:
        ir = self._ir
        return [
            ir.emit(control.CONSTANT, [], DYNAMIC, value=None)  # only after a graph break
            if type == DYNAMIC
            else ir.widen(ir.value(symbol), type)
            for type, symbol in holes_in(pattern, self._snapshot(edge, list(pattern)))
        ]

    def _emit_jump(self, edge: Edge, jump: Op, target: Node, pattern: Pattern) -> None:
        with self._ir.inside(edge.block):
            attrs: Attributes = {} if jump is control.END else {"target": target}
            self._ir.node(jump, self._arguments(edge, pattern), **attrs)

    def enter(self, pattern: Pattern, values: Iterator[Value], base: State) -> list[Symbol]:
        """Make the state `base` with the fields of `pattern`, and give its other slots."""
        carried: list[Symbol] = []
        state = {record: dict(fields) for record, fields in base.items()}
        for slot, symbol in pattern.items():
            if isinstance(slot, int):
                carried.append(fill(symbol, values))
            elif slot[1] is _EXISTS:
                state[slot[0]] = {}
            else:
                state[slot[0]][slot[1]] = fill(symbol, values)
        self._heap.state = state
        return carried


_EXISTS, _PRESENT = "<exists>", Known(True)
"""A slot that every object has, so that one with no fields survives a merge."""


def holes_in(pattern: Pattern, actual: Pattern | None = None) -> Iterator[tuple[Type, Symbol]]:
    for slot, inner in pattern.items():
        yield from holes(inner, (actual or pattern)[slot])


def _added_in_another_order(state: State, other: State) -> Iterator[Slot]:
    """Dicts and objects keep their fields in the order in which they first got them."""
    for record, fields in state.items():
        if (others := other.get(record, fields)) is not fields:
            added = [f for f in fields if f in others and not had_field(record, f)]
            for field, rival in zip(added, filter(set(added).__contains__, others), strict=True):
                if field != rival:
                    yield record, field


def _generalise_slot(slot: Slot, pattern: Symbol, symbol: Symbol, short_loop: Hashable) -> Symbol:
    """A mismatch is kept in the slot, and matters only if the slot is read."""
    for side in (pattern, symbol):
        if isinstance(side, Known) and isinstance(side.value, JoinFailure):
            return side
    try:
        wider = generalise(pattern, symbol)
        is_field = isinstance(slot, tuple) and slot[0].cls not in (types.CellType, LoopVariables)
        if is_field and isinstance(wider, Value) and Singleton(UNBOUND) in members(wider.type):
            raise JoinFailure("an attribute or key exists on only some paths", Remedy.PRESET)
    except JoinFailure as mismatch:
        mismatch.short_loop = short_loop
        return Known(mismatch.with_traceback(None))
    return wider


class LoopVariables:
    """Values that a loop carries round. They live in the heap's state, where merges see them."""

    def __init__(self, heap: Heap, initial: Symbols) -> None:
        self._heap, self._fields = heap, [Item(i) for i in range(len(initial))]
        self._record = heap.new(LoopVariables, None, dict(zip(self._fields, initial, strict=True)))

    def get(self) -> list[Symbol]:
        return [self._heap.read(self._record, field) for field in self._fields]

    def set(self, *values: Symbol) -> None:
        for field, value in zip(self._fields, values, strict=True):
            self._heap.write(self._record, field, value)

    def finish(self) -> list[Symbol]:
        values = self.get()
        self.discard()
        return values

    def discard(self) -> None:
        self._heap.forget(self._record)
