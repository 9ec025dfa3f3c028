"""The code of a `Trampoline`: the usual call from Python, bound and checked in machine code.

A trampoline takes the calls whose arguments all have classes that need no closer look. It hands
every other call, as it came, to a function that can deal with anything, and to another if the code
or the defaults of its function have been replaced. All trampolines run the same code, but for those
of functions with `*args` or `**kwargs`, which share a longer one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from recursive.core.backends.cpython import assumptions
from recursive.core.backends.cpython.calling import end_of_stack
from recursive.core.backends.cpython.entry_points.trampoline_state import (
    MAX_PARAMETERS,
    Number,
    StateItem,
)
from recursive.core.backends.llvm import abi, ir
from recursive.core.backends.llvm.emit import (
    BOOL,
    I32,
    I64,
    POINTER,
    U64,
    Index,
    Local,
    Pointer,
    Reg,
    llvm_type,
    new_function,
)
from recursive.core.backends.llvm.linker import Linked
from recursive.core.backends.llvm.runtime import (
    Builtin,
    Runtime,
    class_of,
    helper,
    keep,
    length_of,
    list_item,
    take_error,
    tuple_item,
)
from recursive.core.backends.llvm.values import flag
from recursive.core.base.tracebacks import StackOverflowError
from recursive.core.objects.stored import Marshaller

_KEYWORD, _DEFAULT, _PASSING, _TAKES_TUPLES = range(4)
"""The items of an `Expected`."""
_SHALLOW = 16
"""Up to so many calls inside each other, no one looks at the stack."""
_SPARE_STACK = 64 * 1024
_OVERFLOW = (
    "a scripted function calls itself too deeply for this thread's stack\n"
    "hint: have the function call its plain self, as after `fast = script(function)`"
)


def emit(packs: bool) -> list[Linked]:
    """The way in for a builtin, and that for a `partial` of one."""
    return (_PackingCode() if packs else _TrampolineCode()).emit()


def _import_base_tier() -> None:
    """A process that finds no trampoline on the disk is about to compile its first function."""
    import recursive.core.base.entry_checks  # noqa: F401


class _TrampolineCode(Builtin):
    def __init__(self) -> None:
        super().__init__("trampoline", StateItem)  # which stands for each trampoline's own list
        self._numbers = self._state(StateItem.NUMBERS).pointer_at(abi.NdArray.DATA, I64)
        self._bound = self.stack(I64, MAX_PARAMETERS)
        self._nesting = self.scratch(1).pointer_at(abi.NdArray.DATA, I64)
        self._refusal = self.function.append_basic_block()

    def emit(self) -> list[Linked]:
        self.optimise_fully()
        with self.when(self._nesting.load() >= _SHALLOW, likely=False):
            self.give_if(_overflows(self), self.null())
        holds = assumptions.hold(self, self._state(StateItem.ASSUMPTIONS), len(abi.PyFunction))
        self.give_if(holds < 0, self.null())
        with self.when(holds.eq(0), likely=False):
            self.give(self.pass_on_retained(self._state(StateItem.OUTDATED)))
        self._parameters = self._state(StateItem.PARAMETERS)
        total = length_of(self._parameters)
        self._refuse_if(self._state(StateItem.TARGET).eq(self.object(None)))
        with self.when(~(marshaller := self._state(StateItem.MARSHALLER)).eq(self.object(None))):
            intercepts = marshaller.pointer_at(abi.offset_of(Marshaller, "intercepts"))
            self._refuse_if(intercepts.eq(self.object(True)))
        bound = self._bind(total)
        with self.range(0, total) as i:
            passing = self._field(i, _PASSING)
            with self.when(~passing.eq(self.object(None))):
                value = (bound + i).load_pointer()
                with self.when(~_passes(self, value, passing, self._last_passed(i)), likely=False):
                    self._refuse_if(~self._field(i, _TAKES_TUPLES).eq(self.object(True)))
                    self._refuse_if(~self._is_plain_tuple(value))
        self._try_guards(bound)
        target = self._state(StateItem.TARGET).pointer_at(object.__basicsize__)
        with self._nested():
            result = self._call(self.retain(target), bound, total)  # it may be replaced
        self.release(target)
        with self.when(result.is_null, likely=False):
            _finish_error(self, self._state(StateItem.FAIL))
            self.give(result)
        self._return(result)

        self.builder.position_at_end(self._refusal)
        with self._nested():
            result = self.pass_on_retained(self._state(StateItem.OTHERWISE))
        self.give(result)
        return self.module.load(self.function, self._from_partial(), meanwhile=_import_base_tier)

    def _call(self, target: Pointer, bound: Pointer, total: Reg) -> Pointer:
        return self.fastcall(target, bound, total)

    def _try_guards(self, bound: Pointer) -> None:
        """Those of the annotations that ask for more than a class."""
        matcher = (self._numbers + Number.MATCHER).load_pointer()
        with self.when(~matcher.is_null):
            table = (self._numbers + Number.GUARDS).load_pointer()
            values = bound + (self._numbers + Number.FIRST_POSITIONAL).load()
            fits = self.call_at(matcher, llvm_type(I64), table, values)
            self._refuse_if(Reg(self, fits, I64).eq(0))

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._nesting.store(self._nesting.load() + 1)
        yield
        self._nesting.store(self._nesting.load() - 1)

    def _from_partial(self) -> ir.Function:
        """What CPython calls in place of the `partial`'s own code."""
        trampoline, types = self.function, [POINTER, POINTER, llvm_type(I64), POINTER]
        trampoline.attributes.add("noinline")
        function = new_function(self.module, "partial", POINTER, types, is_internal=False)
        with self.writing(function):
            partial, arguments, _, keywords = (Pointer(self, it, I64) for it in function.args)
            builtin, held = map(partial.pointer_at, (abi.Partial.FUNCTION, abi.Partial.ARGUMENTS))
            flagged, table = (
                Reg(self, function.args[2], I64),
                builtin.pointer_at(abi.PyBuiltin.SELF),
            )
            count = flagged & abi.ARGUMENT_COUNT
            with self.when(length_of(held).eq(0)):
                self.give(self.call(trampoline.name, table, arguments, count, keywords))
            with self.when(flagged < 0, likely=True):  # the word before the arguments is lent
                lent = (first := arguments + -1).load_pointer()
                first.store_pointer(tuple_item(held, 0))
                result = self.call(trampoline.name, table, first, count + 1, keywords)
                first.store_pointer(lent)
                self.give(result)
            with self.when(keywords.is_null & (count < MAX_PARAMETERS), likely=True):  # `f(*args)`
                (room := self.stack(I64, MAX_PARAMETERS)).store_pointer(tuple_item(held, 0))
                with self.range(0, count) as i:
                    (room + (i + 1)).store_pointer((arguments + i).load_pointer())
                self.give(self.call(trampoline.name, table, room, count + 1, keywords))
            method = self.call("PyMethod_New", builtin, tuple_item(held, 0))
            self.give_if(method.is_null, method)
            result = self.vectorcall(method, arguments, count, keywords)
            self.run("Py_DecRef", method)
            self.give(result)
        return function

    def _bind(self, total: Reg) -> Pointer:
        """The value of each parameter."""
        first = (self._numbers + Number.FIRST_POSITIONAL).load()
        end = first + self.count
        self._refuse_if(end > (self._numbers + Number.POSITIONAL_END).load())
        is_complete = self.count.eq(total) & self.keywords.is_null
        with self.when(~is_complete):
            self._fill(first, end, total)
        return is_complete.choose(self.arguments, self._bound)

    def _fill(self, first: Reg, end: Reg, total: Reg) -> None:
        with self.range(0, total) as i:
            (self._bound + i).store_pointer(self._field(i, _DEFAULT))
            with self.when((first <= i) & (end > i)):
                (self._bound + i).store_pointer((self.arguments + (i - first)).load_pointer())
        with self.when(~self.keywords.is_null), self.range(0, length_of(self.keywords)) as k:
            place = Local(self.index(-1))
            with self.range(0, total) as i:
                is_meant = self._field(i, _KEYWORD).eq(tuple_item(self.keywords, k))
                place.set(is_meant.select(i, place.get()))
            self._bind_keyword(k, place.get(), end)

    def _bind_keyword(self, k: Index, place: Reg, end: Reg) -> None:
        """`place` is its parameter's, or -1. Those before `end` have a value already."""
        self._refuse_if(place < end)
        (self._bound + place).store_pointer(self._keyword_value(k))

    def _keyword_value(self, k: Index) -> Pointer:
        return (self.arguments + (self.count + k)).load_pointer()

    def _return(self, result: Pointer) -> None:
        self.give_if(result.eq(self.object(None)), result, likely=None)
        self.give_if(self._is_plain_tuple(result), result, likely=None)
        self.give_if(_passes(self, result, *self._plain_classes()), result, likely=None)
        finished = self.call("PyObject_CallOneArg", self._state(StateItem.FINISH), result)
        self.release(result)
        self.give(finished)

    def _is_plain_tuple(self, value: Pointer) -> Reg:
        is_plain = Local(self.has_class(value, tuple))
        with self.when(is_plain.get()):
            is_plain.set(_are_plain(self, value, *self._plain_classes()))
        return is_plain.get()

    def _plain_classes(self) -> tuple[Pointer, Pointer]:
        return self._state(StateItem.PLAIN), self._last_passed(MAX_PARAMETERS)

    def _last_passed(self, place: Index) -> Pointer:
        return self._numbers + Number.PASSED_CLASSES + place

    def _refuse_if(self, condition: Reg) -> None:
        with self.when(condition, likely=False):
            self.builder.branch(self._refusal)

    def _state(self, item: StateItem) -> Pointer:
        return list_item(self.object(StateItem), item)

    def _field(self, position: Index, field: int) -> Pointer:
        return tuple_item(tuple_item(self._parameters, position), field)


