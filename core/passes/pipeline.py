"""The passes over a typed graph, in order."""

from __future__ import annotations

from collections.abc import Callable

from recursive.core.analysis.queries import with_subroutines
from recursive.core.analysis.verifier import run_passes
from recursive.core.ir import Graph
from recursive.core.passes.bounds import drop_proved_bounds
from recursive.core.passes.common_subexpressions import merge_common_subexpressions
from recursive.core.passes.copy_elision import elide_copies
from recursive.core.passes.counted_loops import find_counted_loops
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.passes.float_errors import drop_needless_error_test
from recursive.core.passes.hoisting import hoist_invariant_loads
from recursive.core.passes.kernels.extremes import pair_extremes
from recursive.core.passes.kernels.fusion import fuse
from recursive.core.passes.kernels.piecewise import fuse_through_joins
from recursive.core.passes.kernels.tiling import cut_into_tiles
from recursive.core.passes.kernels.transposing import transpose_reused_operands
from recursive.core.passes.kernels.zeros import allocate_zeros
from recursive.core.passes.memoising import memoise_item_loads
from recursive.core.passes.recurrences import join_recurrences
from recursive.core.passes.safepoints import drop_needless_safepoints
from recursive.core.passes.selects import turn_branches_into_selects
from recursive.core.passes.unroll_and_jam import unroll_and_jam
from recursive.core.passes.view_elision import elide_whole_views
from recursive.core.support.metrics import timed

PASSES = (
    drop_needless_error_test,
    elide_whole_views,
    hoist_invariant_loads,  # while each loop still has its deopt state
    find_counted_loops,
    drop_proved_bounds,
    join_recurrences,
    remove_dead_code,  # an unused deopt state makes its arrays seem to escape
    turn_branches_into_selects,
    merge_common_subexpressions,
    remove_dead_code,
    elide_copies,
    memoise_item_loads,
    pair_extremes,
    fuse,
    fuse_through_joins,
    transpose_reused_operands,
    drop_needless_safepoints,
    remove_dead_code,
    unroll_and_jam,
    allocate_zeros,
    cut_into_tiles,
)


def optimise(graph: Graph, after: Callable[[str, Graph], None] | None = None) -> None:
    """Rewrite `graph` in place, into the form that the back end takes. `after` sees each pass."""
    graphs = with_subroutines(graph)
    for run in PASSES:
        with timed(graph.qualified_name, run.__name__):
            for each in graphs:
                run_passes(each, run)
        if after:
            after(run.__name__, graph)
