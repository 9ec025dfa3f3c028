"""The objects of a model, and which holds which. Found in linear time, without recursion.

What the root holds is state. What only a closure refers to is in the graph too, but is not state.
What the model's code can also reach from outside is left out, with all that it holds.
"""

from __future__ import annotations

import copy
import enum
import inspect
import queue
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from typing import Any

import numpy as np

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.convert.anatomy import MARKERS, OPAQUE, anatomy_of, referents
from recursive.convert.generators import existing_global_generators, is_generator
from recursive.convert.memory import held_elsewhere, is_mapping
from recursive.convert.surroundings import Surroundings
from recursive.core.objects.arrays import owner_of
from recursive.core.objects.instances import (
    SCALARS,
    attributes,
    code_in,
    has_only_attributes,
    instance_dict,
    is_module_class,
)
from recursive.core.objects.mro import class_member, class_members
from recursive.core.objects.parts import INSTANCE, Anatomy
from recursive.core.support.reachable import breadth_first, reachable
from recursive.slots import RECORDS, Place, unwrap

_LEADING_OUTSIDE = (
    *(type, enum.Enum, types.ModuleType),
    *(types.GeneratorType, memoryview, queue.Queue, queue.SimpleQueue),
)
"""These cannot be copied, but lead to objects that could."""


class Share(enum.Flag):
    """What a copy has in common with its original, besides what cannot be copied."""

    NOTHING = 0
    PARAMETERS = enum.auto()
    """The memory of parameters and of read-only arrays."""
    MAPS = enum.auto()
    """Mapped files, shared memory, and the buffers of other objects."""
    SURROUNDINGS = enum.auto()
    """What the code can also reach by a global, a class attribute or a bound method's object."""
    CAPTURED = enum.auto()
    """What a stored closure has captured, unless the model made that closure."""
    ROOT = enum.auto()
    """The root too, if the code can reach it from outside."""
    PARTS = PARAMETERS | MAPS | SURROUNDINGS | CAPTURED
    ALL = PARTS | ROOT


@dataclass(eq=False, slots=True)
class ObjectNode:
    original: Any
    anatomy: Anatomy
    place: Place
    is_state: bool
    parts: list[Any] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    holders: list[int] = field(default_factory=list)
    """By `id`, since a cycle of nodes would keep the objects alive until the next collection."""
    is_copied: bool = False

    @property
    def held(self) -> list[Any]:
        return [*self.parts, *self.attributes.values()]

    @property
    def namespace(self) -> int:
        """The `id` of the dict that has its attributes or items, which others may have too."""
        has_own = self.anatomy.has_attributes and type(self.original).__dictoffset__
        return id(instance_dict(self.original) if has_own else self.original)


