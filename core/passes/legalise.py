"""Make a typed graph that a target can take."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.core.base.program import Function
from recursive.core.ir import Graph
from recursive.core.passes.doubtful_copies import telling_copies
from recursive.core.rules.rulebook import RULES
from recursive.core.specialise.context import Context
from recursive.core.specialise.specialiser import Specialised, specialise
from recursive.core.specialise.speculation import Profile, Speculation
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
    return specialise(function, graph, arguments, profile, RULES, target, _finish, shared)


def _finish(cx: Context, graph: Graph) -> None:
    if not cx.flow.graph_breaks:
        cx.flow.graph_breaks += telling_copies(graph, cx.doubtful_copies, cx.target.returns_objects)
