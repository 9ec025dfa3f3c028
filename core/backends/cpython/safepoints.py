"""The places where Python code may run in the middle of a plan: pauses, and calls into Python.

A plan reads attributes in its prologue and keeps them in registers. So at a safepoint it first
makes its pending assignments, and afterwards reads everything again. If anything is not as it was,
it takes a side exit, which does not assign again.

Work for threads is no safepoint, having no deopt state. It lets go of the GIL only if the plan
never has an assignment pending, and what other threads change meanwhile shows at the next
safepoint.
"""

from __future__ import annotations

import copy
import enum
import operator
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeGuard

from recursive.core.analysis import heap_effects, queries
from recursive.core.backends.cpython import assumptions, error_state, fields, tables
from recursive.core.backends.cpython.calling import Link, SharedWord
from recursive.core.backends.cpython.comparisons import are_interchangeable, checksum, is_method
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import BOOL, I64, Local, Pointer, Reg
from recursive.core.backends.llvm.linker import Scratch
from recursive.core.backends.llvm.runtime import (
    Runtime,
    catch,
    clear,
    helper,
    keep,
    length_of,
    list_item,
    put,
    tuple_item,
)
from recursive.core.backends.llvm.values import OWNER, ArrayValue, Held, UnionValue, flag
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import objects, python
from recursive.core.support.deopt_recipes import FlatRecipe
from recursive.core.support.locking import offer_gil

if TYPE_CHECKING:
    from recursive.core.backends.cpython.frame import PlanFrame


_BUILTINS = (getattr, issubclass, operator.contains, tuple)
"""Those that a prologue calls, and whose results may change."""
_MOST_ARGUMENTS = 3
_READ_COST = 15
"""In nanoseconds, of noting one read or object and checking it."""


class _SafepointSlot(enum.IntEnum):
    WRITTEN, WRITTEN_SEEN, LOADS_SEEN = range(3)
    """What a write-back made, and what was read before Python ran: from that, and the prologue."""


class _ReadKind(enum.IntEnum):
    ATTRIBUTE, METHOD, CALL = range(3)


class _ReadItem(enum.IntEnum):
    """The items of one entry in the table of a prologue's reads."""

    WORDS, FUNCTION, CONSTANTS, LABEL = range(4)


class _ReadWord(enum.IntEnum):
    """The layout of such an entry's `WORDS`."""

    OWNER, KIND = fields.MEMORY_WORDS, fields.MEMORY_WORDS + 1
    """Those before are the memory of `fields.load`."""


