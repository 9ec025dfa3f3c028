"""What runs when a graph has no plan as a whole: base-tier code that calls native regions.

A region, like a function that compiled code calls, has a plan cache of its own, and so residual
code of its own. If it gets no plan it is *dissolved*: its caller takes over its graph breaks, is
cut again, and stops calling it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from recursive.core.base.function import CallSlot
from recursive.core.base.program import Function
from recursive.core.base.tracebacks import standing_in, takes_over
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control
from recursive.core.runtime import plans
from recursive.core.runtime.plan_cache import PlanCache
from recursive.core.runtime.plans import Plan
from recursive.core.runtime.regions import (
    Outlined,
    Region,
    find_regions,
    forwarding,
    lifetime_cuts,
    residual_of,
)
from recursive.core.specialise.specialiser import Specialised

WARM_UP = 32
"""Calls after which inner code with no loop and no large array is worth compiling.

It is a count, not a time, so that the same calls always give the same last bits.
"""
_LARGE_ARRAY = 1 << 16


class _Origin(NamedTuple):
    """Where a region's graph was cut from."""

    parent: Residual
    outline: Outlined


class Residual(CallSlot):
    """Base-tier code that calls a plan cache for each region between the known graph breaks."""

    def __init__(self, function: Function, graph: Graph, origin: _Origin | None = None) -> None:
        super().__init__(self._emit_and_run)
        self.function, self.graph, self._origin = function, graph, origin
        self.regions: dict[Hashable, InnerCache] = origin.parent.regions if origin else {}
        """All those of the function, however deep, so that one outlasts the code that made it."""
        self.is_dissolved = self._has_run = False
        self._cuts: set[Node] = set()
        self._too_small: set[Region] = set()

    def cut_at(self, cuts: Collection[Node]) -> None:
        if self._origin:  # a cut in what outlining added would leave the same region, so it moves
            origins = self._origin.outline.origins
            own = [node for node in self.graph.body.nodes if node in origins]
            instead = next((node for node in reversed(own) if node.blocks), own[-1])
            cuts = {node if node in origins else instead for node in cuts}
        self._learn(cuts, [])

    def _learn(self, cuts: Collection[Node], too_small: list[Region]) -> None:
        if not (self._cuts.issuperset(cuts) and self._too_small.issuperset(too_small)):
            self._cuts.update(cuts)
            self._too_small.update(too_small)
            self.run = self._emit_and_run
        if self.is_dissolved and self._origin:
            parent, outline = self._origin
            outer_cuts = {*outline.originals(cuts)}
            small = [Region(outline.originals(region.nodes)) for region in too_small]
            parent._learn(outer_cuts, small if outer_cuts or small else [outline.region])
        elif self.is_dissolved:
            self.function.install(self._cut())

    def _cut(self) -> Graph:
        if not (self._cuts or self.graph.is_generator):
            return self.graph
        cuts = self._cuts | lifetime_cuts(self.function, self.graph)
        if self._origin:  # what outlining added would make regions that the parent has not got
            cuts.update(self._origin.outline.ending)
        regions = (it for it in find_regions(self.graph, cuts) if it not in self._too_small)
        outlines = (Outlined(self.function, self.graph, region) for region in regions)
        return residual_of(self.graph, {outline: self._cache_for(outline) for outline in outlines})

    def _cache_for(self, outline: Outlined) -> InnerCache:
        key = self._in_function(outline.region.nodes, outline.inputs, outline.outputs)
        if key not in self.regions or self.regions[key].residual.is_dissolved:
            residual = Residual(self.function, outline.graph, _Origin(self, outline))
            self.regions[key] = InnerCache(residual)
        return self.regions[key]

    def _in_function(
        self, nodes: Iterable[Node], inputs: Iterable[Value], outputs: Iterable[Value]
    ) -> Hashable:
        """What these are copies of, in the graph of the whole function."""
        if not self._origin:
            return tuple(nodes), tuple(inputs), tuple(outputs)
        parent, outline = self._origin
        source = outline.sources.__getitem__
        originals = outline.originals(nodes)
        return parent._in_function(originals, map(source, inputs), map(source, outputs))

    def emit(self) -> Callable[..., Any]:
        with self.function.program.compiling():
            if self.run == self._emit_and_run:
                self.run, self._has_run = standing_in(self.function.emit(self._cut())), True
            return self.run

    def catch_up(self) -> None:
        """Act now on the latest cuts, if this is in use."""
        if self._has_run and not self.is_dissolved:
            self.emit()

    @takes_over
    def _emit_and_run(self, *arguments: Any) -> Any:
        return self.emit()(*arguments)


class InnerCache(PlanCache):
    """The cache of a region, or of a function that compiled code calls."""

    def __init__(self, residual: Residual) -> None:
        self.residual = residual
        super().__init__(residual.function, residual.graph, residual)
        self._has_loop = any(n.op in (control.FOR, control.LOOP) for n in self.graph.body.walk())

    def _accepts(self, result: Specialised) -> bool:
        return not result.graph_breaks and plans.is_worthwhile(result.graph)

    def _decline(self, graph_breaks: set[Node]) -> None:
        self._stop_recursing()
        self.residual.is_dissolved |= not self.plans
        self.residual.cut_at(graph_breaks)

    def _give_up(self, reason: str) -> None:
        self._stop_recursing()

    @takes_over
    def _side_exit(self, plan: Plan, resume: Callable[..., object], *arguments: object) -> object:
        if plan.has_subroutines:
            self._stop_recursing()
        return super()._side_exit(plan, resume, *arguments)

    def _stop_recursing(self) -> None:
        """The base tier is about to take over a recursion, whose calls may come back here.

        If each of them passed through a plan, a deep one would overflow the C stack.
        """
        with self.function.program.lock:
            for plan in [plan for plan in self.plans if plan.has_subroutines]:
                self.profile.calls_subroutines = False
                self._remove(plan)

    @takes_over
    def _miss(self, *arguments: Any) -> Any:
        if self.residual.is_dissolved:  # a call that began before that still comes here
            self.run = self.residual.emit()
            return self.run(*arguments)
        is_cold = self._other_calls < WARM_UP and not self.function.program.is_popular
        if is_cold and not (self._has_loop or any(map(_is_large, arguments))):
            self._other_calls += 1
            return self.residual.run(*arguments)
        return super()._miss(*arguments)

    def _link(self) -> None:
        if self.residual.is_dissolved:
            self.run = self._miss
        else:
            super()._link()


def install_cache(function: Function) -> InnerCache:
    """Send all calls of the function from compiled code through a new cache."""
    cache = InnerCache(Residual(function, function.graph))
    if function.graph.is_generator:  # which has no plan, but may have regions
        cache._decline(set())
    else:
        function.install(forwarding(function.graph, cache))
    return cache


def _is_large(argument: object) -> bool:
    return type(argument) is np.ndarray and argument.size >= _LARGE_ARRAY
