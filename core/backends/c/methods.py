"""Specialise all the methods together, until what they do to the state is settled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from recursive.annotations.types import Singleton, Type
from recursive.core.backends.c.context import Standalone, Usage
from recursive.core.backends.c.interface import Inputs, Port, outputs_of
from recursive.core.backends.c.origins import Origins
from recursive.core.backends.c.phases import Phases, Slot
from recursive.core.backends.c.proofs import always_fit
from recursive.core.base.program import Function
from recursive.core.ir import Block, Graph, Node, Value
from recursive.core.ops import control
from recursive.core.rules.python.statements import HANDLERS
from recursive.core.specialise.context import Context
from recursive.core.specialise.copies import telling_copies
from recursive.core.specialise.flow import GraphBreak, Symbols
from recursive.core.specialise.loading import Trust
from recursive.core.specialise.outcomes import PathEnded, Restart, TooLarge
from recursive.core.specialise.specialiser import MAX_NODES
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.symbols import Built, Known, Symbol, runtime_type
from recursive.core.support.errors import CallSite


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    function: Function
    graph: Graph
    """The generic graph."""
    arguments: Sequence[Any]
    given: Mapping[int, str]
    """The names of the arguments that C passes, by position. The others are constants."""
    example_result: Callable[[Sequence[object]], Any]
    """Runs the example so that none of these objects changes, or raises."""

    def graph_break(self, reason: str, node: Node | None = None) -> GraphBreak:
        graph = self.graph
        span = node.span if node else graph.span
        return GraphBreak(span, reason, (CallSite(graph.qualified_name),), graph.body.nodes[0])


@dataclass(frozen=True, eq=False)
class Variant:
    """A method in one phase. Its `return` takes all the outputs, and names the next `_phase`."""

    method: Method
    phase: int
    graph: Graph
    inputs: list[Port]
    graph_breaks: list[GraphBreak]
    loads: Mapping[Value, tuple[Hashable, Symbol]] = field(default_factory=dict)
    """Of each object that is loaded at run time: its source, and what it was taken to be."""

    @property
    def returns(self) -> list[Node]:
        return [node for node in self.graph.body.walk() if node.op is control.RETURN]


def specialise_all(methods: Sequence[Method]) -> tuple[Phases, list[Variant], Origins]:
    speculation, usage, phases = Speculation(), Usage(), Phases([])
    while True:
        learned, before = speculation.count, (usage.count, phases.changes)
        variants = [
            _specialise(method, phases, phase, speculation, usage)
            for phase, _ in enumerate(phases.skeletons)  # which grows meanwhile
            for method in methods
        ]
        if (
            slots := _kept_slots(usage, speculation)
        ) != phases.slots or speculation.count != learned:
            phases = Phases(slots)
        elif (usage.count, phases.changes) == before:
            origins = Origins([variant.graph for variant in variants], phases, {})
            _learn_what_is_stored(variants, origins, speculation)
            if speculation.count == learned:
                return phases, variants, origins


def _learn_what_is_stored(
    variants: Sequence[Variant], origins: Origins, speculation: Speculation
) -> None:
    """A plan only guesses from its examples what a tuple in memory holds."""
    for variant in variants:
        for pointer, (source, symbol) in variant.loads.items():
            stored = origins.types_of(c for c in origins.contents(pointer) if isinstance(c, Value))
            if not isinstance(symbol, Built) and not always_fit(stored, _assumed(symbol)):
                for type in stored:
                    speculation.learn_stored(source, type)


def _assumed(symbol: Symbol) -> Type:
    return Singleton(symbol.value) if isinstance(symbol, Known) else runtime_type(symbol)


def _kept_slots(usage: Usage, speculation: Speculation) -> list[Slot]:
    """Grouped by owner. A field that is also reached through a picked object is in memory."""
    groups: dict[object, list[Slot]] = {}
    for slot in usage.read:
        kind: object = type(slot.owner.value), slot.field
        if slot in usage.written and kind not in speculation.shared:
            groups.setdefault(slot.owner, []).append(slot)
    return [slot for group in groups.values() for slot in group]


def _specialise(
    method: Method, phases: Phases, phase: int, speculation: Speculation, usage: Usage
) -> Variant:
    own = replace(speculation, _work=0)  # the same speculation, with a budget of its own
    with method.function.program.compiling(), contextlib.suppress(TooLarge, RecursionError):
        while True:
            with contextlib.suppress(Restart):
                variant = _attempt(method, phases, phase, own, usage)
                speculation.count = own.count
                return variant
    graph = method.graph
    empty = Graph(graph.name, graph.qualified_name, graph.span)
    reason = "the function is too large to inline and unroll as a whole"
    return Variant(method, phase, empty, [], [method.graph_break(reason)])


def _attempt(
    method: Method, phases: Phases, phase: int, speculation: Speculation, usage: Usage
) -> Variant:
    def finish(context: Context, node: Node, result: Symbol) -> Symbols:
        if len(cx.frames) > 1:
            return HANDLERS[control.RETURN](cx, node, result)
        outputs = dict(outputs_of(cx, result))
        inputs.check_unchanged()
        ir.node(control.RETURN, [*outputs.values()], _paths=tuple(outputs), _phase=cx.leave())
        cx.flow.jump(cx.frame.returned)

    graph, handlers = method.graph, {**HANDLERS, control.RETURN: finish}
    cx = Standalone(method.function, graph, method.arguments, handlers, speculation, usage)
    ir, inputs, body = cx.ir, Inputs(cx), Block()
    with ir.at_entry():
        symbols = [
            inputs.symbol(argument, (method.given[position],))
            if position in method.given
            else cx.loader.adopt(ir.pointer(argument), argument, position, Trust.UNTIL_IT_VARIES)
            for position, argument in enumerate(method.arguments)
        ]
        cx.enter(phases, phase)
    with ir.inside(body), contextlib.suppress(PathEnded):
        cx.run(graph.body, symbols)
    ir.fail_here = None
    if not cx.flow.edges:
        cx.trim(body)
        cx.flow.graph_breaks.clear()
    cx.heap.finish()
    ir.prologue.replace_nodes([*ir.prologue.nodes, *body.nodes])
    if sum(1 for _ in ir.prologue.walk()) > 2 * MAX_NODES:
        raise TooLarge
    typed = Graph(graph.name, graph.qualified_name, graph.span, ir.prologue)
    graph_breaks = cx.flow.graph_breaks or telling_copies(typed, cx.doubtful_copies)
    cx.drop_generic(typed)
    refused = [*map(method.graph_break, inputs.refused), *graph_breaks]
    return Variant(method, phase, typed, inputs.ports, refused, cx.loader.loads)
