"""The target for a function that is being differentiated.

Factorisations stay whole. And since a derivative need not be native, it may call a library that has
no native form, as long as that is known not to write to anything that the graph reads.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from recursive.annotations.layout import Layout
from recursive.annotations.signatures import bind
from recursive.annotations.types import Array, Instance, Scalar
from recursive.core.autodiff.ops import LIMIT, SILENCE
from recursive.core.autodiff.runtime.numerics import silence
from recursive.core.ir import Node, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.library.facts import Fact
from recursive.core.objects.directives import Scripted
from recursive.core.objects.gradients import limit_order, past_highest_order
from recursive.core.objects.mro import class_member
from recursive.core.objects.stored import unguarded
from recursive.core.ops import control, python
from recursive.core.ops.linalg import FACTORISATIONS, SOLVE, Factorisation
from recursive.core.rules import python_calls, registry
from recursive.core.rules.differentiable import formula_for
from recursive.core.rules.numpy import indexing, views
from recursive.core.rules.numpy.operands import as_array, broadcast, cast, dtype_of
from recursive.core.rules.python.generic_ops import spread_arguments
from recursive.core.specialise import calls, sequences
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.builder import known_sizes
from recursive.core.specialise.calls import Keywords
from recursive.core.specialise.context import Context
from recursive.core.specialise.flow import Symbols
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import (
    NONE,
    Built,
    Known,
    Symbol,
    array_type,
    class_of,
    is_array,
    scalar_type,
    tuple_of,
)
from recursive.core.specialise.target import Target


class _Lenient(contextlib.nullcontext[tuple[str, ...]]):
    """An `np.errstate(...)` that changes no result. It holds the arguments for `silence`."""


class GradientTarget(Target):
    """Reverse mode, which writes the graph out as Python, and so takes more than native code."""

    defers_to_numpy = False  # what is left to NumPy has no derivative
    speculates = has_subroutines = False

    def __init__(self, arithmetic_may_raise: bool) -> None:
        self._arithmetic_may_raise = arithmetic_may_raise

    def visit(self, cx: Context, node: Node, *inputs: Symbol) -> Symbols:
        if node.op is python.CALL:
            call = cx, cx.member(inputs[0]), *spread_arguments(cx, node, inputs[1:])
            return [_call(*call, self._arithmetic_may_raise)]
        if node.op in (python.FORMAT, python.CONCAT):
            return [_text(cx, node, inputs)]
        if node.op is python.GETATTR and _is_logging(owner := cx.member(inputs[0]), node):
            return [Built(getattr, (owner, Known(node.attrs["name"])))]
        manager = inputs[0] if node.op is control.WITH else None
        if isinstance(manager, Known) and isinstance(manager.value, _Lenient):
            with _silenced(cx, *manager.value.enter_result):
                return cx.run(node.blocks[0], [NONE])
        results = super().visit(cx, node, *inputs)
        if self._arithmetic_may_raise and node.op in (python.SETATTR, python.SETITEM):
            _write_back(cx)
        return results


def _call(cx: Context, callee: Symbol, args: Symbols, kwargs: Keywords, may_raise: bool) -> Symbol:
    function = unguarded(callee.value) if isinstance(callee, Known) else None
    if function is limit_order:
        return _limit(cx, *(cx.constant(it, "the limit") for it in (*args, *kwargs.values())))
    if function is silence:
        is_start, *errors = (cx.constant(it, "this argument") for it in args)
        cx.ir.node(SILENCE, [], is_start=is_start, errors=tuple(errors))
        return NONE
    for scripted in _limited(cx, callee):
        _limit(cx, scripted.highest_order, getattr(scripted.original, "__qualname__", "this"))
    if function is np.errstate and not args:
        modes = {error: cx.constant(mode, "the mode") for error, mode in kwargs.items()}
        if {*modes.values()} <= {"ignore", "warn", None}:
            named = ([error for error in modes if modes[error] == it] for it in ("ignore", "warn"))
            return Known(_Lenient(tuple(map(" ".join, named))))
    if (op := FACTORISATIONS.get(function)) and not kwargs and len(args) == 1 + (op is SOLVE):
        return _factorise(cx, op, [as_array(cx, argument) for argument in args])
    if (formula := formula_for(function)) and bind(inspect.signature(formula), args, kwargs):
        if may_raise:
            _call_for_errors(cx, callee, args, kwargs)
        with _silenced(cx):
            return calls.call(cx, Known(formula), args, kwargs)
    if Fact.DRAWS.holds_for(python_calls.unbound(cx, callee, ())[0]):
        # It stays whole, to be native in the derivative.
        obstacle = Unsupported("this draw changes an array, or gives more than numbers")
        return _call_outside(cx, callee, args, kwargs, obstacle)
    mark = cx.flow.mark()
    try:
        return calls.call(cx, callee, args, kwargs)
    except Unsupported as obstacle:
        cx.flow.roll_back(mark)
        return _call_outside(cx, callee, args, kwargs, obstacle)


def _call_for_errors(cx: Context, callee: Symbol, args: Symbols, kwargs: Keywords) -> None:
    """A formula has other floating-point errors than the function that it replaces."""
    mark = cx.flow.mark()
    try:
        _call_outside(cx, callee, args, kwargs, Unsupported("this call computes nothing"))
    except Unsupported:  # it gives a view, or fails for all arguments of these types
        cx.flow.roll_back(mark)


def _call_outside(
    cx: Context, callee: Symbol, args: Symbols, kwargs: Keywords, obstacle: Unsupported
) -> Symbol:
    args, kwargs = [*map(cx.concrete, args)], {name: cx.concrete(it) for name, it in kwargs.items()}
    given = [*args, *kwargs.values()]
    function, args = python_calls.unbound(cx, callee, args)
    if Fact.REPORTS.holds_for(unguarded(function)) and all(_is_data(cx, it) for it in given):
        examples: Sequence[object] = [None]
    elif registry.allows_python_call(function):
        examples = python_calls.results_of(cx, _leaving_arrays_alone(function), args, kwargs)
    else:
        raise obstacle
    if not python_calls.have_one_type(examples):
        raise obstacle
    _write_back(cx)
    cx.ir.deopt_state = cx.ir.new_deopt_state([])  # never resumed
    return python_calls.python_call(cx, function, args, kwargs, examples, obstacle)


def _write_back(cx: Context) -> None:
    """Store the attributes assigned so far, since an exception from the next op ends the call."""
    is_pending = any(record.pointer and fields for record, fields in cx.heap.state.items())
    if is_pending and not cx.is_atomic:
        Boxer(cx.ir, cx.heap).write_back()
        cx.ir.deopt_state = None


def _leaving_arrays_alone(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a trial, which then fails if the function writes to an array or gives a view of one."""

    @functools.wraps(function, updated=())
    def tried(*args: Any, **kwargs: Any) -> Any:
        given = _arrays_in([*args, *kwargs.values()])
        for array in given:
            array.flags.writeable = False
        result = function(*args, **kwargs)
        if any(np.may_share_memory(made, old) for made in _arrays_in([result]) for old in given):
            raise ValueError("it gives a view")
        return result

    return tried


