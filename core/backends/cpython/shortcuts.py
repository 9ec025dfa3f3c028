"""What Python has found out about one name on a handle, in a form that machine code can reuse.

The binding layer decides what reading, assigning or calling means, with all its checks. Where the
same would hold next time, it leaves a `Shortcut` on the handle for `handle_slots.py` to take.
"""

from __future__ import annotations

import enum
import struct
import sys
from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from recursive.core.backends.llvm import abi
from recursive.core.objects.stored import Marshaller

ENTRY = sys.intern("<call>")
"""The key, among the shortcuts for reads, of what a call of the handle runs."""
_MAX_KINDS = 8


class Access(enum.Enum):
    READ, WRITE, CALL = range(3)


class Shortcut:
    """It is valid while some words of memory keep their values. An unset field is null."""

    __slots__ = (
        "getter",
        "handle",
        "held",
        "key",
        "kinds",
        "latest_kind",
        "memory",
        "method",
        "name",
        "watched",
        "words",
    )

    method: Callable[..., Any]
    """What a read gives, if the object's dict has `held` under the name, or nothing if unset."""
    held: object
    getter: Callable[[], Any]
    """Or else what a read calls."""
    kinds: tuple[type, ...]
    """Or else the values that cross as they are, by `kind_of`.

    A list, tuple or dict must hold only numbers, strings and arrays, and no array may be sealed.
    """
    latest_kind: type
    """The first of those, which is tried first."""
    handle: Callable[[], Any]
    """A weak reference to what a read gives in place of the submodule that it is on."""

    def __init__(self, target: object, name: str) -> None:
        """Make it before deciding anything, so that a change by another thread is not missed."""
        cls = type(target)
        self.name, self.kinds, self.memory = name, (), np.zeros(3, np.int64)
        self.key = name
        """What it is filed under."""
        self.words = b""
        """Pairs of an address and its value."""
        self.watched: tuple[object, ...] = ()
        """Keeps those addresses valid."""
        type.__getattribute__(cls, "__sizeof__")  # a look-up gives it a version, if it can
        self._watch(None, id(target) + abi.PyObject.TYPE)  # which the handle keeps alive
        self._watch(cls, id(cls) + abi.PyType.VERSION, is_valid=bool)

    def watch_dict(self, mapping: dict[Any, Any]) -> None:
        self._watch(mapping, id(mapping) + abi.PyDict.VERSION)

    def require_empty(self, container: Sized) -> None:
        self._watch(container, id(container) + abi.PyObject.LENGTH, lambda length: not length)

    def require_idle(self, marshaller: Marshaller) -> None:
        intercepts = id(marshaller) + abi.offset_of(Marshaller, "intercepts")
        self._watch(marshaller, intercepts, lambda value: value == id(False))

    def _watch(
        self, owner: object, address: int, is_valid: Callable[[int], bool] = lambda _: True
    ) -> None:
        value = abi.word_at(address)
        self.words += struct.pack("qq", address, value if is_valid(value) else abi.NEVER)
        self.watched += (owner,)

    def let_pass(self, value: object, earlier: Shortcut | None) -> None:
        """Values of this kind, and those that the earlier shortcut took on the same terms."""
        kept = earlier.kinds if earlier and self.words.startswith(earlier.words) else ()
        self.latest_kind = kind_of(value)
        self.kinds = tuple(dict.fromkeys([self.latest_kind, *kept]))[:_MAX_KINDS]


def kind_of(value: Any) -> type:
    """Its class or, for a plain array, that of its dtype."""
    return type(value.dtype if type(value) is np.ndarray else value)
