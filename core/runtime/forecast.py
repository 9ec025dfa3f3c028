"""What a call would do, found out without making it and without changing any cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from recursive.core.base.profile import Profile
from recursive.core.ir import Graph
from recursive.core.passes.legalise.driver import specialise_for
from recursive.core.rules.guessing import Guessing
from recursive.core.runtime import plans, refusals
from recursive.core.runtime.plan_cache import PlanCache
from recursive.core.runtime.refusals import Refusal
from recursive.core.specialise.findings import GraphBreak, Visit
from recursive.core.specialise.specialiser import Specialised
from recursive.core.support.errors import CallSite, ScriptError
from recursive.core.support.stack import deep_stack


class Hidden(NamedTuple):
    """What is likely to lie in the code that uses the result of a graph break."""

    obstacles: Sequence[GraphBreak] = ()
    visits: Sequence[Visit] = ()


class Forecast(NamedTuple):
    """How one call would run, for `explain`."""

    result: Specialised
    """What the compiler makes of the call."""
    refusal: GraphBreak | None = None
    """Why Python runs all of it, whatever its code is."""
    runs_original: bool = False
    """Whether the user's own function takes the call."""
    hidden: Hidden = Hidden()


def forecast(cache: PlanCache, arguments: Sequence[object]) -> Forecast:
    graph, result = cache.graph, Specialised(cache.graph, (), returns=True)
    with deep_stack():
        try:
            result = cache.analyse(arguments)
            if any(plan.native.fits(arguments) for plan in [*cache.plans]):
                return Forecast(result, hidden=_hidden(cache, result, arguments))
            refusal = _refusal(cache, result, arguments)
        except ScriptError:
            raise
        except Exception as fault:
            refusal = refusals.failure(graph.qualified_name, fault)
        runs_original = bool(refusal or result.graph_breaks) and cache.runs_original(arguments)
        whole = _of_whole(graph, refusal) if refusal else None
        return Forecast(result, whole, runs_original, _hidden(cache, result, arguments))


def _of_whole(graph: Graph, refusal: Refusal) -> GraphBreak:
    entry = (CallSite(graph.qualified_name),)
    return GraphBreak(graph.span, refusal.reason, entry, graph.body.nodes[0], refusal.remedy)


def _refusal(cache: PlanCache, result: Specialised, arguments: Sequence[object]) -> Refusal | None:
    """For a call that fits none of the present plans."""
    if (refusal := cache.obstacle()) is refusals.UNOPTIMISED or result.only_raises:
        return None  # a report has its own words for these
    if refusal or result.graph_breaks or not result.returns:
        return refusal
    from recursive.core.backends.cpython.function import compile_graph  # late: it brings in LLVM

    if not compile_graph(result.graph).fits(arguments):
        return refusals.MISFIT
    return cache.why_not_again(arguments, plans.digest(result.graph))


def _hidden(cache: PlanCache, result: Specialised, arguments: Sequence[object]) -> Hidden:
    if not any(visit.is_undecided for visit in result.visits):
        return Hidden()
    guessed = specialise_for(Guessing(), cache.function, cache.graph, arguments, Profile())
    decided = {visit.node.span for visit in result.visits if not visit.is_undecided}
    decided -= {visit.node.span for visit in result.visits if visit.is_undecided}
    found = [it for it in guessed.obstacles if it.span not in decided]
    return Hidden(found, guessed.visits) if guessed.visits else Hidden()  # unless it was too large
