"""Copy an object graph, keeping identity, aliasing and cycles, in linear time without recursion.

State is copied, and so is whatever leads to a copy. Arrays may share their memory with the
original, and what cannot be copied, such as a lock, is shared. Markers are dropped on the way.
"""

from __future__ import annotations

import copy
from array import array as typed_array
from collections.abc import Container, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from recursive.convert.anatomy import MARKERS, OPAQUE
from recursive.convert.generators import existing_global_generators
from recursive.convert.memory import foreign_buffers, is_mapping, parameters_among
from recursive.convert.object_graph import ObjectGraph, ObjectNode, Share
from recursive.core.objects.arrays import (
    Array,
    can_move,
    copy_into,
    copy_together,
    overlapping_groups,
    owner_of,
)
from recursive.core.objects.instances import instance_dict, store
from recursive.core.objects.parts import ARRAY, INSTANCE
from recursive.core.support.reachable import depth_first
from recursive.core.support.sealed import is_sealed, is_worth_sealing, sealed_copy
from recursive.markers import MarkedArray, stored_view


class ObjectCloner:
    """One copy. `sealing` has the `id` of each array whose copy is to be sealed."""

    def __init__(self, graph: ObjectGraph, share: Share, sealing: Container[int] = ()) -> None:
        self._graph, self._nodes, self._share, self._sealing = graph, graph.nodes, share, sealing
        self._clones: dict[int, Any] = {id(it): it for it in existing_global_generators()}
        self._held = [instance_dict(it.original) for it in self._nodes.values() if it.attributes]
        """A call in another thread may free a `__dict__` that nothing refers to, and its `id`."""
        self._namespaces: dict[int, dict[str, Any]] = {}
        """The copy of each `__dict__`, by the `id` of the original."""
        if Share.SURROUNDINGS in share:  # a library's object may hold one of these too
            self._clones.update(graph.left_out)
        self.borrowed: set[int] = set()
        """The `id` of each array that stands for memory outside the model."""

    def clone(self, memo: dict[int, Any]) -> Any:
        """`memo` has earlier copies, by the `id` of their originals, and gains ours."""
        self._copy_arrays(memo)
        self._spread_copying()
        self._clones.update((key, memo[key]) for key in memo.keys() & self._nodes.keys())
        copied = [node for key, node in self._nodes.items() if node.is_copied and key not in memo]
        for node in copied:
            if empty := node.anatomy.empty:
                self._clones[id(node.original)] = empty(node.original, type(node.original))
        for node in copied:  # a `SimpleNamespace` can take no other `__dict__`
            if issubclass(type(node.original), SimpleNamespace) and node.namespace in self._nodes:
                self._clones[node.namespace] = instance_dict(self._clones[id(node.original)])
        for node in copied:
            if node.anatomy is OPAQUE:
                self._deepcopy(node.original)
        self._fill(copied)
        memo.update((id(node.original), self.clone_of(node.original)) for node in copied)
        memo.setdefault(id(memo), []).append([node.original for node in copied])  # as `copy` does
        return self.clone_of(self._graph.root)

    def outcomes(self) -> Iterator[tuple[ObjectNode, Any]]:
        """Each object that is state or was copied, with what stands for it in the copy."""
        for node in self._nodes.values():
            if (node.is_copied or node.is_state) and not issubclass(type(node.original), MARKERS):
                yield node, self.clone_of(node.original)

    def new_objects(self) -> list[Any]:
        """All the copies, those inside a library's objects too."""
        return [clone for key, clone in self._clones.items() if id(clone) != key]

    # Deciding what to copy

    def _copy_arrays(self, memo: dict[int, Any]) -> None:
        nodes = self._nodes
        held = [node.original for node in nodes.values() if node.anatomy is ARRAY]
        outside = self._outside_arrays(held)
        parameters = parameters_among(held) if Share.PARAMETERS in self._share else []
        arrays = {id(array): array for array in (*held, *outside, *parameters)}
        outside_keys, parameter_keys = set(map(id, outside)), set(map(id, parameters))
        for overlapping in overlapping_groups(arrays.values()) if held else ():
            group = [array for array in overlapping if id(array) in nodes]
            state = [array for array in group if nodes[id(array)].is_state]
            is_borrowed = not outside_keys.isdisjoint(map(id, overlapping))
            is_parameter = not parameter_keys.isdisjoint(map(id, overlapping))
            is_shared = not state or is_borrowed or is_parameter or self._is_constant(state)
            copies = map(stored_view, group) if is_shared else self._copy_group(group, memo)
            for array, clone in zip(group, copies, strict=True):
                if not is_shared and not isinstance(array, MarkedArray):
                    clone = clone if type(array) is np.ndarray else clone.view(type(array))
                self._clones[id(array)] = clone
                nodes[id(array)].is_copied = clone is not array
                if is_borrowed:
                    self.borrowed.add(id(clone))

    def _outside_arrays(self, held: list[Array]) -> list[Array]:
        """The arrays whose memory others can see: those of the surroundings, and those in maps."""
        foreign = set(map(id, foreign_buffers(held))) if Share.MAPS in self._share else set()
        outside = [array for array in held if self._is_in_map(array, foreign)]
        if Share.SURROUNDINGS in self._share:
            reached = self._graph.left_out
            outside += [array for array in held if id(owner_of(array)) in reached]
            outside += [it for it in reached.values() if issubclass(type(it), np.ndarray)]
        return outside

    def _is_in_map(self, array: Array, foreign: set[int]) -> bool:
        if is_mapping(owner := owner_of(array)):
            return Share.MAPS in self._share or not array.flags.writeable
        return id(owner) in foreign and not self._holds_buffer(owner)

    def _holds_buffer(self, owner: object) -> bool:
        node = self._nodes.get(id(owner))
        return bool(node and node.is_state) and type(owner) in (bytearray, typed_array)

    def _is_constant(self, arrays: list[Array]) -> bool:
        can_change = any(array.flags.writeable or array.dtype.hasobject for array in arrays)
        return Share.PARAMETERS in self._share and not can_change

    def _copy_group(self, group: list[Array], memo: dict[int, Any]) -> list[Array]:
        first, *others = group
        owner = owner_of(first)
        for whole in (owner, *group):
            if id(whole) in memo and can_move(group, whole, memo[id(whole)]):
                return copy_into(group, whole, memo[id(whole)])
        if self._holds_buffer(owner):
            self._deepcopy(owner)
            return copy_into(group, owner, self._clones[id(owner)])
        is_constant = id(first) in self._sealing or is_sealed(first)
        if is_constant and not others and is_worth_sealing(first):
            return [sealed_copy(first)]
        return copy_together(group)

    def _spread_copying(self) -> None:
        """Copy mutable state and markers, then whatever holds a copy or has its `__dict__`."""
        for node in self._nodes.values():
            is_mutable = node.anatomy.build is None and node.anatomy is not ARRAY
            is_marker = issubclass(type(node.original), MARKERS)
            node.is_copied |= node.is_state and (is_mutable or is_marker)
        copied = [node for node in self._nodes.values() if node.is_copied]
        while copied:
            for node in self._graph.with_holders(copied, lambda it: it.anatomy is not ARRAY):
                node.is_copied = True
            namespaces = {node.namespace for node in self._nodes.values() if node.is_copied}
            left = (node for node in self._nodes.values() if not node.is_copied)
            copied = [node for node in left if node.namespace in namespaces]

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

    def _fill(self, nodes: list[ObjectNode]) -> None:
        """Hashing comes last, and from the inside out, since a hash may read the key's state."""
        frozen = [node for node in nodes if node.anatomy.hashes_parts and node.anatomy.build]
        unbuilt = self._graph.with_holders(frozen, lambda holder: holder.anatomy.build)
        waiting = {id(node.original) for node in unbuilt}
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

    def _fill_parts(self, node: ObjectNode) -> None:
        parts = [self.clone_of(part) for part in node.parts]
        node.anatomy.fill(clone := self.clone_of(node.original), parts)
        if node.anatomy is ARRAY and not node.original.flags.writeable:
            clone.flags.writeable = False

    def _fill_attributes(self, node: ObjectNode, waiting: set[int]) -> None:
        """What is `waiting` goes in uncopied for now, which keeps the order of the attributes."""
        if not (held := node.attributes) and node.anatomy is not INSTANCE:
            return
        if type(clone := self.clone_of(node.original)).__dictoffset__:
            self._tie_namespace(node.namespace, clone)
        values = {name: it if id(it) in waiting else self.clone_of(it) for name, it in held.items()}
        store(clone, values)

    def _tie_namespace(self, key: int, clone: object) -> None:
        """A `__dict__` that is shared, or held as after `self.__dict__ = self`, stays so."""
        own, held = instance_dict(clone), self._nodes.get(key)
        first = self.clone_of(held.original) if held and held.is_copied else own
        if (namespace := self._namespaces.setdefault(key, first)) is not own:
            object.__setattr__(clone, "__dict__", namespace)

    def clone_of(self, value: Any) -> Any:
        """The copy of `value`. An immutable one is built now, after those that it is made of."""
        if id(value) in self._nodes and id(value) not in self._clones:
            start = self._unbuilt([value])
            for node in depth_first(start, lambda it: self._unbuilt(it.parts), is_post_order=True):
                old, build = node.original, node.anatomy.build
                if build:
                    parts = [self._clones.get(id(part), part) for part in node.parts]
                    self._clones[id(old)] = build(old, type(old), parts)
        return self._clones.get(id(value), value)

    def _unbuilt(self, values: Iterable[Any]) -> Iterator[ObjectNode]:
        nodes = (self._nodes.get(id(value)) for value in values if id(value) not in self._clones)
        return (node for node in nodes if node and node.is_copied)
