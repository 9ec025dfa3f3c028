"""Calls of NumPy and SciPy functions that have no native form, made without leaving the plan.

    %r = python_call[percentile](box(%x), box(%q))
    %c = deopt_state(%r, ...)                    resumes just after the call
    %y = unbox(%r, %c)                           as the type that trials predicted

A wrong prediction or an exception takes that exit, so the function runs exactly once either way.
It gets only numbers, arrays and constants, so it cannot reach the user's code or objects.

The trials call the function on probes: small values of its arguments' types. There are two trials,
which differ in whatever is known only at run time. What their results have in common is a good
guess, and no more than that.
"""

from __future__ import annotations

import contextlib
import functools
import math
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recursive.annotations.join import join
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import DYNAMIC, INT, Array, Instance, Scalar, Union
from recursive.annotations.values import type_of
from recursive.core.analysis.liveness import ResumeAt
from recursive.core.ir import Attributes, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.library.facts import Fact
from recursive.core.ops import objects, routines
from recursive.core.rules import Context, Symbol, Unsupported, registry
from recursive.core.specialise import calls, sequences, symbols
from recursive.core.specialise.boxing import Boxer
from recursive.core.specialise.examples import laid_out
from recursive.core.specialise.loading import is_plain_tuple, without_sizes
from recursive.core.specialise.symbols import NONE, Built, Known, array_type, class_of, is_array

_SMALL = 4
_SIZES = (_SMALL + 1, _SMALL + 2)
_MOST_ELEMENTS = 1 << 12
"""Past this, all but small sizes count as unknown, which keeps the trials cheap."""
_PLAIN = (int, float, complex, str, type(None), np.number, np.bool, np.dtype, np.ufunc)


def call(
    cx: Context, callee: Symbol, args: Sequence[Symbol], kwargs: Mapping[str, Symbol]
) -> Symbol:
    """A call in the user's code: native if possible, and otherwise a `python_call` if allowed."""
    mark = cx.flow.mark()
    try:
        return calls.call(cx, callee, args, kwargs)
    except Unsupported as obstacle:
        function, args = unbound(cx, cx.member(callee), args)
        if cx.is_atomic or cx.is_cautious or not registry.allows_python_call(function):
            raise
        if any(map(has_lost_strides, args)):
            raise
        cx.flow.roll_back(mark)
        if not have_one_type(examples := results_of(cx, function, args, kwargs)):
            raise
        return python_call(cx, function, args, kwargs, examples, obstacle)


def has_lost_strides(argument: Symbol) -> bool:
    """Native code does not keep those of an empty array, yet they can decide a result's order."""
    if symbols.is_tuple(argument):
        return any(map(has_lost_strides, argument.parts))
    if not is_array(argument) or not argument.node or argument.node.op is objects.UNBOX:
        return False
    return array_type(argument).rank > 1 and 0 in array_type(argument).shape


def unbound(cx: Context, callee: Symbol, args: Sequence[Symbol]) -> tuple[Any, Sequence[Symbol]]:
    if symbols.is_built(callee, getattr):
        owner, name = callee.parts[0], cx.constant(callee.parts[1], "the method's name")
        return getattr(class_of(owner), name, None), [owner, *args]
    if symbols.is_built(callee, types.MethodType) and isinstance(callee.parts[0], Known):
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
    attrs: Attributes = {
        "function": function,
        "keywords": tuple(kwargs),
        "_graph_break": cx.graph_break(obstacle),
    }
    attrs["_runs_python"] = not _is_brief(function, [*args, *kwargs.values()], examples[0])
    result = cx.ir.emit(routines.PYTHON_CALL, boxed, DYNAMIC, **attrs)
    cx.deopt_state(ResumeAt.INSIDE, result)
    return _expect(cx, result, examples, Fact.RAGGED.holds_for(function))


def _is_brief(function: object, args: Sequence[Symbol], result: object) -> bool:
    """Whether it is C code on a few numbers, which runs no bytecode and keeps the GIL."""
    is_in_c = isinstance(function, np.ufunc | types.BuiltinFunctionType)
    return is_in_c and np.isscalar(result) and all(map(symbols.scalar_type, args))


