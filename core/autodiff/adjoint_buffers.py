"""Make the gradient's buffer in the forward pass, for each array that has more than one name.

The buffer is an array of zeros that is made beside the real one, and passed wherever that goes. The
backward pass adds into it. So two names for one array have one gradient, whichever way the data
led. This is for arrays that may alias, the items of lists, and parameters that are picked at run
time. A number in a list has a buffer of one element.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from recursive.annotations.layout import Layout
from recursive.annotations.types import DYNAMIC, FLOAT, Array, Instance, Type
from recursive.core.autodiff import ops
from recursive.core.autodiff.activity import Activity
from recursive.core.autodiff.memory import is_list_op
from recursive.core.autodiff.ops import is_floating, is_object, origin_of
from recursive.core.ir import Block, Graph, Node, Op, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, control, objects, python
from recursive.core.passes.building import NodeBuilder
from recursive.core.support.errors import GradientError

_CELL = Array(FLOAT.dtype, (1,), Layout.dense((1,)))
_OVERLAPPING = "a gradient cannot pass this view, whose elements overlap, and which is written"


class AdjointBuffers(NodeBuilder):
    """Adds the buffers to a graph. `candidates` has the parameters that a picked array may be."""

    def __init__(
        self, graph: Graph, active: Activity, candidates: Mapping[Value, Sequence[Value]]
    ) -> None:
        super().__init__(graph.span)
        self._memory, self.active = active.memory, active
        self._candidates = {it: tuple(found) for it, found in candidates.items() if it in active}
        self._listed = {parameter for found in self._candidates.values() for parameter in found}
        self._tables: dict[tuple[Value, ...], list[Value]] = {}
        self.of: dict[Value, Value] = {}
        """The buffer of each array, number or object that has one."""
        self.of_copy: dict[Node, Value] = {}
        """For each `box` that puts a value into a list as if it were a copy."""
        self._visit(graph.body)

    def _is_carried(self, value: Value) -> bool:
        """Whether a jump that carries `value` carries its buffer too."""
        if is_object(value):
            return self._memory.is_listed(value) and value in self.active
        return value in self.active and self._memory.may_alias(value)

    def _visit(self, block: Block, slots: Sequence[int] = ()) -> None:
        """`slots` are those of its `end` whose buffers go along."""
        with self.rebuilding(block) as (*nodes, end):
            if prologue := [node for node in nodes if node in self._memory.prologue]:
                self._start(prologue)
            for node in nodes[len(prologue) :]:
                self.span = node.span
                if node.blocks:
                    self._construct(node)
                else:
                    self._add_buffers(block.append(node))
            end.inputs += tuple(self._buffer_of(end.inputs[k]) for k in slots)
            block.append(end)

    def _start(self, prologue: list[Node]) -> None:
        for node in [*map(self.block.append, prologue)]:
            self._add_buffers(node)
        for found in self._candidates.values():
            if found not in self._tables:
                columns = [*map(origin_of, found)], [self._box(self.of[it]) for it in found]
                self._tables[found] = [
                    self.value(python.LIST, *column, type=Instance(list)) for column in columns
                ]

    def _construct(self, node: Node) -> None:
        slots = [k for k, value in enumerate(node.results) if self._is_carried(value)]
        if node.op is control.SCAN:
            params = node.blocks[0].params
            slots = [k for k in range(1, len(params)) if k in slots or self._is_carried(params[k])]
            node.inputs += tuple(self._buffer_of(node.inputs[k + 1]) for k in slots)
            for param in [params[k] for k in slots]:
                self.of[param] = node.blocks[0].add_param(_buffer_type(param))
        for block in self.block.append(node).blocks:
            self._visit(block, slots)
        for result in [node.results[k] for k in slots]:
            self.of[result] = node.add_result(_buffer_type(result))

    def _add_buffers(self, node: Node) -> None:
        subject = node.results[0] if node.results else next(iter(node.inputs), None)
        if is_list_op(node) and subject and self._is_carried(subject):
            is_builtin = node.op is objects.CALL_BUILTIN  # its other inputs are counts and slices
            inputs = [
                self._buffer_of(value) if is_object(value) and not (is_builtin and k) else value
                for k, value in enumerate(node.inputs)
            ]
            repeat = self.node(node.op, *inputs, **node.attrs)
            self.of.update((result, repeat.add_result(result.type)) for result in node.results)
        elif node.op is objects.BOX and self._is_carried(node.result):
            self._add_box_buffer(node)
        elif node.op is objects.UNBOX and self._is_carried(node.inputs[0]):
            if is_floating(node.result):
                self._set_buffer(node.result, ops.AS_ARRAY, self._buffer_of(node.inputs[0]))
        elif node.op not in arrays.VIEWS:
            for result in filter(is_floating, node.results):
                if found := self._candidates.get(result):
                    table = self._tables[found]
                    self._set_buffer(result, ops.FIND, result, origin_of(result), *table)
                elif self._is_carried(result) or result in self._listed:
                    self.of[result] = self._zeros(result)

    def _set_buffer(self, value: Value, op: Op, *inputs: Value) -> None:
        self.of[value] = self.value(op, *inputs, type=_buffer_type(value))

    def _add_box_buffer(self, node: Node) -> None:
        (value,) = node.inputs
        if self._is_carried(value):
            self.of[node.result] = self._box(self._buffer_of(value))
        elif is_floating(value):
            self.of_copy[node] = zeros = self._zeros(value)
            self.of[node.result] = self._box(zeros)

    def _buffer_of(self, value: Value) -> Value:
        if value in self.of:
            return self.of[value]
        node = value.node
        if is_object(value):  # it has no gradient, but what is loaded in its place may add to one
            is_float = node and isinstance(node.attrs.get("value"), float | np.floating)
            return self._box(self._zeros(self.filler(FLOAT))) if is_float else self.filler(DYNAMIC)
        assert node and node.op in arrays.VIEWS, f"{value} has no buffer"
        if ops.repeating_axes(value):
            raise GradientError(node.span, _OVERLAPPING, "make a copy of it")
        source = self._buffer_of(node.inputs[0])
        type = replace(value.type, writeable=True)  # type: ignore[type-var]
        return self.value(node.op, source, *node.inputs[1:], type=type, **node.attrs)

    def _zeros(self, value: Value) -> Value:
        return self.value(ops.ZEROS_LIKE, value, type=_buffer_type(value))

    def _box(self, value: Value) -> Value:
        return self.value(objects.BOX, value, type=DYNAMIC)


def _buffer_type(value: Value) -> Type:
    type = value.type
    if isinstance(type, Array):
        return Array(type.dtype, type.shape, Layout.dense(type.shape, type.full_order))
    return type if is_object(value) else _CELL
