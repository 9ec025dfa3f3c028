"""What a loaded class may inherit and define."""

from __future__ import annotations

import abc
import enum
import inspect
import sys
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.objects.stored import unguarded
from recursive.core.sandbox import members
from recursive.core.sandbox.members import ATTRIBUTE_HOOKS, SUBCLASS_HOOK, is_special
from recursive.core.sandbox.names import is_loaded, is_own, package_of
from recursive.core.sandbox.proxies import Forbidden, Inert
from recursive.core.support.reachable import breadth_first

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

_LIBRARIES = (sys.stdlib_module_names - {"abc", "types"}) | {"numpy", "recursive", "scipy"}
_BELIEVED_OF_ARRAYS = frozenset(
    [
        "__dataclass_fields__",
        "__getattribute__",
        "base",
        "dtype",
        "flags",
        "itemsize",
        "ndim",
        "shape",
        "strides",
        "view",
    ]
)


class _ConstructorLock:
    """Guards the constructors that a class inherits, before any code can get hold of the class."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._resolve = sandbox.resolve

    def __set_name__(self, cls: Any, name: str) -> None:
        type.__delattr__(cls, name)
        if cls.__new__ is np.ndarray.__new__:  # it would take a buffer
            type.__setattr__(cls, "__new__", self._resolve("numpy:ndarray.__new__"))
        elif issubclass(cls, type):  # these two would make classes with unchecked members
            type.__setattr__(cls, "__new__", self._resolve("builtins:type.__new__"))
        elif issubclass(cls, enum.Enum):
            type.__setattr__(cls, "_create_", self._resolve("enum:Enum._create_"))


class HookedABCMeta(abc.ABCMeta):
    """For a loaded class with a `__subclasshook__`, which `isinstance(x, Sized)` must not run.

    An abstract class asks all its subclasses, so any test in the process could come here.
    """

    def __subclasscheck__(cls, subclass: type) -> bool:
        frame: Any = sys._getframe().f_back
        while frame and frame.f_code.co_name == "__subclasscheck__":
            if not is_own(frame.f_locals.get("cls", abc.ABC)):
                return type.__subclasscheck__(cls, subclass)
            frame = frame.f_back
        return super().__subclasscheck__(subclass)


def metaclass_with_hook(sandbox: Sandbox, name: str, metaclass: type) -> type:
    """The metaclass for a class that defines `__subclasshook__`."""
    if metaclass is abc.ABCMeta and not sandbox.allows("builtins"):
        return HookedABCMeta
    sandbox.require("builtins", f"define `{name}.{SUBCLASS_HOOK}`")
    return metaclass


def check(sandbox: Sandbox, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
    """Call on a class's members, and first on the namespace that it is to be made from.

    That one has `__module__` in it, and gains an entry that seals the class once it is made.
    A special method that is not listed is replaced by a proxy.
    """
    if sandbox.is_open:
        return
    bases = tuple(map(unguarded, bases))
    is_metaclass = any(issubclass(base, type) for base in bases)
    for base in bases:
        if not _may_inherit(base, is_metaclass):
            sandbox.require(package_of(base), f"derive `{name}` from `{base.__name__}`")
    if str(module := namespace.get("__module__")).partition(".")[0] in _LIBRARIES:
        sandbox.require("builtins", f"pass `{name}` off as a class of `{module}`")
    for key, member in namespace.items():
        needs = _permission_for(key)
        if _may_define(key, member, is_metaclass) or sandbox.allows(needs):
            continue
        is_method = is_loaded(member) or type(member) is Inert
        if is_metaclass or key in (*ATTRIBUTE_HOOKS, SUBCLASS_HOOK) or not is_method:
            raise Forbidden(f"define `{name}.{key}`", needs)
        namespace[key] = Inert(f"{name}:{key}", needs)  # a method that may never be called
    for slot in namespace.get("__slots__", ()):
        if is_special(slot) and slot not in ("__dict__", "__weakref__"):
            sandbox.require("builtins", f"give `{name}` the slot `{slot}`")
    if any(issubclass(base, np.ndarray) for base in bases):
        inherited = (key for base in bases for it in base.__mro__ if is_own(it) for key in vars(it))
        for key in sorted(_BELIEVED_OF_ARRAYS.intersection([*namespace, *inherited])):
            sandbox.require("numpy", f"override `{key}` in the array class `{name}`")
    if "__module__" in namespace:
        namespace["__seal__"] = _ConstructorLock(sandbox)


def check_names(
    sandbox: Sandbox, name: str, bases: tuple[type, ...], keys: dict[str, bool]
) -> None:
    """Refuse early what `check` is sure to, so that a proxy can take the place of the class.

    `keys` says of each member whether it is a function.
    """
    is_metaclass = any(issubclass(unguarded(base), type) for base in bases)
    for key, is_function in keys.items():
        is_replaceable = (is_function or key == SUBCLASS_HOOK) and not is_metaclass
        if not (is_replaceable or _may_define(key, "", is_metaclass)):
            sandbox.require(_permission_for(key), f"define `{name}.{key}`")


def _permission_for(key: str) -> str:
    return "numpy" if key.startswith("__array") else "builtins"


def check_dataclass(sandbox: Sandbox, cls: type, fields: list[str]) -> None:
    """Call first: its generated methods are not confined, and could reach the real `strides`."""
    for base, needs in ((np.ndarray, "numpy"), (type, "builtins")):
        if issubclass(cls, base):
            sandbox.require(needs, f"derive the dataclass `{cls.__name__}` from `{base.__name__}`")
    for field in filter(is_special, fields):
        sandbox.require("builtins", f"give `{cls.__name__}` the field `{field}`")
    sandbox.masking.note_names(fields)


def would_mislead_numpy(cls: type, name: str) -> bool:
    """Whether an array class would inherit this member of `cls`, as it may from a mixin."""
    if name not in _BELIEVED_OF_ARRAYS:
        return False
    return any(issubclass(heir, np.ndarray) for heir in breadth_first([cls], type.__subclasses__))


def _may_inherit(base: type, is_metaclass: bool) -> bool:
    if is_metaclass:
        return base in (type, abc.ABCMeta) or (is_own(base) and issubclass(base, type))
    return is_own(base) or members.is_safe_base(base)


def _may_define(name: str, member: Any, is_metaclass: bool) -> bool:
    if name in members.LABELS:
        return name == "__doc__" or type(member) is str
    if not is_special(name):
        return True
    if is_metaclass:
        return name in members.OF_METACLASSES
    if name == SUBCLASS_HOOK:
        member = member.__func__ if type(member) is classmethod else None
    if name in (*ATTRIBUTE_HOOKS, SUBCLASS_HOOK):
        return is_loaded(member) and member.__code__.co_name == name and _takes_two(member.__code__)
    return name in members.PROTOCOLS or name in members.OWN_SPECIALS


def _takes_two(code: CodeType) -> bool:
    return code.co_argcount == 2 and not code.co_flags & inspect.CO_VARARGS
