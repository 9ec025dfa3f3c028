"""Array helpers for derivatives, where NumPy has no function or one that checks or copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from recursive.core.autodiff.runtime.checks import NDArray
from recursive.core.autodiff.runtime.inlining import inlined
from recursive.core.ops.elementwise import LIBM
from recursive.core.rules.numpy import indexing, notation, operands, ufuncs, views
from recursive.core.rules.numpy.operands import as_array, as_operand, as_sizes, dtype_of
from recursive.core.rules.registry import rule
from recursive.core.specialise.context import Context
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    TRUE,
    Symbol,
)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where`, but a scalar for scalars."""
    result = np.where(condition, chosen, otherwise)
    return result if result.ndim else result[()]


@rule(where)
def _where(cx: Context, condition: Symbol, chosen: Symbol, otherwise: Symbol) -> Symbol:
    test, *choices = (as_operand(cx, symbol) for symbol in (condition, chosen, otherwise))
    return notation.Term(cx, test).select(*choices).symbol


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
