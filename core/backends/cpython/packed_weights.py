"""Lower `panels`, which finds the packed form of a sealed matrix."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from recursive.core.backends.cpython.frame import PlanFrame, Rules
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import Pointer
from recursive.core.backends.llvm.kernels.gemm import panel_width
from recursive.core.backends.llvm.runtime import Runtime, catch, helper
from recursive.core.backends.llvm.values import Held
from recursive.core.ir import Node
from recursive.core.ops import kernels
from recursive.core.support.sealed import PANEL_KEY, Seal

RULES = Rules()


@RULES.of(kernels.PACKED_WEIGHTS)
def _packed_weights(frame: PlanFrame, node: Node) -> Held:
    rt, matrix, deopt_state = frame.rt, frame.array(node.inputs[0]), node.inputs[1]
    frame.exit_if(~rt.has_class(seal := _base(rt, matrix.owner), Seal), deopt_state)
    dtype, width = matrix.data.dtype, panel_width(matrix.data.dtype)
    key = rt.integers([matrix.data.address, dtype.itemsize, *matrix.shape, *matrix.strides, width])
    panels = _look_up(rt, seal, key)
    with rt.when(panels.is_null, likely=False):  # packing runs Python, so Ctrl-C can stop it
        catch(rt, frame.error_slot)
    frame.exit_if(panels.is_null | panels.eq(rt.object(None)), deopt_state)
    data = panels.pointer_at(abi.NdArray.DATA, dtype)
    return replace(matrix, data=data, strides=(width, matrix.shape[0]), is_whole=False)


@helper(Pointer)
def _base(rt: Runtime, array: Pointer) -> Pointer:
    """Follow `base` at most twice: from a view to the array that it views, and from that."""
    for _ in range(2):
        with rt.when(array.is_null):
            rt.give(rt.object(None))
        rt.give_if(~rt.has_class(array, np.ndarray), array, likely=None)
        array = array.pointer_at(abi.NdArray.BASE)
    return array.is_null.choose(rt.object(None), array)


@helper(Pointer)
def _look_up(rt: Runtime, seal: Pointer, words: Pointer) -> Pointer:
    """A reference that the seal holds, or null with an error set."""
    key = rt.call("PyBytes_FromStringAndSize", words, rt.index(PANEL_KEY.size))
    rt.give_if(key.is_null, key)
    table = rt.call("PyObject_GetAttr", seal, rt.object("_panels"))
    with rt.when(table.is_null, likely=False):
        rt.release(key)
        rt.give(table)
    panels = rt.call("PyObject_GetItem", table, key)
    for reference in (key, table, panels):
        rt.release(reference)
    return panels
