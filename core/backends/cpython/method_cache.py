"""Find or call a handle's compiled method without running Python, if its original is unchanged.

A handle keeps a dict in its attribute `__methods__`. An entry has the object, the name to look up
on it, what that gave before, and what stands for it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from recursive.core.backends.cpython import comparisons
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Builtin, Linked, Runtime, tuple_item
from recursive.core.backends.llvm.values import flag

_OWN = object()
"""Holds the place in the table of each function's key or entry, and its fallback."""
_METHOD = 3
_MAX_ARGUMENTS = 16


def getter(key: str, otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function of a handle: its method under `key`, or else `otherwise(handle)`."""
    return _getter_code().builtin(key, (sys.intern(key), otherwise))


def caller(entry: tuple[Any, str, Any, Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A function that passes its arguments to the entry's method, or else to `otherwise`."""
    return _caller_code().builtin(entry[1], (entry, otherwise))


@functools.cache
def _getter_code() -> Linked:
    own = (rt := Builtin("method", _OWN)).object(_OWN)
    with rt.when(rt.count.eq(1), likely=True):
        slot = rt.object(sys.intern("__methods__"))
        cache = rt.call("PyObject_GenericGetAttr", rt.arguments.load_pointer(), slot)
        rt.give_if(cache.is_null, cache)
        entry = rt.retain(rt.call("PyDict_GetItemWithError", cache, tuple_item(own, 0)))
        rt.release(cache)
        with rt.when(~entry.is_null, likely=True):
            with rt.when(_is_current(rt, entry), likely=True):
                method = rt.retain(tuple_item(entry, _METHOD))
                rt.release(entry)
                rt.give(method)
            rt.release(entry)
    rt.give(rt.pass_on(tuple_item(own, 1)))
    return rt.load()


@functools.cache
def _caller_code() -> Linked:
    own = (rt := Builtin("method", _OWN)).object(_OWN)
    entry, room = tuple_item(own, 0), rt.stack(I64, _MAX_ARGUMENTS)
    with rt.when(~_is_current(rt, entry), likely=False):
        rt.give(rt.pass_on(tuple_item(own, 1)))
    method = tuple_item(entry, _METHOD)
    is_usual = rt.has_class(method, MethodType) & rt.keywords.is_null & (rt.count < _MAX_ARGUMENTS)
    with rt.when(is_usual, likely=True):  # what the bound method would do, less one call
        room.store_pointer(method.pointer_at(abi.PyMethod.SELF))
        with rt.range(0, rt.count) as i:
            (room + (i + 1)).store_pointer((rt.arguments + i).load_pointer())
        rt.give(rt.vectorcall(method.pointer_at(abi.PyMethod.FUNCTION), room, rt.count + 1))
    rt.give(rt.pass_on(method))
    return rt.load()


def _is_current(rt: Runtime, entry: Pointer) -> Reg:
    owner, name, expected = (tuple_item(entry, i) for i in range(_METHOD))
    is_current = Local(flag(rt, False))
    # `is_method` looks the name up as Python would, which must run none of the user's code.
    is_plain = comparisons.has_plain_lookup(rt, owner) & rt.has_class(expected, MethodType)
    with (
        rt.when(is_plain, likely=True),
        rt.when(expected.pointer_at(abi.PyMethod.SELF).eq(owner), likely=True),
    ):
        function = expected.pointer_at(abi.PyMethod.FUNCTION)
        is_current.set(comparisons.is_method(rt, owner, name, function))
    with rt.when(~is_current.get(), likely=False):
        found = rt.call("PyObject_GenericGetAttr", owner, name)
        with rt.when(~found.is_null, likely=True):
            is_current.set(comparisons.are_interchangeable(rt, found, expected))
            rt.release(found)
        rt.run("PyErr_Clear")
    return is_current.get()
