"""A quick test that a model is laid out as it was, which gradients make at each call."""

from __future__ import annotations

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from recursive.core.objects.arrays import owner_of
from recursive.core.objects.instances import (
    CONTAINERS,
    PLAIN,
    SCALARS,
    contents,
    instance_dict,
    is_module_class,
    items_in,
    nested_items,
)
from recursive.markers import Parameter
from recursive.slots import Handle, Kind, kinds_in_plain, slots_of, unwrap
from recursive.state.tree import (
    named_arrays,
)

_LONG = 32
"""A longer container with no parameter or submodule in it is data, such as a log of losses."""
_LEVELS = 3
"""How deep the quick look into data goes. Lists may be cyclic."""


class Structure:
    """The types and kinds of what a model holds, and which of its arrays are tied to parameters."""

    def __init__(self, model: object) -> None:
        parameters = {id(array) for _, array in named_arrays(model, Kind.PARAMETER)}
        self._arrays_of = _CheckGenerator(model, parameters).function()
        arrays = self._arrays_of(model) or ()
        self._parameters = [place for place, it in enumerate(arrays) if id(it) in parameters]
        self._sharing = self._sharing_of(arrays)
        self._seen = [*map(weakref.ref, arrays)]

    def fits(self, model: object) -> bool:
        try:
            arrays = self._arrays_of(model)
        except ValueError:  # something holds more or fewer items
            return False
        if arrays is None:
            return False
        seen = map(operator.call, self._seen)
        if len(arrays) == len(self._seen) and all(map(operator.is_, arrays, seen)):
            return True
        return self._sharing is not None and self._sharing_of(arrays) == self._sharing

    def _sharing_of(self, arrays: Sequence[Any]) -> dict[int, int] | None:
        """For each place that has a parameter, the first that has it. None if there is a view."""
        first = {id(owner_of(arrays[place])): place for place in reversed(self._parameters)}
        owners = enumerate(map(id, map(owner_of, arrays)))
        places = {place: first[owner] for place, owner in owners if owner in first}
        return places if all(arrays[a] is arrays[b] for a, b in places.items()) else None


class _CheckGenerator:
    """Writes a function that gives a model's arrays, or None if a type or a kind has changed.

    Straight-line code is several times faster than a loop. No text of the user's goes into it.
    """

    def __init__(self, model: object, parameters: set[int]) -> None:
        self._parameters = parameters
        self._lines: list[str] = []
        self._arrays: list[str] = []
        self._data: list[str] = []
        """The arrays in long containers, which come last since their number varies."""
        self._names: dict[str, Any] = {}
        self._count = itertools.count()
        self._holders, self._seen = [("model", model)], {id(model): "model"}
        for name, holder in self._holders:
            self._open(name, holder, is_root=holder is model)

    def function(self) -> Callable[[object], list[Any] | None]:
        body = "\n    ".join([*self._lines, f"return [{', '.join(self._arrays + self._data)}]"])
        exec(_compiled(f"def arrays_of(model):\n    {body}"), self._names)
        function: Callable[[object], list[Any] | None] = self._names.pop("arrays_of")
        return function

    def _open(self, name: str, holder: Any, is_root: bool) -> None:
        cls = type(holder)
        if is_root or not issubclass(cls, CONTAINERS):
            items, is_simple = _members(holder), _has_only_a_dict(holder)
            kinds = self._call(kinds_in_plain if is_simple else lambda it: slots_of(it).kinds, name)
            self._require(f"{kinds} == {self._constant(dict(slots_of(holder).kinds))}")
            read = f"{name}.__dict__.values()" if is_simple else self._call(_members, name)
        else:
            items = [*items_in(holder)]
            read = name if cls in (list, tuple) else self._call(items_in, name)
        names = [f"item_{next(self._count)}" for _ in items]
        self._lines.append(f"[{', '.join(names)}] = {read}")
        for inner, item in zip(names, items, strict=True):
            self._require(f"type({inner}) is {self._constant(type(item))}")
            self._follow(inner, item)

    def _follow(self, name: str, item: Any) -> None:
        if issubclass(type(item), np.ndarray):
            self._arrays.append(name)
        elif issubclass(type(item), CONTAINERS) or is_module_class(type(unwrap(item))):
            if (first := self._seen.setdefault(id(item), name)) != name:
                self._require(f"{name} is {first}")
            elif self._is_data(item):
                self._require(f"(in_{name} := {self._call(_arrays_in_data, name)}) is not None")
                self._data.append(f"*in_{name}")
            else:
                self._holders.append((name, item))

    def _is_data(self, item: Any) -> bool:
        if not issubclass(type(item), CONTAINERS) or len(items_in(item)) <= _LONG:
            return False
        arrays = _arrays_in_data(item)
        return arrays is not None and self._parameters.isdisjoint(map(id, arrays))

    def _require(self, condition: str) -> None:
        self._lines.append(f"if not {condition}: return None")

    def _call(self, function: Callable[[Any], object], argument: str) -> str:
        return f"{self._constant(function)}({argument})"

    def _constant(self, value: object) -> str:
        self._names[name := f"constant_{len(self._names)}"] = value
        return name


@functools.lru_cache(32)
def _compiled(text: str) -> CodeType:
    return compile(text, "<structure>", "exec")


def _members(module: object) -> list[Any]:
    return [*contents(unwrap(module)).values()]


def _has_only_a_dict(module: object) -> bool:
    cls = type(module)
    if cls.__getattribute__ is not object.__getattribute__ or not cls.__dictoffset__:
        return False
    is_special = issubclass(cls, (Handle, *CONTAINERS))
    return not is_special and contents(module).keys() == instance_dict(module).keys()


def _arrays_in_data(container: Any) -> list[Any] | None:
    """The arrays in a long container, or None if it holds a `Parameter` or a submodule."""
    level = items_in(container)
    for _ in range(_LEVELS):
        classes = set(map(type, level))
        if classes <= SCALARS:
            return []
        if classes <= PLAIN:
            return [item for item in level if type(item) is np.ndarray]
        if not classes <= {list, tuple}:
            break
        level = [*itertools.chain.from_iterable(level)]
    held = [*nested_items(container)]
    if any(type(it) is Parameter or is_module_class(type(unwrap(it))) for it in held):
        return None
    inner = (item for item in held if issubclass(type(item), CONTAINERS))
    items = itertools.chain.from_iterable(map(items_in, [container, *inner]))
    return [item for item in items if issubclass(type(item), np.ndarray)]
