"""The reasons for which a call gets no plan, whatever its code is."""

from __future__ import annotations

from typing import NamedTuple

from recursive.core.support.remedies import Remedy


class Refusal(NamedTuple):
    """Why a call gets no plan."""

    reason: str
    remedy: Remedy


UNOPTIMISED = Refusal("nothing is native with `optimize=False`", Remedy.NOTHING)
EXITING = Refusal(
    "most calls have left native code by a side exit, or were slower than Python", Remedy.RARE_EXITS
)
MISFIT = Refusal("these arguments do not fit the plan that was made for them", Remedy.REPORT)
WAITING = Refusal("calls like this have had no plan, and the next try is not yet due", Remedy.CLEAR)


def crowded(plans: int) -> Refusal:
    reason = f"these arguments fit none of the {plans} plans that a function may have"
    return Refusal(reason, Remedy.FEWER_KINDS)


def failure(name: str, fault: Exception) -> Refusal:
    return Refusal(f"the compiler failed on `{name}` ({fault!r})", Remedy.REPORT)
