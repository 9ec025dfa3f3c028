"""The marks on gradient functions, and what autodiff needs to know of a model's parameters."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FunctionType

from recursive.annotations.identity import Unique
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.objects.stored import stored_in
from recursive.core.support.errors import GradientError
from recursive.core.support.spans import Span

Positions = int | tuple[int, ...]
GRADIENT_OF = "_recursive_gradient_of"
"""On a function that `grad` makes: the function to differentiate, and the positions."""
CUT_GRADIENTS = "_recursive_cut_gradients"
"""On a trace that has made constants of floats: pairs of an argument and a line."""
STANDS_FOR = "_recursive_stands_for"
"""On a function that only calls a method by its name: the method that it first found."""
_MOST_DECORATORS = 100
"""`__wrapped__` may lead round in a circle."""


def as_written(function: FunctionType) -> FunctionType:
    """The function whose defaults a gradient takes, and whose lines its errors show."""
    method = vars(function).get(STANDS_FOR)
    return method if type(method) is FunctionType else function


def follow_defaults(gradient: FunctionType) -> FunctionType | None:
    """Give a gradient the defaults that its function has now, and return that function.

    Loaded code could name any function, so it gets the defaults only of its own archive's.
    """
    chain = [gradient]
    while (inner := _differentiated(chain[-1])) and inner not in chain:  # as in `grad(grad(f))`
        chain.append(inner)
    if (function := chain[-1]) is gradient:
        return None
    # With new code, the function may have other parameters. Those that it is passed still line up.
    defaults = function.__defaults__ or ()
    missing = function.__code__.co_argcount - gradient.__code__.co_argcount
    if missing:
        defaults = defaults[:-missing] if missing > 0 else ()
    gradient.__defaults__ = defaults or None
    gradient.__kwdefaults__ = function.__kwdefaults__
    return function


def _differentiated(gradient: FunctionType) -> FunctionType | None:
    request = vars(gradient).get(GRADIENT_OF)
    function = request[0] if type(request) is tuple and request else None
    if type(function) is not FunctionType:
        return None
    function, names = as_written(function), _names_in(gradient)
    for _ in range(_MOST_DECORATORS):  # a gradient has the signature that is behind them
        inner = vars(function).get("__wrapped__")
        if _names_in(function) == names or type(inner) is not FunctionType:
            break
        function = inner
    if stored := stored_in(gradient.__globals__):
        other = stored_in(function.__globals__)
        if not other or other.facts is not stored.facts:
            return None
    return function


def _names_in(function: FunctionType) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def limit_order(highest: int, name: str) -> None:
    """A derivative that calls this may be differentiated only `highest` times more."""


def past_highest_order(span: Span | None, name: str) -> GradientError:
    message = f"this derivative of `{name}` is of a higher order than its `nderivs`"
    return GradientError(span, message, "raise it, as in `@compile(nderivs=2)`")


def cut_by_trace(span: Span) -> GradientError:
    message = "the trace has made a constant of this value, which so has no gradient"
    return GradientError(span, message, "keep it in NumPy, or use `script`")


@dataclass(frozen=True)
class PathStep:
    """From an object to one of its attributes or items."""

    key: Hashable
    is_attribute: bool


class ParameterGuard(Unique):
    """Tests that a model has the parameters that a derivative was made for."""

    parameters: list[tuple[str, tuple[PathStep, ...]]]
    """The name of each, and the way to it."""

    def holds(self, model: object) -> bool:
        raise NotImplementedError


GuardFor = Callable[[object], ParameterGuard | None]
"""Gives None for anything but a model that has parameters."""
