"""All the code that one `script` call reaches, compiled as it is first needed.

A process that finds its plans on disk has a program with no functions, so the frontend and the base
tier are imported late.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from types import CellType, CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Protocol

from recursive.core.analysis.footprints import is_numeric_helper
from recursive.core.base.hierarchy import Hierarchy
from recursive.core.base.tracebacks import EMISSION
from recursive.core.base.trials import Meter
from recursive.core.objects.directives import Floors, is_ignored, is_unused
from recursive.core.objects.libraries import is_generated, is_large_library, is_library
from recursive.core.objects.stored import Policy, stored_in
from recursive.core.support.locking import COMPILER, on_demand
from recursive.core.support.sealed import Custody
from recursive.core.support.stack import deep_stack

if TYPE_CHECKING:
    from recursive.core.base.bindings import Bindings
    from recursive.core.base.callees import Callees
    from recursive.core.base.function import Function
    from recursive.core.ir import Graph


class Intrinsic(Protocol):
    """One program's implementation of a function that a later stage defines."""

    @property
    def call(self) -> Callable[..., Any]:
        """What the base tier calls in its place."""

    @property
    def inline(self) -> Callable[..., Any]:
        """Its rule, which takes the specialiser's context, the arguments and the keywords."""

    def clear(self) -> None:
        """Drop what has been compiled."""


def code_key(fn: FunctionType) -> tuple[int, int]:
    return id(fn.__code__), id(fn.__globals__)


