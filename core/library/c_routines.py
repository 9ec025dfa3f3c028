"""Finds the C routines of NumPy that native code calls, and the state of its random generators.

None of this is promised by NumPy, so each function here says when it finds nothing.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

_SORT, _ARGSORT, _STABLE_KIND = 264, 288, 2
"""Two offsets in `PyArray_ArrFuncs`, each of a function for each kind of sort, and one kind."""
_BITGEN_WORDS = 5
"""A `bitgen_t` is a pointer to the state, and four functions."""
_NUMPY_FUNCTIONS = {
    "_PyDataType_GetArrFuncs": 365,
    "PyArray_Scalar": 60,
    "PyArray_UpdateFlags": 92,
    "PyArray_NewFromDescr": 94,
    "PyArray_Zeros": 183,
    "PyArray_SetBaseObject": 282,
}


@functools.cache
def _exported(module: str, name: str) -> int | None:
    """The address of a symbol of an extension module, or of a library that it has loaded."""
    try:
        function = getattr(ctypes.CDLL(importlib.import_module(module).__file__), name)
    except (ImportError, AttributeError, OSError):
        return None
    return ctypes.cast(function, ctypes.c_void_p).value


def distribution(name: str) -> int | None:
    """One of the functions of `numpy/random/distributions.h`."""
    return _exported("numpy.random._generator", name)


def lapack(name: str) -> int | None:
    """Only the suffix tells how wide a library's integers are, so one without is passed over."""
    spellings = (f"scipy_{name}_64_", f"{name}_64_")
    found = (_exported("numpy.linalg._umath_linalg", spelling) for spelling in spellings)
    return next(filter(None, found), None)


@functools.cache
def sorter(dtype: np.dtype[Any], gives_positions: bool, is_stable: bool) -> int | None:
    """The `sort` or `argsort` in the `PyArray_ArrFuncs` of a dtype."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
    table = prototype(numpy_symbols()["_PyDataType_GetArrFuncs"])(dtype)
    entry = table + (_ARGSORT if gives_positions else _SORT) + 8 * _STABLE_KIND * is_stable
    return ctypes.c_void_p.from_address(entry).value


class StreamLayout(NamedTuple):
    """Offsets in bytes, in a generator unless it says otherwise."""

    bitgen: int
    lock: int
    lock_class: type
    held: int
    """In the lock: a word that is zero unless a thread holds it."""

    @property
    def spare_normal(self) -> int:
        """In a `RandomState`: an `int` that says whether the `double` after it is unused."""
        return self.bitgen + 8 * (_BITGEN_WORDS + 1)


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


def _memory_of(subject: object) -> list[int]:
    return _words(id(subject), type(subject).__basicsize__ // 8)


@functools.cache
def stream_layout(cls: type) -> StreamLayout | None:
    """Of `Generator` or `RandomState`, from looking at one whose contents are known."""
    source = np.random.PCG64(0)
    generator, lock = cls(source), source.lock
    memory, bitgen = _memory_of(generator), _words(source.ctypes.bit_generator.value, _BITGEN_WORDS)
    starts = [i for i in range(len(memory)) if memory[i : i + _BITGEN_WORDS] == bitgen]
    with lock:
        while_held = _memory_of(lock)
    signs = [i for i, word in enumerate(_memory_of(lock)) if while_held[i] and not word]
    if not (starts and signs and id(lock) in memory and distribution("random_interval")):
        return None
    layout = StreamLayout(8 * starts[0], 8 * memory.index(id(lock)), type(lock), 8 * signs[0])
    if cls is np.random.RandomState and not _keeps_spare_normal(generator, layout.spare_normal):
        return None
    return layout if _rounds_each_step(cls) else None


def _keeps_spare_normal(generator: Any, offset: int) -> bool:
    generator.standard_normal()
    has_spare = ctypes.c_int.from_address(id(generator) + offset).value
    spare = ctypes.c_double.from_address(id(generator) + offset + 8).value
    return has_spare == 1 and spare == float(generator.standard_normal())


def _rounds_each_step(cls: type) -> bool:
    """A C compiler may have fused NumPy's `low + span * u`, and native code does not."""
    scaled, plain = cls(np.random.PCG64(0)), cls(np.random.PCG64(0))
    return np.array_equal(scaled.uniform(0.3, 1.1, 64), 0.3 + (1.1 - 0.3) * plain.random(64))


@functools.cache
def c_function(name: str, returns: Any, *parameters: Any) -> Any:
    # A prototype of our own: those cached on `pythonapi` are shared with the whole process.
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


@functools.cache
def numpy_symbols() -> dict[str, int]:
    unwrap = c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    api = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = ctypes.cast(unwrap(api, None), ctypes.POINTER(ctypes.c_void_p))
    return {name: table[index] for name, index in _NUMPY_FUNCTIONS.items()}
