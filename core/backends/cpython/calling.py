"""The calling convention of subroutines.

    ptr subroutine(table, shared, levels, results, *the parts of its parameters)

It returns `results`, having written there the parts of its results, with a reference counted for
each object. After a side exit it returns an `Unwinding`, and null if there is an error. `shared`
is a few words in the plan's frame, and `levels` is what is left of the recursion limit.
"""

from __future__ import annotations

import ctypes
import enum
from typing import NamedTuple

from recursive.core.backends.cpython import tables
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I32, I64, Code, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper

MAX_STACK_BYTES = 256 * 1024
"""For all the subroutines under one plan. The base tier goes on from there, on Python's stack."""
_ATTRIBUTE_WORDS = 16
"""Room for any `pthread_attr_t`."""


class SharedWord(enum.IntEnum):
    """The layout of the words that a plan shares with its subroutines."""

    COUNTDOWN, STACK_END, SAFEPOINT_SLOTS, SAFEPOINT_OWNERS = range(4)


class Link(NamedTuple):
    """What a call passes besides its arguments."""

    shared: Pointer
    levels: Reg

    @staticmethod
    def of_plan(rt: Runtime, slots: Pointer, owners: Pointer) -> Link:
        """Emit this where it dominates all the plan's calls."""
        link = Link(rt.stack(I64, len(SharedWord)), rt.number("Py_GetRecursionLimit").cast(I64))
        here = link.shared.address
        half = (here - end_of_stack(rt).address) >> 1  # the rest is for what they call
        share = rt.intrinsic("smin", half, rt.index(MAX_STACK_BYTES))
        link.word(SharedWord.STACK_END).store(here - share)
        link.word(SharedWord.SAFEPOINT_SLOTS).store_pointer(slots)
        link.word(SharedWord.SAFEPOINT_OWNERS).store_pointer(owners)
        return link

    @staticmethod
    def of_subroutine(code: Code) -> Link:
        _, shared, levels, *_ = code.function.args
        return Link(Pointer(code, shared, I64), Reg(code, levels, I64))

    def word(self, which: SharedWord) -> Pointer:
        return self.shared + which

    def has_room(self) -> Reg:
        here = self.shared.code.stack(I64, 1).address
        return (self.levels > 0) & (here > self.word(SharedWord.STACK_END).load())


@helper(Pointer)
def end_of_stack(rt: Runtime) -> Pointer:
    """The lowest address of this thread's stack, or null. Asking is slow, so it is kept."""
    if not hasattr(ctypes.CDLL(None), "pthread_getattr_np"):
        return rt.null()
    key, end = rt.object(tables.STACK_KEY).number_at(abi.PyObject.BYTES, I32), rt.stack(I64, 2)
    end.store_pointer(kept := rt.call("pthread_getspecific", key))
    with rt.when(kept.is_null, likely=False):
        thread, attributes = rt.call("pthread_self"), rt.stack(I64, _ATTRIBUTE_WORDS)
        with rt.when(rt.number("pthread_getattr_np", thread, attributes).eq(0)):
            rt.number("pthread_attr_getstack", attributes, end, end + 1)
            rt.number("pthread_attr_destroy", attributes)
            rt.number("pthread_setspecific", key, end.load_pointer())
    return end.load_pointer()