class _PackingCode(_TrampolineCode):
    """Also packs surplus arguments, if they are plain, once it is sure to take the call."""

    def _bind(self, total: Reg) -> Pointer:
        first, limit, self._rest, self._named = (
            (self._numbers + it).load()
            for it in (Number.FIRST_POSITIONAL, Number.POSITIONAL_END, Number.REST, Number.NAMED)
        )
        has_surplus = first + self.count > limit
        self._refuse_if(has_surplus & (self._rest < 0))
        self._taken = has_surplus.select(limit - first, self.count)
        with self.range(self._taken, self.count) as i:
            self._refuse_unless_plain((self.arguments + i).load_pointer())
        self._unknown, self._unknown_count = self.stack(I64, MAX_PARAMETERS), Local(self.index(0))
        self._fill(first, first + self._taken, total)
        return self._bound

    def _bind_keyword(self, k: Index, place: Reg, end: Reg) -> None:
        with self.when(place >= 0):
            super()._bind_keyword(k, place, end)
        with self.when(place < 0):
            count = self._unknown_count.get()
            self._refuse_if((self._named < 0) | (count >= MAX_PARAMETERS))
            state = tuple_item(self.keywords, k).number_at(abi.PyObject.STRING_STATE, I32)
            self._refuse_if((state & abi.INTERNED).eq(0))  # so it may equal a parameter's name
            self._refuse_unless_plain(self._keyword_value(k))
            (self._unknown + count).store(self.index(k))
            self._unknown_count.set(count + 1)

    def _refuse_unless_plain(self, value: Pointer) -> None:
        self._refuse_if(~_passes(self, value, *self._plain_classes()))

    def _call(self, target: Pointer, bound: Pointer, total: Reg) -> Pointer:
        rest, named, result = (Local(self.null()) for _ in range(3))
        has_memory = Local(flag(self, True))
        with self.when(self._rest >= 0):
            rest.set(self._pack_rest())
            (bound + self._rest).store_pointer(rest.get())
            has_memory.set(~rest.get().is_null)
        with self.when(has_memory.get() & (self._named >= 0)):
            named.set(self._pack_named())
            (bound + self._named).store_pointer(named.get())
            has_memory.set(~named.get().is_null)
        with self.when(has_memory.get(), likely=True):
            result.set(super()._call(target, bound, total))
        self.release(rest.get())
        self.release(named.get())
        return result.get()

    def _pack_rest(self) -> Pointer:
        rest = self.call("PyTuple_New", count := self.count - self._taken)
        with self.when(~rest.is_null, likely=True), self.range(0, count) as i:
            value = (self.arguments + (self._taken + i)).load_pointer()
            ((rest + abi.PyObject.ITEMS).view(I64) + i).store_pointer(self.retain(value))
        return rest

    def _pack_named(self) -> Pointer:
        named = Local(self.call("PyDict_New"))
        with self.range(0, self._unknown_count.get()) as i, self.when(~named.get().is_null):
            k = (self._unknown + i).load()
            item = tuple_item(self.keywords, k), self._keyword_value(k)
            with self.when(self.number("PyDict_SetItem", named.get(), *item) < 0, likely=False):
                self.release(named.get())
                named.set(self.null())
        return named.get()


