"""Class-hierarchy analysis: which of the user's classes a program may meet.

Generated code tests for a hook only if some class here has it, so plain data costs nothing. Code
that relied on there being none is made again when one turns up. A frame that is already running
cannot be, so classes are looked for ahead of time, by the names that the code mentions.

Missing a class never changes a result. Python would then run that class's own methods.
"""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet

from recursive.core.base.bindings import names_used
from recursive.core.datamodel import mixins
from recursive.core.datamodel.hooks import ITERATION, Hook, Read
from recursive.core.objects.introspection import mentioned_names
from recursive.core.objects.libraries import is_library, user_functions_in


class Dependent(Protocol):
    def refresh(self) -> None: ...


class Hierarchy:
    def __init__(self, lock: threading.RLock, on_meeting: Callable[[type], None]) -> None:
        self.met: set[type] = set()
        """Every class that was shown to us, the library's too."""
        self._lock, self._on_meeting = lock, on_meeting
        self._classes: list[type] = []
        self._concerned: dict[Hook, set[type]] = {}
        self._dependents: dict[Hook, WeakSet[Dependent]] = {}
        self._surveyed: WeakKeyDictionary[FunctionType, CodeType] = WeakKeyDictionary()
        self._mentioned: set[str] = set()
        self._unmentioned: dict[str, list[FunctionType]] = {}

    @property
    def version(self) -> int:
        """Changes when `functions` may have."""
        return len(self._surveyed) + len(self._classes)

    def functions(self) -> list[FunctionType]:
        """All the user's functions that were found, with every method of the classes met."""
        with self._lock:
            return [*self._surveyed, *(fn for fns in self._unmentioned.values() for fn in fns)]

    def surveyed(self) -> list[FunctionType]:
        """Those of them that may run."""
        with self._lock:
            return list(self._surveyed)

    def concerned(self, hook: Hook, dependent: Dependent | None = None) -> set[type]:
        """The growing set of classes that `hook` concerns. `dependent` hears of its first."""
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
            pending = [root]
            while pending:
                found = pending.pop()
                if issubclass(type(found), type):
                    pending += self._meet(found)  # type: ignore[arg-type]
                elif type(found) is not FunctionType:
                    pending += [*user_functions_in(found), *self._meet(type(found))]
                else:
                    for fn in user_functions_in(found):
                        pending += self._survey(fn)
            self._announce(self._classes[known:])

    def _meet(self, cls: type) -> list[object]:
        """Record a class, and give those of its methods that may run."""
        if cls in self.met:
            return []
        self.met.add(cls)
        if is_library(cls) and cls is not defaultdict:  # which may call the user's factory
            return []
        self._classes.append(cls)
        self._on_meeting(cls)
        found: list[object] = [type(cls)]
        for base in cls.__mro__:
            for name, member in () if is_library(base) else list(vars(base).items()):
                if name in self._mentioned or name.startswith("__"):
                    found += user_functions_in(member)
                else:
                    self._unmentioned.setdefault(name, []).extend(user_functions_in(member))
        return found

    def _survey(self, fn: FunctionType) -> list[object]:
        """What a function may name. Its code object tells, with no parsing."""
        if self._surveyed.get(fn) is fn.__code__:
            return []
        names = mentioned_names(fn)
        self._surveyed[fn] = fn.__code__
        found = list(_members(fn.__globals__, names_used(fn, "LOAD_GLOBAL")).values())
        found += imported_by(fn)
        opened: set[ModuleType] = set()
        for module in found:  # which grows, since a package leads on to its modules
            if type(module) is ModuleType and module not in opened and not is_library(module):
                opened.add(module)
                found += _members(vars(module), names).values()
        if "defaultdict" in names:
            found.append(defaultdict)
        for cell in fn.__closure__ or ():
            with suppress(ValueError):  # it is empty
                found.append(cell.cell_contents)
        for name in names - self._mentioned:
            found += self._unmentioned.pop(name, ())
        self._mentioned |= names
        return found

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
        classes.update(mixins.VIEWS)


def imported_by(fn: FunctionType) -> Iterator[object]:
    """The modules, already loaded, that the function's own `import` statements may mean."""
    package = fn.__globals__.get("__package__")
    for name in names_used(fn, "IMPORT_NAME"):
        for meant in (name, name.partition(".")[0], f"{package}.{name}".rstrip(".")):
            yield sys.modules.get(meant)


def _members(namespace: dict[str, object], names: Iterable[str]) -> dict[str, object]:
    return {name: namespace[name] for name in names if name in namespace}
