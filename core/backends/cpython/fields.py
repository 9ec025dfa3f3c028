"""Read and write the attributes of objects.

Each place in the code remembers a class that leaves the name to its instances, and where in their
dicts the name was. Both are checked at each use, and any other case is left to CPython.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.abi import PyDict, PyDictKeys, PyType
from recursive.core.backends.llvm.emit import I32, I64, U8, U32, U64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, class_of, helper, keep
from recursive.core.backends.llvm.values import flag
from recursive.core.ops import python

_FILLED = 1 << 32
"""Marks a remembered version, so that an empty memory matches no class."""
_MAX_LOG_SIZE = 7
"""Of a hash table whose indices are single bytes."""
_EMPTY = -1


MEMORY_WORDS = 3
"""In which one place in the code remembers where its attribute was."""


class _DictParts(NamedTuple):
    """The keys and the values of a dict, or of an instance's inline attributes."""

    keys: Pointer
    values: Pointer
    """Null if they lie beside the keys."""

    @staticmethod
    def of(mapping: Pointer) -> _DictParts:
        return _DictParts(mapping.pointer_at(PyDict.KEYS), mapping.pointer_at(PyDict.VALUES))

    def place(self, entries: Pointer, position: Reg) -> Pointer:
        """The address of the value for the key at this position."""
        among_values = (self.values + abi.FIRST_VALUE).view(I64) + position
        return self.values.is_null.choose(entries + (2 * position + 1), among_values)


def surely_lacks(rt: Runtime, owner: Pointer, name: Pointer) -> Reg:
    """A quick test that the instance's own dict has no such key."""
    lacks = Local(flag(rt, False))
    with (
        rt.when(_has_managed_dict(owner), likely=True),
        _table_of(rt, owner) as table,
        _probe(rt, table, name) as value,
    ):
        lacks.set(value.is_null)
    return lacks.get()


def own_attribute(rt: Runtime, owner: Pointer, name: Pointer) -> Pointer:
    """A borrowed reference to what the instance's own dict holds, or null."""
    found = Local(rt.null())
    has_dict = class_of(owner).number_at(PyType.DICT).ne(0)
    with rt.when(has_dict & ~surely_lacks(rt, owner, name), likely=False):
        fields = rt.call("PyObject_GenericGetDict", owner, rt.null())
        with rt.when(~fields.is_null):
            found.set(rt.call("PyDict_GetItem", fields, name))
        rt.release(fields)
        rt.run("PyErr_Clear")
    return found.get()


def look_up(rt: Runtime, mapping: Pointer, name: Pointer) -> Pointer:
    """A borrowed reference to what a dict holds under a string, or null."""
    found, is_settled = Local(rt.null()), Local(flag(rt, False))
    with _probe(rt, _DictParts.of(mapping), name) as value:
        found.set(value)
        is_settled.set(flag(rt, True))
    with rt.when(~is_settled.get(), likely=False):
        found.set(rt.call("PyDict_GetItem", mapping, name))
    return found.get()


@contextmanager
def _probe(rt: Runtime, table: _DictParts, name: Pointer) -> Iterator[Pointer]:
    """Search a small dict as CPython does, and run the body with the value or null.

    It is not run if some key may equal `name` and is another object.
    """
    wanted, keys = name.number_at(abi.PyObject.STRING_HASH), table.keys
    log_size = keys.number_at(PyDictKeys.LOG_SIZE, U8).cast(I64)
    is_usual = keys.number_at(PyDictKeys.KIND, U8).ne(0) & (log_size <= _MAX_LOG_SIZE)
    with rt.when(is_usual & wanted.ne(abi.NEVER), likely=True):
        size, indices = rt.index(1) << log_size, keys + int(PyDictKeys.INDICES)
        entries, slot, perturb = (indices + size).view(I64), Local(wanted), Local(wanted.view(U64))
        with rt.loop() as leave_if:
            position = indices.number_at(slot.get() & (size - 1), np.dtype("i1")).cast(I64)
            leave_if(position.eq(_EMPTY))
            with rt.when(position >= 0, likely=True):  # and not that of a deleted key
                key = (entries + 2 * position).load_pointer()
                leave_if(key.number_at(abi.PyObject.STRING_HASH).eq(wanted))
            perturb.set(perturb.get() >> 5)
            slot.set(slot.get() * 5 + perturb.get().view(I64) + 1)
        value, is_settled = Local(rt.null()), Local(position.eq(_EMPTY))
        with rt.when(position >= 0):
            is_settled.set((entries + 2 * position).load_pointer().eq(name))
            value.set(table.place(entries, position).load_pointer())
        with rt.when(is_settled.get(), likely=True):
            yield value.get()


def site(rt: Runtime, name: str) -> tuple[Pointer, Pointer]:
    """The `name` and the `memory` for one place in the code."""
    return rt.object(sys.intern(name)), rt.scratch(MEMORY_WORDS)


