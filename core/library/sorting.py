"""Sorting short rows, and searching sorted ones.

A row is sorted by counting, for each element, those that go before it. That has no branches and
is stable, and on short rows it beats the cost of calling NumPy. NumPy's own sorts are not stable
unless asked, so where the order of equal elements would show, there is a side exit.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from recursive.core.library import indexing, views
from recursive.core.library.operands import as_axis, as_operand, empty, order_of
from recursive.core.library.registry import is_default, rule
from recursive.core.library.terms import (
    Term,
    array_term,
    fold,
    in_order,
    iterate,
    limit,
    loop,
    nest,
    new,
    term,
)
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import NONE, Known, Symbol, is_array

_LAST, _LEFT = Known(-1), Known("left")
_MOST_COMPARISONS = 1024
_MOST_FOR_MEDIAN = 8192
"""`np.median` takes far longer to get started than `np.sort`."""
_LONGEST_CHECKED_TABLE = 2048
_MOST_INTERPOLATED = 256


def _along(cx: Context, a: Symbol, axis: Symbol) -> tuple[Term, int]:
    array = array_term(cx, a)
    if is_default(axis):
        return Term(cx, views.flattened(cx, array.value)), 0
    if not array.sizes:
        raise Unsupported("sorting a scalar has no native form")
    return array, as_axis(cx, axis, len(array.sizes))


def _is_stable(cx: Context, kind: Symbol) -> bool:
    name = cx.constant(kind, "`kind`")
    if name not in (None, "quicksort", "heapsort", "stable", "mergesort"):
        raise Unsupported(f"sorting of kind {name!r} has no native form")
    return name in ("stable", "mergesort")


def _rank(
    array: Term,
    axis: int,
    result: Term,
    entry: Callable[[Term, Term], Term],
    most: int = _MOST_COMPARISONS,
    allows_ties: bool = True,
) -> None:
    """Put `entry(position, element)` of each element at that element's sorted place."""
    cx, length = array.cx, array.sizes[axis]
    limit(cx, cx.ir.checked("mul", cx.ir.product(array.sizes), length), most, "sorting an array")
    others = [k for k in range(len(array.sizes)) if k != axis]
    source, target = (
        Term(cx, views.transposed(cx, x.value, [*others, axis])) for x in (array, result)
    )

    @nest(cx, source.sizes[:-1])
    def _(*row: Term) -> None:
        @loop(cx, 0, length)
        def _(i: Term) -> None:
            element = source[*row, i]
            element.equals(element).guard()

            def count(j: Term, total: Term) -> Term:
                other = source[*row, j]
                return total + ((other < element) | (other.equals(element) & (j < i)))

            place = fold(cx, 0, length, 0, count)
            if not allows_ties:
                smaller = fold(cx, 0, length, 0, lambda j, n: n + (source[*row, j] < element))
                place.equals(smaller).guard()
            target[*row, place] = entry(i, element)


def _sorted(array: Term, axis: int, is_stable: bool, most: int = _MOST_COMPARISONS) -> Term:
    def entry(_: Term, element: Term) -> Term:
        if element.dtype.kind == "f" and not is_stable:  # the two zeros are equal, yet differ
            (element.differs(0) | ~element.apply(np.signbit)).guard()
        return element

    cx = array.cx
    result = Term(cx, empty(cx, array.sizes, array.dtype, order_of(np.array, array.value)))
    _rank(array, axis, result, entry, most)
    return result


@rule(np.sort)
def _sort(cx: Context, a: Symbol, axis: Symbol = _LAST, kind: Symbol = NONE) -> Symbol:
    return _sorted(*_along(cx, a, axis), _is_stable(cx, kind)).symbol


@rule(np.ndarray.sort)
def _sort_in_place(cx: Context, a: Symbol, /, axis: Symbol = _LAST, kind: Symbol = NONE) -> Symbol:
    cx.ir.guard(not is_default(axis))
    indexing.fill(cx, cx.ir.value(a), _sort(cx, a, axis, kind))
    return NONE


@rule(np.argsort, np.ndarray.argsort)
def _argsort(cx: Context, a: Symbol, axis: Symbol = _LAST, kind: Symbol = NONE) -> Symbol:
    array, along = _along(cx, a, axis)
    result = new(cx, array.sizes, np.intp)
    _rank(array, along, result, lambda position, _: position, allows_ties=_is_stable(cx, kind))
    return result.symbol


