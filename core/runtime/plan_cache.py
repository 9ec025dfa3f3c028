"""The plans of one graph, and what happens to a call that none of them fits.

    run -> plan -> plan -> negative cache -> _miss -> the shared cache -> the disk -> the compiler
                                  |            |
                                  +------------+----> the residual code, or the floor

Each plan checks its own guards in native code, and passes a call that does not fit to the next
link, so a hit runs no Python. Only a call that gets as far as the compiler imports it.
"""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.base.assumptions import Assumptions
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.profile import Profile
from recursive.core.base.program import Program
from recursive.core.base.tracebacks import takes_over
from recursive.core.objects.kinds import Kinds, extent_of, outline_of
from recursive.core.runtime import refusals
from recursive.core.runtime.disk_cache import DiskCache
from recursive.core.runtime.floor import Floor
from recursive.core.runtime.negative_cache import NegativeCache, link_in_python
from recursive.core.runtime.plan import Plan
from recursive.core.runtime.refusals import Refusal
from recursive.core.runtime.residual import Residual
from recursive.core.runtime.shared_cache import CacheState, Decision, SharedCache
from recursive.core.support import metrics
from recursive.core.support.errors import CompileError, CompilerWarning, ScriptError
from recursive.core.support.float_errors import why_observed
from recursive.core.support.locking import COMPILER
from recursive.core.support.remedies import Remedy
from recursive.core.support.stack import deep_stack

if TYPE_CHECKING:
    from recursive.core.base.function import Function
    from recursive.core.ir import Graph, Node
    from recursive.core.specialise.specialiser import Specialised

MAX_PLANS = 16
"""For one graph. Calls that fit none of them run in the base tier."""
_EXITS_BEFORE_RETIRING = 16
_MAX_RETIREMENTS = 3
_MAX_EVICTIONS = 64
_MANY_PLANS = 4
WARM_UP = 32
"""Calls after which inner code with no loop and no large array is worth compiling.

It is a count, not a time, so that the same calls always give the same last bits.
"""
_LARGE_ARRAY = 1 << 16
_CALLS_TO_FORGET = 4096
"""After so many, a failure is tried again even if nothing is seen to have changed."""
_SIDE_EXIT, _EXPECTED_SAVING = 2000, 5000
"""In nanoseconds: the cost of an exit, and what code that is warming up is hoped to save."""
_FORBIDDEN = "`require_native=True` forbids leaving native code; `explain` lists all such places"
_NO_FIT = object()