@helper(Pointer)
def load(rt: Runtime, slot: Pointer, owner: Pointer, name: Pointer, memory: Pointer) -> Pointer:
    """A reference that `slot` holds, or `UNBOUND`."""
    with _among_shared_keys(rt, owner, memory) as place:
        rt.give(keep(rt, slot, _retain_mortal(place.load_pointer())))
    return _load_anyhow(rt, slot, owner, name, memory)


@helper(Pointer)
def _load_anyhow(
    rt: Runtime, slot: Pointer, owner: Pointer, name: Pointer, memory: Pointer
) -> Pointer:
    return keep(rt, slot, fetch(rt, owner, name, memory))


def fetch(rt: Runtime, owner: Pointer, name: Pointer, memory: Pointer) -> Pointer:
    """A new reference, to `UNBOUND` if there is no such attribute."""
    found = Local(rt.null())
    with remembered(rt, owner, name, memory) as place:
        found.set(rt.retain(place.load_pointer()))
    with rt.when(found.get().is_null, likely=False):
        found.set(rt.call("PyObject_GenericGetAttr", owner, name))
        with rt.when(found.get().is_null, likely=False):
            rt.run("PyErr_Clear")
            found.set(rt.retain(rt.object(python.UNBOUND)))
        _remember(rt, owner, name, memory)
    return found.get()


@helper(I32)
def store(rt: Runtime, owner: Pointer, value: Pointer, name: Pointer, memory: Pointer) -> Reg:
    """Negative if there is an error."""
    with rt.when(is_leaf(value)), _among_shared_keys(rt, owner, memory) as place:
        keep(rt, place, _retain_mortal(value))
        rt.give(0)
    return _store_anyhow(rt, owner, value, name, memory)


@helper(I32)
def _store_anyhow(
    rt: Runtime, owner: Pointer, value: Pointer, name: Pointer, memory: Pointer
) -> Reg:
    with rt.when(is_leaf(value)):
        with _among_keys(rt, owner, name, memory) as place:
            keep(rt, place, rt.retain(value))
            rt.give(0)
        _remember(rt, owner, name, memory)
    return rt.number("PyObject_GenericSetAttr", owner, name, value)


def is_leaf(value: Pointer) -> Reg:
    """A dict has to be told when it comes to hold anything else, which could be part of a cycle."""
    return (class_of(value).number_at(PyType.FLAGS) & abi.HAS_COLLECTOR).eq(0)


@contextmanager
def remembered(rt: Runtime, owner: Pointer, name: Pointer, memory: Pointer) -> Iterator[Pointer]:
    """Run the body, with the address of the attribute's value, if it is where it was before."""
    found = Local(rt.null().view(I64))
    with _among_shared_keys(rt, owner, memory) as place:
        found.set(place)
    with rt.when(found.get().is_null, likely=False), _among_keys(rt, owner, name, memory) as place:
        found.set(place)
    with rt.when(~found.get().is_null, likely=True):
        yield found.get()


@contextmanager
def _among_keys(rt: Runtime, owner: Pointer, name: Pointer, memory: Pointer) -> Iterator[Pointer]:
    words = memory.pointer_at(abi.NdArray.DATA, I64)
    with rt.when(_version_of(class_of(owner)).eq(words.load()), likely=True):
        position = (words + 1).load()
        with (
            _entries(rt, owner) as (table, entries, count),
            rt.when(position < count, likely=True),
        ):
            key, place = (entries + 2 * position).load_pointer(), table.place(entries, position)
            with rt.when(key.eq(name) & ~place.load_pointer().is_null, likely=True):
                yield place


@contextmanager
def _among_shared_keys(rt: Runtime, owner: Pointer, memory: Pointer) -> Iterator[Pointer]:
    """The usual case of `remembered`. A class's keys never move, so they need no reading.

    Keys are remembered only where `SHARED_KEYS` is known, and inline values always go with them.
    """
    words = memory.pointer_at(abi.NdArray.DATA, I64)
    with (
        rt.when(_version_of(class_of(owner)).eq(words.load()), likely=True),
        rt.when(~(keys := (words + 2).load_pointer()).is_null, likely=True),
    ):
        values = Local(owner.pointer_at(abi.PyObject.INLINE_VALUES))
        with (
            rt.when(~(fields := owner.pointer_at(abi.PyObject.MANAGED_DICT)).is_null),
            rt.when(fields.pointer_at(PyDict.KEYS).eq(keys), likely=True),
        ):
            values.set(fields.pointer_at(PyDict.VALUES))
        with rt.when(~values.get().is_null, likely=True):
            place = values.get().view(I64) + (words + 1).load()
            with rt.when(~place.load_pointer().is_null, likely=True):
                yield place


def _retain_mortal(reference: Pointer) -> Pointer:
    """No object is immortal where `SHARED_KEYS` is known."""
    (count := reference.view(I64)).store(count.load() + 1)
    return reference


