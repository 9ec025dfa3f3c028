"""Lower `panels`, which finds the packed form of a sealed matrix, or makes it.

No Python runs meanwhile, so no other thread or signal handler can see the plan's state half made.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from recursive.annotations.layout import Layout
from recursive.annotations.types import Array
from recursive.core.backends.cpython.frame import PlanFrame, Rules
from recursive.core.backends.llvm import abi, ndarrays
from recursive.core.backends.llvm.emit import I64, U8, Local, Pointer, Reg, Strided
from recursive.core.backends.llvm.kernels.axes import rounded_up
from recursive.core.backends.llvm.kernels.gemm import pack_panels, panel_width
from recursive.core.backends.llvm.runtime import Runtime, helper
from recursive.core.backends.llvm.values import Held
from recursive.core.ir import Node
from recursive.core.ops import kernels
from recursive.core.support.sealed import ALIGNMENT, FIELDS, Seal

RULES = Rules()

_BYTES = Array(U8, (None,), Layout.dense((None,)))


@RULES.of(kernels.PACKED_WEIGHTS)
def _packed_weights(frame: PlanFrame, node: Node) -> Held:
    rt, matrix, deopt_state = frame.rt, frame.array(node.inputs[0]), node.inputs[1]
    frame.exit_if(~rt.has_class(seal := base_of(rt, matrix.owner), Seal), deopt_state)
    panels = _panels(rt, seal, matrix.data, *map(rt.index, (*matrix.shape, *matrix.strides)))
    frame.exit_if(panels.is_null, deopt_state)
    strides = panel_width(dtype := matrix.data.dtype), matrix.shape[0]
    return replace(matrix, data=panels.view(dtype), strides=strides, is_whole=False)


@helper(Pointer)
def base_of(rt: Runtime, array: Pointer) -> Pointer:
    """Follow `base` at most twice: from a view to the array that it views, and from that."""
    for _ in range(2):
        with rt.when(array.is_null):
            rt.give(rt.object(None))
        rt.give_if(~rt.has_class(array, np.ndarray), array, likely=None)
        array = array.pointer_at(abi.NdArray.BASE)
    return array.is_null.choose(rt.object(None), array)


@helper(Pointer)
def _panels(rt: Runtime, seal: Pointer, data: Pointer, *numbers: Reg) -> Pointer:
    """Memory that the seal holds, or null if there is no room. `numbers` are sizes and strides."""
    matrix, slot = Strided(data, numbers[:2], numbers[2:]), rt.integers([0])
    fields = [rt.call("PyObject_GetAttr", seal, rt.object(name)) for name in FIELDS]
    table, room, fresh, loans = fields
    words: list[int | Reg] = [data.address, data.dtype.itemsize, *numbers]
    key = rt.call("PyBytes_FromStringAndSize", rt.integers(words), rt.index(8 * len(words)))
    found, (depth, columns), width = Local(rt.null()), matrix.shape, panel_width(data.dtype)
    is_missing = table.is_null | room.is_null | fresh.is_null | loans.is_null | key.is_null
    with rt.when(~is_missing, likely=True):
        found.set(rt.call("PyDict_GetItem", table, key))
        left = room.pointer_at(abi.NdArray.DATA, I64)
        with rt.when(found.get().is_null & (left.load() > 0), likely=False):
            size = rt.index(depth * rounded_up(columns, width) * data.dtype.itemsize + ALIGNMENT)
            with rt.when(~(made := ndarrays.allocate(rt, _BYTES, slot, size)).is_null):
                left.store(left.load() - size)
                found.set(rt.call("PyDict_SetDefault", table, key, made))
        is_stale = rt.call("PyDict_GetItem", fresh, key).is_null
        with rt.when(is_stale & ~found.get().is_null, likely=False):
            pack_panels(rt, _aligned(found.get()).view(data.dtype), matrix, width)
            with rt.when(rt.number("PyObject_IsTrue", loans).eq(0)):
                is_noted = ~rt.call("PyDict_SetDefault", fresh, key, key).is_null
                found.set(is_noted.choose(found.get(), rt.null()))
    for reference in (*fields, key, slot.load_pointer()):
        rt.release(reference)
    with rt.when(found.get().is_null, likely=False):
        rt.run("PyErr_Clear")
        rt.give(rt.null())
    return _aligned(found.get())


def _aligned(array: Pointer) -> Pointer:
    return array.pointer_at(abi.NdArray.DATA).aligned(ALIGNMENT)
