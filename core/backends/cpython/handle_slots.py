"""Read, assign and call through a handle without running Python, where it has a valid `Shortcut`.

Each function here takes the place of one that CPython calls through a field, and hands every
case that it cannot settle to the function that was there. For an assignment the field is in
`__setattr__`, not in the class: `object.__setattr__` refuses a class that has machine code there.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import numpy as np

from recursive.core.backends.cpython import fields
from recursive.core.backends.cpython.assumptions import are_unchanged
from recursive.core.backends.cpython.packed_weights import base_of
from recursive.core.backends.cpython.shortcuts import ENTRY, Access, Shortcut
from recursive.core.backends.llvm import abi, ir
from recursive.core.backends.llvm.abi import NdArray, PyObject, PyType
from recursive.core.backends.llvm.emit import (
    I32,
    I64,
    POINTER,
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
    keep,
    length_of,
    tuple_item,
)
from recursive.core.objects.directives import ScriptedObject
from recursive.core.support.sealed import Seal

_MAX_ARGUMENTS, _CACHED = 16, 256
_FEWEST_WORDS, _FEWEST_TO_ASSIGN = 2, 4
"""That any `Shortcut` watches, and that one for an assignment does."""


def emit(access: Access) -> list[Linked]:
    """A builtin that puts our function in the field at a given address, and that function."""
    return {Access.READ: _read, Access.WRITE: _write, Access.CALL: _call}[access]()


class _Slot(Runtime):
    """A function with CPython's own parameters. The builtin that installs it lends it its table."""

    def __init__(self, *parameters: ir.Type) -> None:
        self._installer = Builtin("install")
        module = self._installer.module
        super().__init__(new_function(module, "slot", POINTER, parameters, is_internal=False))
        self.count_call()
        self.optimise_fully()
        self.params: list[Any] = [
            Pointer(self, it) if it.type == POINTER else Reg(self, it, I64)
            for it in self.function.args
        ]
        self._table, self._former = (_variable(module, name) for name in ("table", "former"))
        self.table = self.address_of(self._table).load_pointer()

    def finish(self) -> list[Linked]:
        """Leave what remains to the former function, which is the same in every field."""
        former = self.address_of(self._former).load_pointer()
        self.builder.ret(self.call_at(former, POINTER, *self.params))

        rt, ours = self._installer, self.function
        field = rt.call("PyLong_AsVoidPtr", rt.arguments.load_pointer())
        with rt.when((table := rt.address_of(self._table)).load_pointer().is_null):
            table.store_pointer(rt.retain(rt.table))  # for good, and with it the code
            rt.address_of(self._former).store_pointer(field.load_pointer())
        with rt.when(field.load_pointer().eq(rt.address_of(self._former).load_pointer())):
            field.store_pointer(rt.address_of(ours))
        rt.give(rt.retain(rt.object(None)))
        return rt.module.load(rt.function, ours)


def _variable(module: ir.Module, name: str, kind: ir.Type = POINTER) -> ir.Variable:
    variable = ir.Variable(module, name, kind)
    variable.initial = kind(None)
    return variable


def _read() -> list[Linked]:
    handle, name = (rt := _Slot(POINTER, POINTER)).params
    target = _of_handle(handle, "__target__")
    with _valid(rt, _shortcut_for(rt, _of_handle(handle, "__reads__"), name)) as shortcut:
        method, getter = _field(shortcut, "method"), _field(shortcut, "getter")
        with rt.when(~method.is_null), rt.when(_is_unshadowed(rt, target, shortcut), likely=True):
            rt.give(rt.retain(method))
        with rt.when(~getter.is_null):
            result = rt.vectorcall(rt.retain(getter), rt.null(), 0)
            rt.release(getter)
            rt.give(result)
        with rt.when(method.is_null):
            value = _load(rt, target, shortcut)
            rt.give_if(_passes(rt, value, shortcut), value, likely=True)
            found = _handle_on(rt, value, shortcut)
            rt.release(value)
            rt.give_if(~found.is_null, found, likely=True)
    return rt.finish()


