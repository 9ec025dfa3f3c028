"""`Term`, a symbol with NumPy's operators, and loops, for rules that spell out an algorithm.

    @loop(cx, k + 1, n)
    def _(j: Term) -> None:
        a[i, j] -= factor * a[k, j]

Operators emit NumPy's arithmetic. Subscripts are not checked and loops have no safepoint, so that
this compiles to less than the same lines of inlined Python would. The rule answers for both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from recursive.annotations.types import DType
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops.reductions import ALL, Reduction
from recursive.core.rules import Context, Size, Symbol, Unsupported
from recursive.core.rules.numpy import indexing, ufuncs
from recursive.core.rules.numpy.operands import (
    as_array,
    as_operand,
    cast,
    dtype_of,
    empty,
    sizes_of,
)
from recursive.core.specialise import calls
from recursive.core.specialise.builder import Condition, as_condition
from recursive.core.specialise.flow import Label
from recursive.core.specialise.heap import LoopVariables
from recursive.core.specialise.sequences import as_index
from recursive.core.specialise.symbols import Built, Known, Record
from recursive.core.support.remedies import Remedy


def _operator(ufunc: np.ufunc) -> Callable[[Term, Operand], Term]:
    return lambda self, other: self.apply(ufunc, other)


class Term:
    """A number or an array."""

    def __init__(self, cx: Context, operand: Operand) -> None:
        self.cx, self.symbol = cx, _symbol(operand)

    __add__ = _operator(np.add)
    __sub__ = _operator(np.subtract)
    __mul__ = _operator(np.multiply)
    __truediv__ = _operator(np.divide)
    __floordiv__ = _operator(np.floor_divide)
    __mod__ = _operator(np.remainder)
    __and__ = _operator(np.bitwise_and)
    __or__ = _operator(np.bitwise_or)
    __lt__ = _operator(np.less)
    __le__ = _operator(np.less_equal)
    __gt__ = _operator(np.greater)
    __ge__ = _operator(np.greater_equal)
    equals = _operator(np.equal)
    differs = _operator(np.not_equal)
    maximum = _operator(np.maximum)
    minimum = _operator(np.minimum)

    def __abs__(self) -> Term:
        return self.apply(np.absolute)

    def __invert__(self) -> Term:
        return self.apply(np.invert)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value while compiling")

    def __getitem__(self, key: Operand | tuple[Operand, ...]) -> Term:
        return Term(self.cx, indexing.element(self.cx, self.value, self._positions(key)))

    def __setitem__(self, key: Operand | tuple[Operand, ...], element: Operand) -> None:
        value = Term(self.cx, element).astype(self.dtype).value
        indexing.set_element(self.cx, self.value, self._positions(key), value)

    def _positions(self, key: Operand | tuple[Operand, ...]) -> list[Size]:
        return [Term(self.cx, part).index for part in (key if isinstance(key, tuple) else [key])]

    @property
    def value(self) -> Value:
        return self.cx.ir.value(self.symbol)

    @property
    def index(self) -> Size:
        return as_index(self.cx, self.symbol)

    @property
    def condition(self) -> Condition:
        return as_condition(self.symbol)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.symbol)

    @property
    def sizes(self) -> tuple[Size, ...]:
        return sizes_of(self.cx, self.symbol)

    def apply(self, ufunc: np.ufunc, *others: Operand) -> Term:
        return Term(self.cx, ufuncs.apply(self.cx, ufunc, self.symbol, *map(_symbol, others)))

    def astype(self, dtype: Any) -> Term:
        """Does not copy an array that has this dtype already."""
        return Term(self.cx, cast(self.cx, as_operand(self.cx, self.symbol), np.dtype(dtype)))

    def select(self, chosen: Operand, otherwise: Operand) -> Term:
        """`np.where`, but a scalar for scalars."""
        return Term(
            self.cx, ufuncs.select(self.cx, self.symbol, _symbol(chosen), _symbol(otherwise))
        )

    def reduce(self, reduction: Reduction) -> Term:
        return Term(self.cx, ufuncs.reduce_all(self.cx, reduction, self.symbol))

    def tabulate(self, formula: Callable[..., Operand]) -> None:
        """Store `formula(*position)` at each position."""
        nest(self.cx, self.sizes)(lambda *at: self.__setitem__(at, formula(*at)))

    def item(self) -> Symbol:
        """The Python number."""
        return call(self.cx, np.ndarray.item, self).symbol

    def guard(self) -> None:
        """That this holds for every element."""
        self.cx.ir.guard(self.reduce(ALL).condition)


Operand = Term | Symbol | int | float


def _symbol(operand: Operand) -> Symbol:
    if isinstance(operand, Term):
        return operand.symbol
    return operand if isinstance(operand, Value | Known | Built | Record) else Known(operand)


def array_term(cx: Context, symbol: Symbol) -> Term:
    return Term(cx, as_array(cx, symbol))


def call(cx: Context, function: object, *arguments: Operand, **keywords: Operand) -> Term:
    """By the function's own rule."""
    named = {name: _symbol(value) for name, value in keywords.items()}
    return Term(cx, calls.call(cx, Known(function), list(map(_symbol, arguments)), named))


