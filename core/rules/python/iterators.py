"""Builtins that make or consume iterators."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

from recursive.annotations.types import BOOL, FLOAT, INT
from recursive.core.base import continuations
from recursive.core.ops.python import BINARY, COMPARISONS
from recursive.core.rules import Context, Symbol, is_default, rule
from recursive.core.rules.numpy.operands import as_flag
from recursive.core.rules.python import operators
from recursive.core.specialise import attributes, calls, iteration, sequences, symbols
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.flow import Label, Symbols
from recursive.core.specialise.heap import LoopVariables
from recursive.core.specialise.iteration import for_each, new_iterator, source_of
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    FALSE,
    MISSING,
    NONE,
    ZERO,
    Built,
    Known,
    is_array,
    is_built,
)


@rule(iter, forwards=True)
def _iter(cx: Context, iterable: Symbol, /) -> Symbol:
    if iteration.is_iterator(cx, iterable):
        return iterable
    return new_iterator(cx, iter, source_of(cx, iterable))


@rule(continuations.rebuild, forwards=True)
def _rebuild(cx: Context, description: Symbol, /) -> Symbol:
    def source(part: Symbol) -> Symbol:
        if not is_built(part, symbols.make_partial):
            return part
        maker, parts, _ = part.parts
        return Built(
            cx.constant(maker, "the iterator"), (*map(source, sequences.items(cx, parts)),)
        )

    made = source(description)
    return made if made is description else new_iterator(cx, iter, made)


@rule(next, forwards=True)
def _next(cx: Context, iterator: Symbol, default: Symbol = MISSING, /) -> Symbol:
    """Of one that is not used again, as in `next(iter(x))` and `next(y for y in x if test(y))`."""
    if not iteration.is_iterator(cx, iterator := cx.member(iterator)):
        raise symbols.no_native_form("`next` of", iterator)

    def search(found: Label) -> Symbols:
        for_each(cx, iterator, lambda item: cx.flow.jump(found, [item]))
        cx.ir.guard(default is not MISSING)
        return [default]

    return cx.flow.scope(search)[0]


@rule(enumerate, forwards=True)
def _enumerate(cx: Context, iterable: Symbol, start: Symbol = ZERO) -> Symbol:
    return new_iterator(cx, enumerate, source_of(cx, iterable), as_symbol(as_index(cx, start)))


@rule(zip, forwards=True)
def _zip(cx: Context, *iterables: Symbol, strict: Symbol = FALSE) -> Symbol:
    sources = [source_of(cx, iterable) for iterable in iterables]
    if as_flag(cx, strict, "strict"):
        functools.reduce(cx.ir.same_size, [iteration.length_of(cx, s) for s in sources] or [0])
        return new_iterator(cx, symbols.strict_zip, *sources)
    return new_iterator(cx, zip, *sources)


@rule(reversed, forwards=True)
def _reversed(cx: Context, sequence: Symbol, /) -> Symbol:
    sequence = cx.member(sequence)
    if method := attributes.special_method(sequence, "__reversed__"):
        return calls.call(cx, method, [])
    is_indexed = is_array(sequence) or is_built(sequence, range) or symbols.is_string(sequence)
    if not (is_indexed or sequences.is_sequence(sequence)):
        raise symbols.no_native_form("reversing", sequence)
    iteration.length_of(cx, sequence)
    cx.heap.reversed.add(sequence)
    return new_iterator(cx, reversed, sequence)


@rule(map, forwards=True)
def _map(cx: Context, function: Symbol, first: Symbol, /, *others: Symbol) -> Symbol:
    return new_iterator(cx, map, function, *(source_of(cx, x) for x in (first, *others)))


rule(list, forwards=True)(iteration.collect)


@rule(tuple, forwards=True)
def _tuple(cx: Context, iterable: Symbol = symbols.EMPTY, /) -> Symbol:
    with cx.atomically():
        return symbols.tuple_of(iteration.items_of(cx, iterable))


def _fold(cx: Context, iterable: Symbol, initial: Symbols, step: Callable[..., Symbols]) -> Symbols:
    """`for item in iterable: state = step(item, *state)`"""
    state = LoopVariables(cx.heap, initial)
    for_each(cx, iterable, lambda item: state.set(*step(item, *state.get())))
    return state.finish()


@rule(sum, forwards=True)
def _sum(cx: Context, iterable: Symbol, /, start: Symbol = ZERO) -> Symbol:
    cx.ir.guard(not (isinstance(start, Known) and isinstance(start.value, str | bytes)))

    def add(item: Symbol, total: Symbol, error: Symbol) -> Symbols:
        return cx.for_each_member([total, item], lambda: _add(cx, total, error, item))

    total, error = _fold(cx, iterable, [start, Known(0.0)], add)
    return cx.for_each_member([total], lambda: [_settled(cx, cx.member(total), error)])[0]


def _add(cx: Context, total: Symbol, error: Symbol, item: Symbol) -> Symbols:
    """From Python 3.12, `sum` carries the rounding error of its floats."""
    total, item = cx.member(total), cx.member(item)
    if sys.version_info >= (3, 12) and symbols.scalar_type(total) == FLOAT:
        if symbols.scalar_type(item) == FLOAT:
            return sequences.items(cx, calls.call(cx, Known(_add_carrying), [total, error, item]))
        if symbols.scalar_type(item) not in (BOOL, INT):
            total, error = _settled(cx, total, error), Known(0.0)
    return operators.binary(cx, BINARY["+"], total, item), error


def _settled(cx: Context, total: Symbol, error: Symbol) -> Symbol:
    if sys.version_info < (3, 12) or symbols.scalar_type(total) != FLOAT:
        return total
    with cx.atomically():
        return calls.call(cx, Known(_add_error), [total, error])


def _add_carrying(total: float, error: float, item: float) -> tuple[float, float]:
    new = total + item
    lost = (total - new) + item if abs(total) >= abs(item) else (item - new) + total
    return new, error + lost


def _add_error(total: float, error: float) -> float:
    return total + error if error and error - error == 0.0 else total


@rule(functools.reduce, forwards=True)
def _reduce(cx: Context, fn: Symbol, iterable: Symbol, initial: Symbol = MISSING, /) -> Symbol:
    def step(item: Symbol, total: Symbol) -> Symbols:
        def combine() -> Symbols:
            is_first = symbols.is_missing(so_far := cx.member(total))
            return [item if is_first else calls.call(cx, fn, [so_far, item])]

        return cx.for_each_member([total], combine)

    return _found(cx, *_fold(cx, iterable, [initial], step))


def _found(cx: Context, result: Symbol, default: Symbol = MISSING) -> Symbol:
    """The result of a fold, which is still `MISSING` if there were no items."""

    def settle() -> Symbols:
        found = default if symbols.is_missing(cx.member(result)) else cx.member(result)
        cx.ir.guard(found is not MISSING)
        return [found]

    return cx.for_each_member([result], settle)[0]


@rule({min: "<", max: ">"}, forwards=True)
def _extreme(
    symbol: str, cx: Context, *args: Symbol, key: Symbol = NONE, default: Symbol = MISSING
) -> Symbol:
    cx.ir.guard(len(args) == 1 or (len(args) > 1 and default is MISSING))

    def consider(item: Symbol, best: Symbol, to_beat: Symbol) -> Symbols:
        score = item if is_default(key) else calls.call(cx, key, [item])

        def choose() -> Symbols:
            if symbols.is_missing(cx.member(to_beat)):
                return [item, cx.member(score)]
            wins = operators.truth(cx, operators.binary(cx, COMPARISONS[symbol], score, to_beat))
            return cx.flow.branch(wins, lambda: [item, score], lambda: [best, to_beat])

        return cx.for_each_member([to_beat, score], choose)

    iterable = args[0] if len(args) == 1 else symbols.tuple_of(args)
    return _found(cx, _fold(cx, iterable, [MISSING, MISSING], consider)[is_default(key)], default)


@rule({any: True, all: False}, forwards=True)
def _search(wanted: bool, cx: Context, iterable: Symbol, /) -> Symbol:
    def search(found: Label) -> Symbols:
        def test(item: Symbol) -> None:
            truth = cx.decide(item, lambda: as_symbol(operators.truth(cx, item)))
            hit = truth if wanted else cx.ir.negate(truth)
            cx.flow.branch(hit, lambda: cx.flow.jump(found, [Known(wanted)]), tuple)

        for_each(cx, iterable, test)
        return [Known(not wanted)]

    return cx.flow.scope(search)[0]
