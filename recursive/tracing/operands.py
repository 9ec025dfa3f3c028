"""From tracers back to the values that they stand for."""

from __future__ import annotations

import copy
import operator
from collections.abc import Container
from typing import Any

import numpy as np

from recursive.core.objects.instances import CONTAINERS, SCALARS, is_module_class
from recursive.tracing import contents
from recursive.tracing.tracers import Intercepted, Tracer


class Operands:
    """Unwraps values, and notes what it finds in them.

    The objects whose `id` is in `lasting` stay themselves. Others are copied if they must be.
    """

    def __init__(self, lasting: Container[int] = ()) -> None:
        self._lasting = lasting
        self._seen: dict[int, Any] = {}
        self.tracers: list[Tracer] = []
        self.plain_arrays: list[Any] = []
        self.holders: list[Any] = []
        """The mutable containers and objects, as they were unwrapped."""

    def unwrap(self, value: Any) -> Any:
        cls = type(value)
        if cls in SCALARS:
            return value
        if issubclass(cls, Tracer):
            self.tracers.append(value)
            return value._value
        if cls is Intercepted:
            return value.__wrapped__
        if cls is slice:
            return slice(*map(self.unwrap, (value.start, value.stop, value.step)))
        if issubclass(cls, np.ndarray):
            self.plain_arrays.append(value)
        elif issubclass(cls, tuple):
            return contents.with_items(value, list(map(self.unwrap, value)))
        elif issubclass(cls, CONTAINERS) or is_module_class(cls):
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                if id(value) not in self._lasting:
                    self._seen[id(value)] = self._unwrap_holder(value)
                self.holders.append(self._seen[id(value)])
            return self._seen[id(value)]
        return value

    def _unwrap_holder(self, holder: Any) -> Any:
        held = contents.of(holder)
        plain = {key: self.unwrap(item) for key, item in held.items()}
        if all(map(operator.is_, held.values(), plain.values())):
            return holder
        cls = type(holder)
        made = copy.copy(holder) if issubclass(cls, CONTAINERS) else object.__new__(cls)
        contents.refill(made, plain)
        return made
