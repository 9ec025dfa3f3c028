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
from recursive.core.backends.llvm.runtime import Builtin, Linked, Runtime, list_item
from recursive.core.base.trials import MAX_LOSS
from recursive.core.ir import Graph

_CALLBACKS, _HITS, _SAVED = object(), object(), object()
"""They stand for what each copy of a function has to itself."""
_FALLBACK, _ON_EXIT, _METER = range(3)

Counter = np.ndarray[Any, np.dtype[np.int64]]
_UNREAD = np.zeros(1, np.int64)


class NativeFunction:
    """A compiled graph. `builtin` takes one positional argument for each of its parameters.

    It holds its code, its constants and its fallback, and does not need this object.
    """

    def __init__(self, name: str, code: Linked, saved: Counter | None = None) -> None:
        self._name, self._code = name, code
        self._saved = np.zeros(1, np.int64) if saved is None else saved
        """By it and its copies, in nanoseconds, if it keeps count."""
        self._callbacks: list[Any] = [_no_fallback, operator.call, _UNREAD]
        hits = np.zeros(1, np.int64)
        self.read_hits: Callable[[], int] = hits.item
        """Gives `hits`, and keeps nothing else alive."""
        self.builtin = code.builtin(name, self._callbacks, hits, self._saved, takes_keywords=False)

    def copy(self) -> NativeFunction:
        """The same code, with no hits and no callbacks."""
        return NativeFunction(self._name, self._code, self._saved)

    def link(
        self,
        fallback: Callable[..., Any],
        on_exit: Callable[..., Any] = operator.call,
        meter: Counter = _UNREAD,
    ) -> None:
        """`fallback` is called instead, with the same arguments, when an entry guard fails.

        `on_exit` finishes a call after a side exit, given its `resume` and the arguments for that.
        What each call saves is added to `meter`.
        """
        self._callbacks[:] = fallback, on_exit, meter

    def charge(self, cost: int) -> None:
        """Count time that was lost outside native code."""
        if self._saved.item():
            self._saved -= cost
            self._callbacks[_METER] -= cost

    @property
    def has_lost(self) -> bool:
        """Then it passes on every call."""
        return bool(self._saved.item() < -MAX_LOSS)

    @property
    def hits(self) -> int:
        """How many calls did not go to the fallback."""
        return self.read_hits()


def _no_fallback(*arguments: object) -> None:
    raise TypeError("the arguments do not fit this native function, and it has no fallback")


def _counters(rt: Runtime) -> list[Pointer]:
    arrays = rt.object(_SAVED), list_item(rt.object(_CALLBACKS), _METER)
    return [array.pointer_at(abi.NdArray.DATA, I64) for array in arrays]


def compile_graph(graph: Graph, crossing: int | None = None) -> NativeFunction:
    """`graph` must have been through `passes.pipeline.optimise`.

    With a `crossing`, the cost of a call, the function keeps count of the time that it saves.
    """
    rt = Builtin("entry", _CALLBACKS, _HITS, _SAVED, takes_keywords=False)
    params = graph.body.params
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
    if crossing is not None:
        with rt.when(_counters(rt)[0].load() < -MAX_LOSS, likely=False):
            rt.give(miss())
    frame = PlanFrame(rt, graph, counters=None if crossing is None else _counters)
    frame.credit(-(crossing or 0))
    for position, param in enumerate(params):
        frame.define(param, boxing.read(rt, param.type, rt.arguments.pointer_at(8 * position)))
    PlanLowering(frame).block(graph.body)
    frame.finish(miss, lambda: list_item(rt.object(_CALLBACKS), _ON_EXIT))
    return NativeFunction(graph.name, rt.load())
