"""Decide where each new array lives, and when it can be let go.

A small array of known size lives on the stack, unless it may become an object or travel along a
jump. Being in a checkpoint does not count: the exit copies it to the heap. A large one that
is made outside loops lives in the arena, on the same terms. A `map` that is not on the stack
overwrites an operand that nothing else will read, which keeps fewer large arrays in the cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from recursive.annotations.types import Array, Union
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ops import arrays, checks, kernels, objects
from recursive.core.passes import queries
from recursive.core.passes.aliases import viewed_array
from recursive.core.passes.arena import Arena, plan_arena
from recursive.core.passes.identity import views_with_several_names

MAX_STACK_ARRAY = 16 * 1024
MAX_STACK_TOTAL = 96 * 1024


@dataclass(frozen=True)
class MemoryPlan:
    on_stack: set[Value]
    arena: Arena
    unowned: set[Value]
    """The arrays that have no object, wherever they live."""
    overwrites: dict[Value, Value]
    """The operand whose memory a result takes over."""
    last_uses: dict[Node, list[Value]]
    """After each node, the arrays that are no longer needed. Loops keep theirs to use again."""
    boxed: set[Value]
    """What may be boxed several times, and must then give one object."""
    boxed_at_once: set[Value]
    """Views that may be boxed under several names."""


def plan_memory(graph: Graph) -> MemoryPlan:
    nodes = [node for node in graph.body.walk() if not _is_in_strips(node)]
    boxed = {queries.before_widening(node.inputs[0]) for node in nodes if node.op is objects.BOX}
    owned = {viewed_array(v) for node in nodes if _needs_owners(node) for v in node.inputs}
    sizes = {
        result: _bytes(queries.array_type(result))
        for node in nodes
        if queries.allocates_array(node)
        for result in node.results
        if result not in owned
    }
    on_stack = _choose_stack_arrays(sizes)
    overwrites = _choose_overwrites(nodes, queries.users(graph.body), on_stack)
    last_uses = _find_last_uses(nodes, overwrites)
    first_names: dict[Value, Value] = {}
    for result, operand in overwrites.items():
        first_names[result] = first_names.get(operand, operand)
    apart = {*on_stack, *overwrites, *(first_names[v] for v in first_names if v in owned)}
    large = {
        value: int(size)
        for value, size in sizes.items()
        if value not in apart and size < math.inf and not _is_in_loop(value)
    }
    arena = plan_arena(nodes, large, last_uses)
    unowned = on_stack | {v for v in sizes if first_names.get(v, v) in arena.offsets}
    at_once = {v for v in views_with_several_names(nodes) if viewed_array(v) not in unowned}
    return MemoryPlan(on_stack, arena, unowned, overwrites, last_uses, boxed, at_once)


def _is_in_loop(value: Value) -> bool:
    return bool(value.node and queries.enclosing_loops(value.node))


def heap_allocations(graph: Graph) -> list[tuple[Node, Value]]:
    """The arrays that an optimised graph makes on the heap."""
    plan = plan_memory(graph)
    return [
        (node, result)
        for node in graph.body.walk()
        if queries.allocates_array(node) and not _is_in_strips(node)
        for result in node.results
        if not (result in plan.unowned or result in plan.overwrites)
    ]


def share_buffers(block: Block) -> dict[Value, int]:
    """A buffer's number for each array that the block of a `strips` makes and does not give."""
    last = {viewed_array(value): node for node in block.nodes for value in node.inputs}
    buffers: dict[Value, int] = {}
    free: list[int] = []
    numbers = itertools.count()
    for node in block.nodes:
        roots = dict.fromkeys(map(viewed_array, node.inputs))
        spent = [root for root in roots if root in buffers and last[root] is node]
        for result in node.results if queries.allocates_array(node) else ():
            if result in block.terminator.inputs:
                continue
            if operand := next((root for root in spent if _may_overwrite(node, root)), None):
                spent.remove(operand)
                free.append(buffers[operand])
            buffers[result] = free.pop() if free else next(numbers)
        free += [buffers[root] for root in spent]
    return buffers


