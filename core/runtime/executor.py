"""One module's way into a program, which other modules may share."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING

from recursive.core.base.program import Function, Program
from recursive.core.runtime.entry import Entry
from recursive.core.runtime.residual import InnerCache, install_cache
from recursive.core.runtime.shared_cache import SharedCache

if TYPE_CHECKING:
    from recursive.core.objects.policy import Policy


class Compilation:
    """A program, with all that has been made of it that belongs to no one module."""

    def __init__(self, optimize: bool, check_types: bool, sandbox: Policy | None) -> None:
        self.is_shared = False
        self._callees: list[InnerCache] = []
        self._shared: dict[Function, SharedCache] = {}
        self.program = Program(self._adopt if optimize else None, check_types, sandbox)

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

    def __init__(
        self,
        optimize: bool = True,
        require_native: bool = False,
        check_types: bool = True,
        sandbox: Policy | None = None,
    ) -> None:
        self.optimize, self.require_native = optimize, require_native
        self.join(Compilation(optimize, check_types, sandbox))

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
