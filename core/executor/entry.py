"""The functions that Python calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from recursive.core.base.program import Function, Program
from recursive.core.errors import ArgumentError, CompileError
from recursive.core.executor.plans import Plan
from recursive.core.executor.report import Report
from recursive.core.executor.stretches import forwarding
from recursive.core.executor.units import Callee, Unit
from recursive.core.ir import Graph
from recursive.core.specialise.specialiser import Specialised

_FORBIDDEN = "`require_native=True` forbids leaving native code; `explain` lists all such places"

if TYPE_CHECKING:
    from recursive.core.sandbox import Sandbox


class Executor:
    """Runs one program. Without `optimize`, the base tier runs all of it."""

    def __init__(
        self,
        optimize: bool = True,
        require_native: bool = False,
        check_types: bool = True,
        sandbox: Sandbox | None = None,
    ) -> None:
        self.optimize, self.require_native = optimize, require_native
        self._units: list[Unit] = []
        self.entries: dict[FunctionType, Entry] = {}
        self.program = Program(self._adopt if optimize else None, check_types, sandbox)

    def entry(self, fn: FunctionType) -> Entry:
        with self.program.lock:
            if fn not in self.entries:
                self.entries[fn] = entry = Entry(self, fn)
                self._units.append(entry)
            return self.entries[fn]

    def invalidate(self) -> None:
        """Drop every plan."""
        with self.program.lock:
            for unit in self._units:
                unit.reset()

    def _adopt(self, function: Function) -> None:
        self._units.append(Callee(function))


class Entry(Unit):
    """`call` has the signature of the function. The methods that take arguments do too."""

    def __init__(self, executor: Executor, fn: FunctionType) -> None:
        self._executor, self._fn = executor, fn
        function = executor.program.function(fn)
        super().__init__(function, function.graph)
        # A function of its own, so that recursive calls do not come through the entry.
        doorway = Function(executor.program, function.graph, function.bindings)
        doorway.install(forwarding(function.graph, self))
        self.call: Callable[..., Any] = doorway.twin_of(fn)

    @property
    def hits(self) -> int:
        return self.calls - (self.misses - self._prepared)

    def reset(self) -> None:
        super().reset()
        self._prepared = 0

    def clear_cache(self) -> None:
        with self.function.program.lock:
            self.reset()

    def prepare(self, *args: object, **kwargs: object) -> None:
        """Specialise now, and run nothing."""
        with self.function.program.lock:
            if self.specialise(self._flatten(args, kwargs)):
                self.misses += 1
                self._prepared += 1

    def graph_for(self, *args: object, **kwargs: object) -> Graph:
        return self.analyse(self._flatten(args, kwargs)).graph

    def explain(self, *args: object, **kwargs: object) -> Report:
        result = self.analyse(self._flatten(args, kwargs))
        return Report(self.graph.qualified_name, result, self._executor.optimize)

    def specialise(self, arguments: Sequence[object]) -> Plan | None:
        if not self._executor.optimize:
            self._give_up("nothing is native with `optimize=False`")
            return None
        return super().specialise(arguments)

    def _accepts(self, result: Specialised) -> bool:
        if result.blockers and self._executor.require_native:
            first = result.blockers[0]
            raise CompileError(first.span, first.reason, _FORBIDDEN, first.calls)
        return not result.blockers

    def _give_up(self, reason: str) -> None:
        if self._executor.require_native:
            raise CompileError(self.graph.span, reason, _FORBIDDEN)

    def _flatten(self, args: Sequence[object], kwargs: dict[str, object]) -> list[object]:
        """The values of the graph's parameters."""
        try:
            bound = inspect.signature(self._fn, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.graph.qualified_name}: {error}") from None
        bound.apply_defaults()
        cells = dict(zip(self._fn.__code__.co_freevars, self._fn.__closure__ or (), strict=True))
        return [*(cells[name] for name in self.graph.free_variables), *bound.arguments.values()]
