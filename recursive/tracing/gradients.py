"""The gradient of a `@compile` function or instance, which differentiates each trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from recursive.callables import ScriptFunction
from recursive.core.directives import Scripted
from recursive.core.frontend.source import place_of
from recursive.core.gradients.directives import past_highest_order
from recursive.session import Session
from recursive.tracing.cache import Traces
from recursive.tracing.compiling import Compiled

Transform = Callable[[FunctionType], FunctionType]


class _DifferentiatedTraces(Traces):
    def __init__(self, inner: Traces, orders: Sequence[Transform]) -> None:
        super().__init__(inner.name, inner.nderivs - 1, inner.optimize)
        self.orders = orders

    def untraced(self, fn: Any) -> Any:
        for order in self.orders:
            fn = order(fn)
        return fn

    def compile(self, session: Session, trace: FunctionType) -> ScriptFunction:
        return super().compile(session, self.untraced(trace))


class CompiledGradient(Compiled, Scripted):
    """Scripted code calls `original`, the gradient of the source, as it does for `@compile`."""

    traces: _DifferentiatedTraces

    def __init__(self, inner: Compiled, apply: Transform) -> None:
        if inner.traces.nderivs < 1:
            place = place_of(inner.fn) if type(inner.fn) is FunctionType else None
            raise past_highest_order(place, inner.traces.name)
        earlier = inner.traces.orders if isinstance(inner, CompiledGradient) else []
        traces = _DifferentiatedTraces(inner.traces, [*earlier, apply])
        super().__init__(inner.fn, traces, *inner.receiver)
        self.highest_order = traces.nderivs
        if type(inner.fn) is FunctionType:
            gradient = traces.untraced(inner.fn)
            self.original = MethodType(gradient, *inner.receiver) if inner.receiver else gradient
