"""The preconditions of a trace: what the names that its code used were bound to."""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any

from recursive.core.base.preconditions import Binding, Query, Slot, are_alike
from recursive.core.objects.directives import Scripted
from recursive.core.objects.instances import SCALARS
from recursive.core.objects.introspection import is_dunder
from recursive.core.objects.libraries import is_generated, is_library, user_bases, user_functions_in
from recursive.core.objects.mro import ABSENT
from recursive.core.ops.python import UNBOUND
from recursive.tracing.bytecode import summary_of
from recursive.tracing.recording import Recording
from recursive.tracing.snapshot import NamedSlot

Ask = Callable[[], Any]


class TracePreconditions:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._message = recording, recording.guards.message
        self._bindings: dict[tuple[int, object], Binding] = {}
        self.queries: dict[Hashable, Query] = {}
        self.classes: dict[int, type] = {}
        """The user's classes that the code has met."""
        self.functions: set[FunctionType] = set()
        self._listed: dict[int, tuple[Any, str]] = {}
        self.started: dict[CodeType, str] = {}
        """The code that has run, and its first line."""

    def fix(self, home: Any, name: str, value: Any, where: str | None = None) -> None:
        """Take for granted that a namespace, a class, a cell or a function has this value."""
        variable, expected = NamedSlot(home, name), UNBOUND if value is ABSENT else value
        self._bind(variable.slot, expected, f"what `{variable}` is bound to", where)

    def _bind(self, slot: Slot, value: Any, what: str, where: str | None = None) -> None:
        if (key := (id(slot.owner), slot.key)) not in self._bindings:
            self._bindings[key] = Binding(slot, value, self._message(what, where))

    def assume(self, key: Hashable, ask: Ask, answer: Any, slots: Ask, what: str) -> None:
        """Take for granted that `ask` goes on giving this answer."""
        self.queries.setdefault(key, Query(ask, answer, slots, self._message(what)))

    def fix_class(self, instance: object, name: str) -> None:
        self._bind(slot := Slot(instance, "__class__"), slot.read(), f"the class of `{name}`")

    def fix_lookup(self, cls: type, name: str, where: str | None = None) -> None:
        """Take for granted that no class before the one that has this member gains one."""
        for base in cls.__mro__:
            if name in vars(base):
                break
            if not is_library(base):
                self.fix(base, name, ABSENT, where)

    def fix_result(self, fn: Any, args: Any, kwargs: Any, result: object) -> None:
        """Assume that an `lru_cache` function goes on giving this result."""
        ask = functools.partial(fn, *args, **kwargs)
        key, slots = (fn, args, *kwargs.items()), functools.partial(_cache_entries, ask, result)
        self.assume(key, ask, result, slots, f"the result of `{fn.__name__}`")

    def fix_items(self, container: Any, name: str) -> None:
        """Assume the items of a library's container, into which no tracer can be put."""

        def ask() -> tuple[Any, ...]:
            is_mapping = isinstance(container, Mapping)
            return (*container, *container.values()) if is_mapping else tuple(container)

        if not all(type(item) in SCALARS or callable(item) for item in ask()):
            self._recording.refuse_effect(f"the reading of a `{type(container).__name__}`")
        self.assume(id(container), ask, ask(), list, f"what `{name}` holds")

    def fix_members(self, members: set[Any], name: str) -> None:
        ask: Ask = functools.partial(frozenset, members)
        slots = [Slot({name: members}, name)] if type(members) is set else []
        self.assume(id(members), ask, ask(), slots.copy, f"what `{name}` holds")

    def fix_names(self, home: Any) -> None:
        """Assume that a module, a class or a function neither gains nor loses a member."""
        what = f"which members `{getattr(home, '__name__', type(home).__name__)}` has"
        self._listed.setdefault(id(home), (vars(home).keys(), self._message(what)))

    def fix_environment(self, name: object) -> None:
        if type(name) is str:
            slot = Slot(vars(os.environ)["_data"], vars(os.environ)["encodekey"](name))
            self._bind(slot, slot.read(), f"the environment variable `{name}`")

    def finish(self) -> list[Binding]:
        """Add the methods and functions that have run. All must be as it was before the run."""
        for key, (names, message) in self._listed.items():
            ask, slots = functools.partial(_own_names, names), [Slot({"": names}, "")]
            self.queries[key] = Query(ask, ask(), slots.copy, message)
        special = {name for code in self.started for name in summary_of(code).special_methods}
        for cls in self.classes.values():
            for name in sorted(special):
                self.fix_lookup(cls, name)
            seen: set[str] = set()
            for base in user_bases(cls):
                for name, member in vars(base).items():
                    if name in ("__init__", "__new__"):
                        self._fix_generated(member)
                    for fn in self._started(functions_behind(member)):
                        self.functions.add(fn)
                        self.fix(base, name, member, self.started[fn.__code__])
                        if name not in seen:
                            self.fix_lookup(cls, name, self.started[fn.__code__])
                seen.update(vars(base))
        for fn in sorted(self._started(self.functions), key=lambda fn: fn.__qualname__):
            where = self.started[fn.__code__]
            self.fix(fn, "__code__", fn.__code__, where)
            self._fix_defaults(fn, where)
        return list(self._bindings.values())

    def _fix_generated(self, constructor: Any) -> None:
        """The defaults of a dataclass or a named tuple."""
        fn = constructor.__func__ if type(constructor) is staticmethod else constructor
        if type(fn) is FunctionType and is_generated(fn):
            self._fix_defaults(fn)

    def _fix_defaults(self, fn: FunctionType, where: str | None = None) -> None:
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(fn, name):
                self.fix(fn, name, defaults, where)
        for name, default in (fn.__kwdefaults__ or {}).items():
            self.fix(fn.__kwdefaults__, name, default, where)

    def _started(self, functions: Iterable[FunctionType]) -> list[FunctionType]:
        return [fn for fn in functions if fn.__code__ in self.started]


def functions_behind(member: Any) -> list[FunctionType]:
    """The functions behind a member that tracing follows into, as it does a large library's."""
    is_wrapped = issubclass(type(member), Scripted)
    return user_functions_in(
        getattr(member, "original", None) if is_wrapped else member, is_library
    )


def _own_names(names: Iterable[str]) -> frozenset[str]:
    """Less those that Python adds as it goes, such as `__warningregistry__`."""
    return frozenset(name for name in names if not is_dunder(name))


def _cache_entries(call: functools.partial[Any], result: object) -> list[Slot]:
    """The cache entries that may hold the result. A key starts with the arguments."""
    fn, args = call.func, call.args
    caches = [it for it in gc.get_referents(fn) if type(it) is dict and it is not vars(fn)]
    entries = [
        Slot(cache, key)
        for cache in caches
        for key in list(cache)
        if are_alike((key if type(key) is tuple else (key,))[: len(args)], args)
    ]
    return entries if are_alike(call(), result) else []
