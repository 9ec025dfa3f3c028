"""Lower the ops on objects, which here are constants or lie in the state struct."""

from __future__ import annotations

import numpy as np

from recursive.annotations.types import DYNAMIC, Array
from recursive.core.backends.c import routines, sequences
from recursive.core.backends.c.frame import MethodFrame
from recursive.core.backends.c.image import SIZES
from recursive.core.backends.c.origins import ITEMS, class_of
from recursive.core.backends.c.unit import copy_bytes
from recursive.core.backends.llvm import plain_rules
from recursive.core.backends.llvm.contexts import LoweringTable
from recursive.core.backends.llvm.control_flow import BlockLowering
from recursive.core.backends.llvm.emit import Pointer, Reg
from recursive.core.backends.llvm.values import Held, flag
from recursive.core.ir import Node
from recursive.core.ops import checks, control, objects
from recursive.core.ops import routines as routine_ops

RULES = LoweringTable[MethodFrame, Held | list[Held]]({**plain_rules.RULES, **sequences.RULES})
RULES.of(routine_ops.SORT, routine_ops.ARGSORT)(routines.sort)
RULES.of(routine_ops.LAPACK)(routines.factorise)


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
        return sequences.SequenceCells(frame, container).place(frame.index(access.inputs[-1]))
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
