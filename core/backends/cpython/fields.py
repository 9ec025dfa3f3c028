"""Read and write the attributes of objects.

Each place in the code remembers a class that leaves the name to its instances, and where in their
dicts the name was. Both are checked at each use, and any other case is left to CPython.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.abi import PyDict, PyDictKeys, PyType
from recursive.core.backends.llvm.emit import I32, I64, U8, U32, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, class_of, helper, keep
from recursive.core.backends.llvm.values import flag
from recursive.core.ops import python

_FILLED = 1 << 32
"""Marks a remembered version, so that an empty memory matches no class."""
_SHORT_DICT = 16
"""The most keys that are quicker to scan than to look up."""


def surely_lacks(rt: Runtime, owner: Pointer, name: Pointer) -> Reg:
    """A quick test that the instance's own dict has no such key. `name` must have been hashed."""
    wanted = name.number_at(abi.PyObject.STRING_HASH)
    lacks = Local(flag(rt, False))
    with (
        rt.when(_has_managed_dict(owner), likely=True),
        _entries(rt, owner) as (_, entries, count),
        rt.when(count <= _SHORT_DICT, likely=True),
    ):
        lacks.set(flag(rt, True))
        with rt.range(0, count) as i, rt.when(~(key := entries.pointer_at(16 * i)).is_null):
            lacks.set(lacks.get() & key.number_at(abi.PyObject.STRING_HASH).ne(wanted))
    return lacks.get()


def site(rt: Runtime, name: str) -> tuple[Pointer, Pointer]:
    """The `name` and the `memory` for one place in the code."""
    return rt.object(sys.intern(name)), rt.object(np.zeros(2, np.int64))


@helper(Pointer)
def load(rt: Runtime, slot: Pointer, owner: Pointer, name: Pointer, memory: Pointer) -> Pointer:
    """A reference that `slot` holds, or `UNBOUND`."""
    with _remembered(rt, owner, name, memory) as place:
        rt.give(keep(rt, slot, rt.retain(place.load_pointer())))
    found = rt.call("PyObject_GenericGetAttr", owner, name)
    rt.recover_if_null(found, python.UNBOUND)
    _remember(rt, owner, name, memory)
    return keep(rt, slot, found)


@helper(I32)
def store(rt: Runtime, owner: Pointer, value: Pointer, name: Pointer, memory: Pointer) -> Reg:
    """Negative if there is an error."""
    # A dict has to know when it comes to hold what could be part of a cycle.
    is_leaf = (class_of(value).number_at(PyType.FLAGS) & abi.HAS_COLLECTOR).eq(0)
    with rt.when(is_leaf):
        with _remembered(rt, owner, name, memory) as place:
            keep(rt, place, rt.retain(value))
            rt.give(0)
        _remember(rt, owner, name, memory)
    return rt.number("PyObject_GenericSetAttr", owner, name, value)


@contextmanager
def _remembered(rt: Runtime, owner: Pointer, name: Pointer, memory: Pointer) -> Iterator[Pointer]:
    """Run the body, with the address of the attribute's value, if it is where it was before."""
    words = memory.pointer_at(abi.NdArray.DATA, I64)
    with rt.when(_version_of(class_of(owner)).eq(words.load()), likely=True):
        position = (words + 1).load()
        with (
            _entries(rt, owner) as (fields, entries, count),
            rt.when(position < count, likely=True),
        ):
            entry, apart = entries + 2 * position, fields.pointer_at(PyDict.VALUES)
            among_values = (apart + abi.FIRST_VALUE).view(I64) + position
            place = apart.is_null.choose(entry + 1, among_values)
            is_there = entry.load_pointer().eq(name) & ~place.load_pointer().is_null
            with rt.when(is_there, likely=True):
                yield place


@helper(None)
def _remember(rt: Runtime, owner: Pointer, name: Pointer, memory: Pointer) -> None:
    cls, words = class_of(owner), memory.pointer_at(abi.NdArray.DATA, I64)
    with (
        rt.when(_has_managed_dict(owner)),
        _entries(rt, owner) as (_, entries, count),
        rt.when(_gives_way(rt, rt.call("_PyType_Lookup", cls, name))),  # which sets a version
        rt.when(_version_of(cls).ne(_FILLED)),
        rt.range(0, count) as position,
        rt.when((entries + 2 * position).load_pointer().eq(name)),
    ):
        words.store(_version_of(cls))
        (words + 1).store(rt.index(position))


def _gives_way(rt: Runtime, member: Pointer) -> Reg:
    """Whether a class's member, if any, is a mere default, and of a type that cannot change."""
    cls = class_of(member.is_null.choose(rt.object(None), member))
    is_fixed = (cls.number_at(PyType.FLAGS) & abi.IS_HEAP_TYPE).eq(0)
    return is_fixed & cls.pointer_at(PyType.DESCRIPTOR_SET).is_null


@contextmanager
def _entries(rt: Runtime, owner: Pointer) -> Iterator[tuple[Pointer, Pointer, Reg]]:
    """Run the body if the managed dict is a real one, unwatched, with only strings for keys."""
    fields = owner.pointer_at(abi.PyObject.MANAGED_DICT)
    with rt.when(~fields.is_null & (fields.address & 1).eq(0), likely=True):
        keys = fields.pointer_at(PyDict.KEYS)
        is_usual = keys.number_at(PyDictKeys.KIND, U8).ne(0)
        is_usual &= (fields.number_at(PyDict.VERSION) & abi.WATCHED).eq(0)
        with rt.when(is_usual, likely=True):
            skipped = rt.index(1) << keys.number_at(PyDictKeys.LOG_INDEX_BYTES, U8).cast(I64)
            entries = keys + (skipped + int(PyDictKeys.INDICES))
            yield fields, entries.view(I64), keys.number_at(PyDictKeys.ENTRY_COUNT)


def _has_managed_dict(owner: Pointer) -> Reg:
    return (class_of(owner).number_at(PyType.FLAGS) & abi.HAS_MANAGED_DICT).ne(0)


def _version_of(cls: Pointer) -> Reg:
    """It is new after any change to the class or its bases."""
    return cls.number_at(PyType.VERSION, U32).cast(I64) | _FILLED
