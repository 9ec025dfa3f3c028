"""The ops on Python objects, none of which is left when the model runs.

A list holds a group while its length is known, and else ONNX sequences.
"""

from __future__ import annotations

import operator
import types
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from recursive.annotations.types import Array, Instance, Scalar, Singleton, Type
from recursive.core.analysis import queries
from recursive.core.backends.onnx.builder import TensorType
from recursive.core.backends.onnx.flow import OnnxControlFlow
from recursive.core.backends.onnx.outside import Outside
from recursive.core.backends.onnx.schemas import SchemaBuilder, length_of, new_list
from recursive.core.backends.onnx.values import (
    Cell,
    Group,
    Inexpressible,
    Item,
    List,
    Object,
    Series,
    View,
    ViewStep,
    as_tensor,
    cells_in,
    choose,
    each,
    is_outside_list,
)
from recursive.core.base import profile
from recursive.core.ir import Node, Op
from recursive.core.library import shipped_numpy as np
from recursive.core.objects.mro import written_form
from recursive.core.ops import arrays, objects, python, tensors
from recursive.core.ops.onnx_tensors import BOOL, Tensor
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
    raise Inexpressible("ONNX cannot compute with this Python object")


def _object(item: Item) -> Object:
    if not isinstance(item, Object):
        raise Inexpressible("ONNX cannot hold the attributes of this object")
    return item


class Pointers:
    def __init__(self, flow: OnnxControlFlow, outside: Outside) -> None:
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
            objects.LOOKUP: lambda _, owner, key: self._load(owner, profile.Item(_constant(key))),
            objects.LENGTH: lambda _, container: each(container, self._length),
            objects.LOAD_ITEM: self._load_item,
            objects.STORE_ITEM: self._put,
            python.APPEND: self._put,
            python.TUPLE: lambda _, *parts: Group(tuple, parts),
            python.LIST: lambda _, *parts: new_list(self._graph, Group(list, parts)),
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
            raise Inexpressible("ONNX cannot tell whether these are the same object")

        return each(left, lambda a: each(right, lambda b: test(a, b)))

    def _has_method(self, node: Node, owner: Item) -> Item:
        def test(option: Item) -> Tensor:
            found = peek(_constant(option), node.attrs["name"])
            function = written_form(getattr(found, "__func__", None))
            return self._truth(function is node.attrs["function"])

        return each(owner, test)

    # Fields and items

    def _load(self, owner: Item, key: str | profile.Item) -> Item:
        if isinstance(owner, List) and key == "maxlen":
            return self._outside.wrap(owner.maxlen)
        return each(owner, lambda option: self._flow.load(_object(option).cell(key)))

    def _store(self, owner: Item, value: Item, key: str | profile.Item) -> Item:
        flow = self._flow
        return flow.switch(owner, lambda x: flow.store(_object(x).cell(key), flow.possible(value)))

    def _length(self, container: Item) -> Tensor:
        if isinstance(container, Object):
            return self._graph.literal(len(container.example))
        return length_of(self._graph, _contents(self._flow, container))

    def _load_item(self, node: Node, container: Item, index: Tensor) -> Item:
        flow = self._flow
        return flow.switch(container, lambda x: item_at(flow, _contents(flow, x), index))

    def _put(self, node: Node, target: Item, value: Item, index: Tensor | None = None) -> Item:
        return self._flow.switch(target, lambda x: _put(self._flow, x, value, index))

    def _join(self, node: Node, container: Item) -> Item:
        axis, type = node.attrs["axis"], queries.array_type(node.result)
        return self._flow.switch(container, lambda x: _joined(self._flow, x, axis, type))

    def _call(self, node: Node, *arguments: Item) -> Item:
        function, flow, outside = node.attrs["function"], self._flow, self._outside
        if function in (dict, types.SimpleNamespace):
            return outside.new(function())
        if function is object.__new__:
            return outside.new(object.__new__(_constant(arguments[0])))
        if function in (getattr, tuple, np.asarray):  # which the prologue calls, on constants
            return outside.wrap(function(*map(_constant, arguments)))
        if function is np.may_share_memory:
            mask, target = (flow.memory.reach(cells_in(x)) for x in arguments)
            if mask & target:
                raise Inexpressible(
                    "this mask may overlap the array that it is used to write", "copy it"
                )
            return outside.wrap(False)
        if function is tuple.__new__:
            return Group(_constant(arguments[0]), self._items(arguments[1]))
        if function is operator.setitem:
            return self._store(arguments[0], arguments[2], profile.Item(_constant(arguments[1])))
        if getattr(function, "__objclass__", None) in (list, deque):
            return flow.switch(arguments[0], partial(self._rearrange, function, arguments[1:]))
        if function is list:
            return new_list(self._graph, _contents(flow, arguments[0]))
        if function is operator.getitem and isinstance(index := arguments[1], Group):
            return self._load_item(node, arguments[0], as_tensor(index.parts[0]))
        if function in (operator.getitem, operator.mul):
            items = function(self._items(arguments[0]), self._known(arguments[1]))
            return new_list(self._graph, Group(list, items))
        raise Inexpressible(f"ONNX has nothing like `{getattr(function, '__name__', function)}`")

    def _rearrange(self, method: Any, arguments: Sequence[Item], target: List) -> None:
        items = self._items(target)
        rearranged = deque(items, target.maxlen) if target.cls is deque else list(items)
        method(rearranged, *arguments)
        self._flow.store(target.cell, Group(list, tuple(rearranged)))

    def _items(self, container: Item) -> tuple[Item, ...]:
        if isinstance(items := _contents(self._flow, container), Group):
            return items.parts
        raise Inexpressible("in ONNX this needs a list whose length does not depend on the data")

    def _known(self, operand: Item) -> Any:
        """A slice, or the count of a repetition."""
        if not (isinstance(operand, Group) and isinstance(operand.kind, Scalar)):
            return _constant(operand)
        count = as_tensor(operand.parts[0]).known
        if count is None or count > _LONGEST_REPETITION:
            raise Inexpressible("ONNX cannot make a list of this length", "use an array")
        return count


