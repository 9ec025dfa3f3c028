"""The binary interfaces of CPython 3.11 to 3.13 and NumPy 2, on 64-bit machines."""

from __future__ import annotations

import ctypes
import enum
import importlib
import struct
import sys
from collections.abc import Callable
from typing import Any

from recursive.core.library.c_routines import c_function
from recursive.core.objects.mro import definers

_multiarray = importlib.import_module("numpy._core._multiarray_umath")

ERROR_STATE = _multiarray._extobj_contextvar
"""The context variable that `np.errstate` sets."""


class PyObject(enum.IntEnum):
    """Offsets in bytes, as are those below."""

    INLINE_VALUES = -32
    """Where an instance has its attributes until it has a dict, if `SHARED_KEYS` is known."""
    MANAGED_DICT = -24
    REFERENCES = 0
    TYPE = 8
    NUMBER = 16
    """In a float or a NumPy scalar."""
    LENGTH = 16
    """In a tuple, a list or a dict."""
    ITEMS = 24
    """A tuple's items, or the pointer to a list's."""
    REFERENT = 16
    """In a weak reference. It is None once that has died."""
    STRING_HASH = 24
    STRING_STATE = 32
    BYTES = 32


class PyType(enum.IntEnum):
    VECTORCALL = 56
    """The offset in an instance of the machine code that a call of it runs."""
    CALL = 128
    GET_ATTRIBUTE = 144
    FLAGS = 168
    TRAVERSE = 184
    WEAK_REFERENCES = 208
    """The offset of their list in an instance, or 0."""
    NEXT = 224
    DESCRIPTOR_GET = 272
    DESCRIPTOR_SET = 280
    DICT = 288
    """Its offset in an instance, or 0 if there is none."""
    MRO = 344
    VERSION = 384
    FINALISE = 392


class PyDict(enum.IntEnum):
    VERSION = 24
    KEYS = 32
    VALUES = 40
    """Null, unless the keys are shared with other instances."""


class PyDictKeys(enum.IntEnum):
    LOG_SIZE = 8
    LOG_INDEX_BYTES = 9
    KIND = 10
    ENTRY_COUNT = 24
    INDICES = 32
    """The entries follow them."""


class PyFunction(enum.IntEnum):
    CODE = 48
    DEFAULTS = 56
    KEYWORD_DEFAULTS = 64


class PyMethod(enum.IntEnum):
    FUNCTION = 16
    SELF = 24


class PyBuiltin(enum.IntEnum):
    DEFINITION = 16
    SELF = 24


class MethodDefinition(enum.IntEnum):
    FUNCTION = 8
    FLAGS = 16


class Partial(enum.IntEnum):
    FUNCTION = 16
    ARGUMENTS = 24
    VECTORCALL = 56


class NdArray(enum.IntEnum):
    DATA = 16
    RANK = 24
    SHAPE = 32
    STRIDES = 40
    BASE = 48
    DTYPE = 56
    FLAGS = 64
    WEAK_REFERENCES = 72


class Descriptor(enum.IntEnum):
    BYTE_ORDER = 26
    TYPE_NUMBER = 28
    METADATA = 56
    FIELD_NAMES = 104


class BitGenerator(enum.IntEnum):
    STATE = 0
    NEXT_DOUBLE = 24


HAS_MANAGED_DICT, IS_HEAP_TYPE, HAS_COLLECTOR, MAKES_CLASSES = 1 << 4, 1 << 9, 1 << 14, 1 << 31
IS_CONTAINER = 1 << 25 | 1 << 26 | 1 << 29
"""The flags of lists, tuples and dicts."""
FIRST_VALUE = 8 if sys.version_info >= (3, 13) else 0
WATCHED = 0xFF if sys.version_info >= (3, 12) else 0
"""The bits of a dict's version that say who wants to hear of changes."""
CONTIGUOUS_EITHER_WAY, OWNS_DATA, ALIGNED, WRITEABLE = 0x3, 0x4, 0x100, 0x400
SWAPPED = ord(">" if sys.byteorder == "little" else "<")
COMPARE_EQUAL = 2
INTERNED = 0x3
"""Bits of a string's state."""
METH_KEYWORDS, METH_FASTCALL = 0x2, 0x80
ARGUMENT_COUNT = (1 << 63) - 1
"""The bits of a vectorcall's count that are not flags."""
NEVER = -1
"""No version, length or address has this value."""

_HAS_VECTORCALL, _METHOD_DESCRIPTOR = 1 << 11, 1 << 17
_MEMBER_DEFINITION, _MEMBER_OFFSET = 40, 16


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _find_shared_keys() -> int | None:
    """Only Python 3.11 is known. A debugging build objects to what `fields.compact` does."""
    if sys.version_info[:2] != (3, 11) or hasattr(sys, "gettotalrefcount"):
        return None
    probe, offset = type("Probe", (), {})(), 872
    probe.field = None
    values = word_at(id(probe) + PyObject.INLINE_VALUES)
    keys, moved = (word_at(id(vars(probe)) + field) for field in (PyDict.KEYS, PyDict.VALUES))
    is_as_expected = values == moved != 0 and word_at(id(type(probe)) + offset) == keys
    return offset if is_as_expected else None


SHARED_KEYS = _find_shared_keys()
"""The offset in a class of the keys of its instances' inline values."""


def set_word(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value


def offset_of(cls: type, slot: str) -> int:
    """Where an instance has one of the `__slots__` of its class."""
    return word_at(word_at(id(vars(cls)[slot]) + _MEMBER_DEFINITION) + _MEMBER_OFFSET)


def vectorcall_field(function: object) -> int:
    return id(function) + word_at(id(type(function)) + PyType.VECTORCALL)


def new_builtin(
    name: str, address: int, held: tuple[object, ...], takes_keywords: bool
) -> Callable[..., Any]:
    """A `METH_FASTCALL` function whose `self` is a tuple that starts with `held`.

    Its definition lies in bytes in that tuple, which the collector cannot clear too early.
    """
    text, flags = name.encode(errors="replace"), METH_FASTCALL | METH_KEYWORDS * takes_keywords
    definition = struct.pack("PPiP", id(text) + PyObject.BYTES, address, flags, 0)
    pointer, handle = ctypes.c_void_p, ctypes.py_object
    create = c_function("PyCFunction_NewEx", handle, pointer, handle, pointer)
    held += definition, text
    builtin: Callable[..., Any] = create(id(definition) + PyObject.BYTES, held, None)
    return builtin


def call_without_binding(cls: type) -> None:
    """Let Python call an instance that it finds in a class as it does a function, with `self`."""
    ctypes.c_ulong.from_address(id(cls) + PyType.FLAGS).value |= _METHOD_DESCRIPTOR


def bind_as_function(cls: type) -> None:
    """For a class whose `__get__` does just what a function's does. Python then skips it."""
    binder = word_at(id(type(bind_as_function)) + PyType.DESCRIPTOR_GET)
    set_word(id(cls) + PyType.DESCRIPTOR_GET, binder)


def inherit_vectorcall(cls: type) -> None:
    """Let a class that leaves `__call__` to a builtin base be called as quickly, as 3.12 does."""
    owner = next(definers(cls, "__call__"))
    ctypes.c_ulong.from_address(id(cls) + PyType.FLAGS).value |= owner.__flags__ & _HAS_VECTORCALL
