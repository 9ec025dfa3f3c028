"""Where paths meet: one pattern for the values that they carry and for the heap's state."""

from __future__ import annotations

import types
from collections.abc import Hashable, Iterable, Iterator, Sequence

from recursive.annotations.join import members
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Singleton, Type
from recursive.core.ir import Block, Value
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.heap import Field, Heap, LoopVariables, State, had_field
from recursive.core.specialise.patterns import JoinFailure, fill, generalise, holes
from recursive.core.specialise.symbols import Known, Record, Symbol
from recursive.core.support.remedies import Remedy

Slot = tuple[Record, Field] | int
"""A field of the heap, or the position of a value that a jump carries."""
Pattern = dict[Slot, Symbol]
_EXISTS, _PRESENT = "<exists>", Known(True)
"""A slot that every object has, so that one with no fields survives a merge."""


@dataclass(slots=True)
class Edge:
    """A jump from the end of `block`. It is emitted when all jumps to its label are known."""

    label: object
    block: Block
    values: Sequence[Symbol]
    state: State
    deopt_state: Value | None

    def with_state(self, state: State) -> Edge:
        return Edge(self.label, self.block, self.values, state, self.deopt_state)


def changes_since(start: State, edges: list[Edge]) -> tuple[list[Edge], State]:
    """The edges with only the objects that some path has changed, and the state to add those to.

    So a merge costs what its paths have done, however much the heap holds.
    """
    if all(edge.state is start for edge in edges):
        return [edge.with_state({}) for edge in edges], start
    unchanged = start
    for state in (edge.state for edge in edges if edge.state is not start):
        unchanged = {it: fields for it, fields in unchanged.items() if state.get(it) is fields}

    def changed(state: State) -> State:
        return {record: fields for record, fields in state.items() if record not in unchanged}

    # In their old places, since objects are written back in order.
    kept = _common_records(edges)
    base = {it: fields for it, fields in start.items() if it.pointer or it in kept}
    return [edge.with_state(changed(edge.state)) for edge in edges], base


def _common_records(edges: Sequence[Edge]) -> set[Record]:
    """A new object that only some paths have is out of reach where they meet."""
    return set(edges[0].state).intersection(*(edge.state for edge in edges[1:]))


def _slots(edges: Sequence[Edge]) -> list[Slot]:
    slots: dict[Slot, None] = dict.fromkeys(range(len(edges[0].values)))
    common = _common_records(edges)
    for edge in edges:
        for record, fields in edge.state.items():
            if record.pointer or record in common:
                slots.update(dict.fromkeys((record, field) for field in [_EXISTS, *fields]))
    return list(slots)


def snapshot(heap: Heap, edge: Edge, slots: Iterable[Slot]) -> Pattern:
    """What the edge has in these slots."""

    def at(slot: Slot) -> Symbol:
        if isinstance(slot, int):
            return edge.values[slot]
        if slot[1] is _EXISTS:
            return _PRESENT
        return edge.state.get(slot[0], {}).get(slot[1]) or heap.unwritten(*slot)

    return {slot: at(slot) for slot in slots}


def join(heap: Heap, edges: list[Edge], seed: Pattern, short_loop: Hashable = None) -> Pattern:
    """The least pattern that matches `seed` and all the edges."""
    slots = list(dict.fromkeys([*seed, *_slots(edges)]))
    pattern = snapshot(heap, edges[0], slots) | seed
    for edge in edges[1:]:
        for slot, symbol in snapshot(heap, edge, slots).items():
            if symbol is not (known := pattern[slot]):
                heap.note_merge(known, symbol)
                pattern[slot] = _generalise_slot(slot, known, symbol, short_loop)
        for slot in _added_in_another_order(edges[0].state, edge.state):
            reason = "the order of these attributes or keys depends on the data"
            pattern[slot] = Known(JoinFailure(reason, Remedy.PRESET))
    return pattern


def enter(heap: Heap, pattern: Pattern, values: Iterator[Value], base: State) -> list[Symbol]:
    """Make the state `base` with the fields of `pattern`, and give its other slots."""
    carried: list[Symbol] = []
    state: dict[Record, dict[Field, Symbol]] = {}
    for slot, symbol in pattern.items():
        if isinstance(slot, int):
            carried.append(fill(symbol, values))
        elif slot[1] is _EXISTS:
            state[slot[0]] = {}
        else:
            if (record := slot[0]) not in state:
                state[record] = dict(base[record])
            state[record][slot[1]] = fill(symbol, values)
    heap.state = {**base, **state} if state else base
    return carried


def holes_in(pattern: Pattern, actual: Pattern | None = None) -> Iterator[tuple[Type, Symbol]]:
    for slot, inner in pattern.items():
        yield from holes(inner, (actual or pattern)[slot])


def _added_in_another_order(state: State, other: State) -> Iterator[Slot]:
    """Dicts and objects keep their fields in the order in which they first got them."""
    for record, fields in state.items():
        if (others := other.get(record, fields)) is not fields:
            added = [f for f in fields if f in others and not had_field(record, f)]
            for field, rival in zip(added, filter(set(added).__contains__, others), strict=True):
                if field != rival:
                    yield record, field


def _generalise_slot(slot: Slot, pattern: Symbol, symbol: Symbol, short_loop: Hashable) -> Symbol:
    """A mismatch is kept in the slot, and matters only if the slot is read."""
    for side in (pattern, symbol):
        if isinstance(side, Known) and isinstance(side.value, JoinFailure):
            return side
    try:
        wider = generalise(pattern, symbol)
        is_field = isinstance(slot, tuple) and slot[0].cls not in (types.CellType, LoopVariables)
        if is_field and isinstance(wider, Value) and Singleton(UNBOUND) in members(wider.type):
            raise JoinFailure("an attribute or key exists on only some paths", Remedy.PRESET)
    except JoinFailure as mismatch:
        mismatch.short_loop = short_loop
        return Known(mismatch.with_traceback(None))
    return wider
