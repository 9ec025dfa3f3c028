"""Walks a typed graph, and appends the ONNX nodes that compute the same.

A block gives the jump that ends it, as a group whose kind says where it goes. Paths that end in
different jumps give a choice, so `break`, `continue` and `return` need nothing of their own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from recursive.annotations.types import Array, Scalar, Type, Union
from recursive.core.analysis import queries
from recursive.core.backends.onnx import folding, views
from recursive.core.backends.onnx.builder import TensorType
from recursive.core.backends.onnx.flow import ControlFlow
from recursive.core.backends.onnx.outcomes import Raises, Refusal, Stale
from recursive.core.backends.onnx.outside import Outside
from recursive.core.backends.onnx.pointers import NOTHING, Pointers, member
from recursive.core.backends.onnx.values import (
    FINISHED,
    Choice,
    Group,
    Item,
    View,
    ViewStep,
    as_tensor,
    choose,
    each,
    options_of,
)
from recursive.core.ir import Block, Effect, Node, Op, Value
from recursive.core.ops import arrays, checks, control, reductions, routines
from recursive.core.ops.onnx_tensors import BOOL, F64, I64, Tensor
from recursive.core.support.errors import CompileError

_IDLE = (checks.DEOPT_STATE, checks.MISS, checks.SAFEPOINT)
DRAWS = (routines.CLAIM_STREAM, routines.DRAW, routines.DRAW_INTEGERS)


def lack(node: Node) -> CompileError:
    """Why a node whose op has no rule cannot be exported."""
    if graph_break := node.attrs.get("_graph_break"):
        return CompileError(graph_break.span, graph_break.reason, None, graph_break.calls)
    if node.op in DRAWS:
        hint = "draw the numbers outside, and pass them in"
        return CompileError(node.span, "ONNX cannot draw NumPy's random numbers", hint)
    name = node.attrs.get("task", node.op.name.removeprefix("math_"))
    return CompileError(node.span, f"ONNX has no op for `{name}`")


class Translator:
    def __init__(
        self,
        flow: ControlFlow,
        outside: Outside,
        finish: Callable[[Item], Sequence[Item]],
        refusals: list[CompileError],
    ) -> None:
        """`finish` gives the outputs, from what a `return` gives."""
        self._flow, self._graph, self._finish = flow, flow.graph, finish
        self._items: dict[Value, Item] = {}
        self._unknown = outside.new(object())
        self._refusals = refusals
        self.met_stale = False
        self._handlers: dict[Op, Callable[..., Item | None]] = {
            **Pointers(flow, outside).handlers,
            arrays.DIM: self._dim,
            checks.GUARD: lambda _, condition: flow.check(condition.cast(BOOL)),
            checks.POSITION: self._position,
            checks.CHECKED: self._checked,
            checks.FLOAT_ERRORS_PASS: lambda _: self._graph.literal(True, BOOL),
            checks.ASSUMPTIONS_HOLD: lambda _: self._graph.literal(True, BOOL),
        }

    def run(self, block: Block, arguments: Sequence[Item] = (), start: int = 0) -> Item:
        self._items.update(zip(block.params, arguments, strict=False))
        for position in range(start, len(block.nodes) - 1):
            self._graph.span = (node := block.nodes[position]).span
            if not node.blocks:
                self._visit(node)
                continue
            go_on = functools.partial(self._go_on, block, position)
            if self._is_early_exit(node):  # what follows belongs in the other arm
                return self._if(node, go_on)
            outcome = self._construct(node)
            if not (isinstance(outcome, Group) and outcome.kind is node):
                return go_on(outcome)
            self._items.update(zip(node.results, outcome.parts, strict=True))
        return self._jump(block.terminator)

    def _go_on(self, block: Block, position: int, outcome: Item) -> Item:
        """The rest of the block, on the paths that leave the node at `position` by its end."""
        node = block.nodes[position]

        def resume(jump: Group) -> Item:
            if jump.kind is control.RETURN:
                self._flow.memory = FINISHED
            if jump.kind is not node:
                return jump
            self._items.update(zip(node.results, jump.parts, strict=True))
            return self.run(block, start=position + 1)

        if all(isinstance(jump, Group) and jump.kind is not node for jump in options_of(outcome)):
            return outcome
        return self._flow.switch(outcome, resume)

    def _operands(self, node: Node) -> list[Item]:
        return [self._flow.possible(self._items[value]) for value in queries.operands(node)]

    # Control flow

    def _jump(self, node: Node) -> Group:
        self._graph.span, values = node.span, tuple(self._operands(node))
        if node.op is checks.EXIT:
            raise Raises
        if node.op is control.RETURN:
            outputs = () if self._refusals else self._finish(*values)
            self._flow.memory = FINISHED
            return Group(control.RETURN, tuple(outputs))
        if node.op is control.CONTINUE:
            return Group((control.CONTINUE, node.attrs["target"]), values)
        assert node.parent
        return Group(node.attrs.get("target", node.parent.owner), values)

    def _is_early_exit(self, node: Node) -> bool:
        if node.op is not control.IF or as_tensor(self._operands(node)[0]).known is not None:
            return False
        return sum(block.terminator.op is control.END for block in node.blocks) == 1

    def _construct(self, node: Node) -> Item:
        if node.op is control.IF:
            return self._if(node, lambda outcome: outcome)
        if node.op is control.SCOPE:
            return self.run(node.blocks[0])
        if node.op is control.FOR_RANGE:
            return self._for_range(node)
        first = Group((control.CONTINUE, node), tuple(self._operands(node)))
        return self._flow.loop(first, lambda state, _: self.run(node.blocks[0], state.parts), None)

    def _if(self, node: Node, then: Callable[[Item], Item]) -> Item:
        test, (first, second) = as_tensor(self._operands(node)[0]).cast(BOOL), node.blocks
        return self._flow.branch(
            test, lambda: then(self.run(first)), lambda: then(self.run(second))
        )

    def _for_range(self, loop: Node) -> Item:
        """A `Loop` with a number of trips."""
        (body, exhausted), operands = loop.blocks, self._operands(loop)
        first, start = Group((control.CONTINUE, loop), tuple(operands[2:])), as_tensor(operands[0])
        stop = as_tensor(operands[1]).maximum(start)
        trips = stop - start

        def step(state: Group, trip: Tensor) -> Item:
            trip.bounds = 0, trips.bounds[1] - 1
            return self.run(body, [start + trip, *state.parts])

        def leave(jump: Group) -> Item:
            if jump.kind != first.kind:
                return jump
            self._items.update(zip(body.params, [stop, *jump.parts], strict=True))
            return self.run(exhausted)

        outcome = first if trips.known == 0 else self._flow.loop(first, step, trips)
        return self._flow.switch(outcome, leave)

    # Nodes without blocks

    def _visit(self, node: Node) -> None:
        if node.op in _IDLE:
            return
        operands, result = self._operands(node), None
        try:
            if not (handler := self._handlers.get(node.op, node.op.onnx and self._apply)):
                self._refusals.append(lack(node))
            elif not any(self._unknown in options_of(operand) for operand in operands):
                result = handler(node, *operands)
        except NotImplementedError:
            self._refusals.append(lack(node))
        except Refusal as refusal:
            self.met_stale |= isinstance(refusal, Stale)
            self._refusals.append(CompileError(node.span, refusal.reason, refusal.hint))
        for value in node.results:
            self._items[value] = self._stand_in(value.type) if result is None else result

    def _stand_in(self, type: Type) -> Item:
        """A placeholder for what could not be translated, so that other refusals are found too."""
        if isinstance(type, Union):
            options = [member(tag, self._stand_in(x)) for tag, x in enumerate(type.members)]
            return choose(self._graph.input("", TensorType(I64, ())), options)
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
            return each(operands[0], lambda view: views.stepped(view, step))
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
