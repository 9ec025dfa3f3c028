"""The values that a derivative's prologue loads from its arguments, and which are parameters."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from recursive.annotations.join import is_subtype
from recursive.annotations.types import Array, Singleton, Type
from recursive.core.analysis import queries
from recursive.core.autodiff import ops
from recursive.core.autodiff.capture import Capture
from recursive.core.autodiff.runtime import contents, guards
from recursive.core.autodiff.spelling import OBJECT_FUNCTIONS
from recursive.core.ir import Graph, Node, Op, Span, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import checks, control, objects
from recursive.core.ops.elementwise import Elementwise
from recursive.core.ops.python import UNBOUND
from recursive.core.passes.building import NodeBuilder, insert_before
from recursive.core.specialise.symbols import same_constant
from recursive.core.support.errors import GradientError


class Prologue:
    def __init__(self, graph: Graph, nodes: set[Node]) -> None:
        self._graph, self.nodes = graph, nodes

    def evaluate(self, arguments: Sequence[object]) -> dict[Value, Any] | None:
        """The object of each value, or None if a check fails."""
        found: dict[Value, Any] = dict(zip(self._graph.body.params, arguments, strict=True))
        for node in filter(self.nodes.__contains__, self._graph.body.nodes):
            inputs = [found[value] for value in node.inputs]
            if node.op is checks.GUARD:
                if not inputs[0]:
                    return None
            elif node.op is objects.UNBOX and not _fits(inputs[0], node.result.type):
                return None
            else:
                found[node.result] = _result(node, inputs)
        return found

    def tie_parameters(self, capture: Capture) -> None:
        """Make one value of a parameter that the code reaches in several ways."""
        body, ir = self._graph.body, NodeBuilder(self._graph.span)

        def require(test: Op, *arrays: Value) -> None:
            ir.node(checks.GUARD, ir.test(test, *map(ops.origin_of, arrays)))

        leaves = body.terminator.inputs[2:]
        owners = {id(array): leaves[leaf] for leaf, (_, array) in capture.parameters.items()}
        found, others = self.evaluate(capture.arguments), dict[int, Value]()
        assert found is not None, "a prologue must hold for the call that it was made from"
        variables = [it for at, it in enumerate(body.params) if capture.is_own_variable(at)]
        for value in found:
            if not isinstance(value.type, Array) or value in leaves:
                continue
            if (pointer := ops.origin_of(value)) in variables:
                continue
            if owner := owners.get(id(array := found[pointer])):
                require(objects.SAME, value, owner)
                value.replace_uses(owner)
            else:
                _refuse_view(array, capture, _first_use(self._graph, value))
                others.setdefault(id(array), value)
        for group in _alike(owners.values(), others.values()):  # or they may have been tied since
            require(ops.DISTINCT, *group)
        for value in others.values():
            if owners and may_become_a_view(value, self._graph, capture):
                require(ops.DISJOINT, value, *owners.values())
        insert_before(next(it for it in body.nodes if it not in self.nodes), ir.block.nodes)
        self.nodes.update(ir.block.nodes)


def find_picked_parameters(graph: Graph, capture: Capture) -> set[Value]:
    """The objects that are loaded at run time, and may be parameters."""
    arrays, pointers = {id(array) for _, array in capture.parameters.values()}, set()
    for node in graph.body.walk():
        for example in capture.examples.get(node.result, ()) if node.op is objects.UNBOX else ():
            if id(example) in arrays:
                pointers.add(node.inputs[0])
            elif type(example) is np.ndarray:
                _refuse_view(example, capture, node.span)
    return pointers


def candidates_for(array: Value, parameters: Sequence[Value]) -> list[Value]:
    def may_be(parameter: Value) -> bool:
        wide, exact = queries.array_type(array), queries.array_type(parameter)
        is_alike = (wide.dtype, wide.rank) == (exact.dtype, exact.rank)
        return is_subtype(exact, wide) or (is_alike and None in wide.shape)

    return list(filter(may_be, parameters))


def _alike(parameters: Iterable[Value], others: Iterable[Value]) -> list[list[Value]]:
    """The groups of two or more arrays that have one type, and a parameter among them."""
    groups: dict[Type, list[Value]] = {}
    for array in parameters:
        groups.setdefault(array.type, []).append(array)
    for array in others:
        groups.get(array.type, []).append(array)
    return [group for group in groups.values() if len(group) > 1]


def may_become_a_view(array: Value, graph: Graph, capture: Capture) -> bool:
    """Of a parameter, unnoticed. A model's own arrays are checked with its parameters."""
    root = array
    while root.node and root.node.inputs:
        root = root.node.inputs[0]
    return ops.is_floating(array) and all(root is not graph.body.params[k] for k in capture.models)


def _refuse_view(array: Any, capture: Capture, span: Span) -> None:
    for name, parameter in capture.parameters.values():
        if np.may_share_memory(array, parameter) and np.shares_memory(array, parameter):
            message = (
                f"this array is a stored view of the parameter `{name}`, which hides a gradient"
            )
            raise GradientError(span, message, "take the view where it is used")


def _first_use(graph: Graph, value: Value) -> Span:
    return next((node.span for node in graph.body.walk() if value in node.inputs), graph.span)


def _fits(value: object, wanted: Type) -> bool:
    if isinstance(wanted, Array):
        return guards.is_array(value, guards.describe_array(wanted), is_strict=True)
    if isinstance(wanted, Singleton):
        return same_constant(value, wanted.value)
    return type(value) is getattr(wanted, "cls", None)


def _result(node: Node, inputs: list[Any]) -> Any:
    op = node.op
    if op in OBJECT_FUNCTIONS:
        return OBJECT_FUNCTIONS[op](*inputs, *node.attrs.values())
    if op is objects.LOAD_ITEM:
        return inputs[0][inputs[1]]
    if op is objects.LOOKUP:
        return dict.get(inputs[0], inputs[1], UNBOUND)
    if op is objects.CALL_BUILTIN:
        return (contents.unmarked if ops.is_unmarking(node) else node.attrs["function"])(*inputs)
    if isinstance(op, Elementwise):
        return op.reference(*inputs)
    assert op in (control.CONSTANT, objects.UNBOX), f"`{op}` is new to prologues"
    return node.attrs["value"] if op is control.CONSTANT else inputs[0]