def _limited(cx: Context, callee: Symbol) -> list[Any]:
    """What `@compile` has made, if `callee` may be that."""
    found = [class_member(class_of(callee), "__call__")]
    if isinstance(callee, Value) and issubclass(class_of(callee), Scripted):
        found += cx.loader.examples_of(callee)
    return [it for it in found if issubclass(type(it), Scripted) and it.highest_order is not None]


def _limit(cx: Context, highest: int, name: str) -> Symbol:
    if highest < 1:
        raise past_highest_order(cx.ir.span, name)
    cx.ir.node(LIMIT, [], highest=highest - 1, name=name)
    return NONE


def _factorise(cx: Context, op: Factorisation, operands: list[Value]) -> Symbol:
    ir, is_single = cx.ir, all(dtype_of(operand) == np.float32 for operand in operands)
    dtype = np.dtype(np.float32 if is_single else np.float64)
    operands = [as_array(cx, cast(cx, operand, dtype)) for operand in operands]
    if is_vector := op is SOLVE and array_type(operands[1]).rank == 1:
        operands[1] = views.insert_axes(cx, operands[1], [1])
    shapes = [ir.sizes(operand) for operand in operands]
    ir.guard(all(len(shape) >= 2 for shape in shapes))
    stack, matrix = broadcast(cx, *(shape[:-2] for shape in shapes)), shapes[-1][-2:]
    _write_back(cx)
    node = ir.node(op, operands)
    for rank in op.ranks:
        shape = known_sizes([*stack, *matrix[:rank]])
        dense = Array(dtype, shape, Layout.dense(shape))
        ir.define(node.add_result(dense if shape else Scalar(dtype.type)))
    if len(node.results) > 1:
        return tuple_of(node.results, type(op.reference(np.eye(1))))
    return indexing.pick(cx, node.result, len(stack) + 1, 0) if is_vector else node.result


def _is_data(cx: Context, symbol: Symbol) -> bool:
    """Whether showing this runs none of the user's code."""
    if sequences.is_sequence(symbol) and not isinstance(symbol, Value):
        return all(_is_data(cx, cx.member(item)) for item in sequences.items(cx, symbol))
    is_simple = class_of(symbol) in (str, type, type(None)) or issubclass(
        class_of(symbol), np.dtype
    )
    return is_simple or is_array(symbol) or scalar_type(symbol) is not None


def _arrays_in(items: Sequence[Any]) -> list[np.ndarray[Any, Any]]:
    inner = [array for it in items if isinstance(it, list | tuple) for array in _arrays_in(it)]
    return [*inner, *(item for item in items if isinstance(item, np.ndarray))]


def _is_logging(owner: Symbol, getter: Node) -> bool:
    is_reporting = getter.attrs["name"] in Fact.REPORTS.names("logging.Logger")
    return class_of(owner) is logging.Logger and is_reporting


def _text(cx: Context, node: Node, parts: Symbols) -> Symbol:
    if not all(_is_data(cx, cx.concrete(part)) for part in parts):
        raise Unsupported("formatting an object has no native form")
    inputs = [*map(Boxer(cx.ir, cx.heap).box, parts)]
    return cx.ir.emit(node.op, inputs, Instance(str), **node.attrs)


@contextlib.contextmanager
def _silenced(cx: Context, *errors: str) -> Iterator[None]:
    cx.ir.node(SILENCE, [], is_start=True, errors=errors)
    yield
    cx.ir.node(SILENCE, [], is_start=False)
