"""The usual call from Python, bound and checked without running any Python.

A trampoline takes the calls whose arguments all have classes that need no closer look. It hands
every other call, as it came, to a function that can deal with anything, and to another if the code
or the defaults of its function have been replaced. All trampolines run the same code.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np
from llvmlite import ir

from recursive.core.backends.cpython import assumptions
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I64, POINTER, Index, Local, Pointer, Reg, llvm_type
from recursive.core.backends.llvm.runtime import (
    Linked,
    LlvmModule,
    Runtime,
    is_null,
    length_of,
    list_item,
    pointer_at,
    same,
    tuple_item,
)
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.tracebacks import tidy
from recursive.core.support.call_slot import CallSlot

MAX_PARAMETERS = 32

Expected = tuple[str | None, object, Set[type] | None, bool]
"""Of a parameter: its interned keyword if it has one, its default, the classes that pass unless all
do, and whether tuples of plain items pass too. No class may ever leave the set.
"""
_KEYWORD, _DEFAULT, _PASSING, _TAKES_TUPLES = range(4)


class _State(enum.IntEnum):
    """The items of a trampoline's list."""

    TARGET, OTHERWISE, ASSUMPTIONS, PARAMETERS, OUTDATED, FINISH, PLAIN, NUMBERS = range(8)
    DIVERTING = 8


class _Number(enum.IntEnum):
    FIRST_POSITIONAL, POSITIONAL_END, PASSED_CLASSES = range(3)
    """The last is followed by the class that each parameter has last let pass, and the result."""


class Trampoline:
    """`finish` gets each result but those of a `plain` class and tuples of such.

    It hands on every call while the one item of `diverting` is true.
    """

    def __init__(
        self,
        name: str,
        outdated: Callable[..., Any],
        plain: Set[type],
        finish: Callable[[Any], Any],
        diverting: list[bool],
    ) -> None:
        self._numbers = np.zeros(_Number.PASSED_CLASSES + MAX_PARAMETERS + 1, np.int64)
        self._state: list[object] = [None, None, None, ()]
        self._state += outdated, finish, plain, self._numbers, diverting
        code = _code()
        definition = abi.define_builtin(name, code.address, takes_keywords=True)
        self.builtin = abi.new_builtin(definition, (self._state, *code.table[1:]))

    def open(self, otherwise: Callable[..., Any], definition: Assumptions) -> None:
        """Start again, with no target. Call it before the first call."""
        self._state[: _State.OUTDATED] = None, otherwise, assumptions.table_of(definition), ()
        self._numbers.fill(0)

    def aim(
        self,
        target: CallSlot,
        leading: Sequence[object],
        parameters: Sequence[Expected],
        by_position: int,
    ) -> None:
        """The target will get `leading`, then each parameter."""
        if len(leading) + len(parameters) <= MAX_PARAMETERS:
            fixed = [(None, value, None, True) for value in leading]
            self._state[_State.PARAMETERS] = (*fixed, *parameters)
            self._numbers[: _Number.PASSED_CLASSES] = len(fixed), len(fixed) + by_position
            self._state[_State.TARGET] = target


@functools.cache
def _code() -> Linked:
    signature = ir.FunctionType(POINTER, [POINTER, POINTER, llvm_type(I64), POINTER])
    function, unit = ir.Function(ir.Module(), signature, "trampoline"), LlvmModule()
    function.attributes.add("nounwind")
    unit.position_of(_State)  # the place of each trampoline's own list
    _Emitter(Runtime(function, unit)).emit()
    return unit.load(function, {})


