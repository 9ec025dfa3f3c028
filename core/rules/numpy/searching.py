"""Searching sorted tables."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from recursive.core.rules.numpy import indexing
from recursive.core.rules.numpy.notation import Term, array_term, iterate, limit, nest, new, term
from recursive.core.rules.numpy.operands import as_operand
from recursive.core.rules.registry import is_default, rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import WrongForm
from recursive.core.specialise.symbols import NONE, Known, Symbol

_LEFT = Known("left")
_CHECKS_FOR_A_CALL, _CHECKS_FOR_A_KEY = 2048, 64
"""How many entries of a table can be checked in the time that NumPy takes for each."""
_MOST_INTERPOLATED = 256


def bisect(table: Term, goes_after: Callable[[Term], Term]) -> Term:
    """The number of leading entries that the key `goes_after`."""

    def halve(low: Term, high: Term) -> list[Term]:
        middle = (low + high).apply(np.right_shift, 1)
        is_past = goes_after(table[middle])
        return [is_past.select(middle + 1, low), is_past.select(high, middle)]

    bounds = [term(table.cx, 0), term(table.cx, table.sizes[0])]
    return iterate(table.cx, bounds, lambda low, high: low < high, halve)[0]


def _guard_sorted(table: Term, keys: Term) -> None:
    """In a table that is not, what NumPy finds for one key depends on the keys before it."""
    cx, ir, (length,) = table.cx, table.cx.ir, table.sizes
    excess = ir.subtract(length, ir.multiply(ir.product(keys.sizes), _CHECKS_FOR_A_KEY))
    limit(cx, excess, _CHECKS_FOR_A_CALL, "searching a table")
    if (pairs := ir.maximum(ir.subtract(length, 1), 0)) != 0:
        starts = 0, ir.minimum(pairs, 1)
        earlier, later = (indexing.narrow(cx, table.value, 0, start, pairs) for start in starts)
        (Term(cx, earlier) <= later).guard()


def _bisect_together(table: Term, keys: Term, goes_after: Callable[[Term, Term], Term]) -> Term:
    """`bisect` for each key, a step of all at a time, so that none waits for its own last load."""
    cx, passed = table.cx, new(table.cx, keys.sizes, np.intp, 0)

    def halve(width: Term) -> list[Term]:
        half = width.apply(np.right_shift, 1).maximum(1)

        @nest(cx, keys.sizes)
        def _(*at: Term) -> None:
            low = passed[at]
            passed[at] = low + half * goes_after(keys[at], table[low + half - 1])

        return [width - half]

    iterate(cx, [term(cx, table.sizes[0])], lambda width: width > 0, halve)
    return passed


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

    def precedes(first: Term, second: Term) -> Term:
        x, y = first.astype(dtype), second.astype(dtype)
        return (x < y) | (y.differs(y) & x.equals(x))  # NaN goes last

    def goes_after(key: Term, entry: Term) -> Term:
        return precedes(entry, key) if end == "left" else ~precedes(key, entry)

    if not keys.sizes:
        return bisect(table, lambda entry: goes_after(keys, entry)).astype(np.intp).symbol
    _guard_sorted(table, keys)
    return _bisect_together(table, keys, goes_after).symbol


@rule(np.interp)
def _interp(
    cx: Context, x: Symbol, xp: Symbol, fp: Symbol, left: Symbol = NONE, right: Symbol = NONE
) -> Symbol:
    ir, keys = cx.ir, Term(cx, x).astype(np.float64)
    knots, values = (array_term(cx, table).astype(np.float64) for table in (xp, fp))
    ir.guard(len(knots.sizes) == len(values.sizes) == 1)
    last = term(cx, ir.same_size(knots.sizes[0], values.sizes[0])) - 1
    (last >= 0).guard()
    limit(cx, ir.product(keys.sizes), _MOST_INTERPOLATED, "interpolating an array")
    _guard_sorted(knots, keys)
    below = values[0] if is_default(left) else Term(cx, left).astype(np.float64)
    above = values[last] if is_default(right) else Term(cx, right).astype(np.float64)
    if below.sizes or above.sizes:
        raise WrongForm("`left` and `right` are native as numbers")

    def find(key: Term) -> Term:
        j = (bisect(knots, lambda knot: knot <= key) - 1).maximum(0)
        k = (j + 1).minimum(last)
        slope = (values[k] - values[j]) / (knots[k] - knots[j])
        inside = key.equals(knots[j]).select(values[j], slope * (key - knots[j]) + values[j])
        found = (key < knots[0]).select(below, (key > knots[last]).select(above, inside))
        found.equals(found).guard()  # NumPy has other ways to try
        return found

    return _for_each_key(keys, np.float64, find)
