"""Which graph breaks become calls into Python.

A call keeps the loop round it native, at a price for each time that it is made. So:

- On a branch that has not been taken, there is only a **trap**, a side exit. That costs nothing.
- A call whose result has not been seen starts as a trap too.
- A loop that would spend more on its calls than it saves keeps its graph breaks.
- Outside loops, regions do as well as calls, except for a statement that may not run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from recursive.annotations.types import BOOL, INT, Scalar
from recursive.core.ir import Node, Value
from recursive.core.objects.libraries import is_library
from recursive.core.ops import control, elementwise, python
from recursive.core.rules import Context
from recursive.core.rules.into_python import outlining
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
_DWARFS_A_CUT = 4_000
"""Beside an iteration that saves this much, a trip through the residual code is nothing."""

Site = tuple[Node, ...]


def candidate(cx: Context, graph_break: GraphBreak) -> Candidate | None:
    """For the present node."""
    if cx.is_atomic or not cx.target.keeps_objects:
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
    return Candidate(cx.frame.function, graph_break, loop, is_skipped or bool(tests), is_unlikely)


def _is_periodic(condition: Value) -> bool:
    def operands(value: Value) -> Sequence[Value]:
        is_step = value.node and isinstance(value.node.op, elementwise.Elementwise)
        return value.node.inputs if value.node and is_step and value.type in (BOOL, INT) else ()

    steps = (value.node for value in reachable([condition], operands) if value.type == INT)
    return any(node and node.op is elementwise.REMAINDER for node in steps)


def choose_calls(cx: Context) -> None:
    """Take the graph breaks that calls will replace, and start again if no others are left."""
    flow, speculation = cx.flow, cx.speculation
    if not (flow.graph_breaks and cx.target.keeps_objects) or _has_finalisers(cx):
        return
    breaks = [visit for visit in flow.visits if visit.is_graph_break]
    neighbours: dict[Site, set[Node]] = defaultdict(set)
    for visit in breaks:
        neighbours[visit.site[:-1]].add(visit.node)
    calls = {
        visit.site: call
        for visit in breaks
        if visit.candidate and visit.site not in speculation.python_calls
        if (call := _call_for(visit.node, visit.candidate, neighbours[visit.site[:-1]]))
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
    taken = {id(visit.candidate.graph_break) for visit in breaks if visit.site in calls}  # type: ignore[union-attr]
    flow.graph_breaks = [it for it in flow.graph_breaks if id(it) not in taken]
    for visit in breaks:
        visit.is_graph_break = visit.site not in calls
    if is_whole:
        speculation.visits_past_traps += flow.visits
        raise Restart


def _has_finalisers(cx: Context) -> bool:
    """Only residual code drops the user's objects just when Python would."""
    classes = (*cx.program.classes, *cx.assumptions.classes)
    return any(hasattr(cls, "__del__") and not is_library(cls) for cls in classes)


def _call_for(node: Node, candidate: Candidate, graph_breaks: set[Node]) -> PythonCall | None:
    profile = candidate.function.call_profile
    if (site := profile.site(node)).is_refused or node.op in (python.YIELD, python.UNSUPPORTED):
        return None
    callee = node.inputs[0].node if node.op is python.CALL else None
    if any(map(outlining.asks_for_owner, filter(None, [node, callee]))):
        return None
    is_recursion = candidate.graph_break.remedy is Remedy.LOOP  # which would use up the C stack
    nodes = () if is_recursion else outlining.extent(node, graph_breaks, site.is_widened)
    is_statement = bool(nodes) and outlining.is_statement(nodes)
    if not candidate.loop:
        return PythonCall(candidate, nodes) if is_statement and candidate.is_conditional else None
    is_typed = is_statement or bool(nodes and site.form)
    may_trap = profile.traps_taken < MAX_TRAPS
    is_expected = site.is_reached or (is_typed and profile.traps_taken >= _TRAPS_BEFORE_EXPECTING)
    if may_trap and candidate.is_unlikely and not is_expected:
        return PythonCall(candidate, nodes, is_trap=True)
    if not nodes or (nodes[0].blocks and not candidate.is_conditional):
        return None
    call = PythonCall(candidate, nodes)
    return call if is_typed else replace(call, is_trap=True) if may_trap else None


def _too_costly(calls: dict[Site, PythonCall], visits: Sequence[Visit]) -> list[Site]:
    """The calls that each iteration makes, in the loops that would do better without them.

    How often the others are made shows only as the plan runs, so that keeps count.
    """
    in_python = {(*site[:-1], node) for site, call in calls.items() for node in call.nodes[1:]}
    certain: dict[Hashable, list[Site]] = defaultdict(list)
    for site, call in calls.items():
        if not call.candidate.is_conditional:
            certain[call.candidate.loop].append(site)
    costly: list[Site] = []
    for sites in certain.values():
        loop = calls[sites[0]].candidate.loop or ()
        inside = (it for it in visits if _is_inside(it.site, loop) and it.site not in in_python)
        saving = sum(_saving(visit) for visit in inside if not visit.is_graph_break)
        made = [calls[site] for site in sites if site not in in_python]
        traps = sum(call.is_trap for call in made)
        taken = max((it.candidate.function.call_profile.traps_taken for it in made), default=0)
        is_worth_traps = not traps or (saving < _DWARFS_A_CUT and traps + taken <= MAX_TRAPS)
        if saving < _CALL * len(made) or not is_worth_traps:
            costly += sites
    return costly


def _is_inside(site: Site, loop: Site) -> bool:
    *calls, node = loop
    is_deep_enough = len(site) >= len(loop) and site[: len(calls)] == tuple(calls)
    return is_deep_enough and node in site[len(calls)].ancestors()


def _saving(visit: Visit) -> int:
    op = visit.node.op
    if op in (control.FOR, control.LOOP):
        return _DWARFS_A_CUT
    if op not in (python.CALL, python.GETITEM, python.SETITEM) and not isinstance(
        op, python.Operator
    ):
        return _PYTHON_OP * (op in (python.GETATTR, python.SETATTR, control.CONTINUE))
    if any(map(symbols.is_array, visit.results)):
        return _ARRAY_OP
    scalars = map(symbols.scalar_type, visit.inputs)
    is_numpys = any(isinstance(type, Scalar) and not type.is_python for type in scalars)
    is_slow = is_numpys or op is python.CALL or any(map(symbols.is_array, visit.inputs))
    is_unknown = any(map(symbols.is_dynamic, visit.inputs))
    return _SCALAR_OP if is_slow else (_SCALAR_OP + _PYTHON_OP) // 2 if is_unknown else _PYTHON_OP
