"""One attempt at specialising a graph: its state, and the walk over generic nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, INT, Dynamic, Singleton, Union
from recursive.core.analysis.liveness import ResumeAt, leaves
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.function import Function
from recursive.core.base.profile import Profile
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.objects.checkers import is_in_stand_in
from recursive.core.objects.stored import NativePolicy, Policy
from recursive.core.ops import control, objects, python
from recursive.core.specialise import patterns, symbols
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.builder import Condition, Size, TypedBuilder, as_condition
from recursive.core.specialise.findings import Candidate, GraphBreak, PythonCall, Visit
from recursive.core.specialise.flow import ControlFlow, Label, Mark, Symbols
from recursive.core.specialise.frames import InlinedFrame, Subroutine
from recursive.core.specialise.heap import Heap
from recursive.core.specialise.loading import Loader
from recursive.core.specialise.outcomes import (
    NeedsSplit,
    PathEnded,
    Rewind,
    Undecided,
    Unsupported,
)
from recursive.core.specialise.patterns import JoinFailure
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.symbols import Built, Known, Record, Symbol, describe, remedy_for
from recursive.core.specialise.target import Target
from recursive.core.support.errors import CallSite
from recursive.core.support.remedies import Remedy

MAX_SPLITS = 5
"""Unions that one operation may use, since the copies multiply."""
_UNKNOWN_TYPE = "this depends on a value of unknown type"
_NEED_DEOPT_STATES = frozenset((*control.GENERIC_LOOPS, control.TRY))
_node_of = operator.attrgetter("node")


@dataclass(frozen=True)
class Rules:
    """What Python's operations and the libraries' functions mean, in primitive ops."""

    visit: Callable[..., Symbols]
    """`visit(cx, node, *inputs)` gives the results of a generic node."""
    apply: Callable[[Context, object, Symbols, Mapping[str, Symbol]], Symbol | None]
    """The result of calling a library function, or None if it has no rule."""
    member: Callable[[Symbol, str], object]
    """The function that `apply` takes for a builtin's method or attribute."""
    is_inlined: Callable[[FunctionType], bool]
    """Whether a function is part of some rule, and is to be inlined like the user's."""
    row: Callable[[Context, Symbol, Size], Symbol]
    """The item of an array at a position that is in range."""
    candidate: Callable[[Context, GraphBreak], Candidate | None]
    choose_calls: Callable[[Context], None]
    """At the end of an attempt, picks the graph breaks that are to be calls into Python."""
    call_python: Callable[[Context, PythonCall], Symbols]


@dataclass(frozen=True)
class RolledLoop:
    """An open loop that stays a loop in the typed graph."""

    site: Hashable
    trips: int | None
    counter: Value | None


@dataclass(frozen=True)
class Activation:
    """The plan, or the subroutine, whose body is being specialised."""

    first_frame: int = 0
    shared: Sequence[Record] = ()
    """The objects that its caller made and has too."""


