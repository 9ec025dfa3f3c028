"""A graph with its plan cache.

The plans form a chain. Each checks its own guards in native code, and passes a call that does not
fit to the next, so a hit runs no Python. After them come the gates of calls that are known to have
no plan. The chain ends in `_miss`, which specialises.
"""

from __future__ import annotations

import itertools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Node
from recursive.core.runtime import plans
from recursive.core.runtime.plans import Plan
from recursive.core.runtime.tallies import Signature, Tally, gate, signature_of
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.speculation import Profile
from recursive.core.support.errors import CompilerWarning, ScriptError
from recursive.core.support.float_errors import why_observed

if TYPE_CHECKING:
    from recursive.core.runtime.glue import Glue

MAX_PLANS = 16
"""For one graph. Calls that fit none of them run in the base tier."""
MAX_SIGNATURES = 256
_MAX_GATES = 6
_MAX_RETIREMENTS = 3
_MAX_EVICTIONS = 64


class Unit:
    def __init__(self, glue: Glue) -> None:
        self.function, self.graph = glue.function, glue.graph
        self._start(glue)

    def _start(self, glue: Glue) -> None:
        self.glue, self.profile = glue, Profile()
        self.misses = 0
        """Calls that found no decision already made."""
        self._other_calls = 0
        """Those that no plan or tally still counts."""
        self._retirements = self._evictions = 0
        self._plans: list[Plan] = []
        self._tallies: dict[Signature, Tally] = {}
        self._link()

    @property
    def calls(self) -> int:
        native = sum(plan.native.hits for plan in self._plans)
        return native + sum(tally.calls for tally in [*self._tallies.values()]) + self._other_calls

    def analyse(self, arguments: Sequence[object]) -> Specialised:
        """What a call would run, leaving the cache as it is."""
        return plans.analyse(self.function, self.graph, arguments, self.profile.copy())

    @takes_over
    def _miss(self, *arguments: Any) -> Any:
        signature = signature_of(arguments)
        if (tally := self._tallies.get(signature)) and next(tally.ticks, False):
            return self.glue.run(*arguments)
        return self._decide(signature, arguments)

    @takes_over
    def _decide(self, signature: Signature, arguments: Sequence[object]) -> Any:
        chain = self.run
        with self.function.program.lock:
            is_stale = self.run != chain  # another thread has decided something meanwhile
            plan = None if is_stale else self.specialise(arguments)
            if not is_stale:
                self._count(signature, plan)
        if is_stale:
            return self.run(*arguments)
        return self._try(plan, arguments) if plan else self.glue.run(*arguments)

    def _count(self, signature: Signature, plan: Plan | None) -> None:
        is_new = signature not in self._tallies
        self.misses += is_new or plan is not None
        if plan and is_new:
            return
        if plan or (is_new and len(self._tallies) >= MAX_SIGNATURES):
            dropped = signature if plan else next(reversed(self._tallies))
            self._other_calls += self._tallies.pop(dropped).calls
        if not plan:
            tally = self._tallies.setdefault(signature, Tally())
            tally.extend()
            next(tally.ticks, False)
        if plan or is_new:
            self._link()

    def _try(self, plan: Plan, arguments: Sequence[object]) -> Any:
        plan.tried_by = threading.get_ident()
        try:
            return plan.native.builtin(*arguments)
        finally:
            plan.tried_by = None

    def specialise(self, arguments: Sequence[object]) -> Plan | None:
        self._make_room()
        if obstacle := self._obstacle():
            self._give_up(obstacle)
            return None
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
        if len(self._plans) >= MAX_PLANS and self._evictions < _MAX_EVICTIONS:
            for plan in [plan for plan in self._plans if not plan.assumptions.hold()]:
                self._evictions += 1
                self._remove(plan)
                self._link()

    def _make_plan(self, arguments: Sequence[object]) -> Plan | None:
        with self.function.program.compiling():
            result = plans.analyse(self.function, self.graph, arguments, self.profile)
            if not (result.returns or result.graph_breaks):  # this call raises, but others need not
                return None
            if not self._accepts(result):
                self._decline({graph_break.node for graph_break in result.graph_breaks})
                return None
            self._add(plan := plans.build(result))
        return plan

    def _add(self, plan: Plan) -> None:
        plan.retire = self._retire
        self._plans.append(plan)
        self._link()

    def _obstacle(self) -> str | None:
        """Why no plan should be made now, whatever the code is."""
        if reason := why_observed():
            return reason
        if len(self._plans) >= MAX_PLANS:
            return f"these arguments fit none of the {MAX_PLANS} plans that a function may have"
        if self._retirements >= _MAX_RETIREMENTS:
            return "most calls have left native code by a side exit"
        if any(p.tried_by == threading.get_ident() and not p.native.hits for p in self._plans):
            return "these arguments do not fit the plan that was made for them"
        return None

    def _give_up(self, reason: str) -> None:
        """This call is about to run in the base tier."""

    def _accepts(self, result: Specialised) -> bool:
        return not result.graph_breaks and plans.is_worthwhile(result.graph)

    def _decline(self, cuts: set[Node]) -> None:
        self.glue.learn(cuts, ())

    def _link(self) -> None:
        head: Callable[..., Any] = self._miss
        for signature, tally in itertools.islice(self._tallies.items(), _MAX_GATES):
            head = gate(signature, tally, self.glue, head)
        for plan in self._plans:
            plan.native.fallback, head = head, plan.native.builtin
        self.run = head

    def _retire(self, plan: Plan) -> None:
        """A plan that keeps exiting has guessed wrongly. The next one guesses less."""
        with self.function.program.lock:
            if plan in self._plans:
                self._retirements += 1
                self.profile.trusts_examples = False
                self._remove(plan)
                self._link()

    def _remove(self, plan: Plan) -> None:
        self._plans.remove(plan)
        self._other_calls += plan.native.hits
