"""Turn an optimised typed graph into a builtin function."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from recursive.core.backends.cpython import boxing
from recursive.core.backends.cpython.frame import PlanFrame
from recursive.core.backends.cpython.lowering import PlanLowering
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I64, POINTER, Pointer, Reg, llvm_type
from recursive.core.backends.llvm.runtime import LlvmModule, Runtime, pointer_at
from recursive.core.ir import Graph
from recursive.core.library import c_routines

_FALLBACK, _ON_EXIT = range(2)


class _Own(NamedTuple):
    """What each copy of a function has to itself. It comes first in the table."""

    callbacks: list[Callable[..., Any]]
    hits: np.ndarray[Any, Any]

    @staticmethod
    def new() -> _Own:
        return _Own([_no_fallback, operator.call], np.zeros(1, np.int64))


class NativeFunction:
    """`builtin` takes one positional argument for each parameter of the graph's body.

    It holds its code, its constants and its fallback, and does not need this object.
    """

    def __init__(self, graph: Graph) -> None:
        self._own = _Own.new()
        module, unit = ir.Module(), LlvmModule()
        signature = ir.FunctionType(POINTER, [POINTER, POINTER, llvm_type(I64)])
        entry = ir.Function(module, signature, "entry")
        for own in self._own:
            unit.position_of(own)
        self._emit(Runtime(entry, unit), graph)
        linked = unit.load(entry, c_routines.numpy_symbols())
        self._definition = abi.define_builtin(graph.name, linked.address)
        self._constants = linked.table[len(self._own) :]
        self.builtin = abi.new_builtin(self._definition, linked.table)

    def copy(self) -> NativeFunction:
        """The same code, with no hits and no callbacks."""
        twin = object.__new__(NativeFunction)
        vars(twin).update(vars(self), _own=_Own.new())
        twin.builtin = abi.new_builtin(self._definition, twin._own + self._constants)
        return twin

    def link(
        self, fallback: Callable[..., Any], on_exit: Callable[..., Any] = operator.call
    ) -> None:
        """`fallback` is called instead, with the same arguments, when an entry guard fails.

        `on_exit` finishes a call after a side exit, given its `resume` and the arguments for that.
        """
        self._own.callbacks[:] = fallback, on_exit

    @property
    def hits(self) -> int:
        """How many calls did not go to the fallback."""
        return int(self._own.hits[0])

    @property
    def read_hits(self) -> Callable[[], int]:
        """Gives `hits`, and keeps nothing else alive."""
        return self._own.hits.item

    def _emit(self, rt: Runtime, graph: Graph) -> None:
        code, params = rt.code, graph.body.params
        code.function.attributes.add("nounwind")
        arguments = Pointer(code, code.function.args[1])
        count = Reg(code, code.function.args[2], I64)
        with code.when(count.ne(len(params)), likely=False):
            message = f"{graph.name}() takes exactly {len(params)} positional arguments"
            rt.run("PyErr_SetObject", rt.object(TypeError), rt.object(message))
            rt.give(code.null())

        def count_hits(change: int) -> None:
            counter = pointer_at(rt.object(self._own.hits), abi.NdArray.DATA, I64)
            counter.store(counter.load() + change)

        def callback(position: int) -> Pointer:
            items = pointer_at(rt.object(self._own.callbacks), abi.Object.ITEMS)
            return pointer_at(items, 8 * position)

        def miss() -> Pointer:
            count_hits(-1)
            fallback = rt.retain(callback(_FALLBACK))  # it may be replaced while it runs
            result = rt.vectorcall(fallback, arguments, count)
            rt.release(fallback)
            return result

        count_hits(1)
        frame = PlanFrame(rt, graph)
        for position, param in enumerate(params):
            frame.define(param, boxing.read(rt, param.type, pointer_at(arguments, 8 * position)))
        PlanLowering(frame).block(graph.body)
        frame.finish(miss, lambda: callback(_ON_EXIT))


def _no_fallback(*arguments: object) -> None:
    raise TypeError("the arguments do not fit this native function, and it has no fallback")


def compile_graph(graph: Graph) -> NativeFunction:
    """`graph` must have been through `passes.pipeline.optimise`."""
    return NativeFunction(graph)
