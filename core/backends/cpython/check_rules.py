"""Lower the checks that ask Python: for signals, the error state and assumptions."""

from __future__ import annotations

import sys
import warnings

from recursive.core.backends.cpython import assumptions
from recursive.core.backends.cpython.frame import PlanFrame, Rules
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import BOOL, I32, I64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import (
    Runtime,
    catch,
    helper,
    length_of,
    list_item,
    tuple_item,
)
from recursive.core.backends.llvm.values import Held, flag
from recursive.core.ir import Node
from recursive.core.ops import checks, subroutines
from recursive.core.support.float_errors import why_observed

RULES = Rules()

_last_review: list[object] = [False, object(), ()]
"""Whether errors may pass, under this error state of NumPy's and these warning filters."""
_VERDICT, _STATE, _FILTERS = range(3)


@helper(BOOL)
def pause(rt: Runtime, error_slot: Pointer) -> Reg:
    """Let other threads and signal handlers run. If one raises, say so and keep the exception."""
    rt.run("PyEval_RestoreThread", rt.call("PyEval_SaveThread"))
    rt.give_if(rt.number("PyErr_CheckSignals").eq(0), False, likely=True)
    catch(rt, error_slot)
    return flag(rt, True)


def _review_errors() -> None:
    state, filters = abi.ERROR_STATE.get(None), tuple(warnings.filters)
    _last_review[:] = why_observed() is None, state, filters


@RULES.of(checks.FLOAT_ERRORS_PASS)
def _float_errors_pass(frame: PlanFrame, node: Node) -> Held:
    return _checked(frame, _errors_may_pass(frame.rt))


@RULES.of(checks.ASSUMPTIONS_HOLD)
def _assumptions_hold(frame: PlanFrame, node: Node) -> Held:
    table = frame.safepoints.assumptions = assumptions.table_of(node.attrs["_assumptions"])
    return _checked(frame, assumptions.hold(frame.rt, frame.rt.object(table)))


@RULES.of(subroutines.STACK_HAS_ROOM)
def _stack_has_room(frame: PlanFrame, node: Node) -> Held:
    assert frame.link
    return frame.link.has_room()


def _checked(frame: PlanFrame, answer: Reg) -> Reg:
    frame.fail_if(answer < 0)
    return answer > 0


@helper(I32)
def _errors_may_pass(rt: Runtime) -> Reg:
    """1 or 0, or -1 with an error set."""
    room, unset = rt.stack(I64, 1), rt.object(None)
    status = rt.number("PyContextVar_Get", rt.object(abi.ERROR_STATE), unset, room)
    rt.give_if(status < 0, -1, likely=None)
    state, review = room.load_pointer(), rt.object(_last_review)
    rt.release(state)  # only its address is needed
    is_reviewed = state.eq(list_item(review, _STATE))
    with rt.when(~(is_reviewed & _are_filters(rt, list_item(review, _FILTERS))), likely=False):
        answer = rt.vectorcall(rt.object(_review_errors), rt.null(), 0)
        rt.give_if(answer.is_null, -1, likely=None)
        rt.release(answer)
    return list_item(review, _VERDICT).eq(rt.object(True)).cast(I32)


def _are_filters(rt: Runtime, expected: Pointer) -> Reg:
    """Whether `warnings.filters` has the items of this tuple."""
    namespace, name = rt.object(vars(warnings)), rt.object(sys.intern("filters"))
    filters = rt.call("PyDict_GetItemWithError", namespace, name)
    is_same = Local(flag(rt, False))
    with (
        rt.when(~filters.is_null, likely=True),
        rt.when(rt.has_class(filters, list), likely=True),
        rt.when(length_of(filters).eq(length_of(expected)), likely=True),
    ):
        is_same.set(flag(rt, True))
        with rt.range(0, length_of(expected)) as i:
            is_same.set(is_same.get() & list_item(filters, i).eq(tuple_item(expected, i)))
    return is_same.get()
