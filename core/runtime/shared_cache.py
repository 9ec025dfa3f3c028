"""What the compiler has decided for one entry, so that other modules need not ask it again.

Each module has a plan cache of its own. A decision is filed under the state that such a cache was
in, so a module that reuses it has the very plans that it would have had alone.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from recursive.core.objects.instances import instance_dict
from recursive.core.runtime.negative_cache import Kinds, kinds_of
from recursive.core.runtime.plan import Plan
from recursive.core.specialise.speculation import Profile

_MAX_DECISIONS = 256
_MAX_FOR_ONE_KEY = 16


class Decision(NamedTuple):
    plan: Plan | None
    profile: Profile
    """As the compiler left it."""

    def copy(self) -> Decision:
        return Decision(self.plan and self.plan.copy(), self.profile.copy())


class SharedCache:
    """Copies go in and come out, since each module counts its own calls."""

    def __init__(self) -> None:
        self._decisions: dict[Hashable, tuple[Decision, ...]] = {}

    def find(self, key: Hashable) -> list[Decision]:
        return [decision.copy() for decision in self._decisions.get(key, ())]

    def add(self, key: Hashable, decision: Decision) -> None:
        known, total = self._decisions.get(key, ()), sum(map(len, self._decisions.values()))
        if len(known) < _MAX_FOR_ONE_KEY and total < _MAX_DECISIONS:
            self._decisions[key] = (*known, decision.copy())


def kinds_with_fields(arguments: Sequence[object]) -> tuple[Kinds, ...]:
    """Calls that are alike in this are taken to have the same graph breaks."""
    dicts = map(instance_dict, arguments)
    fields = ([*it.values()] if type(it) is dict else [] for it in dicts)
    return kinds_of(arguments), *map(kinds_of, fields)
