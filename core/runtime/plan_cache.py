"""The plans of one graph, and what happens to a call that none of them fits.

    run -> plan -> plan -> negative cache -> _miss -> the compiler
                                  |            |
                                  +------------+----> the fallback, in the base tier

Each plan checks its own guards in native code, and passes a call that does not fit to the next
link, so a hit runs no Python.
"""

from __future__ import annotations

import abc
import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from recursive.core.base.function import CallSlot
from recursive.core.base.program import Function
from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Graph, Node
from recursive.core.runtime import plans
from recursive.core.runtime.negative_cache import Kinds, NegativeCache, kinds_of
from recursive.core.runtime.plans import Plan
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.speculation import Profile
from recursive.core.support import metrics
from recursive.core.support.errors import CompilerWarning, ScriptError
from recursive.core.support.float_errors import why_observed

MAX_PLANS = 16
"""For one graph. Calls that fit none of them run in the base tier."""
_EXITS_BEFORE_RETIRING = 16
_MAX_RETIREMENTS = 3
_MAX_EVICTIONS = 64


class PlanCache(CallSlot, abc.ABC):
    """The plans of one graph. `run` takes its arguments; a subclass picks what to compile."""

    def __init__(self, function: Function, graph: Graph, fallback: CallSlot) -> None:
        self.function, self.graph = function, graph
        self._empty(fallback)

    def _empty(self, fallback: CallSlot) -> None:
        self._fallback, self.profile = fallback, Profile()
        self.plans: list[Plan] = []
        self.negative = NegativeCache()
        self.misses = self._retirements = self._evictions = 0
        self._other_calls = 0
        """Those that neither a plan nor the negative cache still counts."""
        self._link()

    @property
    def calls(self) -> int:
        native = sum(plan.native.hits for plan in self.plans)
        return native + self.negative.calls + self._other_calls

    def analyse(self, arguments: Sequence[object]) -> Specialised:
        """What a call would run, leaving the cache as it is."""
        return plans.analyse(self.function, self.graph, arguments, self.profile.copy())

    @abc.abstractmethod
    def _accepts(self, result: Specialised) -> bool:
        """Whether to make a plan of this."""

    @abc.abstractmethod
    def _decline(self, graph_breaks: set[Node]) -> None:
        """There is to be no plan for the whole graph, because of these nodes if any."""

    @abc.abstractmethod
    def _give_up(self, reason: str) -> None:
        """This call is about to run in the base tier, whatever its code is."""

    @takes_over
    def _miss(self, *arguments: Any) -> Any:
        if self.negative.skips(kinds := kinds_of(arguments)):
            return self._fallback.run(*arguments)
        return self._decide(kinds, arguments)

    @takes_over
    def _decide(self, kinds: Kinds, arguments: Sequence[object]) -> Any:
        chain = self.run
        with self.function.program.lock:
            is_stale = self.run != chain  # another thread has decided something meanwhile
            plan = None if is_stale else self._compile(arguments)
            if not is_stale:
                self._count(kinds, plan)
        if is_stale:
            return self.run(*arguments)
        return self._try(plan, arguments) if plan else self._fallback.run(*arguments)

    def _count(self, kinds: Kinds, plan: Plan | None) -> None:
        was_known = kinds in self.negative
        self.misses += plan is not None or not was_known
        if plan:
            self.negative.discard(kinds)
        else:
            self.negative.add(kinds)
        if was_known != (kinds in self.negative):
            self._link()

    def _try(self, plan: Plan, arguments: Sequence[object]) -> Any:
        plan.tried_by = threading.get_ident()
        try:
            return plan.native.builtin(*arguments)
        finally:
            plan.tried_by = None

    def _compile(self, arguments: Sequence[object]) -> Plan | None:
        self._make_room()
        if obstacle := self._obstacle():
            self._give_up(obstacle)
            return None
        with self.function.program.compiling():  # which fails, as Python would, at the stack's end
            try:
                return self._make_plan(arguments)
            except ScriptError:
                raise
            except Exception as fault:  # nothing has run yet, and the base tier needs none of this
                reason = f"the compiler failed on `{self.graph.qualified_name}` ({fault!r})"
                self._give_up(reason)
                warnings.warn(f"{self.graph.span}: {reason}, so NumPy runs it", CompilerWarning, 1)
                self._decline(set())
                return None

    def _make_room(self) -> None:
        """A plan for code that has been redefined stays till now, in case the old code returns."""
        if len(self.plans) >= MAX_PLANS and self._evictions < _MAX_EVICTIONS:
            for plan in [plan for plan in self.plans if not plan.assumptions.hold()]:
                self._evictions += 1
                self._remove(plan)

    def _obstacle(self) -> str | None:
        """Why no plan should be made now, whatever the code is."""
        if reason := why_observed():
            return reason
        if len(self.plans) >= MAX_PLANS:
            return f"these arguments fit none of the {MAX_PLANS} plans that a function may have"
        if self._retirements >= _MAX_RETIREMENTS:
            return "most calls have left native code by a side exit"
        if any(p.tried_by == threading.get_ident() and not p.native.hits for p in self.plans):
            return "these arguments do not fit the plan that was made for them"
        return None

    def _make_plan(self, arguments: Sequence[object]) -> Plan | None:
        result = plans.analyse(self.function, self.graph, arguments, self.profile)
        if not (result.returns or result.graph_breaks):  # this call raises, but others need not
            return None
        if not self._accepts(result):
            self._decline({graph_break.node for graph_break in result.graph_breaks})
            return None
        self._add(plan := plans.build(result))
        return plan

    def _add(self, plan: Plan) -> None:
        self.plans.append(plan)
        self._link()

    def _remove(self, plan: Plan) -> None:
        self.plans.remove(plan)
        self._other_calls += plan.native.hits
        self._link()

    def _link(self) -> None:
        head = self.negative.chain(self._fallback, self._miss)
        for plan in self.plans:
            head = self._put_before(head, plan)
        self.run = head

    def _put_before(self, following: Callable[..., Any], plan: Plan) -> Callable[..., Any]:
        plan.native.link(following, functools.partial(self._side_exit, plan))
        return plan.native.builtin

    @takes_over
    def _side_exit(self, plan: Plan, resume: Callable[..., object], *arguments: object) -> object:
        """Resume in the base tier, and retire a plan that exits often. Raising does not count."""
        metrics.count(self.graph.qualified_name, "side exits")
        result = resume(*arguments)
        plan.exits += 1
        if plan.exits >= max(_EXITS_BEFORE_RETIRING, plan.native.hits // 4 + 1):
            self._retire(plan)
        return result

    def _retire(self, plan: Plan) -> None:
        """A plan that keeps exiting has guessed wrongly. The next one guesses less."""
        with self.function.program.lock:
            if plan in self.plans:
                metrics.count(self.graph.qualified_name, "plans retired")
                self._retirements += 1
                self.profile.trusts_examples = False
                self._remove(plan)
