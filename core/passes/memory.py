"""Decide where each new array lives, and when it can be let go.

A small array of known size lives on the stack, unless it may become an object or travel along a
jump. Being in a deopt state does not count: the exit copies it to the heap. A large one that
is made outside loops lives in the arena, on the same terms. A `map` that is not on the stack
overwrites an operand that nothing else will read, which keeps fewer large arrays in the cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from recursive.annotations.join import members
from recursive.annotations.lazy_dataclasses import dataclass
from recursive.annotations.types import Array, Type, Union
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import viewed_array, views_with_several_names
from recursive.core.analysis.lifetimes import LastUses, find_last_uses, find_owners
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ops import checks, control, kernels, objects
from recursive.core.passes.arena import Arena, plan_arena

MAX_STACK_ARRAY = 16 * 1024
MAX_STACK_TOTAL = 96 * 1024
MAX_STACK_IN_SUBROUTINE = 256
LARGE_BYTES = 256 * 1024
"""From here on, what an array holds on to matters more than the time to allocate it."""
MAX_ZEROED_IN_ARENA = 4 << 20
"""Clearing more takes longer than being given fresh pages for the part that is used."""


@dataclass(frozen=True)
class MemoryPlan:
    on_stack: set[Value]
    arena: Arena
    unowned: set[Value]
    """The arrays that have no object, wherever they live."""
    overwrites: dict[Value, Value]
    """The operand whose memory a result takes over."""
    last_uses: LastUses
    """Loops keep their small arrays to use again, so those are not listed."""
    boxed: set[Value]
    """What may be boxed several times, and must then give one object."""
    boxed_at_once: set[Value]
    """Views that may be boxed under several names."""


def plan_memory(graph: Graph, stack_bytes: int = MAX_STACK_TOTAL) -> MemoryPlan:
    nodes = [node for node in graph.body.walk() if not _is_in_tiles(node)]
    boxed = {queries.before_widening(node.inputs[0]) for node in nodes if node.op is objects.BOX}
    owned = {viewed_array(v) for node in nodes if _needs_owners(node) for v in node.inputs}
    paused = (it.node for it in map(queries.safepoint_of, nodes) if it and it.node)
    owned.update(viewed_array(v) for node in paused for v in queries.written_back(node))
    sizes = {
        result: queries.byte_count(queries.array_type(result))
        for node in nodes
        if queries.allocates_array(node)
        for result in node.results
        if result not in owned
    }
    on_stack = _choose_stack_arrays(sizes, stack_bytes)
    overwrites = _choose_overwrites(nodes, sizes.keys() - on_stack, on_stack)
    renamed = views_with_several_names(nodes)
    views = {v for v in boxed | renamed if queries.holds_array(v.type)}
    owners = find_owners(nodes, overwrites, views, _is_worth_releasing)
    first_names: dict[Value, Value] = {}
    for result, operand in overwrites.items():
        first_names[result] = first_names.get(operand, operand)
    placed = {*on_stack, *overwrites, *(first_names[v] for v in first_names if v in owned)}
    large = {v: int(size) for v, size in sizes.items() if v not in placed and _suits_arena(v, size)}
    arena = plan_arena(nodes, large, owners)
    last_uses = find_last_uses(graph, owners)
    unowned = on_stack | {v for v in sizes if first_names.get(v, v) in arena.offsets}
    at_once = {v for v in renamed if viewed_array(v) not in unowned}
    return MemoryPlan(on_stack, arena, unowned, overwrites, last_uses, boxed, at_once)


def may_be_large(type: Type) -> bool:
    return any(isinstance(t, Array) and queries.byte_count(t) >= LARGE_BYTES for t in members(type))


def _is_worth_releasing(value: Value, source: Node) -> bool:
    """Whether to let it go before its next definition or the end of the call does."""
    is_carried = source.op in control.LOOPS and value.node is None
    if not (is_carried or queries.enclosing_loops(source)):
        return source.op is not objects.BOX or queries.holds_array(source.inputs[0].type)
    if source.op is objects.BOX:
        return may_be_large(source.inputs[0].type)
    is_new_object = not source.blocks and not queries.holds_array(value.type)
    return is_new_object or may_be_large(value.type)


def _suits_arena(value: Value, size: float) -> bool:
    assert value.node
    limit = MAX_ZEROED_IN_ARENA if value.node.attrs.get("zeroed") else math.inf
    return size < limit and not queries.enclosing_loops(value.node)


def heap_allocations(graph: Graph) -> list[tuple[Node, Value]]:
    """The arrays that an optimised graph makes on the heap."""
    plan = plan_memory(graph)
    return [
        (node, result)
        for node in graph.body.walk()
        if queries.allocates_array(node) and not _is_in_tiles(node)
        for result in node.results
        if not (result in plan.unowned or result in plan.overwrites)
    ]


def share_buffers(block: Block) -> dict[Value, int]:
    """A buffer's number for each array that the block of a `tiles` makes and does not give."""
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
    is_alike = node.op is kernels.MAP and operand.type == node.result.type
    return is_alike and _is_only_view(operand, node)


