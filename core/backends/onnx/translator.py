"""Walks a typed graph that has no unions or early jumps, and appends ONNX nodes for it.

A tag, or the number of a way out, is a choice among labelled constants. So it is known which cases
a path can have, and the others are never translated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from recursive.annotations.types import Array, Scalar, Type
from recursive.core.analysis import queries
from recursive.core.backends.onnx import folding
from recursive.core.backends.onnx.boundary import Boundary
from recursive.core.backends.onnx.builder import TensorType
from recursive.core.backends.onnx.pointers import Pointers
from recursive.core.backends.onnx.values import (
    FINISHED,
    NOTHING,
    Choice,
    Group,
    Inexpressible,
    Item,
    View,
    ViewStep,
    as_tensor,
    each,
    options_of,
    parts_of,
)
from recursive.core.ir import Block, Effect, Node, Op, Value
from recursive.core.ops import arrays, checks, control, elementwise, reductions, routines
from recursive.core.ops.onnx_tensors import BOOL, F64, Tensor
from recursive.core.passes.legalise.jumps import RETURNS
from recursive.core.specialise.findings import GraphBreak
from recursive.core.support.errors import CompileError

OUTPUTS = Op("outputs", Effect.CHECKS)
"""`outputs(result)`, before each `return`: all that the model gives on that path."""
DRAWS = (routines.CLAIM_STREAM, routines.DRAW, routines.DRAW_INTEGERS)


def lack(node: Node) -> CompileError:
    """Why a node whose op has no rule cannot be exported."""
    graph_break: GraphBreak | None = node.attrs.get("_graph_break")
    if graph_break:
        return graph_break.as_error()
    if node.op in DRAWS:
        hint = "draw the numbers outside, and pass them in"
        return CompileError(node.span, "ONNX cannot draw NumPy's random numbers", hint)
    name = node.attrs.get("task", node.op.name.removeprefix("math_"))
    return CompileError(node.span, f"ONNX has no op for `{name}`")


def _has_label(item: Item, label: object) -> bool:
    return isinstance(item, Group) and isinstance(item.kind, tuple) and item.kind[0] == label


class Translator:
    def __init__(self, boundary: Boundary) -> None:
        flow, outside = boundary.flow, boundary.outside
        self._flow, self._graph, self._boundary = flow, flow.graph, boundary
        self._items: dict[Value, Item] = {}
        self._outside, self._unknown = outside, outside.new(object())
        self._refusals = boundary.refusals
        self._handlers: dict[Op, Callable[..., Item | None]] = {
            **Pointers(flow, outside).handlers,
            control.CONSTANT: self._constant,
            control.FILLER: lambda _: NOTHING,
            OUTPUTS: self._outputs,
            arrays.DIM: self._dim,
            checks.GUARD: lambda _, condition: flow.check(condition.cast(BOOL)),
            checks.POSITION: self._position,
            checks.CHECKED: self._checked,
            checks.ASSUMPTIONS_HOLD: lambda _: self._graph.literal(True, BOOL),
        }

    def run(self, block: Block, arguments: Sequence[Item] = ()) -> Group:
        """What the block ends with."""
        self._items.update(zip(block.params, arguments, strict=True))
        for node in block.nodes[:-1]:
            self._graph.span = node.span
            if node.blocks:
                results = self._if(node) if node.op is control.IF else self._scan(node)
                self._items.update(zip(node.results, results, strict=True))
            else:
                self._visit(node)
        values = self._operands(block.terminator)
        if any(_has_label(value, RETURNS) for value in values):
            self._flow.memory = FINISHED
        return Group(control.END, tuple(values))

    def _operands(self, node: Node) -> list[Item]:
        return [self._flow.possible(self._items[value]) for value in node.inputs]

    # Control flow

    def _if(self, node: Node) -> Sequence[Item]:
        test, (first, second) = as_tensor(self._operands(node)[0]).cast(BOOL), node.blocks
        return parts_of(self._flow.branch(test, lambda: self.run(first), lambda: self.run(second)))

    def _scan(self, node: Node) -> Sequence[Item]:
        operands, is_counted = self._operands(node), node.attrs["is_counted"]
        start, limit = map(as_tensor, operands[:2])
        stop = limit.maximum(start)
        trips = stop - start if is_counted else None

        def step(trip: Tensor, state: Sequence[Item]) -> Sequence[Item]:
            if trips is not None:
                trip.bounds = 0, trips.bounds[1] - 1
            return self.run(node.blocks[0], [start + trip, *state]).parts

        def at_end(option: Item) -> Item | None:
            return None if _has_label(option, node.attrs["_label"]) and not is_counted else option

        return [stop, *(each(it, at_end) for it in self._flow.loop(operands[2:], step, trips))]

    def _outputs(self, node: Node, result: Item) -> Item:
        outputs = () if self._refusals else self._boundary.finish(result)
        self._flow.memory = FINISHED
        return Group(OUTPUTS, tuple(outputs))

    # Nodes without blocks

    def _visit(self, node: Node) -> None:
        operands, result = self._operands(node), None
        try:
            if not (handler := self._handlers.get(node.op, node.op.onnx and self._apply)):
                self._refusals.append(lack(node))
            elif not any(self._unknown in options_of(operand) for operand in operands):
                result = handler(node, *operands)
        except NotImplementedError:
            self._refusals.append(lack(node))
        except Inexpressible as refusal:
            self._refusals.append(refusal.at(node.span))
        for value in node.results:
            self._items[value] = self._placeholder(value.type) if result is None else result

    def _constant(self, node: Node) -> Item:
        type, value = node.result.type, node.attrs["value"]
        if not isinstance(type, Scalar):
            return self._outside.wrap(value)
        number, label = self._graph.literal(value, type.dtype), node.attrs.get("_label")
        return Group((label, value), (number,)) if label else number

    def _placeholder(self, type: Type) -> Item:
        """A placeholder for what could not be translated, so that other refusals are found too."""
        if isinstance(type, Array):
            return View.holding(self._graph.input("", TensorType(type.dtype, type.shape)))
        if isinstance(type, Scalar):
            return self._graph.input("", TensorType(type.dtype, ()))
        return self._unknown

    def _apply(self, node: Node, *operands: Item) -> Item:
        """An op that has a rule. Its effects say what to do with what the rule gives."""
        flow, rule = self._flow, node.op.onnx
        attrs = {name: value for name, value in node.attrs.items() if not name.startswith("_")}
        assert rule
        if Effect.VIEWS in node.op.effects:
            step = ViewStep(node.op, tuple(map(as_tensor, operands[1:])), tuple(attrs.items()))
            return each(operands[0], lambda view: view.stepped(step))
        if Effect.WRITES in node.op.effects:
            others = [*map(flow.read, operands[1:])]

            def write(view: View) -> Item:
                found = rule(self._graph, flow.read(view), *others, **attrs)
                contents, result = found if node.results else (found, NOTHING)
                flow.write(view, contents)
                return result

            return flow.switch(operands[0], write)
        if node.op is arrays.ELEMENT and isinstance(operands[0], Choice):  # so as to copy no array
            return flow.switch(operands[0], lambda view: self._apply(node, view, *operands[1:]))
        if node.op is elementwise.EQUAL and isinstance(node.result.type, Scalar):  # as of a tag
            return each(operands[0], lambda it: flow.read(it).eq(flow.read(operands[1])))
        if attrs.get("reduction") is reductions.SUM:
            attrs["order"] = queries.array_type(node.inputs[0]).layout.order
        type: Any = node.result.type
        result: Tensor = rule(self._graph, *map(flow.read, operands), **attrs).cast(type.dtype)
        return View.holding(result) if isinstance(type, Array) else result

    def _dim(self, node: Node, array: Item) -> Item:
        return each(array, lambda view: self._graph.tensor(view.shape[node.attrs["axis"]]))

    def _position(self, node: Node, index: Tensor, length: Tensor) -> Tensor:
        wrapped = (index < 0).select(index + length, index)
        self._flow.check((wrapped >= 0) & (wrapped < length))
        return wrapped

    def _checked(self, node: Node, a: Tensor, b: Tensor) -> Tensor:
        """Check for overflow in float64, from which a wrapped result is at least 2**64 away."""
        op = node.attrs["operation"].title()
        result = a.apply(op, b)
        if not folding.bounds(op, [a, b]):
            error = abs(a.cast(F64).apply(op, b.cast(F64)) - result.cast(F64))
            self._flow.check(error < 2.0**62, is_exception=False)
        return result
