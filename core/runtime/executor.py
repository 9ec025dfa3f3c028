"""Entry points from Python. Each module has an `Executor`; several may share a `Compilation`."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any
from weakref import WeakSet

from recursive.core.base.assumptions import definition_parts
from recursive.core.base.program import Function, Program
from recursive.core.objects.introspection import cells_of
from recursive.core.runtime.plan_cache import PlanCache
from recursive.core.runtime.regions import forwarding
from recursive.core.runtime.residual import Residual
from recursive.core.runtime.shared_cache import SharedCache
from recursive.core.support.errors import ArgumentError


class Compilation:
    """A program, with all that has been made of it that belongs to no one module."""

    def __init__(self, optimize: bool, **options: Any) -> None:
        self._is_shared = self._is_popular = False
        self._entries: dict[Function, tuple[Residual, SharedCache]] = {}
        self._callees: list[Residual] = []
        self._inner_caches: WeakSet[PlanCache] = WeakSet()
        self.program = Program(self._adopt if optimize else None, **options)

    def for_entry(self, function: Function) -> tuple[Residual, SharedCache]:
        """What all the modules that enter this function have in common."""
        if function not in self._entries:
            self._entries[function] = self.new_residual(function), SharedCache()
        return self._entries[function]

    def new_residual(self, function: Function, is_inner: bool = False) -> Residual:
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
        for residual in [*self._callees, *(residual for residual, _ in self._entries.values())]:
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
        self.program.clear_intrinsics()

    def _adopt(self, function: Function) -> None:
        """Send all calls of the function from compiled code through a new cache."""
        self._callees.append(residual := self.new_residual(function, is_inner=True))
        if function.graph.is_generator:  # which has no plan, but may have regions
            residual.cut_at((), may_dissolve=True)
        else:
            function.install(forwarding(function.graph, self._inner_cache(residual)))

    def _inner_cache(self, residual: Residual) -> PlanCache:
        self._inner_caches.add(cache := PlanCache(residual))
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


class Entry:
    """A function that Python calls: binds its arguments, and hands them to its plan cache.

    `call` has the signature of the function.
    """

    def __init__(
        self, fn: FunctionType, compilation: Compilation, optimize: bool, require_native: bool
    ) -> None:
        self._fn, self.optimize, self._parts = fn, optimize, definition_parts(fn)
        self._compilation, self.function = compilation, compilation.program.function(fn)
        self.graph = self.function.graph
        self.cache = PlanCache(*compilation.for_entry(self.function), optimize, require_native)
        # A function of its own, so that recursive calls do not come through the entry.
        stub = Function(self.function.program, self.graph, self.function.bindings)
        stub.install(forwarding(self.graph, self.cache))
        self.call: Callable[..., Any] = stub.closure_like(fn)

    @property
    def is_current(self) -> bool:
        """Whether the function still has the code and the defaults that this was made for."""
        return all(map(operator.is_, definition_parts(self._fn), self._parts))

    @property
    def cells(self) -> list[object]:
        """What the cache takes before the values of the parameters."""
        cells = cells_of(self._fn)
        return [cells[name] for name in self.graph.free_variables]

    def clear(self) -> None:
        """Start again, and borrow nothing from other modules."""
        with self.function.program.lock:
            self.cache.reset(self._compilation.new_residual(self.function))

    def flatten(self, args: Sequence[object], kwargs: dict[str, object]) -> list[object]:
        """The values of the graph's parameters."""
        try:
            bound = inspect.signature(self._fn, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.graph.qualified_name}: {error}") from None
        bound.apply_defaults()
        return [*self.cells, *bound.arguments.values()]