class Safepoints:
    def __init__(self, frame: PlanFrame, graph: Graph) -> None:
        self._frame, self._rt = frame, frame.rt
        self._slots = frame.new_slot(count=len(_SafepointSlot))
        self.defers_writes: bool = graph.body.nodes[0].attrs.get("_defers_writes", False)
        checked = (n.attrs["_assumptions"] for n in graph.body.nodes if "_assumptions" in n.attrs)
        self.assumptions = next(map(tables.table_of, checked), None)
        """The table that the prologue checks."""
        has_any = any(map(queries.safepoint_of, queries.all_nodes(graph)))
        prologue = queries.prologue(graph) if has_any else []
        self._last = prologue[-1] if prologue else None
        self._owners: dict[Value, int] = {}
        self._loads = _table_of_reads(prologue, self._owners)
        if any("_changed" in node.attrs for node in queries.all_nodes(graph)):
            for node in prologue:
                if node.op is objects.UNBOX and queries.holds_array(node.result.type):
                    self._owners.setdefault(node.inputs[0], len(self._owners))
        self._table = frame.code.stack(I64, max(len(self._owners), 1))

    def link(self) -> Link:
        return Link.of_plan(self._rt, self._slots, self._table)

    def inside(self, frame: PlanFrame, link: Link) -> Safepoints:
        """The same checks, for a subroutine of the plan."""
        inner = copy.copy(self)
        inner._frame, inner._rt = frame, frame.rt
        inner._slots = link.word(SharedWord.SAFEPOINT_SLOTS).load_pointer(I64)
        inner._table = link.word(SharedWord.SAFEPOINT_OWNERS).load_pointer(I64)
        return inner

    def after(self, node: Node) -> None:
        """At the end of the prologue, note the objects that it has read from."""
        if node is self._last:
            for position, owner in enumerate(self._owners):
                (self._table + position).store_pointer(self._frame.pointer(owner))

    def note_loads(self) -> None:
        """Other threads are about to run."""
        if self._loads:
            seen, loads = self._slots + _SafepointSlot.LOADS_SEEN, self._rt.object(self._loads)
            self._frame.fail_if(_note(self._rt, seen, loads, self._table).is_null)

    def write_back(self, deopt_state: Node, boxes: Pointer) -> Pointer:
        """What the write-back of a side exit makes, or has made. Null if there is an error."""
        write_back, rt = deopt_state.attrs["_write_back"], self._rt
        slot = self._slots + _SafepointSlot.WRITTEN
        stores, count = rt.object(write_back.stores), rt.index(write_back.count)
        return _follow_once(rt, slot, stores, boxes, count)

    @contextmanager
    def around(self, deopt_state: Value) -> Iterator[None]:
        """The body emits what may run Python, then `check`, then any further checks."""
        assert deopt_state.node
        frame, rt, write_back = self._frame, self._rt, deopt_state.node.attrs.get("_write_back")
        if write_back:
            values = queries.written_back(deopt_state.node)
            frame.box_all(values, boxes := rt.stack(I64, len(values)), frame.held)
            recipes = rt.object(write_back.stores), rt.object(write_back.reads)
            frame.fail_if(~_publish(rt, self._slots, *recipes, boxes, rt.index(len(values))))
        self.note_loads()
        yield
        if write_back:
            clear(rt, self._slots, rt.index(int(_SafepointSlot.LOADS_SEEN)))

    @contextmanager
    def around_call(self, call: Node, deopt_state: Value) -> Iterator[None]:
        """The user's code may also change the form of an array, or the class of an object."""
        if (changed := call.attrs.get("_changed")) is None:
            with self.around(deopt_state):
                yield
                self.check(deopt_state)
            return
        frame, rt = self._frame, self._rt
        if self.defers_writes:  # which have just been made
            put(rt, self._slots + _SafepointSlot.LOADS_SEEN, rt.null())
        self.note_loads()
        frame.credit(-_READ_COST * (len(self._loads) + len(self._owners)))
        add_up = self._checksum_of_objects(call, deopt_state)
        before = add_up()
        yield
        self.check(deopt_state, changed)
        frame.exit_if(add_up().ne(before), deopt_state)

    def _checksum_of_objects(self, call: Node, deopt_state: Value) -> Callable[[], Reg]:
        assert deopt_state.node
        rt, held = self._rt, self._frame.held
        live = [held[value] for value in deopt_state.node.inputs if value is not call.result]
        arrays = [it for it in live if isinstance(it, ArrayValue)]
        found = [
            *(it.owner for it in arrays),
            *(it.box_slot.load_pointer() for it in arrays if it.box_slot),
            *(it for it in live if isinstance(it, Pointer)),
            *(Pointer(rt, it.parts[OWNER]) for it in live if _may_hold_object(it)),
        ]
        tables = [(self._table, len(self._owners))]
        tables += [(rt.integers([it.address for it in found]), len(found))] if found else []
        return lambda: sum(
            (checksum(rt, table, rt.index(count)) for table, count in tables), rt.index(0)
        )

    def check(self, deopt_state: Value, changed: set[Any] | None = None) -> None:
        """Exit if Python has changed what the plan relies on. `changed` gets the names of that."""
        assert deopt_state.node
        frame, rt = self._frame, self._rt
        # These two first, as they may run Python themselves.
        frame.exit_if(~frame.truth_of(error_state.errors_may_pass(rt)), deopt_state)
        if self.assumptions:
            table = rt.object(self.assumptions)
            frame.exit_if(~frame.truth_of(assumptions.hold(rt, table)), deopt_state)
        if write_back := deopt_state.node.attrs.get("_write_back"):
            is_intact = _is_as_written(rt, self._slots, rt.object(write_back.reads))
            frame.exit_if(~is_intact, deopt_state)
        if self._loads:
            seen = (self._slots + _SafepointSlot.LOADS_SEEN).load_pointer()
            labels = rt.null() if changed is None else rt.object(changed)
            is_intact = _is_as_noted(rt, seen, rt.object(self._loads), self._table, labels)
            frame.exit_if(~is_intact, deopt_state)


def _may_hold_object(held: Held) -> TypeGuard[UnionValue]:
    return isinstance(held, UnionValue) and OWNER in held.parts


