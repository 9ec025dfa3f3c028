"""Lower the ops on objects, which here are constants or lie in the state struct."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from recursive.annotations.types import DYNAMIC, Array, Instance, Singleton
from recursive.core.ir import Node, Value
from recursive.core.native import plain_rules
from recursive.core.native.control_flow import Walk
from recursive.core.native.emit import Index, Pointer, Reg
from recursive.core.native.kernels.axes import larger, smaller
from recursive.core.native.scope import Table
from recursive.core.native.values import Held, flag
from recursive.core.ops import checks, control, objects, python
from recursive.core.ops import routines as routine_ops
from recursive.core.standalone import routines
from recursive.core.standalone.cells import Cell
from recursive.core.standalone.frame import Frame
from recursive.core.standalone.image import CELLS, LENGTH, SIZES
from recursive.core.standalone.origins import ITEMS, LOADS, calls, class_of
from recursive.core.standalone.unit import copy_bytes

RULES = Table[Frame, Held | list[Held]](plain_rules.RULES)
RULES.of(routine_ops.SORT, routine_ops.ARGSORT)(routines.sort)
RULES.of(routine_ops.LAPACK)(routines.factorise)


class Lowering(Walk[Frame]):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame, RULES)

    def _compute(self, node: Node) -> Held | list[Held]:
        self.frame.stand_at(node)
        if node.op is control.CONSTANT and node.result.type == DYNAMIC:
            return None  # most are never needed in memory
        return super()._compute(node)


@RULES.of(checks.POLL)
def _poll(frame: Frame, node: Node) -> None:
    """There is no one to pause for."""


@RULES.of(objects.BOX)
def _box(frame: Frame, node: Node) -> None:
    frame.boxed[node.result] = frame.cell(node.inputs[0])


@RULES.of(objects.UNBOX)
def _unbox(frame: Frame, node: Node) -> Held:
    (source, checkpoint), type, origins = node.inputs, node.result.type, frame.origins
    if source.type == type:
        return frame.held[source]
    possible = origins.types_of(origins.contents(source))
    if (known := origins.constant(source)) and possible == [type]:
        return frame.cells.held_constant(known)
    held, fits = frame.cells.decode(frame.cell(source), type, possible)
    if not getattr(fits.ir, "constant", False):
        frame.exit_if(~fits, checkpoint)
    return held


@RULES.of(objects.SAME, objects.EQUAL)
def _same(frame: Frame, node: Node) -> Held:
    same, (a, b) = flag(frame.code, True), map(frame.cell, node.inputs)
    types = frame.origins.types_of(frame.origins.contents(node.inputs[0]))
    words = len(a) if any(isinstance(type, Array) for type in types) else SIZES
    for one, other in zip(a[:words], b, strict=False):
        same &= one.eq(other)
    return same


def _value(content: Any) -> Any:
    return content.value


def _place(frame: Frame, access: Node) -> Pointer:
    image, field = frame.unit.image, frame.origins.field(access)
    owner = frame.pointer(access.inputs[0])
    if field is ITEMS:
        return _item(frame, owner, frame.index(access.inputs[-1]))
    roots = frame.origins.roots(access.inputs[0])
    return owner + image.position(next(map(class_of, roots), object), field)


def _item(frame: Frame, sequence: Pointer, index: Index) -> Pointer:
    return sequence + (index * frame.unit.image.cell_words + CELLS)


def _holds_sites(frame: Frame, container: Value, field: Any = ITEMS) -> bool:
    return any(frame.origins.held_at((root, field)) for root in frame.origins.roots(container))


@RULES.of(*LOADS)
def _load(frame: Frame, node: Node) -> None:
    if not frame.origins.constant(node.result):
        frame.boxed[node.result] = frame.cells.load(_place(frame, node))


@RULES.of(objects.STORE_ATTRIBUTE, objects.STORE_ITEM)
def _store(frame: Frame, node: Node) -> None:
    is_counted = _holds_sites(frame, node.inputs[0], frame.origins.field(node))
    frame.cells.store(_place(frame, node), frame.cell(node.inputs[1]), is_counted)


@RULES.of(objects.LENGTH)
def _length(frame: Frame, node: Node) -> Held:
    """Only lists that a call has made can grow."""
    roots: list[Any] = [*frame.origins.roots(node.inputs[0])]
    if len(roots) == 1 and isinstance(roots[0], Singleton):
        return frame.code.index(len(_value(roots[0])))
    return (frame.pointer(node.inputs[0]) + LENGTH).load()


def _new_sequence(frame: Frame, node: Node, length: Index) -> Pointer:
    """What it held in an earlier life is let go only now."""
    site, code = frame.unit.storage.sites[node.result], frame.code
    if isinstance(length, Reg):
        frame.check_room(length, site.capacity)
    _, sequence = frame.take(site)
    if _holds_sites(frame, node.result):
        with code.range(0, (sequence + LENGTH).load()) as i:
            frame.cells.clear(_item(frame, sequence, i))
    (sequence + LENGTH).store(code.index(length))
    return sequence


@RULES.of(python.TUPLE, python.LIST)
def _display(frame: Frame, node: Node) -> Held:
    sequence = _new_sequence(frame, node, len(node.inputs))
    for position, value in enumerate(node.inputs):
        place = _item(frame, sequence, position)
        frame.cells.store(place, frame.cell(value), _holds_sites(frame, node.result))
    return sequence


@RULES.of(python.APPEND)
def _append(frame: Frame, node: Node) -> None:
    (target, value), sites = node.inputs, frame.unit.storage.sites
    sequence = frame.pointer(target)
    length = (sequence + LENGTH).load()
    for root in frame.origins.roots(target):
        assert isinstance(root, Value)
        frame.check_room(_length_if_from(frame, sequence, root, length + 1), sites[root].capacity)
    frame.cells.store(
        _item(frame, sequence, length), frame.cell(value), _holds_sites(frame, target)
    )
    (sequence + LENGTH).store(length + 1)


def _length_if_from(frame: Frame, sequence: Pointer, root: Value, length: Reg) -> Reg:
    site = frame.unit.storage.sites[root]
    assert site.cursor is not None
    distance = sequence.address - (frame.cells.state + site.cursor).address
    return ((distance > 0) & (distance <= site.count * site.step * 8)).select(length, 0)


@RULES.of(objects.CALL_BUILTIN)
def _call_builtin(frame: Frame, node: Node) -> None:
    if calls(node, list.reverse):
        _reverse(frame, frame.pointer(node.inputs[0]))
    elif calls(node, operator.mul, operator.getitem):
        source = frame.pointer(node.inputs[0])
        length, position = (_repeating if calls(node, operator.mul) else _slicing)(frame, node)
        made, is_counted = _new_sequence(frame, node, length), _holds_sites(frame, node.result)
        with frame.code.range(0, length) as i:
            cell = frame.cells.load(_item(frame, source, position(i)))
            frame.cells.store(_item(frame, made, i), cell, is_counted)
        frame.boxed[node.result] = frame.cells.encode(Instance(list), made)


Selection = tuple[Index, Callable[[Index], Index]]
"""The length of a new list, and where each item is in the old one."""


def _repeating(frame: Frame, node: Node) -> Selection:
    return frame.cell(node.inputs[1])[SIZES - 1], lambda _: 0


def _slicing(frame: Frame, node: Node) -> Selection:
    part = _value(frame.origins.constant(node.inputs[1]))
    assert isinstance(part, slice)
    size, step = (frame.pointer(node.inputs[0]) + LENGTH).load(), int(part.step or 1)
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


def _reverse(frame: Frame, sequence: Pointer) -> None:
    length = (sequence + LENGTH).load()
    with frame.code.range(0, length >> 1) as i:
        places = _item(frame, sequence, i), _item(frame, sequence, length - 1 - i)
        cells: list[Cell] = [*map(frame.cells.load, places)]
        for place, cell in zip(places, reversed(cells), strict=True):
            frame.cells.store(place, cell, is_counted=False)


@RULES.of(control.RETURN)
def _return(frame: Frame, node: Node) -> None:
    code, results = frame.code, [*zip(node.inputs, frame.outputs, strict=True)]
    for value, (port, _) in results:
        if isinstance(port.type, Array):
            for size, wanted in zip(frame.array(value).shape, port.type.shape, strict=True):
                if isinstance(size, Reg) or size != wanted:
                    is_wrong = code.index(size).ne(wanted or 0)
                    frame.fail_if(is_wrong, _OTHER_SHAPE, node.attrs["_phase"])
    for value, (port, place) in results:
        if isinstance(held := frame.held[value], Reg):
            place.store(held.cast(port.type.dtype))
        else:
            with code.when((data := frame.array(value).data).address.ne(place.address)):
                copy_bytes(place, data, port.bytes)
    frame.leave(node.attrs["_phase"])


_OTHER_SHAPE = "a result does not have the shape that it had in the example"
