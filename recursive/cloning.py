"""Copy an object graph, keeping identity, aliasing and cycles, in linear time without recursion.

What the root holds is state, and is copied. Three things are shared with the original: the memory
of parameters and read-only arrays; what cannot be copied, such as locks; and whatever only a
closure refers to, unless that leads back to state. Markers are dropped on the way.
"""

from __future__ import annotations

import copy
import random
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recursive.anatomy import ARRAY, INSTANCE, MARKERS, OPAQUE, Anatomy, anatomy_of
from recursive.arrays import Array, copy_together, overlapping_groups
from recursive.core.sealed import is_sealed, is_worth_sealing, sealed_copy
from recursive.markers import MarkedArray, Parameter, unmark
from recursive.objects import SCALARS, attributes, class_member, class_members, instance_dict, store
from recursive.slots import Kind, Place, slots_of
from recursive.tree import own_arrays


@dataclass(eq=False, slots=True)
class Node:
    original: Any
    anatomy: Anatomy
    place: Place
    is_state: bool
    parts: list[Any] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    holders: list[Node] = field(default_factory=list)
    is_copied: bool = False


class Cloner:
    """One copy. `substitute` gives what stands for an object; `keep` spares one.

    `sealing` has the `id` of each array whose copy is to be sealed.
    """

    def __init__(
        self,
        substitute: Callable[[Any], Any],
        keep: Callable[[Any], bool],
        share_memory: bool,
        sealing: Container[int] = (),
    ) -> None:
        self._sealing = sealing
        self._substitute, self._keep, self._share_memory = substitute, keep, share_memory
        self._substitutes: dict[int, tuple[Any, Any]] = {}
        self._nodes: dict[int, Node] = {}
        self._unexplored: deque[Node] = deque()
        self._sentinels: dict[str, set[int]] = {}
        self._clones: dict[int, Any] = {id(shared): shared for shared in global_generators()}

    def clone(self, root: Any, place: Place) -> Any:
        root = self._meet(root, None, place.step, is_state=True)
        if node := self._nodes.get(id(root)):
            node.place = place
        self._explore()
        self._copy_arrays()
        self._spread_copying()
        copied = [node for node in self._nodes.values() if node.is_copied]
        for node in copied:
            if node.anatomy.empty:
                self._clones[id(node.original)] = node.anatomy.empty(node.original)
        for node in copied:
            if node.anatomy is OPAQUE:
                self._deepcopy(node.original)
        self._fill(copied)
        return self.clone_of(root)

    def outcomes(self) -> Iterator[tuple[Node, Any]]:
        """Each object that is state or was copied, with what stands for it in the copy."""
        for node in self._nodes.values():
            if (node.is_copied or node.is_state) and not issubclass(type(node.original), MARKERS):
                yield node, self.clone_of(node.original)

    # Finding the graph

    def _meet(self, value: Any, holder: Node | None, step: str, is_state: bool) -> Any:
        """Note that `holder` holds `value`, and give what is to be copied in its place."""
        if id(value) not in self._substitutes:
            self._substitutes[id(value)] = value, self._substitute(value)
        value = self._substitutes[id(value)][1]
        if (node := self._nodes.get(id(value))) is None:
            anatomy = anatomy_of(type(value))
            if anatomy is None or id(value) in self._clones or self._keep(value):
                return value
            if holder and anatomy is INSTANCE and self._is_sentinel(value):
                return value
            place = Place(step, holder.place if holder else None)
            node = self._nodes[id(value)] = Node(value, anatomy, place, is_state)
            self._unexplored.append(node)
        if holder:
            node.holders.append(holder)
        return value

    def _explore(self) -> None:
        """State first, so that what is both held and closed over counts as state."""
        borrowers = []
        while self._unexplored:
            node = self._unexplored.popleft()
            if node.anatomy.owns_parts:
                self._take_apart(node, is_state=True)
            else:
                borrowers.append(node)
        self._unexplored.extend(borrowers)
        while self._unexplored:
            self._take_apart(self._unexplored.popleft(), is_state=False)

    def _take_apart(self, node: Node, is_state: bool) -> None:
        parts = node.parts = list(node.anatomy.parts(node.original))
        is_mapping = issubclass(type(node.original), dict)
        for index, part in enumerate(parts):
            if type(part) not in SCALARS:
                key = parts[index & ~1] if is_mapping else index
                step = f"[{key!r}]" if type(key) in SCALARS else "[...]"
                step = "" if issubclass(type(node.original), MARKERS) else step
                parts[index] = self._meet(part, node, step, is_state)
        if node.anatomy.has_attributes:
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

    # Deciding what to copy

    def _copy_arrays(self) -> None:
        nodes = self._nodes
        parameters = {
            id(leaf.value)
            for node in nodes.values()
            if node.anatomy is INSTANCE and slots_of(node.original)
            for leaf in own_arrays(node.original)
            if leaf.kind is Kind.PARAMETER
        }
        for group in overlapping_groups(n.original for n in nodes.values() if n.anatomy is ARRAY):
            state = [array for array in group if nodes[id(array)].is_state]
            is_shared = not state or (
                self._share_memory
                and not any(array.dtype.hasobject for array in state)
                and (
                    any(type(array) is Parameter or id(array) in parameters for array in state)
                    or not any(array.flags.writeable for array in state)
                )
            )
            copies = map(unmark, group) if is_shared else self._copy_group(group)
            for array, clone in zip(group, copies, strict=True):
                if not is_shared and not isinstance(array, MarkedArray):
                    clone = clone if type(array) is np.ndarray else clone.view(type(array))
                self._clones[id(array)] = clone
                nodes[id(array)].is_copied = clone is not array

    def _copy_group(self, group: list[Array]) -> list[Array]:
        first, *others = group
        is_constant = id(first) in self._sealing or is_sealed(first)
        if is_constant and not others and is_worth_sealing(first):
            return [sealed_copy(first)]
        return copy_together(group)

    def _spread_copying(self) -> None:
        """Copy mutable state and markers, then whatever holds something that is copied."""
        for node in self._nodes.values():
            is_mutable = node.anatomy.build is None and node.anatomy is not ARRAY
            is_marker = issubclass(type(node.original), MARKERS)
            node.is_copied |= node.is_state and (is_mutable or is_marker)
        copied = [node for node in self._nodes.values() if node.is_copied]
        for node in _with_holders(copied, lambda holder: holder.anatomy is not ARRAY):
            node.is_copied = True

    # Making the copies

    def _deepcopy(self, original: object) -> None:
        """Our table of clones is the memo, so a library's object also comes to hold the clones."""
        finished = len(self._clones)
        try:
            self._clones[id(original)] = copy.deepcopy(original, self._clones)
        except Exception:
            while len(self._clones) > finished:
                self._clones.popitem()
            self._clones[id(original)] = original

    def _fill(self, nodes: list[Node]) -> None:
        """Hashing comes last, and from the inside out, since a hash may read the key's state."""
        frozen = [node for node in nodes if node.anatomy.hashes_parts and node.anatomy.build]
        waiting = {id(node.original) for node in _with_holders(frozen, lambda n: n.anatomy.build)}
        late = []
        for node in reversed(nodes):
            if node.anatomy.hashes_parts or not waiting.isdisjoint(map(id, node.parts)):
                late.append(node)
                continue
            self._fill_parts(node)
            self._fill_attributes(node, waiting)
            if not waiting.isdisjoint(map(id, node.attributes.values())):
                late.append(node)
        for node in late:
            self._fill_parts(node)
            self._fill_attributes(node, set())

    def _fill_parts(self, node: Node) -> None:
        parts = [self.clone_of(part) for part in node.parts]
        node.anatomy.fill(self.clone_of(node.original), node.original, parts)

    def _fill_attributes(self, node: Node, waiting: set[int]) -> None:
        """What is `waiting` goes in uncopied for now, which keeps the order of the attributes."""
        if not (held := node.attributes):
            return
        clone = self.clone_of(node.original)
        namespace = self._nodes.get(id(instance_dict(node.original)))
        if namespace and namespace.is_copied:  # as after `self.__dict__ = self`
            object.__setattr__(clone, "__dict__", self.clone_of(namespace.original))
        store(
            clone,
            {name: it if id(it) in waiting else self.clone_of(it) for name, it in held.items()},
        )

    def clone_of(self, value: Any) -> Any:
        """The copy of `value`. An immutable one is built now, after those that it is made of."""
        pending = list(self._unbuilt([value])) if id(value) in self._nodes else []
        while pending:
            node = pending[-1]
            if missing := list(self._unbuilt(node.parts)):
                pending += missing
                continue
            pending.pop()
            if node.anatomy.build and id(node.original) not in self._clones:
                parts = [self._clones.get(id(part), part) for part in node.parts]
                self._clones[id(node.original)] = node.anatomy.build(node.original, parts)
        return self._clones.get(id(value), value)

    def _unbuilt(self, values: Iterable[Any]) -> Iterator[Node]:
        nodes = (self._nodes.get(id(value)) for value in values if id(value) not in self._clones)
        return (node for node in nodes if node and node.is_copied)


def _with_holders(nodes: list[Node], counts: Callable[[Node], object]) -> set[Node]:
    """The nodes, and all that hold them by way of holders that count."""
    found, pending = set(nodes), list(nodes)
    while pending:
        for holder in pending.pop().holders:
            if holder not in found and counts(holder):
                found.add(holder)
                pending.append(holder)
    return found


def global_generators() -> list[object]:
    """`np.random.normal` is a bound method of one of these, and must keep drawing from it."""
    methods: list[Any] = [np.random.normal, random.random]
    of_numpy, of_python = (method.__self__ for method in methods)
    return [of_numpy, of_numpy._bit_generator, of_python]