def _is_only_view(operand: Value, node: Node) -> bool:
    return all(value is operand or viewed_array(value) is not operand for value in node.inputs)


def _is_in_tiles(node: Node) -> bool:
    return any(owner.op is kernels.TILES for owner in node.ancestors())


def _choose_stack_arrays(sizes: dict[Value, float], limit: int) -> set[Value]:
    chosen, total = set(), 0.0
    for value, size in sorted(sizes.items(), key=lambda item: item[1]):
        total += size
        if size > MAX_STACK_ARRAY or total > limit:
            break
        chosen.add(value)
    return chosen


def _needs_owners(node: Node) -> bool:
    if Effect.CAPTURES in node.op.effects:
        return node.op is not checks.DEOPT_STATE
    makes_union = any(isinstance(result.type, Union) for result in node.results)
    return makes_union or queries.destination(node) is not None


def _choose_overwrites(
    nodes: list[Node], private: set[Value], on_stack: set[Value]
) -> dict[Value, Value]:
    """`private` are the new arrays that only their views and deopt states lead to."""
    last = {viewed_array(value): node for node in nodes for value in _needed_by(node)}
    made = {value: position for position, node in enumerate(nodes) for value in node.results}

    def is_spent(operand: Value, node: Node) -> bool:
        is_local = operand in private and operand.node and operand.node.parent is node.parent
        return bool(is_local) and last[operand] is node and _is_only_view(operand, node)

    spent = [
        (result, operand)
        for node in nodes
        for result, operand in _element_for_element(node)
        if operand.type == result.type and result not in on_stack and is_spent(operand, node)
    ]
    # The oldest operand wins, so that a running total stays in one place.
    oldest = dict(sorted(spent, key=lambda pair: -made[pair[1]]))
    return {result: oldest[result] for result, _ in spent}


def _needed_by(node: Node) -> Iterator[Value]:
    """Its inputs, and those of its deopt state."""
    for value in node.inputs:
        yield from value.node.inputs if value.node and queries.is_deopt_state(value) else [value]


def _element_for_element(node: Node) -> Iterator[tuple[Value, Value]]:
    """Results, each with an operand of which an element is last read to make the same element."""
    if node.op is kernels.MAP:
        yield from ((node.result, operand) for operand in node.inputs)
    elif node.op is kernels.TILES:
        (block,), operands = node.blocks, node.inputs[1:]
        last = {viewed_array(value): inner for inner in block.nodes for value in inner.inputs}
        results = dict(zip(block.terminator.inputs, node.results, strict=True))
        for part, whole in zip(block.params, operands, strict=True):
            reader = last[part]
            is_alone = operands.count(whole) == 1 and _may_overwrite(reader, part)
            if is_alone and reader.result in results:
                yield results[reader.result], whole
