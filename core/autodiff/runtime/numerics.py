"""Arithmetic and views for derivatives, where NumPy has no function or one that checks or copies.

In `times`, `over` and `contracted`, a zero wins over infinity and NaN. The chain rule multiplies
derivatives along each path to the result. If one of them is zero, the result does not depend on
that path, whatever the others are. Each has the derivative of the plain operation, so this holds at
every order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from recursive.core.autodiff.runtime import NDArray, inlined
from recursive.core.ops import linalg, scalar_rules
from recursive.core.ops.elementwise import DIVIDE, LIBM, MULTIPLY, Elementwise
from recursive.core.ops.onnx_rules import isinf
from recursive.core.ops.reductions import ALL
from recursive.core.rules.numpy import indexing, operands, terms, ufuncs, views
from recursive.core.rules.numpy.operands import (
    as_array,
    as_operand,
    as_sizes,
    dtype_of,
    type_of_operand,
)
from recursive.core.rules.registry import rule
from recursive.core.specialise import calls
from recursive.core.specialise.context import Context
from recursive.core.specialise.examples import probe
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import NONE, TRUE, Symbol, tuple_of

_earlier_modes: ContextVar[list[Any] | None] = ContextVar("earlier_modes", default=None)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where`, but a scalar for scalars."""
    result = np.where(condition, chosen, otherwise)
    return result if result.ndim else result[()]


@rule(where)
def _where(cx: Context, condition: Symbol, chosen: Symbol, otherwise: Symbol) -> Symbol:
    test, *choices = (as_operand(cx, symbol) for symbol in (condition, chosen, otherwise))
    return terms.Term(cx, test).select(*choices).symbol


def mapped(function: Callable[[float], float], x: Any) -> Any:
    """A function of `math` on each element, in the dtype of `x`."""
    result = np.vectorize(function, [x.dtype])(x)
    return result if result.ndim else result[()]


@rule(mapped)
def _mapped(cx: Context, function: Symbol, x: Symbol) -> Symbol:
    op, dtype = LIBM[cx.constant(function, "the function")], dtype_of(x)
    return ufuncs.emit(cx, op, np.positive, [as_operand(cx, x)], [dtype], dtype)


def remap(
    array: NDArray, sources: Sequence[Sequence[int]], shape: Sequence[int], writeable: bool = True
) -> NDArray:
    """As the op of that name."""
    strides = [sum(array.strides[axis] for axis in along) for along in sources]
    return as_strided(array, shape, strides, writeable=writeable)


@rule(remap)
def _remap(
    cx: Context, array: Symbol, sources: Symbol, shape: Symbol, writeable: Symbol = TRUE
) -> Symbol:
    axes, may_write = cx.constant(sources, "the axes"), cx.constant(writeable, "`writeable`")
    return views.remap(cx, as_array(cx, array), axes, as_sizes(cx, shape), may_write)


@inlined
def spread(values: NDArray, positions: NDArray, model: NDArray) -> NDArray:
    """A vector like `model`, of zeros but for `values` at `positions`."""
    vector = np.zeros_like(model)
    for i in range(len(positions)):
        vector[positions[i]] = values[i]
    return vector


def window(array: NDArray, axis: int, start: int, count: int, step: int) -> NDArray:
    """A slice of `count` positions that are known to be in range."""
    outer = (slice(None),) * axis
    return array[*outer, start::step][*outer, :count]


@rule(window)
def _window(
    cx: Context, array: Symbol, axis: Symbol, start: Symbol, count: Symbol, step: Symbol
) -> Symbol:
    along, stride = cx.constant(axis, "the axis"), cx.constant(step, "the step")
    bounds = as_index(cx, start), as_index(cx, count)
    return indexing.narrow(cx, as_array(cx, array), along, *bounds, stride)


def reshaped(array: NDArray, shape: Sequence[int]) -> NDArray:
    """`reshape`, for a caller to whom a copy is as good as a view."""
    return array.reshape(shape)


@rule(reshaped)
def _reshaped(cx: Context, array: Symbol, shape: Symbol) -> Symbol:
    dense, sizes = operands.in_order(cx, as_array(cx, array)), as_sizes(cx, shape)
    cx.ir.same_size(cx.ir.product(cx.ir.sizes(dense)), cx.ir.product(sizes))
    return views.reshaped(cx, dense, sizes)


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


def _times(builder: object, a: Any, b: Any) -> Any:
    return (a.eq(0) | b.eq(0)).select(a.like(0), a * b)


def _over(isinf: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, a, b: (a.eq(0) | isinf(builder, b)).select(a.like(0), a / b)


TIMES = Elementwise("times", times, _times, "f", vjp=MULTIPLY.vjp, onnx=_times)
OVER = Elementwise(
    "over", over, _over(scalar_rules.isinf), "f", DIVIDE.cost, vjp=DIVIDE.vjp, onnx=_over(isinf)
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
    plain = terms.Term(cx, calls.call(cx, product, [a, b, *axes]))
    is_sound = plain.equals(plain).reduce(ALL)
    if cx.target.defers_to_numpy and not cx.is_cautious:  # a side exit is less to compile
        is_sound.guard()
        return plain.symbol
    mending = cx.program.function(cast(FunctionType, _without_zero_terms))
    operands = [plain.symbol, product, a, b, tuple_of(axes)]
    return cx.flow.branch(
        is_sound.condition, lambda: [plain.symbol], lambda: [calls.inline(cx, mending, operands)]
    )[0]


@rule(linalg.cofactors)
def _cofactors(cx: Context, a: Symbol) -> Symbol:
    """The native form of the cofactors, which takes a side exit for a singular matrix."""
    determinant = terms.call(cx, np.linalg.det, a)
    (abs(determinant) >= float(np.finfo(determinant.dtype).tiny)).guard()
    inverse = terms.call(cx, np.linalg.inv, terms.call(cx, np.transpose, a))
    return (inverse * determinant).symbol


@contextmanager
def own_error_state() -> Iterator[None]:
    """Goes round a derivative, and undoes any `silence` that it has left in force."""
    token = _earlier_modes.set([])
    try:
        with np.errstate():
            yield
    finally:
        _earlier_modes.reset(token)


def silence(is_start: bool, ignored: str = "all", warned: str = "") -> None:
    """Start or stop ignoring, or only warning of, the floating-point errors that these list.

    That is the backward pass, and where the function has an `np.errstate` that ignores them. Native
    code reports none, so this matters only in the base tier.
    """
    earlier = _earlier_modes.get()
    if earlier is not None and is_start:
        modes: dict[str, Any] = dict.fromkeys(ignored.split(), "ignore")
        modes.update(dict.fromkeys(warned.split(), "warn"))
        earlier.append(np.seterr(**modes))
    elif earlier:
        np.seterr(**earlier.pop())


@rule(silence)
def _silence(cx: Context, is_start: Symbol, *errors: Symbol) -> Symbol:
    return NONE
