"""Specialise all the methods together, until what they do to the state is settled."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Singleton, Type
from recursive.core.backends.c.interface import Port
from recursive.core.backends.c.origins import Origins
from recursive.core.backends.c.phases import Phases, StateField
from recursive.core.backends.c.static_checks import always_fit
from recursive.core.backends.c.target import CTarget, Usage
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.symbols import Built, Known, Symbol, runtime_type
from recursive.core.support.errors import CallSite, CompileError


@dataclass(frozen=True, eq=False)
class ExportedMethod:
    name: str
    graph: Graph
    """The generic graph."""
    given: Mapping[int, str]
    """The names of the arguments that C passes, by position. The others are constants."""
    specialise: Callable[[CTarget, Speculation], Specialised]
    example_result: Callable[[Sequence[object]], Any]
    """Runs the example so that none of these objects changes, or raises."""

    def refusal(self, reason: str, node: Node | None = None) -> CompileError:
        span = node.span if node else self.graph.span
        return CompileError(span, reason, None, [CallSite(self.graph.qualified_name)])


@dataclass(frozen=True, eq=False)
class Variant:
    """A method in one phase. Its `return` takes all the outputs, and names the next `_phase`."""

    method: ExportedMethod
    phase: int
    graph: Graph
    inputs: list[Port]
    refusals: list[CompileError]
    loads: Mapping[Value, tuple[Hashable, Symbol]] = field(default_factory=dict)
    """Of each object that is loaded at run time: its source, and what it was taken to be."""

    @property
    def returns(self) -> list[Node]:
        return [node for node in self.graph.body.walk() if node.op is control.RETURN]


def specialise_all(methods: Sequence[ExportedMethod]) -> tuple[Phases, list[Variant], Origins]:
    speculation, usage, phases = Speculation(), Usage(), Phases([])
    while True:
        learned, before = speculation.count, (usage.count, phases.changes)
        variants = [
            _specialise(method, phases, phase, speculation, usage)
            for phase, _ in enumerate(phases.structures)  # which grows meanwhile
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


def _kept_slots(usage: Usage, speculation: Speculation) -> list[StateField]:
    """Grouped by owner. A field that is also reached through a picked object is in memory."""
    groups: dict[object, list[StateField]] = {}
    for slot in usage.read:
        kind: object = type(slot.owner.value), slot.field
        if slot in usage.written and kind not in speculation.shared:
            groups.setdefault(slot.owner, []).append(slot)
    return [slot for group in groups.values() for slot in group]


def _specialise(
    method: ExportedMethod, phases: Phases, phase: int, speculation: Speculation, usage: Usage
) -> Variant:
    target, graph = CTarget(method.given, phases, phase, usage), method.graph
    result = method.specialise(target, speculation)
    if result.graph is graph:  # it was too large
        empty = Graph(graph.name, graph.qualified_name, graph.span)
        return Variant(method, phase, empty, [], [method.refusal(result.graph_breaks[0].reason)])
    for block in result.graph.all_blocks():  # so that the rest can be searched for more obstacles
        block.replace_nodes(node for node in block.nodes if node not in target.cx.left_generic)
    refused = [*map(method.refusal, target.inputs.refused)]
    refused += [found.as_error() for found in result.graph_breaks]
    ports, loads = target.inputs.ports, target.cx.loader.loads
    return Variant(method, phase, result.graph, ports, refused, loads)
