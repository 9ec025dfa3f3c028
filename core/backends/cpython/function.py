"""Turn an optimised typed graph into a builtin function."""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.analysis import queries
from recursive.core.backends.cpython import boxing
from recursive.core.backends.cpython.entry_points.native_function import (
    FALLBACK,
    METER,
    ON_EXIT,
    NativeFunction,
)
from recursive.core.backends.cpython.frame import PlanFrame
from recursive.core.backends.cpython.lowering import PlanLowering
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I64, Pointer
from recursive.core.backends.llvm.marking import save_mark
from recursive.core.backends.llvm.quick_calls import QuickCalls
from recursive.core.backends.llvm.runtime import Builtin, Runtime, list_item
from recursive.core.base.trials import MAX_LOSS
from recursive.core.ir import Block, Graph, Node
from recursive.core.ops import control
from recursive.core.support.line_marks import LineMarks

_CALLBACKS, _HITS, _SAVED = object(), object(), object()
"""They stand for what each copy of a function has to itself."""


class _EntryLowering(PlanLowering):
    """Ends a trial of the guards where the prologue does: see `NativeFunction.fits`."""

    def __init__(
        self, frame: PlanFrame, quick: QuickCalls, restore_mark: Callable[[], None]
    ) -> None:
        super().__init__(frame)
        self._quick, self._restore_mark = quick, restore_mark
        self._last_guards = queries.prologue(frame.graph)[-1:]

    def block(self, block: Block) -> None:
        if block is self.frame.graph.body and not self._last_guards:
            self._end_trial()
        super().block(block)

    def _node(self, node: Node) -> None:
        if node.op is control.RETURN:
            self._restore_mark()
        super()._node(node)
        if node in self._last_guards:
            self._end_trial()

    def _end_trial(self) -> None:
        with (rt := self.frame.rt).when(_hits(rt).load() < 0, likely=False):
            self.frame.returning.jump([rt.retain(rt.object(True))])
        self._quick.refuse_if_large(self.frame, self.frame.missing)


def _hits(rt: Runtime) -> Pointer:
    return rt.object(_HITS).pointer_at(abi.NdArray.DATA, I64)


def _counters(rt: Runtime) -> list[Pointer]:
    arrays = rt.object(_SAVED), list_item(rt.object(_CALLBACKS), METER)
    return [array.pointer_at(abi.NdArray.DATA, I64) for array in arrays]


def compile_graph(
    graph: Graph, crossing: int | None = None, marks: LineMarks | None = None
) -> NativeFunction:
    """`graph` must have been through `passes.pipeline.optimise`.

    With a `crossing`, the cost of a call, the function keeps count of the time that it saves.
    With `marks`, it says which line it is running.
    """
    rt = Builtin("entry", _CALLBACKS, _HITS, _SAVED, takes_keywords=False)
    rt.module.line_marks = marks
    params, quick, restore_mark = graph.body.params, QuickCalls(rt, graph), save_mark(rt)
    with rt.when(rt.count.ne(len(params)), likely=False):
        message = f"{graph.name}() takes exactly {len(params)} positional arguments"
        rt.run("PyErr_SetObject", rt.object(TypeError), rt.object(message))
        rt.give(rt.null())

    def count_hits(change: int) -> None:
        (counter := _hits(rt)).store(counter.load() + change)

    def miss() -> Pointer:
        count_hits(-1)
        restore_mark()
        quick.call_optimised_if_refused()
        return rt.pass_on_retained(list_item(rt.object(_CALLBACKS), FALLBACK))

    def on_exit() -> Pointer:
        restore_mark()
        return list_item(rt.object(_CALLBACKS), ON_EXIT)

    count_hits(1)
    if crossing is not None:
        with rt.when(_counters(rt)[0].load() < -MAX_LOSS, likely=False):
            rt.give(miss())
    frame = PlanFrame(rt, graph, counters=None if crossing is None else _counters, quick=quick)
    frame.credit(-(crossing or 0))
    for position, param in enumerate(params):
        frame.define(param, boxing.read(rt, param.type, rt.arguments.pointer_at(8 * position)))
    _EntryLowering(frame, quick, restore_mark).block(graph.body)
    frame.finish(miss, on_exit)
    return NativeFunction(graph.name, rt.load(quick.finish()))
