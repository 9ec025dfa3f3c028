"""What the attributes that methods assign may hold from one call to the next.

    self.state = None            phase 0:  None
    self.state = (h, c)          phase 1:  (float32[8], float32[8])

A *structure* is what exists only while compiling: tuples, new objects, and which attributes there
are. Each structure that calls can leave behind is a *phase*, for which every method is compiled.
Its leaves are constants, or values in memory whose types are joined as at the head of a loop.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from recursive.annotations.join import join
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, Array, Instance, Singleton, Type
from recursive.annotations.values import type_of
from recursive.core.analysis.queries import holds_array
from recursive.core.ir import Value
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.context import Context
from recursive.core.specialise.heap import Field, peek_field
from recursive.core.specialise.loading import MAX_SPREAD_TUPLE, is_plain_tuple
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.patterns import JoinFailure
from recursive.core.specialise.symbols import (
    Built,
    Items,
    Known,
    Record,
    Symbol,
    describe,
    runtime_type,
    same_constant,
)

MAX_PHASES = 12


@dataclass(frozen=True)
class StateField:
    """A field of an object that exists before any call."""

    owner: Singleton
    field: Field


@dataclass(frozen=True)
class Immutable:
    """An immutable object."""

    maker: Callable[..., Any]
    parts: tuple[TreeDef, ...]


@dataclass(frozen=True)
class NewObject:
    """A mutable object that compiled code has made."""

    cls: type
    fields: tuple[tuple[Field, TreeDef], ...]


TreeDef = Immutable | NewObject | Singleton | None
"""A `Singleton` is an object that exists before any call, and None is a leaf."""
StateStructure = tuple[tuple[StateField, TreeDef], ...]
Leaf = Value | Known


class StateCells:
    """The object whose attributes are the leaves. Graphs load and store them like any others."""


def cell_name(phase: int, leaf: int) -> str:
    return f"{phase}.{leaf}"


class Phases:
    def __init__(self, slots: Sequence[StateField]) -> None:
        self.slots, self.memory = slots, StateCells()
        self.owners = [*dict.fromkeys(slot.owner for slot in slots)]
        values: list[object] = []
        first = ((slot, peek_field(slot.owner.value, slot.field)) for slot in slots)
        present = ((slot, value) for slot, value in first if value is not UNBOUND)
        self.structures = [tuple((slot, _treedef_of(value, values)) for slot, value in present)]
        self.leaves: list[list[Known | Type]] = [
            [kind if isinstance(kind := type_of(v), Array) else Known(v) for v in values]
        ]
        vars(self.memory).update((cell_name(0, i), value) for i, value in enumerate(values))
        self.changes = 0

    def tolerate(self, structure: StateStructure, leaves: Sequence[Leaf]) -> int | None:
        """The phase of a state that an error leaves, unless it would take a new one.

        Nor may arrays change their types, as they often do halfway through a call.
        """
        if structure not in self.structures:
            return None
        known = self.leaves[self.structures.index(structure)]
        for old, new in zip(known, map(_widened, known, leaves), strict=True):
            if new != old and not isinstance(new, Known) and (new == DYNAMIC or holds_array(new)):
                return None
        return self.admit(structure, leaves)

    def admit(self, structure: StateStructure, leaves: Sequence[Leaf]) -> int:
        """Make room for this state."""
        if structure not in self.structures:
            if len(self.structures) == MAX_PHASES:
                last = self.structures[-1]
                culprit = next(slot for slot, treedef in structure if (slot, treedef) not in last)
                raise Unsupported(f"{_name(culprit)} keeps changing its length or its structure")
            self.changes += 1
            self.structures.append(structure)
            self.leaves.append([leaf if isinstance(leaf, Known) else leaf.type for leaf in leaves])
        phase = self.structures.index(structure)
        if DYNAMIC in (wider := [*map(_widened, self.leaves[phase], leaves)]):
            raise Unsupported("an attribute takes too many types or values from call to call")
        self.changes += wider != self.leaves[phase]
        self.leaves[phase] = wider
        return phase


def _name(slot: StateField) -> str:
    return f"`{slot.field}`" if isinstance(slot.field, str) else f"the item `{slot.field.key!r}`"


def _widened(known: Known | Type, leaf: Leaf) -> Known | Type:
    if not isinstance(known, Known):
        return join(known, runtime_type(leaf))
    if isinstance(leaf, Known) and same_constant(known.value, leaf.value):
        return known
    return join(runtime_type(known), runtime_type(leaf))


def _treedef_of(value: Any, leaves: list[object]) -> TreeDef:
    if is_plain_tuple(type(value)) and len(value) <= MAX_SPREAD_TUPLE:
        return Immutable(Items(type(value)), tuple(_treedef_of(item, leaves) for item in value))
    if isinstance(type_of(value), Instance) and type(value) is not str:
        return Singleton(value)
    leaves.append(value)
    return None


def take_apart(cx: Context, slots: Sequence[StateField]) -> tuple[StateStructure, list[Leaf]]:
    """The state at the present point of the code."""
    leaves: list[Leaf] = []
    seen: set[Record] = set()

    def treedef(symbol: Symbol) -> TreeDef:
        if isinstance(symbol, Built):
            return Immutable(symbol.maker, tuple(map(treedef, symbol.parts)))
        if isinstance(symbol, Known) and isinstance(symbol.value, JoinFailure):
            raise symbol.value
        if not isinstance(symbol, Record):
            leaves.append(symbol)
            return None
        if symbol.pointer:
            return Singleton(symbol.example)
        if symbol in seen:
            raise Unsupported(f"one new {describe(symbol)} is kept in two places")
        seen.add(symbol)
        fields = cx.heap.state[symbol]
        return NewObject(symbol.cls, tuple((field, treedef(it)) for field, it in fields.items()))

    return tuple((slot, treedef(held)) for slot, held in _held(cx, slots)), leaves


def _held(cx: Context, slots: Sequence[StateField]) -> Iterator[tuple[StateField, Symbol]]:
    """A dict's keys come in its own order, which the code may observe."""
    for owner, group in itertools.groupby(slots, lambda slot: slot.owner):
        fields = cx.heap.state.get(cx.loader.records[id(owner.value)], {})
        wanted = [slot.field for slot in group]
        order = fields if isinstance(owner.value, dict) else wanted
        for field in order:
            if field in wanted and field in fields:
                yield StateField(owner, field), fields[field]


def put_together(cx: Context, treedef: TreeDef, leaves: Iterator[Symbol]) -> Symbol:
    match treedef:
        case Immutable(maker, parts):
            return Built(maker, tuple(put_together(cx, part, leaves) for part in parts))
        case NewObject(cls, fields):
            held = {field: put_together(cx, inner, leaves) for field, inner in fields}
            return cx.heap.new(cls, treedef, held)
        case Singleton(value):
            return cx.loader.adopt_constant(value, treedef)
    return next(leaves)
