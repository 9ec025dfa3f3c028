"""Sorting, the median, and searching sorted tables.

Rows go to NumPy's own C routines, which are not stable unless asked. A small array is instead
sorted by counting, for each element, those that go before it. That calls nothing, but it takes a
side exit where the order of equal elements would show.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from recursive.annotations.types import DType
from recursive.core.ir import Attributes, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.library.c_routines import sorter
from recursive.core.ops import tensors
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import creation, indexing, views
from recursive.core.rules.numpy.operands import as_array, as_operand, empty, in_order, order_of
from recursive.core.rules.numpy.terms import Term, fold, iterate, limit, loop, nest, new
from recursive.core.specialise.symbols import NONE, Known, array_type, is_array

_LAST = Known(-1)
_MOST_COMPARISONS = 256
_COMPARISONS_FOR_MEDIAN = _LONGEST_FOR_MEDIAN = 4096
"""`np.median` only partitions, but takes long to get started."""
_CHECKS_FOR_A_CALL, _CHECKS_FOR_A_KEY = 2048, 64
"""How many entries of a table can be checked in the time that NumPy takes for each."""
_MOST_INTERPOLATED = 256


def _along(cx: Context, a: Value, axis: Symbol) -> tuple[Term, int]:
    if not (array_type(a).rank or is_default(axis)):
        raise Unsupported("sorting a scalar has no native form")
    array, along = views.along(cx, a, axis)
    return Term(cx, array), along


def _is_stable(kind: object, stable: object) -> bool:
    if (kind, stable) in (("stable", None), ("mergesort", None), (None, True)):
        return True
    if (kind, stable) not in ((None, None), ("quicksort", None), (None, False)):
        raise Unsupported("this kind of sort has no native form")
    return False


def with_last(rank: int, axis: int) -> list[int]:
    return [*(k for k in range(rank) if k != axis), axis]


def for_each_row(axis: int, *arrays: Term) -> Callable[[Callable[..., None]], None]:
    """Runs the function that it decorates on the rows that the arrays have along `axis`."""
    cx = arrays[0].cx
    moved = [
        views.transposed(cx, array.value, with_last(len(array.sizes), axis)) for array in arrays
    ]

    def rows(at: Iterable[Term]) -> list[Term]:
        return [Term(cx, indexing.read(cx, array, 0, [i.index for i in at])) for array in moved]

    return lambda body: nest(cx, cx.ir.sizes(moved[0])[:-1])(lambda *at: body(*rows(at)))


def _rank(target: Term, source: Term, gives_positions: bool, is_stable: bool) -> None:
    """Put each element of `source`, or its position, at that element's sorted place."""
    cx, (length,) = source.cx, source.sizes

    @loop(cx, 0, length)
    def _(i: Term) -> None:
        element = source[i]
        element.equals(element).guard()

        def count(j: Term, total: Term) -> Term:
            return total + ((source[j] < element) | (source[j].equals(element) & (j < i)))

        place = fold(cx, 0, length, 0, count)
        if gives_positions and not is_stable:
            place.equals(fold(cx, 0, length, 0, lambda j, n: n + (source[j] < element))).guard()
        elif not is_stable:
            _guard_one_zero(element)
        target[place] = i if gives_positions else element


def _guard_one_zero(values: Term) -> None:
    """Guard that there is no -0.0, which equals 0.0 but can be told from it."""
    if values.dtype.kind == "f":
        (values.differs(0) | ~values.apply(np.signbit)).guard()


def _sorted(
    array: Term,
    axis: int,
    is_stable: bool,
    gives_positions: bool = False,
    most: int = _MOST_COMPARISONS,
) -> Term:
    """In any memory order."""
    cx, order = array.cx, with_last(len(array.sizes), axis)
    dtype = np.dtype(np.intp) if gives_positions else array.dtype
    comparisons = cx.ir.product([*array.sizes, array.sizes[axis]])
    may_exit = not (cx.target.is_exported or cx.is_cautious)
    if isinstance(comparisons, int) and comparisons <= most and may_exit:
        result = Term(cx, empty(cx, array.sizes, dtype, order))
        for_each_row(axis, result, array)(
            lambda to, row: _rank(to, row, gives_positions, is_stable)
        )
        return result
    if not sorter(array.dtype, gives_positions, is_stable):
        raise Unsupported("this NumPy's sorting routines cannot be called from native code")
    attrs: Attributes = {"axis": axis, "gives_positions": gives_positions, "_is_stable": is_stable}
    return Term(
        cx, cx.ir.new_array(tensors.SORTED, [array.value], dtype, array.sizes, order, **attrs)
    )


