"""Hooks on the user's classes, for as long as a trace runs, which report on their attributes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from recursive.core.objects.instances import attributes, instance_dict, overriding, slot_descriptors
from recursive.core.objects.introspection import is_dunder
from recursive.core.objects.mro import ABSENT, class_member
from recursive.core.ops import python
from recursive.module import Module
from recursive.slots import SLOTS_ATTRIBUTE
from recursive.tracing.bytecode import keys_probed
from recursive.tracing.contents import Name
from recursive.tracing.locations import is_ours
from recursive.tracing.recording import Recording
from recursive.tracing.state import Holder, Origin, TracedState
from recursive.tracing.tracers import plain

_LISTINGS = ("buffers", "named_buffers", "named_parameters", "parameters", "state_dict")
_UNHEARD = ("astype", "load_state_dict")


class AttributeHooks:
    def __init__(self, recording: Recording, is_copied: bool) -> None:
        self._recording = recording
        self._classes: list[type] = []
        self._hooks = contextlib.ExitStack()
        self.state = TracedState(recording, self.watch, is_copied)

    def watch(self, cls: type) -> None:
        if cls not in self._classes:
            self._classes.append(cls)
            self._hook(cls)
            self.state.interceptor.proxy_for(cls)  # which `type(self)` leads to

    def close(self) -> None:
        self._hooks.close()

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Remove the hooks for a while, since the compiler must not see them."""
        self.close()
        try:
            yield
        finally:
            for cls in self._classes:
                self._hook(cls)

    def _hook(self, cls: type) -> None:
        get, set_ = class_member(cls, "__getattribute__"), class_member(cls, "__setattr__")

        def holder_of(obj: object) -> Holder | None:
            if type(obj) is not cls or not self._recording.is_listening:
                return None
            return None if self.state.find(obj) is None else self.state.holders[id(obj)]

        def read(obj: object, name: str) -> Any:
            if holder := holder_of(obj):
                return self._read(holder, name, get)
            return get(obj, name)

        def write(obj: object, name: str, value: object) -> None:
            holder = holder_of(obj)
            set_(obj, name, value)
            if holder and name in attributes(obj) and not _has_setter(cls, name):
                holder.assigned.add(Name(name))
                self.state.has_new_assignments = True

        vars(write)["__wrapped__"] = set_
        self._hooks.enter_context(overriding(cls, "__getattribute__", read))
        self._hooks.enter_context(overriding(cls, "__setattr__", write))

    def _read(self, holder: Holder, name: str, get: Callable[[object, str], Any]) -> Any:
        obj, state, key = holder.target, self.state, Name(name)
        member = plain(class_member(type(obj), name))
        if name == "__dict__":
            self._guard_names(holder)
            for each in holder.first:
                self._open(holder, each)
        if is_dunder(name):
            return get(obj, name)
        if name in attributes(obj):
            self._open(holder, key)
            return get(obj, name)
        if name in (*_LISTINGS, *_UNHEARD) and member is vars(Module)[name]:
            return functools.partial(self._housekeep, obj, name)
        if member is ABSENT:
            self._guard_absence(holder, name)
        elif not hasattr(type(member), "__get__"):
            return self._read_through_instance(holder, name, lambda: member)
        elif type(member) is functools.cached_property:
            return self._read_through_instance(holder, name, lambda: self._cached(member, obj))
        elif not inspect.isdatadescriptor(member):
            self._guard_method(holder, name)
        if type(member) is property:
            state.interceptor.proxy_for(member.fget)
            return get(obj, name)
        return get(obj, name) if member is ABSENT else state.interceptor.proxy_for(get(obj, name))

    def _open(self, holder: Holder, key: Any) -> None:
        if key in holder.first and key not in holder.assigned and key != Name(SLOTS_ATTRIBUTE):
            self.state.read(holder, key)

    def _guard_names(self, holder: Holder) -> None:
        """The code gets the real dict, so only its bytecode tells which names it depends on."""
        reader = sys._getframe()
        while reader.f_back and reader.f_globals.get("__package__") == __package__:
            reader = reader.f_back
        if is_ours(reader.f_globals) or not type(holder.target).__dictoffset__:
            return
        if (keys := keys_probed(reader.f_code, reader.f_lasti)) is None:
            slots = slot_descriptors(type(holder.target))
            names = [it.name for it in holder.first if type(it) is Name and it.name not in slots]
            self._recording.guards.attributes(holder.node, names)
        for key in (key for key in keys or () if type(key) is str):
            if Name(key) not in holder.first:
                self._guard_method(holder, key)
            elif key in instance_dict(holder.target):
                self._recording.guards.has_own(holder.node, key)

    def _read_through_instance(self, holder: Holder, name: str, find: Callable[[], Any]) -> Any:
        """A value that the class supplies, and that an attribute could come to hide."""
        if (key := (Name, name)) not in holder.seen:
            recording, origin = self._recording, Origin(slot=(holder.target, name))
            recording.snapshot.add(value := find(), name)
            holder.reads[key] = recording.tape.shared(python.GETATTR, [holder.node], name=name)
            holder.seen[key] = self.state.open(value, holder.reads[key], origin)
        return holder.seen[key]

    def _cached(self, member: functools.cached_property[Any], obj: object) -> Any:
        """Compiled code fills the cache when it first reads it, as Python would."""
        with self._recording.suspend([obj]), self._recording.paused():
            return member.func(obj)

    def _guard_absence(self, holder: Holder, name: str) -> None:
        has_fallback = class_member(type(holder.target), "__getattr__") is not ABSENT
        if Name(name) in holder.first:
            return
        if has_fallback:
            self._guard_method(holder, name)
        else:
            tape, spell = self._recording.tape, self._recording.speller.spell
            found = tape.call(spell(hasattr), holder.node, spell(name))
            self._recording.guards.truth(found, False)

    def _guard_method(self, holder: Holder, name: str) -> None:
        obj = holder.target
        if not type(obj).__dictoffset__:
            return
        if holder.node.node and holder.node.node.op is python.GLOBAL:  # the same on every call
            self.state.interceptor.preconditions.fix(instance_dict(obj), name, ABSENT)
        else:
            self._recording.guards.unhidden(holder.node, name)

    def _housekeep(self, module: Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """`Module` finds its arrays without asking for attributes, so no hook hears of it."""
        recording = self._recording
        if name in _UNHEARD:
            recording.refuse(f"`{name}` cannot be traced", "call it before or after the trace")
        with recording.suspend([]), recording.paused():
            listed = getattr(Module, name)(module, *args, **kwargs)
            items = list(listed.items() if name == "state_dict" else listed)

        def traced(array: Any) -> Any:
            found = self.state.find(array)
            return recording.refuse(f"`{name}` gives an untraced array") if found is None else found

        found = [(it[0], traced(it[1])) if type(it) is tuple else traced(it) for it in items]
        return dict(found) if name == "state_dict" else iter(found)


def _has_setter(cls: type, name: str) -> bool:
    return isinstance(class_member(cls, name), property)