@rule(np.median)
def _median(cx: Context, a: Symbol, axis: Symbol = NONE) -> Symbol:
    if not (is_default(axis) or indexing.is_integer(axis)):
        raise Unsupported("the median over several axes has no native form")
    ir, (array, along) = cx.ir, _along(cx, a, axis)
    length, ordered = array.sizes[along], _sorted(array, along, False, _MOST_FOR_MEDIAN)
    ir.guard(ir.less(0, length))
    middle = ir.divide(ir.subtract(length, 1), 2), ir.divide(length, 2)
    dtype = array.dtype if array.dtype.kind == "f" else np.float64
    low, high = (Term(cx, indexing.pick(cx, ordered.value, along, k)).astype(dtype) for k in middle)
    result = term(cx, ir.equal(*middle)).select(low, (low + high) / 2).symbol
    if not is_array(result):
        return result
    return in_order(cx, result, order_of(lambda x: np.median(x, along), array.value))


def _bisect(table: Term, goes_after: Callable[[Term], Term]) -> Term:
    """The number of leading entries that the key `goes_after`."""

    def halve(low: Term, high: Term) -> list[Term]:
        middle = (low + high).apply(np.right_shift, 1)
        is_past = goes_after(table[middle])
        return [is_past.select(middle + 1, low), is_past.select(high, middle)]

    bounds = [term(table.cx, 0), term(table.cx, table.sizes[0])]
    return iterate(table.cx, bounds, lambda low, high: low < high, halve)[0]


def _guard_sorted(table: Term) -> None:
    """In a table that is not, what NumPy finds for one key depends on the keys before it."""
    cx = table.cx
    limit(cx, table.sizes[0], _LONGEST_CHECKED_TABLE, "searching a table")
    pairs = fold(cx, 1, table.sizes[0], True, lambda i, ok: ok & (table[i - 1] <= table[i]))
    pairs.guard()


def _for_each_key(keys: Term, dtype: type, find: Callable[[Term], Term]) -> Symbol:
    if not keys.sizes:
        return find(keys).astype(dtype).symbol
    result = new(keys.cx, keys.sizes, dtype)

    @nest(keys.cx, keys.sizes)
    def _(*at: Term) -> None:
        result[at] = find(keys[at])

    return result.symbol


@rule(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(cx: Context, a: Symbol, v: Symbol, side: Symbol = _LEFT) -> Symbol:
    table, keys, end = array_term(cx, a), Term(cx, as_operand(cx, v)), cx.constant(side, "`side`")
    cx.ir.guard(len(table.sizes) == 1 and end in ("left", "right"))
    dtype = np.result_type(table.dtype, keys.dtype)
    if keys.sizes:
        _guard_sorted(table)

    def precedes(first: Term, second: Term) -> Term:
        x, y = first.astype(dtype), second.astype(dtype)
        return (x < y) | (y.differs(y) & x.equals(x))  # NaN goes last

    def find(key: Term) -> Term:
        return _bisect(table, lambda x: precedes(x, key) if end == "left" else ~precedes(key, x))

    return _for_each_key(keys, np.intp, find)


@rule(np.interp)
def _interp(
    cx: Context, x: Symbol, xp: Symbol, fp: Symbol, left: Symbol = NONE, right: Symbol = NONE
) -> Symbol:
    ir, keys = cx.ir, Term(cx, x).astype(np.float64)
    knots, values = (array_term(cx, table).astype(np.float64) for table in (xp, fp))
    ir.guard(len(knots.sizes) == len(values.sizes) == 1)
    last = term(cx, ir.same_size(knots.sizes[0], values.sizes[0])) - 1
    (last > 0).guard()
    limit(cx, ir.product(keys.sizes), _MOST_INTERPOLATED, "interpolating an array")
    _guard_sorted(knots)
    below = values[0] if is_default(left) else Term(cx, left).astype(np.float64)
    above = values[last] if is_default(right) else Term(cx, right).astype(np.float64)
    if below.sizes or above.sizes:
        raise Unsupported("`left` and `right` are native as numbers")

    def find(key: Term) -> Term:
        j = (_bisect(knots, lambda knot: knot <= key) - 1).maximum(0)
        k = (j + 1).minimum(last)
        slope = (values[k] - values[j]) / (knots[k] - knots[j])
        inside = key.equals(knots[j]).select(values[j], slope * (key - knots[j]) + values[j])
        found = (key < knots[0]).select(below, (key > knots[last]).select(above, inside))
        found.equals(found).guard()  # NumPy has other ways to try
        return found

    return _for_each_key(keys, np.float64, find)
