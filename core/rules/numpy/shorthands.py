"""Functions that are a line or two of other native functions."""

from __future__ import annotations

import functools

import numpy as np

from recursive.annotations.types import Scalar
from recursive.core.rules.numpy import views
from recursive.core.rules.numpy.operands import (
    as_array,
    as_flag,
    as_operand,
    copy,
    dtype_of,
    type_of_operand,
)
from recursive.core.rules.numpy.terms import array_term, call
from recursive.core.rules.registry import is_default, rule
from recursive.core.specialise.builder import as_symbol
from recursive.core.specialise.context import Context
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    FALSE,
    NONE,
    TRUE,
    Known,
    Symbol,
    array_type,
    is_array,
    scalar_type,
    tuple_of,
)

_CARTESIAN = Known("xy")


@rule(np.flipud)
def _flipud(cx: Context, m: Symbol) -> Symbol:
    return call(cx, np.flip, as_array(cx, m), 0).symbol


@rule(np.fliplr)
def _fliplr(cx: Context, m: Symbol) -> Symbol:
    return call(cx, np.flip, as_array(cx, m), 1).symbol


def _is_real(answer: Symbol, cx: Context, x: Symbol) -> Symbol:
    as_operand(cx, x)
    return answer


rule(np.isrealobj)(functools.partial(_is_real, TRUE))
rule(np.iscomplexobj)(functools.partial(_is_real, FALSE))


@rule(np.result_type)
def _result_type(cx: Context, *given: Symbol) -> Symbol:
    def example(x: Symbol) -> object:
        if type := scalar_type(x):
            return type.cls(0)
        return dtype_of(x) if is_array(x) else cx.constant(x, "the dtype")

    try:
        return Known(np.result_type(*map(example, given)))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        cx.ir.exit()


@rule(np.generic.copy, np.generic.conj, np.generic.conjugate, np.generic.squeeze, np.generic.T)
def _itself(cx: Context, number: Symbol, /) -> Symbol:
    if (
        not isinstance(type := type_of_operand(number), Scalar)
        or type.is_python
        or type.dtype.kind == "b"
    ):
        raise Unsupported(f"this method of `{type}` has no native form")
    return number


@rule(np.generic.flatten, np.generic.ravel)
def _as_vector(cx: Context, number: Symbol, /) -> Symbol:
    return call(cx, np.atleast_1d, _itself(cx, number)).symbol


@rule(np.generic.reshape)
def _reshape_number(cx: Context, number: Symbol, /, *shape: Symbol) -> Symbol:
    result = call(cx, np.ndarray.reshape, _as_vector(cx, number), *shape)
    return result.symbol if result.sizes else number


@rule(np.diag_indices)
def _diag_indices(cx: Context, n: Symbol) -> Symbol:
    return tuple_of([call(cx, np.arange, as_index(cx, n)).symbol] * 2)


@rule(np.diag_indices_from)
def _diag_indices_from(cx: Context, arr: Symbol) -> Symbol:
    if not is_array(arr) or array_type(arr).rank != 2:
        raise Unsupported("the diagonal's indices are native for a matrix")
    return _diag_indices(cx, as_symbol(cx.ir.same_size(*cx.ir.sizes(arr))))


@rule(np.meshgrid)
def _meshgrid(cx: Context, *xi: Symbol, indexing: Symbol = _CARTESIAN) -> Symbol:
    vectors, axes = [as_array(cx, x) for x in xi], list(range(len(xi)))
    cx.ir.guard((style := cx.constant(indexing, "`indexing`")) in ("xy", "ij"))
    if len(xi) < 2 or any(array_type(vector).rank != 1 for vector in vectors):
        raise Unsupported("`meshgrid` is native for two or more vectors")
    if style == "xy":
        axes[:2] = 1, 0
    sizes = [cx.ir.sizes(vectors[k])[0] for k in axes]
    sources = [[(0,) if axis == k else () for axis in axes] for k in range(len(xi))]
    return tuple_of(
        copy(cx, views.remap(cx, *pair, sizes)) for pair in zip(vectors, sources, strict=True)
    )


@rule(np.cov)
def _cov(
    cx: Context, m: Symbol, *, rowvar: Symbol = TRUE, bias: Symbol = FALSE, ddof: Symbol = NONE
) -> Symbol:
    data = array_term(cx, m).astype(np.float64)
    if len(data.sizes) != 2 or 1 in data.sizes:
        raise Unsupported("`cov` is native for a matrix of several variables")
    data = data if as_flag(cx, rowvar, "rowvar") else call(cx, np.transpose, data)
    lost = int(not as_flag(cx, bias, "bias")) if is_default(ddof) else as_index(cx, ddof)
    freedom = cx.ir.checked("sub", data.sizes[1], lost)
    cx.ir.guard(cx.ir.both(cx.ir.less(1, cx.ir.minimum(*data.sizes)), cx.ir.less(0, freedom)))
    centred = data - call(cx, np.mean, data, 1, keepdims=TRUE)
    return (call(cx, np.matmul, centred, call(cx, np.transpose, centred)) / freedom).symbol


@rule(np.nansum)
def _nansum(cx: Context, a: Symbol, axis: Symbol = NONE, *, keepdims: Symbol = FALSE) -> Symbol:
    array = array_term(cx, a)
    if array.dtype.kind == "f":
        array = array.equals(array).select(array, 0)
    return call(cx, np.sum, array, axis, keepdims=keepdims).symbol
