"""The link of a plan cache that takes one kind of call past the compiler, running no Python.

It sends the call to the residual code or to the user's own function, as a trial has decided. All
such links run the same code.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recursive.core.backends.cpython import fields
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I32, I64, POINTER, Local, Pointer, Reg
from recursive.core.backends.llvm.linker import Linked
from recursive.core.backends.llvm.runtime import Builtin, class_of, length_of, tuple_item
from recursive.core.base.call_slot import CallSlot
from recursive.core.base.trials import ORIGINAL, WATCHED, Trial
from recursive.core.objects.kinds import SIZED, Kinds


class Bypass(NamedTuple):
    kinds: Kinds
    limits: np.ndarray[Any, Any]
    """What the `extent_of` each argument must be under. 0 is for one that has none."""
    counter: object
    """Its first slot has a `repeat`. Each call takes an item, or else goes on to `following`."""
    trial: Trial
    residual: CallSlot
    original: Callable[..., Any]
    """A Python function."""
    skipped: int
    """How many of the first arguments `original` does not take."""
    following: Callable[..., Any]

    def builtin(self) -> Callable[..., Any]:
        return _code().builtin("bypass", self, takes_keywords=False)


_CLASS, _DETAIL, _RANK = range(3)


def prepare() -> None:
    """Compile this module's code, which needs the compiler's lock."""
    _code(), compactor()


@functools.cache
def _code() -> Linked:
    return _BypassCode().emit()


@functools.cache
def compactor() -> Callable[..., None]:
    """A function that does `fields.compact` to each of its arguments."""
    rt = Builtin("compact", takes_keywords=False)
    with rt.range(0, rt.count) as i:
        fields.compact(rt, (rt.arguments + i).load_pointer())
    rt.give(rt.retain(rt.object(None)))
    return rt.load().builtin("compact", takes_keywords=False)


class _BypassCode(Builtin):
    def __init__(self) -> None:
        super().__init__("bypass", Bypass, takes_keywords=False)  # which stands for each link
        self._refusal = self.function.append_basic_block()

    def emit(self) -> Linked:
        kinds, choice = self._field("kinds"), _first_slot(self._field("trial"))
        limits = self._field("limits").pointer_at(abi.NdArray.DATA, I64)
        self._refuse_if(choice.eq(self.object(WATCHED)) | self.count.ne(length_of(kinds)))
        with self.range(0, self.count) as i:
            argument = (self.arguments + i).load_pointer()
            self._check_kind(argument, tuple_item(kinds, i))
            with self.when((limit := (limits + i).load()).ne(0)):
                self._refuse_if(self._extent(argument) >= limit)
        ticks = _first_slot(self._field("counter"))
        advance = class_of(ticks).pointer_at(abi.PyType.NEXT)
        self._refuse_if((tick := Pointer(self, self.call_at(advance, POINTER, ticks))).is_null)
        self.release(tick)
        skipped = self.number("PyLong_AsSsize_t", self._field("skipped"), dtype=I64)
        with self.when(skipped < self.count):  # a handle may have asked for its receiver's dict
            fields.compact(self, (self.arguments + skipped).load_pointer())
        with self.when(choice.eq(self.object(ORIGINAL))):
            original = self._field("original")
            code = original.pointer_at(class_of(original).number_at(abi.PyType.VECTORCALL))
            given = original, self.arguments + skipped, self.count - skipped, self.null()
            self.give(Pointer(self, self.call_at(code, POINTER, *given)))
        self.give(self.pass_on_retained(_first_slot(self._field("residual"))))

        self.builder.position_at_end(self._refusal)
        self.give(self.pass_on(self._field("following")))
        return self.load()

    def _check_kind(self, argument: Pointer, kind: Pointer) -> None:
        with self.when(~class_of(argument).eq(kind), likely=False):
            self._refuse_if(~self.has_class(kind, tuple))
            self._refuse_if(~class_of(argument).eq(tuple_item(kind, _CLASS)))
            detail = Local(argument)
            with self.when(self.has_class(argument, np.ndarray)):
                rank = self.number("PyLong_AsSsize_t", tuple_item(kind, _RANK), dtype=I64)
                self._refuse_if(_rank(argument).ne(rank))
                detail.set(argument.pointer_at(abi.NdArray.DTYPE))
            compared = detail.get(), tuple_item(kind, _DETAIL)
            equality = self.constant(abi.COMPARE_EQUAL, I32)
            is_equal = self.number("PyObject_RichCompareBool", *compared, equality)
            self.give_if(is_equal < 0, self.null())
            self._refuse_if(is_equal.eq(0))

    def _extent(self, argument: Pointer) -> Reg:
        extent = Local(self.index(1))
        with (
            self.when(self.has_class(argument, np.ndarray)),
            self.range(0, _rank(argument)) as axis,
        ):
            extent.set(extent.get() * (argument.pointer_at(abi.NdArray.SHAPE, I64) + axis).load())
        is_sized = functools.reduce(operator.or_, (self.has_class(argument, it) for it in SIZED))
        with self.when(is_sized):
            extent.set(length_of(argument))
        with self.when(self.has_class(argument, int)):
            overflow = self.stack(I32, 1)
            extent.set(self.number("PyLong_AsLongLongAndOverflow", argument, overflow, dtype=I64))
        return extent.get()

    def _refuse_if(self, condition: Reg) -> None:
        with self.when(condition, likely=False):
            self.builder.branch(self._refusal)

    def _field(self, name: str) -> Pointer:
        return tuple_item(self.object(Bypass), Bypass._fields.index(name))


def _first_slot(owner: Pointer) -> Pointer:
    return owner.pointer_at(object.__basicsize__)


def _rank(array: Pointer) -> Reg:
    return array.number_at(abi.NdArray.RANK, I32).cast(I64)
