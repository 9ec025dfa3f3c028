"""The gradient of a `@compile` function or instance, which differentiates each trace."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from recursive.api.compiling import Compiled
from recursive.binding.callables import ScriptFunction
from recursive.binding.session import Session
from recursive.core.frontend.source import place_of
from recursive.core.ir import Span
from recursive.core.objects.directives import Scripted
from recursive.core.objects.gradients import (
    CUT_GRADIENTS,
    Positions,
    cut_by_trace,
    past_highest_order,
)
from recursive.core.support.errors import GradientError
from recursive.tracing.cache import Traces
from recursive.tracing.calls import EffectError, RecordedWhole, TracedCall

Transform = Callable[[FunctionType], FunctionType]
Recipe = tuple[Callable[..., Any], tuple[Any, ...]]


class _DifferentiatedTraces(Traces):
    def __init__(self, inner: Traces, orders: Sequence[Transform]) -> None:
        super().__init__(inner.name, inner.nderivs - 1, inner.optimize)
        self.orders = orders

    def untraced(self, fn: Any) -> Any:
        for order in self.orders:
            fn = order(fn)
        return fn

    def compile(self, session: Session, trace: FunctionType) -> ScriptFunction:
        try:
            gradient = self.untraced(trace)
        except GradientError as error:  # which the gradient of the source need not have
            raise EffectError(error.span, error.message, error.hint) from None
        return super().compile(session, gradient)


class CompiledGradient(Compiled, Scripted, RecordedWhole):
    """Scripted code calls `original`, the gradient of the source, as it does for `@compile`."""

    traces: _DifferentiatedTraces

    def __init__(self, inner: Compiled, wrt: Positions, apply: Transform, recipe: Recipe) -> None:
        """`recipe` makes it again, for a copy or a pickle, which has no traces."""
        if inner.traces.nderivs < 1:
            raise past_highest_order(_place(inner.fn), inner.traces.name)
        earlier = inner.traces.orders if isinstance(inner, CompiledGradient) else []
        traces = _DifferentiatedTraces(inner.traces, [*earlier, apply])
        super().__init__(inner.fn, traces, *inner.receiver)
        self.highest_order, self._recipe = traces.nderivs, recipe
        self._last: int = max(
            *(wrt if isinstance(wrt, tuple) else [wrt]),
            inner._last if isinstance(inner, CompiledGradient) else 0,
        )
        if type(inner.fn) is FunctionType:
            gradient = traces.untraced(inner.fn)
            self.original = MethodType(gradient, *inner.receiver) if inner.receiver else gradient

    def call_with(self, /, *args: Any, **kwargs: Any) -> TracedCall:
        """A trace takes only what was passed, so an argument in `wrt` must not be left out."""
        call = super().call_with(*args, **kwargs)
        if len(call.args) - len(call.keywords) > self._last:
            return call
        bound = call.run(inspect.signature(self.fn, follow_wrapped=False).bind, call.args)
        for name, parameter in [*bound.signature.parameters.items()][: self._last + 1]:
            if parameter.kind < parameter.VAR_POSITIONAL:
                bound.arguments.setdefault(name, parameter.default)
        if (count := len(bound.args)) <= self._last:
            message = f"`wrt` names argument {self._last}, but the call has {count} by position"
            raise GradientError(_place(self.fn), message)
        return super().call_with(*bound.args[len(self.receiver) :], **bound.kwargs)

    def __reduce__(self) -> Recipe:
        return self._recipe


def refuse_cut_gradient(fn: FunctionType, wrt: Positions) -> None:
    """A trace that has made a constant of a float would leave that float's share out."""
    for index, line in vars(fn).get(CUT_GRADIENTS, ()):
        if index in (wrt if isinstance(wrt, tuple) else [wrt]):
            raise cut_by_trace(dataclasses.replace(place_of(fn), line=line, end_line=line))


def _place(fn: object) -> Span | None:
    return place_of(fn) if type(fn) is FunctionType else None
