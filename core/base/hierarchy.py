"""Class-hierarchy analysis: which of the user's classes a program may meet.

Generated code tests for a hook only if some class here has it, so plain data costs nothing. Code
that relied on there being none is made again when one turns up. A frame that is already running
cannot be, so classes are looked for ahead of time, by the names that the code mentions.

Missing a class never changes a result. Python would then run that class's own methods.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakSet

from recursive.core.analysis.mentions import imported_by, mentions_of, with_module_members
from recursive.core.datamodel.hooks import ITERATION, VIEWS, Hook, Read
from recursive.core.objects.introspection import captured_by, is_class
from recursive.core.objects.libraries import (
    is_any_library,
    is_large_library,
    is_library,
    user_bases,
    user_functions_in,
)
from recursive.core.support.reachable import Worklist


class Dependent(Protocol):
    """Generated code that must be made again when another class is met."""

    def refresh(self) -> None: ...


class Hierarchy:
    def __init__(self, lock: threading.RLock, on_meeting: Callable[[type], None]) -> None:
        self.met: set[type] = set()
        """Every class that has been seen, including library classes."""
        self.has_large_library = False
        """Whether the code may call one, and so run functions that were not searched."""
        self._lock, self._on_meeting = lock, on_meeting
        self._classes: list[type] = []
        self._concerned: dict[Hook, set[type]] = {}
        self._dependents: dict[Hook, WeakSet[Dependent]] = {}
        self._surveyed: WeakKeyDictionary[FunctionType, CodeType] = WeakKeyDictionary()
        self._pending: Worklist[Any] = Worklist()

    @property
    def version(self) -> int:
        """Changes when `functions` may have."""
        return len(self._surveyed) + len(self._classes) + self.has_large_library

    def functions(self) -> list[FunctionType]:
        """All the user's functions that were found, with every method of the classes met."""
        with self._lock:
            return [*self._surveyed, *self._pending.waiting()]

    def surveyed(self) -> list[FunctionType]:
        """The functions that some code names, and that so may run."""
        with self._lock:
            return list(self._surveyed)

    def concerned(self, hook: Hook, dependent: Dependent | None = None) -> set[type]:
        """The growing set of classes that `hook` concerns. Its first refreshes `dependent`."""
        if hook not in self._concerned:
            with self._lock:
                classes: set[type] = set()
                for cls in filter(hook.concerns, self._classes):
                    _include(classes, cls, hook)
                self._concerned.setdefault(hook, classes)
        if dependent and not self._concerned[hook]:
            self._dependents.setdefault(hook, WeakSet()).add(dependent)
        return self._concerned[hook]

    def explore(self, root: object) -> None:
        """Note a class or a function, and the classes that its code could come to name."""
        with self._lock:
            known = len(self._classes)
            self._pending.add(root)
            for found in self._pending:
                self._meet(found if is_class(found) else type(found))
                self.has_large_library |= is_large_library(found)
                for fn in user_functions_in(found, is_library if found is root else is_any_library):
                    self._survey(fn)
            self._announce(self._classes[known:])

    def _meet(self, cls: type) -> None:
        """Record a class, and queue those of its methods that may run."""
        if cls in self.met:
            return
        self.met.add(cls)
        if is_any_library(cls) and cls is not defaultdict:  # which may call the user's factory
            return
        self._classes.append(cls)
        self._on_meeting(cls)
        self._pending.add(type(cls))
        for base in user_bases(cls):
            self.has_large_library |= is_large_library(base)
            for name, member in list(vars(base).items()):
                if name.startswith("__"):
                    self._pending.add(*user_functions_in(member))
                else:
                    self._pending.add_when_named(name, *user_functions_in(member))

    def _survey(self, fn: FunctionType) -> None:
        """Queue what a function may name."""
        if self._surveyed.get(fn) is fn.__code__:
            return
        self._surveyed[fn] = fn.__code__
        mentions, namespace = mentions_of(fn.__code__), fn.__globals__
        named = [namespace[name] for name in mentions.globals if name in namespace]
        self._pending.add(*with_module_members([*named, *imported_by(fn)], mentions.names))
        self._pending.add(*captured_by(fn).values())
        if "defaultdict" in mentions.names:
            self._pending.add(defaultdict)
        self._pending.mention(mentions.names)

    def _announce(self, new: list[type]) -> None:
        stale: set[Dependent] = set()
        for cls in new:
            for hook, classes in list(self._concerned.items()):
                if hook.concerns(cls):
                    _include(classes, cls, hook)
                    stale.update(self._dependents.pop(hook, ()))
        for dependent in stale:
            dependent.refresh()


def _include(classes: set[type], cls: type, hook: Hook) -> None:
    classes.add(cls)
    if isinstance(hook, Read):
        classes.add(super)  # which reads properties of the classes behind it
    if hook == ITERATION and Mapping in cls.__mro__:
        classes.update(VIEWS)