class Program:
    """`on_compile` gets each function before it first runs. `check_types` is for overloads.

    `intrinsics` makes the implementation of each function that has one. `path_of` says where an
    object lies in its model, for errors.
    """

    compiling = staticmethod(deep_stack)
    """Takes the lock, and room on the stack: a first call may come deep in a recursion."""

    def __init__(
        self,
        on_compile: Callable[[Function], None] | None = None,
        intrinsics: Mapping[Any, Callable[[Program], Intrinsic]] | None = None,
        check_types: bool = True,
        sandbox: Policy | None = None,
        path_of: Callable[[object], str | None] = lambda _: None,
    ) -> None:
        self.check_types, self.sandbox, self.path_of = check_types, sandbox, path_of
        self.lock = COMPILER
        self.classes: set[type] = set()
        """The user's classes that its code may use. The program keeps them alive."""
        self.hierarchy = Hierarchy(self.lock, self.classes.add)
        self.with_mode: set[type] = set()
        """The classes on whose instances a missing `training` reads as true."""
        self.frozen: set[tuple[type, str]] = set()
        """The frozen attributes whose numbers are folded, besides those declared `Final`."""
        self.packages: set[str] = set()
        """Those that its code has been compiled from, here or by the process that stored it."""
        self.meter, self.is_metered = Meter(), on_compile is not None
        self.custody = Custody()
        self.has_floor = True
        """Whether any function may give way to its original."""
        self.falls_back = False
        """Whether a callee that cannot be compiled runs as plain Python, and is not refused."""
        self.entries: set[CodeType] = set()
        """The code of the functions that Python calls."""
        self._plain: tuple[int, set[CodeType]] = -1, set()
        """As of a version of the hierarchy, the code that needs no base tier."""
        self._on_compile, self._intrinsic_for = on_compile, intrinsics or {}
        self._intrinsics: dict[object, Intrinsic] = {}
        self._by_graph: dict[tuple[Graph, int], Function] = {}
        self._by_code: dict[tuple[int, int], tuple[Function, CodeType]] = {}
        """By the identities of the code and the globals, both of which the entry keeps alive."""

    @on_demand
    def callees(self) -> Callees:
        from recursive.core.base.callees import Callees

        return Callees(self)

    def forget_closures(self) -> None:
        if "callees" in vars(self):
            self.callees.forget_closures()

    @property
    def functions(self) -> list[Function]:
        """The functions compiled so far."""
        return list(self._by_graph.values())

    def intrinsic(self, fn: object) -> Intrinsic | None:
        """This program's one implementation of `fn`, made at the first request."""
        if type(fn) is not FunctionType or not (make := self._intrinsic_for.get(fn)):
            return None
        return self._intrinsics.get(fn) or self._intrinsics.setdefault(fn, make(self))

    def is_intrinsic(self, fn: object) -> bool:
        return type(fn) is FunctionType and fn in self._intrinsic_for

    def clear_intrinsics(self) -> None:
        for intrinsic in list(self._intrinsics.values()):
            intrinsic.clear()

    def is_compiled(self, fn: object) -> bool:
        """Whether `fn` is a Python function that compiled code runs as a graph."""
        if type(fn) is not FunctionType or is_library(fn) or is_generated(fn):
            return False
        is_too_costly = is_large_library(fn) and not is_numeric_helper(fn)
        return not (is_too_costly or is_ignored(fn) or is_unused(fn))

    def may_run_original(self, code: CodeType) -> bool:
        """Whether Python, running this code itself, would do all that compiled code does."""
        with self.compiling():
            if self._plain[0] != self.hierarchy.version:
                from recursive.core.base.extensions import needing_base_tier

                needing = {fn.__code__ for fn in needing_base_tier(self)}
                found = {fn.__code__ for fn in self.hierarchy.surveyed()}
                self._plain = self.hierarchy.version, found - needing
            if may_run := self.has_floor and code in self._plain[1]:
                Floors.allowed.add(code)
            return may_run

    def _explore(self, root: object) -> None:
        self.hierarchy.explore(root)
        for trial in self.meter.trials():
            trial.review()

    def function(self, fn: FunctionType) -> Function:
        """The compiled form of a Python function. Raises `CompileError`."""
        if emission := fn.__globals__.get(EMISSION):
            return self.function_for(emission.function.graph, emission.function.bindings)
        with self.lock:
            if (key := code_key(fn)) not in self._by_code:
                with self.compiling():
                    from recursive.core.base.bindings import Bindings
                    from recursive.core.frontend import graph_of

                    graph = graph_of(fn)
                    self._explore(fn)
                    bindings = Bindings(graph, fn.__globals__, sandbox=self.sandbox_for(fn))
                    self._by_code[key] = self.function_for(graph, bindings), fn.__code__
            return self._by_code[key][0]

    def function_of(self, code: CodeType, namespace: dict[str, Any]) -> Function:
        """As `function`, for whichever function has or had this code and these globals."""
        cells = tuple(CellType() for _ in code.co_freevars)
        return self.function(FunctionType(code, namespace, closure=cells))

    def origin_of(self, function: Function) -> tuple[Function, CodeType] | None:
        """The Python function that this is, or is nested in, if there is one."""
        origins = self._by_code.values()
        return next((it for it in origins if it[0].bindings is function.bindings), None)

    def sandbox_for(self, fn: FunctionType) -> Policy | None:
        if is_large_library(fn):  # compiling it must change nothing, and a call is not confined
            return None
        stored = stored_in(fn.__globals__)  # loaded code takes its sandbox along
        sandbox = stored.sandbox if stored else self.sandbox
        return sandbox if sandbox and sandbox.confines(fn.__globals__) else None

    def code_reached(self) -> Hashable:
        """Equal for programs that have reached the same code."""
        functions = frozenset((code_key(fn), is_unused(fn)) for fn in self.hierarchy.surveyed())
        frozen = frozenset((id(cls), name) for cls, name in self.frozen)
        return functions, frozenset(map(id, self.classes)), frozen

    def function_for(self, graph: Graph, bindings: Bindings) -> Function:
        key = graph, id(bindings.namespace)
        with self.lock:
            if key not in self._by_graph:
                from recursive.core.base.function import Function

                self.note_package(bindings.namespace)
                self._by_graph[key] = function = Function(self, graph, bindings)
                if self._on_compile:
                    with self.compiling():
                        self._on_compile(function)
            return self._by_graph[key]

    def note_package(self, namespace: dict[str, Any]) -> None:
        self.packages.add(str(namespace.get("__name__")).partition(".")[0])

    def entry(self, callee: Any) -> Callable[..., Any]:
        """The compiled counterpart of any callable, as that is defined now."""
        self.custody.end()
        self.see(callee.__self__ if type(callee) is MethodType else callee)
        compiled: Callable[..., Any] = self.callees.resolve(callee)
        return compiled

    def see(self, value: object) -> None:
        """Note this class, or the class of this object, as one that compiled code may meet."""
        cls: Any = value if issubclass(type(value), type) else type(value)
        if cls not in self.hierarchy.met:
            self._explore(cls)

    def get_attribute(self, obj: object, name: str) -> Any:
        """`getattr`, as compiled code does it."""
        self.see(obj)
        return self.callees.objects.read(obj, name)

    def set_attribute(self, obj: object, name: str, value: object) -> None:
        """`setattr`, as compiled code does it."""
        self.see(obj)
        self.callees.objects.write(obj, name, value)
