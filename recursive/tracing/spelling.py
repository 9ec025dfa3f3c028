"""Python values as nodes of a trace: displays for containers, and globals for other objects."""

from __future__ import annotations

import builtins
import cmath
import functools
import inspect
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from recursive.annotations.declared import describe
from recursive.convert.anatomy import anatomy_of
from recursive.core.frontend.scopes import NameSupply
from recursive.core.ir import Node, Value
from recursive.core.objects.arrays import is_same_array
from recursive.core.objects.instances import CONTAINERS, SCALARS, attributes, has_only_attributes
from recursive.core.objects.libraries import is_library
from recursive.core.objects.mro import ABSENT
from recursive.core.ops import python
from recursive.core.unparse.source import identifier
from recursive.module import Module
from recursive.tracing import contents
from recursive.tracing.tape import Tape
from recursive.tracing.tracers import Intercepted, Tracer

_LITERALS = (type(None), type(...), bool, int, str, bytes)
_MAX_DEPTH = 16
_NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.random", "numpy.lib.stride_tricks")


class Speller:
    def __init__(self, tape: Tape, taken: Iterable[str], refuse: Callable[..., NoReturn]) -> None:
        self._tape, self._refuse = tape, refuse
        self._parameters = {*taken}
        self.fresh_name = NameSupply(*self._parameters, *vars(builtins)).fresh
        self.namespace: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._copies: dict[int, Any] = {}
        self.known: dict[int, Value] = {}
        """The objects and containers that outlive the call, by `id`."""
        self.ids: dict[int, Value] = {}
        """The arrays whose `id` the code has taken, which each call must take anew."""

    def spell(self, value: Any, built: dict[int, Value | None] | None = None) -> Value:
        """Pass `built` for a value that leaves the trace, where its identity comes to matter."""
        cls, tape = type(value), self._tape
        if issubclass(cls, Tracer):
            return value._node if value._recording.tape is tape else self.spell(value._value, built)
        if cls is Intercepted:
            return self.spell(value.__wrapped__)
        if cls is int and value in self.ids:
            return tape.call(self.named(id), self.ids[value])
        if cls in _LITERALS or (cls in (float, complex) and cmath.isfinite(value)):
            return tape.constant(value)
        if id(value) in self.known and (built is not None or has_only_attributes(cls)):
            return self.known[id(value)]
        if cls is slice:
            return tape.floating(
                python.SLICE, map(self.spell, [value.start, value.stop, value.step])
            )
        if issubclass(cls, np.ndarray):
            return self._plain_array(value, built)
        if issubclass(cls, CONTAINERS) or has_only_attributes(cls):
            return self._once(value, built)
        if cls is set:
            return tape.fixed(python.SET, map(self.spell, value)).add_result()
        if cls is FunctionType and _is_closure(value):
            self._refuse(f"the closure `{value.__qualname__}` cannot be a value in a trace")
        if _is_bound(value) or (built is not None and _has_state(value)):
            self._refuse(f"{describe(value)} cannot be a value in a trace")
        return self.named(value)

    def new_parts(self, value: Any, depth: int = _MAX_DEPTH) -> list[Any] | None:
        """The mutable objects that spelling it would make anew. None if it cannot be spelled."""
        cls = type(value)
        if cls in SCALARS or issubclass(cls, (Tracer, Intercepted)) or id(value) in self.known:
            return []
        if issubclass(cls, np.ndarray):
            return [value]
        if cls is tuple or cls is set or (issubclass(cls, tuple) and hasattr(cls, "_make")):
            parts = list(value)
        elif cls in (list, dict, OrderedDict, deque, SimpleNamespace) or has_only_attributes(cls):
            parts = list(contents.of(value).values())
        elif issubclass(cls, CONTAINERS) or _is_closure(value) or _is_bound(value):
            return None
        else:
            return None if cls is not slice and _has_state(value) else []
        found = [] if issubclass(cls, tuple) else [value]
        for part in parts:
            if not depth or (inner := self.new_parts(part, depth - 1)) is None:
                return None
            found += inner
        return found

    def named(self, value: object, stem: str | None = None) -> Value:
        """The very object, as an attribute of NumPy or else as a global."""
        owner = getattr(value, "__self__", None) if callable(value) else None
        if type(owner) is np.ufunc:
            return self.attribute(self.named(owner), value.__name__)  # type: ignore[attr-defined]
        if (path := _path_in_numpy(value)) is None:
            return self._tape.floating(python.GLOBAL, name=self.name_for(value, stem))
        return functools.reduce(self.attribute, path, self.named(np, "np"))

    def name_for(self, value: object, stem: str | None = None) -> str:
        if id(value) not in self._names:
            own = getattr(value, "__name__", None) if callable(value) else None
            name = identifier((stem or (own if type(own) is str else "constant")).strip("_"))
            if name in self._parameters or vars(builtins).get(name, ABSENT) is not value:
                self.namespace[name := self.fresh_name(name)] = value
            self._names[id(value)] = name
        return self._names[id(value)]

    def attribute(self, owner: Value, name: str) -> Value:
        return self._tape.floating(python.GETATTR, [owner], name=name)

    def _plain_array(self, array: Any, built: dict[int, Value | None] | None) -> Value:
        """As it is now: the code may yet change it, and each call has made it anew."""
        copy = self._copies.get(id(array))
        if copy is None or not is_same_array(copy, array):
            copy = self._copies[id(array)] = array.copy(order="K")
            copy.flags.writeable = False
        if built is None:
            return self.named(copy)
        return self.call(np.copy, self.named(copy))

    def _once(self, value: Any, built: dict[int, Value | None] | None) -> Value:
        if built is None:
            return self._build(value, None)
        if id(value) not in built:
            built[id(value)] = None
            built[id(value)] = self._build(value, built)
        return built[id(value)] or self._refuse(f"{describe(value)} contains itself")

    def _build(self, value: Any, built: dict[int, Value | None] | None) -> Value:
        cls, tape = type(value), self._tape

        def parts(items: Iterable[Any]) -> list[Value]:
            return [self.spell(item, built) for item in items]

        if cls in (tuple, list):
            return tape.floating(python.TUPLE if cls is tuple else python.LIST, parts(value))
        if cls is dict:
            return tape.floating(python.DICT, parts(it for pair in value.items() for it in pair))
        if issubclass(cls, tuple) and hasattr(cls, "_make"):
            return self.call(cls, *parts(value))
        if cls is OrderedDict:
            return self.call(cls, self._build(dict(value), built))
        if cls is deque:
            return self.call(
                cls, tape.floating(python.LIST, parts(value)), self.spell(value.maxlen)
            )
        if cls is SimpleNamespace:
            inputs = [self.named(cls), *parts(vars(value).values())]
            return tape.floating(python.CALL, inputs, keywords=tuple(vars(value)))
        if not has_only_attributes(cls):
            self._refuse(f"{describe(value)} cannot be a value in a trace")
        held = attributes(value)
        made = self.call_method(self.named(object), "__new__", self.named(cls)).result
        for name, part in zip(held, parts(held.values()), strict=True):
            self.store(made, cls, name, part)
        return made

    def store(self, owner: Value, cls: type, name: str, value: Value) -> Node:
        """Set an attribute past the user's `__setattr__`, whose work the trace already holds."""
        own: Any = inspect.unwrap(cls.__setattr__)  # behind the hook that a trace puts there
        if own is Module.__setattr__ or type(own) is not FunctionType:
            return self._tape.fixed(python.SETATTR, [owner, value], name=name)
        store = self.attribute(self.named(object), "__setattr__")
        return self.fixed_call(store, owner, self._tape.constant(name), value)

    def call_method(self, owner: Value, name: str, *arguments: Value) -> Node:
        return self.fixed_call(self.attribute(owner, name), *arguments)

    def call(self, callee: object, *arguments: Value) -> Value:
        """A fixed call."""
        return self.fixed_call(self.named(callee), *arguments).result

    def fixed_call(self, callee: Value, /, *arguments: Value, **named: Value) -> Node:
        keywords = (*[None] * len(arguments), *named)
        inputs = [callee, *arguments, *named.values()]
        node = self._tape.fixed(python.CALL, inputs, keywords=keywords)
        node.add_result()
        return node


def _is_closure(value: Any) -> bool:
    return type(value) is FunctionType and bool(value.__closure__) and not is_library(value)


def _is_bound(value: object) -> bool:
    cls = type(value)
    is_method = cls is MethodType and not is_library(value)
    return is_method or cls is functools.partial or issubclass(cls, Iterator)


def _has_state(value: object) -> bool:
    """Whether one such object could not serve for those that each call would make."""
    cls = type(value)
    is_value = cls.__hash__ not in (None, object.__hash__)
    return not (is_value or callable(value) or anatomy_of(cls) is None)


def _path_in_numpy(value: object) -> list[str] | None:
    name = getattr(value, "__name__", None) if callable(value) else None
    for module in _NUMPY_MODULES if isinstance(name, str) else ():
        if getattr(sys.modules.get(module), "__dict__", {}).get(name) is value:
            return [*module.split(".")[1:], str(name)]
    return None
