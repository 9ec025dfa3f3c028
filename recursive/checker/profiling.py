"""Profile a run in plain Python: its lines, and the types of parameters, results and attributes."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import os
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

from recursive.checker import hints
from recursive.checker.hints import Hint
from recursive.core.objects.instances import attributes
from recursive.core.objects.libraries import is_library_namespace

RESULT = "return"
_IN_FULL, _LATEST = 100, 8
"""After so many looks at a site, only so many of its last items are looked at."""


class Site(NamedTuple):
    """What an annotation can be on: a class's attribute, or a function's parameter or `RESULT`."""

    owner: type | CodeType
    name: str


def is_installed(path: str) -> bool:
    """Whether this file is a part of an installed package."""
    return not {"site-packages", "dist-packages"}.isdisjoint(os.path.realpath(path).split(os.sep))


class RunProfile:
    def __init__(self) -> None:
        self.seen: dict[Site, Hint] = defaultdict(frozenset)
        self.lines: set[tuple[str, int]] = set()
        self._sightings: Counter[Site] = Counter()

    def see_whole(self, instance: object) -> None:
        for name, value in attributes(instance).items():
            self._note(Site(type(instance), name), value)

    def _note(self, site: Site, value: object) -> None:
        if not (hint := hints.of_value(value)) <= self.seen[site]:
            self.seen[site] = hints.join(self.seen[site], hint)

    def _see(self, site: Site, value: Any) -> None:
        """Going through all of a growing container at each step would take quadratic time."""
        self._sightings[site] += 1
        if self._sightings[site] > _IN_FULL and type(value) in (list, deque, dict):
            items = value.items() if type(value) is dict else value
            value = type(value)(itertools.islice(reversed(items), _LATEST))
        self._note(site, value)

    def _see_attributes(self, instance: object, names: frozenset[str]) -> None:
        for name, value in attributes(instance).items():
            if name in names:
                self._see(Site(type(instance), name), value)

    @contextmanager
    def watching(self, installed_too: bool = True) -> Iterator[None]:
        """Without `installed_too`, a package's code is watched only when the user's calls it.

        That is for an import, which may bring in any number of packages.
        """
        is_left_out = functools.cache(lambda path: not installed_too and is_installed(path))

        def on_call(frame: FrameType, event: str, arg: object) -> Any:
            code, caller = frame.f_code, frame.f_back
            if is_left_out(code.co_filename) and not (caller and caller.f_trace):
                return None
            return None if is_library_namespace(frame.f_globals) else self._follow(frame)

        earlier = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _follow(self, frame: FrameType) -> Callable[..., Any]:
        code, line = frame.f_code, frame.f_lineno
        given = frame.f_locals if code.co_flags & inspect.CO_NEWLOCALS else {}
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        receiver = given.get(names[0]) if names else None
        stores, changed = _stores(code), frozenset(code.co_names)
        if not (code.co_flags & inspect.CO_GENERATOR and line != code.co_firstlineno):
            for name in filter(given.__contains__, names):  # on entering, and not on resuming
                self._see(Site(code, name), given[name])

        def on_event(frame: FrameType, event: str, result: object) -> Any:
            nonlocal line
            if line in stores:
                self._see_attributes(receiver, stores[line])
            self.lines.add((code.co_filename, line := frame.f_lineno))
            if event == "return":
                self._see_attributes(receiver, changed)  # its containers may have grown
                if dis.opname[code.co_code[frame.f_lasti]].startswith("RETURN"):
                    self._see(Site(code, RESULT), result)
            return on_event

        return on_event


@functools.lru_cache(maxsize=1024)
def _stores(code: CodeType) -> dict[int | None, frozenset[str]]:
    """The attributes that each line assigns."""
    stores: dict[int | None, frozenset[str]] = defaultdict(frozenset)
    for step in dis.get_instructions(code):
        if step.opname == "STORE_ATTR" and step.positions:
            stores[step.positions.lineno] |= {step.argval}
    return stores
