"""Give the large arrays that never leave a call their places in one block of memory.

Arrays whose lives do not overlap share a place. The block outlasts the call, so the next one need
not allocate it, nor fault its pages in.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from recursive.core.analysis.lifetimes import Lenders
from recursive.core.ir import Node, Value

MAX_BYTES = 128 << 20
"""The process keeps one block. What does not fit in it is allocated on each call."""
ALIGNMENT = 64


@dataclass
class Arena:
    offsets: dict[Value, int] = field(default_factory=dict)
    size: int = 0


def plan_arena(nodes: Sequence[Node], sizes: Mapping[Value, int], lenders: Lenders) -> Arena:
    """Each array takes the lowest gap that holds it. None of them may be made in a loop."""
    arena, live, dying = Arena(), dict[Value, range](), _ends_of_lives(nodes, sizes, lenders)
    for node in nodes:
        for result in filter(sizes.__contains__, node.results):
            start, size = 0, -(-sizes[result] // ALIGNMENT) * ALIGNMENT
            for taken in sorted(live.values(), key=lambda place: place.start):
                if start + size > taken.start:
                    start = taken.stop
            if start + size <= MAX_BYTES:
                live[result], arena.offsets[result] = range(start, start + size), start
                arena.size = max(arena.size, start + size)
        for value in dying.get(node, ()):
            live.pop(value, None)
    return arena


def _ends_of_lives(
    nodes: Sequence[Node], sizes: Mapping[Value, int], lenders: Lenders
) -> dict[Node, list[Value]]:
    """What each node is the last to use. That may be in a loop, where nothing else is placed."""
    last = {owner: node for node in nodes for v in node.inputs for owner in lenders.get(v, ())}
    dying: dict[Node, list[Value]] = {}
    for value in filter(last.__contains__, sizes):
        dying.setdefault(last[value], []).append(value)
    return dying