def _may_overwrite(node: Node, operand: Value) -> bool:
    is_only_view = all(v is operand or viewed_array(v) is not operand for v in node.inputs)
    return node.op is kernels.MAP and operand.type == node.result.type and is_only_view


def _is_in_strips(node: Node) -> bool:
    return any(owner.op is kernels.STRIPS for owner in node.ancestors())


def _choose_stack_arrays(sizes: dict[Value, float]) -> set[Value]:
    chosen, total = set(), 0.0
    for value, size in sorted(sizes.items(), key=lambda item: item[1]):
        total += size
        if size > MAX_STACK_ARRAY or total > MAX_STACK_TOTAL:
            break
        chosen.add(value)
    return chosen


def _needs_owners(node: Node) -> bool:
    if Effect.CAPTURES in node.op.effects:
        return node.op is not checks.CHECKPOINT
    makes_union = any(isinstance(result.type, Union) for result in node.results)
    return makes_union or queries.destination(node) is not None


def _bytes(type: Array) -> float:
    sizes = [size for size in type.shape if size is not None]
    return math.prod(sizes) * type.dtype.itemsize if len(sizes) == type.rank else math.inf


def _choose_overwrites(
    nodes: list[Node], users: dict[Value, list[Node]], on_stack: set[Value]
) -> dict[Value, Value]:
    def is_spent(operand: Value, node: Node) -> bool:
        source = operand.node
        return (
            source is not None
            and queries.allocates_array(source)
            and source.parent is node.parent
            and operand not in on_stack
            and users[operand][-1] is node
            and all(Effect.READS in u.op.effects or u.op is arrays.DIM for u in users[operand])
            and not any(Effect.CAPTURES in user.op.effects for user in users[operand])
        )

    return {
        result: operand
        for node in nodes
        for result, operand in _element_for_element(node)
        if operand.type == result.type and result not in on_stack and is_spent(operand, node)
    }


def _element_for_element(node: Node) -> Iterator[tuple[Value, Value]]:
    """Results, each with an operand of which an element is last read to make the same element."""
    if node.op is kernels.MAP:
        yield from ((node.result, operand) for operand in node.inputs)
    elif node.op is kernels.STRIPS:
        (block,), operands = node.blocks, node.inputs[1:]
        last = {value: inner for inner in block.nodes for value in inner.inputs}
        readers = {
            reader: whole
            for part, whole in zip(block.params, operands, strict=True)
            if (reader := last[part]).op is kernels.MAP
            and part.type == reader.result.type
            and operands.count(whole) == 1
        }
        for result, given in zip(node.results, block.terminator.inputs, strict=True):
            if given.node in readers:
                yield result, readers[given.node]


def _find_last_uses(nodes: list[Node], overwrites: dict[Value, Value]) -> dict[Node, list[Value]]:
    lenders: dict[Value, list[Value]] = {}
    last: dict[Value, Node] = {}
    for node in nodes:
        borrowed = list(dict.fromkeys(v for value in node.inputs for v in lenders.get(value, ())))
        if borrowed:
            holders: dict[Block | None, Node] = {n.parent: n for n in (node, *node.ancestors())}
            last.update((v, holders[v.node.parent]) for v in borrowed if v.node)
        if node.op.effects & (Effect.VIEWS | Effect.READS_HEAP) or node.op is checks.CHECKPOINT:
            # An item that is loaded from a tuple borrows from it.
            lenders.update(dict.fromkeys(node.results, borrowed))
            continue
        for result in node.results:
            if result in overwrites:
                lenders[result] = lenders.get(overwrites[result], [])
            elif queries.holds_array(result.type) and not queries.enclosing_loops(node):
                lenders[result] = [result]

    last_uses: dict[Node, list[Value]] = {}
    for value, node in last.items():
        last_uses.setdefault(node, []).append(value)
    return last_uses
