"""Factorisations of matrices so small that calling LAPACK would cost the most.

A matrix that is nearly singular takes a side exit, because there rounding decides the answer, and
even whether there is one.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from recursive.core.rules.numpy.notation import Term, fold, iterate, loop, new, term
from recursive.core.specialise.builder import Size
from recursive.core.specialise.context import Context

_CANCELLATION = 1e-8
"""A pivot that is this much smaller than what it was computed from has lost half its digits."""
_TINY = 1e-290
"""A pivot whose reciprocal is in no danger of overflowing."""


def eliminate(cx: Context, a: Term, n: Size, b: Term | None = None) -> Term:
    """Make `a` upper triangular, doing the same to `b`. Gives the sign of the row permutation."""

    def each_column(k: Term, change: Callable[[Term, Term], None]) -> None:
        loop(cx, k, n)(lambda j: change(a, j))
        if b is not None:
            loop(cx, 0, b.sizes[1])(lambda j: change(b, j))

    def clear_column(k: Term, sign: Term) -> Term:
        best = _pivot_row(cx, a, n, k)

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


def _pivot_row(cx: Context, a: Term, n: Size, k: Term) -> Term:
    def step(i: Term, best: Term, pivot: Term, scale: Term) -> list[Term]:
        size = abs(a[i, k])
        wins = (i >= k) & (size > pivot)
        return [i + 1, wins.select(i, best), wins.select(size, pivot), scale + size]

    start = [term(cx, 0), k, term(cx, 0.0), term(cx, 0.0)]
    _, best, pivot, scale = iterate(cx, start, lambda i, *_: i < n, step)
    (pivot > scale * _CANCELLATION + _TINY).guard()  # also false if the column is not finite
    return best


def solve_in_place(cx: Context, a: Term, n: Size, b: Term) -> None:
    eliminate(cx, a, n, b)

    @loop(cx, 0, n)
    def _(done: Term) -> None:
        i = term(cx, n) - 1 - done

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


def cholesky(cx: Context, matrix: Term, n: Size) -> Term:
    lower = new(cx, [n, n], np.float64, 0)

    def remainder(i: Term, j: Term) -> Term:
        entry = matrix[i, j].astype(np.float64)
        return fold(cx, 0, j, entry, lambda k, rest: rest - lower[i, k] * lower[j, k])

    @loop(cx, 0, n)
    def _(j: Term) -> None:
        pivot = remainder(j, j)
        (pivot > abs(matrix[j, j].astype(np.float64)) * _CANCELLATION + _TINY).guard()
        lower[j, j] = root = pivot.apply(np.sqrt)

        @loop(cx, j + 1, n)
        def _(i: Term) -> None:
            lower[i, j] = remainder(i, j) / root

    return lower
