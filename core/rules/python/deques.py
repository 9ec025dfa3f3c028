"""The methods of `deque`."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

from recursive.core.rules.registry import rule
from recursive.core.specialise import sequences
from recursive.core.specialise.context import Context
from recursive.core.specialise.deques import change, is_deque, item, length, source_of
from recursive.core.specialise.symbols import NONE, Symbol


def _add(method: Callable[..., Any], cx: Context, queue: Symbol, value: Symbol, /) -> Symbol:
    cx.ir.guard(is_deque(queue := cx.member(queue)))
    change(cx, method, queue, value)
    sequences.note_stored(cx, source_of(cx, queue), value)
    return NONE


def _remove(method: Callable[..., Any], end: int, cx: Context, queue: Symbol, /) -> Symbol:
    cx.ir.guard(is_deque(queue))
    removed = item(cx, queue, cx.ir.position(end, length(cx, queue)))
    change(cx, method, queue)
    return removed


rule(deque.append, forwards=True)(functools.partial(_add, deque.append))
rule(deque.appendleft, forwards=True)(functools.partial(_add, deque.appendleft))
rule(deque.pop)(functools.partial(_remove, deque.pop, -1))
rule(deque.popleft)(functools.partial(_remove, deque.popleft, 0))


@rule(deque.clear)
def _clear(cx: Context, queue: Symbol, /) -> Symbol:
    cx.ir.guard(is_deque(queue))
    change(cx, deque.clear, queue)
    return NONE


@rule(deque.maxlen)
def _maxlen(cx: Context, queue: Symbol) -> Symbol:
    pointer = cx.ir.value(queue)
    limits = [example.maxlen for example in cx.loader.examples_of(pointer)]
    loaded = cx.ir.load_attribute(pointer, "maxlen")
    return cx.loader.load(loaded, limits, (deque, "maxlen"))
