"""Keeps the contents of objects in SSA values.

An object with a fixed path from the arguments is read once, in the prologue, and written on the way
out and at safepoints. An object that is picked at run time is read and written where the code says.
A field that is written and reached both ways stays in memory.
"""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any, NoReturn

from recursive.annotations.types import BOOL, DYNAMIC, INT, Instance
from recursive.core.base.profile import Item
from recursive.core.declarations import constants_of
from recursive.core.ir import Node, Value
from recursive.core.ops import objects, python
from recursive.core.ops.python import UNBOUND
from recursive.core.specialise.builder import TypedBuilder
from recursive.core.specialise.drops import Drops
from recursive.core.specialise.loading import Loader, Trust, is_plain_class, peek
from recursive.core.specialise.outcomes import Restart, Rewind, Unsupported
from recursive.core.specialise.patterns import JoinFailure, leaves
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.symbols import (
    DICTS,
    MISSING,
    Known,
    Record,
    Symbol,
    describe,
    scalar_type,
)
from recursive.core.support.remedies import Remedy

CONTENTS = "<contents>"
"""The one field of a list or an iterator that the compiled code made."""

Field = str | Item
State = Mapping[Record, Mapping[Field, Symbol]]
"""The fields written so far. It is never changed in place, so keeping one is free."""


def peek_field(example: Any, field: Hashable) -> Any:
    """What an object holds in a field, or a tuple at a bare position. It may be `UNBOUND`."""
    if isinstance(field, str):
        return peek(example, field)
    key = field.key if isinstance(field, Item) else field
    return example.get(key, UNBOUND) if isinstance(example, dict) else example[key]


def had_field(record: Record, field: Field) -> bool:
    """Whether the example of an object from outside has this field."""
    if not record.pointer:
        return False
    if isinstance(field, str):
        return peek(record.example, field) is not UNBOUND
    return field.key in record.example


def would_gain(example: object, name: Field) -> bool:
    """Whether assigning this attribute would add it to the object's own `__dict__`."""
    return type(fields := peek(example, "__dict__")) is dict and name not in fields


def owns_dict(example: object) -> bool:
    return sys.getrefcount(peek(example, "__dict__")) <= 2  # its own, and the argument


def _has_dict(cls: type) -> bool:
    return is_plain_class(cls) and bool(cls.__dictoffset__)


def _example_of(record: Record, field: Field) -> Any:
    if isinstance(field, str):
        return peek(record.example, field)
    is_dict = isinstance(record.example, dict)
    return record.example.get(field.key, UNBOUND) if is_dict else record.example[field.key]


def _key_of(field: Field) -> Hashable:
    return field.key if isinstance(field, Item) else field


