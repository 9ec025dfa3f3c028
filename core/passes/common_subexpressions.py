"""Reuse what an earlier node, in this block or one around it, has already found or checked.

    %a = load_attribute[w](%self)       becomes        %a = load_attribute[w](%self)
    %b = unbox(%a, %first)                             %b = unbox(%a, %first)
    %c = load_attribute[w](%self)                      return(%a)
    %d = unbox(%c, %second)
    %e = box(%d)
    return(%e)

A read is reused only if no write that could change it lies between. On entering a loop, all its
writes count as done. Arrays that Python could tell apart stay apart.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Scalar, Singleton
from recursive.core.analysis import heap_effects, queries
from recursive.core.analysis.aliases import Aliases
from recursive.core.ir import Block, Effect, Graph, Node, Trait, Value
from recursive.core.library import shipped_numpy as np
from recursive.core.ops import arrays, checks, control, objects

_UNREPEATABLE = Effect.WRITES | Effect.WRITES_HEAP | Effect.CAPTURES | Effect.JUMPS


def merge_common_subexpressions(graph: Graph) -> None:
    _Merger(graph).visit(graph.body, ChainMap())


@dataclass(frozen=True)
class _Available:
    """The results of an earlier node, and when it ran."""

    results: list[Value]
    time: int


class _Merger:
    """Replaces each node with an equal earlier one, if no write has come between."""

    def __init__(self, graph: Graph) -> None:
        self.aliases = Aliases(graph)
        self.time = 0
        self.last_write: dict[Value | heap_effects.Place, int] = {}

    def visit(self, block: Block, known: ChainMap[Hashable, _Available]) -> None:
        kept = []
        for node in block.nodes:
            results = _shortcut(node)
            if results is None and self._is_repeatable(node):
                results = self._look_up(node, known)
            if results is not None:
                node.replace_results(results)
                continue
            kept.append(node)
            for writer in node.walk() if node.op in control.LOOPS else [node]:
                self._note_writes(writer)
            if node.op is objects.STORE_ATTRIBUTE:
                self._forward(node, known)
            for inner in node.blocks:
                self.visit(inner, known.new_child())
        block.replace_nodes(kept)

    def _is_repeatable(self, node: Node) -> bool:
        if Trait.KEEPS_IDENTITY in node.op.traits:
            return True
        if node.blocks or node.op.effects & _UNREPEATABLE or node.op is checks.SAFEPOINT:
            return False
        if queries.allocates_array(node):
            aliases = self.aliases
            return not any(it in aliases.written or it in aliases.escaping for it in node.results)
        return True

    def _look_up(self, node: Node, known: ChainMap[Hashable, _Available]) -> list[Value] | None:
        """The results of an equal node that still hold. Failing that, remember these."""
        key = _key(node)
        needs_own_object = Trait.KEEPS_IDENTITY not in node.op.traits and any(
            isinstance(result.type, Array) and any(map(_may_expose, result.users))
            for result in node.results
        )
        if (earlier := known.get(key)) and not needs_own_object:
            places: list[Value | heap_effects.Place] = [*heap_effects.places_read(node)]
            if Effect.READS in node.op.effects:
                places += [root for value in node.inputs for root in self.aliases.roots(value)]
            if all(self.last_write.get(place, 0) <= earlier.time for place in places):
                return earlier.results
        known[key] = _Available(node.results, self.time)
        return None

    def _note_writes(self, node: Node) -> None:
        self.time += 1
        places = *heap_effects.places_written(node), *self.aliases.written_by(node)
        self.last_write.update(dict.fromkeys(places, self.time))

    def _forward(self, store: Node, known: ChainMap[Hashable, _Available]) -> None:
        owner, value = store.inputs
        if not isinstance(value.type, Singleton):
            load = Node(objects.LOAD_ATTRIBUTE, [owner], store.span, store.attrs)
            load.add_result()
            known[_key(load)] = _Available([value], self.time)


def _may_expose(node: Node) -> bool:
    """Whether Python may come to see the inputs as objects."""
    passes_on = node.op is objects.WIDEN or queries.destination(node) is not None
    return passes_on or Effect.CAPTURES in node.op.effects


def _shortcut(node: Node) -> Sequence[Value] | None:
    """The results of a node that has nothing to do, or that undoes the one before it."""
    if node.op is arrays.STORE and node.inputs[0] is node.inputs[1]:
        return []
    if not node.inputs or not (source := node.inputs[0].node):
        return None
    if node.op is checks.GUARD and source.op is control.CONSTANT and source.attrs["value"]:
        return []
    if {node.op, source.op} == {objects.BOX, objects.UNBOX}:
        return source.inputs[:1] if source.inputs[0].type == node.result.type else None
    return None


def _key(node: Node) -> Hashable:
    types = tuple(result.type for result in node.results)
    if node.op is control.CONSTANT:
        return types, constant_key(node)
    attrs = tuple((name, _frozen(value)) for name, value in sorted(node.attrs.items()))
    return node.op, tuple(queries.operands(node)), attrs, types


def constant_key(node: Node) -> Hashable:
    """Tells apart all that differ, even 0.0 and -0.0."""
    type, value = node.result.type, node.attrs.get("value")
    return np.array(value, type.dtype).tobytes() if isinstance(type, Scalar) else id(value)


def _frozen(attribute: object) -> Hashable:
    if isinstance(attribute, tuple | list):
        return tuple(map(_frozen, attribute))
    return attribute if isinstance(attribute, int | str) else (None, id(attribute))
