"""Refuse a graph that can tell a copy from the view that NumPy might have made in its place.

Whether `reshape` copies depends on strides that types do not always have. Native code then copies,
which is right as long as nothing writes either array afterwards and Python does not get both.
"""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.analysis import queries
from recursive.core.analysis.aliases import OUTSIDE, Aliases
from recursive.core.ir import Effect, Graph, Value
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.specialise.findings import GraphBreak


def observable_copies(
    graph: Graph, copies: Sequence[tuple[Value, Value, GraphBreak]], gives_objects: bool = True
) -> list[GraphBreak]:
    """The graph breaks of those `(source, copy, graph_break)` where a view would differ.

    Without `gives_objects` the caller gets only the values of what is returned.
    """
    if not copies:
        return []
    positions = {node: position for position, node in enumerate(graph.body.walk())}
    remove_dead_code(graph)  # an unused deopt state makes its arrays seem to escape
    aliases = Aliases(graph)
    writes = [node for node in graph.body.walk() if Effect.WRITES in node.op.effects]

    keeps_objects = gives_objects or any(node.may(Effect.WRITES_HEAP) for node in graph.body.nodes)

    def is_observable(source: Value, copy: Value) -> bool:
        if not copy.node or copy.node not in positions:  # it was rolled back
            return False
        sources, loops = aliases.reach(source), set(queries.enclosing_loops(copy.node))
        if keeps_objects and copy in aliases.escaping and sources & {OUTSIDE, *aliases.escaping}:
            return True
        return any(
            aliases.written_by(write) & {copy, *sources}
            for write in writes
            if positions[write] > positions[copy.node] or loops.intersection(write.ancestors())
        )

    return [graph_break for source, copy, graph_break in copies if is_observable(source, copy)]
