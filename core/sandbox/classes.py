"""What a remade class may inherit and define."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from recursive.core.sandbox import members
from recursive.core.sandbox.names import home_of, is_dunder, is_loaded, is_own

if TYPE_CHECKING:
    from recursive.core.sandbox.sandbox import Sandbox

ATTRIBUTE_HOOKS = ("__getattr__", "__getattribute__")
"""Methods that could make up any special attribute. `emitter.py` keeps them from it, by name."""

_BOOKKEEPING = (
    *("__abstractmethods__", "__annotations__", "__classcell__", "__dataclass_params__"),
    *("__firstlineno__", "__orig_bases__", "__parameters__", "__static_attributes__"),
)
_LIBRARIES = (sys.stdlib_module_names - {"abc", "types"}) | {"numpy", "recursive", "scipy"}
_BELIEVED_OF_ARRAYS = frozenset(
    ["__getattribute__", "base", "dtype", "flags", "itemsize", "ndim", "shape", "strides", "view"]
)


def check(sandbox: Sandbox, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
    for base in bases:
        if not (is_own(base) or members.is_safe_base(base)):
            sandbox.require(home_of(base) or "builtins", f"derive `{name}` from `{base.__name__}`")
    if str(module := namespace.get("__module__")).partition(".")[0] in _LIBRARIES:
        sandbox.require("builtins", f"pass `{name}` off as a class of `{module}`")
    for key, member in namespace.items():
        if not _may_define(key, member):
            needs = "numpy" if key.startswith("__array") else "builtins"
            sandbox.require(needs, f"define `{name}.{key}`")
    slots = namespace.get("__slots__", ())
    for field in [
        *namespace.get("__annotations__", ()),
        *([slots] if type(slots) is str else slots),
    ]:
        if not _may_define(field, None) and field not in ("__dict__", "__weakref__"):
            sandbox.require("builtins", f"give `{name}` the field `{field}`")
    if any(issubclass(base, np.ndarray) for base in bases):
        _check_array_class(sandbox, name, bases, namespace)


def _may_define(name: str, member: Any) -> bool:
    if name in ATTRIBUTE_HOOKS:
        return is_loaded(member) and member.__code__.co_name == name and _takes_two(member.__code__)
    if name == "__dataclass_fields__":
        return type(member) is dict and all(type(f) is dataclasses.Field for f in member.values())
    groups = (members.PROTOCOLS, members.OWN_SPECIALS, members.LABELS, _BOOKKEEPING)
    return not is_dunder(name) or any(name in group for group in groups)


def _takes_two(code: CodeType) -> bool:
    return code.co_argcount == 2 and not code.co_flags & inspect.CO_VARARGS


def _check_array_class(
    sandbox: Sandbox, name: str, bases: tuple[type, ...], namespace: dict[str, Any]
) -> None:
    inherited = [vars(one) for base in bases for one in base.__mro__ if is_own(one)]
    for key in sorted(_BELIEVED_OF_ARRAYS):
        if any(key in names for names in (namespace, *inherited)):
            sandbox.require("numpy", f"override `{key}` in the array class `{name}`")
    if any(base.__new__ is np.ndarray.__new__ for base in bases):  # it would take a buffer
        namespace.setdefault("__new__", sandbox.resolve("numpy:ndarray.__new__"))