def _expect(cx: Context, pointer: Value, examples: Sequence[Any], is_ragged: bool) -> Symbol:
    ir, cls = cx.ir, type(examples[0])
    if examples[0] is None:
        ir.guard(ir.is_object(pointer, None))
        return NONE
    joined = join(*map(type_of, examples))
    expected = without_sizes(joined) if is_ragged else joined
    value = ir.emit(objects.UNBOX, [pointer, ir.exit_target()], expected)
    if not is_plain_tuple(cls):
        return value
    columns = list(zip(*examples, strict=True))
    ir.guard(ir.equal(ir.emit(objects.LENGTH, [value], INT), len(columns)))
    load = functools.partial(ir.emit, objects.LOAD_ITEM, type=DYNAMIC)
    items = [_expect(cx, load([value, i]), column, is_ragged) for i, column in enumerate(columns)]
    return symbols.tuple_of(items, cls)


@dataclass
class _Prober:
    """Makes the example arguments on which a function is run while compiling."""

    cx: Context
    size: int
    """Stands for a size that is not known."""
    number: int
    """Stands for an int that is not known."""
    is_exact: bool = True
    fraction: float = 0.0
    work: int = 1

    def probe(self, symbol: Symbol) -> Any:
        match symbol := self.cx.concrete(symbol):
            case Known(value=int() as number) if type(number) is int:
                self.work *= max(abs(number), 1)
                return number if self.is_exact or abs(number) <= _SMALL else self.number
            case Known(value=value) if _is_plain(value):
                return value
            case Value(type=Scalar(cls=cls) as scalar):
                self.fraction += (1 - self.fraction) / self.size  # so that bounds are in order
                return cls(self.fraction if scalar.dtype.kind == "f" else self.number)
            case Value(type=Array() as array):
                return self._array(array)
            case Value(type=Instance(cls=np.random.Generator)):
                return np.random.default_rng(self.size)
            case Value(type=Instance(cls=np.random.RandomState)):
                return np.random.RandomState(self.size)
            case Built() if symbol.maker is range:
                return range(*map(self.probe, symbol.parts))
        if not sequences.is_sequence(symbol) or isinstance(symbol, Value):
            raise symbols.no_native_form("a probe of", symbol)
        items = [self.probe(item) for item in sequences.items(self.cx, symbol)]
        return tuple(items) if symbols.is_tuple(symbol) or class_of(symbol) is not list else items

    def _array(self, type: Array) -> Any:
        """Of values that most functions accept: positions, probabilities or a definite matrix."""
        known = [self.size if size is None else size for size in type.shape]
        is_exact = self.is_exact and math.prod(known) <= _MOST_ELEMENTS
        shape = [size if is_exact or size <= _SMALL else self.size for size in known]
        if self.is_exact and not is_exact:
            self.work += _MOST_ELEMENTS
        values: Any = np.arange(math.prod(shape)).reshape(shape)
        if type.dtype.kind != "f":
            values = values % 3 != 1 if type.dtype.kind == "b" else values % 3
        elif len(shape) >= 2 and shape[-1] == shape[-2]:
            values = np.eye(shape[-1]) + 1 / self.size
        else:
            values = (values + 1.0) / (np.sum(values + 1.0, -1, keepdims=True) if shape else 2)
        array = laid_out(type, shape)
        array[...] = values
        if not type.writeable:
            array.flags.writeable = False
        return array


def _is_plain(value: object) -> bool:
    if isinstance(value, type):
        return value in (bool, int, float, complex) or value.__module__ == "numpy"
    if isinstance(value, np.ufunc):
        return value is getattr(np, value.__name__, None)
    return isinstance(value, _PLAIN) and type(value).__module__.startswith(("builtins", "numpy"))


def results_of(
    cx: Context, function: Callable[..., Any], args: Sequence[Symbol], kwargs: Mapping[str, Symbol]
) -> list[Any]:
    """One for each trial, or none if an argument has no probe or the function refuses it."""

    def run(trial: _Prober) -> Any:
        given = [trial.probe(value) for value in args]
        named = {name: trial.probe(value) for name, value in kwargs.items()}
        if trial.is_exact and trial.work > _MOST_ELEMENTS:
            return run(_Prober(cx, trial.size, trial.number, is_exact=False))
        operands = (it for it in (*given, *named.values()) if isinstance(it, list | np.ndarray))
        if Fact.WRITES_FIRST.holds_for(function) and type(next(operands, None)) is list:
            raise Unsupported("the call would write to a copy of the list")
        with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return function(*given, **named)
        raise Unsupported("the function refuses the probes")

    for shortfall in (0, 3):  # an int may have to equal a size, or to be less than it
        with contextlib.suppress(Unsupported):
            return [run(_Prober(cx, size, size - shortfall)) for size in _SIZES]
    return []
