"""The calling convention of subroutines.

    ptr subroutine(table, shared, levels, results, *the parts of its parameters)

It returns `results`, having written there the parts of its results, with a reference counted for
each object. After a side exit it returns an `Unwinding`, and null if there is an error. `shared`
is a few words in the plan's frame, and `levels` is what is left of the recursion limit.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from recursive.core.backends.llvm.emit import I64, Code, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime

MAX_STACK_BYTES = 256 * 1024
"""For all the subroutines under one plan. The base tier goes on from there, on Python's stack."""


class Shared(enum.IntEnum):
    COUNTDOWN, STACK_END, SAFEPOINT_SLOTS, SAFEPOINT_OWNERS = range(4)


class Link(NamedTuple):
    """What a call passes besides its arguments."""

    shared: Pointer
    levels: Reg

    @staticmethod
    def of_plan(rt: Runtime, slots: Pointer, owners: Pointer) -> Link:
        """Emit this where it dominates all the plan's calls."""
        link = Link(rt.stack(I64, len(Shared)), rt.number("Py_GetRecursionLimit").cast(I64))
        link.word(Shared.STACK_END).store(link.shared.address - MAX_STACK_BYTES)
        link.word(Shared.SAFEPOINT_SLOTS).store_pointer(slots)
        link.word(Shared.SAFEPOINT_OWNERS).store_pointer(owners)
        return link

    @staticmethod
    def of_subroutine(code: Code) -> Link:
        _, shared, levels, *_ = code.function.args
        return Link(Pointer(code, shared, I64), Reg(code, levels, I64))

    def word(self, which: Shared) -> Pointer:
        return self.shared + which

    def has_room(self) -> Reg:
        here = self.shared.code.stack(I64, 1).address
        return (self.levels > 0) & (here > self.word(Shared.STACK_END).load())
