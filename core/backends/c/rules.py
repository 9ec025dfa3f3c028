"""Lower the ops on objects, which here are constants or lie in the state struct.

A list, a tuple or a deque has room for the most that it may hold. A deque is a ring: its first cell
is no item, but says where they start and how many fit.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from recursive.annotations.types import DYNAMIC, Array, Instance, Singleton
from recursive.core.backends.c import sorting
from recursive.core.backends.c.frame import MethodFrame
from recursive.core.backends.c.image import CELLS, HEAD, LENGTH, PAYLOAD, ROOM, SIZES, WORD
from recursive.core.backends.c.origins import ITEMS, calls, class_of, is_load, makes_sequence
from recursive.core.backends.c.unit import copy_bytes
from recursive.core.backends.llvm import plain_rules
from recursive.core.backends.llvm.contexts import LoweringTable
from recursive.core.backends.llvm.control_flow import BlockLowering
from recursive.core.backends.llvm.emit import Index, Pointer, Reg
from recursive.core.backends.llvm.kernels.axes import larger, smaller
from recursive.core.backends.llvm.values import Held, flag
from recursive.core.ir import Node, Value
from recursive.core.ops import checks, control, objects, python, routines

RULES = LoweringTable[MethodFrame, Held | list[Held]](plain_rules.RULES)
RULES.of(routines.SORT, routines.ARGSORT)(sorting.sort)


class MethodLowering(BlockLowering[MethodFrame]):
    def __init__(self, frame: MethodFrame) -> None:
        super().__init__(frame, RULES)

    def _compute(self, node: Node) -> Held | list[Held]:
        self.frame.stand_at(node)
        if node.op is control.CONSTANT and node.result.type == DYNAMIC:
            return None  # most are never needed in memory
        return super()._compute(node)


@RULES.of(checks.SAFEPOINT)
def _safepoint(frame: MethodFrame, node: Node) -> None:
    """A safepoint does nothing in C, which has no GIL or signal handlers to let in."""


@RULES.of(objects.BOX)
def _box(frame: MethodFrame, node: Node) -> None:
    frame.boxed[node.result] = frame.cell(node.inputs[0])


@RULES.of(objects.UNBOX)
def _unbox(frame: MethodFrame, node: Node) -> Held:
    (source, deopt_state), type, origins = node.inputs, node.result.type, frame.origins
    if source.type == type:
        return frame.held[source]
    possible = origins.types_of(origins.contents(source))
    if (known := origins.constant(source)) and possible == [type]:
        return frame.cells.held_constant(known)
    held, fits = frame.cells.decode(frame.cell(source), type, possible)
    if not getattr(fits.ir, "constant", False):
        frame.exit_if(~fits, deopt_state)
    return held


@RULES.of(objects.SAME, objects.EQUAL)
def _same(frame: MethodFrame, node: Node) -> Held:
    same, (a, b) = flag(frame.code, True), map(frame.cell, node.inputs)
    types = frame.origins.types_of(frame.origins.contents(node.inputs[0]))
    words = len(a) if any(isinstance(type, Array) for type in types) else SIZES
    for one, other in zip(a[:words], b, strict=False):
        same &= one.eq(other)
    return same


def _place(frame: MethodFrame, access: Node) -> Pointer:
    container, field = access.inputs[0], frame.origins.field(access)
    if field is ITEMS:
        return SequenceCells(frame, container).place(frame.index(access.inputs[-1]))
    cls = next(map(class_of, frame.origins.roots(container)), object)
    return frame.pointer(container) + frame.unit.image.position(cls, field)


@RULES.of(*objects.LOADS)
def _load(frame: MethodFrame, node: Node) -> None:
    if not frame.origins.constant(node.result):
        frame.boxed[node.result] = frame.cells.load(_place(frame, node))


@RULES.of(objects.STORE_ATTRIBUTE, objects.STORE_ITEM)
def _store(frame: MethodFrame, node: Node) -> None:
    is_counted = frame.holds_objects(node.inputs[0], frame.origins.field(node))
    frame.cells.store(_place(frame, node), frame.cell(node.inputs[1]), is_counted)


@RULES.of(control.RETURN)
def _return(frame: MethodFrame, node: Node) -> None:
    code, results = frame.code, [*zip(node.inputs, frame.outputs, strict=True)]
    for value, (port, _) in results:
        if isinstance(port.type, Array):
            for size, wanted in zip(frame.array(value).shape, port.type.shape, strict=True):
                if isinstance(size, Reg) or size != wanted:
                    is_wrong = code.index(size).ne(wanted or 0)
                    frame.fail_if(is_wrong, _OTHER_SHAPE, node.attrs["_phase"])
        elif (number := frame.reg(value)).dtype.kind in "iu" and port.type.dtype.kind == "f":
            rounded = number.cast(port.type.dtype)
            is_inexact = (rounded >= np.iinfo(number.dtype).max + 1.0) | (
                rounded.cast(number.dtype).ne(number)
            )
            frame.fail_if(is_inexact, _ROUNDED, node.attrs["_phase"])
    for value, (port, place) in results:
        if isinstance(held := frame.held[value], Reg):
            place.store(held.cast(port.type.dtype))
        else:
            with code.when((data := frame.array(value).data).address.ne(place.address)):
                copy_bytes(place, data, port.bytes)
    frame.leave(node.attrs["_phase"])


_OTHER_SHAPE = "a result does not have the shape that it had in the example"
_ROUNDED = "the result is an int that a float cannot hold, and elsewhere it is a float"


class SequenceCells:
    """Emits accesses to a list or a deque that lies in cells."""

    def __init__(self, frame: MethodFrame, value: Value, start: Pointer | None = None) -> None:
        self._frame, self._is_ring = frame, value.type == Instance(deque)
        self.start = start or frame.pointer(value)
        self._is_counted = frame.holds_objects(value, ITEMS)

    @property
    def length(self) -> Reg:
        return (self.start + LENGTH).load()

    def resize(self, length: Index) -> None:
        (self.start + LENGTH).store(self.start.code.index(length))

    def _wrapped(self, index: Index) -> Reg:
        position, room = (self.start + HEAD).load() + index, (self.start + ROOM).load()
        return (position >= room).select(position - room, position)

    def place(self, index: Index) -> Pointer:
        index = self._wrapped(index) + 1 if self._is_ring else index
        return self.start + (index * self._frame.unit.image.cell_words + CELLS)

    def get(self, index: Index) -> list[Reg]:
        return self._frame.cells.load(self.place(index))

    def put(self, index: Index, cell: list[Reg]) -> None:
        self._frame.cells.store(self.place(index), cell, self._is_counted)

    def turn(self, steps: Index) -> None:
        (self.start + HEAD).store(self._wrapped(steps))


@RULES.of(objects.LENGTH)
def _length(frame: MethodFrame, node: Node) -> Held:
    roots: list[Any] = [*frame.origins.roots(node.inputs[0])]
    is_fixed = len(roots) == 1 and isinstance(roots[0], Singleton)
    if is_fixed and not isinstance(roots[0].value, deque):
        return frame.code.index(len(roots[0].value))
    return (frame.pointer(node.inputs[0]) + LENGTH).load()


def _new(frame: MethodFrame, node: Node, length: Index) -> SequenceCells:
    """What its cells held in an earlier life is let go as they are filled."""
    site = frame.unit.storage.sites[node.result]
    if isinstance(length, Reg):
        frame.check_room(length, site.capacity)
    items = SequenceCells(frame, node.result, frame.take(site)[1])
    items.resize(length)
    return items


@RULES.of(python.TUPLE, python.LIST)
def _display(frame: MethodFrame, node: Node) -> Held:
    items = _new(frame, node, len(node.inputs))
    for position, value in enumerate(node.inputs):
        items.put(position, frame.cell(value))
    return items.start


@RULES.of(python.APPEND)
def _append(frame: MethodFrame, node: Node) -> None:
    items = SequenceCells(frame, node.inputs[0])
    length = items.length
    for root in frame.origins.roots(node.inputs[0]):
        assert isinstance(root, Value)
        site = frame.unit.storage.sites[root]
        assert site.cursor is not None
        distance = items.start.address - (frame.cells.state + site.cursor).address
        is_from_there = (distance > 0) & (distance <= site.count * site.step * WORD)
        frame.check_room(is_from_there.select(length + 1, 0), site.capacity)
    items.put(length, frame.cell(node.inputs[1]))
    items.resize(length + 1)


@RULES.of(objects.CALL_BUILTIN)
def _call_builtin(frame: MethodFrame, node: Node) -> None:
    """The others are the prologue's, which were made while compiling."""
    if is_load(node):
        index = frame.cell(node.inputs[1])[PAYLOAD]
        frame.boxed[node.result] = SequenceCells(frame, node.inputs[0]).get(index)
    elif makes_sequence(node):
        source = SequenceCells(frame, node.inputs[0])
        length, position = _selection(frame, node, source.length)
        made = _new(frame, node, length)
        with frame.code.range(0, length) as i:
            made.put(i, source.get(position(i)))
        frame.boxed[node.result] = frame.cells.encode(Instance(list), made.start)
    elif calls(node, list.reverse):
        _reverse(SequenceCells(frame, node.inputs[0]))
    elif calls(node, deque.append, deque.appendleft):
        ring = SequenceCells(frame, node.inputs[0])
        _push(ring, frame.cell(node.inputs[1]), calls(node, deque.append))
    elif calls(node, deque.pop, deque.popleft, deque.clear):
        items = SequenceCells(frame, node.inputs[0])
        items.resize(0 if calls(node, deque.clear) else items.length - 1)
        items.turn(int(calls(node, deque.popleft)))


