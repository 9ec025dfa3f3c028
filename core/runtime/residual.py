"""What runs when a graph has no plan as a whole: base-tier code that calls native regions.

A region, like a function that compiled code calls, has a plan cache of its own, and so residual
code of its own. If it gets no plan it is *dissolved*: its caller takes over its graph breaks, is
cut again, and stops calling it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from recursive.core.base.call_slot import CallSlot
from recursive.core.base.tracebacks import as_continuation, takes_over
from recursive.core.base.trials import Meter
from recursive.core.objects.iterators import LentIterator, can_lend
from recursive.core.support.locking import on_demand

if TYPE_CHECKING:
    from recursive.core.base.function import Function
    from recursive.core.ir import Graph, Node, Value
    from recursive.core.runtime.regions import Outlined, Region

_LENDING = 4000
"""What it costs to hand an iterator to a region, in nanoseconds."""


class _RegionOrigin(NamedTuple):
    """Where a region's graph was cut from."""

    parent: Residual
    outlined: Outlined


class Residual(CallSlot):
    """Base-tier code that calls a plan cache for each region between the known graph breaks."""

    def __init__(
        self,
        function: Callable[[], Function],
        cache_for: Callable[[Residual], CallSlot],
        is_inner: bool,
        origin: _RegionOrigin | None = None,
    ) -> None:
        """`cache_for` makes the plan cache of a region, given the region's own residual code."""
        super().__init__(self._emit_and_run)
        self._function, self._cache_for, self._origin = function, cache_for, origin
        self.is_inner = is_inner
        """Whether compiled code calls it, and could run it as part of itself. An entry is not."""
        self._regions: dict[Hashable, tuple[Residual, CallSlot]]
        self._regions = origin.parent._regions if origin else {}
        """All those of the function, however deep, so that one outlasts the code that made it."""
        self.varying: tuple[int, ...] = ()
        """The positions of the arguments that change as a loop round the region goes on."""
        if origin:
            params = origin.parent.graph.body.params
            self.varying = origin.outlined.varying([params[i] for i in origin.parent.varying])
        self.is_dissolved = self._has_run = self._is_outdated = False
        self._follower: CallSlot | None = None
        self._cuts: set[Node] = set()
        self._too_small: set[Region] = set()

    @on_demand
    def function(self) -> Function:
        """An entry whose plans are on disk may never need it."""
        return self._function()

    @property
    def graph(self) -> Graph:
        return self._origin.outlined.graph if self._origin else self.function.graph

    def cut_at(self, cuts: Collection[Node], may_dissolve: bool) -> None:
        self.is_dissolved |= self.is_inner and may_dissolve
        if self._origin:  # a cut in what outlining added would leave the same region, so it moves
            origins = self._origin.outlined.origins
            own = [node for node in self.graph.body.nodes if node in origins]
            instead = next((node for node in reversed(own) if node.blocks), own[-1])
            cuts = {node if node in origins else instead for node in cuts}
        self._learn(cuts, [])
        if not self._origin:
            self._install()

    def _learn(self, cuts: Collection[Node], too_small: list[Region]) -> None:
        if not (self._cuts.issuperset(cuts) and self._too_small.issuperset(too_small)):
            self._cuts.update(cuts)
            self._too_small.update(too_small)
            self.run = self._emit_and_run
            if self._follower:
                self._follower.run = self._emit_and_run
        if self.is_dissolved and self._origin:
            parent, outlined = self._origin
            outer_cuts = {*outlined.originals(cuts)}
            small = [outlined.originals(region) for region in too_small]
            if outlined.borrows or not (outer_cuts or small):
                small.append(outlined.region)
            parent._learn(outer_cuts, small)
        elif self.is_dissolved:
            self._is_outdated = True

    def _install(self) -> None:
        """Give a dissolved function its latest cuts. Until then, its old regions serve.

        That waits for one of them to be called again, since many dissolve in a single call.
        """
        if self._origin:
            self._origin.parent._install()
        elif self._is_outdated:
            with self.function.program.compiling():
                self._is_outdated = False
                self.function.install(self._cut())

    def _cut(self) -> Graph:
        from recursive.core.runtime.lifetime_cuts import lifetime_cuts
        from recursive.core.runtime.regions import (
            Outlined,
            borrowing_loops,
            find_regions,
            residual_of,
        )

        if not (self._cuts or self.graph.is_generator):
            return self.graph
        cuts = self._cuts | lifetime_cuts(self.function, self.graph, self._cuts)
        if self._origin:  # what outlining added would make regions that the parent has not got
            cuts.update(self._origin.outlined.ending)
        loops = [*filter(self._may_lend_to, borrowing_loops(self.function, self.graph, cuts))]
        regions = (it for it in find_regions(self.graph, cuts, loops) if it not in self._too_small)
        outlined = (Outlined(self.function, self.graph, it, it[0] in loops) for it in regions)
        return residual_of(self.graph, {it: self._cache_of(it) for it in outlined})

    def _may_lend_to(self, loop: Node) -> bool:
        """Not to one that has had its chance, as the loop of a region that borrows has."""
        is_own = self._origin and self._origin.outlined.borrows and loop.parent is self.graph.body
        return not is_own and (loop,) not in self._too_small

    def _cache_of(self, outlined: Outlined) -> CallSlot:
        place = self._in_function(outlined.region, outlined.inputs, outlined.outputs)
        key = place, outlined.borrows
        if key not in self._regions or self._regions[key][0].is_dissolved:
            residual = Residual(
                self._function, self._cache_for, True, _RegionOrigin(self, outlined)
            )
            cache = self._cache_for(residual)
            if outlined.borrows:
                cache = CallSlot(_lending(cache, self.function.program.meter))
            self._regions[key] = residual, cache
        return self._regions[key][1]

    def _in_function(
        self, nodes: Iterable[Node], inputs: Iterable[Value], outputs: Iterable[Value]
    ) -> Hashable:
        """What these are copies of, in the graph of the whole function."""
        if not self._origin:
            return tuple(nodes), tuple(inputs), tuple(outputs)
        parent, outlined = self._origin
        source = outlined.sources.__getitem__
        originals = outlined.originals(nodes)
        return parent._in_function(originals, map(source, inputs), map(source, outputs))

    def emit(self) -> Callable[..., Any]:
        with self.function.program.compiling():
            if self.run == self._emit_and_run:
                self.run, self._has_run = as_continuation(self.function.emit(self._cut())), True
            if self._follower:
                self._follower.run = self.run
            return self.run

    def follow(self, slot: CallSlot) -> Callable[..., Any]:
        """Keep the latest code in a slot that a running frame, perhaps a long loop, still calls."""
        self._follower = slot
        self._install()
        return self.emit()

    def catch_up(self) -> None:
        """Act now on the latest cuts, if this is in use."""
        self._install()
        if self._has_run and not self.is_dissolved:
            self.emit()

    @takes_over
    def _emit_and_run(self, *arguments: Any) -> Any:
        return self.emit()(*arguments)


def _lending(cache: CallSlot, meter: Meter) -> Callable[..., Any]:
    """Calls a region that is one loop, whose iterator ends when the loop does."""

    @takes_over
    def run(iterable: Any, /, *others: Any) -> Any:
        if not can_lend(type(iterable)):
            return cache.run(iterable, *others)
        meter.spent += _LENDING
        lent, iterable = LentIterator(iterable), None
        try:
            return cache.run(lent if lent.peek() else (), *others)
        finally:
            lent.close()

    return run
