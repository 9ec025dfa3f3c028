"""Loops whose iterations the thread pool may share out. Each body is a function of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from llvmlite import ir

from recursive.core.analysis import costs
from recursive.core.backends.llvm import emit, pool
from recursive.core.backends.llvm.emit import I64, POINTER, VOID, Code, Index, Local, Pointer, Reg

if TYPE_CHECKING:
    from recursive.core.backends.cpython.frame import PlanFrame


@contextmanager
def parallel_for(
    frame: PlanFrame, count: Index, *, scratch_bytes: Index = 0, cost: Index
) -> Iterator[tuple[Reg, Pointer]]:
    """A large loop releases the GIL, unless other threads could miss a pending assignment."""
    rt, task = frame.rt, new_task(frame.rt)
    with rt.writing(task):
        rt.is_hot = True
        yield Reg(rt, task.args[1], I64), Pointer(rt, task.args[2])
        rt.give()
    context = capture(rt, task)
    is_large, thread = rt.index(cost) >= costs.WORTH_THREADS, Local(rt.null())
    if releases := not frame.safepoints.defers_writes:
        with rt.when(is_large):
            frame.safepoints.note_loads()
            thread.set(rt.call("PyEval_SaveThread"))
    entry = Pointer(rt, rt.builder.bitcast(task, POINTER))
    sizes = rt.index(count), rt.index(scratch_bytes), is_large.cast(I64)
    status = rt.number(rt.link(pool.RUN, pool.address_of_run()), entry, context, *sizes)
    if releases:
        with rt.when(is_large):
            rt.run("PyEval_RestoreThread", thread.get())
    frame.fail_for_memory_if(status < 0)


def new_task(code: Code) -> ir.Function:
    """A function that the pool can call. No name in it is also a name in `code`."""
    parameters = POINTER, emit.llvm_type(I64), POINTER
    task = emit.new_function(code.module, code.module.get_unique_name("task"), VOID, parameters)
    task.scope = code.function.scope
    for argument in task.args:
        argument.name = "argument"
    return task


def capture(code: Code, task: ir.Function) -> Pointer:
    """The task's context: a word for each value of `code` that it uses.

    The task loads each under its old name, since llvmlite cannot replace every kind of operand.
    """
    steps = [step for block in task.blocks for step in block.instructions]
    used = [operand for step in steps for operand in step.operands]
    used += [value for step in steps for value, _ in getattr(step, "incomings", ())]
    values = dict.fromkeys(v for v in used if isinstance(v, ir.Instruction | ir.Argument))
    own = {*task.args, *steps}
    passed, word = [value for value in values if value not in own], emit.llvm_type(I64)
    context, start = code.stack(I64, len(passed)), ir.IRBuilder()
    start.position_at_start(task.entry_basic_block)
    for position, value in enumerate(passed):
        code.builder.store(value, (context + position).ir)
        place = start.gep(task.args[0], [word(position)], source_etype=word)
        start.load(place, typ=value.type)._name = value.name
    return context
