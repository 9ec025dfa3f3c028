"""Check that NumPy would not now raise for a floating-point error, usually in a few loads."""

from __future__ import annotations

import sys
import warnings

from recursive.core.backends.cpython import fields, tables
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I32, I64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import (
    Runtime,
    helper,
    length_of,
    list_item,
)
from recursive.core.backends.llvm.values import flag

_VERDICT, _STATE, _FILTERS = range(3)


@helper(I32)
def errors_may_pass(rt: Runtime) -> Reg:
    """1 or 0, or -1 with an error set."""
    room, unset = rt.stack(I64, 1), rt.object(None)
    status = rt.number("PyContextVar_Get", rt.object(abi.ERROR_STATE), unset, room)
    rt.give_if(status < 0, -1, likely=None)
    state, review = room.load_pointer(), rt.object(tables.ERROR_REVIEW)
    rt.release(state)  # only its address is needed
    is_reviewed = state.eq(list_item(review, _STATE))
    with rt.when(~(is_reviewed & _are_filters(rt, list_item(review, _FILTERS))), likely=False):
        answer = rt.vectorcall(rt.object(tables.review_errors), rt.null(), 0)
        rt.give_if(answer.is_null, -1, likely=None)
        rt.release(answer)
    return list_item(review, _VERDICT).eq(rt.object(True)).cast(I32)


def _are_filters(rt: Runtime, expected: Pointer) -> Reg:
    """Whether `warnings.filters` has the items of this tuple."""
    namespace, name = rt.object(vars(warnings)), rt.object(sys.intern("filters"))
    filters = fields.look_up(rt, namespace, name)
    is_same = Local(flag(rt, False))
    with (
        rt.when(~filters.is_null, likely=True),
        rt.when(rt.has_class(filters, list), likely=True),
        rt.when(length_of(filters).eq(length_of(expected)), likely=True),
    ):
        items = filters.pointer_at(abi.PyObject.ITEMS), expected + abi.PyObject.ITEMS
        is_same.set(rt.number("memcmp", *items, length_of(expected) * 8).eq(0))
    return is_same.get()
