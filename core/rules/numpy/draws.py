"""Random numbers, choices and shuffles, from a `Generator`, a `RandomState` or `np.random` itself.

A draw cannot be undone, so each rule makes all its checks before it claims the stream.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence

from numpy.random import Generator, RandomState

from recursive.annotations.types import BOOL, FLOAT, INT, Scalar
from recursive.core.library import shipped_numpy as np
from recursive.core.library.c_routines import stream_layout
from recursive.core.ops import routines
from recursive.core.rules import Context, Size, Symbol, Unsupported, WrongForm, is_default, rule
from recursive.core.rules.numpy import creation, indexing, views
from recursive.core.rules.numpy.operands import as_dtype, as_flag, as_sizes, broadcast
from recursive.core.rules.numpy.sorting import bisect
from recursive.core.rules.numpy.terms import Term, array_term, call, loop, new
from recursive.core.rules.registry import check_arguments
from recursive.core.specialise import symbols
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import FALSE, NONE, ONE, TRUE, ZERO, array_type, is_array

_SUM_TOLERANCE = {np.dtype(name): 0.99 * float(np.finfo(name).eps) ** 0.5 for name in "fd"}
"""How far probabilities may be from adding up to 1: a little less than NumPy allows."""


class RandomStream:
    def __init__(self, cx: Context, generator: Symbol, owner: type) -> None:
        if symbols.class_of(generator) is not owner or not stream_layout(owner):
            raise symbols.no_native_form("drawing from", generator)
        self.cx, self.is_legacy = cx, owner is RandomState
        self._generator = cx.ir.value(generator)

    def claim(self) -> None:
        ir = self.cx.ir
        ir.node(routines.CLAIM_STREAM, [self._generator, ir.exit_target()], name=routines.STREAM)

    def draw(self, kind: str, *highest: Size, type: Scalar = FLOAT) -> Term:
        ir, inputs = self.cx.ir, [self._generator, *highest]
        number = ir.emit(routines.DRAW, inputs, type, name=routines.STREAM, kind=kind)
        ir.deopt_state = None
        return Term(self.cx, number)

    def sample(
        self, size: Symbol, type: Scalar, formula: Callable[..., Term], *parameters: Term
    ) -> Symbol:
        """`formula` of each element of the parameters, in C order. A lone number has `type`."""
        cx = self.cx
        if is_default(size):
            sizes: Sequence[Size] = broadcast(cx, *(parameter.sizes for parameter in parameters))
            if not sizes:
                self.claim()
                return cx.ir.cast(formula(*parameters).value, type)
        else:
            sizes = as_sizes(cx, size)
        result = Term(cx, creation.allocate(cx, sizes, type.dtype))
        spread = [
            Term(cx, views.broadcast_to(cx, x.value, sizes)) if x.sizes else x for x in parameters
        ]
        self.claim()
        result.tabulate(lambda *at: formula(*(x[at] if is_array(x.symbol) else x for x in spread)))
        return result.symbol

    def integers(self, size: Symbol, type: Scalar, lowest: Size, span: Size) -> Symbol:
        cx, ir = self.cx, self.cx.ir
        array = creation.allocate(cx, [] if is_default(size) else as_sizes(cx, size), type.dtype)
        self.claim()
        inputs = [array, self._generator, lowest, span]
        ir.node(routines.DRAW_INTEGERS, inputs, name=routines.STREAM)
        ir.deopt_state = None
        return ir.cast(indexing.first_element(cx, array), type) if is_default(size) else array

    def shuffle(self, vector: Term) -> None:
        self.cx.ir.guard(array_type(vector.value).writeable)
        self.claim()

        @loop(self.cx, 1, vector.sizes[0])
        def _(done: Term) -> None:
            i = Term(self.cx, vector.sizes[0]) - done
            j = self.draw("position", i.index, type=INT)
            vector[i], vector[j] = vector[j], vector[i]

    def permutation(self, length: Size) -> Term:
        positions = call(self.cx, np.arange, length)
        self.shuffle(positions)
        return positions


def draws(name: str, *owners: type) -> Callable[[Callable[..., Symbol | None]], None]:
    """Declare the rule of a method, which takes the stream in place of the context and `self`."""

    def register(function: Callable[..., Symbol | None]) -> None:
        @rule({getattr(owner, name): owner for owner in owners or (Generator, RandomState)})
        def _(owner: type, cx: Context, /, *args: Symbol, **kwargs: Symbol) -> Symbol | None:
            cx.ir.guard(bool(args))
            stream = RandomStream(cx, args[0], owner)
            check_arguments(inspect.signature(function), name, args, kwargs)
            return function(stream, *args[1:], **kwargs)

    return register


def _standard(kind: str, stream: RandomStream, size: Symbol = NONE, dtype: Symbol = NONE) -> Symbol:
    element = as_dtype(stream.cx, dtype, float)
    stream.cx.ir.guard(element.kind == "f" and not (stream.is_legacy and dtype is not NONE))
    type = Scalar(element.type)
    return stream.sample(
        size, FLOAT if is_default(size) else type, lambda: stream.draw(kind, type=type)
    )


def _of_sizes(kind: str, stream: RandomStream, *sizes: Symbol) -> Symbol:
    return _standard(kind, stream, symbols.tuple_of(sizes) if sizes else NONE)


draws("random")(functools.partial(_standard, "uniform"))
draws("random_sample", RandomState)(functools.partial(_standard, "uniform"))
draws("standard_normal")(functools.partial(_standard, "normal"))
draws("rand", RandomState)(functools.partial(_of_sizes, "uniform"))
draws("randn", RandomState)(functools.partial(_of_sizes, "normal"))


def _real(stream: RandomStream, parameter: Symbol) -> Term:
    return Term(stream.cx, parameter).astype(np.float64)


def _spread(value: Term) -> Term:
    (~value.apply(np.signbit)).guard()
    return value


@draws("uniform")
def _uniform(
    stream: RandomStream, low: Symbol = ZERO, high: Symbol = ONE, size: Symbol = NONE
) -> Symbol:
    start = _real(stream, low)
    span = _real(stream, high) - start
    span.apply(np.isfinite).guard()
    span = span if stream.is_legacy else _spread(span)
    return stream.sample(size, FLOAT, lambda a, b: a + b * stream.draw("uniform"), start, span)


@draws("normal")
def _normal(
    stream: RandomStream, loc: Symbol = ZERO, scale: Symbol = ONE, size: Symbol = NONE
) -> Symbol:
    parameters = _real(stream, loc), _spread(_real(stream, scale))
    return stream.sample(size, FLOAT, lambda a, b: a + b * stream.draw("normal"), *parameters)


@draws("exponential")
def _exponential(stream: RandomStream, scale: Symbol = ONE, size: Symbol = NONE) -> Symbol:
    mean = _spread(_real(stream, scale))
    return stream.sample(size, FLOAT, lambda a: a * stream.draw("exponential"), mean)


def _between(
    stream: RandomStream, low: Symbol, high: Symbol, size: Symbol, is_closed: bool, type: Scalar
) -> Symbol:
    cx, ir = stream.cx, stream.cx.ir
    first, last = (as_index(cx, x) for x in ((ZERO, low) if is_default(high) else (low, high)))
    span = ir.checked("sub", ir.checked("sub", last, first), int(not is_closed))
    ir.guard(ir.at_most(0, span))
    return stream.integers(size, type, first, span)


@draws("randint", RandomState)
def _randint(stream: RandomStream, low: Symbol, high: Symbol = NONE, size: Symbol = NONE) -> Symbol:
    return _between(stream, low, high, size, False, INT)


@draws("integers", Generator)
def _integers(
    stream: RandomStream,
    low: Symbol,
    high: Symbol = NONE,
    size: Symbol = NONE,
    *,
    endpoint: Symbol = FALSE,
) -> Symbol:
    is_closed = as_flag(stream.cx, endpoint, "endpoint")
    return _between(stream, low, high, size, is_closed, Scalar(np.int64))


def _rows(cx: Context, array: Term, positions: Term) -> Symbol:
    """`array.take(positions, 0)`, with no check that could fail."""
    result, rank = new(cx, [*positions.sizes, *array.sizes[1:]], array.dtype), len(positions.sizes)
    result.tabulate(lambda *at: array[positions[at[:rank]], *at[rank:]])
    return result.symbol


def _population(cx: Context, x: Symbol) -> Term:
    """An array whose rows NumPy copies in C order."""
    array = array_term(cx, x)
    type = array_type(array.value)
    if not type.rank or (type.rank > 1 and not type.layout.is_c_contiguous(type.shape)):
        raise symbols.no_native_form("drawing from", array.value)
    return array


@draws("shuffle")
def _shuffle(stream: RandomStream, x: Symbol) -> None:
    cx = stream.cx
    if not is_array(x):
        raise symbols.no_native_form("shuffling", x)
    array = _population(cx, x)
    if len(array.sizes) == 1:
        stream.shuffle(array)
    else:
        cx.ir.guard(cx.ir.both(array_type(x).writeable, cx.ir.less(0, cx.ir.product(array.sizes))))
        indexing.store(cx, x, cx.ir.value(_rows(cx, array, stream.permutation(array.sizes[0]))))


@draws("permutation")
def _permutation(stream: RandomStream, x: Symbol) -> Symbol:
    if symbols.scalar_type(x) in (INT, Scalar(np.int64)):
        return stream.permutation(as_index(stream.cx, x)).symbol
    array = _population(stream.cx, x)
    return _rows(stream.cx, array, stream.permutation(array.sizes[0]))


@draws("choice")
def _choice(
    stream: RandomStream, a: Symbol, size: Symbol = NONE, replace: Symbol = TRUE, p: Symbol = NONE
) -> Symbol:
    cx, ir = stream.cx, stream.cx.ir
    array = (
        None if symbols.scalar_type(a) and symbols.scalar_type(a) != BOOL else _population(cx, a)
    )
    length = as_index(cx, a) if array is None else array.sizes[0]
    ir.guard(ir.less(0, length))
    if (array is not None and len(array.sizes) > 1) or not (is_default(size) or as_sizes(cx, size)):
        raise WrongForm("`choice` is native from a vector, for a result that has an axis")
    if not as_flag(cx, replace, "replace"):
        positions = _distinct(stream, length, size, p)
    elif is_default(p):
        positions = stream.integers(size, INT, 0, ir.subtract(length, 1))
    else:
        shares = _running_shares(cx, p, length)
        positions = stream.sample(size, INT, lambda: _landing(shares, stream.draw("uniform")))
    if array is None:
        return positions
    return _rows(cx, array, Term(cx, positions)) if is_array(positions) else array[positions].symbol


def _distinct(stream: RandomStream, length: Size, size: Symbol, p: Symbol) -> Symbol:
    cx = stream.cx
    if not (stream.is_legacy and is_default(p) and indexing.is_integer(size)):
        raise Unsupported("this choice without replacement has no native form")
    count = as_index(cx, size)
    cx.ir.guard(cx.ir.both(cx.ir.at_most(0, count), cx.ir.at_most(count, length)))
    return indexing.narrow(cx, stream.permutation(length).value, 0, 0, count)


def _running_shares(cx: Context, p: Symbol, length: Size) -> Term:
    given = array_term(cx, p)
    cx.ir.guard(len(given.sizes) == 1)
    cx.ir.same_size(given.sizes[0], length)
    (given >= 0).guard()
    totals = call(cx, np.cumsum, given.astype(np.float64))
    whole = totals[cx.ir.subtract(length, 1)]
    is_single = is_array(p) and given.dtype == np.float32
    (abs(whole - 1) < _SUM_TOLERANCE[np.dtype("f" if is_single else "d")]).guard()
    return totals / whole


def _landing(shares: Term, point: Term) -> Term:
    return bisect(shares, lambda share: share <= point)
