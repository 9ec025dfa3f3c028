"""Calls of NumPy and SciPy functions that have no native form, made without leaving the plan.

    %r = Python call[percentile](box(%x), box(%q))
    %c = deopt state(%r, ...)                     resumes just after the call
    %y = unbox(%r, %c)                           as the type that trials predicted

A wrong prediction or an exception takes that exit, so the function runs exactly once either way.
It gets only numbers, arrays and constants, so it cannot reach the user's code or objects.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recursive.annotations.join import join
from recursive.annotations.types import BOOL, DYNAMIC, INT, Array, Union
from recursive.annotations.values import type_of
from recursive.core.analysis.liveness import Entry
from recursive.core.ir import Value
from recursive.core.ops import objects, routines
from recursive.core.rules import probing, registry
from recursive.core.specialise import calls
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.context import Context
from recursive.core.specialise.loading import is_plain_tuple
from recursive.core.specialise.outcomes import Unsupported
from recursive.core.specialise.symbols import (
    NONE,
    Known,
    Symbol,
    array_type,
    class_of,
    is_array,
    is_built,
    is_tuple,
    scalar_type,
    tuple_of,
)

_NAMES = {
    "numpy": """
        angle argpartition argwhere array_equiv atleast_3d bartlett blackman block choose compress
        corrcoef cov delete diag_indices diag_indices_from diagflat digitize dsplit dstack ediff1d
        extract fix geomspace gradient hamming hanning histogram histogram2d i0 indices insert
        intersect1d isin isneginf isposinf ix_ kaiser lexsort logspace meshgrid nanargmax nanargmin
        nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile
        nanstd nansum nanvar packbits partition percentile place polyder polyfit polyint polymul put
        putmask quantile ravel_multi_index real_if_close resize rollaxis roots rot90 select
        setdiff1d sinc trapezoid tril_indices trim_zeros triu_indices union1d unique unpackbits
        unwrap vander
    """,
    "numpy.linalg": """
        cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_norm matrix_power matrix_rank
        multi_dot pinv qr slogdet solve svd svdvals vector_norm
    """,
    "numpy.fft": """
        fft fft2 fftfreq fftn fftshift ifft ifft2 ifftshift irfft irfft2 rfft rfft2 rfftfreq
    """,
    "numpy.ndarray": "argpartition choose compress partition put",
    "numpy.ufunc": "accumulate reduceat",
    "numpy.testing": "assert_allclose assert_array_almost_equal assert_array_equal",
    "builtins": "round",
    "math": "dist fsum gamma isclose lgamma",
    "scipy.linalg": """
        block_diag cho_factor cho_solve cholesky circulant det eig eigh eigvalsh expm inv logm lstsq
        lu lu_factor lu_solve norm pinv pinvh qr solve solve_banded solve_continuous_are
        solve_discrete_are solve_triangular sqrtm svd toeplitz
    """,
    "scipy.special": "comb factorial log_softmax logsumexp softmax",
    "scipy.signal": "convolve convolve2d correlate fftconvolve filtfilt lfilter sosfilt",
    "scipy.spatial.distance": "cdist cosine euclidean mahalanobis pdist squareform",
}
"""Besides these, any ufunc may be called, and any numeric function that has a rule."""
_DRAWS = """
    beta binomial chisquare choice dirichlet exponential f gamma geometric gumbel hypergeometric
    integers laplace logistic lognormal multinomial multivariate_normal negative_binomial normal
    pareto permutation permuted poisson power rand randint randn random random_sample rayleigh
    shuffle standard_cauchy standard_exponential standard_gamma standard_normal standard_t
    triangular uniform vonmises wald weibull zipf
"""
_NAMES |= dict.fromkeys(("numpy.random.Generator", "numpy.random.RandomState"), _DRAWS)
_RAGGED = """
    arange argwhere bincount compress delete extract flatnonzero intersect1d nonzero repeat roots
    setdiff1d trim_zeros union1d unique where