class _Emitter:
    def __init__(self, rt: Runtime) -> None:
        self._rt, self._code = rt, (code := rt.code)
        _, arguments, count, keywords = code.function.args
        self._arguments, self._count = Pointer(code, arguments, I64), Reg(code, count, I64)
        self._keywords = Pointer(code, keywords)
        self._numbers = pointer_at(self._state(_State.NUMBERS), abi.NdArray.DATA, I64)
        self._bound = code.stack(I64, MAX_PARAMETERS)
        self._refusal = code.function.append_basic_block()

    def emit(self) -> None:
        rt, code = self._rt, self._code
        holds = assumptions.hold(rt, table := rt.retain(self._state(_State.ASSUMPTIONS)))
        rt.release(table)
        with code.when(holds < 0, likely=False):
            rt.give(code.null())
        with code.when(holds.eq(0), likely=False):
            self._pass_on(_State.OUTDATED)
        self._parameters = self._state(_State.PARAMETERS)
        total = length_of(self._parameters)
        self._refuse_if(same(self._state(_State.TARGET), rt.object(None)))
        self._refuse_if(same(list_item(self._state(_State.DIVERTING), 0), rt.object(True)))
        self._bind(total)
        with code.range(0, total) as i:
            passing = self._field(i, _PASSING)
            with code.when(~same(passing, rt.object(None))):
                value = (self._bound + i).load_pointer()
                with code.when(~self._passes(value, passing, i), likely=False):
                    self._refuse_if(~same(self._field(i, _TAKES_TUPLES), rt.object(True)))
                    self._refuse_if(~self._is_plain_tuple(value))
        target = pointer_at(self._state(_State.TARGET), object.__basicsize__)
        result = rt.vectorcall(rt.retain(target), self._bound, total)  # it may be replaced
        rt.release(target)
        with code.when(is_null(result), likely=False):
            self._tidy_error()
            rt.give(result)
        self._return(result)

        code.builder.position_at_end(self._refusal)
        self._pass_on(_State.OTHERWISE)

    def _pass_on(self, item: _State) -> None:
        rt, callee = self._rt, self._rt.retain(self._state(item))  # it may be replaced
        result = rt.call(
            "PyObject_Vectorcall", callee, self._arguments, self._count, self._keywords
        )
        rt.release(callee)
        rt.give(result)

    def _bind(self, total: Reg) -> None:
        code, first = self._code, self._number(_Number.FIRST_POSITIONAL).load()
        end = first + self._count
        self._refuse_if(end > self._number(_Number.POSITIONAL_END).load())
        with code.range(0, total) as i:
            (self._bound + i).store_pointer(self._field(i, _DEFAULT))
            with code.when((first <= i) & (end > i)):
                (self._bound + i).store_pointer((self._arguments + (i - first)).load_pointer())
        with code.when(~is_null(self._keywords)), code.range(0, length_of(self._keywords)) as k:
            place = Local(code.index(-1))
            with code.range(end, total) as i:
                is_meant = same(self._field(i, _KEYWORD), tuple_item(self._keywords, k))
                place.set(is_meant.select(i, place.get()))
            self._refuse_if(place.get() < 0)
            value = (self._arguments + (self._count + k)).load_pointer()
            (self._bound + place.get()).store_pointer(value)

    def _return(self, result: Pointer) -> None:
        rt, code, plain = self._rt, self._code, self._state(_State.PLAIN)
        with code.when(self._is_plain_tuple(result)):
            rt.give(result)
        with code.when(self._passes(result, plain, MAX_PARAMETERS)):
            rt.give(result)
        finished = rt.call("PyObject_CallOneArg", self._state(_State.FINISH), result)
        rt.release(result)
        rt.give(finished)

    def _is_plain_tuple(self, value: Pointer) -> Reg:
        code, plain = self._code, self._state(_State.PLAIN)
        is_plain = Local(self._rt.has_class(value, tuple))
        with code.when(is_plain.get()), code.range(0, length_of(value)) as i:
            is_plain.set(is_plain.get() & self._passes(tuple_item(value, i), plain, MAX_PARAMETERS))
        return is_plain.get()

    def _passes(self, value: Pointer, classes: Pointer, place: Index) -> Reg:
        """No object array does, nor a class with a metaclass, whose hash could run anything."""
        rt, code, cls = self._rt, self._code, pointer_at(value, abi.Object.TYPE)
        last = self._number(_Number.PASSED_CLASSES) + place
        with (
            code.when(~same(cls, last.load_pointer()), likely=False),
            code.when(rt.has_class(cls, type)),
            code.when(rt.number("PySet_Contains", classes, cls) > 0),
        ):
            last.store_pointer(cls)
        passes = Local(same(cls, last.load_pointer()))
        with code.when(rt.has_class(value, np.ndarray)):
            holds_objects = same(pointer_at(value, abi.NdArray.DTYPE), rt.object(np.dtype(object)))
            passes.set(passes.get() & ~holds_objects)
        return passes.get()

    def _tidy_error(self) -> None:
        rt, code = self._rt, self._code
        cls, error, traceback = (code.stack(I64, 1) for _ in range(3))
        rt.run("PyErr_Fetch", cls, error, traceback)
        rt.run("PyErr_NormalizeException", cls, error, traceback)
        with code.when(~is_null(traceback.load_pointer())):
            rt.number("PyException_SetTraceback", error.load_pointer(), traceback.load_pointer())
            rt.release(traceback.load_pointer())
            rt.release(rt.call("PyObject_CallOneArg", rt.object(tidy), error.load_pointer()))
            rt.run("PyErr_Clear")  # there may be no room on the stack even for that
            traceback.store_pointer(rt.call("PyException_GetTraceback", error.load_pointer()))
        rt.run("PyErr_Restore", *(part.load_pointer() for part in (cls, error, traceback)))

    def _refuse_if(self, condition: Reg) -> None:
        with self._code.when(condition, likely=False):
            self._code.builder.branch(self._refusal)

    def _state(self, item: _State) -> Pointer:
        return list_item(self._rt.object(_State), item)

    def _number(self, which: _Number) -> Pointer:
        return self._numbers + int(which)

    def _field(self, position: Index, field: int) -> Pointer:
        return tuple_item(tuple_item(self._parameters, position), field)
