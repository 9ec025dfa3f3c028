"""Check assumptions about names, classes and functions, usually in a few loads.

CPython gives a dict and a class a new version at each change. While the versions and the fields of
the functions are what they were, so is the verdict. A dict that has changed has its names looked up
again, and anything else is put to Python.
"""

from __future__ import annotations

import ctypes
import enum

import numpy as np

from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I32, I64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, length_of, tuple_item
from recursive.core.base.assumptions import Assumptions
from recursive.core.ops import python

_NEVER = -1
"""No word has this value."""


class _Table(enum.IntEnum):
    REVIEW, WORDS, NAMESPACES, VERSIONS = range(4)


class _Words(enum.IntEnum):
    VERDICT, COUNT, FIRST = range(3)
    """Pairs follow, of an address and what it held at the verdict."""


class _Review:
    def __init__(self, assumptions: Assumptions) -> None:
        self._assumptions = assumptions
        addresses = [id(cls) + abi.PyType.VERSION for cls in assumptions.classes]
        addresses += [id(fn) + field for fn in assumptions.functions for field in abi.PyFunction]
        self._cells = [ctypes.c_int64.from_address(address) for address in addresses]
        pairs = (word for address in addresses for word in (address, _NEVER))
        self.words = np.array([False, len(addresses), *pairs], np.int64)

    def __call__(self) -> None:
        classes = self._assumptions.classes
        for cls in classes:
            type.__getattribute__(cls, "__sizeof__")  # a look-up gives it a version, if it can
        seen = [cell.value for cell in self._cells]
        seen[: len(classes)] = [version or _NEVER for version in seen[: len(classes)]]
        words = self.words.copy()
        words[_Words.VERDICT] = self._assumptions.definitions_hold()
        words[_Words.FIRST + 1 :: 2] = seen
        self.words.data[:] = words.data  # at once, as other threads read them


def table_of(assumptions: Assumptions) -> tuple[object, ...]:
    """What `hold` takes. It keeps alive all that it has the address of."""
    review = _Review(assumptions)
    namespaces = tuple(
        (namespace, tuple(values), tuple(values.values()))
        for namespace, values in assumptions.names.values()
    )
    if not assumptions.classes and not assumptions.functions:
        review()  # no word will ever ask for it
    return review, review.words, namespaces, np.full(len(namespaces), _NEVER, np.int64)


@helper(I32)
def hold(rt: Runtime, table: Pointer) -> Reg:
    """1 or 0, or -1 with an error set."""
    words = _numbers(table, _Table.WORDS)
    is_same = Local(rt.index(0).eq(0))
    with rt.range(0, (words + _Words.COUNT).load()) as i:
        pair = words + (2 * i + _Words.FIRST)
        is_same.set(is_same.get() & pair.load_pointer(I64).load().eq((pair + 1).load()))
    with rt.when(~is_same.get(), likely=False):
        answer = rt.vectorcall(tuple_item(table, _Table.REVIEW), rt.null(), 0)
        rt.give_if(answer.is_null, -1, likely=None)
        rt.release(answer)
    rt.give_if((words + _Words.VERDICT).load().eq(0), 0)

    namespaces, versions = tuple_item(table, _Table.NAMESPACES), _numbers(table, _Table.VERSIONS)
    with rt.range(0, length_of(namespaces)) as i:
        namespace, names, values = (tuple_item(tuple_item(namespaces, i), k) for k in range(3))
        version = namespace.number_at(abi.PyDict.VERSION)
        with rt.when(version.ne((versions + i).load()), likely=False):
            with rt.range(0, length_of(names)) as k:
                found = rt.call("PyDict_GetItem", namespace, tuple_item(names, k))
                found = found.is_null.choose(rt.object(python.UNBOUND), found)
                rt.give_if(~found.eq(tuple_item(values, k)), 0)
            (versions + i).store(version)
    return rt.constant(1, I32)


def _numbers(table: Pointer, position: _Table) -> Pointer:
    return tuple_item(table, position).pointer_at(abi.NdArray.DATA, I64)
