"""The passes over a typed graph, in order."""

from __future__ import annotations

from recursive.core.ir import Graph
from recursive.core.passes.common_subexpressions import merge_common_subexpressions
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.passes.fusion import fuse
from recursive.core.passes.hoisting import hoist_invariant_loads
from recursive.core.passes.recall import recall_items
from recursive.core.passes.scopes import dissolve_scopes
from recursive.core.passes.strips import cut_into_strips

PASSES = (
    dissolve_scopes,
    hoist_invariant_loads,  # while each loop still has its checkpoint
    remove_dead_code,  # an unused checkpoint makes its arrays seem to escape
    merge_common_subexpressions,
    remove_dead_code,
    recall_items,
    fuse,
    remove_dead_code,
    cut_into_strips,
)


def optimise(graph: Graph) -> None:
    """Rewrite `graph` in place, into the form that the back end takes."""
    for run in PASSES:
        run(graph)