def new(cx: Context, sizes: Sequence[Size], dtype: Any, fill: Operand | None = None) -> Term:
    array = empty(cx, sizes, np.dtype(dtype))
    if fill is not None:
        indexing.fill(cx, array, _symbol(fill))
    return Term(cx, array)


def iterate(
    cx: Context,
    initial: Sequence[Term],
    goes_on: Callable[..., Term],
    step: Callable[..., Sequence[Term]],
) -> list[Term]:
    """`while goes_on(*state): state = step(*state)`, for scalars that keep their dtypes."""
    dtypes = [item.dtype for item in initial]

    def typed(state: Sequence[Term]) -> list[Value]:
        return [item.astype(dtype).value for item, dtype in zip(state, dtypes, strict=True)]

    variables = LoopVariables(cx.heap, typed(initial))

    def iteration(done: Label) -> None:
        state = [Term(cx, symbol) for symbol in variables.get()]
        cx.flow.branch(goes_on(*state).value, tuple, lambda: cx.flow.jump(done))
        variables.set(*typed(step(*state)))

    cx.flow.repeat(iteration)
    return [Term(cx, symbol) for symbol in variables.finish()]


def fold(
    cx: Context, start: Operand, stop: Operand, initial: Operand, step: Callable[[Term, Term], Term]
) -> Term:
    """`for i in range(start, stop): total = step(i, total)`"""
    state = [Term(cx, start), Term(cx, initial)]
    return iterate(cx, state, lambda i, _: i < stop, lambda i, total: [i + 1, step(i, total)])[1]


def loop(cx: Context, start: Operand, stop: Operand) -> Callable[[Callable[[Term], None]], None]:
    """Runs the function that it decorates for each of `range(start, stop)`."""

    def run(body: Callable[[Term], None]) -> None:
        def step(i: Term) -> list[Term]:
            body(i)
            return [i + 1]

        iterate(cx, [Term(cx, start)], lambda i: i < stop, step)

    return run


def nest(cx: Context, sizes: Sequence[Size]) -> Callable[[Callable[..., None]], None]:
    """Runs the function that it decorates for each position in an array of these sizes."""

    def run(body: Callable[..., None], *outer: Term) -> None:
        if len(outer) == len(sizes):
            body(*outer)
        elif sizes[len(outer)] == 1:
            run(body, *outer, Term(cx, 0))
        else:
            loop(cx, 0, sizes[len(outer)])(lambda i: run(body, *outer, i))

    return run


def limit(cx: Context, size: Size, most: int, work: str) -> None:
    """Leave larger sizes to NumPy, which is faster there."""
    fits = cx.ir.at_most(size, most) if cx.target.defers_to_numpy else True
    if fits is False or (fits is not True and cx.is_cautious):
        raise Unsupported(f"{work} of this size is faster in NumPy", Remedy.NOTHING)
    cx.ir.guard(fits)
