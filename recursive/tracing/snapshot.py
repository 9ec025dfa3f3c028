"""All the mutable state that a run may reach, kept so that it can be put back."""

from __future__ import annotations

import argparse
import gc
import pickle
import random
from collections.abc import Iterator
from types import CellType, FunctionType
from typing import Any

import numpy as np

from recursive.core.base.preconditions import Slot
from recursive.core.objects.arrays import is_same_array, owner_of
from recursive.core.objects.instances import CONTAINERS, SCALARS, attributes, has_only_attributes
from recursive.core.objects.introspection import cells_of, mentioned_names
from recursive.core.objects.libraries import is_library, user_functions_in
from recursive.core.objects.mro import ABSENT, class_members
from recursive.core.objects.parts import CODE
from recursive.core.ops.python import UNBOUND
from recursive.slots import Place
from recursive.state.views import PROXIES, ContainerView, behind
from recursive.tracing import contents

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


class NamedSlot:
    """A global, a closure's variable, or a member of a class, a module or a function."""

    def __init__(self, home: Any, name: str) -> None:
        self.home, self.name = home, name
        if type(home) is CellType:
            self.slot = Slot(home, "cell_contents")
        elif type(home) is dict or (type(home) is FunctionType and name.startswith("__")):
            self.slot = Slot(home, name)
        else:  # for a class, `vars` gives a read-only view of the dict
            view: Any = vars(home)
            self.slot = Slot(view if type(view) is dict else gc.get_referents(view)[0], name)

    def __str__(self) -> str:
        if type(self.home) in (CellType, dict):
            return self.name
        return f"{getattr(self.home, '__name__', type(self.home).__name__)}.{self.name}"

    def read(self) -> Any:
        return ABSENT if (value := self.slot.read()) is UNBOUND else value

    def write(self, value: Any) -> None:
        if value is self.read():
            return
        home, name = self.home, self.slot.key
        if type(home) is dict:
            home.pop(name) if value is ABSENT else home.update({name: value})
        else:
            base: Any = type if issubclass(type(home), type) else object
            base.__delattr__(home, name) if value is ABSENT else base.__setattr__(home, name, value)


States = dict[int, Any]
"""By the `id` of what has the state."""


class Snapshot:
    def __init__(self, copies_arrays: bool = True) -> None:
        self._copies_arrays = copies_arrays
        self.objects: dict[int, tuple[Any, Place]] = {}
        self.states: States = {}
        self._variables: dict[tuple[int, str], NamedSlot] = {}
        self._memory: set[int] = set()
        self._followed: set[int] = set()

    def variable(self, home: object, name: str) -> NamedSlot:
        return self._variables.setdefault((id(home), name), NamedSlot(home, name))

    def add(self, root: Any, name: str, follows_code: bool = False) -> None:
        """Keep what `root` holds as it is now. With `follows_code`, also what its code names."""
        seen = self._followed if follows_code else self.objects
        for value, place in (pending := [(root, Place(name))]):
            if type(value) in SCALARS or id(value) in seen:
                continue
            if follows_code:
                self._followed.add(id(value))
                pending += [(it, Place(it.name)) for it in self._named_by(value)]
            if id(value) not in self.objects:
                self.objects[id(value)] = value, place
                if (state := self.state_of(value)) is not ABSENT or type(value) is NamedSlot:
                    self.states[id(value)] = state
                if issubclass(type(value), np.ndarray):
                    self._memory.add(id(owner_of(value)))
            pending += [(part, Place(step, place)) for step, part in parts_of(value)]

    def holds_memory(self, array: Any) -> bool:
        return id(owner_of(array)) in self._memory

    def restore(self, states: States | None = None) -> None:
        """Last to first: of two arrays that overlap, the first was kept before any write."""
        for key, state in reversed((self.states if states is None else states).items()):
            self.set_state(self.objects[key][0], state)

    def changed(self) -> States:
        """The kept states that their objects no longer have."""
        kept = self.states.items()
        return {key: it for key, it in kept if not self.has_state(self.objects[key][0], it)}

    def has_state(self, value: Any, state: Any) -> bool:
        cls = type(value)
        if issubclass(cls, np.ndarray):
            return is_same_array(np.asarray(value), state)
        now = self.state_of(value)
        if issubclass(cls, GENERATORS):  # whose states hold arrays
            return pickle.dumps(now) == pickle.dumps(state)
        if cls is NamedSlot:
            return now is state
        return now == state if issubclass(cls, set) else contents.are_same(now, state)

    def state_of(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, np.ndarray):
            is_kept = self._copies_arrays and (value.flags.writeable or id(value) in self.states)
            return np.array(value, order="K") if is_kept else ABSENT
        if cls is NamedSlot:
            return value.read()
        if issubclass(cls, np.random.BitGenerator):
            return value.state
        if issubclass(cls, np.random.RandomState):
            return value.get_state(legacy=False)
        if issubclass(cls, random.Random) and not issubclass(cls, random.SystemRandom):
            return value.getstate()
        if issubclass(cls, set):
            return set(value)
        return contents.of(value) if is_holder(cls) else ABSENT

    def set_state(self, value: Any, state: Any) -> None:
        cls = type(value)
        if issubclass(cls, np.ndarray):
            if not is_same_array(plain := np.asarray(value), state):
                np.copyto(plain, state)
        elif cls is NamedSlot:
            value.write(state)
        elif issubclass(cls, np.random.BitGenerator):
            value.state = state
        elif issubclass(cls, np.random.RandomState):
            value.set_state(state)
        elif issubclass(cls, random.Random):
            value.setstate(state)
        elif issubclass(cls, set):
            value.intersection_update(state)
            value.update(state)
        else:
            contents.refill(value, state)

    def _named_by(self, value: object) -> Iterator[NamedSlot]:
        members = (
            class_members(type(value)).values() if has_only_attributes(type(value)) else [value]
        )
        for fn in (fn for member in members for fn in user_functions_in(member, is_library)):
            names = mentioned_names(fn)
            yield from (self.variable(fn.__globals__, it) for it in names & fn.__globals__.keys())
            yield from (self.variable(cell, name) for name, cell in cells_of(fn).items())


def is_holder(cls: type) -> bool:
    return (issubclass(cls, CONTAINERS) and not issubclass(cls, (tuple, ContainerView))) or (
        has_only_attributes(cls) or cls is argparse.Namespace
    )


def parts_of(value: Any) -> list[tuple[str, Any]]:
    cls = type(value)
    if issubclass(cls, PROXIES):
        return [("", behind(value))]
    if cls is NamedSlot:
        return [("", value.read())]
    if issubclass(cls, tuple):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if is_holder(cls):
        held = contents.of(value).items()
        return [(contents.step(key), it) for key, it in held if type(it) not in SCALARS]
    if cls is np.random.Generator:
        return [("", value.bit_generator)]
    if (anatomy := CODE.get(cls)) and anatomy.bound:
        return [("", part) for part in anatomy.parts(value)]
    if is_library(cls) and cls.__module__.startswith("scipy.stats"):  # it has a generator inside
        return [(f".{name}", part) for name, part in attributes(value).items()]
    return []
