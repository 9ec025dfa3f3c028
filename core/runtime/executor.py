"""Entry points from Python. Each module has an `Executor`; several may share a `Compilation`."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from recursive.core.base.assumptions import definition_parts
from recursive.core.base.program import Function, Program
from recursive.core.ir import Graph
from recursive.core.objects.introspection import cells_of
from recursive.core.runtime.regions import forwarding
from recursive.core.runtime.residual import InnerCache, install_cache
from recursive.core.runtime.shared_cache import EntryCache, SharedCache
from recursive.core.specialise.specialiser import Specialised
from recursive.core.support.errors import ArgumentError


class Compilation:
    """A program, with all that has been made of it that belongs to no one module."""

    def __init__(self, optimize: bool, **options: Any) -> None:
        self.is_shared = False
        self._callees: list[InnerCache] = []
        self._shared: dict[Function, SharedCache] = {}
        self.program = Program(self._adopt if optimize else None, **options)

    def shared_cache(self, function: Function) -> SharedCache:
        if function not in self._shared:
            self._shared[function] = SharedCache(function)
        return self._shared[function]

    def share(self) -> None:
        """Another module is about to run this.

        Retries go by the calls of one module, or short-lived ones would keep meeting them.
        """
        self.is_shared = self.program.is_popular = True
        residuals = [callee.residual for callee in self._callees]
        residuals += [shared.residual for shared in self._shared.values()]
        for residual in residuals:
            residual.catch_up()
        regions = [region for residual in residuals for region in residual.regions.values()]
        for cache in (*self._callees, *regions):
            cache.negative.restart()

    def reset(self) -> None:
        self._shared.clear()
        callees, self._callees = self._callees, []
        for callee in callees:
            self._adopt(callee.function)

    def _adopt(self, function: Function) -> None:
        self._callees.append(install_cache(function))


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
                shared = self.compilation.shared_cache(self.program.function(fn))
                self.entries[fn] = Entry(fn, shared, self.optimize, self.require_native)
            return self.entries[fn]

    def invalidate(self) -> None:
        """Make room for new plans. Those that other modules may need stay, and have guards."""
        with self.program.lock:
            if not self.compilation.is_shared:
                self.compilation.reset()
            self.program.clear_intrinsics()
            for entry in self.entries.values():
                entry.cache.clear()


class Entry:
    """A function that Python calls: binds its arguments, and hands them to its plan cache.

    `call` has the signature of the function. The methods that take arguments do too.
    """

    def __init__(
        self, fn: FunctionType, shared: SharedCache, optimize: bool, require_native: bool
    ) -> None:
        self._fn, self.optimize, self._parts = fn, optimize, definition_parts(fn)
        self.cache = EntryCache(shared, optimize, require_native)
        self.function, self.graph = self.cache.function, self.cache.graph
        # A function of its own, so that recursive calls do not come through the entry.
        stub = Function(self.function.program, self.graph, self.function.bindings)
        stub.install(forwarding(self.graph, self.cache))
        self.call: Callable[..., Any] = stub.twin_of(fn)

    @property
    def is_current(self) -> bool:
        """Whether the function still has the code and the defaults that this was made for."""
        return all(map(operator.is_, definition_parts(self._fn), self._parts))

    @property
    def cells(self) -> list[object]:
        """What the cache takes before the values of the parameters."""
        cells = cells_of(self._fn)
        return [cells[name] for name in self.graph.free_variables]

    def prepare(self, *args: object, **kwargs: object) -> None:
        self.cache.prepare(self.flatten(args, kwargs))

    def graph_for(self, *args: object, **kwargs: object) -> Graph:
        return self.analyse(*args, **kwargs).graph

    def analyse(self, /, *args: object, **kwargs: object) -> Specialised:
        return self.cache.analyse(self.flatten(args, kwargs))

    def flatten(self, args: Sequence[object], kwargs: dict[str, object]) -> list[object]:
        """The values of the graph's parameters."""
        try:
            bound = inspect.signature(self._fn, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.graph.qualified_name}: {error}") from None
        bound.apply_defaults()
        return [*self.cells, *bound.arguments.values()]
