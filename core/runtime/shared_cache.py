"""The plan cache of an entry, which reuses what other modules of the same program have compiled.

Each module has a cache of its own, which goes through the states that it would go through alone.
The states form a tree, with an edge for each decision. A module that comes to a state after
another takes the edge that fits its call, and compiles nothing.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from recursive.core.base.program import Function
from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Node
from recursive.core.runtime.negative_cache import Kinds, kinds_of
from recursive.core.runtime.plan_cache import PlanCache
from recursive.core.runtime.plans import Plan
from recursive.core.runtime.residual import Residual
from recursive.core.specialise.loading import peek
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.speculation import Profile
from recursive.core.support.errors import CompileError

MAX_EDGES = 256
_MAX_OFFERS = 16
_FORBIDDEN = "`require_native=True` forbids leaving native code; `explain` lists all such places"


@dataclass(eq=False)
class _CacheState:
    profile: Profile = field(default_factory=Profile)
    """Never changed. A cache works on a copy."""
    offers: tuple[tuple[Plan, _CacheState], ...] = ()
    """The plans that were made here, which never run themselves."""
    planless: dict[Hashable, _CacheState] = field(default_factory=dict)
    """By what led there: a kind of call that got no plan, or the position of a removed plan."""


class SharedCache:
    """The tree of states for one function, and the residual code that all its modules run."""

    def __init__(self, function: Function) -> None:
        self.residual, self.root = Residual(function, function.graph), _CacheState()
        self._edges = 0

    def after_plan(self, state: _CacheState, plan: Plan, profile: Profile) -> _CacheState:
        following = _CacheState(profile.copy())
        if len(state.offers) < _MAX_OFFERS and self._has_room():
            state.offers += ((plan.copy(), following),)
        return following

    def after(self, state: _CacheState, event: Hashable, profile: Profile) -> _CacheState:
        following = state.planless.get(event)
        if following is None:
            following = state if profile == state.profile else _CacheState(profile.copy())
            if self._has_room():
                state.planless[event] = following
        return following

    def _has_room(self) -> bool:
        self._edges += 1
        return self._edges <= MAX_EDGES


class EntryCache(PlanCache):
    _has_declined = False

    def __init__(self, shared: SharedCache, optimize: bool, require_native: bool) -> None:
        self._optimize, self._require_native = optimize, require_native
        self._shared, self._state, self._prepared = shared, shared.root, 0
        super().__init__(shared.residual.function, shared.residual.graph, shared.residual)

    @property
    def hits(self) -> int:
        return self.calls - (self.misses - self._prepared)

    def clear(self) -> None:
        """Start again, and borrow nothing from other modules."""
        with self.function.program.lock:
            self._shared = SharedCache(self.function)
            self._state, self._prepared = self._shared.root, 0
            self._empty(self._shared.residual)

    def prepare(self, arguments: Sequence[object]) -> None:
        """Compile now, and run nothing."""
        with self.function.program.lock:
            if self._compile(arguments):
                self.misses += 1
                self._prepared += 1

    def _obstacle(self) -> str | None:
        return super()._obstacle() if self._optimize else "nothing is native with `optimize=False`"

    def _accepts(self, result: Specialised) -> bool:
        if self._require_native and result.obstacles:
            first = result.obstacles[0]
            raise CompileError(first.span, first.reason, _FORBIDDEN, first.calls)
        return not result.graph_breaks

    def _decline(self, graph_breaks: set[Node]) -> None:
        self._has_declined = True
        self._shared.residual.cut_at(graph_breaks)

    def _give_up(self, reason: str) -> None:
        if self._require_native:
            raise CompileError(self.graph.span, reason, _FORBIDDEN)

    @takes_over
    def _decide(self, kinds: Kinds, arguments: Sequence[object]) -> Any:
        """Try the plans that other modules made here, by calling each, before compiling."""
        state = self._state
        for offer, following in state.offers:
            run = self._put_before(_does_not_fit, plan := offer.copy())
            try:
                result = run(*arguments)
            finally:
                if plan.native.hits:
                    self._take(plan, kinds, state, following)
            if plan.native.hits:
                return result
        return super()._decide(kinds, arguments)

    def _take(self, plan: Plan, kinds: Kinds, state: _CacheState, following: _CacheState) -> None:
        with self.function.program.lock:
            if self._state is not state:  # another thread was quicker
                self._other_calls += 1
                return
            self._move_to(following)
            self._add(plan)
            self._count(kinds, plan)

    def _make_plan(self, arguments: Sequence[object]) -> Plan | None:
        state, kinds = self._state, kinds_of(arguments)
        # Calls that are alike in this are taken to have the same graph breaks.
        event = kinds, self.negative.limit(kinds), *map(_kinds_of_fields, arguments)
        if event in state.planless:
            self._move_to(state.planless[event])
            return None
        self._has_declined = False
        if plan := super()._make_plan(arguments):
            self._state = self._shared.after_plan(state, plan, self.profile)
        elif self._has_declined:  # and not a call that raises, which says nothing of others
            self._state = self._shared.after(state, event, self.profile)
        return plan

    def _move_to(self, state: _CacheState) -> None:
        self._state, self.profile = state, state.profile.copy()

    def _remove(self, plan: Plan) -> None:
        event = self.plans.index(plan), self._retirements
        super()._remove(plan)
        self._state = self._shared.after(self._state, event, self.profile)


def _does_not_fit(*arguments: object) -> None:
    pass


def _kinds_of_fields(argument: object) -> Kinds:
    fields = peek(argument, "__dict__") if type(argument).__dictoffset__ else None
    return kinds_of([*fields.values()]) if type(fields) is dict else ()
