"""What the modules that share a program have decided for one of its entries.

Each module has a plan cache of its own, which goes through the states that it would go through
alone. The states form a tree, with an edge for each decision. A module that comes to a state after
another takes the edge that fits its call, and compiles nothing.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from recursive.core.runtime.glue import Glue
from recursive.core.runtime.plans import Plan
from recursive.core.specialise.speculation import Profile

MAX_EDGES = 256
_MAX_OFFERS = 16


@dataclass(eq=False)
class Stage:
    profile: Profile = field(default_factory=Profile)
    """Never changed. An entry works on a copy."""
    offers: tuple[tuple[Plan, Stage], ...] = ()
    """The plans that were made here, which never run themselves."""
    planless: dict[Hashable, Stage] = field(default_factory=dict)
    """By what led there: a kind of call that got no plan, or the position of a removed plan."""


class Precedents:
    def __init__(self, glue: Glue) -> None:
        self.glue, self.root = glue, Stage()
        self._edges = 0

    def after_plan(self, stage: Stage, plan: Plan, profile: Profile) -> Stage:
        following = Stage(profile.copy())
        if len(stage.offers) < _MAX_OFFERS and self._has_room():
            stage.offers += ((plan.copy(), following),)
        return following

    def after(self, stage: Stage, event: Hashable, profile: Profile) -> Stage:
        following = stage.planless.get(event)
        if following is None:
            following = stage if profile == stage.profile else Stage(profile.copy())
            if self._has_room():
                stage.planless[event] = following
        return following

    def _has_room(self) -> bool:
        self._edges += 1
        return self._edges <= MAX_EDGES
