"""Deques, which stay in memory as long lists do. CPython's own methods change them."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from recursive.annotations.types import INT, Instance
from recursive.core.ir import Value
from recursive.core.ops import objects
from recursive.core.specialise.builder import Size, as_symbol
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import Symbol, class_of
from recursive.core.support.remedies import Remedy


def is_deque(symbol: Symbol) -> bool:
    return class_of(symbol) is deque


def source_of(cx: Context, queue: Symbol) -> Hashable:
    """Names the deque, for learning what is put into it."""
    return cx.loader.sources.get(cx.ir.value(queue), deque)


def _call(cx: Context, function: Callable[..., Any], *arguments: Symbol) -> Value:
    return cx.ir.call_builtin(function, *map(cx.box, arguments))


def length(cx: Context, queue: Symbol) -> Size:
    return cx.ir.emit(objects.LENGTH, [cx.ir.value(queue)], INT)


def item(cx: Context, queue: Symbol, index: Size) -> Symbol:
    """`index` is known to be in range."""
    examples = [held for example in cx.loader.examples_of(cx.ir.value(queue)) for held in example]
    return cx.loader.load(
        _call(cx, operator.getitem, queue, as_symbol(index)), examples, source_of(cx, queue)
    )


def next_item(cx: Context, queue: Symbol, index: Size) -> Symbol:
    """For a loop, during which no deque may change: Python would raise if it were this one."""
    cx.heap.loops_over_deques.update(loop.site for loop in cx.rolled[-1:])
    return item(cx, queue, index)


def as_list(cx: Context, queue: Symbol) -> Value:
    """For a caller that only reads it."""
    ir, loader = cx.ir, cx.loader
    items = ir.emit(objects.UNBOX, [_call(cx, list, queue), ir.exit_target()], Instance(list))
    loader.examples[items] = [*map(list, loader.examples_of(ir.value(queue)))]
    loader.sources[items] = source_of(cx, queue)
    return items


def change(cx: Context, method: Callable[..., Any], queue: Symbol, *arguments: Symbol) -> None:
    if any(loop.site in cx.heap.loops_over_deques for loop in cx.rolled):
        raise Unsupported("a deque changes in a loop over a deque", Remedy.COPY)
    _call(cx, method, queue, *arguments)
    cx.ir.deopt_state = None
