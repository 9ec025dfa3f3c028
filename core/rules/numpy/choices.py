"""Random choices and shuffles."""

from __future__ import annotations

import numpy as np

from recursive.annotations.types import BOOL, INT, Scalar
from recursive.core.rules.numpy import indexing
from recursive.core.rules.numpy.operands import as_flag, as_sizes
from recursive.core.rules.numpy.searching import bisect
from recursive.core.rules.numpy.streams import Stream, draws
from recursive.core.rules.numpy.terms import Term, array_term, call, nest, new
from recursive.core.rules.registry import is_default
from recursive.core.specialise.builder import Size
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    NONE,
    TRUE,
    Symbol,
    array_type,
    describe,
    is_array,
    scalar_type,
)

_SUM_TOLERANCE = {np.dtype(name): 0.99 * float(np.finfo(name).eps) ** 0.5 for name in "fd"}
"""How far probabilities may be from adding up to 1: a little less than NumPy allows."""


def _rows(cx: Context, array: Term, positions: Term) -> Symbol:
    """`array.take(positions, 0)`, with no check that could fail."""
    result = new(cx, [*positions.sizes, *array.sizes[1:]], array.dtype)

    @nest(cx, positions.sizes)
    def _(*at: Term) -> None:
        @nest(cx, array.sizes[1:])
        def _(*rest: Term) -> None:
            result[*at, *rest] = array[positions[at], *rest]

    return result.symbol


def _population(cx: Context, x: Symbol) -> Term:
    """An array whose rows NumPy copies in C order."""
    array = array_term(cx, x)
    type = array_type(array.value)
    if not type.rank or (type.rank > 1 and not type.layout.is_c_contiguous(type.shape)):
        raise Unsupported(f"drawing from {describe(array.value)} has no native form")
    return array


@draws("shuffle")
def _shuffle(stream: Stream, x: Symbol) -> Symbol:
    cx = stream.cx
    if not is_array(x):
        raise Unsupported(f"shuffling {describe(x)} has no native form")
    array = _population(cx, x)
    if len(array.sizes) == 1:
        stream.shuffle(array)
    else:
        cx.ir.guard(cx.ir.both(array_type(x).writeable, cx.ir.less(0, cx.ir.product(array.sizes))))
        indexing.store(cx, x, cx.ir.value(_rows(cx, array, stream.permutation(array.sizes[0]))))
    return NONE


@draws("permutation")
def _permutation(stream: Stream, x: Symbol) -> Symbol:
    if scalar_type(x) in (INT, Scalar(np.int64)):
        return stream.permutation(as_index(stream.cx, x)).symbol
    array = _population(stream.cx, x)
    return _rows(stream.cx, array, stream.permutation(array.sizes[0]))


@draws("choice")
def _choice(
    stream: Stream, a: Symbol, size: Symbol = NONE, replace: Symbol = TRUE, p: Symbol = NONE
) -> Symbol:
    cx, ir = stream.cx, stream.cx.ir
    array = None if scalar_type(a) and scalar_type(a) != BOOL else _population(cx, a)
    length = as_index(cx, a) if array is None else array.sizes[0]
    ir.guard(ir.less(0, length))
    if (array is not None and len(array.sizes) > 1) or not (is_default(size) or as_sizes(cx, size)):
        raise Unsupported("`choice` is native from a vector, for a result that has an axis")
    if not as_flag(cx, replace, "replace"):
        positions = _distinct(stream, length, size, p)
    elif is_default(p):
        positions = stream.integers(size, INT, 0, ir.subtract(length, 1))
    else:
        shares = _running_shares(cx, p, length)
        positions = stream.sample(size, INT, lambda: _landing(shares, stream.draw("uniform")))
    if array is None:
        return positions
    return _rows(cx, array, Term(cx, positions)) if is_array(positions) else array[positions].symbol


def _distinct(stream: Stream, length: Size, size: Symbol, p: Symbol) -> Symbol:
    cx = stream.cx
    if not (stream.is_legacy and is_default(p) and indexing.is_integer(size)):
        raise Unsupported("this choice without replacement has no native form")
    count = as_index(cx, size)
    cx.ir.guard(cx.ir.both(cx.ir.at_most(0, count), cx.ir.at_most(count, length)))
    return indexing.narrow(cx, stream.permutation(length).value, 0, 0, count)


def _running_shares(cx: Context, p: Symbol, length: Size) -> Term:
    given = array_term(cx, p)
    cx.ir.guard(len(given.sizes) == 1)
    cx.ir.same_size(given.sizes[0], length)
    (given >= 0).guard()
    totals = call(cx, np.cumsum, given.astype(np.float64))
    whole = totals[cx.ir.subtract(length, 1)]
    is_single = is_array(p) and given.dtype == np.float32
    (abs(whole - 1) < _SUM_TOLERANCE[np.dtype("f" if is_single else "d")]).guard()
    return totals / whole


def _landing(shares: Term, point: Term) -> Term:
    return bisect(shares, lambda share: share <= point)
