"""Scripted functions and methods, as Python sees them."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from types import CodeType, MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar

from recursive.annotations.declared import ANYTHING
from recursive.binding.archiving import Archives
from recursive.binding.derivatives import derivatives_of
from recursive.binding.dispatchers import Call, Dispatcher, OverloadedDispatcher
from recursive.core.backends.llvm.abi import inherit_vectorcall
from recursive.core.objects.checkers import is_in_stand_in
from recursive.core.objects.directives import Scripted
from recursive.core.objects.gradients import GRADIENT_OF
from recursive.core.objects.instances import is_module_class
from recursive.core.support.errors import ScriptError

if TYPE_CHECKING:
    from recursive.binding.session import Session
    from recursive.core.ir import Graph
    from recursive.core.runtime import Entry
    from recursive.report import Report


class ScriptCallable(functools.partial[Any], Scripted):
    """A compiled callable. It is a `partial`, the quickest callable that can have properties."""

    _dispatcher: Dispatcher | OverloadedDispatcher
    _receiver: list[Any]
    direct: Callable[..., Any]
    """The same call, with no `partial` in the way."""
    recipe: tuple[Any, ...] | None = None
    """Of a module's gradient: the function and the arguments that made it."""
    plain_recipe: Any = None
    """Of a plain model's gradient: gives what `__reduce__` should, or None for an archive."""

    def __init_subclass__(cls) -> None:
        inherit_vectorcall(cls)

    def __new__(
        cls, dispatcher: Dispatcher | OverloadedDispatcher, original: Callable[..., Any]
    ) -> Self:
        receiver = [original.__self__] if isinstance(original, MethodType) else []
        self = super().__new__(cls, dispatcher.call, *receiver)
        functools.update_wrapper(self, original, updated=())
        if not (self.__doc__ or inspect.isroutine(self)):  # or `help` would describe our class
            self.__doc__ = "Compiled code."
        self._dispatcher, self._receiver, self.original = dispatcher, receiver, original
        self.direct = MethodType(dispatcher.call, *receiver) if receiver else dispatcher.call
        if isinstance(dispatcher, Dispatcher) and dispatcher.trampoline:
            dispatcher.trampoline.serve(self)
        return self

    # Dask takes any `partial` apart to name its tasks, so the parts stand for the whole.

    @property
    def func(self) -> Callable[..., Any]:
        @functools.wraps(self.original, updated=())
        def whole(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        vars(whole)["__dask_tokenize__"] = functools.partial(Archives.token, self)
        return whole

    @property
    def args(self) -> tuple[Any, ...]:
        return ()

    @property
    def session(self) -> Session:
        return self._dispatcher.session

    @property
    def adds_frames(self) -> bool:
        if not isinstance(dispatcher := self._dispatcher, Dispatcher):
            return True
        signature = dispatcher.signature
        kinds = {parameter.kind for parameter in signature.python.parameters.values()}
        is_variadic = kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}
        checked = (it for it in signature.declared.values() if it is not ANYTHING)
        return bool(is_variadic) or not all(declared.sure_classes for declared in checked)

    @property
    def graph(self) -> Graph:
        """The generic graph, which assumes nothing about types."""
        first, *others = self._dispatcher.choices
        if others:
            names = ", ".join(choice.fn.__name__ for choice in self._dispatcher.choices)
            raise ScriptError(
                f"an overloaded method has a graph for each of {names}; ask for those"
            )
        return self.entry_of(first).graph

    @property
    def code(self) -> str:
        """The graph, as Python. A gradient's is followed by the derivatives made so far."""
        from recursive.core.unparse.source import code_of

        graphs = [self.entry_of(choice).graph for choice in self._dispatcher.choices]
        if request := getattr(self.original, GRADIENT_OF, None):
            graphs += derivatives_of(self.session.executor.program).graphs(*request)
        return "\n".join(map(code_of, graphs))

    @property
    def schema(self) -> str:
        """The declared signature, or one line for each overload."""
        return "\n".join(self._dispatcher.schemas)

    @property
    def hits(self) -> int:
        """How many calls have found a plan ready."""
        return sum(entry.cache.hits for entry in self._compiled_entries())

    @property
    def misses(self) -> int:
        """How many calls have had to make a plan."""
        return sum(entry.cache.misses for entry in self._compiled_entries())

    def clear_cache(self) -> None:
        for entry in self._compiled_entries():
            entry.clear()
        if request := getattr(self.original, GRADIENT_OF, None):
            derivatives_of(self.session.executor.program).forget(*request)

    def graph_for(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph as specialised and optimised for these arguments. Runs nothing."""
        call = self.admit(*args, **kwargs)
        entry = self.entry_of(call.dispatcher)
        return entry.cache.analyse(entry.flatten(call.args, call.kwargs)).graph

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What would run natively for these arguments, and why the rest would not."""
        from recursive.core.runtime.forecast import forecast
        from recursive.report import Report

        call = self.admit(*args, **kwargs)
        if not call.dispatcher.is_compiled:
            return Report(call.dispatcher.fn.__qualname__, call.dispatcher.why_uncompiled)
        entry = self.entry_of(call.dispatcher)
        found = forecast(entry.cache, entry.flatten(call.args, call.kwargs))
        graph, fn = entry.graph, call.dispatcher.fn
        name = fn.__qualname__ if is_in_stand_in(graph.span) else graph.qualified_name
        return Report(name, found, entry.optimize)

    def prepare(self, /, *args: Any, **kwargs: Any) -> None:
        """Specialise for these arguments now, so that the first call is quick. Runs nothing."""
        call = self.admit(*args, **kwargs)
        if call.dispatcher.is_compiled:
            entry = self.entry_of(call.dispatcher)
            entry.cache.prepare(entry.flatten(call.args, call.kwargs))

    def compile(self) -> None:
        """Compile now, and report mistakes in what the function reaches."""
        for choice in self._dispatcher.choices:
            if choice.is_compiled:
                self.entry_of(choice)

    def admit(self, /, *args: Any, **kwargs: Any) -> Call:
        """Check the arguments and choose an overload, as a call would."""
        return self._dispatcher.admit((*self._receiver, *args), kwargs)

    def entry_of(self, dispatcher: Dispatcher) -> Entry:
        if not dispatcher.is_compiled:
            raise ScriptError(
                f"{dispatcher.fn.__qualname__} has no graph: it {dispatcher.why_uncompiled}"
            )
        return dispatcher.compile(self._receiver[0] if self._receiver else None)

    def _compiled_entries(self) -> list[Entry]:
        """A replica's entry may have been compiled by another, so the executor is asked."""
        entries = self.session.executor.entries
        return [entries[choice.fn] for choice in self._dispatcher.choices if choice.fn in entries]

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return (self.plain_recipe and self.plain_recipe()) or Archives.reduce(self)

    def __repr__(self) -> str:
        """With the signature, because Python 3.13's `help` shows no other for a `partial`."""
        owner, dot, _ = self._dispatcher.choices[0].fn.__qualname__.rpartition(".")
        return f"<{type(self).__name__} {owner}{dot}{' or '.join(self._dispatcher.schemas)}>"


class ScriptMethod(ScriptCallable):
    """A compiled method of a `ScriptModule`."""

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """It is bound already. Having this makes `help` take it for a method."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """As in Python, it is bound to the copy of its module, which may be made along with it."""
        if not (self._receiver and is_module_class(type(self._receiver[0]))):
            return self
        module = copy.deepcopy(self.session.handle_on(self._receiver[0]), memo)
        if isinstance(self._dispatcher, OverloadedDispatcher):
            return getattr(module, self._dispatcher.name)
        return module.__record__.session.methods.method(self._dispatcher.fn, module.__target__)


class ScriptFunction(ScriptCallable):
    """A compiled function."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: object) -> Self:
        return self


if TYPE_CHECKING:  # what type checkers are told of the functions that `script` takes and gives
    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)

    class PlainFunction(Protocol[P, R]):
        """As opposed to an object that has a `__call__`, which keeps its own type."""

        @property
        def __code__(self) -> CodeType: ...

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    class TypedFunction(ScriptFunction, Generic[P, R]):
        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
