"""Predicts the type of a library function's result by calling it on stand-ins for its arguments.

There are two trials, which differ in whatever is known only at run time. What their results have
in common is a good guess, and no more than that.
"""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recursive.annotations.types import Array, Instance, Scalar
from recursive.core.ir import Value
from recursive.core.rules import Context, Symbol, Unsupported
from recursive.core.specialise import sequences
from recursive.core.specialise.examples import laid_out
from recursive.core.specialise.symbols import Built, Known, class_of, is_tuple

_SMALL = 4
_SIZES = (_SMALL + 1, _SMALL + 2)
_MOST_ELEMENTS = 1 << 12
"""Past this, all but small sizes count as unknown, which keeps the trials cheap."""
_PLAIN = (int, float, complex, str, type(None), np.number, np.bool, np.dtype, np.ufunc)


class _NoStandIn(Exception):
    pass


@dataclass
class _Trial:
    cx: Context
    size: int
    """Stands for a size that is not known."""
    number: int
    """Stands for an int that is not known."""
    is_exact: bool = True
    fraction: float = 0.0
    work: int = 1

    def stand_in(self, symbol: Symbol) -> Any:
        match symbol := self.cx.member(symbol):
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
                return range(*map(self.stand_in, symbol.parts))
        if not sequences.is_sequence(symbol) or isinstance(symbol, Value):
            raise _NoStandIn
        items = [self.stand_in(item) for item in sequences.items(self.cx, symbol)]
        return tuple(items) if is_tuple(symbol) or class_of(symbol) is not list else items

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
    """One for each trial, or none if an argument has no stand-in or the function refuses it."""

    def run(trial: _Trial) -> Any:
        given = [trial.stand_in(value) for value in args]
        named = {name: trial.stand_in(value) for name, value in kwargs.items()}
        if trial.is_exact and trial.work > _MOST_ELEMENTS:
            return run(_Trial(cx, trial.size, trial.number, is_exact=False))
        if getattr(function, "__name__", "") == "shuffle" and list in map(
            type, (*given, *named.values())
        ):
            raise _NoStandIn  # the call would get a copy of the list
        with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return function(*given, **named)
        raise _NoStandIn

    for shortfall in (0, 3):  # an int may have to equal a size, or to be less than it
        with contextlib.suppress(_NoStandIn, Unsupported):
            return [run(_Trial(cx, size, size - shortfall)) for size in _SIZES]
    return []
