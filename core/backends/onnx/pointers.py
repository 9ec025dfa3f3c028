"""The ops on Python objects, none of which is left when the model runs."""

from __future__ import annotations

import operator
import types
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recursive.annotations.types import Array, Instance, Scalar, Singleton, Type
from recursive.core.analysis import queries
from recursive.core.backends.onnx import lists, outlines
from recursive.core.backends.onnx.builder import TensorType
from recursive.core.backends.onnx.flow import ControlFlow
from recursive.core.backends.onnx.outside import Outside
from recursive.core.backends.onnx.values import (
    NOTHING,
    Group,
    Item,
    List,
    Object,
    Refusal,
    View,
    ViewStep,
    as_tensor,
    cells_in,
    each,
    is_outside_list,
)
from recursive.core.ir import Node, Op
from recursive.core.ops import arrays, objects, python, tensors
from recursive.core.ops.onnx_tensors import BOOL, Tensor
from recursive.core.specialise import heap
from recursive.core.specialise.loading import peek
from recursive.core.specialise.symbols import same_constant

_LONGEST_REPETITION = 2**16


def _class_of(item: Item) -> object:
    if isinstance(item, Object):
        return type(item.example)
    return item.cls if isinstance(item, List) else item.kind if isinstance(item, Group) else None


def _constant(item: Item) -> Any:
    if isinstance(item, Object) or (isinstance(item, Group) and item.origin is not None):
        return item.example if isinstance(item, Object) else item.origin
    raise Refusal("ONNX cannot compute with this Python object")


def _object(item: Item) -> Object:
    if not isinstance(item, Object):
        raise Refusal("ONNX cannot hold the attributes of this object")
    return item


