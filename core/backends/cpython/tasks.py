"""Loops whose iterations the thread pool may share out. Each body is a function of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from recursive.core.analysis import costs
from recursive.core.backends.llvm import pool
from recursive.core.backends.llvm.emit import (
    I32,
    I64,
    POINTER,
    VOID,
    Code,
    Index,
    Local,
    Pointer,
    Reg,
    new_function,
)
from recursive.core.backends.llvm.kernels.outline import substitute

if TYPE_CHECKING:
    from recursive.core.backends.cpython.frame import PlanFrame


def parallel_for(
    frame: PlanFrame,
    count: Index,
    body: Callable[..., None],
    captured: Sequence[Any],
    *,
    scratch_bytes: Index = 0,
    cost: Index,
) -> None:
    """A large loop releases the GIL, unless other threads could miss a pending assignment."""
    rt, code = frame.rt, frame.code
    passed: list[Reg | Pointer] = []
    carried: dict[object, Reg | Pointer] = {}
    task = new_function(
        code.module, code.module.get_unique_name("task"), VOID, pool.TASK_PARAMETERS
    )
    inner = Code(task)
    inner.is_hot = True

    def carry(value: Reg | Pointer) -> Reg | Pointer:
        if isinstance(value.ir, ir.Constant):
            return type(value)(inner, value.ir, value.dtype)
        if (id(value.ir), value.dtype) not in carried:
            place = Pointer(inner, task.args[0], I64) + len(passed)
            passed.append(value)
            is_pointer = isinstance(value, Pointer)
            loaded = (
                place.load_pointer(value.dtype) if is_pointer else place.view(value.dtype).load()
            )
            carried[id(value.ir), value.dtype] = loaded
        return carried[id(value.ir), value.dtype]

    index, scratch = Reg(inner, task.args[1], I64), Pointer(inner, task.args[2])
    body(inner, index, scratch, *substitute(captured, carry))
    inner.builder.ret_void()

    context = code.stack(I64, len(passed))
    for position, value in enumerate(passed):
        if isinstance(value, Pointer):
            (context + position).store_pointer(value)
        else:
            (context + position).view(value.dtype).store(value)

    rt.module.imports[pool.RUN] = pool.address_of_run()
    is_large, thread = code.index(cost) >= costs.WORTH_THREADS, Local(code.null())
    if releases := not frame.safepoints.defers_writes:
        with code.when(is_large):
            frame.safepoints.note_loads()
            thread.set(rt.call("PyEval_SaveThread"))
    entry = Pointer(code, code.builder.bitcast(task, POINTER))
    sizes = code.index(count), code.index(scratch_bytes), is_large.cast(I64)
    status = rt.number(pool.RUN, entry, context, *sizes, dtype=I32)
    if releases:
        with code.when(is_large):
            rt.run("PyEval_RestoreThread", thread.get())
    with code.when(status < 0, likely=False):
        rt.call("PyErr_NoMemory")
    frame.fail_if(status < 0)
