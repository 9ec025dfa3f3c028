"""From a call to a typed graph that its target can take: the specialiser, then two passes."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.analysis.queries import with_subroutines
from recursive.core.base.function import Function
from recursive.core.base.profile import Profile
from recursive.core.ir import Graph
from recursive.core.passes.legalise.doubtful_copies import observable_copies
from recursive.core.passes.legalise.lambda_lifting import lift_lambdas
from recursive.core.passes.legalise.structural_ops import expand_structural_ops
from recursive.core.specialise.context import Context
from recursive.core.specialise.specialiser import Specialised, specialise
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.target import Target


def specialise_for(
    target: Target,
    function: Function,
    graph: Graph,
    arguments: Sequence[object],
    profile: Profile,
    shared: Speculation | None = None,
) -> Specialised:
    """The typed graph of a call, by the library's rules. See `specialise` for `shared`."""
    # Late, since a program that runs with `optimize=False` needs few of the rules.
    from recursive.core.rules.rulebook import RULES

    return specialise(function, graph, arguments, profile, RULES, target, _finish, shared)


def _finish(cx: Context, graph: Graph) -> None:
    cx.rules.choose_calls(cx)
    for each in (graphs := with_subroutines(graph)):
        expand_structural_ops(cx, each)
    if not cx.flow.graph_breaks:
        lift_lambdas(graph)
        for each in graphs:
            copies = observable_copies(each, cx.doubtful_copies, cx.target.returns_objects)
            cx.flow.graph_breaks += copies
