"""Which graph breaks become calls into Python.

A call keeps the loop round it native, at a price for each time that it is made. So:

- On a branch that has not been taken, there is only a **trap**, a side exit. That costs nothing.
- A call whose result has not been seen starts as a trap too.
- A loop that would spend more on its calls than it saves keeps its graph breaks.
- Outside loops, regions do as well as calls, except for a statement that may not run.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

from recursive.annotations.types import BOOL, INT, Scalar
from recursive.core.ir import Node, Value
from recursive.core.objects.libraries import is_any_library, is_large_library, is_library
from recursive.core.ops import control, elementwise, python
from recursive.core.rules import Context
from recursive.core.rules.into_python import outlining, results
from recursive.core.specialise import symbols
from recursive.core.specialise.findings import Candidate, GraphBreak, PythonCall, Visit
from recursive.core.specialise.outcomes import Restart
from recursive.core.support.reachable import reachable
from recursive.core.support.remedies import Remedy

MAX_TRAPS = 4
"""For one function, since each that is taken costs a compilation."""
_TRAPS_BEFORE_EXPECTING = 2
"""From then on, no branch is taken to be unlikely if its call can be compiled now."""
_CALL, _PYTHON_OP, _SCALAR_OP, _ARRAY_OP = 100, 15, 50, 300
"""In nanoseconds: what a call adds, and what native code saves."""
_LARGE_SAVING = 4_000
"""Beside an iteration that saves this much, a trip through the residual code is nothing."""

Site = tuple[Node, ...]


def candidate(cx: Context, graph_break: GraphBreak) -> Candidate | None:
    """Describe a graph break at the present node, unless the target cannot call Python."""
    if not cx.target.keeps_objects:
        return None
    conditions, first = cx.flow.conditions, cx.activation.first_frame
    if cx.rolled:
        conditions, first = conditions[conditions.index(None) :], len(cx.rolled[0].site)  # type: ignore[arg-type]
    skipping = {loop.next for frame in cx.frames for loop in frame.loops.values()}
    skipping.update(frame.returned for frame in cx.frames[first:])
    is_skipped = any(edge.label in skipping for edge in cx.flow.edges)
    tests = [*filter(None, conditions)]
    is_unlikely = is_skipped or not all(map(_is_periodic, tests))
    loop: Any = cx.rolled[-1].site if cx.rolled else None
    is_conditional = is_skipped or bool(tests)
    return Candidate(
        cx.frame.function, graph_break, loop, is_conditional, is_unlikely, cx.is_atomic
    )


def _is_periodic(condition: Value) -> bool:
    def operands(value: Value) -> Sequence[Value]:
        is_step = value.node and isinstance(value.node.op, elementwise.Elementwise)
        return value.node.inputs if value.node and is_step and value.type in (BOOL, INT) else ()

    steps = (value.node for value in reachable([condition], operands) if value.type == INT)
    return any(node and node.op is elementwise.REMAINDER for node in steps)


def choose_calls(cx: Context) -> None:
    """Take the graph breaks that calls will replace, and start again if no others are left."""
    flow, speculation = cx.flow, cx.speculation
    if not (flow.graph_breaks and cx.target.keeps_objects) or has_finalisers(cx):
        return
    breaks = [visit for visit in flow.visits if visit.is_graph_break]
    neighbours: dict[Site, set[Node]] = defaultdict(set)
    for visit in breaks:
        neighbours[visit.site[:-1]].add(visit.node)
    calls = {
        visit.site: call
        for visit in breaks
        if visit.candidate and visit.site not in speculation.python_calls
        if (call := _call_for(visit, visit.candidate, neighbours[visit.site[:-1]]))
    }
    for site in _too_costly(calls, flow.visits):
        del calls[site]
    hard = [visit.site for visit in breaks if not (visit.candidate and visit.site in calls)]
    is_whole = not hard and len(breaks) == len(flow.graph_breaks)
    if not is_whole:  # only a loop that can be a region of its own has any use for calls
        cut = {site[:depth] for site in hard for depth in range(len(site) + 1)}
        cut |= {(*site[:-1], it) for site in [*cut] if site for it in site[-1].ancestors()}
        calls = {site: it for site, it in calls.items() if it.candidate.loop not in (None, *cut)}
    speculation.python_calls.update(calls)
    for call in calls.values():
        speculation.volatile |= call.candidate.function.call_profile.changed
    for visit in breaks:
        visit.is_graph_break = visit.site not in calls
    taken = {id(it.candidate.graph_break) for it in breaks if it.candidate and it.site in calls}
    flow.graph_breaks = [it for it in flow.graph_breaks if id(it) not in taken]
    if is_whole:
        speculation.visits_past_traps += flow.visits
        raise Restart
    _prepare_undecided_loops(cx)


def _prepare_undecided_loops(cx: Context) -> None:
    """A loop over the result of a graph break is to be a region, so nothing in it is cut yet.

    If that result looks like an iterator, the region will borrow it.
    """
    visits, breaks = cx.flow.visits, cx.flow.graph_breaks
    loops = {
        it.node for it in visits if it.node.op is control.FOR and symbols.is_dynamic(it.inputs[0])
    }
    for index, graph_break in enumerate(breaks):
        if not loops.isdisjoint(graph_break.node.ancestors()):
            breaks[index] = replace(graph_break, node=breaks[0].node)
    makers = {it.node for it in visits if it.is_graph_break and _may_make_iterator(it)}
    for loop in loops if makers and not cx.sandbox else ():
        if not makers.isdisjoint(reachable([loop], _temporaries_of)):
            cx.frame.function.call_profile.site(loop).may_borrow = True


def _may_make_iterator(visit: Visit) -> bool:
    if visit.node.op is not python.CALL or not isinstance(callee := visit.inputs[0], symbols.Known):
        return False
    return is_large_library(callee.value) or inspect.isgeneratorfunction(callee.value)


def _temporaries_of(node: Node) -> list[Node]:
    return [it.node for it in node.inputs if it.node and not it.variable]


def has_finalisers(cx: Context) -> bool:
    """Only residual code drops the user's objects just when Python would."""
    classes = (*cx.program.classes, *cx.assumptions.classes)
    return any(hasattr(cls, "__del__") and not is_any_library(cls) for cls in classes)