@helper(BOOL)
def pause(rt: Runtime, error_slot: Pointer) -> Reg:
    """Let other threads and signal handlers run. If one raises, say so and keep the exception."""
    rt.give_if(~error_slot.load_pointer().is_null, True)  # while the call was changing tiers
    with rt.when(rt.number("PyErr_CheckSignals").eq(0), likely=True):
        rt.release(result := rt.call("PyObject_CallNoArgs", rt.object(offer_gil)))
        rt.give_if(~result.is_null, False, likely=True)
    catch(rt, error_slot)
    return flag(rt, True)


# The reads of a prologue are a table, so that a safepoint's code is the same in any plan.


def _table_of_reads(prologue: Sequence[Node], owners: dict[Value, int]) -> tuple[object, ...]:
    """Adds to `owners` what is read from, each with its position."""
    table = []
    for node in prologue:
        if found := _read_of(node):
            kind, function, constants = found
            owner = owners.setdefault(node.inputs[0], len(owners))
            words = Scratch(*[0] * fields.MEMORY_WORDS, owner, kind)
            table.append((words, function, constants, _label(node)))
    return tuple(table)


def _read_of(node: Node) -> tuple[_ReadKind, Callable[..., Any] | None, tuple[object, ...]] | None:
    if node.op is objects.CALL_BUILTIN and node.attrs["function"] in _BUILTINS:
        function = node.attrs["function"]
    elif not heap_effects.places_read(node):
        return None
    elif "name" in node.attrs:
        kind = _ReadKind.METHOD if node.op is objects.HAS_METHOD else _ReadKind.ATTRIBUTE
        return kind, node.attrs.get("function"), (sys.intern(node.attrs["name"]),)
    else:
        function = len if node.op is objects.LENGTH else operator.getitem
    return _ReadKind.CALL, function, tuple(map(queries.constant_of, node.inputs[1:]))


def _label(node: Node) -> Hashable:
    """The attribute or the key that would have to stay in memory for this read to be needless."""
    while "name" not in node.attrs and node.op is not objects.LOOKUP:
        if not (node.inputs and node.inputs[0].node):
            return list
        node = node.inputs[0].node
    return node.attrs.get("name") or queries.constant_of(node.inputs[1])


@helper(Pointer)
def _read(rt: Runtime, slot: Pointer, read: Pointer, owners: Pointer) -> Pointer:
    """Borrowed from `slot`, or a constant. It is `UNBOUND` if the read fails."""
    memory, function, constants = (tuple_item(read, field) for field in [*_ReadItem][:3])
    words = memory.pointer_at(abi.NdArray.DATA, I64)
    owner = (owners.view(I64) + (words + _ReadWord.OWNER).load()).load_pointer()
    kind = (words + _ReadWord.KIND).load()
    with rt.when(kind.eq(int(_ReadKind.ATTRIBUTE)), likely=True):
        rt.give(fields.load(rt, slot, owner, tuple_item(constants, 0), memory))
    with rt.when(kind.eq(int(_ReadKind.METHOD))):
        holds = is_method(rt, owner, tuple_item(constants, 0), function)
        rt.give(holds.choose(rt.object(True), rt.object(False)))
    (arguments := rt.stack(I64, _MOST_ARGUMENTS)).store_pointer(owner)
    with rt.range(0, length_of(constants)) as i:
        (arguments + (i + 1)).store_pointer(tuple_item(constants, i))
    found = rt.vectorcall(function, arguments, length_of(constants) + 1)
    rt.recover_if_null(found, python.UNBOUND)
    return keep(rt, slot, found)


@helper(Pointer)
def _note(rt: Runtime, seen: Pointer, table: Pointer, owners: Pointer) -> Pointer:
    """The list in the slot `seen`, filled with what is there now if the slot was empty."""
    with rt.when(seen.load_pointer().is_null):
        seen.store_pointer(made := rt.call("PyList_New", length_of(table)))
        with rt.when(made.is_null, likely=False):
            rt.give(made)
        (slot := rt.stack(I64, 1)).store_pointer(rt.null())
        with rt.range(0, length_of(table)) as i:
            found = rt.retain(_read(rt, slot, tuple_item(table, i), owners))
            (made.pointer_at(abi.PyObject.ITEMS, I64) + i).store_pointer(found)
        rt.release(slot.load_pointer())
    return seen.load_pointer()


