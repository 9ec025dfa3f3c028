"""Random numbers of the common distributions."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator, RandomState

from recursive.annotations.types import FLOAT, INT, Scalar
from recursive.core.rules.numpy.operands import as_dtype, as_flag
from recursive.core.rules.numpy.streams import Stream, draws
from recursive.core.rules.numpy.terms import Term
from recursive.core.rules.registry import is_default
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import (
    FALSE,
    NONE,
    ONE,
    ZERO,
    Symbol,
    tuple_of,
)


def _standard(kind: str, stream: Stream, size: Symbol, dtype: Symbol = NONE) -> Symbol:
    element = as_dtype(stream.cx, dtype, float)
    stream.cx.ir.guard(element.kind == "f" and not (stream.is_legacy and dtype is not NONE))
    type = Scalar(element.type)
    return stream.sample(
        size, FLOAT if is_default(size) else type, lambda: stream.draw(kind, type=type)
    )


@draws("random")
def _random(stream: Stream, size: Symbol = NONE, dtype: Symbol = NONE) -> Symbol:
    return _standard("uniform", stream, size, dtype)


@draws("random_sample", RandomState)
def _random_sample(stream: Stream, size: Symbol = NONE) -> Symbol:
    return _standard("uniform", stream, size)


@draws("standard_normal")
def _standard_normal(stream: Stream, size: Symbol = NONE, dtype: Symbol = NONE) -> Symbol:
    return _standard("normal", stream, size, dtype)


@draws("rand", RandomState)
def _rand(stream: Stream, *sizes: Symbol) -> Symbol:
    return _standard("uniform", stream, tuple_of(sizes) if sizes else NONE)


@draws("randn", RandomState)
def _randn(stream: Stream, *sizes: Symbol) -> Symbol:
    return _standard("normal", stream, tuple_of(sizes) if sizes else NONE)


def _real(stream: Stream, parameter: Symbol) -> Term:
    return Term(stream.cx, parameter).astype(np.float64)


def _spread(value: Term) -> Term:
    (~value.apply(np.signbit)).guard()
    return value


@draws("uniform")
def _uniform(stream: Stream, low: Symbol = ZERO, high: Symbol = ONE, size: Symbol = NONE) -> Symbol:
    start = _real(stream, low)
    span = _real(stream, high) - start
    span.apply(np.isfinite).guard()
    span = span if stream.is_legacy else _spread(span)
    return stream.sample(size, FLOAT, lambda a, b: a + b * stream.draw("uniform"), start, span)


@draws("normal")
def _normal(stream: Stream, loc: Symbol = ZERO, scale: Symbol = ONE, size: Symbol = NONE) -> Symbol:
    parameters = _real(stream, loc), _spread(_real(stream, scale))
    return stream.sample(size, FLOAT, lambda a, b: a + b * stream.draw("normal"), *parameters)


@draws("exponential")
def _exponential(stream: Stream, scale: Symbol = ONE, size: Symbol = NONE) -> Symbol:
    mean = _spread(_real(stream, scale))
    return stream.sample(size, FLOAT, lambda a: a * stream.draw("exponential"), mean)


def _between(
    stream: Stream, low: Symbol, high: Symbol, size: Symbol, is_closed: bool, type: Scalar
) -> Symbol:
    cx, ir = stream.cx, stream.cx.ir
    first, last = (as_index(cx, x) for x in ((ZERO, low) if is_default(high) else (low, high)))
    span = ir.checked("sub", ir.checked("sub", last, first), int(not is_closed))
    ir.guard(ir.at_most(0, span))
    return stream.integers(size, type, first, span)


@draws("randint", RandomState)
def _randint(stream: Stream, low: Symbol, high: Symbol = NONE, size: Symbol = NONE) -> Symbol:
    return _between(stream, low, high, size, False, INT)


@draws("integers", Generator)
def _integers(
    stream: Stream,
    low: Symbol,
    high: Symbol = NONE,
    size: Symbol = NONE,
    *,
    endpoint: Symbol = FALSE,
) -> Symbol:
    is_closed = as_flag(stream.cx, endpoint, "endpoint")
    return _between(stream, low, high, size, is_closed, Scalar(np.int64))
