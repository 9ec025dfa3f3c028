"""Lower the ops on sealed arrays."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from recursive.core.ir import Node
from recursive.core.native import abi
from recursive.core.native.emit import Pointer
from recursive.core.native.kernels.gemm import panel_width
from recursive.core.native.plan.frame import Frame, Rules
from recursive.core.native.runtime import Runtime, choose, helper, is_null, pointer_at
from recursive.core.native.values import Held
from recursive.core.ops import kernels
from recursive.core.sealed import PANEL_KEY, Seal

RULES = Rules()


@RULES.of(kernels.IS_SEALED)
def _is_sealed(frame: Frame, node: Node) -> Held:
    return frame.rt.has_class(_base(frame.rt, frame.array(node.inputs[0]).owner), Seal)


@RULES.of(kernels.PANELS)
def _panels(frame: Frame, node: Node) -> Held:
    rt, matrix = frame.rt, frame.array(node.inputs[0])
    dtype, width = matrix.data.dtype, panel_width(matrix.data.dtype)
    key = rt.integers([matrix.data.address, dtype.itemsize, *matrix.shape, *matrix.strides, width])
    panels = _look_up(rt, _base(rt, matrix.owner), key)
    frame.fail_if(is_null(panels))
    data = pointer_at(panels, abi.NdArray.DATA, dtype)
    return replace(matrix, data=data, strides=(width, matrix.shape[0]), is_whole=False)


@helper(Pointer)
def _base(rt: Runtime, array: Pointer) -> Pointer:
    """The base of an array, or of the array that it views. Failing that, one of those arrays."""
    for _ in range(2):
        with rt.code.when(~rt.has_class(array, np.ndarray)):
            rt.give(array)
        base = pointer_at(array, abi.NdArray.BASE)
        array = choose(is_null(base), array, base)
    return array


@helper(Pointer)
def _look_up(rt: Runtime, seal: Pointer, words: Pointer) -> Pointer:
    """A reference that the seal holds, or null with an error set."""
    key = rt.call("PyBytes_FromStringAndSize", words, rt.code.index(PANEL_KEY.size))
    with rt.code.when(is_null(key), likely=False):
        rt.give(key)
    table = rt.call("PyObject_GetAttr", seal, rt.object("_panels"))
    with rt.code.when(is_null(table), likely=False):
        rt.release(key)
        rt.give(table)
    panels = rt.call("PyObject_GetItem", table, key)
    for reference in (key, table, panels):
        rt.release(reference)
    return panels
