"""The subclasses of `ndarray` that change no arithmetic, and how to make an instance of one."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from recursive.annotations.join import join
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array
from recursive.annotations.values import type_of
from recursive.core.objects.directives import Marked
from recursive.core.objects.introspection import is_dunder, is_python_class

_HARMLESS = frozenset(
    f"__{name}__"
    for name in """array_finalize array_priority dict doc format getstate init init_subclass new
    reduce reduce_ex repr setstate str weakref""".split()  # noqa: SIM905
)
"""The special members that no computation calls, and the two that only label its result."""
_BASE = 48
"""The offset of `base` in an array, which NumPy offers no way to replace."""
_retain, _release = (
    ctypes.PYFUNCTYPE(None, ctypes.py_object)((name, ctypes.pythonapi))
    for name in ("Py_IncRef", "Py_DecRef")
)


def is_ordinary(value: Any) -> bool:
    """Whether this is an array of a subclass, on which NumPy computes as on a plain one."""
    cls = type(value)
    if cls is np.ndarray or not issubclass(cls, np.ndarray):
        return False
    if not isinstance(type_of(np.asarray(value)), Array):
        return False
    if issubclass(cls, Marked):  # that of a frozen weight refuses what NumPy would let pass
        return bool(value.flags.writeable)
    if cls is np.memmap:
        return bool(value.size) or not is_mapped(value)
    return type(cls) is type and not any(map(_changes_behaviour, own_bases(cls)))


def are_ordinary_alike(values: Sequence[Any]) -> bool:
    """Whether they are all ordinary, and differ at most in their sizes and attributes."""
    if not (values and all(map(is_ordinary, values))):
        return False
    plain = join(*(type_of(np.asarray(value)) for value in values))
    return isinstance(plain, Array) and len({(type(it), is_mapped(it)) for it in values}) == 1


def is_mapped(array: Any) -> bool:
    """A copy of a memory map has its class, and no file."""
    return type(array) is np.memmap and vars(array).get("_mmap") is not None


def own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if base not in (np.ndarray, object)]


def _changes_behaviour(cls: type) -> bool:
    def is_change(name: str, member: object) -> bool:
        is_hook = is_dunder(name) and (callable(member) or name.startswith("__array"))
        return name not in _HARMLESS and (is_hook or hasattr(np.ndarray, name))

    members = ((name, it) for name, it in vars(cls).items() if name != "__module__")
    return not is_python_class(cls) or any(is_change(str(name), it) for name, it in members)


@dataclass(frozen=True)
class Subclassed:
    """Makes an instance of `cls` from the parts of its symbol.

    `plain` is an `ndarray` in the same memory. `parent` is the instance whose attributes it takes,
    or `cls` if it takes none, or None on a path where the value is just `plain`. `made` is the
    instance itself, if that exists. `instances` has those made along with it, by their `plain`.
    """

    cls: type

    def __call__(self, plain: Any, parent: Any, made: Any, instances: dict[int, Any]) -> Any:
        if made is not None:
            return made
        if parent is None:
            return plain
        if id(plain) not in instances:
            instances[id(plain)] = self._wrap(plain, parent, instances), plain
        return instances[id(plain)][0]

    def _wrap(self, plain: Any, parent: Any, instances: dict[int, Any]) -> Any:
        if parent is self.cls:
            return plain.view(self.cls)
        made = np.ndarray.__array_wrap__(parent, plain)
        if plain.base is not None and _owner(plain) is _owner(parent):
            _rebase(made, parent)
        elif type(whole := plain.base) is np.ndarray and whole.base is None:  # of a temporary
            _rebase(made, self(whole, parent, None, instances))
        return made


def _owner(array: Any) -> Any:
    while isinstance(base := array.base, np.ndarray):
        array = base
    return array


def _rebase(view: Any, parent: Any) -> None:
    """Give it the `base` of a view that NumPy takes of `parent`, which holds the same memory."""
    while type(parent.base) is type(view):
        parent = parent.base
    former, field = view.base, ctypes.c_void_p.from_address(id(view) + _BASE)
    if field.value == id(former):
        _retain(parent)
        field.value = id(parent)
        _release(former)
