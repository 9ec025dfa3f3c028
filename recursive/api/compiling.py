"""`compile`: trace at the first call with each new signature."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from recursive.annotations.declared import describe
from recursive.binding.callables import ScriptCallable
from recursive.binding.disabling import is_disabled, left_callable
from recursive.binding.script_module import Authored
from recursive.binding.source_text import Text
from recursive.core.objects.directives import Scripted, unscripted
from recursive.core.objects.instances import Addition, instance_dict, is_model_class
from recursive.core.objects.mro import ABSENT, class_member, definitions
from recursive.core.support.errors import ArgumentError
from recursive.module import Module
from recursive.slots import Handle
from recursive.tracing.cache import Traces, call_of
from recursive.tracing.calls import TracedCall, calling

if TYPE_CHECKING:
    from recursive.core.ir import Graph
    from recursive.report import Report


def compile(
    target: Any = ABSENT, *, nderivs: int = 1, optimize: bool = True, enabled: bool = True
) -> Any:
    """Trace a function, or each instance of a class, whenever a call fits no earlier trace.

        @compile
        class Model:
            def forward(self, x): ...

        model = Model()
        model(x)  # traces; `model.hits` counts the calls that did not have to

    A class is changed in place, and its instances stay ordinary objects with their own state.
    `nderivs` is the highest order of derivative that may be asked for.
    """
    if type(nderivs) is not int or nderivs < 0:
        raise ArgumentError(f"compile: expected an `nderivs` of 0 or more, found {nderivs!r}")
    if target is ABSENT:
        return functools.partial(compile, nderivs=nderivs, optimize=optimize, enabled=enabled)
    if not enabled or issubclass(type(target), (Handle, ScriptCallable)):
        return target
    if is_disabled():
        return left_callable(target, target) if isinstance(target, type) else target
    if isinstance(target, type):
        return _compile_class(target, nderivs, optimize)
    if is_model_class(type(target)) or not callable(target):
        hint = "hint: decorate the class, or `trace` the instance"
        raise ArgumentError(
            f"compile: expected a class or function, found {describe(target)}\n{hint}"
        )
    return CompiledFunction(unscripted(target), nderivs, optimize)


def _of_traces(path: str) -> Any:
    return property(operator.attrgetter(f"traces.{path}"))


class Compiled:
    """What a compiled function and a compiled instance have in common."""

    def __init__(self, fn: Callable[..., Any], traces: Traces, *receiver: object) -> None:
        self.fn, self.traces, self.receiver = fn, traces, receiver

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.traces.run(self.call_with(*args, **kwargs))

    def call_with(self, /, *args: Any, **kwargs: Any) -> TracedCall:
        return call_of(self.fn, (*self.receiver, *args), kwargs, bool(self.receiver))

    hits: int = _of_traces("hits")
    """How many calls have found a trace ready."""
    misses: int = _of_traces("misses")
    graph: Graph = _of_traces("latest.graph")
    code: str = _of_traces("latest.code")

    def has_trace_for(self, /, *args: Any, **kwargs: Any) -> bool:
        return self.traces.find(self.call_with(*args, **kwargs)) is not None

    def clear_cache(self) -> None:
        self.traces.clear()

    def graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The trace for these arguments, which is made if need be, as specialised for them."""
        call = self.call_with(*args, **kwargs)
        return self.traces.compiled_for(call).graph_for(*call.args)

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        call = self.call_with(*args, **kwargs)
        return self.traces.compiled_for(call).explain(*call.args)


class CompiledFunction(Compiled, Scripted):
    def __init__(self, fn: Callable[..., Any], nderivs: int, optimize: bool) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.original, self.highest_order = fn, nderivs
        name = getattr(fn, "__qualname__", type(fn).__name__)
        super().__init__(fn, Traces(name, nderivs, optimize))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: object) -> CompiledFunction:
        return self

    def __reduce__(self) -> str:
        """By name, as a function is."""
        return self.traces.name

    def __repr__(self) -> str:
        return f"<compiled function {self.traces.name}>"


class _CompiledCall(Scripted):
    """The `__call__` of a compiled class. Scripted code calls `original` in its place."""

    def __init__(self, original: Callable[..., Any], nderivs: int, optimize: bool) -> None:
        self.original, self.highest_order, self._optimize = original, nderivs, optimize
        self._traces: dict[int, Traces] = {}
        """By `id`, and not in the instances, so that their copies and pickles are without."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        name, fn = "__call__", self.original
        if isinstance(self, _ForwardingCall):
            name, fn = "forward", class_member(type(instance), "forward")
            if type(fn) is not FunctionType or name in instance_dict(instance):
                fn = calling(name)
        if (traces := self._traces.get(id(instance))) is None:
            title = f"{type(instance).__name__}.{name}"
            made = Traces(title, self.highest_order or 0, self._optimize)
            weakref.finalize(instance, self._traces.pop, id(instance), None).atexit = False
            traces = self._traces.setdefault(id(instance), made)
        return Compiled(fn, traces, instance)

    def __call__(self, instance: object, /, *args: Any, **kwargs: Any) -> Any:
        return self.__get__(instance)(*args, **kwargs)


class _ForwardingCall(_CompiledCall, Addition):
    """The `__call__` of a compiled class that has only a `forward`."""


class _Member(Addition):
    """A member of `Compiled`, on an instance. An attribute of the same name hides it."""

    def __init__(self, call: _CompiledCall, name: str) -> None:
        self._call, self._name = call, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else getattr(self._call.__get__(instance), self._name)


_MEMBERS = ("clear_cache", "code", "graph", "graph_for", "has_trace_for", "hits", "misses")


def _compile_class(cls: type, nderivs: int, optimize: bool) -> type:
    """In place, since `super(Model, self)` would go astray if `Model` came to mean a subclass."""
    own = class_member(cls, "__call__")
    forwards = own is ABSENT or own is Module.__call__ or isinstance(own, _ForwardingCall)
    if not is_model_class(cls) or issubclass(cls, Authored):
        raise ArgumentError(f"compile: expected a plain class of your own, found {cls.__name__}")
    if not cls.__weakrefoffset__:
        raise ArgumentError(f"compile: add `__weakref__` to the `__slots__` of {cls.__name__}")
    if forwards and class_member(cls, "forward") is ABSENT:
        raise ArgumentError(f"compile: {cls.__name__} has no `forward` or `__call__`")
    own = _forwarder() if own is ABSENT else unscripted(own)
    call = (_ForwardingCall if forwards else _CompiledCall)(own, nderivs, optimize)
    type.__setattr__(cls, "__call__", call)
    for name in _MEMBERS:
        if (member := class_member(cls, name)) is ABSENT or type(member) is _Member:
            type.__setattr__(cls, name, _Member(call, name))
    return cls


@functools.cache
def _forwarder() -> Any:
    """From text, so that it is compiled and saved as the user's methods are."""
    text = "def __call__(self, /, *args, **kwargs): return self.forward(*args, **kwargs)"
    return Text(text, {}).define((), are_global=False)["__call__"]


def compiled_behind(target: object) -> Compiled | None:
    """The `Compiled` behind a compiled function or an instance of a compiled class, or None."""
    if isinstance(target, Compiled):
        return target
    members = definitions(type(target), "__call__")
    call = next((it for it in members if isinstance(it, _CompiledCall)), None)
    return call.__get__(target) if call else None
