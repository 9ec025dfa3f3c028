"""Products and quotients in which a zero wins over infinity and NaN.

The chain rule multiplies derivatives along each path to the result. If one of them is zero, the
result does not depend on that path, whatever the others are. Each function here has the derivative
of the plain operation, so this holds at every order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import numpy as np

from recursive.core.autodiff.runtime.shapes import where
from recursive.core.ops import onnx_rules, scalar_rules
from recursive.core.ops.elementwise import DIVIDE, MULTIPLY, Elementwise
from recursive.core.ops.reductions import ALL
from recursive.core.rules.numpy import notation, ufuncs
from recursive.core.rules.numpy.operands import as_operand, type_of_operand
from recursive.core.rules.registry import rule
from recursive.core.specialise import calls
from recursive.core.specialise.context import Context
from recursive.core.specialise.examples import probe
from recursive.core.specialise.symbols import Symbol, tuple_of


def times(a: Any, b: Any) -> Any:
    """`a * b`, but zero where either is."""
    with np.errstate(all="ignore"):
        plain = a * b
    return where((a == 0) | (b == 0), 0, plain) if np.isnan(plain).any() else plain


def over(a: Any, b: Any) -> Any:
    """`a / b`, but zero where `a` or `1 / b` is."""
    with np.errstate(all="ignore"):
        plain = np.divide(a, b)
    return where((a == 0) | np.isinf(b), 0, plain) if np.isnan(plain).any() else plain


TIMES = Elementwise(
    name="times",
    reference=times,
    scalar=lambda kernel, a, b: (a.eq(0) | b.eq(0)).select(a.like(0), a * b),
    kinds="f",
    vjp=MULTIPLY.vjp,
    onnx=lambda graph, a, b: (a.eq(0) | b.eq(0)).select(a.like(0), a * b),
)
OVER = Elementwise(
    name="over",
    reference=over,
    scalar=lambda kernel, a, b: (a.eq(0) | scalar_rules.isinf(kernel, b)).select(a.like(0), a / b),
    kinds="f",
    cost=DIVIDE.cost,
    vjp=DIVIDE.vjp,
    onnx=lambda graph, a, b: (a.eq(0) | onnx_rules.isinf(graph, b)).select(a.like(0), a / b),
)


def _elementwise(op: Elementwise, cx: Context, a: Symbol, b: Symbol) -> Symbol:
    operands = [as_operand(cx, a), as_operand(cx, b)]
    dtype = np.result_type(*(probe(type_of_operand(it)) for it in operands))
    return ufuncs.emit(cx, op, np.multiply, operands, [dtype, dtype], dtype)


rule(times)(functools.partial(_elementwise, TIMES))
rule(over)(functools.partial(_elementwise, OVER))


def contracted(product: Callable[..., Any], a: Any, b: Any, *axes: Any) -> Any:
    """`np.matmul` or `np.tensordot`, without the terms that have a zero factor."""
    with np.errstate(all="ignore"):
        plain = product(a, b, *axes)
        return _without_zero_terms(plain, product, a, b, axes) if np.isnan(plain).any() else plain


def _without_zero_terms(plain: Any, product: Callable[..., Any], a: Any, b: Any, axes: Any) -> Any:
    is_finite_a, is_finite_b = np.isfinite(a), np.isfinite(b)
    unbounded_terms = product((~is_finite_a).astype(a.dtype), (b != 0).astype(a.dtype), *axes)
    unbounded_terms += product((a != 0).astype(a.dtype), (~is_finite_b).astype(a.dtype), *axes)
    finite = product(np.where(is_finite_a, a, 0), np.where(is_finite_b, b, 0), *axes)
    return where(unbounded_terms > 0, plain, finite)


@rule(contracted)
def _contracted(cx: Context, product: Symbol, a: Symbol, b: Symbol, *axes: Symbol) -> Symbol:
    plain = notation.Term(cx, calls.call(cx, product, [a, b, *axes]))
    is_sound = plain.equals(plain).reduce(ALL)
    if cx.target.defers_to_numpy and not cx.is_cautious:  # a side exit is less to compile
        is_sound.guard()
        return plain.symbol
    mending = cx.program.function(cast(FunctionType, _without_zero_terms))
    operands = [plain.symbol, product, a, b, tuple_of(axes)]
    return cx.flow.branch(
        is_sound.condition, lambda: [plain.symbol], lambda: [calls.inline(cx, mending, operands)]
    )[0]
