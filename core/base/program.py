"""All the code that one `script` call reaches, compiled as it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from recursive.core.base.bindings import Bindings
from recursive.core.base.callees import Callees
from recursive.core.base.function import Function
from recursive.core.base.hierarchy import Hierarchy
from recursive.core.base.runtime import EMISSION
from recursive.core.frontend import graph_of
from recursive.core.frontend.limits import deep_stack
from recursive.core.ir import Graph
from recursive.core.objects.directives import is_ignored, is_unused
from recursive.core.objects.libraries import is_generated, is_library
from recursive.core.objects.stored import stored_in
from recursive.core.support.locking import COMPILER

if TYPE_CHECKING:
    from recursive.core.autodiff.cache import Derivatives
    from recursive.core.sandbox import Sandbox

__all__ = ["Function", "Program"]


def _key(fn: FunctionType) -> tuple[int, int]:
    return id(fn.__code__), id(fn.__globals__)


class Program:
    """`on_compile` hears of each function before it first runs. `check_types` is for overloads."""

    def __init__(
        self,
        on_compile: Callable[[Function], None] | None = None,
        check_types: bool = True,
        sandbox: Sandbox | None = None,
    ) -> None:
        self.check_types, self.sandbox = check_types, sandbox
        self.lock = COMPILER
        self.classes: set[type] = set()
        """The user's classes that its code has met, and so keeps alive."""
        self.hierarchy = Hierarchy(self.lock, self.classes.add)
        self.is_popular = False
        """Whether its code has been scripted more than once, and so is worth compiling at once."""
        self.with_mode: set[type] = set()
        """The classes whose instances are in training until they are told otherwise."""
        self.callees = Callees(self)
        self.frozen: set[tuple[type, str]] = set()
        """The attributes whose numbers are worth folding, though no class says so."""
        self.path_of: Callable[[object], str | None] = lambda _: None
        """Where an object lies in its model, for errors."""
        self._on_compile = on_compile
        self._by_graph: dict[tuple[Graph, int], Function] = {}
        self._by_code: dict[tuple[int, int], tuple[Function, CodeType]] = {}
        """By the identities of the code and the globals, both of which the entry keeps alive."""

    @property
    def functions(self) -> list[Function]:
        """Those compiled so far."""
        return list(self._by_graph.values())

    @cached_property
    def derivatives(self) -> Derivatives:
        from recursive.core.autodiff.cache import Derivatives  # late: few programs have any

        return Derivatives(self)

    def forget_derivatives(self) -> None:
        if "derivatives" in vars(self):
            self.derivatives.clear()

    def is_compiled(self, fn: object) -> bool:
        """Whether `fn` is a Python function that compiled code runs as a graph."""
        return type(fn) is FunctionType and not (
            is_library(fn) or is_generated(fn) or is_ignored(fn) or is_unused(fn)
        )

    def function(self, fn: FunctionType) -> Function:
        """The compiled form of a Python function. Raises `CompileError`."""
        if emission := fn.__globals__.get(EMISSION):
            return self.function_for(emission.function.graph, emission.function.bindings)
        with self.lock:
            if (key := _key(fn)) not in self._by_code:
                with self.compiling():
                    graph = graph_of(fn)
                    self.hierarchy.explore(fn)
                    bindings = self._bind(fn, graph)
                    self._by_code[key] = self.function_for(graph, bindings), fn.__code__
            return self._by_code[key][0]

    def _bind(self, fn: FunctionType, graph: Graph) -> Bindings:
        bindings = Bindings(graph, fn.__globals__)
        stored = stored_in(fn.__globals__)  # loaded code takes its sandbox along
        if sandbox := stored.sandbox if stored else self.sandbox:
            sandbox.confine(bindings)
        return bindings

    def fingerprint(self) -> Hashable:
        """Equal for programs that have reached the same code."""
        functions = frozenset((_key(fn), is_unused(fn)) for fn in self.hierarchy.surveyed())
        frozen = frozenset((id(cls), name) for cls, name in self.frozen)
        return functions, frozenset(map(id, self.classes)), frozen

    def function_for(self, graph: Graph, bindings: Bindings) -> Function:
        key = graph, id(bindings.namespace)
        with self.lock:
            if key not in self._by_graph:
                self._by_graph[key] = function = Function(self, graph, bindings)
                if self._on_compile:
                    with self.compiling():
                        self._on_compile(function)
            return self._by_graph[key]

    def entry(self, callee: Any) -> Callable[..., Any]:
        """The compiled counterpart of any callable, as that is defined now."""
        self.see(callee.__self__ if type(callee) is MethodType else callee)
        compiled: Callable[..., Any] = self.callees.resolve(callee)
        return compiled

    def see(self, value: object) -> None:
        """Note this class, or the class of this object, as one that compiled code may meet."""
        cls: Any = value if issubclass(type(value), type) else type(value)
        if cls not in self.hierarchy.met:
            self.hierarchy.explore(cls)

    def get_attribute(self, obj: object, name: str) -> Any:
        """`getattr`, as compiled code does it."""
        self.see(obj)
        return self.callees.objects.read(obj, name)

    def set_attribute(self, obj: object, name: str, value: object) -> None:
        """`setattr`, as compiled code does it."""
        self.see(obj)
        self.callees.objects.write(obj, name, value)

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Take the lock, and room on the stack: a first call may come deep in a recursion."""
        with self.lock, deep_stack():
            yield
