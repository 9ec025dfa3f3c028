"""The types that NumPy's functions give when they run outside native code.

NumPy itself is asked, with small stand-ins for the arguments. A prediction lets inference go on
past such a call, so that one pass finds all the cuts and `explain` can judge the lines after it.
No plan rests on one: the next region guards the value that really arrives.
"""

from __future__ import annotations

import contextlib
import functools
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recursive.annotations.types import DYNAMIC, Array, Instance, Scalar, Type
from recursive.annotations.values import type_of
from recursive.core.ir import Node, Value
from recursive.core.ops import python
from recursive.core.specialise import sequences
from recursive.core.specialise.context import Context
from recursive.core.specialise.symbols import (
    Built,
    Known,
    Symbol,
    class_of,
    is_built,
    is_tuple,
    tuple_of,
)

_SIZE = 4
"""Of each axis of a stand-in, and the most that an int argument may ask for."""

_NAMES = {
    np: """
        allclose angle append arange argpartition argsort argwhere around array_equal array_split
        atleast_3d average bartlett bincount blackman block choose column_stack compress concatenate
        convolve corrcoef correlate count_nonzero cov cross cumprod cumsum delete diag diagflat
        diff digitize divmod dot dstack ediff1d einsum extract flatnonzero fliplr flipud frexp
        geomspace gradient hamming hanning histogram hsplit hstack i0 imag indices inner insert
        interp intersect1d isclose isin kaiser kron ldexp lexsort linspace logspace median meshgrid
        modf nan_to_num nanargmax nanargmin nancumsum nanmax nanmean nanmedian nanmin nanpercentile
        nanprod nanquantile nanstd nansum nanvar nonzero pad partition percentile polyder polyfit
        polyint polymul polyval ptp quantile ravel_multi_index repeat resize roll rollaxis rot90
        round searchsorted select setdiff1d sinc sort split stack take take_along_axis tensordot
        tile trace trapezoid tri tril tril_indices triu triu_indices union1d unique unravel_index
        unwrap vander vecdot vsplit vstack where
    """,
    np.linalg: """
        cholesky cond det eigh eigvalsh inv lstsq matrix_norm matrix_power matrix_rank multi_dot
        norm pinv qr slogdet solve svd svdvals vector_norm
    """,
    np.fft: "fft fft2 fftfreq fftn fftshift ifft ifft2 ifftshift irfft irfft2 rfft rfft2 rfftfreq",
    np.ndarray: """
        argpartition argsort choose compress cumprod cumsum nonzero repeat round searchsorted take
        trace view
    """,
}
_DRAWS = """
    beta binomial chisquare choice dirichlet exponential gamma geometric gumbel integers laplace
    logistic lognormal multinomial multivariate_normal normal permutation poisson rand randint randn
    random random_sample standard_normal standard_t triangular uniform
"""
_GENERATORS: dict[type, Callable[[], object]] = {
    np.random.Generator: functools.partial(np.random.default_rng, 0),
    np.random.RandomState: functools.partial(np.random.RandomState, 0),
}


@functools.cache
def predicted() -> frozenset[object]:
    """The functions, and the methods of arrays and random generators, that have a prediction."""
    tables: dict[Any, str] = {**_NAMES, **dict.fromkeys(_GENERATORS, _DRAWS)}
    found = (
        getattr(owner, name, None) for owner, names in tables.items() for name in names.split()
    )
    return frozenset(filter(None, found))


def predict(cx: Context, node: Node, inputs: Sequence[Symbol], copy: Node) -> Symbol | None:
    """The result of a generic node that is not native. Its values become results of `copy`."""
    with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if node.op is python.GETATTR:
            if getattr(class_of(inputs[0]), node.attrs["name"]) in predicted():
                return Built(getattr, (inputs[0], Known(node.attrs["name"])))
        elif node.op is python.CALL and (function := _stand_in_callee(cx, inputs[0])):
            given = list(zip(node.attrs["keywords"], inputs[1:], strict=True))
            args = [_stand_in(cx, value) for keyword, value in given if keyword is None]
            kwargs = {keyword: _stand_in(cx, value) for keyword, value in given if keyword}
            return _symbol_like(cx, function(*args, **kwargs), copy)
    return None


def _stand_in_callee(cx: Context, callee: Symbol) -> Callable[..., Any] | None:
    if is_built(callee, getattr):
        cls, name = class_of(callee.parts[0]), cx.constant(callee.parts[1], "the name")
        owner = _GENERATORS[cls]() if cls in _GENERATORS else _stand_in(cx, callee.parts[0])
        return getattr(owner, name) if getattr(cls, name) in predicted() else None
    if isinstance(callee, Value) and isinstance(callee.type, Instance):
        return _private_draw(cx.loader.examples_of(callee)[0])
    if is_built(callee, types.MethodType) and isinstance(callee.parts[0], Value):
        return _private_draw(cx.loader.examples_of(callee.parts[0])[0], np.random.RandomState)
    return callee.value if isinstance(callee, Known) and callee.value in predicted() else None


def _private_draw(method: Any, cls: type | None = None) -> Callable[..., Any] | None:
    """`np.random.normal` and the like, on a generator that is not the user's."""
    cls = cls or type(method.__self__)
    is_draw = cls in _GENERATORS and getattr(cls, method.__name__) in predicted()
    return getattr(_GENERATORS[cls](), method.__name__) if is_draw else None


def _stand_in(cx: Context, symbol: Symbol) -> Any:
    match symbol:
        case Known(value=int() as number) if not isinstance(number, bool):
            return max(-_SIZE, min(number, _SIZE))
        case Known(value=value) if not callable(value) or value in (bool, int, float, np.float32):
            return value
        case Value(type=Scalar(cls=cls)):
            return cls(2)
        case Value(type=Array(dtype=dtype, shape=shape)):
            ones = np.ones([1 if size == 1 else _SIZE for size in shape])
            is_square = ones.shape[-2:] == (_SIZE, _SIZE)  # then make it positive definite
            return (ones + np.eye(_SIZE) if is_square else ones).astype(dtype)
    if not sequences.is_sequence(symbol):
        raise LookupError("no stand-in")
    items = [_stand_in(cx, item) for item in sequences.items(cx, symbol)]
    return tuple(items) if is_tuple(symbol) else items


def _symbol_like(cx: Context, result: object, copy: Node) -> Symbol:
    if isinstance(result, tuple):
        return tuple_of([_symbol_like(cx, item, copy) for item in result], type(result))
    type_: Type = type_of(result)
    if isinstance(type_, Array):
        type_ = replace(type_, shape=tuple(1 if size == 1 else None for size in type_.shape))
    elif not isinstance(type_, Scalar) and not isinstance(result, np.ndarray):
        type_ = DYNAMIC
    return cx.ir.define(copy.add_result(type_))