class Context:
    """All the state of one attempt. Every rule is handed it, as `cx`."""

    def __init__(
        self,
        function: Function,
        graph: Graph,
        arguments: Sequence[object],
        rules: Rules,
        target: Target,
        speculation: Speculation,
        profile: Profile,
    ) -> None:
        self.program, self.speculation = function.program, speculation
        self.rules, self.target = rules, target
        self.ir = TypedBuilder(graph.span, speculation.spend, target.failure_state)
        self.profile, self.assumptions = profile, Assumptions()
        self.loader = Loader(
            self.ir,
            speculation,
            profile,
            arguments,
            self.assumptions,
            target.declared_types,
            target.keeps_objects,
        )
        self.heap = Heap(
            self.ir,
            self.loader,
            speculation,
            self.program.frozen,
            target.is_exported,
            target.speculates,
        )
        self.flow = ControlFlow(self.ir, self.heap, target.keeps_raising_arm)
        self.called: set[Callable[..., object]] = set()
        """The Python functions that have been inlined."""
        self.frames = [InlinedFrame(function, graph, Label(), graph.body.nodes[0])]
        self.activation = Activation()
        self.subroutines: list[Subroutine] = []
        self.rolled: list[RolledLoop] = []
        self.unrolled: list[tuple[Hashable, int]] = []
        """The site and the trips of each open loop that is unrolled, and could be rolled."""
        self.doubtful_copies: list[tuple[Value, Value, GraphBreak]] = []
        self.is_atomic = self.is_in_array_rule = False
        self.has_unmade_subclasses = False
        """Whether some array of a subclass is to be made only when the call ends."""
        self.is_cautious = not (profile.trusts_examples and target.speculates)
        """Whether to rely on fewer guesses, as after an earlier plan that kept exiting."""
        self.left_generic: set[Node] = set()
        """The nodes that stand in the typed graph for those that could not be specialised."""
        self._narrowed: dict[Value, Symbol] = {}

    @property
    def frame(self) -> InlinedFrame:
        return self.frames[-1]

    @property
    def sandbox(self) -> Policy | None:
        return self.frame.function.sandbox

    @property
    def confinement(self) -> NativePolicy[Context, Symbol] | None:
        """What loaded code must ask before it uses an attribute or a callable."""
        return self.sandbox.native if self.sandbox else None

    @property
    def site(self) -> tuple[Node, ...]:
        """Names the present node and the calls that led to it, the same way in every attempt."""
        return tuple(map(_node_of, self.frames))

    @contextmanager
    def atomically(self) -> Iterator[None]:
        """Make no deopt states, because the base tier could not resume in the middle of this."""
        outer, self.is_atomic = self.is_atomic, True
        try:
            yield
        finally:
            self.is_atomic = outer

    def deopt_state(
        self, entry: ResumeAt, result: Symbol | None = None, received: Sequence[Record] = ()
    ) -> None:
        """With a `result`, it resumes just after the present node, which gave that.

        A subroutine that this node calls has made the `received` objects by then.
        """
        if self.activation.first_frame:
            self.heap.keep_writes_in_memory()
        self.ir.deopt_state = self.target.deopt_state(self, entry, result, received)

    @contextmanager
    def calling(self, function: Function, returned: Label, **roles: Any) -> Iterator[InlinedFrame]:
        graph, span = function.graph, self.ir.span
        self.frames.append(InlinedFrame(function, graph, returned, graph.body.nodes[0], **roles))
        try:
            yield self.frame
        finally:
            self.frames.pop()
            self.ir.span = span

    def inline(self, function: Function, arguments: Symbols, **roles: Any) -> Symbol:
        def body(returned: Label) -> Symbols:
            with self.calling(function, returned, **roles):
                return self.run(function.graph.body, arguments)

        return self.flow.scope(body)[0]

    @contextmanager
    def in_subroutine(self, shared: Sequence[Record]) -> Iterator[None]:
        """Set aside all that is known only where the call is."""
        heap, ir = self.heap, self.ir
        outer = self.activation, self.rolled, self._narrowed, heap.state, ir.deopt_state
        self.activation, self.rolled, self._narrowed = Activation(len(self.frames), shared), [], {}
        heap.state = {record: {} for record in shared}
        try:
            yield
        finally:
            self.activation, self.rolled, self._narrowed, heap.state, ir.deopt_state = outer

    def run(self, block: Block, arguments: Symbols = ()) -> Symbols:
        """Specialise a block of the present frame, and give the values of its `end`."""
        frame, nodes = self.frame, block.nodes
        values, marks = frame.values, list[Mark]()
        values.update(zip(block.params, arguments, strict=True))
        for param in block.params:
            if isinstance(record := values[param], Record):
                for name in _counters_of(param):
                    self.heap.expect_write(record, name)
        while len(marks) < len(nodes) and (node := nodes[len(marks)]).op is not control.END:
            marks.append(mark := self.flow.mark())
            try:
                values.update(zip(node.results, self._visit(frame, node, mark), strict=True))
            except Rewind as rewind:
                if marks[0].clock >= rewind.time or self.is_atomic:
                    raise
                while (mark := marks.pop()).clock >= rewind.time:
                    pass
                self.flow.roll_back(mark)
        return [values[value] for value in block.terminator.inputs]

    def concrete(self, symbol: Symbol) -> Symbol:
        """`symbol`, which an op is about to use, with no union in it."""
        if isinstance(symbol, Built) and not symbols.is_subclassed(symbol):
            return symbol.with_parts(map(self.concrete, symbol.parts))
        symbol = self.member(symbol)
        return self.loader.pin(symbol) or symbol if symbols.is_variable_string(symbol) else symbol

    def member(self, symbol: Symbol) -> Symbol:
        """Like `concrete`, but without looking inside tuples."""
        if isinstance(symbol, Value):
            if isinstance(symbol.type, Dynamic):
                raise Undecided
            if isinstance(symbol.type, Union):
                if symbol not in self._narrowed:
                    raise NeedsSplit(symbol)
                return self._narrowed[symbol]
        elif isinstance(symbol, Record):
            return self.heap.released.get(symbol, symbol)
        elif isinstance(symbol, Built) and symbols.is_subclassed(symbol):
            plain, parent = map(self.member, symbol.parts[:2])
            if symbols.is_constant(parent, None):
                return plain
            self.ir.guard(symbols.is_array(plain))  # no path gives a parent to anything else
            return symbol.with_parts((plain, parent, symbol.parts[2]))
        return symbol

    def make_subclasses(self) -> None:
        """Python may see an array of a subclass in mid-call, so each must exist from its start."""
        self.speculation.restart_if_new(self.speculation.makes_subclasses, True)

    def constant(self, symbol: Symbol, role: str) -> Any:
        """The value of something that must be known while compiling, such as an axis."""
        if isinstance(symbol, Built) and not symbols.is_static(symbol):
            return symbol.maker(*(self.constant(part, role) for part in symbol.parts))
        if isinstance(symbol, Value):
            symbol = self.loader.pin(symbol) or self.concrete(symbol)
        if not symbols.is_static(symbol):
            raise Unsupported(
                f"{role} is {describe(symbol)}, known only at run time",
                Remedy.CONSTANT,
                remedy_for(symbol),
            )
        return symbols.static_value(symbol)

    def box(self, symbol: Symbol) -> Value:
        """The Python object, to be stored in another while the plan runs."""
        if records := patterns.local_records(symbol):
            reason = f"a new {describe(records[0])} is stored in an object picked at run time"
            self.heap.resolve(
                JoinFailure(reason, Remedy.first(Remedy.ROWS, remedy_for(records[0]))), *records
            )
        if self.loader.has_subclasses and patterns.has_unmade_subclass(symbol):
            self.make_subclasses()
        return Boxer(self.ir, self.heap).box(symbol)

    def _visit(self, frame: InlinedFrame, node: Node, mark: Mark) -> Symbols:
        if node in frame.finished:
            return frame.finished.pop(node)
        self.speculation.reached.add(node)
        self.speculation.spend()
        self.stand_at(node)
        inputs = [*map(frame.values.__getitem__, node.inputs)]
        visit = Visit(frame.graph, self.site, inputs)
        if not frame.is_ours:
            self.flow.visits.append(visit)
        try:
            if not self.ir.deopt_state or node.op in _NEED_DEOPT_STATES:
                self.deopt_state(ResumeAt.BEFORE)
            start = self.flow.mark()  # not `mark`: going back to that would drop the visit
            calls = self.speculation.python_calls
            if calls and (call := calls.get(visit.site)):
                visit.results = self._natively_or_by_call(node, inputs, start, call)
            else:
                visit.results = self._split(node, inputs, start)
            return visit.results
        except (Unsupported, Undecided) as error:
            self.flow.roll_back(mark, keep_graph_breaks=True)
            self.stand_at(node)
            if isinstance(error, Unsupported) or not self.flow.graph_breaks:
                obstacle = error if isinstance(error, Unsupported) else Unsupported(_UNKNOWN_TYPE)
                self.flow.graph_breaks.append(self.graph_break(obstacle))
                del obstacle  # or a cycle through its traceback keeps the user's objects alive
                visit.is_graph_break = True
                visit.candidate = self.rules.candidate(self, self.flow.graph_breaks[-1])
            else:
                visit.is_undecided = True
        return self._leave_generic(node, inputs)

    def _natively_or_by_call(
        self, node: Node, inputs: Symbols, mark: Mark, call: PythonCall
    ) -> Symbols:
        try:
            return self._split(node, inputs, mark)
        except Unsupported:
            self.flow.roll_back(mark)
            self.stand_at(node)
            with suppress(Unsupported):  # the first reason is the one to give
                return self.rules.call_python(self, call)
            raise

    def stand_at(self, node: Node) -> None:
        frame = self.frames[-1]
        frame.node = node
        if not frame.is_ours:
            self.ir.span = node.span

    def _split(self, node: Node, inputs: Symbols, mark: Mark) -> Symbols:
        """Visit the node, once for each member of each union that it asks about."""
        try:
            return self.target.visit(self, node, *inputs)
        except NeedsSplit as split:
            self.flow.roll_back(mark)
            self.stand_at(node)
            if self.ir.born(split.union) > mark.clock:
                raise Unsupported(
                    f"a value in here may be {describe(split.union)}",
                    Remedy.ONE_TYPE,
                    remedy_for(split.union),
                ) from None
            return self._switch(split.union, lambda: self._split(node, inputs, self.flow.mark()))

    def _switch(self, union: Value, body: Callable[[], Symbols], tag: int = 0) -> Symbols:
        """Specialise `body` once for each member of `union`, which `member` then gives."""
        assert isinstance(union.type, Union)
        if len(self._narrowed) >= MAX_SPLITS:
            raise Unsupported(
                "too many values here have types that depend on the data", Remedy.ONE_TYPE
            )
        ir, type, node = self.ir, union.type.members[tag], self.frame.node

        def narrowed() -> Symbols:
            self.stand_at(node)
            if isinstance(type, Singleton):
                self._narrowed[union] = Known(type.value)
            else:
                self._narrowed[union] = member = ir.emit(objects.NARROW, [union], type, tag=tag)
                self.loader.inherit(member, union)
            mark = self.flow.mark()
            try:
                return body()
            except Unsupported:
                if type != Singleton(None):
                    raise
                self.flow.roll_back(mark)
                ir.exit()  # computing with None: an error, or ruled out by an earlier test
            finally:
                del self._narrowed[union]

        if tag == len(union.type.members) - 1:
            return narrowed()
        is_member = ir.equal(ir.emit(objects.TAG, [union], INT), tag)
        return self.flow.branch(is_member, narrowed, lambda: self._switch(union, body, tag + 1))

    def for_each_member(self, subjects: Symbols, body: Callable[[], Symbols]) -> Symbols:
        """Specialise `body` for each way that the unions among `subjects` can turn out."""
        for symbol in subjects:
            is_union = isinstance(symbol, Value) and isinstance(symbol.type, Union)
            if isinstance(symbol, Value) and is_union and symbol not in self._narrowed:
                return self._switch(symbol, lambda: self.for_each_member(subjects, body))
        return body()

    def decide(self, subject: Symbol, test: Callable[[], Symbol]) -> Condition:
        """A test of `subject`, split by itself so that the code it controls is not copied."""
        if isinstance(subject, Value) and symbols.is_dynamic(subject):
            return subject
        return as_condition(self.for_each_member([subject], lambda: [test()])[0])

    def note_doubtful_copy(self, source: Value, copy: Value) -> None:
        """NumPy may give a view here. The copy stands if nothing can tell the difference."""
        reason = "whether this is a view or a copy depends on strides, and the code can tell"
        graph_break = self.graph_break(Unsupported(reason, Remedy.CONTIGUOUS))
        self.doubtful_copies.append((source, copy, graph_break))

    def graph_break(self, obstacle: Unsupported) -> GraphBreak:
        visible = [frame for frame in self.frames if not frame.is_ours]
        visible[:-1] = [frame for frame in visible[:-1] if not is_in_stand_in(frame.graph.span)]
        spans = [None, *(frame.node.span for frame in visible)]
        calls = [CallSite(f.graph.qualified_name, s) for f, s in zip(visible, spans, strict=False)]
        node = self.frames[0].node
        return GraphBreak(self.ir.span, str(obstacle), (*calls[::-1],), node, obstacle.remedy)

    def _leave_generic(self, node: Node, inputs: Symbols) -> Symbols:
        """Go on with unknown results, to find what else is in the way."""
        self.ir.deopt_state = self.ir.miss
        if node.op.effects & Effect.JUMPS:
            self.flow.jump(Label())
        if any(leaves(inner, [node]) for inner in node.walk()):
            with suppress(PathEnded):  # a way out, so that the path is not taken to raise
                self.flow.jump(Label())
        typed = [symbol for symbol in inputs if isinstance(symbol, Value | Known)]
        attrs = {} if node.blocks else node.attrs
        copy = self.ir.node(node.op, [*map(self.ir.value, typed)], **attrs)
        self.left_generic.add(copy)
        return [self.ir.define(copy.add_result(DYNAMIC)) for _ in node.results]


def _counters_of(owner: Value) -> Iterator[str]:
    """The attributes that generic code computes from their own values, as in `self.count += 1`."""
    for store in owner.users:
        if store.op is python.SETATTR and store.inputs[0] is owner:
            name, step = store.attrs["name"], store.inputs[1].node
            operands = step.inputs if step and isinstance(step.op, python.Operator) else ()
            reads = (it.node for it in operands if it.node and it.node.op is python.GETATTR)
            if any(read.inputs[0] is owner and read.attrs["name"] == name for read in reads):
                yield name
