"""Stored text as a Python function, without that text ever being run.

A stub has the parameters and the free variables of the stored function, and passes them to the
base tier's code for it. The text is parsed by the frontend when that code is first needed. Its
bytecode rides along among the stub's constants, for the analyses that ask what a function names.
"""

from __future__ import annotations

import ast
import functools
import warnings
from collections.abc import Callable
from dataclasses import field
from inspect import Parameter, Signature
from types import CellType, CodeType, FunctionType
from typing import Any

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.base.function import Function
from recursive.core.base.program import Program
from recursive.core.base.tracebacks import only_passes_on
from recursive.core.frontend.source import Location, source_from_text
from recursive.core.ir import Graph, Source, Span
from recursive.core.objects.introspection import code_objects, spelled_in
from recursive.core.objects.stored import STORED
from recursive.core.ops import python
from recursive.core.support.errors import CompileError
from recursive.core.support.stack import deep_stack
from recursive.core.unparse import syntax
from recursive.core.unparse.writer import call_with

MAX_CODE_BYTES = 1 << 22
_OF_METHODS, _NO_CLASS = ["__class__"], object()
_SPREADS: dict[object, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


@dataclass
class StoredText:
    text: str
    path: str
    lines: list[int]
    """The original line of each line of the text."""
    spans: list[int] = field(default_factory=list)
    """In fours: an expression's line and columns, and its original line, where that differs."""


class StoredCode:
    """One stored `def`, in one namespace. Its stubs run it in `program`, and so in its sandbox."""

    def __init__(
        self,
        listing: StoredText,
        name: str,
        qualname: str,
        namespace: dict[str, Any],
        program: Program,
    ) -> None:
        self.run: Callable[..., Any] = self._link_and_run
        self.run_class: object = _NO_CLASS
        """For a method that calls `super`, the class that `run` is for."""
        self.listing, self._namespace, self._program = listing, namespace, program
        self._source = source_from_text(listing.text, listing.path)
        if len(listing.lines) != len(self._source.lines) or len(listing.spans) % 4:
            raise ValueError("its line map does not fit its code")
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(self._source.lines))
            bytecode = compile(tree, "<stored>", "exec", dont_inherit=True)
        self._definition, self._free = take_apart(tree)
        self.spelled = spelled_in(bytecode)
        """Every global, attribute and string in it."""
        key = f"<code {len(namespace[STORED].code)}>"
        stub = self._stub(key)
        constants = (*stub.co_consts, *(it for it in bytecode.co_consts if type(it) is CodeType))
        self.code = stub.replace(co_name=name, co_qualname=qualname, co_consts=constants)
        only_passes_on(self.code)
        namespace[key] = namespace[STORED].code[id(self.code)] = self

    @property
    def yields_in_with(self) -> bool:
        blocks = (node for node in ast.walk(self._definition) if isinstance(node, ast.With))
        return any(
            isinstance(it, ast.Yield | ast.YieldFrom) for block in blocks for it in ast.walk(block)
        )

    def function(self, cells: list[CellType]) -> FunctionType:
        """`cells` are in the alphabetical order of their variables."""
        return FunctionType(self.code, self._namespace, None, None, tuple(cells))

    @functools.cached_property
    def graph(self) -> Graph:
        from recursive.core.frontend.statements import lower  # late: it brings in libcst

        original = _Original(self.listing)
        try:
            with deep_stack():
                location = Location(self._source, self._definition)
                graph = lower(location, self.code.co_qualname, self._free, self._namespace)
        except CompileError as error:
            raise original.error(error) from None
        graph.name = self.code.co_name
        original.relocate(graph)
        return graph

    def __call__(self, capture: FunctionType) -> Callable[..., Any]:
        """The compiled function, with the cells of the stub that has made `capture`."""
        if type(capture) is not FunctionType or capture.__globals__ is not self._namespace:
            raise TypeError("only a stub can run stored code")
        cells = capture.__closure__ or ()
        if self._free == _OF_METHODS and self.run_class is _NO_CLASS and self._is_loaded:
            compiled = self._in_scope(self._compiled.closure_like(self.function([*cells])))
            with self._program.lock:
                if self.run_class is _NO_CLASS:
                    self.run, self.run_class = compiled, cells[0].cell_contents
        return self._in_scope(self._compiled.instantiate(cells, {}))

    def _link_and_run(self, /, *args: Any, **kwargs: Any) -> Any:
        """What a stub with no free variables calls at first."""
        compiled = self._in_scope(self._compiled.closure_like(self.function([])))
        if self._is_loaded:
            self.run = compiled
        return compiled(*args, **kwargs)

    @property
    def _is_loaded(self) -> bool:
        """Until then, more code may come that needs a scope for its settings."""
        stored = self._namespace[STORED]
        return bool(not stored.sandbox or stored.facts.marshaller)

    def _in_scope(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        sandbox = self._namespace[STORED].sandbox
        if sandbox and sandbox.settings.may_change.is_set():
            return functools.partial(sandbox.settings.run, compiled)
        return compiled

    @functools.cached_property
    def _compiled(self) -> Function:
        return self._program.function(self.function([CellType() for _ in self._free]))

    def _stub(self, key: str) -> CodeType:
        """Only the names of parameters and free variables come from the stored text."""
        signature = bare_signature(self._definition)
        if any(name in self._free for name in signature.parameters):
            raise ValueError("a parameter has the name of a free variable")
        capture = ast.Lambda(syntax.positional([]), syntax.tuple_of(map(syntax.load, self._free)))
        passed = [
            (name if it.kind is it.KEYWORD_ONLY else _SPREADS.get(it.kind), syntax.load(name))
            for name, it in signature.parameters.items()
        ]
        stored = syntax.load(key)
        run: ast.expr = syntax.attribute(stored, "run")
        callee = syntax.call(stored, capture) if self._free else run
        if self._free == _OF_METHODS:
            linked = syntax.attribute(stored, "run_class")
            is_linked = syntax.compare(syntax.load(*self._free), "is", linked)
            callee = ast.IfExp(is_linked, run, callee)
        # Python looks up an attribute faster than a method.
        call = call_with(ast.NamedExpr(syntax.store("<run>"), callee), passed)
        inner = syntax.function("<inner>", syntax.parameters(signature), [ast.Return(call)])
        outer = syntax.function("<outer>", syntax.positional(self._free), [inner])
        span = _Original(self.listing).at(self.listing.lines[self._definition.lineno - 1])
        module = ast.Module([syntax.locate(outer, span)], [])
        code = compile(module, self.listing.path, "exec", dont_inherit=True)
        return next(code for code in code_objects(code) if code.co_name == "<inner>")


def take_apart(tree: ast.Module) -> tuple[ast.FunctionDef, list[str]]:
    match tree.body:
        case [ast.FunctionDef(name="closure", body=[ast.FunctionDef() as inner]) as outer]:
            return inner, sorted(arg.arg for arg in outer.args.args)
        case [ast.FunctionDef() as only]:
            return only, []
    raise ValueError("its code is not one `def`")


def bare_signature(definition: ast.FunctionDef) -> Signature:
    """The names and kinds of its parameters, without their defaults or annotations."""
    stored = definition.args
    kinds: Any = type(Parameter.POSITIONAL_ONLY)  # an enum, in this same order
    groups = stored.posonlyargs, stored.args, [stored.vararg], stored.kwonlyargs, [stored.kwarg]
    return Signature([Parameter(it.arg, kind) for kind in kinds for it in groups[kind] if it])


class _Original:
    """Leads from places in the stored text back to the user's file."""

    def __init__(self, listing: StoredText) -> None:
        self._source, self._lines = Source(listing.path, ()), listing.lines
        spans = listing.spans
        self._exact = {tuple(spans[i : i + 3]): spans[i + 3] for i in range(0, len(spans), 4)}
        self._spans: dict[int, tuple[Span, Span]] = {}
        """By identity, which the printer relies on to tell a dead end."""

    def span(self, printed: Span) -> Span:
        if id(printed) not in self._spans:
            exact = self._exact.get((printed.line, printed.column, printed.end_column))
            self._spans[id(printed)] = printed, self.at(exact or self._lines[printed.line - 1])
        return self._spans[id(printed)][1]

    def error(self, error: CompileError) -> CompileError:
        return CompileError(error.span and self.span(error.span), error.message, error.hint)

    def relocate(self, graph: Graph) -> None:
        graph.span = self.span(graph.span)
        for node in graph.body.walk():
            node.span = self.span(node.span)
            if node.op is python.CLOSURE:
                self.relocate(node.attrs["graph"])
            elif node.op is python.UNSUPPORTED:
                node.attrs["error"] = self.error(node.attrs["error"])

    def at(self, line: int) -> Span:
        return Span(self._source, line, 0, line, 0)
