"""The machine code that tries a `GuardTable` on the arguments of a call.

It only reads, and any failure means that Python should take a closer look. Each function here gives
1 or 0. `sizes` has a word for each named axis, after one whose bits say which have been set.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recursive.annotations.guards import Test
from recursive.core.backends.cpython.guards.table import MAX_NAMES, GuardWord
from recursive.core.backends.llvm import abi, ir
from recursive.core.backends.llvm.emit import (
    I32,
    I64,
    POINTER,
    U8,
    Local,
    Pointer,
    Reg,
    llvm_type,
    new_function,
)
from recursive.core.backends.llvm.linker import Linked
from recursive.core.backends.llvm.runtime import Builtin, class_of, length_of, tuple_item

_EQUAL = 2
"""CPython's `Py_EQ`."""
_BATCH = 8


def emit() -> list[Linked]:
    """A builtin, whose own constant is an address and its table, and `match(table, values)`."""
    return _Emitter().emit()


class _Emitter(Builtin):
    def __init__(self) -> None:
        super().__init__("fits", GuardWord, takes_keywords=False)

    def emit(self) -> list[Linked]:
        self.optimise_fully()
        self._define("array_fits", 3, self._array_fits).attributes.add("alwaysinline")
        self._define("one_of", 3, self._one_of).attributes.add("alwaysinline")
        self._define("items_fit", 4, self._items_fit).attributes.add("noinline")
        self._define("parts_fit", 3, self._parts_fit).attributes.add("noinline")
        match = self._define("match", 2, self._match, is_internal=False)
        table = self.call("PyLong_AsVoidPtr", tuple_item(self.object(GuardWord), 0))
        fits = self._ask("match", table, self.arguments)
        self.give(self.retain(fits.choose(self.object(True), self.object(False))))
        return self.module.load(self.function, match, patience=0)  # no one counts calls of `match`

    def _define(
        self, name: str, count: int, body: Callable[..., None], is_internal: bool = True
    ) -> ir.Function:
        """Calls may have declared it already."""
        function = self.module.globals.get(name)
        if not isinstance(function, ir.Function):
            function = new_function(self.module, name, llvm_type(I64), [POINTER] * count)
        function.linkage = "internal" if is_internal else ""
        function.attributes.add("nounwind")
        with self.writing(function):
            self.optimise_fully()
            body(*(Pointer(self, it, I64) for it in function.args))
            self.give(1)
        return function

    def _ask(self, name: str, *arguments: Pointer) -> Reg:
        return self.number(name, *arguments, dtype=I64).ne(0)

    def _require(self, condition: Reg) -> None:
        self.give_if(~condition, 0)

    def _require_one_of(self, choices: Pointer, value: Pointer, sizes: Pointer) -> None:
        self._require(self._ask("one_of", choices.load_pointer(I64), value, sizes))

    def _match(self, table: Pointer, values: Pointer) -> None:
        (sizes := self.stack(I64, 1 + MAX_NAMES)).store(self.index(0))
        with self.range(0, table.load()) as i:
            pair = table + (i * 2 + 1)
            self._require_one_of(pair + 1, (values + pair.load()).load_pointer(), sizes)

    def _one_of(self, first: Pointer, value: Pointer, sizes: Pointer) -> None:
        current = Local(first)
        with self.loop():
            self._require(~(guard := current.get()).is_null)
            cls, test = (guard + GuardWord.CLASS).load_pointer(), (guard + GuardWord.TEST).load()
            with self.when(cls.eq(class_of(value)) | cls.is_null, likely=True):
                with self.when(test.eq(Test.ARRAY)):
                    self.give_if(self._ask("array_fits", guard, value, sizes), 1, likely=True)
                self.give_if(test.eq(Test.CLASS), 1, likely=None)
                with self.when(test.eq(Test.LIST)):
                    items = value.pointer_at(abi.PyObject.ITEMS, I64)
                    self._give_if_uniform(guard + GuardWord.PARTS, value, items)
                with self.when(test > Test.ARRAY):
                    self.give_if(self._ask("parts_fit", guard, value, sizes), 1, likely=True)
            current.set((guard + GuardWord.NEXT).load_pointer(I64))

    def _array_fits(self, guard: Pointer, array: Pointer, sizes: Pointer) -> None:
        parts = guard + GuardWord.PARTS
        self._require(class_of(array.pointer_at(abi.NdArray.DTYPE)).eq(parts.load_pointer()))
        self.give_if((rank := (parts + 1).load()) < 0, 1, likely=None)
        self._require(array.number_at(abi.NdArray.RANK, I32).cast(I64).eq(rank))
        shape = array.pointer_at(abi.NdArray.SHAPE, I64)
        with self.range(2, (guard + GuardWord.LENGTH).load(), 3) as i:
            axis, stated, name = ((parts + i + field).load() for field in range(3))
            size = (axis < 0).choose(parts + i + 1, shape + axis).load()
            bit = self.index(1) << name
            with self.builder.if_else(name.eq(0).ir) as (fixed, named):
                with fixed:
                    self._require(size.eq(stated))
                with named:
                    with self.when((sizes.load() & bit).ne(0)):
                        self._require((sizes + name).load().eq(size))
                    (sizes + name).store(size)
                    sizes.store(sizes.load() | bit)

    def _parts_fit(self, guard: Pointer, value: Pointer, sizes: Pointer) -> None:
        parts, length = guard + GuardWord.PARTS, (guard + GuardWord.LENGTH).load()

        @contextmanager
        def case(test: Test) -> Iterator[None]:
            with self.when((guard + GuardWord.TEST).load().eq(test)):
                yield
                self.give(1)

        def items_fit(sequence: Pointer, items: Pointer) -> Reg:
            return self._ask("items_fit", parts, sequence, items, sizes)

        with case(Test.LIST):
            self._require(items_fit(value, value.pointer_at(abi.PyObject.ITEMS, I64)))
        with case(Test.TUPLE):
            self._require(items_fit(value, value.view(I64) + abi.PyObject.ITEMS // 8))
        with case(Test.FIELDS):
            self._require(length_of(value).eq(length))
            with self.range(0, length) as i:
                self._require_one_of(parts + i, tuple_item(value.view(U8), i), sizes)
        with case(Test.SAME):
            self._require(value.eq(parts.load_pointer()))
        with case(Test.EQUAL):
            operands = value, parts.load_pointer(), self.constant(_EQUAL, I32)
            self._require(self.number("PyObject_RichCompareBool", *operands) > 0)
        with case(Test.DICT):
            self._entries_fit(parts, value, sizes)
        with case(Test.KEYS):
            self._require((length_of(value) * 2).eq(length))
            with self.range(0, length, 2) as i:
                item = self.call("PyDict_GetItem", value, (parts + i).load_pointer())
                self._require(~item.is_null)
                self._require_one_of(parts + i + 1, item, sizes)
        with case(Test.ATTRIBUTES), self.range(0, length) as i:
            name = (parts + i).load_pointer()
            self.run("Py_DecRef", self._new("PyObject_GenericGetAttr", value, name))
        listed = self._new("PySequence_List", value)
        fits = items_fit(listed, listed.pointer_at(abi.PyObject.ITEMS, I64))
        self.run("Py_DecRef", listed)
        self._require(fits)

    def _new(self, function: str, *arguments: Pointer) -> Pointer:
        with self.when((result := self.call(function, *arguments)).is_null, likely=False):
            self.run("PyErr_Clear")
            self.give(0)
        return result

    def _entries_fit(self, parts: Pointer, mapping: Pointer, sizes: Pointer) -> None:
        position, key, item = (self.stack(I64, 1) for _ in range(3))
        position.store(self.index(0))
        with self.loop() as leave_if:
            leave_if(self.number("PyDict_Next", mapping, position, key, item).eq(0))
            self._require_one_of(parts, key.load_pointer(), sizes)
            self._require_one_of(parts + 1, item.load_pointer(), sizes)

    def _items_fit(
        self, choices: Pointer, sequence: Pointer, items: Pointer, sizes: Pointer
    ) -> None:
        self._give_if_uniform(choices, sequence, items)
        with self.range(0, length_of(sequence)) as i:
            self._require_one_of(choices, (items + i).load_pointer(), sizes)

    def _give_if_uniform(self, choices: Pointer, sequence: Pointer, items: Pointer) -> None:
        """The usual case, in which all the items have one class.

        It goes from the end, which is in the cache if the list has just been made or read. That
        leaves the start there for the plan.
        """
        first, left = choices.load_pointer(I64), Local(length_of(sequence))
        with self.when(~first.is_null), self.when((first + GuardWord.TEST).load().eq(Test.CLASS)):
            cls = (first + GuardWord.CLASS).load_pointer()
            for step in _BATCH, 1:
                with self.loop() as leave_if:
                    leave_if((start := left.get() - step) < 0)
                    for offset in reversed(range(step)):
                        leave_if(~class_of((items + start + offset).load_pointer()).eq(cls))
                    left.set(start)
            self.give_if(left.get().eq(0), 1, likely=True)
