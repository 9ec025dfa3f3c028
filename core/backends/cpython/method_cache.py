"""Find a handle's compiled method without running any Python, if its object still has the original.

A handle keeps a dict in its attribute `__methods__`. An entry has the object, the name to look up
on it, what that gave before, and what stands for it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from recursive.core.backends.cpython.comparisons import are_interchangeable
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I64, POINTER, Pointer, Reg, llvm_type
from recursive.core.backends.llvm.runtime import Linked, Runtime, Unit, is_null, tuple_item

_OWN = object()
"""Holds the place in the table of each getter's key and fallback."""


def getter(key: str, otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function of a handle: its method under `key`, or else `otherwise(handle)`."""
    code = _code()
    definition = abi.define_builtin(key, code.address)
    return abi.new_builtin(definition, ((sys.intern(key), otherwise), *code.table[1:]))


@functools.cache
def _code() -> Linked:
    signature = ir.FunctionType(POINTER, [POINTER, POINTER, llvm_type(I64)])
    function, unit = ir.Function(ir.Module(), signature, "find_method"), Unit()
    function.attributes.add("nounwind")
    unit.position_of(_OWN)
    _emit(Runtime(function, unit))
    return unit.load(function, {})


def _emit(rt: Runtime) -> None:
    code, own = rt.code, rt.object(_OWN)
    arguments = Pointer(code, code.function.args[1], I64)
    count = Reg(code, code.function.args[2], I64)
    with code.when(count.eq(1), likely=True):
        slot = rt.object(sys.intern("__methods__"))
        cache = rt.call("PyObject_GenericGetAttr", arguments.load_pointer(), slot)
        with code.when(is_null(cache), likely=False):
            rt.give(cache)
        entry = rt.retain(rt.call("PyDict_GetItem", cache, tuple_item(own, 0)))
        rt.release(cache)
        with code.when(~is_null(entry), likely=True):
            owner, name, expected, method = (tuple_item(entry, i) for i in range(4))
            found = rt.call("PyObject_GenericGetAttr", owner, name)
            with code.when(~is_null(found), likely=True):
                is_current = are_interchangeable(rt, found, expected)
                rt.release(found)
                with code.when(is_current, likely=True):
                    rt.retain(method)
                    rt.release(entry)
                    rt.give(method)
            rt.run("PyErr_Clear")
            rt.release(entry)
    rt.give(rt.vectorcall(tuple_item(own, 1), arguments, count))
