"""The inputs and the attributes of a traced run: reading them, and recording what it writes.

An attribute is read when the code first asks for it, which a hook on its class reports. The slot
then holds a tracer until the run ends. A container is opened whole. Writes are found by comparing.
They go before the next operation, which may raise, and a guard that fails takes them back.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.convert.anatomy import anatomy_of
from recursive.core.ir import Node, Value
from recursive.core.objects.instances import SCALARS, has_only_attributes
from recursive.core.objects.libraries import is_large_library, is_library
from recursive.core.ops import python
from recursive.markers import MarkedArray
from recursive.state import tree
from recursive.tracing import contents
from recursive.tracing.contents import Contents, Name
from recursive.tracing.effects import is_driven
from recursive.tracing.guards import describe
from recursive.tracing.interception import Interceptor
from recursive.tracing.recording import Recording
from recursive.tracing.snapshot import is_holder
from recursive.tracing.tracers import NUMBERS, Operands

_FEW = 16
"""A longer run of numbers or strings is one constant, with one guard."""
_MAX_REBUILDS = 64
"""How often new containers that the code goes on changing are built again."""
_UNFINISHED = object()
"""Stands for a new container or object that was assigned, and that the code may yet change."""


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


class TracedState:
    def __init__(
        self, recording: Recording, watch: Callable[[type], None], is_copied: bool
    ) -> None:
        """`is_copied` says that the trace will run on a copy of the model, and not on itself."""
        self._recording, self._watch, self._is_copied = recording, watch, is_copied
        self._tape, self._guards = recording.tape, recording.guards
        self.interceptor = Interceptor(recording, self)
        self.holders: dict[int, Holder] = {}
        self.paths: dict[int, str] = {}
        """The dotted path of each of the model's submodules, by `id`."""
        self.required: list[Value] = []
        """The values that were not None."""
        self.pinned: list[tuple[object, str]] = []
        """The slots that hold a function, which a copy of the model cannot test for."""
        self._homes: dict[int, tuple[object, str]] = {}
        """For each part of the model, the attribute that leads to it."""
        self._arrays: dict[int, Any] = {}
        self.has_new_assignments = self.has_unheard_assignments = False
        self._containers: list[Any] = []
        self._last_items: tuple[list[int], list[Any]] = [], []
        self._unfinished: list[tuple[Any, list[Any]]] = []
        """The new objects that have been assigned, with what each held then."""
        self._rebuilds = 0
        self._written: dict[type, dict[Holder, list[Any]]] = {}

    def open_model(self, model: object, node: Value) -> None:
        """Note where all its parts lie, since closures and bound methods also lead to them."""
        self.paths[id(model)] = type(model).__name__
        for owner in tree.modules(model):
            for leaf in tree.leaves(owner):
                if type(leaf.keys[0]) is str and leaf.value is not model:
                    self._homes.setdefault(id(leaf.value), (owner, leaf.keys[0]))
                if has_only_attributes(type(leaf.value)) and id(leaf.value) not in self.paths:
                    steps = "".join(map(contents.step, leaf.keys[1:]))
                    named = f".{leaf.keys[0]}" * (leaf.name != ".".join(map(str, leaf.keys[1:])))
                    self.paths[id(leaf.value)] = f"{self.paths[id(owner)]}{named}{steps}"
                    self._watch(type(leaf.value))
        self._track(model, node, Origin(is_copied=self._is_copied))

    def open_outside(self, holder: Any, node: Value, name: str) -> Any:
        """Track a container or an object that a global or a closure holds."""
        is_object = has_only_attributes(type(holder))
        self._track(holder, node, Origin(outside=None if is_object else name))
        return holder

    def close(self) -> None:
        """Let go of every tracer."""
        self.holders.clear()
        self._arrays.clear()
        self._written.clear()
        self._guards.undo.clear()
        self._containers, self._last_items, self._unfinished = [], ([], []), []
        self.interceptor.close()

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
                self._guards.gives(type, node, cls)
            self._track(value, node, origin)
            return value
        if name := contents.wrapped_name(cls):
            recording.snapshot.add(inner := getattr(value, name), name)
            self._guards.gives(type, node, cls)
            self.open(inner, self._item(node, Name(name)), replace(origin, is_fixed=False))
            return value
        self._pin(value, node, origin)
        return self.interceptor.proxy_for(value)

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
        keys = _item_keys(held)
        if base := contents.base_of(target):
            self._containers.append((base, target))
            is_open = self._guard_shape(node, target, {key: held[key] for key in keys}, origin)
            keys = keys if is_open else []
        if is_library(type(target)):
            keys += [key for key in held if type(key) is Name]
        else:
            self._watch(type(target))
        for key in keys:
            self.read(holder, key)

    def _guard_shape(self, node: Value, container: Any, items: Contents, origin: Origin) -> bool:
        """Guard a container's length or keys. Gives whether its items still have to be opened."""
        cls = type(container)
        is_table = len(items) > _FEW and SCALARS.issuperset(map(type, items.values()))
        if is_table and cls in (dict, list, tuple):
            self._guards.equal(node, container, self._recording.speller.named(cls(container)))
            return False
        if origin.is_fixed:
            pass
        elif issubclass(cls, dict):
            self._guards.gives(list, node, list(items))
        else:
            self._guards.gives(len, node, len(items))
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
        elif origin.is_copied and origin.slot and _can_be_pinned(origin.slot[0], value):
            self.pinned.append(origin.slot)
        else:
            self._guards.identical(node, self._recording.speller.named(value))

    # Writing

    def catch_up(self) -> None:
        """Record the writes so far, if there are any. No hook reports those to containers."""
        lengths = [base.__len__(it) for base, it in self._containers]
        items = gc.get_referents(*[it for _, it in self._containers])
        (last_lengths, last_items), self._last_items = self._last_items, (lengths, items)
        is_same = lengths == last_lengths and _are_identical(items, last_items)
        if not all(_are_identical(_parts(it), held) for it, held in self._unfinished):
            is_same, self._rebuilds = False, self._rebuilds + 1
        if self.has_new_assignments or self.has_unheard_assignments or not is_same:
            self.has_new_assignments = False
            self.flush({}, is_early=True)

    def flush(
        self, built: dict[int, Value | None], is_last: bool = False, is_early: bool = False
    ) -> None:
        """Record the writes so far. If `is_early`, those that cannot be spelled yet may wait."""
        self._unfinished, waiting = [], None
        for holder in list(self.holders.values()):
            held, placed = contents.of(holder.target), holder.placed
            changed = [key for key in {**placed, **held} if _is_changed(holder, held, key)]
            is_reordered = (
                not changed and list(held) != list(placed) and Name not in map(type, held)
            )
            if not (changed or is_reordered):
                continue
            if holder.origin.outside and held.keys() != placed.keys():  # a log, or a cache
                if is_last:
                    self.interceptor.keep(holder.target, holder.origin.outside, held)
                continue
            new = {key: self._recording.speller.new_parts(held.get(key)) for key in changed}
            if is_early and (late := [key for key in changed if self._must_wait(holder, key, new)]):
                waiting = f"{describe(holder.node) or 'state'}{contents.step(late[0])}"
                continue
            written = self._written.setdefault(type(holder.target), {})
            written.setdefault(holder, []).extend(changed)
            if not is_last:
                self._prepare_undo(holder, held, changed)
            self._write(holder, held, changed, built)
            holder.seen.update((key, holder.seen.get(key)) for key in changed)
            holder.placed, holder.assigned = held, set()
            if is_early:
                held.update((key, _UNFINISHED) for key, made in new.items() if made)
                self._unfinished += [(it, _parts(it)) for made in new.values() for it in made or ()]
        self._recording.unrecorded = waiting
        for cls, changes in self._written.items() if is_last else ():
            self._guard_apart(cls, changes)

    def _must_wait(self, holder: Holder, key: Any, new: dict[Any, list[Any] | None]) -> bool:
        is_rebuilt = holder.placed.get(key) is _UNFINISHED
        return new[key] is None or (is_rebuilt and self._rebuilds > _MAX_REBUILDS)

    def _prepare_undo(self, holder: Holder, held: Contents, changed: list[Any]) -> None:
        self._guards.has_effect |= list(held) != list(holder.first)
        for key in changed:
            if key in holder.first and (type(key) is Name or held.keys() == holder.first.keys()):
                before = holder.reads.setdefault(key, self._item(holder.node, key))
                self._guards.undo[holder, key] = functools.partial(self._store, holder, key, before)
        if _item_keys(held) != _item_keys(holder.first):
            for key in _item_keys(holder.first):
                self._guards.undo.pop((holder, key), None)

    def _store(self, holder: Holder, key: Any, value: Value) -> Node:
        speller = self._recording.speller
        if type(key) is Name:
            return speller.store(holder.node, type(holder.target), key.name, value)
        return self._tape.fixed(python.SETITEM, [holder.node, speller.spell(key), value])

    def _guard_apart(self, cls: type, changes: dict[Holder, list[Any]]) -> None:
        """Guard that written objects are distinct, since reads through an alias are not ordered."""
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
        items, earlier = _item_keys(held), _item_keys(holder.placed)
        writes = []
        if (type(holder.target) not in (dict, list) and items != earlier) or (
            items[: len(earlier)] != earlier
        ):
            whole = {key: held[key] for key in items}
            is_mapping = issubclass(type(holder.target), dict)
            new = speller.spell(whole if is_mapping else list(whole.values()), built)
            writes.append(speller.call_method(node, "clear"))
            speller.call_method(node, "update" if is_mapping else "extend", new)
            changed = [key for key in changed if type(key) is Name]
        for key in changed:
            if type(holder.target) is list and key not in holder.placed:
                writes.append(speller.call_method(node, "append", values[key]))
            elif key in held:
                writes.append(self._store(holder, key, values[key]))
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


def _parts(made: Any) -> list[Any]:
    """A plain array counts as unchanged, since no traced value can be stored in one."""
    return list(made) if type(made) is set else list(contents.of(made).values())


def _are_identical(items: list[Any], others: list[Any]) -> bool:
    return len(items) == len(others) and all(map(operator.is_, items, others))


def _item_keys(held: Contents) -> list[Any]:
    return [key for key in held if type(key) is not Name]


def _is_changed(holder: Holder, held: Contents, key: Any) -> bool:
    if key not in held or key not in holder.placed or held[key] is not holder.placed[key]:
        return True
    return key in holder.assigned and key not in holder.seen  # it may hold another value next time


def _can_be_pinned(owner: object, value: object) -> bool:
    """Nothing could stop an assignment to a large library's object, which has no handle."""
    return not (is_large_library(owner) or _is_shared_by_copies(value))


def _is_shared_by_copies(value: object) -> bool:
    is_library_function = callable(value) and hasattr(value, "__name__") and is_library(value)
    return anatomy_of(type(value)) is None or (is_library_function and not _is_bound(value))


def _is_bound(fn: object) -> bool:
    return anatomy_of(type(getattr(fn, "__self__", 0))) is not None or hasattr(fn, "__wrapped__")
