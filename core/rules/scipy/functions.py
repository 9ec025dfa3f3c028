"""Functions of SciPy and `numpy.ma`. Their rules go by name, so that neither has to be imported."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from recursive.core.library import shipped_numpy as np
from recursive.core.library.facts import find
from recursive.core.ops import elementwise
from recursive.core.ops.reductions import MAX
from recursive.core.rules import Context, Symbol, WrongForm, python_calls, rule
from recursive.core.rules.numpy import ufuncs
from recursive.core.rules.numpy.operands import as_operand, in_order, is_numeric, memory_order
from recursive.core.rules.numpy.terms import Term, call
from recursive.core.specialise import sequences
from recursive.core.specialise.symbols import FALSE, Known, no_native_form

_MOST_ROWS = 12
_WORST_CONDITION = 1e12
"""SciPy warns of a matrix whose condition is near the reciprocal of epsilon."""


@rule({"numpy.ma.getmask": Known(np.False_), "numpy.ma.is_masked": FALSE})
@rule({"numpy.ma.isMaskedArray": FALSE, "scipy.sparse.issparse": FALSE})
def _of_plain_data(answer: Symbol, cx: Context, x: Symbol, /) -> Symbol:
    if not (is_numeric(x) or sequences.is_sequence(x)):
        raise no_native_form("this test of", x)
    return answer


def _floats(cx: Context, x: Symbol) -> Term:
    given = Term(cx, as_operand(cx, x))
    if given.dtype.kind != "f":
        raise WrongForm("special functions are native for floats")
    return given.astype(given.dtype)


@rule("scipy.special.expit")
def _expit(cx: Context, x: Symbol, /) -> Symbol:
    return ((_floats(cx, x) * -1).apply(np.exp) + 1).apply(np.reciprocal).symbol


@rule("scipy.special.erf")
def _erf(cx: Context, x: Symbol, /) -> Symbol:
    given = _floats(cx, x)
    return ufuncs.emit(cx, elementwise.ERF, np.exp, [given.symbol], [given.dtype], given.dtype)


def _small(cx: Context, array: Term) -> Term:
    """SciPy checks and branches more than NumPy does, so only the plainest case is native."""
    is_small = all(isinstance(size, int) and 1 < size <= _MOST_ROWS for size in array.sizes)
    if cx.is_cautious or not (is_small and len(array.sizes) <= 2 and array.dtype == np.float64):
        raise WrongForm("`scipy.linalg` is native for small matrices of float64")
    array.apply(np.isfinite).guard()
    return array


def _as_from(name: str, result: Term, given: Sequence[Term], **options: Any) -> Symbol:
    """`result`, in the memory order that this version of SciPy gives."""
    cx, function = result.cx, functools.partial(find(f"scipy.linalg.{name}"), **options)
    if not (examples := python_calls.results_of(cx, function, [x.symbol for x in given], {})):
        cx.ir.exit()
    return in_order(cx, result.value, memory_order(examples[0]))


@rule("scipy.linalg.inv")
def _inv(cx: Context, a: Term, *, check_finite: bool = True) -> Symbol:
    inverse = call(cx, np.linalg.inv, matrix := _small(cx, a))
    (abs(matrix).reduce(MAX) * abs(inverse).reduce(MAX) < _WORST_CONDITION).guard()
    return _as_from("inv", inverse, [matrix])


@rule("scipy.linalg.cholesky")
def _cholesky(cx: Context, a: Term, lower: bool = False, *, check_finite: bool = True) -> Symbol:
    matrix = _small(cx, a)
    factor = call(cx, np.linalg.cholesky, matrix if lower else call(cx, np.transpose, matrix))
    factor = factor if lower else call(cx, np.transpose, factor)
    return _as_from("cholesky", factor, [matrix], lower=lower)
