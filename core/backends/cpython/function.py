"""Turn an optimised typed graph into a builtin function."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from recursive.core.backends.cpython import boxing
from recursive.core.backends.cpython.frame import PlanFrame
from recursive.core.backends.cpython.lowering import PlanLowering
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I64, Pointer
from recursive.core.backends.llvm.runtime import Builtin, Linked, list_item
from recursive.core.ir import Graph

_CALLBACKS, _HITS = object(), object()
"""They stand for what each copy of a function has to itself."""
_FALLBACK, _ON_EXIT = range(2)


class NativeFunction:
    """A compiled graph. `builtin` takes one positional argument for each of its parameters.

    It holds its code, its constants and its fallback, and does not need this object.
    """

    def __init__(self, name: str, code: Linked) -> None:
        self._name, self._code = name, code
        self._callbacks: list[Callable[..., Any]] = [_no_fallback, operator.call]
        hits = np.zeros(1, np.int64)
        self.read_hits: Callable[[], int] = hits.item
        """Gives `hits`, and keeps nothing else alive."""
        self.builtin = code.builtin(name, self._callbacks, hits, takes_keywords=False)

    def copy(self) -> NativeFunction:
        """The same code, with no hits and no callbacks."""
        return NativeFunction(self._name, self._code)

    def link(
        self, fallback: Callable[..., Any], on_exit: Callable[..., Any] = operator.call
    ) -> None:
        """`fallback` is called instead, with the same arguments, when an entry guard fails.

        `on_exit` finishes a call after a side exit, given its `resume` and the arguments for that.
        """
        self._callbacks[:] = fallback, on_exit

    @property
    def hits(self) -> int:
        """How many calls did not go to the fallback."""
        return self.read_hits()


def _no_fallback(*arguments: object) -> None:
    raise TypeError("the arguments do not fit this native function, and it has no fallback")


def compile_graph(graph: Graph) -> NativeFunction:
    """`graph` must have been through `passes.pipeline.optimise`."""
    rt, params = Builtin("entry", _CALLBACKS, _HITS, takes_keywords=False), graph.body.params
    with rt.when(rt.count.ne(len(params)), likely=False):
        message = f"{graph.name}() takes exactly {len(params)} positional arguments"
        rt.run("PyErr_SetObject", rt.object(TypeError), rt.object(message))
        rt.give(rt.null())

    def count_hits(change: int) -> None:
        counter = rt.object(_HITS).pointer_at(abi.NdArray.DATA, I64)
        counter.store(counter.load() + change)

    def miss() -> Pointer:
        count_hits(-1)
        return rt.pass_on_retained(list_item(rt.object(_CALLBACKS), _FALLBACK))

    count_hits(1)
    frame = PlanFrame(rt, graph)
    for position, param in enumerate(params):
        frame.define(param, boxing.read(rt, param.type, rt.arguments.pointer_at(8 * position)))
    PlanLowering(frame).block(graph.body)
    frame.finish(miss, lambda: list_item(rt.object(_CALLBACKS), _ON_EXIT))
    return NativeFunction(graph.name, rt.load())
