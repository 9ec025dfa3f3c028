"""Give the iterations of a parallel `for_range` to threads, if they need nothing from Python."""

from __future__ import annotations

from collections.abc import Mapping

from recursive.annotations.types import INT, Array, Dynamic, Instance, Scalar
from recursive.core.analysis.liveness import free_values
from recursive.core.analysis.queries import is_scalar_arithmetic
from recursive.core.backends.cpython.frame import PlanFrame
from recursive.core.backends.cpython.memo_tables import MemoTable
from recursive.core.backends.llvm import abi, plain_rules
from recursive.core.backends.llvm.contexts import BlockContext
from recursive.core.backends.llvm.control_flow import BlockLowering
from recursive.core.backends.llvm.emit import I64, Reg
from recursive.core.backends.llvm.values import Junction, unowned
from recursive.core.ir import Node, Value
from recursive.core.ops import control, objects

_TASK_OPS = {
    *plain_rules.FLOW_RULES,
    *(control.CONSTANT, control.IF, control.SCOPE, *control.LOOPS),
    *(control.END, control.BREAK, control.CONTINUE),
}


def memos(loop: Node) -> list[Node]:
    """The `memoise` nodes, which must have run for every iteration before the pool starts."""
    return [node for node in loop.blocks[0].nodes if node.op is objects.MEMOISE]


def suits_threads(loop: Node) -> bool:
    if not loop.attrs.get("parallel"):
        return False
    steps = [node for top in _own_nodes(loop) for node in top.walk()]
    return (
        all(memo.inputs[0] is loop.blocks[0].params[0] for memo in memos(loop))
        and all(node.op in _TASK_OPS or is_scalar_arithmetic(node) for node in steps)
        and not any(isinstance(v.type, Dynamic | Instance) for n in steps for v in n.results)
        and all(isinstance(value.type, Array | Scalar) for value in _captured(loop))
    )


def lower(frame: PlanFrame, loop: Node, tables: Mapping[Node, MemoTable]) -> None:
    """`tables` has the filled table of each `memoise`.

    Only the data knows what an iteration costs, so the first one of the last run stands for all.
    """
    task, count = BlockContext(frame.code), frame.index(loop.inputs[1])
    last_work = frame.rt.scratch(1).pointer_at(abi.NdArray.DATA, I64)
    for value in _captured(loop):
        operand = frame.operand(value)
        task.define(value, operand if isinstance(operand, Reg) else unowned(operand))
    with frame.parallel_for(count, cost=last_work.load() * count) as (index, _):
        for memo, table in tables.items():
            task.define_all(memo.results, table.read(index))
        work = _TaskLowering(task, plain_rules.FLOW_RULES).run(loop, index)
        with frame.code.when(index.eq(0)):
            last_work.store(work)


def _own_nodes(loop: Node) -> list[Node]:
    return [node for node in loop.blocks[0].nodes if node.op is not objects.MEMOISE]


def _captured(loop: Node) -> list[Value]:
    outside = set(free_values([loop]))
    return [value for value in free_values(_own_nodes(loop)) if value in outside]


class _TaskLowering(BlockLowering[BlockContext]):
    def run(self, loop: Node, index: Reg) -> Reg:
        """Emit one iteration, and give its estimate of its own work."""
        block, code = loop.blocks[0], self.code
        self.frame.define_all(block.params, (index, code.index(0)))
        finished = self._heads[loop] = Junction(code, [INT])
        for node in _own_nodes(loop):
            self._node(node)
        (work,) = finished.enter()
        assert isinstance(work, Reg)
        return work