class PlanCache(CallSlot):
    """The plans of the graph that `residual` runs otherwise. `run` takes its arguments."""

    def __init__(
        self,
        residual: Residual,
        program: Program,
        shared: SharedCache | None = None,
        floor: Floor | None = None,
        optimize: bool = True,
        require_native: bool = False,
        disk: DiskCache | None = None,
    ) -> None:
        self._meter, self._custody = program.meter, program.custody
        self._optimize, self._require_native = optimize, require_native
        self._warms_up = residual.is_inner and not _has_loop(residual.graph)
        self.reset(residual, shared, floor, disk)

    def reset(
        self,
        residual: Residual,
        shared: SharedCache | None,
        floor: Floor | None,
        disk: DiskCache | None = None,
    ) -> None:
        self._residual, self._shared, self._floor = residual, shared or SharedCache(), floor
        self._profile = Profile(varying=residual.varying)
        self._disk = disk
        self._rejected: set[int] = set()
        """The digests of the plans that have not paid."""
        self.plans: list[Plan] = []
        self._prefetched = iter(self._shared.lineage())
        """The plans that it will probably reuse, copied now so that its first calls are quick."""
        self.negative = NegativeCache()
        self.misses = self._prepared = self._retirements = self._evictions = 0
        self._other_calls = 0
        """Those that neither a plan nor the negative cache still counts."""
        self._link()

    @property
    def function(self) -> Function:
        return self._residual.function

    @property
    def graph(self) -> Graph:
        return self._residual.graph

    @property
    def hits(self) -> int:
        calls = sum(plan.native.hits for plan in self.plans) + self.negative.calls
        return calls + self._other_calls - (self.misses - self._prepared)

    def skip_warm_up(self) -> None:
        self._warms_up = False

    def analyse(self, arguments: Sequence[object]) -> Specialised:
        """What a call would run, leaving the cache as it is."""
        with deep_stack():
            from recursive.core.runtime import plans

            return plans.analyse(self.function, self.graph, arguments, self._profile.copy())

    def why_not_again(self, arguments: Sequence[object], digest: int) -> Refusal | None:
        """What earlier calls would hold against a plan with this digest."""
        lost = (plan.digest for plan in self.plans if plan.native.has_lost)
        if digest in (*self._rejected, *lost):
            return refusals.EXITING
        is_waiting = self.negative.would_skip(self.negative.kinds_of(arguments))
        has_failed = self._known_failure(self._failure_key(arguments))
        return refusals.WAITING if is_waiting or has_failed else None

    def runs_original(self, arguments: Sequence[object]) -> bool:
        """Whether the floor would take this call, if it had no plan."""
        return bool(self._floor and self._floor.takes(self.negative.kinds_of(arguments), arguments))

    def prepare(self, arguments: Sequence[object]) -> None:
        """Compile now, and run nothing."""
        with COMPILER:
            if self._take_stored(arguments) or self._compile(arguments):
                self.misses += 1
                self._prepared += 1

    # A miss

    @takes_over
    def _miss(self, *arguments: Any) -> Any:
        if self._residual.is_dissolved:  # a call that began before that still comes here
            self.run = self._residual.follow(self)
            return self.run(*arguments)
        if self._warms_up and self._other_calls < WARM_UP and not any(map(_is_large, arguments)):
            self._other_calls += 1
            self._meter.spent -= _EXPECTED_SAVING
            self._custody.end()
            return self._residual.run(*arguments)
        if likely := next(self._prefetched, None):
            if (result := self._try_shared(likely, arguments)) is not _NO_FIT:
                return result
            self._prefetched = iter(())
        if not self.negative.skips(kinds := self.negative.kinds_of(arguments)):
            return self._decide(kinds, arguments)
        if self._floor:
            return self._floor.run(self._residual, kinds, arguments)
        return self._residual.run(*arguments)

    @takes_over
    def _decide(self, kinds: Kinds, arguments: Sequence[object]) -> Any:
        for lost in [plan for plan in self.plans if plan.native.has_lost]:
            self._retire(lost)
        with COMPILER:
            for superseded in [plan for plan in self.plans if plan.assumptions.are_superseded()]:
                self._remove(superseded)
        chain = self.run
        for decision in self._shared.find(self._state()):
            if (result := self._try_shared(decision, arguments)) is not _NO_FIT:
                return result
        failure = self._known_failure(self._failure_key(arguments))
        for decision in () if failure else self._stored(arguments):
            state = self._state()
            if (result := self._try_shared(decision.copy(), arguments)) is not _NO_FIT:
                self._note_found(state, decision)
                return result
        with COMPILER:
            is_stale = self.run != chain  # another thread has decided something meanwhile
            plan = None if is_stale else self._compile_or_wait(kinds, arguments, failure)
        if is_stale:
            return self.run(*arguments)
        if plan:
            return self._try_new(plan, arguments)
        self._custody.end()
        if self._floor:
            return self._floor.run(self._residual, kinds, arguments)
        return self._residual.run(*arguments)

    def _compile_or_wait(
        self, kinds: Kinds, arguments: Sequence[object], failure: Decision | None
    ) -> Plan | None:
        """A call that has failed before waits at once for as long as it came to wait then."""
        self._drop_idle_plans(self.negative.limit(kinds))
        plan = None if failure else self._compile(arguments)
        if failure:
            self._profile, self._prefetched = failure.profile, iter(())
        if self._floor and not plan:
            self._floor.review(kinds, arguments, self.negative.limit(kinds))
        self._count(kinds, plan, self._shared.waits.get(kinds, 0) if failure else 0)
        return plan

    def _state(self) -> CacheState:
        return CacheState(self._profile.key(), len(self.plans), self._retirements)

    @takes_over
    def _try_shared(self, decision: Decision, arguments: Sequence[object]) -> Any:
        """Make the call with another module's plan, since only that tells whether it fits."""
        plan, chain = decision.plan, self.run
        assert plan
        try:
            return self._put_before(_no_fit, plan)(*arguments)
        finally:
            if plan.native.read_hits():
                self._adopt(plan, decision.profile, chain, arguments)
            elif plan.native.has_lost:
                self._rejected.add(plan.digest)

    def _adopt(
        self, plan: Plan, profile: Profile, chain: Callable[..., Any], arguments: Sequence[object]
    ) -> None:
        with COMPILER:
            if self.run != chain:  # another thread was quicker
                self._other_calls += 1
                return
            self._profile, self.run = profile, self._put_before(chain, plan)
            self.plans.append(plan)
            if self.negative.is_empty:
                self.misses += 1
            else:
                self._count(self.negative.kinds_of(arguments), plan)

    def _state_on_disk(self) -> object:
        return self._profile.copy(), len(self.plans), self._retirements

    def _stored(self, arguments: Sequence[object], is_exact: bool = False) -> list[Decision]:
        found = self._disk.find(self._state_on_disk(), arguments, is_exact) if self._disk else []
        return [it for it in found if it.plan and it.plan.digest not in self._rejected]

    def _take_stored(self, arguments: Sequence[object]) -> bool:
        """With no call to try it by, only a plan made for a call just like this will do."""
        self._make_room()
        if self.obstacle() or not (found := self._stored(arguments, is_exact=True)):
            return False
        self._note_found(self._state(), found[0])
        plan, self._profile, _ = found[0]
        assert plan
        self._add(plan)
        return True

    def _note_found(self, state: CacheState, decision: Decision) -> None:
        assert decision.plan
        metrics.count(decision.plan.name, "plans found on disk")
        self._shared.add(state, decision)

    def _count(self, kinds: Kinds, plan: Plan | None, wait: int = 0) -> None:
        was_known = kinds in self.negative
        self.misses += plan is not None or not was_known
        if plan:
            self.negative.discard(kinds)
        else:
            self.negative.add(kinds, wait)
        if was_known or wait:
            self._shared.waits[kinds] = self.negative.limit(kinds)
        if was_known != (kinds in self.negative):
            self._link()

    def _try_new(self, plan: Plan, arguments: Sequence[object]) -> Any:
        plan.tried_by = threading.get_ident()
        try:
            return plan.native.builtin(*arguments)
        finally:
            plan.tried_by = None

    # Compiling

    def _compile(self, arguments: Sequence[object]) -> Plan | None:
        self._prefetched = iter(())
        self._make_room()
        if obstacle := self.obstacle():
            self._give_up(obstacle.reason)
            return None
        failure = self._failure_key(arguments)
        with deep_stack():  # which fails, as Python would, at the stack's end
            self._meter.epoch += 1
            try:
                return self._make_plan(arguments, failure)
            except ScriptError:
                raise
            except Exception as fault:  # nothing has run yet, and the base tier needs none of this
                reason = refusals.failure(self.graph.qualified_name, fault).reason
                self._give_up(reason)
                warnings.warn(f"{self.graph.span}: {reason}, so NumPy runs it", CompilerWarning, 1)
                self._decline(set())
                self._remember({self._state()}, failure, Assumptions())
                return None

    def _failure_key(self, arguments: Sequence[object]) -> Hashable:
        """A plan guards itself, but a failure is known only by what the call was like."""
        calls = self.negative.limit(self.negative.kinds_of(arguments))
        return max(calls, _CALLS_TO_FORGET - 1), outline_of(self.negative.without_texts(arguments))

    def _known_failure(self, failure: Hashable) -> Decision | None:
        """For a first call, `script` has just seen that the code is the same."""
        holds = Assumptions.hold if self.misses else Assumptions.names_hold
        known = self._shared.find((self._state(), failure))
        return next((decision for decision in known if holds(decision.assumptions)), None)

    def _remember(
        self, states: set[CacheState], failure: Hashable, assumptions: Assumptions
    ) -> None:
        for state in states:
            self._shared.add((state, failure), Decision(None, self._profile, assumptions))

    def _make_room(self) -> None:
        """A plan for code that has been redefined stays till now, in case the old code returns."""
        for plan in self._outdated() if len(self.plans) >= MAX_PLANS else ():
            self._evictions += 1
            self._remove(plan)

    def _drop_idle_plans(self, calls: int) -> None:
        """So many calls have passed through the guards of every plan, and fitted none."""
        is_crowded = len(self.plans) >= _MANY_PLANS
        if calls >= _CALLS_TO_FORGET and is_crowded and self._evictions < _MAX_EVICTIONS:
            for plan in [plan for plan in self.plans if plan.native.hits == plan.hits_seen]:
                self._evictions += 1
                self._remove(plan)
        for plan in self.plans:
            plan.hits_seen = plan.native.hits

    def _outdated(self) -> list[Plan]:
        may_evict = self._evictions < _MAX_EVICTIONS
        return [plan for plan in self.plans if may_evict and not plan.assumptions.hold()]

    def obstacle(self) -> Refusal | None:
        """Why no plan should be made now, whatever the code is."""
        if not self._optimize:
            return refusals.UNOPTIMISED
        if reason := why_observed():
            return Refusal(reason, Remedy.ERRORS)
        if len(self.plans) >= MAX_PLANS and not self._outdated():
            return refusals.crowded(MAX_PLANS)
        if self._retirements >= _MAX_RETIREMENTS:
            return refusals.EXITING
        if any(p.tried_by == threading.get_ident() and not p.native.hits for p in self.plans):
            return refusals.MISFIT
        return None

    def _make_plan(self, arguments: Sequence[object], failure: Hashable) -> Plan | None:
        from recursive.core.analysis import savings
        from recursive.core.runtime import plans

        state, on_disk, is_inner = self._state(), self._state_on_disk(), self._residual.is_inner
        result = plans.analyse(self.function, self.graph, arguments, self._profile)
        if not (result.returns or result.graph_breaks):  # this call raises, but others need not
            return None
        if self._require_native and result.obstacles:
            first = result.obstacles[0]
            raise CompileError(first.span, first.reason, _FORBIDDEN, first.calls)
        # An empty list or array leaves no loop in the typed graph, but later ones will.
        must_pay = is_inner and not (_has_loop(self.graph) and 0 in map(extent_of, arguments))
        if result.graph_breaks or (must_pay and not savings.is_worthwhile(result.graph)):
            self._decline({graph_break.node for graph_break in result.graph_breaks})
        elif self._rejected and plans.digest(result.graph) in self._rejected:
            self._give_up(refusals.EXITING.reason)
            self._decline({obstacle.node for obstacle in result.obstacles})
        else:
            may_lose = savings.may_lose(result.graph) and not self._require_native
            crossing = savings.CROSSING if is_inner else 0 if may_lose else None
            self._add(plan := plans.build(result, crossing, self._meter.line_marks))
            self._shared.add(state, decision := Decision(plan, self._profile, result.assumptions))
            if self._disk:
                self._disk.add(on_disk, arguments, decision)
            return plan
        self._remember({state, self._state()}, failure, result.assumptions)
        return None

    def _decline(self, graph_breaks: set[Node]) -> None:
        """There is to be no plan for the whole graph, because of these nodes if any."""
        self._stop_recursing()
        self._residual.cut_at(graph_breaks, may_dissolve=not self.plans)

    def _give_up(self, reason: str) -> None:
        """This call is about to run in the base tier, whatever its code is."""
        if self._require_native:
            raise CompileError(self.graph.span, reason, _FORBIDDEN)
        self._stop_recursing()

    def _stop_recursing(self) -> None:
        """The base tier is about to take over a recursion, whose calls come back to inner code.

        If each of them passed through a plan, a deep one would overflow the C stack.
        """
        if self._residual.is_inner:
            with COMPILER:
                for plan in [plan for plan in self.plans if plan.has_subroutines]:
                    self._profile.calls_subroutines = False
                    self._remove(plan)

    # The chain

    def _add(self, plan: Plan) -> None:
        self.plans.append(plan)
        self._link()

    def _remove(self, plan: Plan) -> None:
        self.plans.remove(plan)
        self._prefetched = iter(())
        self._other_calls += plan.native.hits
        self._link()

    def _link(self) -> None:
        if self._residual.is_dissolved:
            self.run = self._miss
            return
        link = self._floor.link if self._floor else link_in_python
        head = self.negative.chain(link, self._residual, self._miss)
        for plan in self.plans:
            head = self._put_before(head, plan)
        self.run = head

    def _put_before(self, following: Callable[..., Any], plan: Plan) -> Callable[..., Any]:
        if plan.lets_objects_out:
            self._custody.end()
        plan.native.link(following, functools.partial(self._side_exit, plan), self._meter.saved)
        return plan.native.builtin

    @takes_over
    def _side_exit(self, plan: Plan, resume: Callable[..., object], *arguments: object) -> object:
        """Resume in the base tier, and retire a plan that exits often. Raising does not count."""
        metrics.count(plan.name, "side exits")
        self._custody.end()
        if plan.has_subroutines:
            self._stop_recursing()
        result = resume(*arguments)
        plan.exits += 1
        plan.native.charge(_SIDE_EXIT)
        if plan.exits >= max(_EXITS_BEFORE_RETIRING, plan.native.hits // 4 + 1):
            self._retire(plan)
        return result

    def _retire(self, plan: Plan) -> None:
        """For a plan that keeps exiting, or has lost time. The next one guesses less."""
        with COMPILER:
            if plan in self.plans:
                metrics.count(plan.name, "plans retired")
                self._retirements += 1
                self._rejected.add(plan.digest)
                self._profile.trusts_examples = False
                self._remove(plan)


def _no_fit(*arguments: object) -> object:
    return _NO_FIT


def _has_loop(graph: Graph) -> bool:
    from recursive.core.ops import control

    return any(node.op in control.GENERIC_LOOPS for node in graph.body.walk())


def _is_large(argument: object) -> bool:
    return type(argument) is np.ndarray and argument.size >= _LARGE_ARRAY