def _call_for(visit: Visit, candidate: Candidate, graph_breaks: set[Node]) -> PythonCall | None:
    node, profile = visit.node, candidate.function.call_profile
    if (site := profile.site(node)).is_refused or _needs_residual_code(visit):
        return None
    is_recursion = candidate.graph_break.remedy is Remedy.LOOP  # which would use up the C stack
    may_call = not (is_recursion or candidate.is_atomic)
    nodes = outlining.extent(node, graph_breaks, site.is_widened) if may_call else ()
    is_statement = bool(nodes) and outlining.is_statement(nodes)
    form = results.NOTHING if is_statement else site.form if nodes else None
    if not candidate.loop:
        # A test that is settled now may be of an int that is a constant only in this plan.
        is_in_branch = any(it.op is control.IF for call in visit.site for it in call.ancestors())
        is_better = is_statement and (candidate.is_conditional or is_in_branch)
        return PythonCall(candidate, nodes, form) if is_better else None
    may_trap = profile.traps_taken < MAX_TRAPS
    is_expected = site.is_reached or (form and profile.traps_taken >= _TRAPS_BEFORE_EXPECTING)
    if may_trap and candidate.is_unlikely and not is_expected:
        return PythonCall(candidate, nodes)
    if not nodes or (node.blocks and not candidate.is_conditional):
        return None
    return PythonCall(candidate, nodes, form) if form or may_trap else None


def _needs_residual_code(visit: Visit) -> bool:
    """Whether it cannot leave its frame, or could tell that a plan holds references of its own."""
    if (node := visit.node).op is not python.CALL:
        return node.op in (python.YIELD, python.UNSUPPORTED) or outlining.asks_for_owner(node)
    callee, source = visit.inputs[0], node.inputs[0].node
    callee = callee.parts[0] if symbols.is_built(callee, MethodType) else callee
    if isinstance(callee, symbols.Known) and type(function := callee.value) is FunctionType:
        return "resize" in function.__code__.co_names and not is_library(function)
    return source is not None and outlining.asks_for_owner(source)


def _too_costly(calls: dict[Site, PythonCall], visits: Sequence[Visit]) -> list[Site]:
    """The calls that each iteration makes, in the loops that would do better without them.

    How often the others are made shows only as the plan runs, so that keeps count.
    """
    in_python = {(*site[:-1], node) for site, call in calls.items() for node in call.nodes[1:]}
    certain: dict[Site, list[Site]] = defaultdict(list)
    for site, call in calls.items():
        if call.candidate.loop and not call.candidate.is_conditional:
            certain[call.candidate.loop].append(site)
    costly: list[Site] = []
    for loop, sites in certain.items():
        inside = (it for it in visits if _is_inside(it.site, loop) and it.site not in in_python)
        saving = sum(_saving(visit) for visit in inside if not visit.is_graph_break)
        made = [calls[site] for site in sites if site not in in_python]
        traps = sum(call.is_trap for call in made)
        taken = max((it.candidate.function.call_profile.traps_taken for it in made), default=0)
        is_worth_traps = not traps or (saving < _LARGE_SAVING and traps + taken <= MAX_TRAPS)
        if saving < _CALL * len(made) or not is_worth_traps:
            costly += sites
    return costly


def _is_inside(site: Site, loop: Site) -> bool:
    *calls, node = loop
    is_deep_enough = len(site) >= len(loop) and site[: len(calls)] == tuple(calls)
    return is_deep_enough and node in site[len(calls)].ancestors()


def _saving(visit: Visit) -> int:
    op = visit.node.op
    if op in control.GENERIC_LOOPS:
        return _LARGE_SAVING
    if not (isinstance(op, python.Operator) or op in (python.CALL, python.GETITEM, python.SETITEM)):
        return _PYTHON_OP * (op in (python.GETATTR, python.SETATTR, control.CONTINUE))
    if any(map(symbols.is_array, visit.results)):
        return _ARRAY_OP
    scalars = map(symbols.scalar_type, visit.inputs)
    is_numpys = any(isinstance(type, Scalar) and not type.is_python for type in scalars)
    is_slow = is_numpys or op is python.CALL or any(map(symbols.is_array, visit.inputs))
    is_unknown = any(map(symbols.is_dynamic, visit.inputs))
    return _SCALAR_OP if is_slow else (_SCALAR_OP + _PYTHON_OP) // 2 if is_unknown else _PYTHON_OP
