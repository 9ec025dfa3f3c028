"""All that a call may change, so that it can be repeated and leave no trace."""

from __future__ import annotations

import array
import io
import itertools
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from recursive.convert.generators import global_generators
from recursive.convert.surroundings import Surroundings
from recursive.core.analysis.mentions import mentions_of
from recursive.core.objects.instances import derives_from, has_only_attributes
from recursive.core.objects.introspection import CONSTRUCTORS, cells_of, is_dunder
from recursive.core.objects.libraries import is_any_library, is_foreign
from recursive.slots import Place
from recursive.tracing.snapshot import NamedSlot, Snapshot, parts_of

_BUFFERS, _MEMORY_FILES = (bytearray, array.array), (io.BytesIO, io.StringIO)
_QUEUES = ("queue.Queue", "_queue.SimpleQueue", "multiprocessing.queues.Queue")
_ENDLESS = (itertools.count, itertools.cycle)


class CallSnapshot(Snapshot):
    """Of the arguments, the random streams, and all that `fn` and its callees name."""

    def __init__(self, fn: FunctionType, arguments: Sequence[tuple[str, Any]]) -> None:
        super().__init__()
        self._reached = Surroundings([fn], [value for _, value in arguments], None)
        self._roots = [*arguments, *((str(it), it) for it in self._variables_in_reach())]
        for it in self._reached.functions:
            self._roots.append((it.__name__, (it.__defaults__, it.__kwdefaults__, vars(it))))
        for name, value in [*self._roots, ("random", tuple(global_generators()))]:
            self.add(value, name)
        for value, place in [*self.objects.values()]:
            if issubclass(type(value), np.random.BitGenerator):  # `spawn` changes its seed
                self.add(value.seed_seq, str(place))

    def irreversible(self, originals: Surroundings) -> Iterator[tuple[Any, Place]]:
        """The iterators, files and queues that the code may use, and that cannot be put back.

        An endless iterator serves any number of calls, if it is a copy: not one of `originals`.
        """
        streams = {*map(id, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))}
        for value, place in self._named_objects():
            if (cls := type(value)) in _MEMORY_FILES or id(value) in streams:
                continue
            if cls in _ENDLESS and id(value) not in originals.objects:
                continue
            if issubclass(cls, io.IOBase) and value.closed:
                continue
            is_iterator = issubclass(cls, Iterator) and not has_only_attributes(cls)
            if is_iterator or derives_from(cls, *_QUEUES):
                yield value, place

    def _named_objects(self) -> Iterator[tuple[Any, Place]]:
        """Not those behind an attribute that no code spells, or only a constructor does."""
        code = (it.__code__ for it in self._reached.functions if it.__name__ not in CONSTRUCTORS)
        found, seen = [*map(mentions_of, code)], set[int]()
        steps = {f".{name}" for it in found for name in it.names | it.quoted}
        takes_any = any(it.is_reflective for it in found)
        for value, place in (pending := [(it, Place(name)) for name, it in self._roots]):
            if id(value) not in seen:
                seen.add(id(value))
                yield value, place
                pending += [
                    (part, Place(step, place))
                    for step, part in parts_of(value)
                    if takes_any or step in steps or not step.startswith(".")
                ]

    def _variables_in_reach(self) -> Iterator[NamedSlot]:
        """With those that the code may assign, and that do not exist yet."""
        reached, mentions = self._reached, self._reached.mentions
        for fn in reached.functions:
            found = mentions_of(fn.__code__)
            names = found.rebound_globals | (found.globals.keys() & fn.__globals__.keys())
            yield from (self.variable(fn.__globals__, name) for name in sorted(names))
            yield from (self.variable(cell, name) for name, cell in cells_of(fn).items())
        classes = {base for cls in reached.classes for base in cls.__mro__ if not is_foreign(base)}
        modules = [it for it in reached.objects.values() if type(it) is ModuleType]
        spelled = mentions.names | mentions.quoted
        assigned = {name for fn in reached.functions for name in mentions_of(fn.__code__).assigned}
        for home in (it for it in (*classes, *modules) if not is_any_library(it)):
            names = assigned | (vars(home).keys() & spelled)
            yield from (self.variable(home, it) for it in sorted(names) if not is_dunder(it))

    def state_of(self, value: Any) -> Any:
        if (cls := type(value)) in _BUFFERS:
            return value[:]
        if cls in _MEMORY_FILES and not value.closed:
            return value.getvalue(), value.tell()
        return value.state if cls is np.random.SeedSequence else super().state_of(value)

    def set_state(self, value: Any, state: Any) -> None:
        if (cls := type(value)) in _BUFFERS:
            value[:] = state
        elif cls in _MEMORY_FILES:
            if not value.closed and self.state_of(value) != state:
                value.seek(0)
                value.truncate(value.write(state[0]))
                value.seek(state[1])
        elif cls is np.random.SeedSequence:
            value.__init__(**state)  # its count of children is read-only
        else:
            super().set_state(value, state)

    def has_state(self, value: Any, state: Any) -> bool:
        if (cls := type(value)) is np.random.SeedSequence:
            return bool(value.n_children_spawned == state["n_children_spawned"])
        if cls in (*_BUFFERS, *_MEMORY_FILES):
            return bool(self.state_of(value) == state)
        return super().has_state(value, state)
