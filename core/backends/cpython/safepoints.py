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
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from recursive.annotations.types import Scalar
from recursive.core.analysis import heap_effects, queries
from recursive.core.backends.cpython import assumptions, error_state, tables
from recursive.core.backends.cpython.calling import Link, SharedWord
from recursive.core.backends.cpython.comparisons import are_interchangeable
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import BOOL, I64, Pointer, Reg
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
from recursive.core.backends.llvm.values import flag
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import control, objects, python
from recursive.core.support.deopt_recipes import FlatRecipe, RecipeStep, flatten

if TYPE_CHECKING:
    from recursive.core.backends.cpython.frame import PlanFrame

_READERS: dict[object, Callable[..., Any]] = {getattr: getattr, issubclass: issubclass, tuple: len}
"""For a builtin that a prologue calls, the one whose result shows a change."""


class _SafepointSlot(enum.IntEnum):
    WRITTEN, WRITTEN_SEEN, LOADS_SEEN = range(3)
    """What a write-back made, and what was read before Python ran: from that, and the prologue."""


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
        self._owners: dict[Value, RecipeStep] = {}
        reads = [*filter(None, map(self._read_again, prologue))]
        self._loads = flatten([*self._owners.values()], reads) if reads else None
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

    def _read_again(self, node: Node) -> RecipeStep | None:
        reader: Callable[..., Any] | None = None
        if heap_effects.places_read(node):
            reader = len if node.op is objects.LENGTH else operator.getitem
            reader = object.__getattribute__ if "name" in node.attrs else reader
        elif node.op is objects.CALL_BUILTIN:
            reader = _READERS.get(node.attrs["function"])
        if reader is None:
            return None
        name = [RecipeStep(constant=node.attrs["name"])] if "name" in node.attrs else []
        return RecipeStep(reader, (*map(self._operand, node.inputs), *name))

    def _operand(self, value: Value) -> RecipeStep:
        if value.node and value.node.op is control.CONSTANT:
            return RecipeStep(constant=value.node.attrs["value"])
        assert not isinstance(value.type, Scalar), "a prologue's indices are constants"
        return self._owners.setdefault(value, RecipeStep())

    def after(self, node: Node) -> None:
        """At the end of the prologue, note the objects that it has read from."""
        if node is self._last:
            for position, owner in enumerate(self._owners):
                (self._table + position).store_pointer(self._frame.pointer(owner))

    def note_loads(self) -> None:
        """Other threads are about to run."""
        if self._loads:
            rt, slot = self._rt, self._slots + _SafepointSlot.LOADS_SEEN
            seen = _follow_once(rt, slot, *self._load_arguments(), flag(rt, True))
            self._frame.fail_if(seen.is_null)

    def _load_arguments(self) -> tuple[Pointer, Pointer, Reg]:
        return self._rt.object(self._loads), self._table, self._rt.index(len(self._owners))

    def write_back(self, deopt_state: Node, boxes: Pointer) -> Pointer:
        """What the write-back of a side exit makes, or has made. Null if there is an error."""
        write_back, rt = deopt_state.attrs["_write_back"], self._rt
        slot = self._slots + _SafepointSlot.WRITTEN
        stores, count = rt.object(write_back.stores), rt.index(write_back.count)
        return _follow_once(rt, slot, stores, boxes, count, flag(rt, False))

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

    def check(self, deopt_state: Value) -> None:
        """Exit if Python has changed what the plan relies on."""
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
            frame.exit_if(~_reads_alike(rt, seen, *self._load_arguments()), deopt_state)


@helper(BOOL)
def pause(rt: Runtime, error_slot: Pointer) -> Reg:
    """Let other threads and signal handlers run. If one raises, say so and keep the exception."""
    rt.run("PyEval_RestoreThread", rt.call("PyEval_SaveThread"))
    rt.give_if(rt.number("PyErr_CheckSignals").eq(0), False, likely=True)
    catch(rt, error_slot)
    return flag(rt, True)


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
    rt: Runtime, slot: Pointer, recipe: Pointer, inputs: Pointer, count: Reg, is_lenient: Reg
) -> Pointer:
    """What `slot` holds, after `_follow` has filled it if it was empty."""
    with rt.when(slot.load_pointer().is_null):
        slot.store_pointer(_follow(rt, recipe, inputs, count, is_lenient))
    return slot.load_pointer()


@helper(BOOL)
def _publish(
    rt: Runtime, slots: Pointer, stores: Pointer, reads: Pointer, boxes: Pointer, count: Reg
) -> Reg:
    """Takes over the references in `boxes`. False if there is an error."""
    put(rt, slots + _SafepointSlot.LOADS_SEEN, rt.null())
    written = _follow_once(
        rt, slots + _SafepointSlot.WRITTEN, stores, boxes, count, flag(rt, False)
    )
    clear(rt, boxes, count)
    rt.give_if(written.is_null, False)
    seen = _follow(rt, reads, *_items(written), flag(rt, True))
    return ~keep(rt, slots + _SafepointSlot.WRITTEN_SEEN, seen).is_null


@helper(BOOL)
def _is_as_written(rt: Runtime, slots: Pointer, reads: Pointer) -> Reg:
    written = (slots + _SafepointSlot.WRITTEN).load_pointer()
    seen = (slots + _SafepointSlot.WRITTEN_SEEN).load_pointer()
    return _reads_alike(rt, seen, reads, *_items(written))


@helper(BOOL)
def _reads_alike(rt: Runtime, seen: Pointer, recipe: Pointer, inputs: Pointer, count: Reg) -> Reg:
    now = _follow(rt, recipe, inputs, count, flag(rt, True))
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