@rule(np.sort)
def _sort(
    cx: Context, a: Value, axis: Symbol = _LAST, kind: Any = None, *, stable: Any = None
) -> Symbol:
    array, along = _along(cx, a, axis)
    result = _sorted(array, along, _is_stable(kind, stable))
    return in_order(cx, result.value, order_of(np.array, array.value))


@rule(np.ndarray.sort)
def _sort_in_place(
    cx: Context, a: Symbol, /, axis: Symbol = _LAST, kind: Any = None, *, stable: Any = None
) -> None:
    cx.ir.guard(not is_default(axis))
    indexing.fill(cx, cx.ir.value(a), _sort(cx, as_array(cx, a), axis, kind, stable=stable))


@rule(np.argsort, np.ndarray.argsort)
def _argsort(
    cx: Context, a: Value, axis: Symbol = _LAST, kind: Any = None, *, stable: Any = None
) -> Symbol:
    is_stable = _is_stable(kind, stable)
    return in_order(cx, _sorted(*_along(cx, a, axis), is_stable, gives_positions=True).value)


@rule(np.median)
def _median(cx: Context, a: Value, axis: Symbol = NONE) -> Symbol:
    if not (is_default(axis) or indexing.is_integer(axis)):
        raise Unsupported("the median over several axes has no native form")
    array, along = _along(cx, a, axis)
    nan = (array.dtype.type if array.dtype.kind == "f" else np.float64)(np.nan)
    return creation.unless_empty(
        cx, array.value, [along], False, nan, lambda: _middle(array, along, nan.dtype)
    )


def _middle(array: Term, along: int, dtype: DType) -> Symbol:
    cx, ir = array.cx, array.cx.ir
    ir.guard(ir.less(0, length := array.sizes[along]))
    limit(cx, length, _LONGEST_FOR_MEDIAN, "the median of a row")
    if not cx.target.is_exported:
        array.equals(array).guard()
        _guard_one_zero(array)
    ordered = _sorted(array, along, is_stable=False, most=_COMPARISONS_FOR_MEDIAN)
    middle = ir.divide(ir.subtract(length, 1), 2), ir.divide(length, 2)

    def at(position: Size) -> Term:
        return Term(cx, indexing.pick(cx, ordered.value, along, position)).astype(dtype)

    low, high = map(at, middle)
    result = Term(cx, ir.equal(*middle)).select(low, (low + high) / 2).symbol
    if cx.target.is_exported:  # a NaN is sorted last
        last = at(ir.subtract(length, 1))
        result = last.equals(last).select(result, last).symbol
    if not is_array(result):
        return result
    return in_order(cx, result, order_of(lambda x: np.median(x, along), array.value))


def bisect(table: Term, goes_after: Callable[[Term], Term]) -> Term:
    """The number of leading entries that the key `goes_after`."""

    def halve(low: Term, high: Term) -> list[Term]:
        middle = (low + high).apply(np.right_shift, 1)
        is_past = goes_after(table[middle])
        return [is_past.select(middle + 1, low), is_past.select(high, middle)]

    bounds = [Term(table.cx, 0), Term(table.cx, table.sizes[0])]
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

    iterate(cx, [Term(cx, table.sizes[0])], lambda width: width > 0, halve)
    return passed


@rule(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(cx: Context, a: Term, v: Symbol, side: Any = "left") -> Symbol:
    table, keys = a, Term(cx, as_operand(cx, v))
    cx.ir.guard(len(table.sizes) == 1 and side in ("left", "right"))
    dtype = np.result_type(table.dtype, keys.dtype)

    def precedes(first: Term, second: Term) -> Term:
        x, y = first.astype(dtype), second.astype(dtype)
        return (x < y) | (y.differs(y) & x.equals(x))  # NaN goes last

    def goes_after(key: Term, entry: Term) -> Term:
        return precedes(entry, key) if side == "left" else ~precedes(key, entry)

    if not keys.sizes:
        return bisect(table, lambda entry: goes_after(keys, entry)).astype(np.intp).symbol
    _guard_sorted(table, keys)
    return _bisect_together(table, keys, goes_after).symbol


@rule(np.interp)
def _interp(
    cx: Context, x: Symbol, xp: Term, fp: Term, left: Symbol = NONE, right: Symbol = NONE
) -> Symbol:
    ir, keys = cx.ir, Term(cx, x).astype(np.float64)
    knots, values = xp.astype(np.float64), fp.astype(np.float64)
    ir.guard(len(knots.sizes) == len(values.sizes) == 1)
    last = Term(cx, ir.same_size(knots.sizes[0], values.sizes[0])) - 1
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

    if not keys.sizes:
        return find(keys).symbol
    result = new(cx, keys.sizes, np.float64)
    result.tabulate(lambda *at: find(keys[at]))
    return result.symbol
