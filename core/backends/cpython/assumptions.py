"""Check assumptions about names, classes and functions, usually in a few loads.

CPython gives a dict and a class a new version at each change. While the versions and the fields of
the functions are what they were, so is the verdict. A dict that has changed has its names looked up
again, and anything else is put to Python.
"""

from __future__ import annotations

import enum

import numpy as np

from recursive.core.backends.cpython import fields
from recursive.core.backends.llvm import abi
from recursive.core.backends.llvm.emit import I32, I64, Local, Pointer, Reg
from recursive.core.backends.llvm.runtime import Runtime, helper, length_of, tuple_item
from recursive.core.base.assumptions import Assumptions
from recursive.core.ops import python


class _Table(enum.IntEnum):
    WORDS, REVIEW, NAMESPACES = range(3)


class _Words(enum.IntEnum):
    VERDICT, COUNT, DEFINITIONS, FIRST = range(4)
    """Pairs follow, of an address and what it held: for the definitions, then for the dicts."""


class _Review:
    def __init__(self, assumptions: Assumptions) -> None:
        self._assumptions = assumptions
        addresses = [id(cls) + abi.PyType.VERSION for cls in assumptions.classes]
        addresses += [id(fn) + field for fn in assumptions.functions for field in abi.PyFunction]
        self._addresses = addresses
        dicts = [id(names.namespace) + abi.PyDict.VERSION for names in assumptions.names.values()]
        pairs = (word for address in addresses + dicts for word in (address, abi.NEVER))
        self.words = np.array([False, len(addresses + dicts), len(addresses), *pairs], np.int64)

    def __call__(self) -> None:
        classes = self._assumptions.classes
        for cls in classes:
            type.__getattribute__(cls, "__sizeof__")  # a look-up gives it a version, if it can
        seen = list(map(abi.word_at, self._addresses))
        seen[: len(classes)] = [version or abi.NEVER for version in seen[: len(classes)]]
        words = self.words.copy()
        words[_Words.VERDICT] = self._assumptions.definitions_hold()
        words[_Words.FIRST + 1 :: 2][: len(seen)] = seen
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
    return review.words, review, namespaces


def are_unchanged(rt: Runtime, pairs: Pointer, count: Reg) -> Reg:
    """Whether each address still holds the word that follows it."""
    difference = Local(rt.index(0))
    with rt.range(0, 2 * count, 2) as i:
        now, then = (pairs + i).load_pointer(I64).load(), (pairs + (i + 1)).load()
        difference.set(difference.get() | (now ^ then))
    return difference.get().eq(0)


def hold(rt: Runtime, table: Pointer) -> Reg:
    """1 or 0, or -1 with an error set."""
    words = _words(table)
    verdict = Local((words + _Words.VERDICT).load().cast(I32))
    count = (words + _Words.COUNT).load()
    with rt.when(~are_unchanged(rt, words + _Words.FIRST, count), likely=False):
        verdict.set(_still_hold(rt, rt.retain(table)))
        rt.release(table)
    return verdict.get()


@helper(I32)
def _still_hold(rt: Runtime, table: Pointer) -> Reg:
    words = _words(table)
    pairs, definitions = words + _Words.FIRST, (words + _Words.DEFINITIONS).load()
    with rt.when(~are_unchanged(rt, pairs, definitions), likely=False):
        answer = rt.vectorcall(tuple_item(table, _Table.REVIEW), rt.null(), 0)
        rt.give_if(answer.is_null, -1, likely=None)
        rt.release(answer)
    rt.give_if((words + _Words.VERDICT).load().eq(0), 0)

    namespaces = tuple_item(table, _Table.NAMESPACES)
    with rt.range(0, length_of(namespaces)) as i:
        namespace, names, values = (tuple_item(tuple_item(namespaces, i), k) for k in range(3))
        version, seen = namespace.number_at(abi.PyDict.VERSION), pairs + (2 * (definitions + i) + 1)
        with rt.when(version.ne(seen.load())):
            with rt.range(0, length_of(names)) as k:
                found = fields.look_up(rt, namespace, tuple_item(names, k))
                found = found.is_null.choose(rt.object(python.UNBOUND), found)
                rt.give_if(~found.eq(tuple_item(values, k)), 0)
            seen.store(version)
    return rt.constant(1, I32)


def _words(table: Pointer) -> Pointer:
    return tuple_item(table, _Table.WORDS).pointer_at(abi.NdArray.DATA, I64)
