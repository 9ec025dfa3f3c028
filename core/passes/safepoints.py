"""Drop the safepoint of an innermost loop over scalars that is sure to be short.

A safepoint is cheap, but the calls behind it keep values out of registers, and its exit takes time
to compile. The loop notes its trips, so that the safepoints round it can count its work.
"""

from __future__ import annotations

from recursive.core.analysis.queries import is_scalar_work, known_trips, safepoint_in
from recursive.core.ir import Graph
from recursive.core.ops import control

MAX_WORK = 1 << 22
"""In nodes run: a few milliseconds."""


def drop_needless_safepoints(graph: Graph) -> None:
    for loop in [node for node in graph.body.walk() if node.op is control.FOR_RANGE]:
        body, trips, safepoint = loop.blocks[0], known_trips(loop), safepoint_in(loop)
        steps = [node for top in body.nodes if top is not safepoint for node in top.walk()]
        if safepoint and trips * len(steps) <= MAX_WORK and all(map(is_scalar_work, steps)):
            safepoint.erase()
            loop.attrs["_trips"] = int(trips)
