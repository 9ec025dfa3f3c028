"""Calls of NumPy and SciPy functions that have no native form, made without leaving the plan.

    %r = Python call[percentile](box(%x), box(%q))
    %c = deopt state(%r, ...)                     resumes just after the call
    %y = unbox(%r, %c)                           as the type that trials predicted

A wrong prediction or an exception takes that exit, so the function runs exactly once either way.
It gets only numbers, arrays and constants, so it cannot reach the user's code or objects.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recursive.annotations.join import join
from recursive.annotations.types import DYNAMIC, INT, Array, Union
from recursive.annotations.values import type_of
from recursive.core.analysis.liveness import Entry
from recursive.core.ir import Attributes, Value
from recursive.core.library.facts import Fact
from recursive.core.ops import objects, routines
from recursive.core.rules import Context, Symbol, Unsupported, probing, registry
from recursive.core.specialise import calls
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.loading import is_plain_tuple
from recursive.core.specialise.symbols import (
    NONE,
    Known,
    array_type,
    class_of,
    is_array,
    is_built,
    is_tuple,
    scalar_type,
    tuple_of,
)


def call(
    cx: Context, callee: Symbol, args: Sequence[Symbol], kwargs: Mapping[str, Symbol]
) -> Symbol:
    """A call in the user's code: natively if possible, else by a Python call if that is."""
    mark = cx.flow.mark()
    try:
        return calls.call(cx, callee, args, kwargs)
    except Unsupported as obstacle:
        function, args = unbound(cx, cx.member(callee), args)
        if cx.is_atomic or cx.is_cautious or not registry.allows_python_call(function):
            raise
        if any(map(_has_lost_strides, args)):
            raise
        cx.flow.roll_back(mark)
        if not have_one_type(examples := probing.results_of(cx, function, args, kwargs)):
            raise
        return python_call(cx, function, args, kwargs, examples, obstacle)


def _has_lost_strides(argument: Symbol) -> bool:
    """Native code does not keep those of an empty array, yet they can decide a result's order."""
    if is_tuple(argument):
        return any(map(_has_lost_strides, argument.parts))
    if not is_array(argument) or not argument.node or argument.node.op is objects.UNBOX:
        return False
    return array_type(argument).rank > 1 and 0 in array_type(argument).shape


def unbound(cx: Context, callee: Symbol, args: Sequence[Symbol]) -> tuple[Any, Sequence[Symbol]]:
    if is_built(callee, getattr):
        owner, name = callee.parts[0], cx.constant(callee.parts[1], "the method's name")
        return getattr(class_of(owner), name, None), [owner, *args]
    if is_built(callee, types.MethodType) and isinstance(callee.parts[0], Known):
        return callee.parts[0].value, [callee.parts[1], *args]
    if not isinstance(callee, Known) or not callable(callee.value):
        return None, args
    is_admitted = not cx.sandbox or cx.sandbox.admit(callee.value) is callee.value
    return (callee.value if is_admitted else None), args


def have_one_type(examples: Sequence[Any]) -> bool:
    """Whether they are all None, or numbers, arrays of numbers or tuples of such, of one form."""
    if len({type(example) for example in examples}) != 1:
        return False
    if is_plain_tuple(type(first := examples[0])):
        is_even = len(set(map(len, examples))) == 1
        return is_even and all(map(have_one_type, zip(*examples, strict=True)))
    if isinstance(first, np.ndarray | np.generic):
        return first.dtype.kind in "biufc" and not isinstance(join(*map(type_of, examples)), Union)
    return first is None or isinstance(first, int | float)


def python_call(
    cx: Context,
    function: Callable[..., Any],
    args: Sequence[Symbol],
    kwargs: Mapping[str, Symbol],
    examples: Sequence[Any],
    obstacle: Unsupported,
) -> Symbol:
    boxed = [*map(Boxer(cx.ir, cx.heap).box, (*args, *kwargs.values()))]
    attrs: Attributes = {
        "function": function,
        "keywords": tuple(kwargs),
        "_graph_break": cx.graph_break(obstacle),
    }
    attrs["_runs_python"] = not _is_brief(function, [*args, *kwargs.values()], examples[0])
    result = cx.ir.emit(routines.PYTHON_CALL, boxed, DYNAMIC, **attrs)
    cx.deopt_state(Entry.INSIDE, result)
    return _expect(cx, result, examples, Fact.RAGGED.holds_for(function))


def _is_brief(function: object, args: Sequence[Symbol], result: object) -> bool:
    """Whether it is C code on a few numbers, which runs no bytecode and keeps the GIL."""
    is_in_c = isinstance(function, np.ufunc | types.BuiltinFunctionType)
    return is_in_c and np.isscalar(result) and all(map(scalar_type, args))


def _expect(cx: Context, pointer: Value, examples: Sequence[Any], is_ragged: bool) -> Symbol:
    ir, cls = cx.ir, type(examples[0])
    if examples[0] is None:
        ir.guard(ir.is_object(pointer, None))
        return NONE
    joined = join(*map(type_of, examples))
    if isinstance(joined, Array) and is_ragged:
        joined = replace(joined, shape=tuple(1 if size == 1 else None for size in joined.shape))
    value = ir.emit(objects.UNBOX, [pointer, ir.exit_target()], joined)
    if not is_plain_tuple(cls):
        return value
    columns = list(zip(*examples, strict=True))
    ir.guard(ir.equal(ir.emit(objects.LENGTH, [value], INT), len(columns)))
    load = functools.partial(ir.emit, objects.LOAD_ITEM, type=DYNAMIC)
    items = [_expect(cx, load([value, i]), column, is_ragged) for i, column in enumerate(columns)]
    return tuple_of(items, cls)
