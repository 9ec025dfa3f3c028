"""`np.linalg`: norms and factorisations. As in NumPy, the latter work in float64.

Matrices go to the LAPACK routines that NumPy would call, unless they are so small that the call
would cost the most. A small one that is nearly singular takes a side exit, because there rounding
decides the answer, and even whether there is one.

C has no LAPACK, so it takes the loops of small matrices at any size.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from recursive.annotations.types import BOOL, DType, Scalar
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.library.c_routines import lapack
from recursive.core.ops import elementwise, routines
from recursive.core.ops.reductions import ANY, MAX, MIN, SUM, Reduction
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import creation, indexing, ufuncs, views
from recursive.core.rules.numpy.operands import as_axes, copy, empty
from recursive.core.rules.numpy.terms import Term, call, fold, iterate, loop, new
from recursive.core.specialise.symbols import NONE, tuple_of

_EMPTY_NORMS_ARE_ZERO = np.lib.NumpyVersion(np.__version__) >= "2.3.0"
"""Before that, the largest of no elements raises."""
_MOST_ROWS, _MOST_STEPS = 12, 4096
_SLOGDET_RESULT, _EIGH_RESULT = (type(f(np.eye(1))) for f in (np.linalg.slogdet, np.linalg.eigh))
_CANCELLATION = 1e-8
"""A pivot that is this much smaller than what it was computed from has lost half its digits."""
_TINY = 1e-290
"""A pivot whose reciprocal is in no danger of overflowing."""
_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)


def _side(matrix: Term) -> Size:
    """Of a matrix that must be square."""
    matrix.cx.ir.guard(len(matrix.sizes) >= 2)
    if len(matrix.sizes) > 2:
        raise Unsupported("factorising a stack of matrices has no native form")
    return matrix.cx.ir.same_size(*matrix.sizes)


def _is_small(cx: Context, n: Size, sides: Size = 0) -> bool:
    if cx.is_cautious or cx.target.takes(routines.LAPACK):
        return False
    if isinstance(n, Value) or isinstance(sides, Value):
        return False
    return n <= _MOST_ROWS and n * n * sides <= _MOST_STEPS


def _takes_loops(cx: Context, n: Size, sides: Size = 0) -> bool:
    lacks_lapack = cx.target.is_exported and not cx.target.takes(routines.LAPACK)
    return lacks_lapack or _is_small(cx, n, sides)


def _lapack(task: str, matrix: Term, n: Size, sides: Term | None = None) -> tuple[Term, Term, Term]:
    """What the task leaves in the three parts of its block."""
    cx, ir, width = matrix.cx, matrix.cx.ir, 0 if sides is None else sides.sizes[1]
    if not lapack("dgesv") or n == 0:
        raise Unsupported("this factorisation has no native form")
    if not cx.target.takes(routines.LAPACK):
        ir.guard(ir.less(0, n))
    block = empty(cx, [n, ir.add(last := ir.add(n, width), 1)], np.dtype(np.float64), (1, 0))
    a, b = indexing.narrow(cx, block, 1, 0, n), indexing.narrow(cx, block, 1, n, width)
    matrix.apply(np.isfinite).guard()
    indexing.fill(cx, a, matrix.value)
    if sides is not None:
        indexing.fill(cx, b, sides.value)
    ir.guard(ir.emit(routines.LAPACK, [block], BOOL, task=task))
    return Term(cx, a), Term(cx, b), Term(cx, indexing.pick(cx, block, 1, last))


def _result_dtype(*operands: Term) -> DType:
    return np.dtype(np.float32 if all(x.dtype == np.float32 for x in operands) else np.float64)


def _workspace(matrix: Term) -> Term:
    return Term(matrix.cx, copy(matrix.cx, matrix.value, np.dtype(np.float64)))


def _finished(result: Term, dtype: DType) -> Symbol:
    result = result.astype(dtype)
    result.apply(np.isfinite).guard()
    return result.symbol


def _solve_in_place(matrix: Term, n: Size, sides: Term) -> None:
    cx = matrix.cx
    if _takes_loops(cx, n, sides.sizes[1]):
        _solve_in_loops(cx, _workspace(matrix), n, sides)
    else:
        indexing.store(cx, sides.value, _lapack("solve", matrix, n, sides)[1].value)


@rule(np.linalg.solve)
def _solve(cx: Context, a: Term, b: Term) -> Symbol:
    n = _side(a)
    cx.ir.guard(bool(b.sizes))
    if len(b.sizes) > 2:
        raise Unsupported("solving for a stack of matrices has no native form")
    n, solution = cx.ir.same_size(n, b.sizes[0]), _workspace(b)
    columns = views.insert_axes(cx, solution.value, range(len(b.sizes), 2))
    _solve_in_place(a, n, Term(cx, columns))
    return _finished(solution, _result_dtype(a, b))


@rule(np.linalg.inv)
def _inv(cx: Context, a: Term) -> Symbol:
    _solve_in_place(a, n := _side(a), inverse := call(cx, np.eye, n))
    return _finished(inverse, _result_dtype(a))


def _libm(function: Callable[[float], float], x: Term) -> Term:
    return Term(x.cx, x.cx.ir.emit(elementwise.LIBM[function], [x.value], Scalar(np.float64)))


def _sign_and_logarithm(cx: Context, matrix: Term, n: Size) -> list[Term]:
    if _takes_loops(cx, n):
        parity = _eliminate(cx, a := _workspace(matrix), n)
    else:
        a, _, last_column = _lapack("solve", matrix, n)
        may_be_empty = cx.target.takes(routines.LAPACK)
        parity = (last_column < 0).reduce(ANY).select(-1.0, 1.0) if may_be_empty else last_column[0]

    def step(i: Term, sign: Term, total: Term) -> list[Term]:
        return [i + 1, sign * a[i, i].apply(np.sign), total + _libm(math.log, abs(a[i, i]))]

    start = [Term(cx, 0), parity, Term(cx, 0.0)]
    return iterate(cx, start, lambda i, *_: i < n, step)[1:]


@rule(np.linalg.slogdet)
def _slogdet(cx: Context, a: Term) -> Symbol:
    parts = [x.astype(_result_dtype(a)).symbol for x in _sign_and_logarithm(cx, a, _side(a))]
    return tuple_of(parts, _SLOGDET_RESULT)


@rule(np.linalg.det)
def _det(cx: Context, a: Term) -> Symbol:
    sign, logarithm = _sign_and_logarithm(cx, a, _side(a))  # NumPy too goes by way of logarithms
    return _finished(sign * _libm(math.exp, logarithm), _result_dtype(a))


@rule(np.linalg.cholesky)
def _cholesky(cx: Context, a: Term, /) -> Symbol:
    if _takes_loops(cx, n := _side(a)):
        return _finished(_cholesky_in_loops(cx, a, n), _result_dtype(a))
    lower = call(cx, np.tril, _workspace(_lapack("cholesky", a, n)[0]))
    return _finished(lower, _result_dtype(a))


@rule({np.linalg.eigh: "eigh", np.linalg.eigvalsh: "eigvalsh"})
def _spectrum(task: str, cx: Context, a: Term, UPLO: Any = "L") -> Symbol:
    if UPLO != "L":
        raise WrongForm("eigenvalues are native from the lower triangle")
    vectors, _, values = _lapack(task, a, _side(a))
    parts = [values, vectors] if task == "eigh" else [values]
    results = [_finished(_workspace(part), _result_dtype(a)) for part in parts]
    return tuple_of(results, _EIGH_RESULT) if task == "eigh" else results[0]


@rule(np.linalg.norm)
def _norm(
    cx: Context, x: Term, ord: Any = None, axis: Symbol = NONE, keepdims: bool = False
) -> Symbol:
    if not x.sizes:
        cx.ir.guard(ord is None and is_default(axis))
        if keepdims:
            raise WrongForm("the norm of a scalar is native as a scalar")
        x = Term(cx, views.flattened(cx, x.value))
    axes = as_axes(cx, axis, len(x.sizes))
    cx.ir.guard(len(axes) in (1, 2) or (ord is None and is_default(axis)))
    x = x if x.dtype.kind == "f" else x.astype(np.float64)

    def along(reduction: Reduction, values: Term) -> Term:
        reduce = functools.partial(ufuncs.reduce, cx, reduction, values.value, axes, keepdims)
        if reduction is MAX and _EMPTY_NORMS_ARE_ZERO:
            zero = values.dtype.type(0)
            return Term(cx, creation.unless_empty(cx, values.value, axes, keepdims, zero, reduce))
        return Term(cx, reduce())

    if ord is None or ord == (2 if len(axes) == 1 else "fro"):
        return along(SUM, x * x).apply(np.sqrt).symbol
    if len(axes) == 1 and ord in (1, math.inf, -math.inf):
        return along({1: SUM, math.inf: MAX, -math.inf: MIN}[ord], abs(x)).symbol
    if len(axes) == 1 and ord == 0:
        return along(SUM, x.differs(0).astype(x.dtype)).symbol
    if len(axes) == 2 and ord in (1, math.inf):
        sums = ufuncs.reduce(cx, SUM, abs(x).value, [axes[ord != 1]], keepdims=True)
        return along(MAX, Term(cx, sums)).symbol
    raise Unsupported(f"the norm of order {ord!r} has no native form")


# Factorising in loops


def _guard_pivot(pivot: Term, scale: Term, is_small: bool) -> None:
    """It also fails if `scale`, the size of what the pivot was computed from, is not finite."""
    share, least = (_CANCELLATION, _TINY) if is_small else (0.0, _SMALLEST_NORMAL)
    (pivot > scale * share + least).guard()


def _eliminate(cx: Context, a: Term, n: Size, b: Term | None = None) -> Term:
    """Make `a` upper triangular, doing the same to `b`. Gives the sign of the row permutation."""
    is_small = _is_small(cx, n, 0 if b is None else b.sizes[1])

    def each_column(k: Term, change: Callable[[Term, Term], None]) -> None:
        loop(cx, k, n)(lambda j: change(a, j))
        if b is not None:
            loop(cx, 0, b.sizes[1])(lambda j: change(b, j))

    def clear_column(k: Term, sign: Term) -> Term:
        best = _pivot_row(cx, a, n, k, is_small)

        def swap(m: Term, j: Term) -> None:
            m[k, j], m[best, j] = m[best, j], m[k, j]

        each_column(k, swap)
        reciprocal = a[k, k].apply(np.reciprocal)

        @loop(cx, k + 1, n)
        def _(i: Term) -> None:
            factor = a[i, k] * reciprocal

            def subtract(m: Term, j: Term) -> None:
                m[i, j] -= factor * m[k, j]

            each_column(k + 1, subtract)

        return best.equals(k).select(sign, sign * -1)

    return fold(cx, 0, n, 1.0, clear_column)


def _pivot_row(cx: Context, a: Term, n: Size, k: Term, is_small: bool) -> Term:
    def step(i: Term, best: Term, pivot: Term, scale: Term) -> list[Term]:
        size = abs(a[i, k])
        wins = (i >= k) & (size > pivot)
        return [i + 1, wins.select(i, best), wins.select(size, pivot), scale + size]

    start = [Term(cx, 0), k, Term(cx, 0.0), Term(cx, 0.0)]
    _, best, pivot, scale = iterate(cx, start, lambda i, *_: i < n, step)
    _guard_pivot(pivot, scale, is_small)
    return best


def _solve_in_loops(cx: Context, a: Term, n: Size, b: Term) -> None:
    _eliminate(cx, a, n, b)

    @loop(cx, 0, n)
    def _(done: Term) -> None:
        i = Term(cx, n) - 1 - done

        @loop(cx, i + 1, n)
        def _(k: Term) -> None:
            factor = a[i, k]

            @loop(cx, 0, b.sizes[1])
            def _(j: Term) -> None:
                b[i, j] -= factor * b[k, j]

        pivot = a[i, i]

        @loop(cx, 0, b.sizes[1])
        def _(j: Term) -> None:
            b[i, j] /= pivot


def _cholesky_in_loops(cx: Context, matrix: Term, n: Size) -> Term:
    lower = new(cx, [n, n], np.float64, 0)

    def remainder(i: Term, j: Term) -> Term:
        entry = matrix[i, j].astype(np.float64)
        return fold(cx, 0, j, entry, lambda k, rest: rest - lower[i, k] * lower[j, k])

    @loop(cx, 0, n)
    def _(j: Term) -> None:
        pivot = remainder(j, j)
        _guard_pivot(pivot, abs(matrix[j, j].astype(np.float64)), _is_small(cx, n))
        lower[j, j] = root = pivot.apply(np.sqrt)

        @loop(cx, j + 1, n)
        def _(i: Term) -> None:
            lower[i, j] = remainder(i, j) / root

    return lower
