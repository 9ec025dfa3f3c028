"""The functions that find positions in an array, or index it by them."""

from __future__ import annotations

from typing import Any

from recursive.annotations.types import BOOL
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.reductions import MAX
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import creation, gathers, indexing, operands, ufuncs, views
from recursive.core.rules.numpy.operands import as_array, as_operand, as_sizes, copy, dtype_of
from recursive.core.rules.numpy.terms import Term, array_term, call, loop
from recursive.core.specialise import symbols
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, array_type, is_array, scalar_type, tuple_of

_COUNTS_IN_PYTHON_INTS = not isinstance(np.count_nonzero(np.ones(1)), np.generic)
"""Until NumPy 2.3."""


@rule(np.nonzero, np.ndarray.nonzero)
def _nonzero(cx: Context, a: Value) -> Symbol:
    cx.ir.guard(array_type(a).rank > 0)
    return tuple_of(gathers.positions_of(cx, a))


@rule(np.where)
def _where(cx: Context, condition: Symbol, /, *choices: Symbol) -> Symbol:
    cx.ir.guard(len(choices) in (0, 2))
    return (
        ufuncs.where(cx, condition, *choices) if choices else _nonzero(cx, as_array(cx, condition))
    )


@rule(np.flatnonzero)
def _flatnonzero(cx: Context, a: Value) -> Symbol:
    return gathers.positions_of(cx, views.flattened(cx, a))[0]


@rule(np.count_nonzero)
def _count_nonzero(cx: Context, a: Term, axis: Symbol = NONE, *, keepdims: bool = False) -> Symbol:
    count = call(cx, np.sum, a.astype(bool), axis, keepdims=keepdims)
    is_plain = is_default(axis) and not keepdims
    return as_symbol(count.index) if is_plain and _COUNTS_IN_PYTHON_INTS else count.symbol


def _positions(cx: Context, indices: Symbol) -> Symbol:
    if dtype_of(found := as_operand(cx, indices)).kind not in "iu":
        raise Unsupported(f"positions of dtype {dtype_of(found)} have no native form")
    return found


def _counting(cx: Context, array: Value, axis: int, rank: int) -> Value:
    """The positions along `axis`, shaped to broadcast as that axis of `rank`."""
    positions = call(cx, np.arange, cx.ir.sizes(array)[axis]).value
    return views.insert_axes(cx, positions, range(1, rank - axis))


@rule(np.take, np.ndarray.take)
def _take(cx: Context, a: Value, indices: Symbol, axis: Symbol = NONE) -> Symbol:
    chosen = _positions(cx, indices)
    if is_array(indices):
        with cx.ir.exiting_on(TypeError):  # older versions of NumPy refuse positions of `uint64`
            np.take([0], np.zeros(1, dtype_of(indices)))
    if not (is_default(axis) or array_type(a).rank):
        raise Unsupported("taking along an axis of a scalar has no native form")
    array, along = views.along(cx, a, axis)
    if not is_array(chosen):
        item = indexing.get(cx, array, tuple_of([*[symbols.lift(slice(None))] * along, chosen]))
        return copy(cx, item) if is_array(item) else item
    outer = [_counting(cx, array, k, along + array_type(chosen).rank) for k in range(along)]
    taken = gathers.gather(cx, array, [*outer, chosen], may_view=False)
    return operands.in_order(cx, as_array(cx, taken))


def _key_along(cx: Context, arr: Symbol, indices: Symbol, axis: Symbol) -> list[Symbol]:
    if not (is_array(arr) and is_array(indices)) or is_default(axis):
        raise WrongForm("indexing along an axis is native for arrays and one axis")
    rank = array_type(arr).rank
    cx.ir.guard(array_type(indices).rank == rank and dtype_of(indices).kind in "iu")
    along = operands.as_axis(cx, axis, rank)
    return [indices if k == along else _counting(cx, arr, k, rank) for k in range(rank)]


@rule(np.take_along_axis)
def _take_along_axis(cx: Context, arr: Symbol, indices: Symbol, axis: Symbol) -> Symbol:
    key = _key_along(cx, arr, indices, axis)
    return gathers.gather(cx, as_array(cx, arr), key)


@rule(np.put_along_axis)
def _put_along_axis(
    cx: Context, arr: Symbol, indices: Symbol, values: Symbol, axis: Symbol
) -> None:
    key = _key_along(cx, arr, indices, axis)
    gathers.scatter(cx, as_array(cx, arr), key, values)


@rule(np.ufunc.at)
def _at(cx: Context, ufunc: Any, a: Symbol, indices: Symbol, b: Symbol, /) -> None:
    parts = indices.parts if symbols.is_tuple(indices) else [indices]
    if (
        ufunc not in (np.add, np.subtract, np.multiply)
        or not is_array(a)
        or all(map(indexing.is_basic, parts))
        or not all(is_array(part) or indexing.is_integer(part) for part in parts)
        or not np.can_cast(dtype_of(operand := as_operand(cx, b)), dtype_of(a))
    ):
        raise Unsupported("this use of `ufunc.at` has no native form")
    gathers.scatter(cx, a, parts, operand, ufunc)


@rule(np.unravel_index)
def _unravel_index(cx: Context, indices: Symbol, shape: Symbol) -> Symbol:
    ir, sizes, total = cx.ir, as_sizes(cx, shape), 1
    ir.guard(scalar_type(indices) != BOOL)
    if is_array(indices) and array_type(indices).rank == 1:
        rest = Term(cx, _positions(cx, indices)).astype(np.intp)
        ir.guard(ir.less(0, rest.sizes[0]))
    else:
        rest = Term(cx, as_index(cx, indices)).astype(np.intp)
    for size in sizes:
        ir.guard(ir.less(0, size))
        total = ir.checked("mul", total, size)  # type: ignore[assignment]
    ((rest >= 0) & (rest < total)).guard()
    positions = []
    for size in reversed(sizes):
        positions.append((rest % size).symbol)
        rest //= size
    if not rest.sizes:
        return tuple_of(reversed(positions))
    table = call(cx, np.stack, tuple_of(reversed(positions)), 1).value  # NumPy gives its columns
    return tuple_of(indexing.pick(cx, table, 1, axis) for axis in range(len(sizes)))


@rule(np.bincount)
def _bincount(cx: Context, x: Term, /, weights: Symbol = NONE, minlength: Size = 0) -> Symbol:
    ir = cx.ir
    if len(x.sizes) != 1 or not np.can_cast(x.dtype, np.intp):
        raise WrongForm("`bincount` is native for a vector of integers")
    bins, amounts = x.astype(np.intp), None
    if not is_default(weights):
        amounts = array_term(cx, weights)
        ir.guard(len(amounts.sizes) == 1)
        ir.same_size(amounts.sizes[0], bins.sizes[0])
    ir.guard(ir.at_most(0, minlength))
    (bins >= 0).guard()
    highest = creation.unless_empty(
        cx, bins.value, [0], False, np.intp(-1), lambda: bins.reduce(MAX).symbol
    )
    length = ir.maximum(ir.checked("add", as_index(cx, highest), 1), minlength)
    totals = Term(cx, creation.zeros(cx, [length], np.dtype(np.intp if amounts is None else float)))

    @loop(cx, 0, bins.sizes[0])
    def _(i: Term) -> None:
        totals[bins[i]] += 1 if amounts is None else amounts[i]

    return totals.symbol
