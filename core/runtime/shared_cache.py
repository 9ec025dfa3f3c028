"""What the compiler has decided for one graph, so that no call, and no other module, asks it again.

Each module has a plan cache of its own. A decision is filed under the state that such a cache was
in, so a module that reuses it has the very plans that it would have had alone.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from recursive.core.base.assumptions import Assumptions
from recursive.core.base.profile import Profile
from recursive.core.objects.kinds import Kinds
from recursive.core.runtime.plan import Plan

_MAX_DECISIONS = 256
_MAX_FOR_ONE_KEY = 16


class CacheState(NamedTuple):
    """All that the compiler's next decision rests on, besides the call."""

    profile: Hashable
    plans: int
    retirements: int


class Decision(NamedTuple):
    """What came of one compilation: a plan, or None for a failure."""

    plan: Plan | None
    profile: Profile
    """As the compiler left it."""
    assumptions: Assumptions

    def copy(self) -> Decision:
        return Decision(self.plan and self.plan.copy(), self.profile.copy(), self.assumptions)


class SharedCache:
    """Copies go in and come out, since each module counts its own calls."""

    def __init__(self) -> None:
        self._decisions: dict[Hashable, tuple[Decision, ...]] = {}
        self.waits: dict[Kinds, int] = {}
        """For calls with no plan, how long the last module to try again then chose to wait."""

    def find(self, key: Hashable) -> list[Decision]:
        return [decision.copy() for decision in self._decisions.get(key, ())]

    def lineage(self) -> list[Decision]:
        """The plans that a new cache has come by, in order, for as long as there was one way."""
        found: list[Decision] = []
        state = CacheState(Profile().key(), 0, 0)
        while len(known := self._decisions.get(state, ())) == 1:
            found.append(known[0].copy())
            state = CacheState(known[0].profile.key(), len(found), 0)
        return found

    def add(self, key: Hashable, decision: Decision) -> None:
        known, total = self._decisions.get(key, ()), sum(map(len, self._decisions.values()))
        if len(known) < _MAX_FOR_ONE_KEY and total < _MAX_DECISIONS:
            self._decisions[key] = (*known, decision.copy())
