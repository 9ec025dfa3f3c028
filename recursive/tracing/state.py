"""The inputs and the attributes of a traced run: reading them, and recording what it writes.

An attribute is read when the code first asks for it, which a hook on its class reports. The slot
then holds a tracer until the run ends. A container is opened whole. Writes are found by comparing,
and go at the end of the trace, so a guard that fails leaves every slot as it was.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from recursive import tree
from recursive.anatomy import anatomy_of
from recursive.core.base.boundary import is_library
from recursive.core.ir import Value
from recursive.core.ops import python
from recursive.markers import MarkedArray
from recursive.objects import SCALARS, is_module_class
from recursive.tracing import contents
from recursive.tracing.contents import Contents, Name
from recursive.tracing.operands import Operands
from recursive.tracing.recording import Recording
from recursive.tracing.snapshot import is_holder
from recursive.tracing.stand_ins import is_driven
from recursive.tracing.surroundings import Surroundings
from recursive.tracing.tracers import NUMBERS

_FEW = 16
"""A longer run of numbers or strings is one constant, with one guard."""


@dataclass(frozen=True)
class Origin:
    """How a value came into the trace."""

    is_fixed: bool = False
    """The caller makes sure of its numbers and settings, which so need no guards."""
    slot: tuple[object, str] | None = None
    """The attribute that holds it, in a model that will be copied."""
    is_copied: bool = False
    outside: str | None = None
    """The variable that holds it, with only containers between."""


@dataclass(eq=False)
class Holder:
    """A container or an object that outlives the call."""

    target: Any
    node: Value
    origin: Origin
    first: Contents
    placed: Contents
    """What the trace knows it to hold."""
    reads: dict[Any, Value] = field(default_factory=dict)
    seen: dict[Any, Any] = field(default_factory=dict)
    """What the code was given for each key that it has read."""
    assigned: set[Any] = field(default_factory=set)


class State:
    def __init__(
        self, recording: Recording, watch: Callable[[type], None], is_copied: bool
    ) -> None:
        """`is_copied` says that the trace will run on a copy of the model, and not on itself."""
        self._recording, self._watch, self._is_copied = recording, watch, is_copied
        self._tape, self._guards = recording.tape, recording.guards
        self.surroundings = Surroundings(recording, self)
        self.holders: dict[int, Holder] = {}
        self.paths: dict[int, str] = {}
        """Those of the model's submodules."""
        self.required: list[Value] = []
        """The values that were not None."""
        self.pinned: list[tuple[object, str]] = []
        """The slots that hold a function, which a copy of the model cannot test for."""
        self._homes: dict[int, tuple[object, str]] = {}
        """For each part of the model, the attribute that leads to it."""
        self._arrays: dict[int, Any] = {}

    def open_model(self, model: object, node: Value) -> None:
        """Note where all its parts lie, since closures and bound methods also lead to them."""
        self.paths[id(model)] = type(model).__name__
        for owner in tree.modules(model):
            for leaf in tree.leaves(owner):
                if type(leaf.keys[0]) is str and leaf.value is not model:
                    self._homes.setdefault(id(leaf.value), (owner, leaf.keys[0]))
                if is_module_class(type(leaf.value)) and id(leaf.value) not in self.paths:
                    steps = "".join(map(contents.step, leaf.keys[1:]))
                    named = f".{leaf.keys[0]}" * (leaf.name != ".".join(map(str, leaf.keys[1:])))
                    self.paths[id(leaf.value)] = f"{self.paths[id(owner)]}{named}{steps}"
                    self._watch(type(leaf.value))
        self._track(model, node, Origin(is_copied=self._is_copied))

    def open_outside(self, holder: Any, node: Value, name: str) -> Any:
        """For a container or an object that a global or a closure holds."""
        is_object = is_module_class(type(holder))
        self._track(holder, node, Origin(outside=None if is_object else name))
        return holder

    def close(self) -> None:
        """Let go of every tracer."""
        self.holders.clear()
        self._arrays.clear()
        self.surroundings.close()

    def find(self, value: object) -> Any:
        """What the code gets for a part of the model, however it came by it. Else None."""
        if id(value) not in self.holders and (home := self._homes.pop(id(value), None)):
            owner, name = home
            if self.find(owner) is not None:
                self.read(self.holders[id(owner)], Name(name))
        return value if id(value) in self.holders else self._arrays.get(id(value))

    # Reading

    def open(self, value: Any, node: Value, origin: Origin) -> Any:
        """What the code gets in place of `value`, which the trace has as `node`."""
        cls, recording = type(value), self._recording
        if issubclass(cls, np.ndarray):
            self.required += [] if origin.is_fixed else [node]
            plain = node
            if issubclass(cls, MarkedArray):
                recording.marked.add(node)
            if issubclass(cls, MarkedArray) and not origin.is_copied:  # native code needs it plain
                plain = self._tape.call(recording.speller.spell(np.asarray), node)
            tracer = recording.tracer(value, plain, is_data=origin.outside is None)
            tracer = recording.identities.lasting(tracer, node)
            if origin.slot:
                self._arrays.setdefault(id(value), tracer)
            return tracer
        if cls in NUMBERS or issubclass(cls, np.number):
            if origin.is_fixed and cls is int:  # a float stays a value, which may need a gradient
                return value
            if isinstance(value, (float, np.floating)) and not (origin.slot or origin.outside):
                recording.float_arguments.add(node)
            self.required += [] if origin.is_fixed else [node]
            return recording.tracer(value, node, is_data=False)
        if is_driven(value):
            return recording.tracer(value, node, is_data=False)
        if issubclass(cls, tuple):
            if not self._guard_shape(node, value, dict(enumerate(value)), origin):
                return value
            items = [self.open(it, self._item(node, i), origin) for i, it in enumerate(value)]
            return contents.with_items(value, items)
        if is_holder(cls):
            if known := self.holders.get(id(value)):
                self._guards.identical(node, known.node)
                return value
            if not contents.base_of(value):
                self._guards.kind(node, cls)
            self._track(value, node, origin)
            return value
        if name := contents.wrapped_name(cls):
            recording.snapshot.add(inner := getattr(value, name), name)
            self._guards.kind(node, cls)
            self.open(inner, self._item(node, Name(name)), replace(origin, is_fixed=False))
            return value
        self._pin(value, node, origin)
        return self.surroundings.stand_in(value)

    def read(self, holder: Holder, key: Any) -> Any:
        """Open one slot, with what it held at the start."""
        if key not in holder.seen:
            origin, first = holder.origin, holder.first[key]
            if type(key) is Name and not is_library(type(holder.target)):
                origin = Origin(slot=(holder.target, key.name), is_copied=origin.is_copied)
            holder.seen[key] = first  # for a cycle
            holder.reads[key] = self._item(holder.node, key)
            holder.seen[key] = seen = self.open(first, holder.reads[key], origin)
            if key not in holder.assigned and holder.placed.get(key) is first:
                holder.placed[key] = seen
                contents.replace(holder.target, key, first, seen)
        return holder.seen[key]

    def _item(self, node: Value, key: Any) -> Value:
        if type(key) is Name:
            return self._tape.shared(python.GETATTR, [node], name=key.name)
        return self._tape.shared(python.GETITEM, [node, self._recording.speller.spell(key)])

    def _track(self, target: Any, node: Value, origin: Origin) -> None:
        held = contents.of(target)
        holder = self.holders[id(target)] = Holder(target, node, origin, held, dict(held))
        self._recording.speller.known[id(target)] = node
        keys = [key for key in held if type(key) is not Name]
        if contents.base_of(target):
            is_open = self._guard_shape(node, target, {key: held[key] for key in keys}, origin)
            keys = keys if is_open else []
        if is_library(type(target)):
            keys += [key for key in held if type(key) is Name]
        else:
            self._watch(type(target))
        for key in keys:
            self.read(holder, key)

    def _guard_shape(self, node: Value, container: Any, items: Contents, origin: Origin) -> bool:
        """Gives whether the items still have to be opened."""
        cls = type(container)
        is_table = len(items) > _FEW and SCALARS.issuperset(map(type, items.values()))
        if is_table and cls in (dict, list, tuple):
            self._guards.equal(node, container, self._recording.speller.named(cls(container)))
            return False
        if origin.is_fixed:
            pass
        elif issubclass(cls, dict):
            self._guards.keys(node, list(items))
        else:
            self._guards.length(node, len(items))
        return True

    def _pin(self, value: Any, node: Value, origin: Origin) -> None:
        """Make sure that the slot still holds this setting or this function."""
        cls = type(value)
        if isinstance(value, Iterator):
            message = f"the state of a `{cls.__name__}` can be neither recorded nor put back"
            self._recording.refuse(message, "use an index into a list or an array")
        if origin.is_fixed:
            return
        if cls in SCALARS or issubclass(cls, (np.dtype, range, slice, frozenset, set)):
            self._guards.equal(node, frozenset(value) if cls is set else value)
        elif origin.is_copied and origin.slot and not _is_shared_by_copies(value):
            self.pinned.append(origin.slot)
        else:
            self._guards.identical(node, self._recording.speller.named(value))

    # Writing

    def flush(self, built: dict[int, Value | None], is_last: bool = False) -> None:
        """Record the writes so far."""
        written: dict[type, dict[Holder, list[Any]]] = {}
        for holder in list(self.holders.values()):
            held, placed = contents.of(holder.target), holder.placed
            changed = [key for key in {**placed, **held} if _is_changed(holder, held, key)]
            is_reordered = not changed and list(held) != list(placed) and not _has_names(held)
            if not (changed or is_reordered):
                continue
            if holder.origin.outside and held.keys() != placed.keys():  # a log, or a cache
                if is_last:
                    self.surroundings.keep(holder.target, holder.origin.outside, held)
                continue
            written.setdefault(type(holder.target), {})[holder] = changed
            self._write(holder, held, changed, built)
            holder.seen.update((key, holder.seen.get(key)) for key in changed)
            holder.placed, holder.assigned = held, set()
        for cls, changes in written.items():
            self._guard_apart(cls, changes)

    def _guard_apart(self, cls: type, changes: dict[Holder, list[Any]]) -> None:
        """Writes come last, so a read under another name would miss them."""
        changed = {key for keys in changes.values() for key in keys}
        exposed = [
            other.node
            for other in self.holders.values()
            if type(other.target) is cls
            if contents.base_of(other.target) or not changed.isdisjoint(other.seen)
        ]
        self._guards.all_distinct([holder.node for holder in changes], exposed)

    def _write(
        self, holder: Holder, held: Contents, changed: list[Any], built: dict[int, Value | None]
    ) -> None:
        tape, speller, node = self._tape, self._recording.speller, holder.node
        values = {key: speller.spell(held[key], built) for key in changed if key in held}
        items = [key for key in held if type(key) is not Name]
        writes = []
        if items != [key for key in holder.placed if type(key) is not Name]:
            whole = {key: held[key] for key in items}
            is_mapping = issubclass(type(holder.target), dict)
            new = speller.spell(whole if is_mapping else list(whole.values()), built)
            writes.append(speller.call_method(node, "clear"))
            speller.call_method(node, "update" if is_mapping else "extend", new)
            changed = [key for key in changed if type(key) is Name]
        for key in changed:
            if type(key) is not Name:
                writes.append(tape.fixed(python.SETITEM, [node, speller.spell(key), values[key]]))
            elif key in held:
                writes.append(speller.store(node, type(holder.target), key.name, values[key]))
            else:
                writes.append(tape.fixed(python.DELATTR, [node], name=key.name))
        tape.keep_after(writes[0], list(holder.reads.values()))

    @contextlib.contextmanager
    def concealed(self, arguments: Sequence[Any]) -> Iterator[None]:
        """Put the real values in every slot, for a callee that is not traced."""
        if any(id(argument) in self.holders for argument in arguments):
            self.flush({})
        unwrap = Operands(self.holders).unwrap
        traced = [(it.target, contents.of(it.target)) for it in self.holders.values()]
        real = [{key: unwrap(item) for key, item in held.items()} for _, held in traced]
        for (target, _), held in zip(traced, real, strict=True):
            contents.refill(target, held)
        try:
            yield
            for (target, _), held in zip(traced, real, strict=True):
                if not contents.are_same(contents.of(target), held):
                    message = f"compiled code changes a `{type(target).__name__}` that is traced"
                    self._recording.refuse(message, "script that object too, or return the value")
        finally:
            for target, held in traced:
                contents.refill(target, held)


def _is_changed(holder: Holder, held: Contents, key: Any) -> bool:
    if key not in held or key not in holder.placed or held[key] is not holder.placed[key]:
        return True
    return key in holder.assigned and key not in holder.seen  # it may hold another value next time


def _has_names(held: Contents) -> bool:
    return any(type(key) is Name for key in held)


def _is_shared_by_copies(value: object) -> bool:
    is_library_function = callable(value) and hasattr(value, "__name__") and is_library(value)
    return anatomy_of(type(value)) is None or (is_library_function and not _is_bound(value))


def _is_bound(fn: object) -> bool:
    return anatomy_of(type(getattr(fn, "__self__", 0))) is not None or hasattr(fn, "__wrapped__")