class Heap:
    """The fields of the objects that the specialiser tracks, as they are at the present node."""

    def __init__(
        self,
        ir: TypedBuilder,
        loader: Loader,
        speculation: Speculation,
        frozen: Set[tuple[type, str]],
        is_exported: bool,
        speculates: bool,
    ) -> None:
        self._is_exported = is_exported
        self.drops = Drops(ir, loader, has_guards=speculates and not is_exported)
        self._ir, self._loader, self._speculation, self._frozen = ir, loader, speculation, frozen
        self.state: State = {}
        self.loops_over_deques: set[Hashable] = set()
        self.reversed: set[Symbol] = set()
        """Sequences whose length an iterator has taken, to count down from."""
        self.iterators: dict[Symbol, list[Record]] = {}
        """Those that have been made over each dict."""
        self.released: dict[Record, Value] = {}
        """The lists from outside that have turned out to change, with their pointers."""
        self._initial: dict[tuple[Record, Field], Symbol] = {}
        self._folded: set[tuple[Record, Field]] = set()
        """The fields that were loaded otherwise than they would be if known to be written."""
        self._births: dict[Record, int] = {}
        self._made_real: set[Hashable] = set()
        """The sites that this attempt has added to `real_lists`."""
        self.written: dict[tuple[Record, Field], None] = {}
        self._read: set[tuple[Record, Field]] = set()
        self._methods: dict[tuple[Record, Field], None] = {}
        self._sole_owners: dict[Record, bool] = {}
        self.in_memory: set[tuple[type, Field]] = set()
        self.stored_in_memory: set[tuple[type, Field]] = set()
        self._lengths: dict[Record, int] = {}
        self._keys: dict[Record, tuple[Any, ...]] = {}
        self._list_writes: list[tuple[Node, Value]] = []

    def new(self, cls: type, site: Hashable, fields: Mapping[Field, Symbol]) -> Record:
        record = Record(cls, site)
        self._births[record] = self._ir.tick()
        self.state = {**self.state, record: fields}
        return record

    def forget(self, record: Record) -> None:
        self.state = {other: fields for other, fields in self.state.items() if other is not record}

    def read(self, record: Record, field: Field) -> Symbol:
        """`MISSING` if there is no such field."""
        self._read.add((record, field))
        value = self.state.get(record, {}).get(field) or self.initial(record, field)
        if isinstance(value, Known) and isinstance(value.value, JoinFailure):
            self.resolve(value.value, record)
        return value

    def inputs(self) -> list[tuple[Record, Field]]:
        """The fields that were loaded on entry and are read, and not only written back."""
        return [slot for slot in self._initial if slot in self._read]

    def resolve(self, mismatch: JoinFailure, *culprits: Symbol) -> NoReturn:
        """Start again in a way that avoids the mismatch, if there is one."""
        lists = [
            record
            for culprit in (*culprits, *mismatch.culprits)
            for record in leaves(culprit)
            if isinstance(record, Record) and record.cls is list and not record.pointer
        ]
        if mismatch.short_loop:
            self._speculation.unroll_if_new(mismatch.short_loop)
        self.make_real(lists)
        raise Unsupported(str(mismatch), mismatch.remedy)

    def make_real(self, lists: Sequence[Record]) -> None:
        """Go back to make these new lists in memory, unless that has been tried."""
        speculation, sites = self._speculation, {record.place for record in lists}
        if not self._made_real.isdisjoint(sites):  # a site made this one before it was corrected
            raise Restart
        if sites <= speculation.real_lists:
            return
        self._made_real |= sites - speculation.real_lists
        speculation.real_lists |= sites
        if self._is_exported:  # its graphs must agree
            speculation.count += 1
            raise Restart
        raise Rewind(min(self._births[record] for record in lists))

    def release(self, record: Record) -> Value:
        """Leave a list from outside in memory from now on, and give its pointer.

        If its contents have been relied on, the attempt goes on only to find other such lists.
        """
        speculation, pointer = self._speculation, record.pointer
        assert pointer
        if self._is_exported:
            speculation.learn(speculation.real_lists, id(record.example))
            raise Restart
        speculation.real_lists.add(id(record.example))
        speculation.count += record in self._lengths
        self._loader.examples[pointer] = [record.example]
        self._loader.sources[pointer] = record.place
        return self.released.setdefault(record, pointer)

    def note_merge(self, *sides: Symbol) -> None:
        """A released list may meet its own pointer. Only a new attempt would see them as one."""
        if self.released and any(it in self.released for side in sides for it in leaves(side)):
            self._speculation.count += 1

    def write(self, record: Record, field: Field, value: Symbol) -> None:
        if record.pointer:
            former = self._initial.get(slot := (record, field))
            if slot not in self.written and not (former and scalar_type(former)):
                load = functools.partial(self.load, record, field)
                self.drops.defer(slot, _example_of(record, field), load)
            self.drops.assign(slot, self.state.get(record, {}).get(field), value)
        if record.cls in DICTS and field in self.state.get(record, {}):
            self.read(record, field)  # a key that only some paths have added has no one position
        self.state = {**self.state, record: {**self.state.get(record, {}), field: value}}
        if record.pointer:
            self.written[record, field] = None
            if (record, field) in self._folded:
                self._speculation.learn(self._speculation.written, (id(record.example), field))

    def expect_write(self, record: Record, field: Field) -> None:
        """The field is likely to be loaded and then assigned. Knowing that saves an attempt."""
        if record.pointer and (record, field) not in self._initial and not self._is_exported:
            self._speculation.written.add((id(record.example), field))

    def pending(self) -> list[tuple[Record, Field]]:
        """The fields of objects from outside that have been assigned."""
        return [(it, field) for it, fields in self.state.items() if it.pointer for field in fields]

    def keep_writes_in_memory(self) -> None:
        """Start again if an assignment is pending, since a subroutine would not see it."""
        speculation, count = self._speculation, self._speculation.count
        for record, field in (pending := self.pending()):
            if isinstance(field, Item):
                speculation.learn(speculation.real_lists, id(record.example))
            else:
                speculation.learn(speculation.shared, (record.cls, field))
        if speculation.count > count:
            raise Restart
        if pending:
            reason = f"{describe(pending[0][0])} is changed round or in a recursive call"
            raise Unsupported(reason, Remedy.LOOP)

    def keep_order_of_additions(self, cls: type) -> None:
        """A store to memory may add an attribute, which must come after those that are pending."""
        for record, fields in self.state.items():
            for field in fields if record.pointer and record.cls is cls else ():
                if would_gain(record.example, field):
                    self._speculation.learn(self._speculation.shared, (cls, field))

    def initial(self, record: Record, field: Field) -> Symbol:
        """What the field held on entry."""
        if not record.pointer:
            return MISSING
        if (record, field) not in self._initial:
            with self._ir.at_entry():
                pointer, example = self.load(record, field), _example_of(record, field)
                trust = self._trust(record, field)
                symbol = self._loader.adopt(pointer, example, (record.place, field), trust)
            self._initial[record, field] = symbol
            has_number = any(isinstance(it, Known) and scalar_type(it) for it in leaves(symbol))
            if has_number or trust is Trust.ALWAYS or self._is_exported:
                self._folded.add((record, field))
        return self._initial[record, field]

    def unwritten(self, record: Record, field: Field) -> Symbol:
        """What to write back on a path that left the field alone, while another path wrote it."""
        self.expect_write(record, field)
        if not record.pointer or isinstance(field, Item) or not hasattr(record.cls, field):
            return self.initial(record, field)
        inherited = getattr(record.cls, field)
        if isinstance(inherited, types.MemberDescriptorType | types.GetSetDescriptorType):
            return self.initial(record, field)
        self._owns_dict(record)  # now, before the plan itself holds the dict
        with self._ir.at_entry():  # writing back the value of the class would shadow it
            own = self.load(record, "__dict__")
            found = self._ir.lookup(own, field)
            if field not in vars(record.example):
                return MISSING
            self._guard_distinct(found, self._ir.pointer(UNBOUND))
        return self.initial(record, field)

    def length(self, record: Record) -> int:
        """Of a list or tuple from outside."""
        if record not in self._lengths:
            self._speculation.count += record in self.released
            ir, length = self._ir, len(record.example)
            assert record.pointer
            with ir.at_entry():
                ir.guard(ir.equal(ir.emit(objects.LENGTH, [record.pointer], INT), length))
            self._lengths[record] = length
        return self._lengths[record]

    def keys(self, record: Record) -> list[Any]:
        """Of a dict, in order."""
        ir = self._ir
        if record.pointer and record not in self._keys:
            self._keys[record] = expected = tuple(record.example)
            with ir.at_entry():
                found = ir.call_builtin(tuple, record.pointer)
                found = ir.emit(objects.UNBOX, [found, ir.miss], Instance(tuple))
                ir.guard(ir.equal(ir.emit(objects.LENGTH, [found], INT), len(expected)))
                for position, key in enumerate(expected):  # one by one, to tell 1 from 1.0
                    item = ir.emit(objects.LOAD_ITEM, [found, position], DYNAMIC)
                    self._loader.expect_key(item, key)
        written = [field for field in self.state.get(record, {}) if isinstance(field, Item)]
        for field in written:
            self.read(record, field)  # refuses a key that only some paths have added
        return list(dict.fromkeys([*self._keys.get(record, ()), *(f.key for f in written)]))

    def expect_same(self, record: Record, *names: str) -> None:
        """Guard that these attributes are the very objects that the example has."""
        ir = self._ir
        with ir.at_entry():
            for name in names:
                ir.guard(ir.is_object(self.load(record, name), peek(record.example, name)))

    def tracks(self, record: Record, field: Field) -> bool:
        """Whether the field is in the state, and not in memory."""
        speculation = self._speculation
        is_shared = (record.cls, field) in speculation.shared
        return not (record.pointer and (is_shared or _key_of(field) in speculation.volatile))

    def note_method(self, record: Record, name: str) -> None:
        """The prologue has found that the object leaves this name to its class."""
        self._methods[record, name] = None

    def note_memory_access(self, cls: type, field: Field, is_write: bool) -> None:
        self.in_memory.add((cls, field))
        if is_write:
            self.stored_in_memory.add((cls, field))

    @property
    def memory_accesses(self) -> int:
        """The kinds of them so far."""
        return len(self.in_memory) + len(self.stored_in_memory)

    def note_list_write(self, write: Node) -> None:
        """`write` changes a list in memory, which must not be one that the prologue read."""
        target = write.inputs[0]
        if not (target.node and target.node.op is python.LIST):
            self._list_writes.append((write, self._ir.exit_target()))
        self._ir.note_write(target)

    def finish(self) -> None:
        """Guard that objects which were taken to be different really are."""
        self.drops.finish()
        assert self._ir.miss.node
        self._ir.miss.node.attrs["_defers_writes"] = bool(self.written)
        users: dict[tuple[type, Field], dict[Record, None]] = {}
        for record, field in [*self._initial, *self.written, *self._methods]:
            users.setdefault((record.cls, field), {})[record] = None
        written = {(record.cls, field) for record, field in self.written}
        for key in users.keys() & self.in_memory & (written | self.stored_in_memory):
            self._speculation.learn(self._speculation.shared, key)
        for record, field in self._methods.keys() & self.written.keys():
            self._speculation.learn(self._speculation.shared, (record.cls, field))
        self._separate_dicts(users)
        pairs = {
            tuple(sorted((record, other), key=list(self._loader.records.values()).index)): None
            for record, field in self.written
            for other in [*users[record.cls, field], *self._keys]
            if other is not record and other.cls is record.cls
        }
        with self._ir.at_entry():
            for a, b in pairs:
                self._guard_distinct(a.pointer, b.pointer)
        lists = [record for record in self._lengths if record.cls is list]
        for (write, deopt_state), record in itertools.product(self._list_writes, lists):
            self._guard_before(write, deopt_state, record)

    def _separate_dicts(self, users: Mapping[tuple[type, Field], Iterable[Record]]) -> None:
        """An attribute is also an entry of a `__dict__`, which another object may have too."""
        speculation, holders = self._speculation, Counter[Hashable]()
        for (_, field), records in users.items():
            holders.update(_key_of(field) for _ in records)
        holders.update(_key_of(field) for _, field in self.in_memory)
        written = {_key_of(field) for _, field in [*self.written, *self.stored_in_memory]}
        for (cls, field), records in users.items():
            is_contested = field in written and (holders[field] > 1 or self._keys)
            if is_contested and _has_dict(cls) and not all(map(self._owns_dict, records)):
                speculation.learn(speculation.shared, (cls, field))
        tracked = self._loader.records
        if any(record.cls in DICTS for record in tracked.values()):
            for cls in {cls for cls, field in self.in_memory if field in written}:
                known = (record.example for record in tracked.values() if record.cls is cls)
                for example in (*known, *self._loader.instances_of(cls)) if _has_dict(cls) else ():
                    if (key := id(peek(example, "__dict__"))) in tracked:
                        speculation.learn(speculation.real_lists, key)

    def _owns_dict(self, record: Record) -> bool:
        """Whether nothing else refers to its `__dict__`, with a guard if so."""
        if record not in self._sole_owners:
            self._sole_owners[record] = is_sole = owns_dict(record.example)
            if is_sole and record.pointer and not self._is_exported:
                with self._ir.at_entry():
                    self._ir.guard(self._ir.emit(objects.OWNS_DICT, [record.pointer], BOOL))
        return self._sole_owners[record]

    def _guard_before(self, write: Node, deopt_state: Value, record: Record) -> None:
        block = write.parent
        if not block or write not in block.nodes:  # it was rolled back
            return
        position = block.nodes.index(write)
        block.nodes, rest = block.nodes[:position], block.nodes[position:]
        self._ir.deopt_state = deopt_state
        with self._ir.inside(block):
            self._guard_distinct(write.inputs[0], record.pointer)
        block.nodes += rest

    def _guard_distinct(self, a: Value | None, b: Value | None) -> None:
        assert a and b
        self._ir.guard(self._ir.negate(self._ir.emit(objects.SAME, [a, b], BOOL)))

    def load(self, record: Record, field: Field) -> Value:
        ir, pointer = self._ir, record.pointer
        assert pointer
        if isinstance(field, str):
            return ir.load_attribute(pointer, field)
        if isinstance(record.example, dict):
            return ir.lookup(pointer, field.key)
        assert isinstance(field.key, int) and field.key < self.length(record)
        return ir.emit(objects.LOAD_ITEM, [pointer, field.key], DYNAMIC)

    def _trust(self, record: Record, field: Field) -> Trust:
        if (id(record.example), field) in self._speculation.written:
            return Trust.NEVER
        is_constant = field in constants_of(record.cls) or (record.cls, field) in self._frozen
        return Trust.ALWAYS if is_constant else Trust.UNTIL_IT_VARIES


class LoopVariables:
    """Values that a loop carries round. They live in the heap's state, where merges see them."""

    def __init__(self, heap: Heap, initial: Sequence[Symbol]) -> None:
        self._heap, self._fields = heap, [Item(i) for i in range(len(initial))]
        self._record = heap.new(LoopVariables, None, dict(zip(self._fields, initial, strict=True)))

    def get(self) -> list[Symbol]:
        return [self._heap.read(self._record, field) for field in self._fields]

    def set(self, *values: Symbol) -> None:
        for field, value in zip(self._fields, values, strict=True):
            self._heap.write(self._record, field, value)

    def finish(self) -> list[Symbol]:
        values = self.get()
        self.discard()
        return values

    def discard(self) -> None:
        self._heap.forget(self._record)