def _selection(frame: MethodFrame, node: Node, size: Reg) -> tuple[Index, Callable[[Index], Index]]:
    """The length of a new list, and where each of its items is in the old one."""
    if calls(node, operator.mul):
        return frame.cell(node.inputs[1])[PAYLOAD], lambda _: 0
    part = frame.origins.slice_of(node)
    step = int(part.step or 1)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clipped(index: Any, default: Index) -> Index:
        if index is None:
            return default
        index = min(max(int(index), -(1 << 62)), 1 << 62)
        return larger(size + index, lowest) if index < 0 else smaller(index, highest)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = clipped(part.start, first), clipped(part.stop, last)
    span = larger(stop - start if step > 0 else start - stop, 0)
    return (span + abs(step) - 1) // abs(step), lambda i: start + i * step


def _reverse(items: SequenceCells) -> None:
    length = items.length
    with items.start.code.range(0, length >> 1) as i:
        first, last = items.get(i), items.get(length - 1 - i)
        items.put(i, last)
        items.put(length - 1 - i, first)


def _push(ring: SequenceCells, cell: list[Reg], is_at_end: bool) -> None:
    """When it is full, the item at the other end makes way."""
    length, room = ring.length, (ring.start + ROOM).load()
    with ring.start.code.when(room > 0):
        if is_at_end:
            ring.put(length, cell)
            ring.turn(length.eq(room).cast(length.dtype))
        else:
            ring.turn(room - 1)
            ring.put(0, cell)
        ring.resize(smaller(length + 1, room))
