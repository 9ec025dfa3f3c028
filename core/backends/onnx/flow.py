"""Branches, loops and checks, with memory merged where paths meet.

ONNX has no way to raise. A check instead reads past the end of a table, which fails the run. Each
check needs the one before it, and each loop and output needs the last, so that none is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from recursive.core.backends.onnx import folding, schemas
from recursive.core.backends.onnx.builder import LOOP_HEADER, ModelBuilder, Subgraph
from recursive.core.backends.onnx.schemas import Sample, SchemaBuilder
from recursive.core.backends.onnx.values import (
    FINISHED,
    NOTHING,
    Cell,
    CellContents,
    Choice,
    Group,
    Item,
    Raises,
    View,
    as_tensor,
    choose,
    options_of,
    parts_of,
)
from recursive.core.ir import Span
from recursive.core.ops.onnx_tensors import BOOL, Tensor


class Merge:
    """How the items and the memories of some paths become one of each."""

    def __init__(
        self, builder: SchemaBuilder, before: CellContents, paths: Sequence[Sample]
    ) -> None:
        self._builder, self._before = builder, before
        self._memories = memories = [memory for _, memory in paths if memory is not FINISHED]
        self._cells = {
            cell: builder.schema_of([(other[cell], other) for other in memories])
            for cell in dict.fromkeys(
                cell
                for memory in memories
                for cell, value in memory.changed.items()
                if cell.born <= builder.start and value is not before.changed.get(cell)
            )
        }
        self._schema = schemas.grouped(Merge, [builder.schema_of(paths), *self._cells.values()])
        self.slots = self._schema.slots
        self._aliases, self._stale = self._find_aliases()
        self.key = self._schema, [*self._cells], self._aliases, self._stale
        """Equal for two that fill in alike."""

    def _find_aliases(self) -> tuple[set[tuple[int, Cell | int]], set[Cell | int]]:
        """A number stands for the new cell that is made in that place."""
        start, moves = self._builder.start, self._schema.moves()
        aliases: set[tuple[int, Cell | int]] = set()
        stale: set[Cell | int] = {c for m in self._memories for c in m.stale if c.born <= start}
        takers: dict[tuple[Cell, CellContents], list[int]] = {}
        for place, sources in enumerate(moves):
            for cell, memory in sources:
                for other in memory.reach([cell]):
                    aliases.update((place, taker) for taker in takers.get((other, memory), ()))
                    aliases.update([(place, other)] if other.born <= start else [])
                stale.update([place] if cell in memory.stale else [])
            for source in sources:
                takers.setdefault(source, []).append(place)
        return aliases, stale

    def flatten(self, item: Item, memory: CellContents) -> list[Tensor]:
        held = [NOTHING if memory is FINISHED else memory[cell] for cell in self._cells]
        return self._builder.flatten(self._schema, Group(Merge, (item, *held)), memory)

    def fill(self, tensors: Sequence[Tensor]) -> Sample:
        made: list[Cell] = []
        item, *held = parts_of(self._schema.fill(iter(tensors), made))
        if not self._memories:
            return item, FINISHED

        def cell(key: Cell | int) -> Cell:
            return made[key] if isinstance(key, int) else key

        changed = {**self._before.changed, **dict(zip(self._cells, held, strict=True))}
        memory = CellContents(changed, self._before.aliases)
        pairs = ((cell(a), cell(b)) for a, b in self._aliases)
        return item, memory.linked(pairs, map(cell, self._stale))


class OnnxControlFlow:
    def __init__(
        self, graph: ModelBuilder, by_reference: bool, on_write: Callable[[Cell], None]
    ) -> None:
        self.graph, self.memory = graph, CellContents()
        self._by_reference, self._on_write = by_reference, on_write
        self._checks = Cell(0, lambda: graph.literal(0))
        self.may_raise: list[Span] = []
        """Where the checks are that stand for exceptions."""

    def _builder(self) -> SchemaBuilder:
        """For paths that part here."""
        return SchemaBuilder(self.graph, self.switch, self.graph.clock, self._by_reference)

    # Memory

    def load(self, cell: Cell) -> Item:
        self.memory.require_fresh(cell)
        return self.memory[cell]

    def store(self, cell: Cell, value: Item) -> None:
        self._note_write(cell)
        self.memory = self.memory.written(cell, value)

    def read(self, operand: Item) -> Tensor:
        """A number, boxed or not, or what an array holds."""
        if isinstance(operand, View):
            self.memory.require_fresh(operand.cell)
            return operand.read(self.memory)
        if isinstance(operand, Choice):
            return as_tensor(self.switch(operand, self.read))
        return as_tensor(operand.parts[0] if isinstance(operand, Group) else operand)

    def write(self, view: View, contents: Tensor) -> None:
        self._note_write(view.cell)
        self.memory = view.written(self.memory, contents)

    def _note_write(self, cell: Cell) -> None:
        for written in self.memory.reach([cell]):
            self._on_write(written)

    # Checks

    @property
    def checked(self) -> Tensor:
        """A zero that is there only once all checks so far have passed."""
        return as_tensor(self.memory[self._checks])

    def check(self, condition: Tensor, is_exception: bool = True) -> None:
        if condition.known or (condition, True) in self.graph.facts:
            return
        self.may_raise += [self.graph.span] * is_exception
        if condition.known is False:
            raise Raises
        self.graph.facts += ((condition, True),)
        zero = self.graph.tensor([0]).take(condition.select(self.checked, 1))
        self.memory = self.memory.written(self._checks, zero)

    # Branches

    def branch(self, test: Tensor, then: Callable[[], Item], otherwise: Callable[[], Item]) -> Item:
        if test.known is not None:
            return then() if test.known else otherwise()
        graph, span, before, builder = (self.graph, self.graph.span, self.memory, self._builder())
        arms, paths = (Subgraph(), Subgraph()), []
        for body, run, other in zip(arms, (then, otherwise), (otherwise, then), strict=True):
            try:
                with graph.inside(body):
                    graph.facts += ((test, run is then),)
                    paths.append((run(), self.memory))
            except Raises:
                self.memory = before
                self.check(~test if run is then else test)
                return other()
            self.memory = before
        merge, graph.span = Merge(builder, before, paths), span
        for body, (item, self.memory) in zip(arms, paths, strict=True):
            with graph.inside(body):
                body.results = merge.flatten(item, self.memory)
        item, self.memory = merge.fill(graph.branch(test, arms, merge.slots))
        return item

    def possible(self, item: Item) -> Item:
        """`item`, without the options that the tests which lead here rule out."""
        if not isinstance(item, Choice):
            return item
        options: list[Item | None] = [*item.options]
        for test, outcome in self.graph.facts:
            for tag in range(len(options)):
                if (found := folding.supposing(test, item.tag, tag)) is None:
                    break
                options[tag] = options[tag] if found == outcome else None
        return choose(item.tag, options)

    def switch(self, item: Item, body: Callable[[Any], Item | None]) -> Item:
        """`body(item)`, with a branch for each option if it is a choice. None gives `NOTHING`."""

        def among(low: int, high: int) -> Item:
            if isinstance(item, Choice) and (middle := (low + high) // 2) > low:
                test = item.tag < middle
                return self.branch(test, lambda: among(low, middle), lambda: among(middle, high))
            return NOTHING if (found := body(options_of(item)[low])) is None else found

        return among(0, len(options_of(item)))

    # Loops

    def loop(
        self,
        initial: Sequence[Item],
        step: Callable[[Tensor, Sequence[Item]], Sequence[Item]],
        trips: Tensor | None,
    ) -> Sequence[Item]:
        """`goes_on, *state = step(trip, state)`, at most `trips` times.

        The first guess is that nothing changes, and the body is translated again until the guess
        covers all that it has given.
        """
        if trips is not None and trips.known == 0:
            return initial
        graph, span, before, builder = (self.graph, self.graph.span, self.memory, self._builder())
        paths: list[Sample] = [(Group(tuple, (*initial,)), before)]
        wider = Merge(builder, before, paths)
        while True:
            merge = wider
            with graph.inside(Subgraph()) as body:
                trip, _, *carried = map(graph.parameter, [*LOOP_HEADER, *merge.slots])
                state, self.memory = merge.fill(carried)
                try:
                    goes_on, *following = step(trip, parts_of(state))
                except Raises:
                    self.memory = before
                    self.check(graph.literal(False, BOOL) if trips is None else trips <= 0)
                    return initial
                paths.append((Group(tuple, (*following,)), self.memory))
                graph.span = span
                if (wider := Merge(builder, before, paths)).key == merge.key:
                    body.results = [as_tensor(goes_on), *merge.flatten(*paths[-1])]
                    break
        self.memory = before
        control = trips, self.checked.eq(0)
        results = graph.loop(control, merge.flatten(*paths[0]), body, merge.slots)
        state, self.memory = merge.fill(results)
        return parts_of(state)
