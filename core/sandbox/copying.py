"""`copy` and `deepcopy` for confined code.

The standard ones do as an object's `__reduce__` and `__getstate__` tell them: they would put any
state into any object. These follow the same protocol, but check each attribute that they assign.
"""

from __future__ import annotations

import copy
import copyreg
import dataclasses
import enum
import operator
import re
import types
import weakref
from typing import Any

import numpy as np

from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.sandbox import members
from recursive.core.sandbox.guards import GuardRegistry
from recursive.core.sandbox.names import home_of, is_own, referent
from recursive.core.sandbox.proxies import Forbidden, Namespace, Proxy, exact
from recursive.core.sandbox.sandbox import Sandbox

GUARDS = GuardRegistry()

_ATOMS = (bool, bytes, complex, float, int, range, str, types.NoneType, types.EllipsisType)
_SHARED = (
    *(type, property, enum.Enum, re.Pattern, weakref.ref, Proxy),
    *(np.bool, np.dtype, np.number, np.ufunc, type(np.ma.masked)),
    *(types.BuiltinFunctionType, types.FunctionType, type(np.sum), type(np.random.default_rng)),
)


@GUARDS.function("copy:copy")
def _copy(sandbox: Sandbox, original: Any, x: Any) -> Any:
    if type(x := referent(x)) is Namespace:
        return x.copy()
    if not is_own(type(x)) or issubclass(type(x), _SHARED):
        return original(x)
    if (hook := class_member(type(x), "__copy__")) is not ABSENT:
        return hook(x)
    return _Copier(sandbox, None).rebuild(x)


@GUARDS.function("copy:deepcopy")
def _deepcopy(sandbox: Sandbox, _: Any, x: Any, memo: Any = None) -> Any:
    memo = {} if memo is None else memo
    if type(copier := memo.get(id(_Copier))) is not _Copier:
        copier = memo[id(_Copier)] = _Copier(sandbox, memo)
    return copier.copy(x)


@GUARDS.function("dataclasses:asdict", "dataclasses:astuple")
def _as_data(sandbox: Sandbox, original: Any, obj: Any) -> Any:
    def convert(value: Any) -> Any:
        if dataclasses.is_dataclass(type(value)):
            names = [field.name for field in dataclasses.fields(type(value))]
            found = {name: convert(sandbox.read(value, name)) for name in names}
            return found if original is dataclasses.asdict else tuple(found.values())
        if issubclass(type(value), tuple) and hasattr(value, "_fields"):
            return type(value)(*map(convert, value))
        if issubclass(type(value), list | tuple):
            return type(value)(map(convert, value))
        if issubclass(type(value), dict):
            (made := _copy(sandbox, copy.copy, value)).clear()
            for key, item in value.items():
                made[convert(key)] = convert(item)
            return made
        return _deepcopy(sandbox, None, value)

    if not dataclasses.is_dataclass(type(obj)):
        raise TypeError(f"{original.__name__}() should be called on dataclass instances")
    return convert(obj)


@GUARDS.member(object, "__getstate__")
def _get_state(sandbox: Sandbox, method: Any, owner: object, /) -> Any:
    if method is not vars(object)["__getstate__"] or not is_own(type(owner)):
        sandbox.require("builtins", f"read `{type(owner).__name__}.__getstate__`")
    return _detached(method(owner))


@GUARDS.setter(object, "__dict__")
def _set_namespace(sandbox: Sandbox, owner: object, state: Any) -> Any:
    """`self.__dict__ = state`, in `__setstate__`. Writes to `state` itself would go unchecked."""
    if sandbox.allows("builtins"):
        return state
    sources = sandbox.attributes.restoring.get(id(owner))
    if sources is None or type(state) is not dict or not is_own(type(owner)):
        raise Forbidden(f"assign `{type(owner).__name__}.__dict__`", "builtins")
    held = {exact(name): value for name, value in state.items()}
    for name in held:
        sandbox.attributes.check_write(owner, name)
    sources.append((state, list(state.values())))
    return held


def set_state(sandbox: Sandbox, hook: Any, owner: object, state: object) -> None:
    """Call a `__setstate__` of the program's. It may not notice that its `__dict__` is a copy."""
    sandbox.attributes.restoring[id(owner)] = sources = list[tuple[Any, list[Any]]]()
    try:
        hook(owner, state)
    finally:
        sandbox.attributes.restoring.pop(id(owner), None)
    shared = [*vars(type(owner)).values(), *getattr(hook, "__globals__", {}).values()]
    for source, values in sources:
        is_changed = list(map(id, source.values())) != list(map(id, values))
        if is_changed or any(source is it for it in shared):
            raise Forbidden(f"share the `__dict__` of a `{type(owner).__name__}`", "builtins")


