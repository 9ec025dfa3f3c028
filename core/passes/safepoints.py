"""Drop the safepoint of an innermost loop over scalars that is sure to be short.

A safepoint is cheap, but the calls behind it keep values out of registers, and its exit takes time
to compile. The loop notes its trips, so that the safepoints round it can count its work.
"""

from __future__ import annotations

from recursive.core.analysis.counting import counted
from recursive.core.analysis.queries import is_scalar_work
from recursive.core.ir import Graph

MAX_WORK = 1 << 22
"""In nodes run: a few milliseconds."""


def drop_needless_safepoints(graph: Graph) -> None:
    for loop in [*filter(None, map(counted, graph.body.walk()))]:
        steps = [node for top in loop.body for node in top.walk()]
        if (
            loop.safepoint
            and loop.known_trips * len(steps) <= MAX_WORK
            and all(map(is_scalar_work, steps))
        ):
            (block,), safepoint = loop.loop.blocks, loop.safepoint
            block.replace_nodes(node for node in block.nodes if node is not safepoint)
            loop.loop.attrs["_trips"] = loop.known_trips
