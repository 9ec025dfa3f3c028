"""Between Python objects and the values that native code computes with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recursive.annotations.types import Array, Instance, Scalar, Singleton, Type, Union
from recursive.core.analysis.queries import array_type, holds_array
from recursive.core.backends.llvm import abi, ir, ndarrays, values
from recursive.core.backends.llvm.arrays.array_rules import strides_of_view
from recursive.core.backends.llvm.contexts import BlockContext
from recursive.core.backends.llvm.emit import BOOL, I32, I64, POINTER, Index, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, length_of, tuple_item
from recursive.core.backends.llvm.values import ArrayValue, Bundle, Held, UnionValue
from recursive.core.ir import Value
from recursive.core.ops import arrays, objects


def has_type(rt: Runtime, type: Type, candidate: Pointer) -> Reg:
    match type:
        case Scalar(cls) if cls is int:
            return _is_small_int(rt, candidate)
        case Scalar(cls) | Instance(cls):
            return rt.has_class(candidate, cls)
        case Singleton(value):
            return candidate.eq(rt.object(value))
        case Array():
            return ndarrays.is_array(rt, type, candidate)
    assert not isinstance(type, Union), "a union is unboxed member by member"
    return values.flag(rt, True)


@helper(BOOL)
def _is_small_int(rt: Runtime, candidate: Pointer) -> Reg:
    rt.give_if(~rt.has_class(candidate, int), False)
    overflow = rt.stack(I32, 1)
    rt.number("PyLong_AsLongLongAndOverflow", candidate, overflow, dtype=I64)
    return overflow.load().eq(0)


def read(rt: Runtime, type: Type, source: Pointer) -> Held:
    """The value of an object that `has_type` accepts. It borrows from the object."""
    match type:
        case Scalar(cls) if cls is int:
            return rt.number("PyLong_AsLongLong", source, dtype=I64)
        case Scalar(cls) if cls is bool:
            return source.eq(rt.object(True))
        case Scalar():
            return source.number_at(abi.PyObject.NUMBER, type.dtype)
        case Singleton():
            return None
        case Array():
            return ndarrays.read_array(type, source)
    return source


def box(rt: Runtime, type: Type, held: Held) -> Pointer:
    """A new reference, or null with an error set."""
    match type, held:
        case Scalar(cls), Reg() as number:
            return _box_number(rt, cls, number)
        case Array() as kind, ArrayValue() as array:
            return ndarrays.box_array(rt, kind, array)
        case Union() as union, UnionValue():
            parts = Bundle(rt, [union]).take_apart([held])
            # A helper's parameters need only the right machine types.
            pieces = [Pointer(rt, p) if p.type == POINTER else Reg(rt, p, I64) for p in parts]
            return _box_union(rt, union, *pieces)
        case Singleton(value), _:
            return rt.retain(rt.object(value))
    assert isinstance(held, Pointer)
    return rt.retain(held)


class Spills:
    """Words on the stack, from which one call boxes the many live values of a side exit.

    LLVM takes far longer over a call for each value, across which all the others are live. If many
    exits have the same values, each is stored once, where it is defined, so an exit is O(1).
    """

    def __init__(self, rt: Runtime, start: ir.Block, is_shared: bool) -> None:
        """`start` dominates all exits."""
        self._rt, self._start, self._is_shared = rt, start, is_shared
        self._words = Pointer(rt, rt.reserve(POINTER), I64)
        self._positions: dict[Any, int] = {}
        self._size = 1

    def box(self, live: Sequence[tuple[Type, Held]], boxes: Pointer) -> list[int]:
        """Store a new reference, or null, for each. Gives the positions of those that it cannot."""
        if not self._is_shared:
            self._positions.clear()
        recipe = tuple(self._step(type, held) for type, held in live)
        _box_words(self._rt, self._rt.object(recipe), self._words, boxes)
        return [position for position, step in enumerate(recipe) if step is None]

    def _step(self, type: Type, held: Held) -> tuple[object, object] | None:
        """A word and its kind, a constant and None, or a tag's word and a step for each member."""
        match type, held:
            case Singleton(value), _:
                return value, None
            case Scalar() as scalar, Reg() as number:
                return self._spill(number), scalar.cls if scalar.is_python else scalar.dtype
            case _, (Pointer() as pointer) | ArrayValue(owner=pointer, is_whole=True):
                return self._spill(pointer), object
            case Union(members), UnionValue(tag, parts) if not holds_array(type):
                steps = (self._step(it, values.assemble(self._rt, it, parts)) for it in members)
                return self._spill(tag), tuple(steps)
        return None

    def _spill(self, held: Reg | Pointer) -> int:
        if held.ir not in self._positions:
            self._positions[held.ir] = position = len(self._positions)
            self._size = max(self._size, position + 1)
            self._words.ir.count = self._size
            home = held.ir.block if isinstance(held.ir, ir.LocalValue) else self._start
            builder = self._rt.builder
            with builder.goto_block(home if self._is_shared else builder.block):
                if isinstance(held, Pointer):
                    (self._words + position).store_pointer(held)
                else:
                    (self._words + position).view(held.dtype).store(held)
        return self._positions[held.ir]


