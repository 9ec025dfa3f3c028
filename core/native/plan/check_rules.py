"""Lower the checks that ask Python: for signals, and for NumPy's error state."""

from __future__ import annotations

import numpy as np

from recursive.core.ir import Node
from recursive.core.native import abi
from recursive.core.native.emit import BOOL, I32, I64, Pointer, Reg
from recursive.core.native.plan.frame import Frame, Rules
from recursive.core.native.runtime import Runtime, helper, is_null, pointer_at, same
from recursive.core.native.values import Held, flag
from recursive.core.ops import checks

RULES = Rules()

_approved_error_state: list[object] = [None]
"""The last value of NumPy's error state that was found harmless. Native code reads it."""


@helper(BOOL)
def pause(rt: Runtime, error_slot: Pointer) -> Reg:
    """Let other threads and signal handlers run. If one raises, say so and keep the exception."""
    code = rt.code
    rt.run("PyEval_RestoreThread", rt.call("PyEval_SaveThread"))
    with code.when(rt.number("PyErr_CheckSignals").eq(0), likely=True):
        rt.give(flag(code, False))
    catch(rt, error_slot)
    return flag(code, True)


@helper(None)
def catch(rt: Runtime, error_slot: Pointer) -> None:
    """Move the exception that is set to an empty slot."""
    code = rt.code
    cls, traceback = code.stack(I64, 1), code.stack(I64, 1)
    rt.run("PyErr_Fetch", cls, error_slot, traceback)
    rt.run("PyErr_NormalizeException", cls, error_slot, traceback)
    with code.when(~is_null(traceback.load_pointer())):
        rt.number("PyException_SetTraceback", error_slot.load_pointer(), traceback.load_pointer())
    rt.release(cls.load_pointer())
    rt.release(traceback.load_pointer())


def _approve_error_state() -> bool:
    is_harmless = all(action in ("ignore", "warn") for action in np.geterr().values())
    if is_harmless:
        _approved_error_state[0] = abi.ERROR_STATE.get(None)
    return is_harmless


@RULES.of(checks.FLOAT_ERRORS_PASS)
def _float_errors_pass(frame: Frame, node: Node) -> Held:
    answer = _error_state_is_harmless(frame.rt)
    frame.fail_if(answer < 0)
    return answer > 0


@helper(I32)
def _error_state_is_harmless(rt: Runtime) -> Reg:
    """1 or 0, or -1 with an error set."""
    code, room, unset = rt.code, rt.code.stack(I64, 1), rt.object(None)
    with code.when(rt.number("PyContextVar_Get", rt.object(abi.ERROR_STATE), unset, room) < 0):
        rt.give(code.constant(-1, I32))
    state = room.load_pointer()
    rt.release(state)  # only its address is needed
    approved = pointer_at(rt.object(_approved_error_state), abi.Object.ITEMS).load_pointer()
    with code.when(same(state, unset) | same(state, approved), likely=True):
        rt.give(code.constant(1, I32))
    answer = rt.vectorcall(rt.object(_approve_error_state), code.null(), 0)
    rt.release(answer)
    return is_null(answer).select(-1, same(answer, rt.object(True)).cast(I32))