def _contents(flow: OnnxControlFlow, container: Item) -> Group | Series:
    """Of a list or a tuple."""
    found = flow.load(container.cell) if isinstance(container, List) else container
    if not isinstance(found, Group | Series):
        raise Inexpressible("ONNX cannot hold the items of this container")
    return found


def item_at(flow: OnnxControlFlow, items: Group | Series, index: Tensor) -> Item:
    if isinstance(items, Group):
        return choose(index, items.parts)
    flow.memory.require_fresh(items.cell)
    schema, cells = SchemaBuilder(flow.graph, flow.switch).schema_of(items.samples), list[Cell]()
    tensors = [
        flow.graph.emit("SequenceAt", [sequence, index], [slot])[0]
        for sequence, slot in zip(items.sequences, schema.slots, strict=True)
    ]
    found = schema.fill(iter(tensors), cells)
    others = flow.memory.reach([items.cell, *cells])
    flow.memory = flow.memory.linked((a, b) for a in cells for b in others - {a})
    return found


def _put(flow: OnnxControlFlow, target: List, new: Item, index: Tensor | None = None) -> None:
    """Replace the item at `index`, or with none append."""
    items = _contents(flow, target)
    if isinstance(items, Group) and (index is None or index.known is not None):
        at = len(items.parts) if index is None else index.known
        flow.store(target.cell, Group(list, (*items.parts[:at], new, *items.parts[at + 1 :])))
        return
    graph, memory, builder = flow.graph, flow.memory, SchemaBuilder(flow.graph, flow.switch)
    schema = builder.sequences([(items, memory), (Group(list, (new,)), memory)])
    series = schema.fill(iter(builder.flatten(schema, items, memory)), [])
    assert isinstance(series, Series)
    sequences, row = [*series.sequences], builder.schema_of(series.samples)
    for column, tensor in enumerate(builder.flatten(row, new, memory)):
        sequence, slot = sequences[column], TensorType(tensor.dtype, tensor.shape, is_sequence=True)
        if index is not None:
            (sequence,) = graph.emit("SequenceErase", [sequence, index], [slot])
        inputs = [sequence, tensor] if index is None else [sequence, tensor, index]
        (sequences[column],) = graph.emit("SequenceInsert", inputs, [slot])
    cell, held = series.cell, {*cells_in(items), *cells_in(new)}
    stale = [] if memory.stale.isdisjoint(held) else [cell]
    flow.memory = memory.linked(((cell, other) for other in memory.reach(held)), stale)
    length = series.length + int(index is None)
    flow.store(target.cell, Series(series.samples, tuple(sequences), length, cell))


def as_sequence(flow: OnnxControlFlow, items: Series) -> Tensor:
    """The one sequence of a list of like numbers or arrays."""
    flow.memory.require_fresh(items.cell)
    cls, *kinds = SchemaBuilder(flow.graph, flow.switch).schema_of(items.samples).form
    if not (cls is View or (cls is Group and isinstance(kinds[0], Scalar))):
        raise Inexpressible(
            "a list whose length depends on the data must hold like numbers or arrays"
        )
    return items.sequences[0]


def _joined(flow: OnnxControlFlow, container: Item, axis: int, type: Array) -> View:
    """`np.stack` if `type` has one more axis than the items, and else `np.concatenate`."""
    items, rank = _contents(flow, container), type.rank
    if isinstance(items, Group):
        tensors = map(flow.read, items.parts)
        parts = [part if part.rank == rank else part.unsqueeze(axis) for part in tensors]
        return View.holding(flow.graph.concatenate(parts, axis).cast(type.dtype))
    sequence = as_sequence(flow, items)
    slots, is_new = [TensorType(sequence.dtype, type.shape)], int(sequence.rank < rank)
    (whole,) = flow.graph.emit("ConcatFromSequence", [sequence], slots, axis=axis, new_axis=is_new)
    return View.holding(whole.cast(type.dtype))
