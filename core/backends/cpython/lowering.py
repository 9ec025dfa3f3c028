"""Lower a plan: the walk over its graph, with the references that it holds and its pauses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from llvmlite import ir

from recursive.core.analysis import queries
from recursive.core.backends.cpython import (
    boxing,
    calling,
    check_rules,
    object_rules,
    packed_weights,
    parallel,
    routine_rules,
)
from recursive.core.backends.cpython.calling import Shared
from recursive.core.backends.cpython.frame import SAFEPOINT_INTERVAL, PlanFrame
from recursive.core.backends.cpython.memo_tables import MemoRow, MemoTable, new_table, read_row
from recursive.core.backends.llvm import plain_rules
from recursive.core.backends.llvm.arrays import jobs
from recursive.core.backends.llvm.control_flow import BlockLowering
from recursive.core.backends.llvm.emit import Index, Pointer
from recursive.core.backends.llvm.runtime import Runtime, put
from recursive.core.backends.llvm.values import ArrayValue, Held, Junction
from recursive.core.ir import Block, Effect, Graph, Node, Op, Value
from recursive.core.ops import arrays, checks, control, objects, routines, subroutines

_RULES: dict[Op, Callable[[PlanFrame, Node], Held | list[Held]]] = {
    **plain_rules.RULES,
    **check_rules.RULES,
    **object_rules.RULES,
    **packed_weights.RULES,
    **routine_rules.RULES,
}
_OBJECT_WORK = 30
"""What a node that deals with Python objects costs, where arithmetic costs 1."""


class PlanLowering(BlockLowering[PlanFrame]):
    def __init__(self, frame: PlanFrame) -> None:
        super().__init__(frame, _RULES)
        self._tables: dict[object, MemoTable] = {}

    def block(self, block: Block) -> None:
        self.frame.release(self.frame.memory.last_uses.get(block, ()))
        super().block(block)

    def _node(self, node: Node) -> None:
        frame = self.frame
        match node.op:
            case subroutines.CALL:
                self._call(node)
            case control.RETURN if frame.plan:
                self._return_to_caller(node)
            case control.RETURN:
                (value,) = node.inputs
                frame.returning.jump([boxing.box(frame.rt, value.type, frame.held[value])])
            case objects.MEMOISE:
                self._memoise(node)
            case control.FOR_RANGE if parallel.suits_threads(node):
                self._share_out(node)
            case checks.SAFEPOINT:
                self._safepoint(node)
            case arrays.EMPTY if (
                node.attrs.get("zeroed") and node.result not in frame.memory.unowned
            ):
                shape = jobs.JOBS[node.op](frame, node).shape
                frame.define(node.result, frame.allocate_zeros(node.result, shape))
            case routines.PYTHON_CALL if deopt_state := queries.safepoint_of(node):
                with frame.safepoints.around(deopt_state):
                    super()._node(node)
                    frame.safepoints.check(deopt_state)
            case _:
                super()._node(node)
        if not self.code.builder.block.is_terminated:
            frame.safepoints.after(node)
            frame.release_temporaries()
            if node.op not in control.LOOPS:  # its last uses are those of the jump into it
                frame.release(frame.memory.last_uses.get(node, ()))

    def _send(self, node: Node, junction: Junction, sent: Sequence[Held]) -> None:
        """Count the references that the receivers will hold, and then let the senders go."""
        frame, owner = self.frame, node.parent and node.parent.owner
        if not (node.op is control.END and owner and owner.op is objects.MEMOISE):
            # A view's object must be read from its slot before that is emptied.
            sent = [held.settled() if isinstance(held, ArrayValue) else held for held in sent]
            for reference in junction.owners_in(sent):
                frame.rt.retain(reference)
        receivers = queries.destination(node) or ()
        frame.release(v for v in frame.memory.last_uses.get(node, ()) if v not in receivers)
        junction.jump(sent)

    def _arrive(self, junction: Junction, receivers: Sequence[Value]) -> None:
        self.frame.arrive(junction, receivers)

    def _construct(self, node: Node) -> None:
        frame, first_slot = self.frame, self.frame.slot_count
        end = self._lower_blocks(node)
        inner_slots = range(first_slot, frame.slot_count)
        if end.is_reached:
            frame.arrive(end, node.results)
            if not frame.loop_depth:
                frame.release_all(inner_slots)

    def _call(self, node: Node) -> None:
        frame, rt, code, callee = self.frame, self.frame.rt, self.code, node.attrs["callee"]
        assert frame.link
        taken, given = ([value.type for value in it] for it in (callee.body.params, node.results))
        arguments, room = self._conformed(node.inputs[:-1], taken), calling.room_for(code, given)
        link = frame.link._replace(levels=frame.link.levels - node.attrs["_levels"])
        (countdown := link.word(Shared.COUNTDOWN)).store(frame.countdown.get())
        outcome = calling.call(rt, self._subroutine(callee), link, taken, arguments, room)
        with code.when(~outcome.eq(room), likely=False):
            frame.fail_if(outcome.is_null)
            put(rt, frame.error_slot, outcome)
            frame.exit(node.inputs[-1])
        frame.countdown.set(countdown.load())
        (junction := Junction(code, given)).jump(calling.read_results(code, given, room))
        frame.arrive(junction, node.results)

    def _subroutine(self, graph: Graph) -> ir.Function:
        rt, plan = self.frame.rt, self.frame.plan or self.frame
        if graph not in rt.module.helpers:
            function = rt.module.helpers[graph] = calling.declare(rt.module, graph)
            frame, params = PlanFrame(Runtime(function), graph, plan), graph.body.params
            held = calling.parameters(frame.code, [param.type for param in params])
            for param, value in zip(params, held, strict=True):
                frame.define(param, value)
            PlanLowering(frame).block(graph.body)
            frame.finish(frame.code.null, lambda: frame.rt.object(subroutines.Unwinding))
        return rt.module.helpers[graph]

    def _return_to_caller(self, node: Node) -> None:
        frame, types = self.frame, node.attrs["_types"]
        assert frame.link
        results = self._conformed(node.inputs, types)
        for reference in Junction(self.code, types).owners_in(results):
            frame.rt.retain(reference)
        frame.link.word(Shared.COUNTDOWN).store(frame.countdown.get())
        frame.returning.jump([calling.write_results(self.code, types, results)])

    def _share_out(self, loop: Node) -> None:
        with self.code.range(0, self.frame.index(loop.inputs[1])) as index:
            self.frame.define(queries.counter_of(loop), self.code.index(index))
            tables = {node: self._remember(node, index) for node in parallel.memos(loop)}
        parallel.lower(self.frame, loop, tables)

    def _memoise(self, node: Node) -> None:
        types, index = [value.type for value in node.results], self.frame.index(node.inputs[0])
        row = read_row(self.code, self._remember(node, index), types, index)
        for value, held in zip(node.results, row, strict=True):
            self.frame.define(value, held)

    def _remember(self, node: Node, index: Index) -> Pointer:
        """Run the block of a `memoise`, unless it has run for this index. Gives the table."""
        row, types = self._row(node, index), [value.type for value in node.results]
        with self.code.when(row.is_empty(), likely=False):
            end = self._ends[node] = Junction(self.code, types)
            self.block(node.blocks[0])
            row.fill(end.enter())
        return self._tables[node.attrs["_table"]].words

    def _row(self, memo: Node, index: Index) -> MemoRow:
        types = [value.type for value in memo.results]
        if (key := memo.attrs["_table"]) not in self._tables:
            self._tables[key] = new_table(self.frame, types, memo.attrs["length"])
        return MemoRow(self.frame, self._tables[key], types, index)

    def _forget_rows(self, nest: Node) -> None:
        """Python has run, and may have changed what the `memoise` nodes have read.

        A table that unroll-and-jam shares stays: walks that are under way belong to its arrays.
        """
        memos = [node for node in nest.walk() if node.op is objects.MEMOISE]
        users = Counter(node.attrs["_table"] for node in memos)
        for memo in (node for node in memos if users[node.attrs["_table"]] == 1):
            with self.code.range(0, memo.attrs["length"]) as index:
                self._row(memo, index).forget()

    def _safepoint(self, node: Node) -> None:
        frame, loops = self.frame, queries.enclosing_loops(node)
        repeated = loops[0].walk() if loops else frame.graph.body.walk() if frame.plan else ()
        frame.charge(sum(map(_work, repeated)))
        with self.code.when(frame.countdown.get() < 0, likely=False):
            frame.countdown.set(self.code.index(SAFEPOINT_INTERVAL))
            with frame.safepoints.around(deopt_state := node.inputs[0]):
                frame.exit_if(check_rules.pause(frame.rt, frame.error_slot), deopt_state)
                frame.safepoints.check(deopt_state)
                for block in node.blocks:
                    for recheck in block.nodes[:-1]:
                        self._node(recheck)
            if loops:
                self._forget_rows(loops[-1])


def _work(node: Node) -> int:
    if any(owner.op in (checks.SAFEPOINT, objects.MEMOISE) for owner in node.ancestors()):
        return 0  # these seldom run
    trips: int = max([owner.attrs.get("_trips", 1) for owner in node.ancestors()], default=1)
    return _OBJECT_WORK if node.op.effects & (Effect.READS_HEAP | Effect.WRITES_HEAP) else trips