@helper(None)
def _remember(rt: Runtime, owner: Pointer, name: Pointer, memory: Pointer) -> None:
    rt.mark_cold()
    cls, words = class_of(owner), memory.pointer_at(abi.NdArray.DATA, I64)
    with (
        rt.when(_has_managed_dict(owner)),
        _entries(rt, owner) as (table, entries, count),
        rt.when(_gives_way(rt, rt.call("_PyType_Lookup", cls, name))),  # which sets a version
        rt.when(_version_of(cls).ne(_FILLED)),
        rt.range(0, count) as position,
        rt.when((entries + 2 * position).load_pointer().eq(name)),
    ):
        words.store(_version_of(cls))
        (words + 1).store(rt.index(position))
        if abi.SHARED_KEYS:
            is_shared = table.keys.eq(cls.pointer_at(abi.SHARED_KEYS))
            (words + 2).store_pointer(is_shared.choose(table.keys, rt.null()))


def _gives_way(rt: Runtime, member: Pointer) -> Reg:
    """Whether a class's member, if any, is a mere default, and of a type that cannot change."""
    cls = class_of(member.is_null.choose(rt.object(None), member))
    is_fixed = (cls.number_at(PyType.FLAGS) & abi.IS_HEAP_TYPE).eq(0)
    return is_fixed & cls.pointer_at(PyType.DESCRIPTOR_SET).is_null


@contextmanager
def _entries(rt: Runtime, owner: Pointer) -> Iterator[tuple[_DictParts, Pointer, Reg]]:
    """Run the body if the managed attributes have only strings for keys."""
    with (
        _table_of(rt, owner) as table,
        rt.when((keys := table.keys).number_at(PyDictKeys.KIND, U8).ne(0), likely=True),
    ):
        skipped = rt.index(1) << keys.number_at(PyDictKeys.LOG_INDEX_BYTES, U8).cast(I64)
        entries = keys + (skipped + int(PyDictKeys.INDICES))
        yield table, entries.view(I64), keys.number_at(PyDictKeys.ENTRY_COUNT)


@contextmanager
def _table_of(rt: Runtime, owner: Pointer) -> Iterator[_DictParts]:
    """Run the body if the managed attributes are in a dict that no one watches, or are inline."""
    fields = owner.pointer_at(abi.PyObject.MANAGED_DICT)
    keys, values = Local(rt.null()), Local(rt.null())
    with (
        rt.when(~fields.is_null & (fields.address & 1).eq(0)),
        rt.when((fields.number_at(PyDict.VERSION) & abi.WATCHED).eq(0), likely=True),
    ):
        keys.set(fields.pointer_at(PyDict.KEYS))
        values.set(fields.pointer_at(PyDict.VALUES))
    if abi.SHARED_KEYS:
        inline = owner.pointer_at(abi.PyObject.INLINE_VALUES)
        with rt.when(fields.is_null & ~inline.is_null):
            keys.set(class_of(owner).pointer_at(abi.SHARED_KEYS))
            values.set(inline)
    with rt.when(~keys.get().is_null, likely=True):
        yield _DictParts(keys.get(), values.get())


def has_no_dict_yet(rt: Runtime, owner: Pointer) -> Reg:
    lacks = Local(flag(rt, False))
    with rt.when(_has_managed_dict(owner) & flag(rt, bool(abi.SHARED_KEYS))):
        lacks.set(owner.pointer_at(abi.PyObject.MANAGED_DICT).is_null)
    return lacks.get()


def compact(rt: Runtime, owner: Pointer) -> None:
    """Undo the making of an instance's `__dict__`, if nothing refers to that.

    CPython's interpreter takes nearly twice as long over an object once anything has asked for its
    `__dict__`, as `script` does. The values go back as they came, and the empty dict is freed.
    """
    if not abi.SHARED_KEYS:
        return
    with (
        rt.when(_has_managed_dict(owner)),
        rt.when(~(fields := owner.pointer_at(abi.PyObject.MANAGED_DICT)).is_null, likely=False),
        rt.when(rt.has_class(fields, dict) & fields.number_at(abi.PyObject.REFERENCES).eq(1)),
    ):
        keys, values = _DictParts.of(fields)
        with rt.when(~values.is_null & keys.eq(class_of(owner).pointer_at(abi.SHARED_KEYS))):
            for place, value in [
                (fields + PyDict.VALUES, rt.null()),
                (owner + abi.PyObject.MANAGED_DICT, rt.null()),
                (owner + abi.PyObject.INLINE_VALUES, values),
            ]:
                place.view(I64).store_pointer(value)
            rt.release(fields)


def _has_managed_dict(owner: Pointer) -> Reg:
    return (class_of(owner).number_at(PyType.FLAGS) & abi.HAS_MANAGED_DICT).ne(0)


def _version_of(cls: Pointer) -> Reg:
    """It is new after any change to the class or its bases."""
    return cls.number_at(PyType.VERSION, U32).cast(I64) | _FILLED
