"""The body of a parallel loop as a function that the thread pool can call."""

from __future__ import annotations

from llvmlite import ir

from recursive.core.backends.llvm import emit
from recursive.core.backends.llvm.emit import I64, POINTER, VOID, Code, Pointer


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
