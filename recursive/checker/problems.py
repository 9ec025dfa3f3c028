"""Every mistake in a model that can be found without running it, on all of its paths.

A problem is reported only where the code is wrong whenever that line runs.
"""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

from recursive.checker import hints
from recursive.checker.inference import Inference
from recursive.checker.liveness import Liveness
from recursive.checker.reading import Flow, Reading
from recursive.checker.state import span_of_slot, state_errors
from recursive.checker.witness import RESULT, Slot, Witness
from recursive.core.analysis.assignments import Assignments
from recursive.core.base import facts
from recursive.core.base.bindings import Bindings
from recursive.core.base.callees import constant_assigned
from recursive.core.base.reach import no_attribute
from recursive.core.declarations.hints import constants_of
from recursive.core.ir import Node
from recursive.core.objects.introspection import CONSTRUCTORS
from recursive.core.objects.libraries import is_library
from recursive.core.ops import control, python
from recursive.core.support.errors import CompileError, did_you_mean

_UNTRUE = "correct the annotation, or the value"


@dataclass(frozen=True)
class Problem:
    error: CompileError
    is_reached: bool = True
    """Whether an entry may come to it."""


def find_problems(
    root: Any, entries: Iterable[str], witness: Witness, check_types: bool = True
) -> list[Problem]:
    """`root` is a function, or an object as `script` converts it."""
    inference = Inference(root, witness)
    liveness, finder = Liveness(inference, root, entries), _Finder(inference)
    problems = [Problem(error) for error in state_errors(root, check_types)]
    for reading in inference.readings.values():
        if liveness.is_compiled(reading):
            live = liveness.nodes_of(reading)
            errors = [*_refusals(reading, live), *finder.mistakes(reading, live)]
            errors += finder.untruths(reading) if check_types else ()
            problems += [Problem(error, reading in liveness.reached) for error in errors]
    return problems


class _Finder:
    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._assignments = Assignments(reading.fn for reading in inference.readings.values())

    def mistakes(self, reading: Reading, live: list[Node]) -> Iterator[CompileError]:
        for node in live:
            name = node.attrs.get("name", "")
            if node.op is python.SETATTR and reading.fn.__name__ not in CONSTRUCTORS:
                owners = [form.cls for form in reading.hint(node.inputs[0])]
                if owners and all(name in constants_of(cls) for cls in owners):
                    yield constant_assigned(node.span, owners[0], name)
            elif _is_tried(node):
                continue
            elif node.op is python.GLOBAL and node.result not in reading.named:
                yield from _undefined(reading, node, name)
            elif node.op is python.GETATTR and node.result not in reading.named:
                yield from self._missing(reading, node, name)
            elif node in reading.calls.misfits:
                yield CompileError(node.span, reading.calls.misfits[node])

    def untruths(self, reading: Reading) -> Iterator[CompileError]:
        inference, code = self._inference, reading.fn.__code__
        flows: dict[tuple[Node, str], list[Flow]] = {}
        for flow in reading.flows:
            flows.setdefault((flow.node, flow.slot.name), []).append(flow)
        reported = set()
        for first, *others in flows.values():
            if not _is_stub(reading) and all(map(self._is_untrue, (first, *others))):
                reported.add(first.slot)
                yield CompileError(first.node.span, self._untruth(first.slot, first.hint), _UNTRUE)
        signature = inference.signature(code)
        for name in (*signature.declared, RESULT):
            slot, parameter = Slot(code, name), signature.python.parameters.get(name)
            found = inference.witness.seen[slot]
            if parameter and parameter.default is not parameter.empty:
                found = hints.join(found, hints.of_value(parameter.default))
            declared = inference.declared(slot)
            wrong = frozenset(it for it in found if not hints.may_fit(frozenset({it}), declared))
            if wrong and slot not in reported and reading.graph:
                span = span_of_slot(reading.graph.span, name)
                yield CompileError(span, self._untruth(slot, wrong), _UNTRUE)

    def _is_untrue(self, flow: Flow) -> bool:
        slot = flow.slot
        is_attribute = not isinstance(slot.owner, CodeType)
        if is_attribute and flow.hint == hints.NONE <= self._inference.witness.seen[slot]:
            return False  # None is its first value
        if slot.name == RESULT and flow.hint == hints.of_value(NotImplemented):
            return False
        return flow.is_sure and not hints.may_fit(flow.hint, self._inference.declared(slot))

    def _untruth(self, slot: Slot, found: hints.Hint) -> str:
        declared, given = self._inference.declared(slot), hints.describe(found)
        if not isinstance(slot.owner, CodeType):
            return f"{slot.owner.__name__}.{slot.name} is declared {declared}, but is given {given}"
        name = slot.owner.co_qualname
        if slot.name == RESULT:
            return f"`{name}` is declared to return {declared}, but returns {given}"
        return f"`{slot.name}` of `{name}` is declared {declared}, but is given {given}"

    def _missing(self, reading: Reading, node: Node, name: str) -> Iterator[CompileError]:
        holder, owner = reading.named.get(node.inputs[0]), reading.hint(node.inputs[0])
        if type(holder) is ModuleType:
            is_open = not is_library(holder) and (
                "__getattr__" in vars(holder) or self._assignments.may_create(name)
            )
            if not (is_open or _quotes(reading, name) or hasattr(holder, name)):
                message = f"module `{holder.__name__}` has no attribute `{name}`"
                yield CompileError(node.span, message, did_you_mean(name, dir(holder)))
        elif hints.is_known(owner) and not self._assignments.may_create(name):
            classes = [form.cls for form in owner]
            instances = [it for it in self._inference.instances if type(it) in classes]
            is_defined = any(hasattr(cls, name) for cls in classes)
            if instances and not is_defined and all(facts.lacks(it, name) for it in instances):
                yield no_attribute(node.span, instances[0], name)


def _refusals(reading: Reading, live: list[Node]) -> Iterator[CompileError]:
    if reading.error:
        yield reading.error
    yield from (node.attrs["error"] for node in live if node.op is python.UNSUPPORTED)


def _undefined(reading: Reading, node: Node, name: str) -> Iterator[CompileError]:
    assert reading.graph
    namespace = reading.fn.__globals__
    if name not in Bindings(reading.graph, namespace).assigned:
        known = [*reading.fn.__code__.co_varnames, *namespace, *vars(builtins)]
        yield CompileError(node.span, f"`{name}` is not defined", did_you_mean(name, known))


def _quotes(reading: Reading, name: str) -> bool:
    """As `hasattr(np, "trapezoid")` does."""
    return any(
        node.op is control.CONSTANT and node.attrs["value"] == name for node in reading.nodes
    )


def _is_tried(node: Node) -> bool:
    """Whether it lies in a `try` with a handler, which may be there to catch just this."""
    return any(
        outer.op is control.TRY
        and inner.parent is outer.blocks[0]
        and outer.blocks[1].nodes[0].op is not control.RAISE
        for inner, outer in itertools.pairwise([node, *node.ancestors()])
    )


def _is_stub(reading: Reading) -> bool:
    """Whether its body is `pass` or `...`, for a subclass to fill in."""
    ops = {node.op for node in reading.nodes}
    constants = (node.attrs["value"] for node in reading.nodes if node.op is control.CONSTANT)
    return ops == {control.CONSTANT, control.RETURN} and all(it in (None, ...) for it in constants)
