"""Find the values that need a gradient: those that vary with `wrt`, and that the result uses.

An array and its views count as one. If such a path passes something that has no gradient, that is
an error here, so nothing later can drop a part of the gradient unnoticed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from recursive.annotations.types import Instance
from recursive.core.analysis import queries
from recursive.core.autodiff.memory import ArrayAliases, is_list_op
from recursive.core.autodiff.ops import base_of, is_floating, is_object
from recursive.core.ir import Node, Value
from recursive.core.ops import arrays, control, gradient_rules, objects, python
from recursive.core.ops.elementwise import Elementwise
from recursive.core.ops.routines import PYTHON_CALL
from recursive.core.specialise.symbols import name_of
from recursive.core.support.errors import GradientError
from recursive.core.support.reachable import reachable

_THROUGH_OBJECTS = (
    "a gradient cannot pass through the state of an object that is picked at run time"
)
_DEQUE = Instance(deque)
_THROUGH_LISTS = "a gradient cannot pass through a list or deque that the function did not make"


class Activity:
    def __init__(self, memory: ArrayAliases, sources: Iterable[Value], result: Value) -> None:
        self.memory = memory
        forwards: dict[Hashable, list[Hashable]] = {}
        backwards: dict[Hashable, list[Hashable]] = {}
        flows = [
            (self._key(source), self._key(target), node, problem)
            for node in memory.nodes
            if node not in memory.prologue
            for source, target, problem in self._pairs(node)
            if all(is_floating(value) or is_object(value) for value in (source, target))
        ]
        for source, target, _, _ in flows:
            forwards.setdefault(source, []).append(target)
            backwards.setdefault(target, []).append(source)
        varied = reachable(map(self._key, sources), lambda key: forwards.get(key, ()))
        useful = reachable([self._key(result)], lambda key: backwards.get(key, ()))
        for source, target, node, problem in flows:
            if problem and source in varied and target in useful:
                raise GradientError(node.span, problem)
        self._varied, self._active = varied, varied & useful

    def varies(self, value: Value) -> bool:
        """Whether it is a float that depends on `wrt`, even if the result does not use it."""
        return is_floating(value) and self._key(value) in self._varied

    def __contains__(self, value: Value) -> bool:
        return (is_floating(value) or is_object(value)) and self._key(value) in self._active

    def _key(self, value: Value) -> Hashable:
        memory = self.memory
        if value.type == _DEQUE:  # any of them may be any other
            return deque
        if is_object(value):
            return ("list", memory.lists[value]) if memory.is_listed(value) else value
        if memory.may_alias(value):
            return "array", memory.arrays[base_of(value)]
        return base_of(value)

    def _pairs(self, node: Node) -> Iterator[tuple[Value, Value, str | None]]:
        op, memory = node.op, self.memory
        if queries.destination(node) is not None:
            yield from ((source, receiver, None) for source, receiver in queries.transfers(node))
        elif op in (arrays.STORE, arrays.SET_ELEMENT):
            yield node.inputs[1], node.inputs[0], None
        elif op in (objects.STORE_ATTRIBUTE, objects.STORE_ITEM, python.APPEND):
            if op is objects.STORE_ATTRIBUTE or not memory.is_listed(node.inputs[0]):
                barrier = _THROUGH_OBJECTS if op is objects.STORE_ATTRIBUTE else _THROUGH_LISTS
                for load in memory.loads_after(node):
                    if load.op is objects.LOAD_ATTRIBUTE or not memory.is_listed(load.result):
                        yield node.inputs[1], load.result, barrier
        elif op not in (*arrays.VIEWS, control.IF) and op.vjp is not gradient_rules.flat:
            problem = self._problem(node)
            yield from ((a, b, problem) for a in node.inputs for b in node.results)
            if op is objects.CALL_BUILTIN and node.inputs and node.inputs[0].type == _DEQUE:
                yield from ((item, node.inputs[0], _THROUGH_LISTS) for item in node.inputs[1:])
            for array in filter(memory.may_alias, memory.picked.intersection(node.results)):
                yield array, array, _THROUGH_OBJECTS

    def _problem(self, node: Node) -> str | None:
        op = node.op
        if op is PYTHON_CALL:
            return f"`{name_of(node.attrs['function'])}` has no gradient"
        if op is arrays.REDUCE:
            reduction = node.attrs["reduction"]
            return None if reduction.vjp else f"`{reduction}` has no gradient"
        if op is objects.UNBOX:
            return None if self.memory.is_listed(node.inputs[0]) else _THROUGH_LISTS
        if op.vjp or op in (arrays.ELEMENT, objects.BOX, *objects.LOADS) or is_list_op(node):
            return None
        is_opaque = isinstance(op, Elementwise) or any(map(is_floating, node.results))
        return f"`{op.name.replace('math_', 'math.')}` has no gradient" if is_opaque else None
