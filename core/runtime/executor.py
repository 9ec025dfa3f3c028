"""Entry points from Python. Each module has an `Executor`; several may share a `Compilation`."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from recursive.core.base.assumptions import definition_parts
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.program import Program, code_key
from recursive.core.base.tracebacks import EMISSION
from recursive.core.objects.introspection import cells_of
from recursive.core.objects.stored import stored_in
from recursive.core.runtime.binder import binder_for, parameters_of
from recursive.core.runtime.disk_cache import DiskCache
from recursive.core.runtime.floor import Cases, Floor
from recursive.core.runtime.plan_cache import PlanCache
from recursive.core.runtime.residual import Residual
from recursive.core.runtime.shared_cache import SharedCache
from recursive.core.support.errors import ArgumentError
from recursive.core.support.locking import on_demand

if TYPE_CHECKING:
    from recursive.core.base.function import Function
    from recursive.core.ir import Graph


class Compilation:
    """A program, with all that has been made of it that belongs to no one module."""

    def __init__(self, optimize: bool, **options: Any) -> None:
        self._is_shared = self._is_popular = False
        self._entries: dict[Hashable, tuple[Residual, SharedCache, Cases]] = {}
        self._callees: list[Residual] = []
        self._inner_caches: WeakSet[PlanCache] = WeakSet()
        self.program = Program(self._adopt if optimize else None, **options)

    def for_entry(self, fn: FunctionType) -> tuple[Residual, SharedCache, Cases]:
        """What all the modules that enter this function have in common."""
        if (key := code_key(fn)) not in self._entries:
            function = functools.partial(self.program.function_of, fn.__code__, fn.__globals__)
            self._entries[key] = self.new_residual(function), SharedCache(), {}
            self.program.entries.add(fn.__code__)
        return self._entries[key]

    def new_residual(self, function: Callable[[], Function], is_inner: bool = False) -> Residual:
        return Residual(function, self._inner_cache, is_inner)

    def skip_warm_up(self) -> None:
        """For code that has been scripted more than once, and so is worth compiling at once."""
        self._is_popular = True
        for cache in self._inner_caches:
            cache.skip_warm_up()

    def share(self) -> None:
        """Another module is about to run this.

        Retries go by the calls of one module, or short-lived ones would keep meeting them.
        """
        self._is_shared = True
        for residual in [*self._callees, *(entry[0] for entry in self._entries.values())]:
            residual.catch_up()
        for cache in self._inner_caches:
            cache.negative.restart()

    def reset(self) -> None:
        """Drop the plans, unless other modules may need them. Then their guards will do."""
        if not self._is_shared:
            self._entries.clear()
            callees, self._callees = self._callees, []
            for callee in callees:
                self._adopt(callee.function)
            for trial in self.program.meter.trials():
                trial.reopen()
        self.program.clear_intrinsics()

    def _adopt(self, function: Function) -> None:
        """Send all calls of the function from compiled code through a new cache."""
        from recursive.core.runtime.regions import forwarding

        self._callees.append(residual := self.new_residual(lambda: function, is_inner=True))
        if function.graph.is_generator:  # which has no plan, but may have regions
            residual.cut_at((), may_dissolve=True)
        else:
            function.install(forwarding(function.graph, self._inner_cache(residual)))

    def _inner_cache(self, residual: Residual) -> PlanCache:
        self._inner_caches.add(cache := PlanCache(residual, self.program))
        if self._is_popular:
            cache.skip_warm_up()
        return cache


class Executor:
    """Runs one program. Without `optimize`, the base tier runs all of it."""

    def __init__(self, optimize: bool = True, require_native: bool = False, **options: Any) -> None:
        """`options` are those of `Program`."""
        self.optimize, self.require_native = optimize, require_native
        self.join(Compilation(optimize, **options))

    def join(self, compilation: Compilation) -> None:
        """Run this from now on, with new entries. It must have been made with the same options."""
        self.compilation, self.program = compilation, compilation.program
        self.entries: dict[FunctionType, Entry] = {}

    def entry(self, fn: FunctionType) -> Entry:
        with self.program.lock:
            if fn not in self.entries or not self.entries[fn].is_current:
                self.entries[fn] = Entry(fn, self.compilation, self.optimize, self.require_native)
            return self.entries[fn]

    def invalidate(self) -> None:
        """Make room for new plans."""
        with self.program.lock:
            self.compilation.reset()
            for entry in self.entries.values():
                entry.clear()


class Entry(CallSlot):
    """A function that Python calls: binds its arguments, and hands them to its plan cache.

    `run` has the signature of the function, which is not parsed until something needs its graph.
    """

    def __init__(
        self, fn: FunctionType, compilation: Compilation, optimize: bool, require_native: bool
    ) -> None:
        self._fn, self.optimize, self._parts = fn, optimize, definition_parts(fn)
        super().__init__(self._bind_and_run)
        self._compilation = compilation
        residual, shared, cases = compilation.for_entry(fn)
        floor = self._floor(cases)
        program, self._disk = compilation.program, None
        if optimize and self._has_source and not (program.sandbox or program.meter.line_marks):
            self._disk = DiskCache(fn, program, require_native)
        self.cache = PlanCache(
            residual, program, shared, floor, optimize, require_native, self._disk
        )

    def _floor(self, cases: Cases) -> Floor | None:
        """A generator's work is done after its call, and so would not be seen."""
        has_floor = self.optimize and not inspect.isgeneratorfunction(self._fn)
        return Floor(self._fn, self._compilation.program, cases) if has_floor else None

    @property
    def function(self) -> Function:
        return self.cache.function

    @property
    def graph(self) -> Graph:
        return self.cache.graph

    @on_demand
    def call(self) -> Callable[..., Any]:
        return binder_for(self._fn, self.cells, self.cache)

    def _bind_and_run(self, /, *args: Any, **kwargs: Any) -> Any:
        self.run = self.call
        return self.call(*args, **kwargs)

    def check(self, receiver: object, path: str) -> None:
        """Compile what the function is sure to run, and raise for any of it that cannot."""
        program = self._compilation.program

        def checks() -> None:
            with program.compiling():
                from recursive.core.base.entry_checks import check_reach

            program.function(self._fn)
            check_reach(program, self._fn, receiver, path=path)

        if self._disk:
            program.hierarchy.explore(self._fn)
            program.see(receiver)
            self._disk.run_unless_passed(checks, receiver)
        else:
            checks()

    @property
    def is_current(self) -> bool:
        """Whether the function still has the code and the defaults that this was made for."""
        return all(map(operator.is_, definition_parts(self._fn), self._parts))

    @property
    def _has_source(self) -> bool:
        """Then its code has the cells in the order of its graph."""
        return not (stored_in(self._fn.__globals__) or EMISSION in self._fn.__globals__)

    @property
    def parameters(self) -> list[str]:
        return [name for name, _ in parameters_of(self._fn.__code__)]

    @property
    def cells(self) -> list[object]:
        """What the cache takes before the values of the parameters."""
        cells = cells_of(self._fn)
        return [cells[name] for name in (cells if self._has_source else self.graph.free_variables)]

    def clear(self) -> None:
        """Start again, and reuse nothing of other modules or processes."""
        program, fn = self._compilation.program, self._fn
        function = functools.partial(program.function_of, self._parts[0], fn.__globals__)
        with program.lock:
            self.cache.reset(self._compilation.new_residual(function), None, self._floor({}))

    def flatten(self, args: Sequence[object], kwargs: dict[str, object]) -> list[object]:
        """The values of the graph's parameters."""
        try:
            bound = inspect.signature(self._fn, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.graph.qualified_name}: {error}") from None
        bound.apply_defaults()
        return [*self.cells, *bound.arguments.values()]
