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

from llvmlite import ir

from recursive.core.backends.cpython.comparisons import (
    are_interchangeable,
    has_plain_lookup,
    is_method,
)
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I64, POINTER, Local, Pointer, Reg, llvm_type
from recursive.core.backends.llvm.runtime import (
    Linked,
    LlvmModule,
    Runtime,
    is_null,
    pointer_at,
    same,
    tuple_item,
)
from recursive.core.backends.llvm.values import flag

_OWN = object()
"""Holds the place in the table of each function's key or entry, and its fallback."""
_METHOD = 3
_MAX_ARGUMENTS = 16


def getter(key: str, otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function of a handle: its method under `key`, or else `otherwise(handle)`."""
    return _builtin(_emit_getter, key, (sys.intern(key), otherwise))


def caller(entry: tuple[Any, str, Any, Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A function that passes its arguments to the entry's method, or else to `otherwise`."""
    return _builtin(_emit_caller, entry[1], (entry, otherwise))


def _builtin(emit: Callable[[Runtime], None], name: str, own: object) -> Callable[..., Any]:
    code = _code(emit)
    definition = abi.define_builtin(name, code.address, takes_keywords=True)
    return abi.new_builtin(definition, (own, *code.table[1:]))


@functools.cache
def _code(emit: Callable[[Runtime], None]) -> Linked:
    signature = ir.FunctionType(POINTER, [POINTER, POINTER, llvm_type(I64), POINTER])
    function, unit = ir.Function(ir.Module(), signature, "method"), LlvmModule()
    function.attributes.add("nounwind")
    unit.position_of(_OWN)
    emit(Runtime(function, unit))
    return unit.load(function, {})


def _parameters(rt: Runtime) -> tuple[Pointer, Reg, Pointer]:
    code, (_, arguments, count, keywords) = rt.code, rt.code.function.args
    return Pointer(code, arguments, I64), Reg(code, count, I64), Pointer(code, keywords)


def _emit_getter(rt: Runtime) -> None:
    code, own, (arguments, count, keywords) = rt.code, rt.object(_OWN), _parameters(rt)
    with code.when(count.eq(1), likely=True):
        slot = rt.object(sys.intern("__methods__"))
        cache = rt.call("PyObject_GenericGetAttr", arguments.load_pointer(), slot)
        with code.when(is_null(cache), likely=False):
            rt.give(cache)
        entry = rt.retain(rt.call("PyDict_GetItemWithError", cache, tuple_item(own, 0)))
        rt.release(cache)
        with code.when(~is_null(entry), likely=True):
            with code.when(_is_current(rt, entry), likely=True):
                method = rt.retain(tuple_item(entry, _METHOD))
                rt.release(entry)
                rt.give(method)
            rt.release(entry)
    rt.give(rt.call("PyObject_Vectorcall", tuple_item(own, 1), arguments, count, keywords))


def _emit_caller(rt: Runtime) -> None:
    code, own, (arguments, count, keywords) = rt.code, rt.object(_OWN), _parameters(rt)
    entry, room = tuple_item(own, 0), code.stack(I64, _MAX_ARGUMENTS)
    with code.when(~_is_current(rt, entry), likely=False):
        rt.give(rt.call("PyObject_Vectorcall", tuple_item(own, 1), arguments, count, keywords))
    method = tuple_item(entry, _METHOD)
    is_usual = rt.has_class(method, MethodType) & is_null(keywords) & (count < _MAX_ARGUMENTS)
    with code.when(is_usual, likely=True):  # what the bound method would do, less one call
        room.store_pointer(pointer_at(method, abi.Method.SELF))
        with code.range(0, count) as i:
            (room + (i + 1)).store_pointer((arguments + i).load_pointer())
        rt.give(rt.vectorcall(pointer_at(method, abi.Method.FUNCTION), room, count + 1))
    rt.give(rt.call("PyObject_Vectorcall", method, arguments, count, keywords))


def _is_current(rt: Runtime, entry: Pointer) -> Reg:
    owner, name, expected = (tuple_item(entry, i) for i in range(_METHOD))
    code, is_current = rt.code, Local(flag(rt.code, False))
    # `is_method` looks the name up as Python would, which must run none of the user's code.
    with (
        code.when(has_plain_lookup(rt, owner) & rt.has_class(expected, MethodType), likely=True),
        code.when(same(pointer_at(expected, abi.Method.SELF), owner), likely=True),
    ):
        is_current.set(is_method(rt, owner, name, pointer_at(expected, abi.Method.FUNCTION)))
    with code.when(~is_current.get(), likely=False):
        found = rt.call("PyObject_GenericGetAttr", owner, name)
        with code.when(~is_null(found), likely=True):
            is_current.set(are_interchangeable(rt, found, expected))
            rt.release(found)
        rt.run("PyErr_Clear")
    return is_current.get()
