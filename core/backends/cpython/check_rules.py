"""Lower the checks that ask Python: for the error state, assumptions and room on the stack."""

from __future__ import annotations

from recursive.core.backends.cpython import assumptions, error_state
from recursive.core.backends.cpython.frame import PlanFrame, Rules
from recursive.core.backends.llvm.values import Held
from recursive.core.ir import Node
from recursive.core.ops import checks, subroutines

RULES = Rules()


@RULES.of(checks.FLOAT_ERRORS_PASS)
def _float_errors_pass(frame: PlanFrame, node: Node) -> Held:
    return frame.truth_of(error_state.errors_may_pass(frame.rt))


@RULES.of(checks.ASSUMPTIONS_HOLD)
def _assumptions_hold(frame: PlanFrame, node: Node) -> Held:
    return frame.truth_of(assumptions.hold(frame.rt, frame.rt.object(frame.safepoints.assumptions)))


@RULES.of(subroutines.STACK_HAS_ROOM)
def _stack_has_room(frame: PlanFrame, node: Node) -> Held:
    assert frame.link
    return frame.link.has_room()