class Pointers:
    def __init__(self, flow: ControlFlow, outside: Outside) -> None:
        self._flow, self._graph, self._outside = flow, flow.graph, outside
        self.handlers: dict[Op, Callable[..., Item]] = {
            objects.BOX: self._box,
            objects.FITS: lambda node, item: self._fits(item, node.attrs["wanted"]),
            objects.UNBOX: self._unbox,
            objects.SAME: self._compare,
            objects.EQUAL: self._compare,
            objects.HAS_METHOD: self._has_method,
            objects.LOAD_ATTRIBUTE: lambda node, owner: self._load(owner, node.attrs["name"]),
            objects.STORE_ATTRIBUTE: lambda node, a, b: self._store(a, b, node.attrs["name"]),
            objects.LOOKUP: lambda _, owner, key: self._load(owner, heap.Item(_constant(key))),
            objects.LENGTH: lambda _, container: each(container, self._length),
            objects.LOAD_ITEM: self._load_item,
            objects.STORE_ITEM: self._put,
            python.APPEND: self._put,
            python.TUPLE: lambda _, *parts: Group(tuple, parts),
            python.LIST: lambda _, *parts: outlines.new_list(self._graph, Group(list, parts)),
            objects.CALL_BUILTIN: self._call,
            tensors.JOIN_ITEMS: self._join,
        }

    # Boxes

    def _box(self, node: Node, item: Item) -> Item:
        type = node.inputs[0].type
        return Group(type, (item,)) if isinstance(type, Scalar) else item

    def _fits(self, item: Item, type: Type) -> Item:
        return each(item, lambda option: self._as(option, type)[0])

    def _unbox(self, node: Node, item: Item) -> Item:
        def unboxed(option: Item) -> Item | None:
            test, value = self._as(option, node.result.type)
            return None if test.known is False else value

        self._flow.check(as_tensor(self._fits(item, node.result.type)))
        return each(item, unboxed)

    def _as(self, item: Item, type: Type) -> tuple[Tensor, Item]:
        """Whether the item has this type, and what it is if so."""
        match type, item:
            case Scalar(), Group() if item.kind == type:
                return self._truth(True), item.parts[0]
            case Array(), View() if (item.dtype, len(item.shape)) == (type.dtype, type.rank):
                test, pairs = self._truth(True), [*zip(item.shape, type.shape, strict=True)]
                sizes = [self._graph.tensor(own if size is None else size) for own, size in pairs]
                for own, size in zip(item.shape, sizes, strict=True):
                    test &= size.eq(own)
                if test.known is None:
                    return test, item.stepped(ViewStep(arrays.RESHAPE, tuple(sizes)))
                return test, item
            case Singleton(), Object():
                return self._truth(same_constant(item.example, type.value)), item
        return self._truth(isinstance(type, Instance) and _class_of(item) is type.cls), item

    # Tests

    def _truth(self, value: bool) -> Tensor:
        return self._graph.literal(value, BOOL)

    def _compare(self, node: Node, left: Item, right: Item) -> Item:
        def test(a: Item, b: Item) -> Tensor:
            if a == b or getattr(a, "origin", None) is getattr(b, "origin", None) is not None:
                return self._truth(True)
            if isinstance(a, Group) and isinstance(b, Group) and a.kind == b.kind:
                if isinstance(a.kind, Scalar):
                    return as_tensor(a.parts[0]).eq(as_tensor(b.parts[0]))
            elif isinstance(a, Object) and isinstance(b, Object):
                return self._truth(node.op is objects.EQUAL and same_constant(a.example, b.example))
            elif _class_of(a) != _class_of(b) or (is_outside_list(a) and is_outside_list(b)):
                return self._truth(False)
            raise Refusal("ONNX cannot tell whether these are the same object")

        return each(left, lambda a: each(right, lambda b: test(a, b)))

    def _has_method(self, node: Node, owner: Item) -> Item:
        def test(option: Item) -> Tensor:
            found = peek(_constant(option), node.attrs["name"])
            return self._truth(getattr(found, "__func__", None) is node.attrs["function"])

        return each(owner, test)

    # Fields and items

    def _load(self, owner: Item, key: str | heap.Item) -> Item:
        if isinstance(owner, List) and key == "maxlen":
            return self._outside.wrap(owner.maxlen)
        return each(owner, lambda option: self._flow.load(_object(option).cell(key)))

    def _store(self, owner: Item, value: Item, key: str | heap.Item) -> Item:
        flow = self._flow
        return self._change(owner, lambda x: flow.store(_object(x).cell(key), flow.possible(value)))

    def _change(self, target: Item, change: Callable[[Any], None]) -> Item:
        def changed(option: Item) -> Item:
            change(option)
            return NOTHING

        return self._flow.switch(target, changed)

    def _length(self, container: Item) -> Tensor:
        if isinstance(container, Object):
            return self._graph.literal(len(container.example))
        return outlines.length_of(self._graph, lists.contents(self._flow, container))

    def _load_item(self, node: Node, container: Item, index: Tensor) -> Item:
        flow = self._flow
        return flow.switch(container, lambda x: lists.item(flow, lists.contents(flow, x), index))

    def _put(self, node: Node, target: Item, value: Item, index: Tensor | None = None) -> Item:
        return self._change(target, lambda x: lists.put(self._flow, x, value, index))

    def _join(self, node: Node, container: Item) -> Item:
        type = queries.array_type(node.result)
        slot, flow = TensorType(type.dtype, type.shape), self._flow
        return flow.switch(container, lambda x: lists.joined(flow, x, node.attrs["axis"], slot))

    def _call(self, node: Node, *arguments: Item) -> Item:
        function, outside = node.attrs["function"], self._outside
        if function in (dict, types.SimpleNamespace):
            return outside.new(function())
        if function is object.__new__:
            return outside.new(object.__new__(_constant(arguments[0])))
        if function in (getattr, tuple, np.asarray):  # which the prologue calls, on constants
            return outside.wrap(function(*map(_constant, arguments)))
        if function is np.may_share_memory:
            mask, target = (self._flow.memory.reach(cells_in(x)) for x in arguments)
            if mask & target:
                raise Refusal("this mask may overlap the array that it is used to write", "copy it")
            return outside.wrap(False)
        if function is tuple.__new__:
            return Group(_constant(arguments[0]), self._items(arguments[1]))
        if function is operator.setitem:
            return self._store(arguments[0], arguments[2], heap.Item(_constant(arguments[1])))
        if getattr(function, "__objclass__", None) in (list, deque):
            return self._change(arguments[0], lambda x: self._rearrange(x, function, arguments[1:]))
        if function is list:
            return outlines.new_list(self._graph, lists.contents(self._flow, arguments[0]))
        if function is operator.getitem and isinstance(index := arguments[1], Group):
            return self._load_item(node, arguments[0], as_tensor(index.parts[0]))
        if function in (operator.getitem, operator.mul):
            items = function(self._items(arguments[0]), self._known(arguments[1]))
            return outlines.new_list(self._graph, Group(list, items))
        raise Refusal(f"ONNX has nothing like `{getattr(function, '__name__', function)}`")

    def _rearrange(self, target: List, method: Any, arguments: Sequence[Item]) -> None:
        items = self._items(target)
        rehearsal = deque(items, target.maxlen) if target.cls is deque else list(items)
        method(rehearsal, *arguments)
        self._flow.store(target.cell, Group(list, tuple(rehearsal)))

    def _items(self, container: Item) -> tuple[Item, ...]:
        if isinstance(items := lists.contents(self._flow, container), Group):
            return items.parts
        raise Refusal("in ONNX this needs a list whose length does not depend on the data")

    def _known(self, operand: Item) -> Any:
        """A slice, or the count of a repetition."""
        if not (isinstance(operand, Group) and isinstance(operand.kind, Scalar)):
            return _constant(operand)
        count = as_tensor(operand.parts[0]).known
        if count is None or count > _LONGEST_REPETITION:
            raise Refusal("ONNX cannot make a list of this length", "use an array")
        return count
