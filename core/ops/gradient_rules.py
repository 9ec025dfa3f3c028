"""The gradient rules that take more than a line.

An op's `vjp(ir, g, out, *operands)` gives the gradient of each operand, from the gradient `g` of
the result `out`. It is written as NumPy code, with `ir` for `np`, and only the parts that are asked
for are emitted. None stands for an operand that the result does not vary with, as for `floor`.
While a rule runs, `shape` has None for each size that is known only at run time.

In a product or quotient with `g`, a zero wins over infinity and NaN: see `autodiff/cotangents.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

Term = Any
Shape = Sequence[int | None]
Partials = Sequence[Term | None]
Vjp = Callable[..., Partials]


def summed_to(term: Term, shape: Shape, wanted: Shape) -> Term:
    """Undo the broadcasting of `wanted` to `shape`."""
    extra = len(shape) - len(wanted)
    if extra and wanted and set(shape[:extra]) == {1}:
        return summed_to(term[(0,) * extra], shape[extra:], wanted)
    stretched = [extra + k for k, size in enumerate(wanted) if size == 1 != shape[extra + k]]
    if not stretched:
        return term.sum(tuple(range(extra))) if extra else term
    total = term.sum((*range(extra), *stretched), keepdims=True)
    return total[(0,) * extra] if extra else total


def flat(ir: Term, g: Term, out: Term, *operands: Term) -> Partials:
    """For a function that is constant between its steps."""
    return [None] * len(operands)


def identity(ir: Term, g: Term, out: Term, x: Term) -> Partials:
    return (g,)


def power(ir: Term, g: Term, out: Term, base: Term, exponent: Term) -> Partials:
    """Where the base is zero, both formulas would multiply zero by infinity."""
    is_zero = ir.equal(base, 0)
    lowered = ir.where(is_zero & ir.equal(exponent, 0), 1, exponent - 1)
    return g * exponent * ir.power(base, lowered), g * out * ir.log(ir.where(is_zero, 1, base))


def modulo(ir: Term, g: Term, out: Term, a: Term, b: Term) -> Partials:
    return g, -g * ir.rint((a - out) / b)


def choice(ir: Term, g: Term, out: Term, a: Term, b: Term) -> Partials:
    """For a result that is one of its operands. Equal ones share, as a central difference finds."""
    share = ir.where(ir.equal(a, b), 0.5 * g, g)
    return [ir.where(ir.equal(x, out), share, 0) for x in (a, b)]


def extreme_of_two(wins: Callable[[Term, Term], Term]) -> Vjp:
    """As `choice`, but without the result, which then need not be kept."""

    def vjp(ir: Term, g: Term, out: Term, a: Term, b: Term) -> Partials:
        share = ir.where(ir.equal(a, b), 0.5 * g, g)
        return ir.where(wins(b, a), 0, share), ir.where(wins(a, b), 0, share)

    return vjp


def clip(ir: Term, g: Term, out: Term, x: Term, low: Term, high: Term) -> Partials:
    is_capped, is_raised = ir.maximum(x, low) > high, x < low
    free = ir.where(is_capped, 0, g)
    return ir.where(is_raised, 0, free), ir.where(is_raised, free, 0), ir.where(is_capped, g, 0)


def arctan2(ir: Term, g: Term, out: Term, y: Term, x: Term) -> Partials:
    radius = ir.hypot(x, y)
    return g * _cosine(ir, x, radius) / radius, -g * _cosine(ir, y, radius) / radius


def hypot(ir: Term, g: Term, out: Term, a: Term, b: Term) -> Partials:
    return g * _cosine(ir, a, out), g * _cosine(ir, b, out)


def _cosine(ir: Term, side: Term, length: Term) -> Term:
    """Zero at the origin, as the slope of `abs` is."""
    return ir.where(ir.isinf(side), ir.sign(side), side / ir.where(ir.equal(length, 0), 1, length))


def log_of_sum(exponential: str) -> Vjp:
    """Goes by the operands' difference, since the result of large ones has lost it."""

    def share(ir: Term, g: Term, own: Term, other: Term) -> Term:
        lead = ir.where(ir.isinf(own) & ir.equal(own, other), 0, other - own)
        return ir.where(ir.equal(own, -math.inf), 0, g / (1 + getattr(ir, exponential)(lead)))

    return lambda ir, g, out, a, b: (share(ir, g, a, b), share(ir, g, b, a))


def extreme(ir: Term, g: Term, out: Term, x: Term, axes: tuple[int, ...]) -> Partials:
    is_chosen = (ir.equal(x, out) | ir.isnan(x)).astype(x.dtype)
    return (is_chosen * (g / is_chosen.sum(axes, keepdims=True)),)


def product(ir: Term, g: Term, out: Term, x: Term, axes: tuple[int, ...]) -> Partials:
    """The product of all the other elements, with no division, since one of them may be zero."""
    for axis in axes:
        before = _products_before(ir, x, axis)
        g = g * before * ir.flip(_products_before(ir, ir.flip(x, axis), axis), axis)
        x = x.prod(axis, keepdims=True)
    return (g,)


def _products_before(ir: Term, x: Term, axis: int) -> Term:
    outer = (slice(None),) * axis
    shifted = ir.concatenate((ir.ones_like(x[*outer, :1]), x[*outer, :-1]), axis)
    return ir.cumprod(shifted, axis)


def matmul(ir: Term, g: Term, out: Term, a: Term, b: Term) -> Partials:
    if a.ndim == 1 and b.ndim == 1:
        return g * b, g * a
    if b.ndim == 1:
        return g[..., None] * b, g @ a if a.ndim == 2 else ir.tensordot(g, a, out.ndim)
    if a.ndim == 1:
        rows = b @ g if b.ndim == 2 else (b @ g[..., None])[..., 0]
        return summed_to(rows, b.shape[:-1], a.shape), a[:, None] * g[..., None, :]
    batch = out.shape[:-2]
    of_a = summed_to(g @ b.mT, (*batch, *a.shape[-2:]), a.shape)
    if batch and b.ndim == 2:  # one product over the whole batch
        leading = tuple(range(a.ndim - 1))
        return of_a, ir.tensordot(a, g, (leading, leading))
    of_b = a.mT * g if a.shape[-2] == 1 else a.mT @ g
    return of_a, summed_to(of_b, (*batch, *b.shape[-2:]), b.shape)
