"""What a plan does only as quick code: it sees to it that no call stays there for long."""

from __future__ import annotations

from recursive.core.analysis import queries, work
from recursive.core.backends.llvm import ir, jit, osr
from recursive.core.backends.llvm.contexts import BlockContext
from recursive.core.backends.llvm.emit import BOOL, I64, U64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Builtin, Runtime, catch, helper
from recursive.core.backends.llvm.tiers import MOST_PATIENCE, Word
from recursive.core.backends.llvm.values import Junction
from recursive.core.ir import Graph, Value
from recursive.core.ops import control, elementwise

_LONGEST_STRETCH, _LONGEST_CALL = 4_000_000, 50_000_000
"""Nanoseconds in optimised code, between safepoints and in all. Past either, there is no quick."""
_HOT_AFTER = 1_000_000
"""Nanoseconds in all its calls."""
_MOST_INSTRUCTIONS = 15_000
"""To wait for a longer function to be optimised would be a stall in the middle of a run."""
_LEAST_PATIENCE = 2
_WORK_OF_A_CALL = 1 << 15
"""So much work in loops, in the units of safepoints, counts as one more call."""


class QuickCalls:
    def __init__(self, rt: Builtin, graph: Graph) -> None:
        may_be_quick = jit.has_quick_code() and not rt.module.line_marks  # or it would be profiled
        may_be_quick = may_be_quick and not _reads_computed_sign(graph)
        bound = work.bound_within(graph, _LONGEST_STRETCH) if may_be_quick else None
        is_long = bound and bound.in_all > _LONGEST_CALL and not bound.inputs
        self._rt, self._bound = rt, None if is_long else bound
        self._is_refused = Local(rt.constant(False, BOOL))
        self._transfers: list[osr.Transfer] = []

    def refuse_if_large(self, frame: BlockContext, missing: Junction) -> None:
        """After the prologue, leave as for a miss if the call's kernels may be long."""
        if not (self._bound and self._bound.inputs):
            return
        rt, limit = self._rt, self._bound.limit
        with rt.in_quick_code() as words:
            is_large = rt.constant(False, BOOL)
            for value, axis in self._bound.inputs:
                size = frame.index(value) if axis is None else frame.array(value).shape[axis]
                is_large |= (rt.index(size).view(I64) + limit).view(U64) > 2 * limit
            with rt.when(is_large & (words + Word.FINISH).load().ne(0)):
                self._is_refused.set(rt.constant(True, BOOL))
                missing.jump([])

    def call_optimised_if_refused(self) -> None:
        if not (self._bound and self._bound.inputs):
            return
        with (rt := self._rt).in_quick_code() as words, rt.when(self._is_refused.get()):
            rt.wait_for_optimiser(words)
            (words + Word.FINISH).store_pointer(rt.null())  # whatever came of it, go in next time
            rt.give(rt.call(rt.function.name, rt.table, rt.arguments, rt.count))  # by its gate

    def transfer(self, error_slot: Pointer) -> None:
        """At a safepoint, go on in optimised code. Ctrl-C meanwhile is left in the slot."""
        if not self._bound:
            return
        rt = self._rt
        block, onward = ir.Block(rt.function), ir.Block(rt.function)
        with rt.in_quick_code() as words:
            address = _resumption(rt, words, rt.index(int(onward.label[1:])), error_slot)
            rt.builder.cbranch(address.is_null.ir, onward, block)
        rt.builder.branch(onward)
        rt.function.blocks += block, onward
        rt.builder.position_at_end(block)
        rt.builder.unreachable()
        rt.builder.position_at_end(onward)
        self._transfers.append(osr.Transfer(block, address.ir, onward))

    def count_work(self, done: Reg) -> None:
        """As a call ends, bring the plan nearer to being hot by what its loops have done."""
        if self._transfers:
            with self._rt.in_quick_code() as words:
                (left := words + Word.COUNTDOWN).store(left.load() - done // _WORK_OF_A_CALL)

    def finish(self) -> int:
        """Once the function is complete. Gives its patience, which is 0 for no quick code."""
        function = self._rt.function
        if not self._bound or function.length > _MOST_INSTRUCTIONS:
            return 0
        if self._transfers:
            osr.write_transfers(function, self._transfers)
        calls = _HOT_AFTER // (self._bound.nanoseconds + 1)
        return int(min(max(calls, _LEAST_PATIENCE), MOST_PATIENCE))


def _reads_computed_sign(graph: Graph) -> bool:
    """LLVM may give a NaN either sign, and such a plan would turn that into a number."""
    readers = elementwise.SIGNBIT, elementwise.COPYSIGN
    nodes = [*graph.body.walk()]
    carried = {it for node in nodes if node.op in control.LOOPS for it in node.blocks[0].params}

    def is_computed(value: Value) -> bool:
        if before := queries.inputs_of(value, elementwise.CAST):
            return is_computed(before[0])
        if node := value.node:
            return isinstance(node.op, elementwise.Elementwise) or bool(node.blocks)
        return value in carried

    return any(is_computed(node.inputs[-1]) for node in nodes if node.op in readers)


@helper(Pointer)
def _resumption(rt: Runtime, words: Pointer, block: Reg, error_slot: Pointer) -> Pointer:
    """Null if there is none. Near the recursion limit, the call stays where it is."""
    rt.mark_cold()
    number = rt.call("PyLong_FromLongLong", block)
    found = Local(rt.null())
    with rt.when(~number.is_null):
        found.set(rt.call("PyObject_CallOneArg", (words + Word.RESUMPTION).load_pointer(), number))
        rt.release(number)
    with rt.when(found.get().is_null):
        with rt.when(rt.number("PyErr_ExceptionMatches", rt.object(RecursionError)).eq(0)):
            catch(rt, error_slot)
        rt.run("PyErr_Clear")
        rt.give(rt.null())
    address = rt.call("PyLong_AsVoidPtr", found.get())
    rt.release(found.get())
    return address
