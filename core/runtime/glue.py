"""The base tier of a graph that is not native as a whole, and the units that it calls."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import numpy as np

from recursive.core.base.program import Function
from recursive.core.base.tracebacks import standing_in, takes_over
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control
from recursive.core.runtime.lifetimes import lifetime_cuts
from recursive.core.runtime.stretches import Outline, Stretch, find_stretches, forwarding, glue
from recursive.core.runtime.units import Unit

WARM_UP = 32
"""Calls after which inner code with no loop and no large array is worth compiling.

It is a count, not a time, so that the same calls always give the same last bits.
"""
_LARGE_ARRAY = 1 << 16


class Glue:
    """`run` calls a region for each stretch between the cuts that are known so far."""

    def __init__(self, function: Function, graph: Graph, owner: Region | None = None) -> None:
        self.function, self.graph, self._owner = function, graph, owner
        self.run: Callable[..., Any] = self._emit_and_run
        self.on_lesson: Callable[[Collection[Node], list[Stretch]], None] | None = None
        self.regions: dict[Hashable, Region] = owner.parent.regions if owner else {}
        """All those of the function, however deep, so that one outlasts the glue that made it."""
        self._has_run = False
        self._cuts: set[Node] = set()
        self._too_small: set[Stretch] = set()

    def learn(self, cuts: Collection[Node], too_small: Iterable[Stretch]) -> None:
        known, too_small = len(self._cuts) + len(self._too_small), list(too_small)
        self._cuts.update(cuts)
        self._too_small.update(too_small)
        if len(self._cuts) + len(self._too_small) > known:
            self.run = self._emit_and_run
        if self.on_lesson:
            self.on_lesson(cuts, too_small)

    def cut(self) -> Graph:
        if not (self._cuts or self.graph.is_generator):
            return self.graph
        cuts = self._cuts | lifetime_cuts(self.function, self.graph)
        if self._owner:  # what outlining added would make stretches that the parent has not got
            cuts.update(self._owner.outline.ending)
        stretches = (s for s in find_stretches(self.graph, cuts) if s not in self._too_small)
        outlines = (Outline(self.function, self.graph, stretch) for stretch in stretches)
        return glue(self.graph, {outline: self._region_for(outline) for outline in outlines})

    def _region_for(self, outline: Outline) -> Region:
        key = self._in_function(outline.stretch.nodes, outline.inputs, outline.outputs)
        if key not in self.regions or self.regions[key].glue.on_lesson:
            self.regions[key] = Region(self, outline)
        return self.regions[key]

    def _in_function(
        self, nodes: Iterable[Node], inputs: Iterable[Value], outputs: Iterable[Value]
    ) -> Hashable:
        """What these are copies of, in the graph of the whole function."""
        if not self._owner:
            return tuple(nodes), tuple(inputs), tuple(outputs)
        origins, source = self._owner.outline.origins, self._owner.outline.sources.__getitem__
        originals = (origins[node] for node in nodes if node in origins)
        return self._owner.parent._in_function(originals, map(source, inputs), map(source, outputs))

    def emit(self) -> Callable[..., Any]:
        with self.function.program.compiling():
            if self.run == self._emit_and_run:
                self.run, self._has_run = standing_in(self.function.emit(self.cut())), True
            return self.run

    def catch_up(self) -> None:
        """Act now on what it has learned, if it is in use."""
        if self._has_run and not self.on_lesson:
            self.emit()

    @takes_over
    def _emit_and_run(self, *arguments: Any) -> Any:
        return self.emit()(*arguments)


def _is_large(argument: object) -> bool:
    return type(argument) is np.ndarray and argument.size >= _LARGE_ARRAY


class Inner(Unit, abc.ABC):
    """A unit that other compiled code calls. If it has no plan, it steps out of the way."""

    def __init__(self, glue: Glue) -> None:
        super().__init__(glue)
        self._has_loop = any(n.op in (control.FOR, control.LOOP) for n in self.graph.body.walk())

    def restart_tallies(self) -> None:
        for tally in self._tallies.values():
            tally.restart()

    @takes_over
    def _miss(self, *arguments: Any) -> Any:
        if self.glue.on_lesson:
            self.run = self.glue.emit()
            return self.run(*arguments)
        is_cold = self._other_calls < WARM_UP and not self.function.program.is_popular
        if is_cold and not (self._has_loop or any(map(_is_large, arguments))):
            self._other_calls += 1
            return self.glue.run(*arguments)
        return super()._miss(*arguments)

    def _decline(self, cuts: set[Node]) -> None:
        if not self._plans:
            self._dissolve()
        super()._decline(cuts)

    def _dissolve(self) -> None:
        self.glue.on_lesson = self._hand_over

    def _link(self) -> None:
        if self.glue.on_lesson:
            self.run = self._miss
        else:
            super()._link()

    @abc.abstractmethod
    def _hand_over(self, cuts: Collection[Node], too_small: list[Stretch]) -> None:
        """Let the callers run the glue in place."""


class Callee(Inner):
    """A whole function."""

    def __init__(self, function: Function) -> None:
        super().__init__(Glue(function, function.graph))
        self._install()

    def reset(self) -> None:
        self._start(Glue(self.function, self.graph))
        self._install()

    def _install(self) -> None:
        if self.graph.is_generator:
            self._dissolve()
            self._hand_over((), [])
        else:
            self.function.install(forwarding(self.graph, self))

    def _hand_over(self, cuts: Collection[Node], too_small: list[Stretch]) -> None:
        self.function.install(self.glue.cut())


class Region(Inner):
    """A stretch of another unit."""

    def __init__(self, parent: Glue, outline: Outline) -> None:
        self.parent, self.outline = parent, outline
        super().__init__(Glue(parent.function, outline.graph, self))

    def _decline(self, cuts: set[Node]) -> None:
        """A cut in what outlining added would leave the same stretch again, so it moves."""
        own = [node for node in self.graph.body.nodes if node in self.outline.origins]
        instead = next((node for node in reversed(own) if node.blocks), own[-1])
        super()._decline({node if node in self.outline.origins else instead for node in cuts})

    def _hand_over(self, cuts: Collection[Node], too_small: list[Stretch]) -> None:
        origins, stretch = self.outline.origins, self.outline.stretch
        outer_cuts = {origins[node] for node in cuts if node in origins}
        small = [Stretch(tuple(origins[n] for n in s.nodes if n in origins)) for s in too_small]
        self.parent.learn(outer_cuts, small if outer_cuts or too_small else [stretch])