@helper(None)
def _box_words(rt: Runtime, recipe: Pointer, words: Pointer, boxes: Pointer) -> None:
    def word_of(step: Pointer) -> Pointer:
        return words.view(I64) + rt.number("PyLong_AsLongLong", tuple_item(step, 0), dtype=I64)

    with rt.range(0, length_of(recipe)) as i, rt.when(~tuple_item(recipe, i).eq(rt.object(None))):
        chosen, place = Local(step := tuple_item(recipe, i)), boxes.view(I64) + i
        with rt.when(rt.has_class(members := tuple_item(step, 1), tuple)):
            chosen.set(tuple_item(members, word_of(step).load()))
        kind = tuple_item(step := chosen.get(), 1)
        with rt.when(is_constant := kind.eq(rt.object(None))):
            place.store_pointer(rt.retain(tuple_item(step, 0)))
        with rt.when(kind.eq(rt.object(object))):
            place.store_pointer(rt.retain(word_of(step).load_pointer()))
        for cls in (bool, int, float):
            with rt.when(kind.eq(rt.object(cls))):
                place.store_pointer(_box_number(rt, cls, word_of(step).view(np.dtype(cls)).load()))
        with rt.when(~rt.has_class(kind, type) & ~is_constant):
            place.store_pointer(rt.call("PyArray_Scalar", word_of(step), kind, rt.null()))


def _box_number(rt: Runtime, cls: type, number: Reg) -> Pointer:
    if cls is int:
        return rt.call("PyLong_FromLongLong", number)
    if cls is float:
        return rt.call("PyFloat_FromDouble", number)
    if cls is bool:
        return rt.retain(number.choose(rt.object(True), rt.object(False)))
    return _box_numpy_scalar(rt, cls, number)


@helper(Pointer)
def _box_numpy_scalar(rt: Runtime, cls: type, number: Reg) -> Pointer:
    room = rt.stack(number.dtype, 1)
    room.store(number)
    return rt.call("PyArray_Scalar", room, rt.object(np.dtype(cls)), rt.null())


@helper(Pointer)
def _box_union(rt: Runtime, type: Union, *pieces: Reg | Pointer) -> Pointer:
    parts = {name: piece.ir for name, piece in zip(values.part_types(type), pieces, strict=True)}
    tag = Reg(rt, parts[values.TAG], I64)
    *others, last = type.members

    def box_member(member: Type) -> Pointer:
        if isinstance(held := values.assemble(rt, member, parts), ArrayValue):
            assert isinstance(member, Array)
            strides = ndarrays.with_unit_strides(member, held.shape, held.strides)
            held = replace(held, strides=tuple(strides))
        return box(rt, member, held)

    for position, member in enumerate(others):
        with rt.when(tag.eq(position)):
            rt.give(box_member(member))
    return box_member(last)


def numpy_strides(context: BlockContext, value: Value) -> Sequence[Index]:
    """In elements, with the strides that NumPy gives to axes of size 1.

    Native code has 0 there, so that it can broadcast. Python can read them, and `as_strided` walks
    along them. A view that has come along a jump gets those of a reshape.
    """
    type, array, node = array_type(value), context.array(value), value.node
    if node and node.op is objects.WIDEN and isinstance(node.inputs[0].type, Array):
        return numpy_strides(context, node.inputs[0])
    if 1 not in type.shape:
        return array.strides
    if array.is_whole is True:
        found = [ndarrays.stride_of(type, array.owner, axis) for axis in range(type.rank)]
    elif node and node.op in (arrays.PICK, arrays.SLICE, arrays.REMAP):
        found = [*strides_of_view(node, numpy_strides(context, node.inputs[0]))]
    else:
        return ndarrays.with_unit_strides(type, array.shape, array.strides)
    return [found[i] if size == 1 else array.strides[i] for i, size in enumerate(type.shape)]
