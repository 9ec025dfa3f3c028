"""Specialise a function once for all the calls that fit one signature, so that it can recurse.

    fib(19), in which fib(18)        the signature (19,) widens to (<int>,)
    return n, or a sum of results    the result widens from nothing to <int>

As for a loop, the first guess is widened until it holds. A signature has the arguments, and the
fields of the objects that they lead to and the compiled code made, such as a closure's cells.
Objects from outside are read in the plan's prologue, or kept in memory if they are written.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from recursive.annotations.types import BOOL, DYNAMIC, Type
from recursive.core.analysis.liveness import ResumeAt
from recursive.core.analysis.queries import callees_in, holds_array
from recursive.core.base.function import Function
from recursive.core.ir import Block, Value
from recursive.core.ops import checks, control, objects, subroutines
from recursive.core.specialise import merges
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.context import Context
from recursive.core.specialise.flow import Label, Symbols
from recursive.core.specialise.frames import Subroutine
from recursive.core.specialise.heap import Field
from recursive.core.specialise.merges import Pattern, Slot, holes_in
from recursive.core.specialise.outcomes import PathEnded, Unsupported
from recursive.core.specialise.patterns import JoinFailure, abstract, generalise, local_records
from recursive.core.specialise.symbols import Record, Symbol, describe
from recursive.core.support.reachable import breadth_first
from recursive.core.support.remedies import Remedy


def call(cx: Context, function: Function, arguments: Symbols) -> Symbol:
    if any(loop.site in cx.heap.loops_over_deques for loop in cx.rolled):  # it may change that
        raise Unsupported("a recursive function is called in a loop over a deque", Remedy.COPY)
    cx.heap.keep_writes_in_memory()
    records, given = _reach(cx, arguments)
    subroutine = _find(cx, function, records, given) or _make(cx, function, records, given)
    inputs = _widened(cx, subroutine.inputs, given)
    if inputs != subroutine.inputs or not subroutine.outputs:
        subroutine.inputs = inputs
        cx.ir.exit()  # it is about to be specialised again, or else it never returns
    passed = _send(cx, inputs, given)
    cx.deopt_state(ResumeAt.INSIDE, received=records)
    levels = len(cx.frames) - cx.activation.first_frame
    node = cx.ir.node(
        subroutines.CALL, [*passed, cx.ir.exit_target()], callee=subroutine.graph, _levels=levels
    )
    (result,) = _receive(
        cx,
        subroutine.outputs,
        node.add_result,
        lambda results: cx.deopt_state(ResumeAt.INSIDE, results[0]),
    )
    return result


def finish(cx: Context, body: Block) -> None:
    """Put in their graphs the bodies that `body` leads to, once nothing more will be added."""
    bodies = {subroutine.graph: subroutine.body for subroutine in cx.subroutines}
    for graph in breadth_first(callees_in(body), lambda caller: callees_in(caller.body)):
        if inner := bodies.get(graph):
            graph.body.params = inner.params
            graph.body.replace_nodes(inner.nodes)


def _reach(cx: Context, arguments: Symbols) -> tuple[list[Record], Pattern]:
    """The new objects that the arguments lead to, and all the slots of the signature."""
    heap, given = cx.heap, dict[Slot, Symbol](enumerate(arguments))
    records = [*dict.fromkeys(it for symbol in arguments for it in local_records(symbol))]
    for record in records:  # which grows
        for name in heap.state[record]:
            given[record, name] = held = heap.read(record, name)
            records += [it for it in dict.fromkeys(local_records(held)) if it not in records]
    return records, given


def _find(
    cx: Context, function: Function, records: list[Record], given: Pattern
) -> Subroutine | None:
    for known in (it for it in cx.subroutines if it.function is function):
        is_alike = known.records == records and known.inputs.keys() == given.keys()
        if known.is_open and not is_alike:
            _refuse(cx, *{*records}.symmetric_difference(known.records) or records)
        if known.is_open:
            return known
        with contextlib.suppress(JoinFailure):
            if is_alike and all(generalise(it, given[k]) is it for k, it in known.inputs.items()):
                cx.flow.visits += known.visits
                return known
    return None


def _make(cx: Context, function: Function, records: list[Record], given: Pattern) -> Subroutine:
    flow, count = cx.flow, len(cx.subroutines)
    subroutine = Subroutine(function, records, _widened(cx, {}, given))
    start = flow.mark()
    try:
        while True:
            cx.subroutines[count:] = [subroutine]  # any later ones have called its old signature
            guess = subroutine.inputs, subroutine.outputs
            _specialise(cx, subroutine)
            if guess == (subroutine.inputs, subroutine.outputs):
                break
            flow.roll_back(start)
    except BaseException:
        del cx.subroutines[count:]
        raise
    subroutine.is_open, subroutine.visits = False, flow.visits[start.visits :]
    if len(flow.graph_breaks) > start.graph_breaks:  # which each call has to report
        del cx.subroutines[count:]
    return subroutine


def _specialise(cx: Context, subroutine: Subroutine) -> None:
    ir, generic = cx.ir, subroutine.function.graph
    subroutine.body = body = Block()

    def check_in(arguments: Symbols) -> None:
        with cx.calling(subroutine.function, Label()) as frame:
            frame.values.update(zip(generic.body.params, arguments, strict=True))
            cx.deopt_state(ResumeAt.BEFORE)
        ir.guard(ir.emit(subroutines.STACK_HAS_ROOM, [], BOOL))
        ir.node(checks.SAFEPOINT, [ir.exit_target()])

    with cx.in_subroutine(subroutine.records), ir.inside(body), contextlib.suppress(PathEnded):
        arguments = _receive(cx, subroutine.inputs, body.add_param, check_in)
        before = _fields(cx, subroutine.records)
        left: Pattern = {0: cx.inline(subroutine.function, arguments)}
        cx.heap.keep_writes_in_memory()
        for slot, held in _fields(cx, subroutine.records).items():
            if slot not in before:
                _refuse(cx, slot[0])
            if held is not before[slot] or slot in subroutine.outputs:
                left[slot] = held
        made = {record for symbol in left.values() for record in local_records(symbol)}
        if made := made.difference(subroutine.records):
            _refuse(cx, *made)
        subroutine.outputs = _widened(cx, subroutine.outputs, left)
        results = _send(cx, subroutine.outputs, left)
        ir.node(control.RETURN, results, _types=[value.type for value in results])


def _fields(cx: Context, records: Sequence[Record]) -> dict[tuple[Record, Field], Symbol]:
    heap = cx.heap
    return {(it, name): heap.read(it, name) for it in records for name in heap.state[it]}


def _widened(cx: Context, pattern: Pattern, symbols: Pattern) -> Pattern:
    wider = dict(pattern)
    for slot, symbol in symbols.items():
        try:
            wider[slot] = generalise(wider[slot], symbol) if slot in wider else abstract(symbol)
        except JoinFailure as mismatch:
            cx.heap.resolve(mismatch, *([] if isinstance(slot, int) else slot[:1]))
    return wider


def _refuse(cx: Context, *records: Record) -> None:
    reason = f"a recursive function makes or changes {describe(records[0])} that its calls share"
    cx.heap.resolve(JoinFailure(reason, Remedy.LOOP), *records)


def _send(cx: Context, pattern: Pattern, symbols: Pattern) -> list[Value]:
    ir, boxer = cx.ir, Boxer(cx.ir, cx.heap)
    return [
        boxer.box(symbol) if _is_boxed(type) else ir.widen(ir.value(symbol), type)
        for type, symbol in holes_in(pattern, symbols)
    ]


def _receive(
    cx: Context, pattern: Pattern, new: Callable[[Type], Value], check_in: Callable[[Symbols], None]
) -> Symbols:
    """The inverse of `_send`. `check_in` makes a deopt state, while the arrays are objects."""
    ir, types = cx.ir, [type for type, _ in holes_in(pattern)]
    sent = [ir.define(new(DYNAMIC if _is_boxed(type) else type)) for type in types]
    check_in(merges.enter(cx.heap, pattern, iter(sent), cx.heap.state))
    unboxed = (
        ir.emit(objects.UNBOX, [value, ir.exit_target()], type) if holds_array(type) else value
        for value, type in zip(sent, types, strict=True)
    )
    return merges.enter(cx.heap, pattern, unboxed, cx.heap.state)


def _is_boxed(type: Type) -> bool:
    return type == DYNAMIC or holds_array(type)