class ObjectGraph:
    """A model's objects. `substitute` gives what stands for one, and `keep` leaves one out.

    `code` has the classes and functions of the model that `root` is to become a part of.
    """

    def __init__(
        self,
        root: Any,
        place: Place,
        share: Share,
        substitute: Callable[[Any], Any],
        keep: Callable[[Any], bool],
        code: Iterable[Any] = (),
    ) -> None:
        self._share, self._substitute, self._keep = share, substitute, keep
        self._substitutes: dict[int, tuple[Any, Any]] = {}
        self._sentinels: dict[str, set[int]] = {}
        self.left_out: dict[int, Any] = {id(it): it for it in existing_global_generators()}
        self._source = record.session if (record := RECORDS.get(id(root))) else None
        self._outside: list[Any] = []
        self._open_cells: set[int] = set()
        """The captured variables that code outside the model has too."""
        self._unexplored: deque[ObjectNode] = deque()
        self.nodes: dict[int, ObjectNode] = {}
        self.root = self._explore(root, place)
        self._outside += self._uncopyable()
        self._boundary = None if Share.ROOT in share else self.root
        held = [node.original for node in self.nodes.values()]
        functions = [it for it in held if type(it) is types.FunctionType]
        self.code: set[Any] = {*map(type, held), *functions}
        code = {*code, *self.code}
        if Share.CAPTURED in share:
            self._outside += self._callers_closures([it for it in code if isinstance(it, type)])
        self.surroundings = Surroundings(code, self._outside, self._boundary)
        self.shared = self._reached_from_outside() if Share.SURROUNDINGS in share else []
        """What would have been in the graph, had the code no other way to it."""
        if Share.SURROUNDINGS in share:
            self.left_out.update(self.surroundings.objects)
            self.left_out.update((id(it), it) for it in self.shared)
        if self.shared:
            self.nodes = {}
            self.root = self._explore(root, place)
        del self._substitute  # a bound method of our own holder, as a rule

    def with_holders(
        self, nodes: list[ObjectNode], counts: Callable[[ObjectNode], object]
    ) -> set[ObjectNode]:
        """The nodes, and all that hold them by way of holders that count."""
        return reachable(
            nodes, lambda node: filter(counts, map(self.nodes.__getitem__, node.holders))
        )

    def _explore(self, root: Any, place: Place) -> Any:
        """State first, so that what is both held and closed over counts as state."""
        root = self._meet(root, None, place.step, is_state=True)
        if node := self.nodes.get(id(root)):
            node.place = place
        borrowers: list[ObjectNode] = []
        while self._unexplored:
            binders: list[ObjectNode] = []
            while self._unexplored:
                node = self._unexplored.popleft()
                if node.anatomy.bound and Share.SURROUNDINGS in self._share:
                    binders.append(node)
                elif node.anatomy.owns_parts:
                    self._take_apart(node, is_state=True)
                else:
                    borrowers.append(node)
            self._leave_out_lent(binders)
            for node in binders:
                self._take_apart(node, is_state=True)
        stored = (it.original for it in borrowers if type(it.original) is types.FunctionType)
        cells = [cell for fn in stored for cell in fn.__closure__ or ()]
        self._open_cells = set(map(id, held_elsewhere(cells)))
        self._unexplored.extend(borrowers)
        while self._unexplored:
            self._take_apart(self._unexplored.popleft(), is_state=False)
        for node in [node for node in self.nodes.values() if node.anatomy is OPAQUE]:
            inside = self._inside(node.original)
            node.parts = [self._meet(it, node, "", node.is_state) for it in inside]
        while self._unexplored:
            self._take_apart(node := self._unexplored.popleft(), node.is_state)
        return root

    def _inside(self, opaque: object) -> list[Any]:
        """The arrays in a library's object, and those of the model's objects that it leads to."""

        def is_part(value: Any) -> bool:
            is_known = id(value) in self.nodes or issubclass(type(value), np.ndarray)
            return is_known and value is not opaque

        def held_by(value: Any) -> Iterable[Any]:
            is_code = type(value) in (types.FunctionType, types.FrameType)
            if (
                is_code
                or is_part(value)
                or id(value) in self.left_out
                or not anatomy_of(type(value))
            ):
                return ()
            return (it for it in referents(value) if type(it) not in SCALARS)

        return list(filter(is_part, breadth_first([opaque], held_by)))

    def _meet(self, value: Any, holder: ObjectNode | None, step: str, is_state: bool) -> Any:
        """Note that `holder` holds `value`, and give what is to be copied in its place."""
        if id(unwrap(value)) in self.left_out or id(value) in self.left_out:
            return value
        if id(value) not in self._substitutes:
            self._substitutes[id(value)] = value, self._substitute(value)
        value = self._substitutes[id(value)][1]
        if (node := self.nodes.get(id(value))) is None:
            if issubclass(type(value), _LEADING_OUTSIDE):
                self._outside.append(value)
                return value
            anatomy = anatomy_of(type(value))
            if anatomy is OPAQUE and not holder and has_only_attributes(type(value)):
                anatomy = INSTANCE  # a large library's object is scripted as any other
            if anatomy is None or id(value) in self.left_out or self._keep(value):
                return value
            if holder and anatomy is INSTANCE and self._is_sentinel(value):
                return value
            if anatomy is OPAQUE and is_mapping(value):
                self._outside.append(value)
                return value
            if holder and Share.CAPTURED not in self._share:  # a replica needs a stream of its own
                is_captured = type(holder.original) is types.CellType or bool(holder.anatomy.bound)
                is_state |= is_captured and is_generator(value)
            place = Place(step, holder.place if holder else None)
            node = self.nodes[id(value)] = ObjectNode(value, anatomy, place, is_state)
            self._unexplored.append(node)
        if holder:
            node.holders.append(id(holder.original))
        return value

    def _take_apart(self, node: ObjectNode, is_state: bool) -> None:
        parts = node.parts = list(node.anatomy.parts(node.original))
        is_dict = issubclass(type(node.original), dict)
        for index, part in enumerate(parts):
            if type(part) not in SCALARS:
                key = parts[index & ~1] if is_dict else index
                step = f"[{key!r}]" if type(key) in SCALARS else "[...]"
                step = "" if issubclass(type(node.original), MARKERS) else step
                parts[index] = self._meet(part, node, step, is_state)
        # A copy of a `memmap` is in no file, and must not name one.
        if node.anatomy.has_attributes and type(node.original) is not np.memmap:
            held = node.attributes = attributes(node.original)
            unnamed = class_member(type(node.original), "__items_in__")
            for name, value in held.items():
                if type(value) not in SCALARS:
                    step = "" if name == unnamed else f".{name}"
                    held[name] = self._meet(value, node, step, is_state)

    def _is_sentinel(self, instance: object) -> bool:
        """Whether this is a global with no state or methods, made to be tested with `is`."""
        cls = type(instance)
        if attributes(instance) or callable(instance):
            return False
        if not all(name.startswith("__") for name in class_members(cls)):
            return False
        if cls.__module__ not in self._sentinels:
            namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
            self._sentinels[cls.__module__] = set(map(id, namespace.values()))
        return id(instance) in self._sentinels[cls.__module__]

    # What lies outside

    def _uncopyable(self) -> Iterator[Any]:
        """The library's objects that the copy must share, and whose parts it so must share too."""
        opaque = [node for node in self.nodes.values() if node.anatomy is OPAQUE and node.parts]
        if not (opaque and Share.SURROUNDINGS in self._share):
            return
        own = self._state_in([self.root], lambda node: node.anatomy is not OPAQUE)
        for node in opaque:
            try:
                trial = copy.deepcopy(node.original, {id(it): it for it in node.parts})
            except Exception:
                trial = node.original
            if trial is node.original or self._cuts_ties(node, trial, own):
                yield node.original

    def _cuts_ties(self, opaque: ObjectNode, trial: object, own: set[int]) -> bool:
        """Whether its copy has let go of the model's `own` state, by ignoring the memo."""
        tied = own & self._state_in(opaque.parts)
        return bool(tied) and not tied <= self._state_in(self._inside(trial))

    def _state_in(
        self, values: list[Any], is_entered: Callable[[ObjectNode], bool] = lambda _: True
    ) -> set[int]:
        """The `id` of each mutable object that these lead to. An array stands for its memory."""

        def nodes_of(held: list[Any]) -> Iterator[ObjectNode]:
            return filter(is_entered, filter(None, (self.nodes.get(id(it)) for it in held)))

        found = reachable(nodes_of(values), lambda node: nodes_of(node.held))
        state = [node.original for node in found if _would_be_copied(node)]
        return {*map(id, state), *map(id, _owners([*values, *state]))}

    def _leave_out_lent(self, binders: list[ObjectNode]) -> None:
        """The list behind a stored `log.append` is the caller's, unless no one else has it."""
        if not (bound := [it for node in binders for it in self._bound_by(node)]):
            return
        own = set(map(id, _owners(node.original for node in self.nodes.values())))
        views = {id(it): it for it in bound if type(it) is np.ndarray and it.base is not None}
        bound += [it for it in _owners(views.values()) if id(it) not in own]
        del views  # which would count as a holder
        for lent in held_elsewhere(bound):
            self.left_out[id(lent)] = lent
            self._outside.append(lent)

    def _bound_by(self, node: ObjectNode) -> Iterator[Any]:
        assert node.anatomy.bound
        for value in _flattened(node.anatomy.bound(node.original)):
            is_met = id(value) in self._substitutes or id(unwrap(value)) in self.nodes
            record = RECORDS.get(id(value))
            is_converted = record is not None and record.session is self._source
            is_state = is_met or is_converted or is_generator(value)
            if not is_state and anatomy_of(type(value)) and not inspect.isroutine(value):
                yield value

    def _callers_closures(self, classes: list[type]) -> Iterator[types.FunctionType]:
        """The stored functions that no method has made, and that do not merely wire up modules."""
        own: set[int] | None = None
        for node in self.nodes.values():
            if node.is_state and type(fn := node.original) is types.FunctionType:
                own = own or {id(code) for cls in classes for code in code_in(cls)}
                if id(fn.__code__) not in own and not self._is_wiring(node):
                    yield fn

    def _is_wiring(self, closure: ObjectNode) -> bool:
        """Whether it captures its holder, or submodules in variables that are its alone."""

        def is_link(node: ObjectNode) -> bool:
            return callable(node.original) and not is_module_class(type(node.original))

        def behind(node: ObjectNode) -> Iterator[ObjectNode]:
            is_wrapping = type(node.original) in (types.CellType, tuple)
            return self._held_by(node) if is_wrapping or is_link(node) else iter(())

        modules = (n for n in reachable([closure], behind) if is_module_class(type(n.original)))
        places = {node.place for node in modules if node.is_state}
        if places and self._open_cells.isdisjoint(map(id, closure.parts)):
            return True
        place: Place | None = closure.place
        while places and place and place not in places:
            place = place.parent
        return place in places

    def _reached_from_outside(self) -> list[Any]:
        reached = self.surroundings.objects
        met = (new for old, new in self._substitutes.values() if id(old) in reached)
        keys = {*map(id, met), *reached, *self._known_by_id()} & self.nodes.keys()
        namespaces = {*reached, *self.surroundings.namespaces}
        keys.update(key for key, node in self.nodes.items() if node.namespace in namespaces)
        keys.discard(id(self._boundary))
        found = reachable(map(self.nodes.__getitem__, keys), self._held_by)
        return [node.original for node in found if _would_be_copied(node)]

    def _known_by_id(self) -> set[int]:
        """The `id` of each object that the code may know by number, as in `TABLE[id(self)]`."""
        if not self.surroundings.takes_addresses:
            return set()
        held = (it for node in self.nodes.values() for it in node.held)
        numbers = self.surroundings.integers() | {it for it in held if type(it) is int}
        hashed = (key for key, it in self.nodes.items() if object.__hash__(it.original) in numbers)
        return {*numbers, *hashed}

    def _held_by(self, node: ObjectNode) -> Iterator[ObjectNode]:
        held = (self.nodes.get(id(it)) for it in node.held)
        return (it for it in held if it and it.original is not self._boundary)


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flattened(value) if type(value) is tuple else (value,)


def _owners(values: Iterable[Any]) -> Iterator[Any]:
    """What owns the memory of each array among these."""
    return (owner_of(it) for it in values if issubclass(type(it), np.ndarray))


def _would_be_copied(node: ObjectNode) -> bool:
    """A function or a tuple is copied only for the sake of what it holds."""
    return node.anatomy.build is None or issubclass(type(node.original), MARKERS)


def shares_state(model: object) -> bool:
    """Whether the model's code has another way to some of its state, which no copy would split."""
    place = Place(type(model).__name__)
    graph = ObjectGraph(model, place, Share.SURROUNDINGS | Share.ROOT, unwrap, lambda _: False)
    held = _owners(node.original for node in graph.nodes.values())
    overlaps = not set(map(id, _owners(graph.left_out.values()))).isdisjoint(map(id, held))
    return overlaps or bool(graph.shared)
