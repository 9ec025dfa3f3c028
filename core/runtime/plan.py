"""A plan, which needs nothing of the compiler that made it."""

from __future__ import annotations

from typing import Any

from recursive.core.backends.cpython.entry_points.native_function import NativeFunction
from recursive.core.base.assumptions import Assumptions
from recursive.core.support import metrics


class Plan:
    """Machine code for one graph, which checks that a call's arguments and names fit it."""

    def __init__(
        self,
        name: str,
        native: NativeFunction,
        assumptions: Assumptions,
        has_subroutines: bool,
        digest: int,
        lets_objects_out: bool,
    ) -> None:
        self.lets_objects_out = lets_objects_out
        self.has_subroutines, self.digest = has_subroutines, digest
        self.name, self.native, self.assumptions = name, native, assumptions
        metrics.count_at_exit(name, "native calls", native.read_hits)
        self.exits = self.hits_seen = 0
        self.tried_by: int | None = None
        """The thread that is running the very call that it was made for."""

    def copy(self) -> Plan:
        """The same machine code, with its counters at zero."""
        return Plan(self.name, self.native.copy(), self.assumptions, *self._traits())

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.name, self.native, self.assumptions, *self._traits())

    def _traits(self) -> tuple[bool, int, bool]:
        return self.has_subroutines, self.digest, self.lets_objects_out
