"""A function that Python calls: binds its arguments, and hands them to its plan cache."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from recursive.core.base.assumptions import definition_parts
from recursive.core.base.program import Function
from recursive.core.ir import Graph
from recursive.core.objects.introspection import cells_of
from recursive.core.runtime.regions import forwarding
from recursive.core.runtime.shared_cache import EntryCache, SharedCache
from recursive.core.specialise.specialiser import Specialised
from recursive.core.support.errors import ArgumentError


class Entry:
    """`call` has the signature of the function. The methods that take arguments do too."""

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
