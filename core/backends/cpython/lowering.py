"""Lower a plan: the walk over its graph, with its reference counts and its safepoints."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from recursive.core.analysis import queries, savings
from recursive.core.backends.cpython import (
    object_rules,
    packed_weights,
    parallel,
    routine_rules,
    safepoints,
)
from recursive.core.backends.cpython.calling import SharedWord
from recursive.core.backends.cpython.frame import SAFEPOINT_INTERVAL, PlanFrame
from recursive.core.backends.cpython.memo_tables import MemoTable
from recursive.core.backends.llvm import ir, plain_rules
from recursive.core.backends.llvm.arrays import jobs
from recursive.core.backends.llvm.control_flow import BlockLowering
from recursive.core.backends.llvm.emit import I64, POINTER, Index, Pointer, new_function
from recursive.core.backends.llvm.runtime import Runtime, put
from recursive.core.backends.llvm.values import ArrayValue, Bundle, Held, Junction, element_count
from recursive.core.ir import Block, Effect, Graph, Node, Op
from recursive.core.ops import arrays, checks, control, objects, routines, subroutines

_RULES: dict[Op, Callable[[PlanFrame, Node], Held | list[Held]]] = {
    **plain_rules.RULES,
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
        self._savings: dict[Node, int] = {}

    def block(self, block: Block) -> None:
        self.frame.release(self.frame.memory.last_uses.get(block, ()))
        if self.frame.saved:
            self._savings |= savings.savings_by_run(block)
        super().block(block)

    def _node(self, node: Node) -> None:
        frame = self.frame
        frame.credit(self._savings.pop(node, 0))
        match node.op:
            case subroutines.CALL:
                self._call(node)
            case control.RETURN if frame.plan:
                self._return_to_caller(node)
            case control.RETURN:
                frame.returning.jump([frame.box(node.inputs[0])])
            case objects.MEMOISE:
                index = frame.index(node.inputs[0])
                frame.define_all(node.results, self._remember(node, index).read(index))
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
                with frame.safepoints.around_call(node, deopt_state):
                    super()._node(node)
            case _:
                super()._node(node)
        if not self.code.builder.block.is_terminated:
            if frame.saved and node.op in savings.GROWING:
                frame.credit(self._elements(node) // savings.ELEMENTS_IN_NANOSECOND)
            frame.safepoints.after(node)
            frame.release_temporaries()
            if node.op not in control.LOOPS:  # its last uses are those of the jump into it
                frame.release(frame.memory.last_uses.get(node, ()))

    def _elements(self, node: Node) -> Index:
        held = (self.frame.held[value] for value in queries.operands(node))
        return sum(element_count(it.shape) for it in held if isinstance(it, ArrayValue))

    def _send(self, node: Node, junction: Junction, sent: Sequence[Held]) -> None:
        """Count the references that the receivers will hold, and then let the senders go."""
        frame, owner = self.frame, node.parent and node.parent.owner
        if not (node.op is control.END and owner and owner.op is objects.MEMOISE):
            # A view's object must be read from its slot before that is emptied.
            sent = [held.settled() if isinstance(held, ArrayValue) else held for held in sent]
            for reference in junction.owners(sent).values():
                frame.rt.retain(reference)
        receivers = queries.destination(node) or ()
        frame.release(v for v in frame.memory.last_uses.get(node, ()) if v not in receivers)
        junction.jump(sent)

    def _construct(self, node: Node) -> None:
        frame, first_slot = self.frame, self.frame.slot_count
        end = self._lower_blocks(node)
        inner_slots = range(first_slot, frame.slot_count)
        if end.is_reached:
            frame.arrive(end, node.results)
            if not frame.loop_depth:
                frame.release_all(inner_slots)

    def _call(self, node: Node) -> None:
        frame, rt, callee = self.frame, self.frame.rt, node.attrs["callee"]
        assert frame.link
        taken = Bundle(rt, [param.type for param in callee.body.params])
        given = Junction(rt, [value.type for value in node.results])
        arguments = taken.take_apart(self._conformed(node.inputs[:-1], taken.types))
        room, levels = (
            rt.stack(I64, len(given.part_types)),
            frame.link.levels - node.attrs["_levels"],
        )
        (countdown := frame.link.word(SharedWord.COUNTDOWN)).store(frame.countdown.get())
        passed = [*(it.ir for it in (rt.table, frame.link.shared, levels, room)), *arguments]
        if callee not in rt.module.helpers:
            self._define_subroutine(callee, [value.type for value in passed])
        outcome = Pointer(rt, rt.builder.call(rt.module.helpers[callee], passed))
        with rt.when(~outcome.eq(room), likely=False):
            frame.fail_if(outcome.is_null)
            put(rt, frame.error_slot, outcome)
            frame.exit(node.inputs[-1])
        frame.countdown.set(countdown.load())
        given.jump(given.load(room))
        frame.arrive(given, node.results)

    def _define_subroutine(self, graph: Graph, types: Sequence[ir.Type]) -> None:
        module, params = self.frame.rt.module, graph.body.params
        name = module.get_unique_name("subroutine")
        function = module.helpers[graph] = new_function(module, name, POINTER, types)
        frame = PlanFrame(rt := Runtime(function), graph, self.frame.plan or self.frame)
        rt.optimise_fully()
        frame.define_all(params, Bundle(rt, [p.type for p in params]).assemble(function.args[4:]))
        PlanLowering(frame).block(graph.body)
        frame.finish(rt.null, lambda: rt.object(subroutines.Unwinding))

    def _return_to_caller(self, node: Node) -> None:
        frame, given = self.frame, Bundle(self.code, node.attrs["_types"])
        assert frame.link
        results = self._conformed(node.inputs, given.types)
        for reference in given.owners(results).values():
            frame.rt.retain(reference)
        frame.link.word(SharedWord.COUNTDOWN).store(frame.countdown.get())
        given.store(room := Pointer(self.code, self.code.function.args[3], I64), results)
        frame.returning.jump([room])

    def _share_out(self, loop: Node) -> None:
        with self.code.range(0, self.frame.index(loop.inputs[1])) as index:
            self.frame.define(queries.counter_of(loop), self.code.index(index))
            tables = {node: self._remember(node, index) for node in parallel.memos(loop)}
        self.frame.credit(self.frame.index(loop.inputs[1]) * savings.PARALLEL_ITERATION)
        parallel.lower(self.frame, loop, tables)

    def _remember(self, memo: Node, index: Index) -> MemoTable:
        """Run the block of a `memoise`, unless it has run for this index."""
        table = self._table(memo)
        with self.code.when(table.mark(index).load_pointer().is_null, likely=False):
            end = self._ends[memo] = Junction(self.code, table.row.types)
            self.block(memo.blocks[0])
            table.fill(index, end.enter())
        return table

    def _table(self, memo: Node) -> MemoTable:
        if (key := memo.attrs["_table"]) not in self._tables:
            self._tables[key] = MemoTable(self.frame, memo)
        return self._tables[key]

    def _forget_rows(self, nest: Node) -> None:
        """Python has run, and may have changed what the `memoise` nodes have read."""
        for memo in (node for node in nest.walk() if node.op is objects.MEMOISE):
            with self.code.range(0, memo.attrs["length"]) as index:
                self._table(memo).forget(index)

    def _safepoint(self, node: Node) -> None:
        frame, loops = self.frame, queries.enclosing_loops(node)
        repeated = loops[0].walk() if loops else frame.graph.body.walk() if frame.plan else ()
        frame.charge(sum(map(_work, repeated)))
        with self.code.when(frame.countdown.get() < 0, likely=False):
            frame.countdown.set(self.code.index(SAFEPOINT_INTERVAL))
            with frame.safepoints.around(deopt_state := node.inputs[0]):
                if frame.quick:
                    frame.quick.transfer(frame.error_slot)
                frame.exit_if(safepoints.pause(frame.rt, frame.error_slot), deopt_state)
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
