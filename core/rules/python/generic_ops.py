"""The specialiser's rule for each op of a generic graph, expressions included."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from recursive.core.analysis.liveness import ResumeAt, free_values, leaves
from recursive.core.analysis.trip_counts import count_trips
from recursive.core.datamodel.objects import reads_mode
from recursive.core.ir import Node, Op
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import control, python
from recursive.core.rules import Context, Symbol, Unsupported, python_calls
from recursive.core.rules.into_python import pulling
from recursive.core.rules.python import operators, preconditions, subscripts
from recursive.core.specialise import attributes, calls, dicts, iteration, names, sequences, symbols
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.context import RolledLoop
from recursive.core.specialise.flow import Label, Symbols
from recursive.core.specialise.frames import OpenLoop
from recursive.core.specialise.heap import LoopVariables
from recursive.core.specialise.outcomes import PathEnded, Undecided
from recursive.core.specialise.symbols import (
    MISSING,
    NONE,
    Built,
    Known,
    Record,
    class_of,
    lift,
    tuple_of,
)
from recursive.core.support.remedies import Remedy

HANDLERS: dict[Op, Callable[..., Any]] = {}
_REMEDIES = {
    **dict.fromkeys((python.FORMAT, python.CONCAT), Remedy.NO_TEXT),
    **dict.fromkeys((python.SET_GLOBAL, python.DEL_GLOBAL), Remedy.ATTRIBUTE),
    python.SET: Remedy.FLAGS,
    python.IMPORT: Remedy.IMPORT,
}
"""For the ops that have no handler."""
_WORDS = {
    **dict.fromkeys((python.FORMAT, python.CONCAT), "an f-string"),
    **dict.fromkeys((python.SET_GLOBAL, python.DEL_GLOBAL), "changing a global"),
}
_BINARY = (*python.BINARY.values(), *python.AUGMENTED.values(), *python.COMPARISONS.values())
_CELL = "cell_contents"
_MOST_PEELED = 8


def _handles(*ops: Op) -> Callable[[Callable[..., Any]], None]:
    """Register `handler(cx, node, *inputs)`, which gives one symbol, a list of them, or nothing."""
    return lambda handler: HANDLERS.update(dict.fromkeys(ops, handler))


def visit(cx: Context, node: Node, *inputs: Symbol) -> Symbols:
    if not (handler := HANDLERS.get(node.op)):
        error, remedy = node.attrs.get("error"), _REMEDIES.get(node.op, Remedy.REWRITE)
        what = _WORDS.get(node.op, f"`{node.op.name}`")
        reason = error.message if error else f"{what} has no native form"
        raise Unsupported(reason, remedy)
    result = handler(cx, node, *inputs)
    return result if isinstance(result, (list, tuple)) else [result] * len(node.results)


def _present(cx: Context, symbol: Symbol) -> Symbol:
    if isinstance(symbol, Known):
        cx.ir.guard(not symbols.is_missing(symbol))
    elif not (isinstance(symbol, Record) or symbols.is_array(symbol) or symbols.is_dynamic(symbol)):
        cx.ir.guard(cx.ir.negate(operators.is_same(cx, symbol, MISSING)))
    return symbol


def _calling(builtin: object) -> Callable[..., Symbol]:
    return lambda cx, *inputs: calls.call(cx, Known(builtin), inputs)


_SAME_AS: dict[Op, Callable[..., Symbol | None]] = {
    python.BIND: lambda cx, value: value,
    python.CHECK_BOUND: _present,
    python.CELL: lambda cx, initial=MISSING: cx.heap.new(types.CellType, cx.site, {_CELL: initial}),
    python.CELL_GET: lambda cx, it: _present(cx, attributes.read_field(cx, cx.member(it), _CELL)),
    python.CELL_SET: lambda cx, it, value: attributes.write_field(cx, cx.member(it), _CELL, value),
    python.GETITEM: subscripts.get_item,
    python.SETITEM: subscripts.set_item,
    python.APPEND: _calling(list.append),
    python.EXTEND: _calling(list.extend),
    python.ITER: _calling(iter),
    python.TO_TUPLE: _calling(tuple),
    python.SLICE: lambda cx, *parts: Built(slice, parts),
    python.TUPLE: lambda cx, *items: tuple_of(items),
    python.LIST: lambda cx, *items: sequences.new_list(cx, items),
    python.DICT: lambda cx, *flat: dicts.new_dict(cx, zip(flat[::2], flat[1::2], strict=True)),
    control.RAISE: lambda cx, *_: cx.ir.exit(),
}
"""The ops that need nothing of their nodes but the inputs."""


@_handles(*_SAME_AS)
def _same_as(cx: Context, node: Node, *inputs: Symbol) -> Symbol | None:
    return _SAME_AS[node.op](cx, *inputs)


# Names


@_handles(control.CONSTANT)
def _constant(cx: Context, node: Node) -> Symbol:
    return lift(node.attrs["value"])


@_handles(python.GLOBAL)
def _global(cx: Context, node: Node) -> Symbol:
    value = names.read_global(cx, node.attrs["name"])
    return value if cx.frame.function.bindings.is_fixed else _present(cx, value)


@_handles(python.PRECONDITION)
def _precondition(cx: Context, node: Node) -> None:
    preconditions.guard(cx, node.attrs["_conditions"])


@_handles(python.CLOSURE)
def _closure(cx: Context, node: Node, *parts: Symbol) -> Symbol:
    function = cx.frame.function.nested(node.attrs["graph"])
    return Built(calls.Closure(function, tuple(node.attrs["defaults"])), parts)


# Objects and calls


@_handles(python.GETATTR)
def _getattr(cx: Context, node: Node, owner: Symbol) -> Symbol:
    if isinstance(owner := cx.member(owner), Record) and _starts_update(node):
        cx.heap.expect_write(owner, node.attrs["name"])
    found = attributes.get_attribute(cx, owner, node.attrs["name"])
    if symbols.is_missing(found) and reads_mode(node) and class_of(owner) in cx.program.with_mode:
        return Known(True)
    return _present(cx, found)


def _starts_update(read: Node) -> bool:
    """As in `self.count += 1`."""
    return any(
        store.op is python.SETATTR
        and store.inputs[0] is read.inputs[0]
        and store.attrs["name"] == read.attrs["name"]
        for user in read.result.users
        if isinstance(user.op, python.Operator)
        for store in user.result.users
    )


@_handles(python.SETATTR)
def _setattr(cx: Context, node: Node, owner: Symbol, value: Symbol) -> None:
    attributes.set_attribute(cx, owner, node.attrs["name"], value)


@_handles(python.CALL)
def _call(cx: Context, node: Node, callee: Symbol, *arguments: Symbol) -> Symbol:
    return python_calls.call(cx, callee, *spread_arguments(cx, node, arguments))


def spread_arguments(
    cx: Context, node: Node, arguments: Symbols
) -> tuple[list[Symbol], dict[str, Symbol]]:
    """The positional and keyword arguments of a call, with those after `*` and `**` unpacked."""
    args: list[Symbol] = []
    kwargs: dict[str, Symbol] = {}
    for keyword, argument in zip(node.attrs["keywords"], arguments, strict=True):
        if keyword is None:
            args.append(argument)
        elif keyword == "*":
            args += iteration.items_of(cx, argument)
        else:
            added = calls.spread_keywords(cx, argument) if keyword == "**" else {keyword: argument}
            cx.ir.guard(kwargs.keys().isdisjoint(added))
            kwargs |= added
    return args, kwargs


# Operators


@_handles(*python.UNARY.values(), *_BINARY)
def _operator(cx: Context, node: Node, *operands: Symbol) -> Symbol:
    assert isinstance(node.op, python.Operator)
    apply = operators.unary if len(operands) == 1 else operators.binary
    return apply(cx, node.op, *operands)


@_handles(python.NOT, *python.TESTS.values())
def _test(cx: Context, node: Node, *operands: Symbol) -> Symbol:
    test = subscripts.is_in if node.op in (python.IN, python.NOT_IN) else operators.is_same
    holds = operators.truth(cx, *operands) if node.op is python.NOT else test(cx, *operands)
    return as_symbol(holds if node.op in (python.IS, python.IN) else cx.ir.negate(holds))


# Containers


@_handles(python.UNPACK)
def _unpack(cx: Context, node: Node, iterable: Symbol) -> Symbols:
    targets, star = len(node.results), node.attrs.get("star")
    if star is None:
        return list(iteration.items_of(cx, iterable, targets))
    items = iteration.items_of(cx, iterable)
    cx.ir.guard(len(items) >= targets - 1)
    end = len(items) - (targets - star - 1)
    return [*items[:star], sequences.new_list(cx, items[star:end]), *items[end:]]


# Control flow


@_handles(control.IF)
def _if(cx: Context, node: Node, test: Symbol) -> Symbols:
    then, otherwise = node.blocks
    condition = cx.decide(test, lambda: as_symbol(operators.truth(cx, test)))
    return cx.flow.branch(condition, lambda: cx.run(then), lambda: cx.run(otherwise))


@_handles(control.FOR)
def _for(cx: Context, node: Node, iterable: Symbol, *initial: Symbol) -> Symbols:
    frame, (body, exhausted) = cx.frame, node.blocks

    def whole(done: Label) -> Symbols:
        carried = LoopVariables(cx.heap, initial)

        def head(remaining: Symbol) -> None:
            frame.node, frame.loops[node] = node, OpenLoop(done, Label(), remaining)
            frame.values.update(zip(body.params[1:], carried.get(), strict=True))
            cx.deopt_state(ResumeAt.LOOP_HEAD)

        def step(item: Symbol, remaining: Symbol) -> None:
            def run(next: Label) -> Symbols:
                frame.loops[node] = OpenLoop(done, next, remaining)
                return cx.run(body, [item, *carried.get()])

            carried.set(*cx.flow.scope(run))
            frame.node = node

        try:
            pulling.iterate(cx, iterable, step, head)
        except Undecided:
            step(iterable, NONE)  # only to find what else is in the way
        return cx.run(exhausted, carried.finish())

    return cx.flow.scope(whole)


@_handles(control.LOOP)
def _loop(cx: Context, node: Node, *initial: Symbol) -> Symbols:
    frame, (body,) = cx.frame, node.blocks
    carried = LoopVariables(cx.heap, initial)

    def step(done: Label) -> None:
        def run(next: Label) -> Symbols:
            frame.node, frame.loops[node] = node, OpenLoop(done, next, None)
            frame.values.update(zip(body.params, values := carried.get(), strict=True))
            cx.deopt_state(ResumeAt.LOOP_HEAD)
            iteration.safepoint(cx)
            return cx.run(body, values)

        cx.rolled.append(RolledLoop(cx.site, None, None))
        try:
            carried.set(*cx.flow.scope(run))
        finally:
            cx.rolled.pop()

    def peeled(done: Label) -> Symbols:
        def run(next: Label) -> Symbols:
            frame.loops[node] = OpenLoop(done, next, None)
            return cx.run(body, carried.get())

        for _ in range(trips):
            carried.set(*cx.flow.scope(run))
        cx.stand_at(node)
        return iteration.repeat(cx, step)

    trips = _few_trips(cx, node)
    results = cx.flow.scope(peeled) if trips else iteration.repeat(cx, step)
    carried.discard()
    return results


def _few_trips(cx: Context, loop: Node) -> int:
    """Of a short count over numbers, as in Horner's rule. LLVM takes longer over it as a loop."""
    given = {value: cx.frame.values[value] for value in free_values([loop])}
    if not cx.target.keeps_objects or any(symbols.is_array(given[it]) for it in loop.inputs):
        return 0
    constants = {value: it.value for value, it in given.items() if isinstance(it, Known)}
    known = {value: number for value, number in constants.items() if type(number) is int}
    return count_trips(loop, known, _MOST_PEELED) or 0


