"""One function of a program, and the Python code generated for it."""

from __future__ import annotations

import builtins
import functools
import inspect
import itertools
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from recursive.core.analysis.liveness import Liveness, ResumePoint
from recursive.core.base.bindings import Bindings
from recursive.core.base.call_profile import CallProfile
from recursive.core.base.emitter import Emitter
from recursive.core.base.resume import Resumer
from recursive.core.base.tracebacks import EMISSION
from recursive.core.ir import Graph
from recursive.core.objects.introspection import cells_of
from recursive.core.ops import python

if TYPE_CHECKING:
    from recursive.core.base.program import Program

_MODULE_IDENTITY = ("__name__", "__file__", "__package__", "__spec__", "__loader__")


@functools.lru_cache(maxsize=256)
def _compiled(annotation: str) -> CodeType:
    return compile(f"[{annotation}][0]", "<annotation>", "eval", dont_inherit=True)


class Emission:
    """Generated code with its globals. `refresh` gives new code to the functions made from it."""

    def __init__(self, function: Function, generate: Callable[[Emission], CodeType]) -> None:
        self.function = function
        namespace = function.namespace
        self.scope: dict[str, Any] = {k: namespace[k] for k in _MODULE_IDENTITY if k in namespace}
        self.scope.update({"__builtins__": builtins, EMISSION: self})
        self._instances: WeakSet[FunctionType] = WeakSet()
        self._generate = generate
        self._code: CodeType | None = None
        self._names: dict[object, str] = {}
        self._counter = itertools.count()

    @property
    def code(self) -> CodeType:
        if self._code is None:
            with self.function.program.compiling():
                self._code = self._code or self._generate(self)
        return self._code

    def refresh(self) -> None:
        with self.function.program.compiling():
            if self._code is not None:
                self._code = self._generate(self)
                for function in list(self._instances):
                    function.__code__ = self._code

    def reserve(self) -> str:
        """A new global, holding None. Old code may still be running, so none is ever reused."""
        self.scope[name := f"<{next(self._counter)}>"] = None
        return name

    def name_for(self, value: object) -> str:
        """The global that holds `value`."""
        if id(value) not in self._names:
            self._names[id(value)] = name = self.reserve()
            self.scope[name] = value
        return self._names[id(value)]

    def new_function(self, cells: tuple[CellType, ...] = ()) -> FunctionType:
        with self.function.program.lock:
            self._instances.add(made := FunctionType(self.code, self.scope, None, None, cells))
        return made


class Function:
    """A generic graph, together with the globals that it runs in."""

    def __init__(self, program: Program, graph: Graph, bindings: Bindings) -> None:
        self.program, self.graph, self.bindings = program, graph, bindings
        self.name = graph.qualified_name
        self.namespace, self.sandbox = bindings.namespace, bindings.sandbox
        self._installed = graph
        self._body = Emission(self, lambda e: self._emitter(e, self._installed).compile_direct())
        self.resume_point = functools.cache(functools.partial(ResumePoint, liveness=Liveness()))
        """Interned, because a point caches its live values."""
        self._resumes: dict[ResumePoint, Callable[..., Any]] = {}
        self.call_profile = CallProfile()
        free = graph.free_variables
        self._cell_order = [free.index(name) for name in sorted(free)]  # as Python sorts them

    def nested(self, graph: Graph) -> Function:
        """The function for the graph of one of this function's `closure` nodes."""
        return self.program.function_for(graph, self.bindings)

    def instantiate(self, cells: tuple[CellType, ...], defaults: dict[str, object]) -> FunctionType:
        """What a `closure` node makes. `cells` are in the order of `graph.free_variables`."""
        if len(cells) > 1:
            cells = tuple([cells[index] for index in self._cell_order])
        made = FunctionType(self._body.code, self._body.scope, None, None, cells)
        made.__doc__ = self.graph.doc
        if self.graph.annotations:
            made.__annotations__ = self._annotations(defaults)
        if defaults:
            positional, by_keyword = [], {}
            for name, parameter in self.graph.signature.parameters.items():
                if name in defaults and parameter.kind is inspect.Parameter.KEYWORD_ONLY:
                    by_keyword[name] = defaults[name]
                elif name in defaults:
                    positional.append(defaults[name])
            made.__defaults__, made.__kwdefaults__ = tuple(positional) or None, by_keyword or None
        return made

    def _annotations(self, given: dict[str, object]) -> dict[str, object]:
        return {
            name: eval(_compiled(text), self.namespace) if text else given[name + python.ANNOTATION]
            for name, text in self.graph.annotations.items()
        }

    def closure_like(self, fn: FunctionType) -> FunctionType:
        """This function with the cells, defaults and attributes of `fn`, which has its code."""
        cells = cells_of(fn)
        made = self._body.new_function(tuple(cells[name] for name in self._body.code.co_freevars))
        for name in ("defaults", "kwdefaults", "name", "qualname", "doc", "annotations", "dict"):
            setattr(made, f"__{name}__", getattr(fn, f"__{name}__"))
        return made

    def emit(self, graph: Graph) -> Callable[..., Any]:
        """Any generic graph in this function's globals, taking its body's parameters in order."""
        return Emission(self, lambda e: self._emitter(e, graph).compile_flat()).new_function()

    def emit_resume(self, graph: Graph, point: ResumePoint) -> Callable[..., Any]:
        """`resume(pending, *iterables, *values)`, which runs the rest of `graph` from `point`.

        It takes the remaining items of each of `point.open_loops`, then the values of `point.live`.
        It calls `pending` first, at the point. For `Entry.INSIDE` that gives the node's result.
        """
        if point not in self._resumes:
            emission = Emission(self, lambda e: Resumer(self._emitter(e, graph), point).compile())
            self._resumes[point] = emission.new_function()
        return self._resumes[point]

    def prepare(self) -> CodeType:
        """Generate the code now, sparing the first call."""
        return self._body.code

    def install(self, graph: Graph) -> None:
        """Run `graph`, which has the parameters of `self.graph`, for all calls from now on."""
        self._installed = graph
        self._body.refresh()

    def _emitter(self, emission: Emission, graph: Graph) -> Emitter:
        return self.sandbox.emitter(emission, graph) if self.sandbox else Emitter(emission, graph)

    def __repr__(self) -> str:
        return f"<function {self.name} at {self.graph.span}>"
