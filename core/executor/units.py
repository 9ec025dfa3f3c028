"""A graph with its plan cache.

The plans form a chain. Each checks its own guards in native code, and passes a call that does not
fit to the next, so a hit runs no Python. The chain ends in `_miss`, which specialises.

A graph that cannot run natively as a whole runs as glue round its regions, which are units too.
"""

from __future__ import annotations

import abc
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from recursive.core.base.program import Function
from recursive.core.base.tracebacks import standing_in, takes_over
from recursive.core.errors import CompilerWarning, ScriptError
from recursive.core.executor import plans
from recursive.core.executor.plans import Plan
from recursive.core.executor.stretches import Outline, Stretch, find_stretches, forwarding, glue
from recursive.core.ir import Graph, Node
from recursive.core.ops import control
from recursive.core.specialise.lessons import History
from recursive.core.specialise.specialiser import Specialised

MAX_PLANS = 16
"""For one graph. Calls that fit none of them run in the base tier."""
WARM_UP = 32
"""Calls after which inner code with no loop and no large array is worth compiling.

It is a count, not a time, so that the same calls always give the same last bits.
"""
_LARGE_ARRAY = 1 << 16
MAX_SIGNATURES = 256
_RETRIES = frozenset(64**power for power in range(6))
"""The state may have changed by these calls, as when the first one made the weights."""
_EXITS_BEFORE_RETIRING = 16
_MAX_RETIREMENTS = 3
_MODES = frozenset({bool, str})
"""Arguments that pick branches, so that one value may be native where another is not."""
_SILENT = ("ignore", "warn")


class Unit:
    def __init__(self, function: Function, graph: Graph) -> None:
        self.function, self.graph = function, graph
        self.reset()

    def reset(self) -> None:
        self.run: Callable[..., Any] = self._miss
        self.history = History()
        self.misses = 0
        """Calls that found no decision already made."""
        self._base_calls = 0
        self._plans: list[Plan] = []
        self._retired: list[int] = []
        self._signatures: dict[Hashable, int] = {}
        """The kinds of arguments that have no plan, with the calls that each has had."""
        self._cuts: set[Node] = set()
        self._too_small: set[Stretch] = set()
        self._regions: dict[Stretch, Region] = {}
        self._base: Callable[..., Any] | None = None

    @property
    def calls(self) -> int:
        native = sum(plan.native.hits for plan in self._plans) + sum(self._retired)
        return native + self._base_calls

    def analyse(self, arguments: Sequence[object]) -> Specialised:
        """What a call would run, leaving the cache as it is."""
        return plans.analyse(self.function, self.graph, arguments, self.history.copy())

    @takes_over
    def _miss(self, *arguments: Any) -> Any:
        signature = _signature(arguments)
        calls = self._signatures.get(signature)
        if calls is None or calls in _RETRIES:
            chain = self.run
            with self.function.program.lock:
                is_stale = self.run != chain  # another thread has made a plan meanwhile
                plan = None if is_stale else self.specialise(arguments)
            if is_stale:
                return self.run(*arguments)
            self.misses += calls is None or plan is not None
            if len(self._signatures) >= MAX_SIGNATURES:
                self._signatures.clear()
            if plan:
                self._signatures.pop(signature, None)
                return self._try(plan, arguments)
        self._signatures[signature] = (calls or 0) + 1
        self._base_calls += 1
        return (self._base or self._emit_base())(*arguments)

    def _try(self, plan: Plan, arguments: Sequence[object]) -> Any:
        plan.tried_by = threading.get_ident()
        try:
            return plan.native.builtin(*arguments)
        finally:
            plan.tried_by = None

    def specialise(self, arguments: Sequence[object]) -> Plan | None:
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

    def _make_plan(self, arguments: Sequence[object]) -> Plan | None:
        result = plans.analyse(self.function, self.graph, arguments, self.history)
        if not (result.returns or result.blockers):  # this call raises, but others need not
            return None
        if not self._accepts(result):
            self._decline({blocker.node for blocker in result.blockers})
            return None
        with self.function.program.compiling():
            plan = plans.build(result)
        plan.exits.observer = functools.partial(self._note_exit, plan)
        self._plans.append(plan)
        self._link()
        return plan

    def _obstacle(self) -> str | None:
        """Why no plan should be made now, whatever the code is."""
        if any(mode not in _SILENT for mode in np.geterr().values()):
            return "`np.errstate` asks for floating-point errors, which only NumPy reports"
        if len(self._plans) >= MAX_PLANS:
            return f"these arguments fit none of the {MAX_PLANS} plans that a function may have"
        if len(self._retired) >= _MAX_RETIREMENTS:
            return "most calls have left native code by a side exit"
        if any(p.tried_by == threading.get_ident() and not p.native.hits for p in self._plans):
            return "these arguments do not fit the plan that was made for them"
        return None

    def _give_up(self, reason: str) -> None:
        """This call is about to run in the base tier."""

    def _accepts(self, result: Specialised) -> bool:
        return not result.blockers and plans.is_worthwhile(result.graph)

    def _decline(self, cuts: set[Node]) -> None:
        self.learn(cuts, ())

    def _link(self) -> None:
        head: Callable[..., Any] = self._miss
        for plan in self._plans:
            plan.native.fallback, head = head, plan.native.builtin
        self.run = head

    def _note_exit(self, plan: Plan) -> None:
        """A plan that keeps exiting has guessed wrongly. The next one guesses less."""
        exits, hits = plan.exits.count, plan.native.hits
        if exits >= _EXITS_BEFORE_RETIRING and 4 * exits > hits:
            with self.function.program.lock:
                if plan in self._plans:
                    self._plans.remove(plan)
                    self._retired.append(hits)
                    self.history.trusts_examples = False
                    self._link()

    # The base tier

    def learn(self, cuts: Collection[Node], too_small: Iterable[Stretch]) -> None:
        known = len(self._cuts) + len(self._too_small)
        self._cuts.update(cuts)
        self._too_small.update(too_small)
        if len(self._cuts) + len(self._too_small) > known:
            self._base = None

    def glue(self) -> Graph:
        if not (self._cuts or self.graph.is_generator):
            return self.graph
        stretches = [s for s in find_stretches(self.graph, self._cuts) if s not in self._too_small]
        known = self._regions
        self._regions = {s: known.get(s) or Region(self, s) for s in stretches}
        return glue(self.graph, {region.outline: region for region in self._regions.values()})

    def _emit_base(self) -> Callable[..., Any]:
        with self.function.program.compiling():
            self._base = base = standing_in(self.function.emit(self.glue()))
        return base