class _Copier:
    """`memo` is the one that confined code sees, and None for a shallow copy."""

    def __init__(self, sandbox: Sandbox, memo: dict[int, Any] | None) -> None:
        self._sandbox, self._memo = sandbox, memo
        self._copies: dict[int, tuple[Any, object]] = {}

    def copy(self, x: Any, is_private: bool = False) -> Any:
        """The state of a library's object `is_private`: the memo has no say in it."""
        cls = type(x := referent(x))
        if self._memo is None or cls in _ATOMS or issubclass(cls, _SHARED):
            return x
        if not is_private and id(x) in self._memo:
            return self._memo[id(x)]
        if id(x) not in self._copies:
            made = self._make(x, is_private)
            if id(x) not in self._copies:
                self._note(x, made)
        return self._copies[id(x)][0]

    def _note(self, x: object, made: Any) -> Any:
        self._copies[id(x)] = made, x
        return made

    def _make(self, x: Any, is_private: bool) -> Any:
        cls = type(x)

        def part(item: object) -> Any:
            return self.copy(item, is_private)

        if cls is list:
            (made := self._note(x, [])).extend(map(part, x))
            return made
        if cls in (dict, Namespace):
            (made := self._note(x, {})).update((part(key), part(x[key])) for key in x)
            return made
        if cls is tuple:
            items = tuple(map(part, x))
            return x if all(map(operator.is_, items, x)) else items
        if cls is types.MethodType:
            owner = self.copy(x.__self__, is_private=not is_own(type(x.__self__)))
            is_alike = type(owner) is type(x.__self__)
            return cls(x.__func__, owner if is_alike else x.__self__)
        if _is_confined(hook := class_member(cls, "__deepcopy__")):
            return hook(x, self._memo)
        return self._array(x) if issubclass(cls, np.ndarray) else self.rebuild(x)

    def _array(self, x: Any) -> Any:
        made = self._note(x, class_member(type(x), "copy")(x, order="K"))
        if (elements := np.asarray(made)).dtype.kind == "O":
            for index in np.ndindex(elements.shape):
                elements[index] = self.copy(elements[index])
        elif elements.dtype.names and elements.dtype.hasobject:
            self._sandbox.require("numpy", "deep-copy a structured array that holds objects")
            return copy.deepcopy(x)
        return made

    def rebuild(self, x: Any) -> Any:
        cls = type(x)
        is_library = not is_own(cls)
        is_plain = cls is object or members.is_described(cls) or members.is_record(cls)
        if is_library and not is_plain and home_of(cls) not in ("builtins", "itertools"):
            self._sandbox.require(home_of(cls) or "builtins", f"copy a `{cls.__name__}`")
        reduce = copyreg.dispatch_table.get(cls)
        recipe: Any = reduce(x) if reduce else class_member(cls, "__reduce_ex__")(x, 4)
        if isinstance(recipe, str):
            return x
        padded: list[Any] = [*recipe, None, None, None]
        make, arguments, state, items, pairs = padded[:5]
        made = self._note(x, make(*(self.copy(part, is_library) for part in arguments)))
        if state is not None:
            self._restore(made, self.copy(_detached(state), is_library), is_library)
        for item in items or ():
            made.append(self.copy(item))
        for key, value in pairs or ():
            made[self.copy(key)] = self.copy(value)
        return made

    def _restore(self, made: Any, state: Any, is_library: bool) -> None:
        hook = class_member(type(made), "__setstate__")
        if hook is not ABSENT and (is_library or _is_confined(hook)):
            set_state(self._sandbox, hook, made, state)
            return
        fields, slots = state if type(state) is tuple else (state, None)
        if fields:
            is_open = is_library and not members.is_record(type(made))
            (vars(made) if is_open else self._sandbox.attributes.namespace(made)).update(fields)
        for name, value in (slots or {}).items():
            (setattr if is_library else self._sandbox.attributes.write)(made, name, value)


def _is_confined(member: object) -> bool:
    return type(member) is types.FunctionType and is_own(member)


def _detached(state: Any) -> Any:
    """The default state may be the instance's real `__dict__`, alone or with its slots."""
    if type(state) is tuple and len(state) == 2 and type(state[0]) is dict:
        return dict(state[0]), state[1]
    return dict(state) if type(state) is dict else state
