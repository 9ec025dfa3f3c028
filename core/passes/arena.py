"""Give the large arrays that never leave a call their places in one block of memory.

Arrays whose lives do not overlap share a place. The block outlasts the call, so the next one need
not allocate it, nor fault its pages in.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import field

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.lifetimes import NeededOwners
from recursive.core.ir import Node, Value

MAX_BYTES = 128 << 20
"""The process keeps one block. What does not fit in it is allocated on each call."""
ALIGNMENT = 64


@dataclass
class Arena:
    offsets: dict[Value, int] = field(default_factory=dict)
    size: int = 0


def plan_arena(nodes: Sequence[Node], sizes: Mapping[Value, int], owners: NeededOwners) -> Arena:
    """None of the arrays may be made in a loop, though its last use may be in one."""
    uses = ((at, value) for at, node in enumerate(nodes) for value in node.inputs)
    last = {owner: at for at, value in uses for owner in owners.get(value, ())}
    made = {value: at for at, node in enumerate(nodes) for value in node.results if value in sizes}
    lives = {value: range(at, last.get(value, len(nodes)) + 1) for value, at in made.items()}
    return pack(sizes, lives, MAX_BYTES)


def pack(sizes: Mapping[Value, int], lives: Mapping[Value, range], most: float = math.inf) -> Arena:
    """Each array in turn takes the lowest gap that holds it and is free for all its life."""
    arena, ends = Arena(), dict[Value, int]()
    for value, size in sizes.items():
        start, life, size = 0, lives[value], -(-size // ALIGNMENT) * ALIGNMENT
        rivals = (v for v in ends if life.start < lives[v].stop and lives[v].start < life.stop)
        for rival in sorted(rivals, key=arena.offsets.__getitem__):
            if arena.offsets[rival] < start + size:
                start = max(start, ends[rival])
        if start + size <= most:
            arena.offsets[value], ends[value] = start, start + size
            arena.size = max(arena.size, start + size)
    return arena
