"""Export one call as an ONNX graph, or find every reason why that cannot be done.

Which state is written, and what types it settles on, shows only once the code has been translated.
So translation is repeated to a fixed point.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from recursive.annotations.types import BOOL, INT
from recursive.core.analysis.queries import bodies_around
from recursive.core.analysis.verifier import run_passes
from recursive.core.backends.onnx.boundary import Boundary, Translation
from recursive.core.backends.onnx.builder import ModelBuilder
from recursive.core.backends.onnx.outside import Interface
from recursive.core.backends.onnx.translator import DRAWS, OUTPUTS, Translator, lack
from recursive.core.backends.onnx.values import STALE, Inexpressible, Item, Raises
from recursive.core.backends.onnx.widening import (
    Types,
    changed_answers,
    changed_results,
    narrower_types,
)
from recursive.core.ir import Block, Graph, Node, Span
from recursive.core.ops import arrays, control, routines, tensors
from recursive.core.ops.elementwise import Elementwise
from recursive.core.passes.building import insert_before
from recursive.core.passes.counted_loops import find_counted_loops
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.passes.legalise.jumps import drop_deopt_states, remove_jumps
from recursive.core.passes.legalise.unions import split_unions
from recursive.core.specialise.findings import Visit
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.target import Target
from recursive.core.support.errors import CompileError

T = TypeVar("T")
Specialise = Callable[[Target], Specialised]
Outcome = Translation | list[CompileError]
_LEAPS = (control.RETURN, control.BREAK, control.CONTINUE)
_UNHANDLED = "this may raise, and ONNX cannot run the `except`", "test for that case with `if`"


class OnnxTarget(Target):
    """ONNX has ops on whole arrays, and no pointers. In a loop, each write copies the array."""

    is_exported = True
    defers_to_numpy = False
    has_subroutines = False
    whole_ops = frozenset(
        (tensors.ARANGE, tensors.CONCATENATE, tensors.CUMSUM, tensors.JOIN_ITEMS, tensors.NONZERO)
    ) | {tensors.SCATTER, tensors.SORTED, arrays.GATHER, routines.LAPACK}
    broadcasts_at_run_time = True
    joins_loops = False
    returns_objects = False

    def __init__(self, interface: Interface, unrolls_lists: bool) -> None:
        self.declared_types, self.unrolls_lists = interface, unrolls_lists


def translate(specialise: Specialise, interface: Interface) -> Outcome:
    """Tries what gives the better model first. `interface.types` has every argument's type."""
    fixed = {name: type for name, type in interface.types.items() if type not in (INT, BOOL)}
    choices = [interface.types, *([fixed] if fixed != interface.types else [])]
    refusals: list[list[CompileError]] = []
    for types, unrolls in itertools.product(choices, (True, False)):
        fresh = replace(interface, types=dict(types), written={}, first={}, later={})
        outcome = _settle(specialise, fresh, unrolls)
        if isinstance(outcome, Translation):
            return outcome
        refusals.append(outcome)
    return min(reversed(refusals), key=lambda places: len({str(x.span) for x in places}))


def _settle(specialise: Specialise, interface: Interface, unrolls: bool) -> Outcome:
    def specialise_as(types: Types) -> Specialised:
        return specialise(OnnxTarget(replace(interface, types=types), unrolls))

    def widening_errors(specialised: Specialised, model: Translation) -> list[CompileError]:
        later = [{**types, name: it} for name, found in interface.later.items() for it in found]
        others = (
            specialise_as(it).visits for it in (types | interface.first, *later) if it != types
        )
        errors = changed_answers(specialised.visits, others)
        for narrower in () if errors else narrower_types(interface):
            if (narrow := specialise_as(narrower)).graph_breaks:
                return _obstacles(narrow)
            other, typed = replace(interface, types=narrower), _legalised(narrow.graph)
            loose = _attempt(typed, set(), other, by_reference, Boundary.close_loosely)
            errors = errors or (loose if isinstance(loose, list) else changed_results(model, loose))
        return errors

    by_reference, types, specialised = False, interface.types, None
    while True:
        if not specialised or types != interface.types:
            types = dict(interface.types)
            specialised = specialise_as(types)
            if specialised.graph_breaks:
                return _obstacles(specialised)
            graph, handled = _legalised(specialised.graph), _handled_spans(specialised.visits)
        written = len(interface.written)
        outcome = _attempt(graph, handled, interface, by_reference, Boundary.close)
        if len(interface.written) > written or types != interface.types:
            continue
        if isinstance(outcome, Translation):
            return widening_errors(specialised, outcome) or outcome
        if by_reference or STALE not in [x.message for x in outcome]:
            return outcome
        by_reference = True


def _obstacles(specialised: Specialised) -> list[CompileError]:
    places = [found.as_error() for found in specialised.obstacles]
    return [*places, *map(lack, filter(_surely_lacks_rule, specialised.graph.body.walk()))]


def _legalised(graph: Graph) -> Graph:
    for node in [node for node in graph.body.walk() if node.op is control.RETURN]:
        insert_before(node, [outputs := Node(OUTPUTS, node.inputs, node.span)])
        node.inputs = [outputs.add_result()]
    run_passes(graph, drop_deopt_states, split_unions, remove_dead_code)
    run_passes(graph, find_counted_loops, remove_jumps, remove_dead_code)
    return graph


def _surely_lacks_rule(node: Node) -> bool:
    if isinstance(node.op, Elementwise):
        return not node.op.onnx
    return node.op in DRAWS or node.attrs.get("task") in ("eigh", "eigvalsh")


def _handled_spans(visits: Iterable[Visit]) -> set[Span]:
    """The code whose errors an `except` would recover from, which a failed run cannot do."""
    return {
        visit.node.span
        for visit in visits
        if any(_recovers(it.blocks[1]) for n in visit.site for it in bodies_around(n, control.TRY))
    }


def _recovers(handler: Block) -> bool:
    """As opposed to one that only raises another error."""
    return _may_end(handler) or any(node.op in _LEAPS for node in handler.walk())


def _may_end(block: Block) -> bool:
    branches = (node for node in block.nodes if node.op is control.IF)
    return block.terminator.op is control.END and all(
        any(map(_may_end, node.blocks)) for node in branches
    )


def _attempt(
    typed: Graph,
    handled: set[Span],
    interface: Interface,
    by_reference: bool,
    close: Callable[[Boundary, Item], T],
) -> T | list[CompileError]:
    graph, places = ModelBuilder(typed.span), list[CompileError]()
    try:
        places = (boundary := Boundary(graph, interface, by_reference)).refusals
        outcome = Translator(boundary).run(typed.body, boundary.outside.arguments)
        places += [CompileError(it, *_UNHANDLED) for it in {*boundary.flow.may_raise} & handled]
        model = places or close(boundary, *outcome.parts)
        return places or model
    except Inexpressible as refusal:
        return [*places, refusal.at(graph.span)]
    except Raises:
        return places or [CompileError(graph.span, "this raises an exception for these arguments")]
    except RecursionError:
        return [*places, CompileError(graph.span, "this is nested too deeply, or refers to itself")]
