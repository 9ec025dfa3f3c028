"""The state of a plan or a subroutine while its nodes are lowered, and the ways out of it.

Each value that owns an object has a slot in one zeroed table. Defining the value releases what the
slot held before, and every way out clears the whole table, so no path has references of its own to
count. All other values borrow from a definition that dominates them. A slot is also emptied at the
last use of its value, unless that is a small array which its loop will use again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from recursive.annotations.types import DYNAMIC, INT, Array, Singleton
from recursive.core.analysis import costs, queries
from recursive.core.analysis.aliases import viewed_array
from recursive.core.backends.cpython import arena, boxing, free_list
from recursive.core.backends.cpython.calling import Link, SharedWord
from recursive.core.backends.cpython.free_list import FreeList
from recursive.core.backends.cpython.safepoints import Safepoints
from recursive.core.backends.llvm import abi, ir, ndarrays
from recursive.core.backends.llvm.contexts import FunctionContext, LoweringTable
from recursive.core.backends.llvm.emit import (
    I32,
    I64,
    POINTER,
    U8,
    Index,
    Local,
    Pointer,
    Reg,
    is_known,
)
from recursive.core.backends.llvm.quick_calls import QuickCalls
from recursive.core.backends.llvm.runtime import Runtime, clear, helper, keep, put
from recursive.core.backends.llvm.values import (
    ArrayValue,
    Held,
    Junction,
    element_count,
    flag,
    known_shape,
    known_strides,
)
from recursive.core.base.trials import MAX_LOSS
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import checks, subroutines
from recursive.core.passes.memory import (
    MAX_STACK_IN_SUBROUTINE,
    MAX_STACK_TOTAL,
    may_be_large,
    plan_memory,
)

SAFEPOINT_INTERVAL = 1 << 25
"""Work between pauses, in units of about one instruction."""
_MOST_BOXED_IN_LINE = 8
_MOST_SPILLED_AT_EXITS = 2_000
"""Live values in all deopt states. Past this, a store on the usual path is the lesser cost."""

Rules = LoweringTable["PlanFrame", Held | list[Held]]
"""A rule emits a node, and gives the value of its result, or a list if there may be several."""


class PlanFrame(FunctionContext):
    def __init__(
        self,
        rt: Runtime,
        graph: Graph,
        plan: PlanFrame | None = None,
        counters: Callable[[Runtime], list[Pointer]] | None = None,
        quick: QuickCalls | None = None,
    ) -> None:
        """A subroutine has the frame of its `plan`. The time saved is added to the `counters`."""
        super().__init__(rt, graph)
        self.rt, self.graph, self.plan, self.quick = rt, graph, plan, quick
        self.memory = plan_memory(graph, MAX_STACK_IN_SUBROUTINE if plan else MAX_STACK_TOTAL)
        self.countdown = Local(self.code.index(SAFEPOINT_INTERVAL))
        self._counters: Callable[[Runtime], list[Pointer]] | None
        self._counters = plan._counters if plan else counters
        self.saved = Local(self.code.index(0)) if self._counters else None

        self._slots = Pointer(self.code, self.code.reserve(POINTER), I64)
        self.slot_count = 0
        self._slot_numbers: dict[Value, list[int]] = {}
        self._made_in_loops: set[Value] = set()
        self._temporaries: list[int] = []
        self._prologue = self.code.builder.block
        self._start = self.code.function.append_basic_block()
        self.code.builder.position_at_end(self._start)

        calls = [n for n in graph.body.walk() if n.op is checks.DEOPT_STATE]
        self._exit_arguments = self.code.stack(I64, max([len(n.inputs) for n in calls] or [0]) + 3)
        is_crowded = sum(len(node.inputs) for node in calls) > _MOST_SPILLED_AT_EXITS
        self._spills = boxing.Spills(rt, self._start, is_crowded)
        self.error_slot = self.new_slot()
        """Holds what a signal handler raised, or the side exit of a subroutine."""
        self.link: Link | None = None
        if plan:
            self.link = Link.of_subroutine(self.code)
            self.countdown.set(self.link.word(SharedWord.COUNTDOWN).load())
            self.safepoints: Safepoints = plan.safepoints.inside(self, self.link)
        else:
            self.safepoints = Safepoints(self, graph)
            if any(node.op is subroutines.CALL for node in graph.body.walk()):
                self.link = self.safepoints.link()
        self._arena_slot = self.new_slot(count=1 if self.memory.arena.offsets else 0)
        self._free_list: FreeList | None = None
        self._exits: dict[Value | None, ir.Block] = {}
        self.returning = Junction(self.code, [DYNAMIC])
        """Takes a new reference, or null with an error set."""
        self.missing = Junction(self.code, [])
        self._resuming = Junction(self.code, [DYNAMIC, INT])

    def constant(self, value: object) -> Pointer:
        return self.rt.object(value)

    def pointer(self, value: Value) -> Pointer:
        if isinstance(value.type, Singleton):
            return self.rt.object(value.type.value)
        held = self.held[value]
        assert isinstance(held, Pointer), f"{value} is not an object"
        return held

    def box(self, value: Value, held: Held = None) -> Pointer:
        """A new reference, or null with an error set. `held` is a copy to box in its place."""
        held = held or self.held[value]
        if isinstance(held, ArrayValue) and held.is_whole is not True:
            held = replace(held, strides=tuple(boxing.numpy_strides(self, value)))
        return boxing.box(self.rt, value.type, held)

    def box_all(self, values: Sequence[Value], words: Pointer, held: Mapping[Value, Held]) -> None:
        """Store what `box` gives for each. One that comes twice is one object, unless a number."""
        rest: Iterable[int] = range(len(values))
        if len(values) > _MOST_BOXED_IN_LINE:
            rest = self._spills.box([(value.type, held[value]) for value in values], words)
        boxes: dict[Value, Pointer] = {}
        for position in rest:
            former = boxes.get(value := values[position])
            boxes[value] = self.rt.retain(former) if former else self.box(value, held[value])
            (words + position).store_pointer(boxes[value])

    def define(self, value: Value, held: Held) -> None:
        self.held[value] = held
        if not isinstance(held, ArrayValue) or held.is_whole is True:
            return
        if value in self.memory.boxed_at_once:
            self.held[value] = replace(held, owner=self.own(self.box(value), value), is_whole=True)
        elif value in self.memory.boxed:
            self.held[value] = replace(held, box_slot=(slot := self.new_slot(value)))
            if self.loop_depth:
                put(self.rt, slot, self.code.null())

    def new_slot(self, value: Value | None = None, count: int = 1) -> Pointer:
        """The first of `count` slots. It is emptied when `value` is released."""
        if value:
            self._slot_numbers.setdefault(value, []).append(self.slot_count)
            self._made_in_loops.update([value] if self.loop_depth else ())
        return self.slot(self.reserve_slots(count))

    def reserve_slots(self, count: int) -> int:
        self.slot_count += count
        return self.slot_count - count

    def slot(self, number: Index) -> Pointer:
        return self._slots + number

    def own(self, reference: Pointer, value: Value | None = None) -> Pointer:
        """Keep a new reference, or fail if it is null."""
        put(self.rt, self.new_slot(value), reference)
        self.fail_if(reference.is_null)
        return reference

    def release(self, values: Iterable[Value]) -> None:
        for value in values:
            held = self.held.get(value)
            for slot in map(self.slot, self._slot_numbers.get(value, ())):
                if isinstance(held, ArrayValue) and value in self._made_in_loops:
                    self.free_list.offer(slot, queries.array_type(value), held)
                else:
                    put(self.rt, slot, self.code.null())

    @property
    def free_list(self) -> FreeList:
        """That of the outermost loop, which goes with its other slots."""
        if self._free_list is None:
            # The address is worked out in the entry block, which dominates all its uses.
            with self.code.builder.goto_block(self._prologue):
                slots = self.new_slot(count=free_list.COUNT)
            self._free_list = FreeList(self.rt, slots, self.code.stack(I64, free_list.COUNT))
        return self._free_list

    def release_temporaries(self) -> None:
        while self._temporaries:
            keep(self.rt, self.slot(self._temporaries.pop()), self.code.null())

    def arrive(self, junction: Junction, receivers: Sequence[Value]) -> None:
        """Go on from `junction`, whose jumps have each counted a reference for its owners."""
        arrived = junction.enter()
        for position, owner in junction.owners(arrived).items():
            put(self.rt, self.new_slot(receivers[position]), owner)
        self.define_all(receivers, arrived)

    def release_all(self, numbers: range) -> None:
        """Empty these slots, at the end of a construct that is in no loop."""
        self._free_list = None
        if numbers:
            clear(self.rt, self._slots + numbers.start, self.code.index(len(numbers)))

    def allocate(self, value: Value, shape: tuple[Index, ...]) -> ArrayValue:
        type, code = queries.array_type(value), self.code
        if value in self.memory.overwrites:
            return self.array(self.memory.overwrites[value])
        if value in self.memory.unowned:
            shape = known_shape(type, shape)  # the type may know more than the operands do
            count = element_count(shape)
            assert isinstance(count, int)
            is_small = value in self.memory.on_stack
            data = code.stack(type.dtype, count) if is_small else self._in_arena(value)
            return ArrayValue(data, shape, known_strides(type, shape), code.null(), False)
        if not self.loop_depth:
            return self._on_heap(type, shape, ndarrays.allocate, self.new_slot(value))
        self.charge(100)
        slots = self.new_slot(value, 2)
        if may_be_large(type):
            self.free_list.take(slots, type, shape)
        return self._on_heap(type, shape, ndarrays.recycle, slots)

    def allocate_zeros(self, value: Value, shape: tuple[Index, ...]) -> ArrayValue:
        """Allocate a cleared array on the heap."""
        type, code, in_loop = queries.array_type(value), self.code, self.loop_depth > 0
        slots = self.new_slot(value, 1 + in_loop)
        self.charge(100 + element_count(shape))
        with code.builder.if_else(free_list.is_large(code, type, shape).ir) as (large, small):
            with large:
                if in_loop:
                    self.free_list.trim()
                self._on_heap(type, shape, ndarrays.allocate_zeros, slots)
            with small:
                make = ndarrays.recycle if in_loop else ndarrays.allocate
                self._on_heap(type, shape, make, slots).data.clear(element_count(shape))
        return ndarrays.whole_array(type, slots.load_pointer(), shape)

    def _in_arena(self, value: Value) -> Pointer:
        start = arena.claim(self.rt, self._arena_slot, self.code.index(self.memory.arena.size))
        self.fail_if(start.is_null)
        return (start + self.memory.arena.offsets[value]).view(queries.array_type(value).dtype)

    def _on_heap(
        self, type: Array, shape: tuple[Index, ...], make: Callable[..., Pointer], slot: Pointer
    ) -> ArrayValue:
        array = make(self.rt, type.without_sizes(), slot, *map(self.rt.index, shape))
        self.fail_if(array.is_null)
        return ndarrays.whole_array(type, array, shape)

    def temporary(self, size: Index) -> Pointer:
        self._temporaries.append(self.slot_count)
        buffer = self.rt.call("PyBytes_FromStringAndSize", self.code.null(), self.code.index(size))
        return self.own(buffer) + abi.PyObject.BYTES

    def snapshot(self, data: Pointer, start: Pointer, stop: Pointer) -> Pointer:
        copy = self.temporary(length := stop.address - start.address)
        self.rt.call("memcpy", copy, start, length)
        return copy + (data.address - start.address)

    @contextmanager
    def parallel_for(
        self, count: Index, *, scratch_bytes: Index = 0, cost: Index
    ) -> Iterator[tuple[Reg, Pointer]]:
        """A large loop releases the GIL, unless other threads could miss a pending assignment."""
        from recursive.core.backends.llvm import pool  # late: most plans use no threads

        rt, task = self.rt, pool.new_task(self.rt)
        rt.module.late_imports[pool.RUN] = pool.start_compiling()
        with rt.writing(task):
            rt.is_hot = True
            yield Reg(rt, task.args[1], I64), Pointer(rt, task.args[2])
            rt.give()
        context = pool.capture(rt, task)
        is_large, thread = rt.index(cost) >= costs.WORTH_THREADS, Local(rt.null())
        if releases := not self.safepoints.defers_writes:
            with rt.when(is_large):
                self.safepoints.note_loads()
                thread.set(rt.call("PyEval_SaveThread"))
        sizes = rt.index(count), rt.index(scratch_bytes), is_large.cast(I64)
        status = rt.number(pool.RUN, rt.address_of(task), context, *sizes)
        if releases:
            with rt.when(is_large):
                rt.run("PyEval_RestoreThread", thread.get())
        self.fail_for_memory_if(status < 0)

    def charge(self, work: Index) -> None:
        """Bring the next pause of `safepoint` nearer."""
        if self.loop_depth or self.link:
            self.countdown.set(self.countdown.get() - work)

    def credit(self, nanoseconds: Index) -> None:
        if self.saved and not is_known(nanoseconds, 0):
            self.saved.set(self.saved.get() + nanoseconds)

    def has_lost(self) -> Reg:
        """Whether all its calls so far, and this one, have taken longer than Python would have."""
        if not (self._counters and self.saved):
            return flag(self.rt, False)
        return self._counters(self.rt)[0].load() + self.saved.get() < -MAX_LOSS // 2

    def _report_work(self) -> None:
        if self.quick:
            self.quick.count_work(SAFEPOINT_INTERVAL - self.countdown.get())
        if self._counters and self.saved:
            for counter in self._counters(self.rt):
                counter.store(counter.load() + self.saved.get())

    def fail_if(self, condition: Reg) -> None:
        """Return null, with the error that is already set."""
        self._branch_off(condition, self._exit_block(None))

    def truth_of(self, answer: Reg) -> Reg:
        """Of a test that gives -1 when it has set an error."""
        self.fail_if(answer < 0)
        return answer > 0

    def fail_for_memory_if(self, condition: Reg) -> None:
        with self.rt.when(condition, likely=False):
            self.rt.call("PyErr_NoMemory")
        self.fail_if(condition)

    def exit_if(self, condition: Reg, deopt_state: Value) -> None:
        self._branch_off(condition, self._exit_block(deopt_state))

    def exit(self, deopt_state: Value) -> None:
        self.code.builder.branch(self._exit_block(deopt_state))

    def _branch_off(self, condition: Reg, cold: ir.Block) -> None:
        builder, onward = self.code.builder, self.code.function.append_basic_block()
        builder.cbranch(condition.ir, cold, onward, weights=(1, 1 << 20))
        builder.position_at_end(onward)

    def _exit_block(self, deopt_state: Value | None) -> ir.Block:
        """Written when it is first needed. With no deopt state, it returns null."""
        if deopt_state not in self._exits:
            block = self._exits[deopt_state] = self.code.function.append_basic_block()
            with self.code.builder.goto_block(block), self.code.cold():
                if not (node := deopt_state and deopt_state.node):
                    self.returning.jump([self.code.null()])
                elif node.op is checks.MISS:
                    self.missing.jump([])
                else:
                    self._hand_over(node)
        return self._exits[deopt_state]

    def _hand_over(self, deopt_state: Node) -> None:
        copies: dict[Value, ArrayValue] = {}
        live = {
            value: self._off_stack(value, copies) for value in dict.fromkeys(deopt_state.inputs)
        }
        resume, writes_back = deopt_state.attrs["_resume"], deopt_state.attrs.get("_write_back")
        first = 3 if writes_back else 2
        self.box_all(deopt_state.inputs, self._exit_arguments + first, live)
        if writes_back:  # here, as Python code could let others in first
            written = self.safepoints.write_back(deopt_state, self._exit_arguments + first)
            (self._exit_arguments + 2).store_pointer(self.rt.retain(written))
            resume = resume.after_write_back
        count = self.code.index(first + len(deopt_state.inputs))
        self._resuming.jump([self.rt.object(resume), count])

    def _off_stack(self, value: Value, copies: dict[Value, ArrayValue]) -> Held:
        """`value`, with its memory on the heap. Views of one array stay views of one copy."""
        if (root := viewed_array(value)) not in self.memory.unowned:
            return self.held[value]
        type, original, view = queries.array_type(root), self.array(root), self.array(value)
        if root not in copies:
            copies[root] = self._on_heap(type, original.shape, ndarrays.allocate, self.new_slot())
            size = element_count(original.shape) * type.dtype.itemsize
            self.rt.call("memcpy", copies[root].data, original.data, self.rt.index(size))
        copy = copies[root]
        if queries.before_widening(value) is root:
            return copy
        data = copy.data.view(U8) + (view.data.address - original.data.address)
        return replace(view, data=data.view(view.data.dtype), owner=copy.owner)

    def finish(self, miss: Callable[[], Pointer], on_exit: Callable[[], Pointer]) -> None:
        """Write the ways out.

        `miss` emits the call that takes over when an entry guard fails. `on_exit` loads what a side
        exit calls, with the deopt state's `resume`, any error, and the live values.
        """
        rt, code, count = self.rt, self.code, self.code.index(self.slot_count)
        if self.returning.is_reached:
            (result,) = self.returning.enter()
            assert isinstance(result, Pointer)
            self._report_work()
            if self.slot_count > 1:  # the first holds an error only on the way to a side exit
                clear(rt, self._slots, count)
            rt.give(result)
        if self.missing.is_reached:
            self.missing.enter()
            clear(rt, self._slots, count)
            rt.give(miss())
        if self._resuming.is_reached:
            resume, length = self._resuming.enter()
            assert isinstance(resume, Pointer) and isinstance(length, Reg)
            self._report_work()
            error = self.error_slot.load_pointer()
            error = error.is_null.choose(rt.object(None), error)
            with rt.cold():
                self._exit_arguments.store_pointer(rt.retain(resume))
                (self._exit_arguments + 1).store_pointer(rt.retain(error))
            clear(rt, self._slots, count)
            rt.give(_call_and_release(rt, on_exit(), self._exit_arguments, length))

        # Only now is the size of the table known.
        self._slots.ir.count = self.slot_count
        code.builder.position_at_end(self._prologue)
        rt.call("memset", self._slots, code.constant(0, I32), count * 8)
        code.builder.branch(self._start)


@helper(Pointer)
def _call_and_release(rt: Runtime, callee: Pointer, arguments: Pointer, count: Reg) -> Pointer:
    """Call with the arguments and release them. One that could not be boxed is null."""
    with rt.range(0, count) as i, rt.when((arguments + i).load_pointer().is_null):
        clear(rt, arguments, count)
        rt.give(rt.null())
    result = rt.vectorcall(callee, arguments, count)
    clear(rt, arguments, count)
    return result