def _write() -> list[Linked]:
    """The vectorcall of `__setattr__`."""
    _, arguments, count, keywords = (rt := _Slot(POINTER, POINTER, llvm_type(I64), POINTER)).params
    with rt.when((count & abi.ARGUMENT_COUNT).eq(3) & keywords.is_null, likely=True):
        handle, name, value = ((arguments.view(I64) + i).load_pointer() for i in range(3))
        with rt.when(_is_handle(rt, handle) & rt.has_class(name, str), likely=True):
            _assign(rt, handle, name, value)
    return rt.finish()


def _is_handle(rt: Runtime, value: Pointer) -> Reg:
    """The last base of a handle, before `object`, is `ScriptedObject`."""
    bases = class_of(value).pointer_at(PyType.MRO)
    position = (length_of(bases) > 1).select(length_of(bases) - 2, rt.index(0))
    return tuple_item(bases, position).eq(rt.object(ScriptedObject))


def _assign(rt: Runtime, handle: Pointer, name: Pointer, value: Pointer) -> None:
    target, none = _of_handle(handle, "__target__"), rt.object(None)
    found = _shortcut_for(rt, _of_handle(handle, "__writes__"), name)
    with (
        _valid(rt, found, _FEWEST_TO_ASSIGN) as shortcut,
        rt.when(_passes(rt, value, shortcut), likely=True),
    ):
        with fields.remembered(rt, target, *_site(shortcut)) as place:
            is_alike = class_of(place.load_pointer()).eq(class_of(value))
            with rt.when(is_alike & fields.is_leaf(value), likely=True):  # so neither holds modules
                keep(rt, place, rt.retain(value))
                rt.give(rt.retain(none))
        is_replaceable = _passes(rt, former := _load(rt, target, shortcut), shortcut)
        with rt.when(is_replaceable, likely=True):
            status = fields.store(rt, target, value, *_site(shortcut))
            rt.release(former)  # only now, as its death may run anything
            rt.give_if(status < 0, rt.null())
            rt.give(rt.retain(none))
        rt.release(former)


def _call() -> list[Linked]:
    handle, arguments, keywords = (rt := _Slot(POINTER, POINTER, POINTER)).params
    target, count = _of_handle(handle, "__target__"), length_of(arguments)
    room, reads = rt.stack(I64, _MAX_ARGUMENTS), _of_handle(handle, "__reads__")
    with (
        _valid(rt, _shortcut_for(rt, reads, rt.object(ENTRY))) as shortcut,
        rt.when(_is_unshadowed(rt, target, shortcut), likely=True),
    ):
        method = rt.retain(_field(shortcut, "method"))
        is_usual = rt.has_class(method, MethodType) & keywords.is_null & (count < _MAX_ARGUMENTS)
        with rt.when(is_usual, likely=True):  # what the bound method would do, less two calls
            room.store_pointer(method.pointer_at(abi.PyMethod.SELF))
            with rt.range(0, count) as i:
                (room + (i + 1)).store_pointer(tuple_item(arguments, i))
            result = rt.fastcall(method.pointer_at(abi.PyMethod.FUNCTION), room, count + 1)
            rt.release(method)
            rt.give(result)
        result = rt.call("PyObject_Call", method, arguments, keywords)
        rt.release(method)
        rt.give(result)
    return rt.finish()


def _of_handle(handle: Pointer, name: str) -> Pointer:
    return handle.pointer_at(abi.offset_of(ScriptedObject, name))


def _field(shortcut: Pointer, name: str) -> Pointer:
    return shortcut.pointer_at(abi.offset_of(Shortcut, name))


def _site(shortcut: Pointer) -> tuple[Pointer, Pointer]:
    return _field(shortcut, "name"), _field(shortcut, "memory")


