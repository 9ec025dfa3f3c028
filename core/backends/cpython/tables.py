"""The objects that machine code keeps its state in. They need none of the code that emits it."""

from __future__ import annotations

import ctypes
import enum
import warnings
from typing import Any

import numpy as np

from recursive.core.backends.llvm import abi
from recursive.core.base.assumptions import Assumptions
from recursive.core.support.float_errors import why_observed

ARENA = [b""]
"""See `arena.py`. The block is free while this list holds the only reference to it."""

ERROR_REVIEW: list[object] = [False, object(), ()]
"""Whether errors may pass, under this error state of NumPy's and these warning filters."""


def review_errors() -> None:
    state, filters = abi.ERROR_STATE.get(None), tuple(warnings.filters)
    ERROR_REVIEW[:] = why_observed() is None, state, filters


def _new_thread_key() -> bytes:
    """If none is left it stays invalid, and then nothing is ever found under it."""
    ctypes.pythonapi["pthread_key_create"](ctypes.byref(key := ctypes.c_long(-1)), None)
    return bytes(key)


STACK_KEY = _new_thread_key()
"""Under it, each thread keeps the end of its stack."""

SHARED = {
    "arena": ARENA,
    "error review": ERROR_REVIEW,
    "error state": abi.ERROR_STATE,
    "stack key": STACK_KEY,
    "warnings": vars(warnings),
}
"""Each process has its own of these, so stored code has them by name."""


class TableItem(enum.IntEnum):
    """The items of what `table_of` gives."""

    WORDS, REVIEW, NAMESPACES = range(3)


class Word(enum.IntEnum):
    """The layout of a table's `WORDS`."""

    VERDICT, COUNT, DEFINITIONS, FIRST = range(4)
    """Pairs follow, of an address and what it held: for the definitions, then for the dicts."""


class _Review:
    """Decides in Python whether the definitions still hold, and notes their versions."""

    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        addresses = [id(cls) + abi.PyType.VERSION for cls in assumptions.classes]
        addresses += [id(fn) + field for fn in assumptions.functions for field in abi.PyFunction]
        self._addresses = addresses
        dicts = [id(names.namespace) + abi.PyDict.VERSION for names in assumptions.names.values()]
        pairs = (word for address in addresses + dicts for word in (address, abi.NEVER))
        self.words = np.array([False, len(addresses + dicts), len(addresses), *pairs], np.int64)

    def __call__(self) -> None:
        classes = self.assumptions.classes
        for cls in classes:
            type.__getattribute__(cls, "__sizeof__")  # a look-up gives it a version, if it can
        seen = list(map(abi.word_at, self._addresses))
        seen[: len(classes)] = [version or abi.NEVER for version in seen[: len(classes)]]
        words = self.words.copy()
        words[Word.VERDICT] = self.assumptions.definitions_hold()
        words[Word.FIRST + 1 :: 2][: len(seen)] = seen
        self.words.data[:] = words.data  # at once, as other threads read them


class _AssumptionsTable(tuple[Any, ...]):
    """It is pickled as its assumptions, since its addresses are this process's."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return table_of, (self[TableItem.REVIEW].assumptions,)


def table_of(assumptions: Assumptions) -> tuple[object, ...]:
    """What `assumptions.hold` takes. It keeps alive all that it has the address of."""
    review = _Review(assumptions)
    namespaces = tuple(
        (namespace, tuple(values), tuple(values.values()))
        for namespace, values in assumptions.names.values()
    )
    review()
    return _AssumptionsTable((review.words, review, namespaces))