def _signature(arguments: Sequence[Any]) -> tuple[object, ...]:
    return tuple(
        [
            (a.dtype, a.ndim) if (cls := type(a)) is np.ndarray else a if cls in _MODES else cls
            for a in arguments
        ]
    )


def _is_large(argument: object) -> bool:
    return type(argument) is np.ndarray and argument.size >= _LARGE_ARRAY


class Inner(Unit, abc.ABC):
    """A unit that other compiled code calls. If it has no plan, it steps out of the way."""

    is_dissolved = False

    def __init__(self, function: Function, graph: Graph) -> None:
        self._has_loop = any(node.op in (control.FOR, control.LOOP) for node in graph.body.walk())
        super().__init__(function, graph)

    @takes_over
    def _miss(self, *arguments: Any) -> Any:
        if self._base_calls < WARM_UP and not (self._has_loop or any(map(_is_large, arguments))):
            self._base_calls += 1
            return (self._base or self._emit_base())(*arguments)
        return super()._miss(*arguments)

    def _decline(self, cuts: set[Node]) -> None:
        self.is_dissolved = not self._plans
        self.learn(cuts, ())

    def _emit_base(self) -> Callable[..., Any]:
        base = super()._emit_base()
        if self.is_dissolved:
            self.run = base
        return base

    def learn(self, cuts: Collection[Node], too_small: Iterable[Stretch]) -> None:
        too_small = list(too_small)
        super().learn(cuts, too_small)
        if self.is_dissolved:
            self._hand_over(cuts, too_small)

    @abc.abstractmethod
    def _hand_over(self, cuts: Collection[Node], too_small: list[Stretch]) -> None:
        """Let the callers run the glue in place."""


class Callee(Inner):
    """A whole function."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, function.graph)

    def reset(self) -> None:
        super().reset()
        self.is_dissolved = self.graph.is_generator
        self.function.install(self.glue() if self.is_dissolved else forwarding(self.graph, self))

    def _hand_over(self, cuts: Collection[Node], too_small: list[Stretch]) -> None:
        self.function.install(self.glue())


class Region(Inner):
    """A stretch of another unit."""

    def __init__(self, parent: Unit, stretch: Stretch) -> None:
        self._parent, self.outline = parent, Outline(parent.function, parent.graph, stretch)
        super().__init__(parent.function, self.outline.graph)

    def _decline(self, cuts: set[Node]) -> None:
        """A cut in what outlining added would leave the same stretch again, so it moves."""
        own = [node for node in self.graph.body.nodes if node in self.outline.origins]
        instead = next((node for node in reversed(own) if node.blocks), own[-1])
        super()._decline({node if node in self.outline.origins else instead for node in cuts})

    def _hand_over(self, cuts: Collection[Node], too_small: list[Stretch]) -> None:
        origins, stretch = self.outline.origins, self.outline.stretch
        outer_cuts = {origins[node] for node in cuts if node in origins}
        small = [Stretch(tuple(origins[n] for n in s.nodes if n in origins)) for s in too_small]
        self._parent.learn(outer_cuts, small if outer_cuts or too_small else [stretch])