def _shortcut_for(rt: Runtime, shortcuts: Pointer, name: Pointer) -> Pointer:
    """Null if there is none. A handle that is still being made has no dict.

    Recent answers are cached. No two states of any dicts have the same version, so one that is
    found under the present version is still held by this dict.
    """
    found, words = Local(rt.null()), ir.array(llvm_type(I64), 4 * _CACHED)
    cache = rt.address_of(_variable(rt.module, "cache", words)).view(I64)
    with rt.when(~shortcuts.is_null, likely=True):
        entry = cache + 4 * (((shortcuts.address ^ name.address) >> 4) & (_CACHED - 1))
        version = shortcuts.number_at(abi.PyDict.VERSION)
        is_cached = entry.load().eq(version) & (entry + 1).load_pointer().eq(name)
        found.set((entry + 2).load_pointer())
        with rt.when(~is_cached, likely=False):
            found.set(shortcut := fields.look_up(rt, shortcuts, name))
            with rt.when(~shortcut.is_null), rt.when(_field(shortcut, "key").eq(name)):
                entry.store(version)
                (entry + 1).store_pointer(name)
                (entry + 2).store_pointer(shortcut)
    return found.get()


@contextmanager
def _valid(rt: Runtime, shortcut: Pointer, at_least: int = _FEWEST_WORDS) -> Iterator[Pointer]:
    with rt.when(~shortcut.is_null, likely=True):
        words = _field(shortcut, "words")
        pairs, count = (words + PyObject.BYTES).view(I64), length_of(words) >> 4
        with rt.when(are_unchanged(rt, pairs, count, at_least), likely=True):
            yield shortcut


def _is_unshadowed(rt: Runtime, target: Pointer, shortcut: Pointer) -> Reg:
    return fields.own_attribute(rt, target, _field(shortcut, "name")).eq(_field(shortcut, "held"))


def _load(rt: Runtime, target: Pointer, shortcut: Pointer) -> Pointer:
    """A new reference. The class has no code that this could run."""
    return fields.fetch(rt, target, *_site(shortcut))


def _passes(rt: Runtime, value: Pointer, shortcut: Pointer) -> Reg:
    kind, kinds = Local(class_of(value)), _field(shortcut, "kinds")
    with rt.when(rt.has_class(value, np.ndarray)):
        kind.set(class_of(value.pointer_at(NdArray.DTYPE)))
        with (
            rt.when(~value.pointer_at(NdArray.BASE).is_null),
            rt.when(rt.has_class(base_of(rt, value), Seal), likely=False),
        ):
            kind.set(rt.object(Seal))
    passes = Local(_field(shortcut, "latest_kind").eq(kind.get()))
    with rt.when(~passes.get(), likely=False), rt.range(0, length_of(kinds)) as i:
        passes.set(passes.get() | tuple_item(kinds, i).eq(kind.get()))
    is_container = (class_of(value).number_at(PyType.FLAGS) & abi.IS_CONTAINER).ne(0)
    with rt.when(passes.get() & is_container, likely=False):
        passes.set(_is_flat(rt, value))
    return passes.get()


def _is_flat(rt: Runtime, container: Pointer) -> Reg:
    """Whether it holds only instances of builtin classes that can hold nothing themselves."""
    visitor = new_function(
        rt.module, rt.module.get_unique_name("visit"), llvm_type(I32), [POINTER] * 2
    )
    with rt.writing(visitor):
        flags = class_of(Pointer(rt, visitor.args[0])).number_at(PyType.FLAGS)
        rt.give((flags & (abi.IS_HEAP_TYPE | abi.HAS_COLLECTOR)).ne(0).cast(I32))
    traverse = class_of(container).pointer_at(PyType.TRAVERSE)
    stopped = rt.call_at(traverse, llvm_type(I32), container, rt.address_of(visitor), rt.null())
    return Reg(rt, stopped, I32).eq(0)


def _handle_on(rt: Runtime, value: Pointer, shortcut: Pointer) -> Pointer:
    """A new reference to the shortcut's handle, if that is alive and on this value, or null."""
    found, reference = Local(rt.null()), _field(shortcut, "handle")
    with rt.when(~reference.is_null):
        handle = reference.pointer_at(PyObject.REFERENT)
        is_alive = ~handle.eq(rt.object(None)) & (handle.number_at(PyObject.REFERENCES) > 0)
        with rt.when(is_alive), rt.when(_of_handle(handle, "__target__").eq(value)):
            found.set(rt.retain(handle))
    return found.get()
