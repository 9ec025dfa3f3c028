"""Lower the checks."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from recursive.core.ir import Node
from recursive.core.native import abi
from recursive.core.native.emit import BOOL, I32, I64, U64, Pointer, Reg, Variable, llvm_type
from recursive.core.native.frame import Frame, Rules
from recursive.core.native.runtime import Runtime, helper, is_null, pointer_at, same
from recursive.core.native.values import Held, flag
from recursive.core.ops import checks

RULES = Rules()

_approved_error_state: list[object] = [None]
"""The last value of NumPy's error state that was found harmless. Native code reads it."""


@RULES.of(checks.CHECKPOINT, checks.MISS)
def _checkpoint(frame: Frame, node: Node) -> None:
    """Its exit is written when a check first needs it."""


@RULES.of(checks.GUARD)
def _guard(frame: Frame, node: Node) -> None:
    condition, checkpoint = node.inputs
    frame.exit_if(~frame.reg(condition), checkpoint)


@RULES.of(checks.IN_RANGE)
def _in_range(frame: Frame, node: Node) -> Held:
    index, length = (frame.reg(value).view(U64) for value in node.inputs)
    return index < length


@RULES.of(checks.POSITION)
def _position(frame: Frame, node: Node) -> Held:
    """A branch, since an index is seldom negative, and a load that waits for it should not wait."""
    index, length = (frame.reg(value).view(U64) for value in node.inputs[:2])
    position = Variable(index)
    with frame.code.when(index >= length, likely=False):
        position.set(wrapped := index + length)
        frame.exit_if(wrapped >= length, node.inputs[2])
    return position.get().view(I64)


@RULES.of(checks.EXIT)
def _exit(frame: Frame, node: Node) -> None:
    frame.exit(node.inputs[0])


@RULES.of(checks.CHECKED)
def _checked(frame: Frame, node: Node) -> Held:
    code, (a, b, checkpoint) = frame.code, node.inputs
    name = f"llvm.s{node.attrs['operation']}.with.overflow.i64"
    returns = ir.LiteralStructType([llvm_type(I64), llvm_type(BOOL)])
    pair = code.call(name, returns, frame.reg(a), frame.reg(b))
    frame.exit_if(Reg(code, code.builder.extract_value(pair, 1), BOOL), checkpoint)
    return Reg(code, code.builder.extract_value(pair, 0), I64)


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