@helper(BOOL)
def _are_plain(rt: Runtime, items: Pointer, classes: Pointer, last: Pointer) -> Reg:
    with rt.range(0, length_of(items)) as i:
        rt.give_if(~_passes(rt, tuple_item(items, i), classes, last), False)
    return flag(rt, True)


def _passes(rt: Runtime, value: Pointer, classes: Pointer, last: Pointer) -> Reg:
    """No object array does, nor a class with a metaclass, whose hash could run anything."""
    cls = class_of(value)
    with (
        rt.when(~cls.eq(last.load_pointer()), likely=False),
        rt.when(rt.has_class(cls, type)),
        rt.when(rt.number("PySet_Contains", classes, cls) > 0),
    ):
        last.store_pointer(cls)
    passes = Local(cls.eq(last.load_pointer()))
    with rt.when(rt.has_class(value, np.ndarray)):
        holds_objects = value.pointer_at(abi.NdArray.DTYPE).eq(rt.object(np.dtype(object)))
        passes.set(passes.get() & ~holds_objects)
    return passes.get()


@helper(BOOL)
def _overflows(rt: Runtime) -> Reg:
    """Raise if the C stack is nearly full. Python's own calls use none, so its limit is no help."""
    rt.mark_cold()
    room = rt.stack(I64, 1).address - end_of_stack(rt).address
    with rt.when(is_full := room.view(U64) < _SPARE_STACK):
        rt.run("PyErr_SetObject", rt.object(StackOverflowError), rt.object(_OVERFLOW))
    return is_full


@helper(None)
def _finish_error(rt: Runtime, fail: Pointer) -> None:
    """`fail` gets the error, and gives None or another to raise in its place."""
    rt.mark_cold()
    take_error(rt, slot := rt.stack(I64, 1))
    other = rt.call("PyObject_CallOneArg", fail, slot.load_pointer())
    rt.run("PyErr_Clear")  # there may be no room on the stack even for that
    with rt.when(~other.is_null & ~other.eq(rt.object(None))):
        keep(rt, slot, rt.retain(other))
    rt.release(other)
    traceback = rt.call("PyException_GetTraceback", error := slot.load_pointer())
    rt.run("PyErr_Restore", rt.retain(class_of(error)), error, traceback)
