"""Checks in typed graphs, and the side exits that they take.

A check's last input is a deopt state: the latest point since which nothing visible has happened.
A failed check hands that point's values to the base tier, which runs on from there.
"""

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Type
from recursive.core.ir import Effect, Op, Trait


@dataclass(frozen=True)
class DeoptStateType(Type):
    """The type of a deopt state, which has no value at run time."""

    def __str__(self) -> str:
        return "deopt_state"


DEOPT_STATE = Op(
    "deopt_state", Effect.READS | Effect.CAPTURES, attrs="_resume? _write_back? _failure?"
)
"""`deopt_state[_resume](*live)`. Its exit returns `_resume(error, *boxed live values)`.

`error` is None, or what a signal handler raised in `safepoint`. The inputs are read when the exit
is taken, so they live as long as the result is in use. `_write_back`, if there is one, has the
assignments that are pending.
"""
MISS = Op("miss", attrs="_defers_writes?")
"""The deopt state of the entry guards. Its exit passes the call on to the next plan.

`_defers_writes` says whether the graph ever has an assignment pending.
"""

GUARD = Op("guard", Effect.CHECKS, traits=Trait.CHEAP)
"""`guard(condition, deopt_state)` exits unless `condition` holds."""
POSITION = Op("position", Effect.CHECKS, traits=Trait.CHEAP, attrs="check?")
"""`position(index, length, deopt_state)` wraps a negative index, and exits if out of range."""
IN_RANGE = Op("in_range", traits=Trait.CHEAP)
"""`in_range(index, length)`: `0 <= index < length`."""
EXIT = Op("exit", Effect.CHECKS | Effect.JUMPS)
"""`exit(deopt_state)`"""
SAFEPOINT = Op("safepoint", Effect.CHECKS)
"""`safepoint(deopt_state)` now and then lets other threads and signal handlers run."""
CHECKED = Op("checked", traits=Trait.CHEAP, attrs="operation")
"""`checked[operation](a, b, deopt_state)`: "add", "sub" or "mul" of ints, exiting past 64 bits.

Overflow is no error in Python, so an unused one may go.
"""
FLOAT_ERRORS_PASS = Op("float_errors_pass")
"""A `bool`: whether a floating-point error would now at most print a warning."""
ASSUMPTIONS_HOLD = Op("assumptions_hold", attrs="_assumptions")
"""`assumptions_hold[_assumptions]()`: a `bool`, for the names and definitions that were folded."""