@helper(BOOL)
def _is_as_noted(
    rt: Runtime, seen: Pointer, table: Pointer, owners: Pointer, labels: Pointer
) -> Reg:
    """Adds the label of each read that differs to the set `labels`, unless that is null."""
    (slot := rt.stack(I64, 1)).store_pointer(rt.null())
    is_same = Local(flag(rt, True))
    with rt.range(0, length_of(table)) as i:
        now = _read(rt, slot, read := tuple_item(table, i), owners)
        with (
            rt.when(~now.eq(before := list_item(seen, i)), likely=False),
            rt.when(~are_interchangeable(rt, now, before)),
        ):
            is_same.set(flag(rt, False))
            with rt.when(~labels.is_null):
                rt.number("PySet_Add", labels, tuple_item(read, _ReadItem.LABEL))
                rt.run("PyErr_Clear")
    rt.release(slot.load_pointer())
    return is_same.get()


@helper(Pointer)
def _follow(rt: Runtime, recipe: Pointer, inputs: Pointer, count: Reg, is_lenient: Reg) -> Pointer:
    """A new reference to the recipe's result, or null. If lenient, a failed call is `UNBOUND`."""
    constants, calls = (tuple_item(recipe, i) for i in range(len(FlatRecipe._fields)))
    made = rt.call("PySequence_List", constants)

    def give_up_if(condition: Reg) -> None:
        with rt.when(condition, likely=False):
            rt.release(made)
            rt.give(rt.null())

    give_up_if(made.is_null)
    with rt.range(0, count) as i:
        give_up_if((item := (inputs.view(I64) + i).load_pointer()).is_null)
        give_up_if(rt.number("PyList_Append", made, item) < 0)
    result = rt.stack(I64, 1)
    with rt.range(0, length_of(calls)) as i:
        function, picker = (tuple_item(tuple_item(calls, i), k) for k in range(2))
        give_up_if((picked := rt.call("PyObject_CallOneArg", picker, made)).is_null)
        result.store_pointer(arguments := rt.call("PySequence_Tuple", picked))
        rt.release(picked)
        give_up_if(arguments.is_null)
        with rt.when(~function.eq(rt.object(None))):
            keep(rt, result, rt.call("PyObject_Call", function, arguments, rt.null()))
        with rt.when(result.load_pointer().is_null, likely=False):
            give_up_if(~is_lenient)
            rt.run("PyErr_Clear")
            result.store_pointer(rt.retain(rt.object(python.UNBOUND)))
        status = rt.number("PyList_Append", made, result.load_pointer())
        rt.release(result.load_pointer())
        give_up_if(status < 0)
    last = rt.retain(list_item(made, length_of(made) - 1))
    rt.release(made)
    return last


@helper(Pointer)
def _follow_once(
    rt: Runtime, slot: Pointer, recipe: Pointer, inputs: Pointer, count: Reg
) -> Pointer:
    """What `slot` holds, after `_follow` has filled it if it was empty."""
    with rt.when(slot.load_pointer().is_null):
        slot.store_pointer(_follow(rt, recipe, inputs, count, flag(rt, False)))
    return slot.load_pointer()


@helper(BOOL)
def _publish(
    rt: Runtime, slots: Pointer, stores: Pointer, reads: Pointer, boxes: Pointer, count: Reg
) -> Reg:
    """Takes over the references in `boxes`. False if there is an error."""
    put(rt, slots + _SafepointSlot.LOADS_SEEN, rt.null())
    written = _follow_once(rt, slots + _SafepointSlot.WRITTEN, stores, boxes, count)
    clear(rt, boxes, count)
    rt.give_if(written.is_null, False)
    seen = _follow(rt, reads, *_items(written), flag(rt, True))
    return ~keep(rt, slots + _SafepointSlot.WRITTEN_SEEN, seen).is_null


@helper(BOOL)
def _is_as_written(rt: Runtime, slots: Pointer, reads: Pointer) -> Reg:
    written = (slots + _SafepointSlot.WRITTEN).load_pointer()
    seen = (slots + _SafepointSlot.WRITTEN_SEEN).load_pointer()
    now = _follow(rt, reads, *_items(written), flag(rt, True))
    rt.recover_if_null(now, False)
    with (
        rt.range(0, length_of(now)) as i,
        rt.when(~are_interchangeable(rt, tuple_item(now, i), tuple_item(seen, i)), likely=False),
    ):
        rt.release(now)
        rt.give(False)
    rt.release(now)
    return flag(rt, True)


def _items(sequence: Pointer) -> tuple[Pointer, Reg]:
    """Of a tuple: where they start, and how many there are."""
    return (sequence + abi.PyObject.ITEMS).view(I64), length_of(sequence)
