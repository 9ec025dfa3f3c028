"""The traces of one `@compile` function or instance, by the signatures of its calls."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Singleton
from recursive.binding.callables import ScriptFunction
from recursive.binding.session import Options, Session
from recursive.core.objects.instances import CONTAINERS, entries, has_only_attributes
from recursive.core.support.errors import GradientError, ScriptError, TraceMismatch, TracerWarning
from recursive.tracing.calls import TRACING, EffectError, TracedCall, is_tracing

if TYPE_CHECKING:
    from recursive.tracing.recorder import Trace

MAX_SIGNATURES = 256
"""With more signatures than this, the oldest is dropped."""
MAX_VARIANTS = 8
"""Traces of one signature, for different settings or branches. Past that, plain Python runs."""

_MISSED: Any = object()
Transform = Callable[[FunctionType], FunctionType]


@dataclass(frozen=True, eq=False)
class CachedTrace:
    trace: Trace
    compiled: ScriptFunction

    @property
    def is_current(self) -> bool:
        return self.trace.conditions.failure() is None

    def attempt(self, args: tuple[Any, ...]) -> Any:
        """Gives `_MISSED`, with all state as it was, if one of the trace's own guards fails."""
        snapshot = self.trace.snapshot(args) if self.trace.snapshot else None
        try:
            return self.compiled.direct(*args)
        except TraceMismatch as error:
            if not error.args[0].startswith(self.trace.guards):
                raise
        if snapshot:
            snapshot.restore()
        return _MISSED


class Traces:
    """A cache of traces. It holds no instance: a method's is the first argument of each call."""

    def __init__(self, name: str, nderivs: int, optimize: bool, *orders: Transform) -> None:
        """`orders` are the derivatives to take of each trace."""
        self.name, self.nderivs, self.optimize, self.orders = name, nderivs, optimize, orders
        self._is_recording = False
        self.clear()

    def clear(self) -> None:
        self.hits = self.misses = 0
        self._variants: dict[object, list[CachedTrace]] = {}
        self._latest: CachedTrace | None = None
        self._refusals = 0
        """The calls since the last trace whose effects no trace could repeat."""

    @property
    def latest(self) -> ScriptFunction:
        if self._latest is None:
            raise ScriptError(f"{self.name} has no trace yet: it makes one at its first call")
        return self._latest.compiled

    def run(self, call: TracedCall) -> Any:
        if is_tracing():
            return call.run(self.untraced(call.fn), call.args)
        if self._is_recording:  # in another thread, which has put tracers in the state
            with TRACING:
                pass
        variants = self._variants.get(key := _key(call), [])
        for variant in variants:
            if variant.is_current and (result := variant.attempt(call.args)) is not _MISSED:
                if variant is not variants[0]:
                    self._variants[key] = [variant, *(it for it in variants if it is not variant)]
                self.hits += 1
                return result
        self.misses += 1
        if len(variants) < MAX_VARIANTS:
            made = self._record_if_possible(call)
            if made and (result := made.attempt(call.args)) is not _MISSED:
                return result
        else:
            message = f"{self.name} has been traced {MAX_VARIANTS} times for these arguments"
            warnings.warn(f"{message}, and now runs as Python; use `script`", TracerWarning, 3)
        return call.run(self.untraced(call.fn), call.args)

    def find(self, call: TracedCall) -> CachedTrace | None:
        """The trace that this call would start on. Nothing runs but its opening guards."""
        for variant in self._variants.get(_key(call), []):
            with contextlib.suppress(TraceMismatch):
                if variant.is_current:
                    variant.trace.opening_guards(*call.args)
                    return variant
        return None

    def compiled_for(self, call: TracedCall) -> ScriptFunction:
        """The compiled trace for a call, recorded if need be. It takes `call.args`."""
        return (self.find(call) or self._record(call)).compiled

    def untraced(self, fn: Any) -> Any:
        """What runs in place of a trace of `fn`."""
        for order in self.orders:
            fn = order(fn)
        return fn

    def _record_if_possible(self, call: TracedCall) -> CachedTrace | None:
        """An effect may be that of a first call only, such as filling a cache, so keep trying."""
        if self._refusals >= MAX_VARIANTS:
            return None
        try:
            variant = self._record(call)
        except EffectError as error:
            self._refusals += 1
            span = error.span
            assert span
            message = f"{error.message}, so this call of {self.name} runs as Python"
            warnings.warn_explicit(message, TracerWarning, span.source.path, span.line)
            return None
        except ScriptError:
            raise
        except Exception:  # the code's own, which it must raise again with its effects kept
            return None
        self._refusals = 0
        return variant

    def _record(self, call: TracedCall) -> CachedTrace:
        from recursive.tracing.recorder import record  # late, to keep `import recursive` quick

        with TRACING:
            self._is_recording = True
            try:
                trace = record(call, self.name, is_reused=False)
            finally:
                self._is_recording = False
            try:
                function = self.untraced(trace.function)
            except GradientError as error:  # which the gradient of the source need not have
                raise EffectError(error.span, error.message, error.hint) from None
            session = Session(Options(self.optimize, check_types=False))
            self._latest = variant = CachedTrace(trace, session.methods.function(function))
            if len(self._variants) >= MAX_SIGNATURES:
                del self._variants[next(iter(self._variants))]
            key = _key(call)
            self._variants[key] = [variant, *self._variants.get(key, [])]
        return variant


def call_of(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], is_method: bool
) -> TracedCall:
    """The call, with its arguments passed by position wherever they can be."""
    if kwargs:
        with contextlib.suppress(TypeError, ValueError):  # the call itself will say so
            bound = inspect.signature(fn, follow_wrapped=False).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
    return TracedCall(fn, (*args, *kwargs.values()), tuple(kwargs), is_method)


def _key(call: TracedCall) -> object:
    seen = {id(call.args[0]): 0} if call.is_method else {}
    return call.fn, call.keywords, *[_signature(it, seen) for it in call.args[call.is_method :]]


def _signature(value: Any, seen: dict[int, int]) -> object:
    """What two arguments must have in common to be given the same trace.

    `seen` numbers the mutable objects, so that one passed twice differs from two equal ones.
    """
    cls = type(value)
    if issubclass(cls, np.ndarray):
        return cls, value.dtype, value.shape, seen.setdefault(id(value), len(seen))
    if cls in (int, bool, str):
        return cls, value
    if issubclass(cls, CONTAINERS):
        number = None if issubclass(cls, tuple) else seen.setdefault(id(value), len(seen))
        items = [(_constant(key), _signature(item, seen)) for key, item in entries(value)]
        return cls, number, _setting(value), *items
    if issubclass(cls, (np.number, np.random.Generator, np.random.RandomState)):
        return cls
    if has_only_attributes(cls):  # its attributes are read and guarded, as a model's are
        return cls, seen.setdefault(id(value), len(seen))
    return _constant(value)


def _constant(value: Any) -> object:
    """Stricter than `==`, which takes 1 for 1.0, 0.0 for -0.0, and no NaN for itself."""
    cls = type(value)
    if cls in (float, complex, slice, range, bytearray):
        return cls, repr(value)
    if issubclass(cls, np.number):
        return cls, value.dtype, value.tobytes()
    if cls in (tuple, set, frozenset):
        return cls, *map(_constant, value)
    return (cls, value) if isinstance(value, Hashable) else Singleton(value)


def _setting(container: object) -> object:
    if isinstance(container, defaultdict):
        return _constant(container.default_factory)
    return container.maxlen if isinstance(container, deque) else None
