"""Which arrays of a graph in normal form may be one another, and when their contents change.

A jump or a list passes an array on under a new name. Mostly that is as good as a copy, because an
array is filled before it is passed on, and never written again. Where that is not so, all its
possible names are said to **alias**.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator

from recursive.annotations.types import Array, Instance
from recursive.core.analysis.aliases import Groups
from recursive.core.analysis.queries import transfers
from recursive.core.autodiff.ops import base_of, constructs_round, homes, is_object, is_unmarking
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, objects, python
from recursive.core.ops.control import SCAN
from recursive.core.ops.routines import PYTHON_CALL

_LIST_FUNCTIONS = (operator.mul, operator.getitem, list.reverse)


class ArrayAliases:
    def __init__(self, graph: Graph, prologue: set[Node]) -> None:
        self.prologue = prologue
        self.include_new_nodes(graph)
        self.lists = Groups()
        """Joins each list with the objects that go into it or come out of it."""
        self._own_lists = self._find_own_lists()
        self.picked = {
            node.result
            for node in self.nodes
            if node.op is objects.UNBOX and isinstance(node.result.type, Array)
            if node not in prologue and not self.is_listed(node.inputs[0])
            if not _is_foreign(node.inputs[0])
        }
        """The arrays that are loaded from objects at run time."""
        self.arrays = Groups()
        """Joins the arrays that may be one another."""
        self.writes: dict[Hashable, list[Node]] = {}
        self._aliased: set[Hashable] = set()
        self._find_aliased()

    def include_new_nodes(self, graph: Graph) -> None:
        """Those that were added since must write none of the arrays that were there."""
        self.nodes, self.home = list(graph.body.walk()), homes(graph.body)
        self._position = {node: position for position, node in enumerate(self.nodes)}

    def is_inside(self, value: Value, construct: Node) -> bool:
        return construct in constructs_round(self.home[value])

    def is_listed(self, pointer: Value) -> bool:
        """Whether this is a list that only this graph can reach, or an item of one."""
        return self.lists[pointer] in self._own_lists

    def may_alias(self, array: Value) -> bool:
        return self.arrays[base_of(array)] in self._aliased

    def writes_to(self, array: Value) -> list[Node]:
        """The nodes that may change what `array` holds."""
        base = base_of(array)
        writes = self.writes.get(self.arrays[base], [])
        return [it for it in writes if self.may_alias(base) or base_of(it.inputs[0]) is base]

    def changes_after(self, array: Value, node: Node) -> bool:
        base = None if self.may_alias(array) else base_of(array)
        return any(self.may_follow(write, node, base) for write in self.writes_to(array))

    def may_follow(self, later: Node, earlier: Node, during: Value | None = None) -> bool:
        """Whether `later` may run after `earlier`, and before `during` is defined anew."""
        if self._position[later] > self._position[earlier]:
            return True
        outer = constructs_round(self.home[during]) if during else []
        shared = set(later.ancestors()).intersection(earlier.ancestors()).difference(outer)
        return any(node.op is SCAN for node in shared)

    def _find_own_lists(self) -> set[Hashable]:
        made, foreign = [], []
        for node in self.nodes:
            pointers = [value for value in (*node.inputs, *node.results) if is_object(value)]
            if is_list_op(node):
                for pointer in pointers:
                    self.lists.join(pointer, pointers[0])
            for source, receiver in transfers(node):
                if is_object(source) and is_object(receiver):
                    self.lists.join(source, receiver)
            if node.op is python.LIST:
                made.append(node.result)
            elif node.op is objects.UNBOX and node.result.type == Instance(list):
                maker = node.inputs[0].node
                if not (maker and maker.op is objects.CALL_BUILTIN and is_list_op(maker)):
                    foreign += pointers
            elif node.op is objects.STORE_ATTRIBUTE and self.loads_after(node):
                foreign.append(node.inputs[1])
        return {self.lists[it] for it in made} - {self.lists[it] for it in foreign}

    def loads_after(self, store: Node) -> list[Node]:
        """The loads that may give what `store` puts into an object."""
        is_named = store.op is objects.STORE_ATTRIBUTE
        return [
            load
            for load in self.nodes
            if load.op is (objects.LOAD_ATTRIBUTE if is_named else objects.LOAD_ITEM)
            if load.attrs.get("name") == store.attrs.get("name") and self.may_follow(load, store)
        ]

    def _find_aliased(self) -> None:
        passed: dict[Value, list[Node]] = {}
        for node, array, other in self._passings():
            self.arrays.join(base_of(array), other)
            passed.setdefault(base_of(array), []).append(node)
        names = {_slot_name(value) for value in self.picked}
        unboxed = (node.result for node in self.prologue if node.op is objects.UNBOX)
        for array in (*self.picked, *unboxed):
            if isinstance(array.type, Array) and (name := _slot_name(array)) in names:
                self.arrays.join(array, name)
        shared = {self.arrays[name] for name in names}
        for node in self.nodes:
            if node.op in (arrays.STORE, arrays.SET_ELEMENT):
                base = base_of(node.inputs[0])
                self.writes.setdefault(group := self.arrays[base], []).append(node)
                is_late = any(self.may_follow(node, it, base) for it in passed.get(base, ()))
                if is_late or group in shared or self._is_received(base):
                    self._aliased.add(group)

    def _is_received(self, array: Value) -> bool:
        node = array.node
        if node and node.op is objects.UNBOX:
            return self.is_listed(node.inputs[0])
        return node is None or bool(node.blocks)

    def _passings(self) -> Iterator[tuple[Node, Value, Hashable]]:
        """Where an array gets another name, with that name."""
        for node in self.nodes:
            for source, receiver in transfers(node):
                if isinstance(source.type, Array):
                    yield node, source, receiver
            if node.op is objects.BOX and isinstance(node.inputs[0].type, Array):
                yield node, node.inputs[0], self.lists[node.result]
            elif node.op is objects.UNBOX and isinstance(node.result.type, Array):
                if self.is_listed(node.inputs[0]):
                    yield node, node.result, self.lists[node.inputs[0]]
            elif node.op in (objects.STORE_ATTRIBUTE, objects.STORE_ITEM, python.APPEND):
                box, owner = node.inputs[1].node, node.inputs[0]
                is_array = box and box.op is objects.BOX and isinstance(box.inputs[0].type, Array)
                if box and is_array and not self.is_listed(owner) and self.loads_after(node):
                    yield node, box.inputs[0], node.attrs.get("name") or _slot_name(owner)


def is_list_op(node: Node) -> bool:
    """Whether all the objects that `node` takes and gives are a list and its items."""
    if node.op is objects.CALL_BUILTIN:
        return node.attrs["function"] in _LIST_FUNCTIONS and node.inputs[0].type == Instance(list)
    if node.op is objects.UNBOX:
        return node.result.type == Instance(list)
    if node.op is objects.LOAD_ITEM:
        return node.inputs[0].type == Instance(list)
    return node.op in (python.LIST, python.APPEND, objects.STORE_ITEM)


def _is_foreign(pointer: Value) -> bool:
    node = pointer.node
    if node and node.op in (objects.LOAD_ITEM, objects.UNBOX):
        return _is_foreign(node.inputs[0])
    return node is not None and node.op is PYTHON_CALL


def _slot_name(value: Value) -> str:
    """The attribute that a value was loaded from, directly or through containers."""
    node = value.node
    if node and node.op is objects.LOAD_ATTRIBUTE:
        return str(node.attrs["name"])
    is_step = node and (node.op in (objects.UNBOX, *objects.LOADS) or is_unmarking(node))
    return _slot_name(node.inputs[0]) if node and is_step else ""
