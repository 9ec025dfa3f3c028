"""Factorisations as single ops, which they are only while a function is being differentiated.

Their gradients are then a few more factorisations, at any size, and not elimination run backwards.
Operands are matrices of one floating dtype, or stacks of them. An op with several results gets a
tuple as `g` and as `out`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.ir import Effect, Op
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.gradient_rules import Partials, Term, Vjp, summed_to


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Factorisation(Op):
    effects: Effect = Effect.READS | Effect.ALLOCATES | Effect.CHECKS
    reference: Callable[..., Any]
    ranks: tuple[int, ...]
    """For each result, how many of a matrix's two axes it has after those of the stack."""


FACTORISATIONS: dict[object, Factorisation] = {}


def _declare(reference: Callable[..., Any], *ranks: int) -> Callable[[Vjp], Factorisation]:
    def declare(vjp: Vjp) -> Factorisation:
        op = Factorisation(name=reference.__name__, reference=reference, ranks=ranks, vjp=vjp)
        return FACTORISATIONS.setdefault(reference, op)

    return declare


def cofactors(a: Any) -> Any:
    """The gradient of the determinant."""
    with np.errstate(all="ignore"):
        determinants = np.linalg.det(a)
        is_finite = np.isfinite(a).all((-2, -1))
        is_singular = is_finite & (abs(determinants) < np.finfo(a.dtype).tiny)
        is_regular = (is_finite & ~is_singular)[..., None, None]
        regular = np.where(is_regular, a, np.eye(a.shape[-1], dtype=a.dtype))
        found = np.linalg.inv(regular).mT * determinants[..., None, None]
        found[~is_finite] = np.nan
        if is_singular.any():
            found[is_singular] = _cofactors_by_svd(a[is_singular])
    return found


def _cofactors_by_svd(stack: Any) -> Any:
    u, values, vt = np.linalg.svd(stack)
    others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[:, None, :]).prod(-1)
    signs = np.sign(np.linalg.det(u @ vt))
    return (u * (signs[:, None] * others)[:, None, :]) @ vt


def _stacked(numbers: Term, matrices: Term) -> Term:
    return numbers[..., None, None] if matrices.ndim > 2 else numbers


def _of_lower_triangle(ir: Term, full: Term) -> Term:
    """For a function that reads only that triangle, and takes the matrix to be symmetric."""
    return ir.tril(full) + ir.tril(full.mT, -1)


@_declare(np.linalg.solve, 2)
def SOLVE(ir: Term, g: Term, out: Term, a: Term, b: Term) -> Partials:
    """`b` is a matrix too."""
    of_b = ir.linalg.solve(a.mT, g)
    of_b = ir.where(ir.isnan(of_b) & ir.equal(g, 0).all(-2, keepdims=True), 0, of_b)
    of_a = summed_to(-ir.matmul(of_b, out.mT), (*out.shape[:-2], *a.shape[-2:]), a.shape)
    return of_a, summed_to(of_b, out.shape, b.shape)


@_declare(np.linalg.inv, 2)
def INV(ir: Term, g: Term, out: Term, a: Term) -> Partials:
    return (-out.mT @ g @ out.mT,)


@_declare(np.linalg.det, 0)
def DET(ir: Term, g: Term, out: Term, a: Term) -> Partials:
    return (_stacked(g, a) * ir.cofactors(a),)


@_declare(cofactors, 2)
def COFACTORS(ir: Term, g: Term, out: Term, a: Term) -> Partials:
    """A row of cofactors is linear in each other row of the matrix, and constant in its own."""
    is_row = ir.eye(ir.shape(a)[-1], dtype=bool)[:, :, None]
    replaced = ir.where(is_row, g[..., None, :, :], a[..., None, :, :])
    return (ir.where(is_row, 0, ir.cofactors(replaced)).sum(-3),)


@_declare(np.linalg.slogdet, 0, 0)
def SLOGDET(ir: Term, g: Term, out: Term, a: Term) -> Partials:
    """The logarithm of zero has no gradient, but that need not matter to the result."""
    is_singular = _stacked(ir.equal(out[0], 0), a)
    regular = ir.where(is_singular, ir.eye(ir.shape(a)[-1], dtype=a.dtype), a)
    return (_stacked(g[1], a) * ir.where(is_singular, math.nan, ir.linalg.inv(regular.mT)),)


@_declare(np.linalg.cholesky, 2)
def CHOLESKY(ir: Term, g: Term, out: Term, a: Term) -> Partials:
    projected, inverse = out.mT @ g, ir.linalg.inv(out)
    halved = 0.5 * (ir.tril(projected) + ir.tril(projected, -1))
    return (_of_lower_triangle(ir, inverse.mT @ halved @ inverse),)


@_declare(np.linalg.eigvalsh, 1)
def EIGVALSH(ir: Term, g: Term, out: Term, a: Term) -> Partials:
    vectors = ir.linalg.eigh(a)[1]
    return (_of_lower_triangle(ir, (vectors * g[..., None, :]) @ vectors.mT),)


@_declare(np.linalg.eigh, 1, 2)
def EIGH(ir: Term, g: Term, out: Term, a: Term) -> Partials:
    values, vectors = out
    gaps, turning = values[..., None, :] - values[..., None], vectors.mT @ g[1]
    is_diagonal = ir.eye(ir.shape(a)[-1], dtype=bool)
    # Equal eigenvalues get here only if the result does not depend on their vectors.
    is_idle = is_diagonal | (ir.equal(gaps, 0) & ir.equal(turning, 0))
    inner = ir.where(is_diagonal, g[0][..., None], turning / ir.where(is_idle, 1, gaps))
    return (_of_lower_triangle(ir, vectors @ inner @ vectors.mT),)