@_handles(control.BREAK, control.CONTINUE)
def _jump(cx: Context, node: Node, *values: Symbol) -> None:
    loop = cx.frame.loops[node.attrs["target"]]
    cx.flow.jump(loop.done if node.op is control.BREAK else loop.next, values)


@_handles(control.RETURN)
def _return(cx: Context, node: Node, value: Symbol) -> None:
    if len(cx.frames) > 1:
        cx.flow.jump(cx.frame.returned, [value])
    boxer = Boxer(cx.ir, cx.heap)
    boxer.write_back()
    cx.ir.node(control.RETURN, [boxer.box(value)])
    cx.flow.jump(cx.frame.returned)


@_handles(control.TRY)
def _try(cx: Context, node: Node) -> Symbols:
    """Native code never raises. It exits, and the base tier then raises and handles."""
    body, _, otherwise, cleanup = node.blocks
    if len(cleanup.nodes) > 1 and any(leaves(jump, [node]) for jump in node.walk()):
        raise Unsupported("a jump out through `finally` has no native form", Remedy.OWN_FUNCTION)
    edges = len(cx.flow.edges)
    try:
        values = cx.run(body)
    except PathEnded:
        if len(cx.flow.edges) == edges and _can_recover(node):
            # An exit would leave all that follows to the base tier, at every call.
            raise Unsupported("this `try` always ends in its handler", Remedy.TEST_FIRST) from None
        raise
    results = cx.run(otherwise, values)
    if len(cleanup.nodes) > 1:
        with cx.atomically():
            cx.run(cleanup)
    return results


