"""The functions that Python calls."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, Protocol
from weakref import WeakSet

from recursive.core.base.assumptions import definition_parts
from recursive.core.base.program import Function
from recursive.core.base.tracebacks import takes_over
from recursive.core.ir import Graph, Node
from recursive.core.objects.introspection import cells_of
from recursive.core.runtime.glue import Glue
from recursive.core.runtime.plans import Plan
from recursive.core.runtime.precedents import Precedents, Stage
from recursive.core.runtime.report import Report
from recursive.core.runtime.stretches import forwarding
from recursive.core.runtime.tallies import Signature, signature_of
from recursive.core.runtime.units import Unit
from recursive.core.specialise.loading import peek
from recursive.core.specialise.specialiser import Specialised
from recursive.core.support.errors import ArgumentError, CompileError

_FORBIDDEN = "`require_native=True` forbids leaving native code; `explain` lists all such places"


class Caller(Protocol):
    def aim(self, run: Callable[..., Any]) -> None: ...


class Entry(Unit):
    """`call` has the signature of the function. The methods that take arguments do too."""

    _has_declined = False

    def __init__(
        self, fn: FunctionType, precedents: Precedents, optimize: bool, require_native: bool
    ) -> None:
        self._fn, self._optimize, self._require_native = fn, optimize, require_native
        self._parts = definition_parts(fn)
        self._callers: WeakSet[Caller] = WeakSet()
        self._precedents, self._stage, self._prepared = precedents, precedents.root, 0
        super().__init__(precedents.glue)
        # A function of its own, so that recursive calls do not come through the entry.
        doorway = Function(self.function.program, self.graph, self.function.bindings)
        doorway.install(forwarding(self.graph, self))
        self.call: Callable[..., Any] = doorway.twin_of(fn)

    @property
    def is_current(self) -> bool:
        """Whether the function still has the code and the defaults that this was made for."""
        return all(map(operator.is_, definition_parts(self._fn), self._parts))

    @property
    def hits(self) -> int:
        return self.calls - (self.misses - self._prepared)

    @property
    def cells(self) -> list[object]:
        """What `run` takes before the values of the parameters."""
        cells = cells_of(self._fn)
        return [cells[name] for name in self.graph.free_variables]

    def connect(self, caller: Caller) -> None:
        """Keep `caller` told of what `run` is."""
        with self.function.program.lock:
            self._callers.add(caller)
            caller.aim(self.run)

    def disconnect(self, caller: Caller) -> None:
        self._callers.discard(caller)

    def clear_cache(self) -> None:
        """Start again, and borrow nothing from other modules."""
        with self.function.program.lock:
            self._precedents = Precedents(Glue(self.function, self.graph))
            self._stage, self._prepared = self._precedents.root, 0
            self._start(self._precedents.glue)

    def prepare(self, *args: object, **kwargs: object) -> None:
        """Specialise now, and run nothing."""
        with self.function.program.lock:
            if self.specialise(self.flatten(args, kwargs)):
                self.misses += 1
                self._prepared += 1

    def graph_for(self, *args: object, **kwargs: object) -> Graph:
        return self.analyse(self.flatten(args, kwargs)).graph

    def explain(self, *args: object, **kwargs: object) -> Report:
        result = self.analyse(self.flatten(args, kwargs))
        return Report(self.graph.qualified_name, result, self._optimize)

    def specialise(self, arguments: Sequence[object]) -> Plan | None:
        if not self._optimize:
            self._give_up("nothing is native with `optimize=False`")
            return None
        return super().specialise(arguments)

    @takes_over
    def _decide(self, signature: Signature, arguments: Sequence[object]) -> Any:
        """Only a plan's own guards can tell whether it fits, and if it does it has run."""
        stage = self._stage
        for offer, following in stage.offers:
            plan = offer.copy()
            plan.native.fallback = _does_not_fit
            try:
                result = plan.native.builtin(*arguments)
            finally:
                if plan.native.hits:
                    self._take(plan, signature, stage, following)
            if plan.native.hits:
                return result
        return super()._decide(signature, arguments)

    def _take(self, plan: Plan, signature: Signature, stage: Stage, following: Stage) -> None:
        with self.function.program.lock:
            if self._stage is not stage:  # another thread was quicker
                self._other_calls += 1
                return
            self._move_to(following)
            self._add(plan)
            self._count(signature, plan)

    def _make_plan(self, arguments: Sequence[object]) -> Plan | None:
        stage, occasion = self._stage, self._occasion(arguments)
        if occasion in stage.planless:
            self._move_to(stage.planless[occasion])
            return None
        self._has_declined = False
        if plan := super()._make_plan(arguments):
            self._stage = self._precedents.after_plan(stage, plan, self.profile)
        elif self._has_declined:  # and not a call that raises, which says nothing of others
            self._stage = self._precedents.after(stage, occasion, self.profile)
        return plan

    def _decline(self, cuts: set[Node]) -> None:
        self._has_declined = True
        super()._decline(cuts)

    def _occasion(self, arguments: Sequence[object]) -> Hashable:
        """Calls that are alike in this are taken to be blocked by the same things."""
        signature = signature_of(arguments)
        tally = self._tallies.get(signature)
        return signature, tally.limit if tally else 0, *map(_fields_of, arguments)

    def _move_to(self, stage: Stage) -> None:
        self._stage, self.profile = stage, stage.profile.copy()

    def _remove(self, plan: Plan) -> None:
        event = self._plans.index(plan), self._retirements
        super()._remove(plan)
        self._stage = self._precedents.after(self._stage, event, self.profile)

    def _link(self) -> None:
        super()._link()
        for caller in self._callers:
            caller.aim(self.run)

    def _accepts(self, result: Specialised) -> bool:
        if self._require_native and result.obstacles:
            first = result.obstacles[0]
            raise CompileError(first.span, first.reason, _FORBIDDEN, first.calls)
        return not result.graph_breaks

    def _give_up(self, reason: str) -> None:
        if self._require_native:
            raise CompileError(self.graph.span, reason, _FORBIDDEN)

    def flatten(self, args: Sequence[object], kwargs: dict[str, object]) -> list[object]:
        """The values of the graph's parameters."""
        try:
            bound = inspect.signature(self._fn, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.graph.qualified_name}: {error}") from None
        bound.apply_defaults()
        return [*self.cells, *bound.arguments.values()]


def _does_not_fit(*arguments: object) -> None:
    pass


def _fields_of(argument: object) -> Signature:
    fields = peek(argument, "__dict__") if type(argument).__dictoffset__ else None
    return signature_of([*fields.values()]) if type(fields) is dict else ()