"""
"""The sizes of their results may depend on the values of their arguments."""


def listed() -> set[object]:
    """Those of the listed functions whose modules have been imported."""
    found = (registry.find(f"{owner}.{name}") for owner in _NAMES for name in _NAMES[owner].split())
    return set(filter(None, found))


def is_permitted(function: object) -> bool:
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):  # as opposed to one that was made of the user's function
        return any(function is registry.find(f"{m}.{name}") for m in ("numpy", "scipy.special"))
    homes = [owner for owner in _NAMES if name and function is registry.find(f"{owner}.{name}")]
    has_rule = any(owner != "builtins" for owner in homes) and function in registry.rules()
    return has_rule or any(name in _NAMES[owner].split() for owner in homes)


def call(
    cx: Context, callee: Symbol, args: Sequence[Symbol], kwargs: Mapping[str, Symbol]
) -> Symbol:
    """A call in the user's code: natively if possible, else by a Python call if that is."""
    mark = cx.flow.mark()
    try:
        return calls.call(cx, callee, args, kwargs)
    except Unsupported as obstacle:
        function, args = unbound(cx, cx.member(callee), args)
        if cx.is_atomic or cx.is_cautious or not is_permitted(function):
            raise
        if any(map(_has_lost_strides, args)):
            raise
        cx.flow.roll_back(mark)
        if not have_one_type(examples := probing.results_of(cx, function, args, kwargs)):
            raise
        return python_call(cx, function, args, kwargs, examples, obstacle)


def _has_lost_strides(argument: Symbol) -> bool:
    """Native code does not keep those of an empty array, yet they can decide a result's order."""
    if is_tuple(argument):
        return any(map(_has_lost_strides, argument.parts))
    if not is_array(argument) or not argument.node or argument.node.op is objects.UNBOX:
        return False
    return array_type(argument).rank > 1 and 0 in array_type(argument).shape


def unbound(cx: Context, callee: Symbol, args: Sequence[Symbol]) -> tuple[Any, Sequence[Symbol]]:
    if is_built(callee, getattr):
        owner, name = callee.parts[0], cx.constant(callee.parts[1], "the method's name")
        return getattr(class_of(owner), name, None), [owner, *args]
    if is_built(callee, types.MethodType) and isinstance(callee.parts[0], Known):
        return callee.parts[0].value, [callee.parts[1], *args]
    if not isinstance(callee, Known) or not callable(callee.value):
        return None, args
    is_admitted = not cx.sandbox or cx.sandbox.admit(callee.value) is callee.value
    return (callee.value if is_admitted else None), args


def have_one_type(examples: Sequence[Any]) -> bool:
    """Whether they are all None, or numbers, arrays of numbers or tuples of such, of one form."""
    if len({type(example) for example in examples}) != 1:
        return False
    if is_plain_tuple(type(first := examples[0])):
        is_even = len(set(map(len, examples))) == 1
        return is_even and all(map(have_one_type, zip(*examples, strict=True)))
    if isinstance(first, np.ndarray | np.generic):
        return first.dtype.kind in "biufc" and not isinstance(join(*map(type_of, examples)), Union)
    return first is None or isinstance(first, int | float)


def python_call(
    cx: Context,
    function: Callable[..., Any],
    args: Sequence[Symbol],
    kwargs: Mapping[str, Symbol],
    examples: Sequence[Any],
    obstacle: Unsupported,
) -> Symbol:
    boxed = [*map(Boxer(cx.ir, cx.heap).box, (*args, *kwargs.values()))]
    attrs = {
        "function": function,
        "keywords": tuple(kwargs),
        "_graph_break": cx.graph_break(obstacle),
    }
    attrs["_runs_python"] = not _is_brief(function, [*args, *kwargs.values()], examples[0])
    result = cx.ir.emit(routines.PYTHON_CALL, boxed, DYNAMIC, **attrs)
    cx.deopt_state(Entry.INSIDE, result)
    return _expect(cx, result, examples, function.__name__ in _RAGGED.split())


def _is_brief(function: object, args: Sequence[Symbol], result: object) -> bool:
    """Whether it is C code on a few numbers, which runs no bytecode and keeps the GIL."""
    is_in_c = isinstance(function, np.ufunc | types.BuiltinFunctionType)
    return is_in_c and np.isscalar(result) and all(map(scalar_type, args))


def _expect(cx: Context, pointer: Value, examples: Sequence[Any], is_ragged: bool) -> Symbol:
    ir, cls = cx.ir, type(examples[0])
    if examples[0] is None:
        ir.guard(ir.emit(objects.SAME, [pointer, ir.pointer(None)], BOOL))
        return NONE
    joined = join(*map(type_of, examples))
    if isinstance(joined, Array) and is_ragged:
        joined = replace(joined, shape=tuple(1 if size == 1 else None for size in joined.shape))
    value = ir.emit(objects.UNBOX, [pointer, ir.exit_target()], joined)
    if not is_plain_tuple(cls):
        return value
    columns = list(zip(*examples, strict=True))
    ir.guard(ir.equal(ir.emit(objects.LENGTH, [value], INT), len(columns)))
    load = functools.partial(ir.emit, objects.LOAD_ITEM, type=DYNAMIC)
    items = [_expect(cx, load([value, i]), column, is_ragged) for i, column in enumerate(columns)]
    return tuple_of(items, cls)