def _can_recover(attempt: Node) -> bool:
    handler = attempt.blocks[1]
    jumps_out = any(leaves(jump, [attempt]) for jump in handler.walk())
    return jumps_out or handler.terminator.op is control.END


@_handles(control.WITH)
def _with(cx: Context, node: Node, manager: Symbol) -> None:
    """The base tier cannot resume in the body, so an exit from there starts the statement again."""
    manager, graph_breaks = cx.member(manager), len(cx.flow.graph_breaks)
    is_quiet = class_of(manager) is np.errstate and iteration.is_iterator(cx, manager)
    if not is_quiet or any(inner.op in control.GENERIC_LOOPS for inner in node.walk()):
        raise Unsupported("this `with` has no native form", Remedy.OWN_FUNCTION)
    iteration.source_of(cx, manager)  # like an iterator, it can be used once
    try:
        with cx.atomically():
            cx.run(node.blocks[0], [NONE])
    finally:
        if len(cx.flow.graph_breaks) > graph_breaks:  # which a region of its own may not have
            del cx.flow.graph_breaks[graph_breaks:]
            raise Unsupported(
                "this `with` holds code that is not native as one step", Remedy.OWN_FUNCTION
            )


@_handles(python.YIELD)
def _yield(cx: Context, node: Node, value: Symbol) -> Symbol:
    is_guarded = any(owner.op is control.TRY for owner in node.ancestors())
    if not cx.frame.consumer or is_guarded:
        raise Unsupported("`yield` hands control to Python", Remedy.CONSUME)
    cx.frame.consumer(value)
    return NONE
