"""Specialise a generic graph for real arguments.

This is inference, inlining and constant propagation in one walk, because each feeds the others:
a type picks a method, whose inlined body folds a branch, which settles another type.

    def forward(self, x):                  guard self is a Net, x is float32[3], ...
        return self.act(x @ self.w)        %h = matmul(%x, %w)
                                           return box(tanh(%h))

The typed graph is right for every call that passes its prologue. Whatever else it assumes is
guarded where it matters, with a side exit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import field
from itertools import dropwhile

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.queries import all_nodes
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.function import Function
from recursive.core.base.profile import Profile
from recursive.core.ir import Block, Effect, Graph, Node
from recursive.core.ops import control, python, routines
from recursive.core.specialise import subroutines
from recursive.core.specialise.context import Context, Rules
from recursive.core.specialise.findings import GraphBreak, Visit
from recursive.core.specialise.outcomes import PathEnded, Restart, TooLarge
from recursive.core.specialise.speculation import Speculation
from recursive.core.specialise.target import Target
from recursive.core.support.errors import CallSite
from recursive.core.support.remedies import Remedy
from recursive.core.support.stack import in_one_chunk

MAX_NODES = 20_000
"""In a typed graph before the passes, besides `_NODES_PER_NODE`. It bounds LLVM's time."""
_NODES_PER_NODE = 3
"""Typed nodes for each generic node that is reached."""
_MIN_PARTS = 4
_MAX_PART = 2_000
"""Generic nodes, in each part of a function that is too large."""


@dataclass(frozen=True)
class Specialised:
    graph: Graph
    """Runnable only if there are no graph breaks."""
    graph_breaks: Sequence[GraphBreak]
    returns: bool
    """False if every path raises."""
    visits: Sequence[Visit] = ()
    assumptions: Assumptions = field(default_factory=Assumptions)
    left_to_python: Sequence[GraphBreak] = ()
    """The graph breaks that calls into Python, or traps, have replaced."""

    @property
    def obstacles(self) -> list[GraphBreak]:
        """All that is not native: the graph breaks, and the calls that the plan makes to Python."""
        python_calls = (node for node in all_nodes(self.graph) if node.op is routines.PYTHON_CALL)
        called = (node.attrs["_graph_break"] for node in python_calls)
        return [*dict.fromkeys([*self.left_to_python, *called, *self.graph_breaks])]

    @property
    def only_raises(self) -> bool:
        """Whether the call always raises, ignoring the graph break that makes the exception."""
        if self.returns:
            return False
        if not self.graph_breaks:
            return True
        # What a graph break changes is not known, so no branch after one is sure to be taken.
        later = [it.node for it in dropwhile(lambda visit: not visit.is_graph_break, self.visits)]
        is_raised = any(it.node.op is control.RAISE for it in self.visits[-1:])
        return is_raised and not any(node.blocks for node in later)


@in_one_chunk
def specialise(
    function: Function,
    graph: Graph,
    arguments: Sequence[object],
    profile: Profile,
    rules: Rules,
    target: Target,
    finish: Callable[[Context, Graph], None],
    shared: Speculation | None = None,
) -> Specialised:
    """`finish` gets the typed graph of each attempt, while its context can still add to it.

    Graphs that must agree with each other have their speculation `shared`. Their caller repeats
    them all until that is settled, so the first attempt that reaches the end is the result.
    """
    speculation = shared or Speculation()
    speculation.work = 0
    with contextlib.suppress(TooLarge, RecursionError):
        while True:
            learned = speculation.count
            if not shared:
                speculation.consulted.clear()
            cx = Context(function, graph, arguments, rules, target, speculation, profile)
            with contextlib.suppress(Restart):
                finish(cx, typed := _attempt(cx, graph, arguments))
                allowed = MAX_NODES + _NODES_PER_NODE * len(speculation.reached)
                if sum(1 for _ in all_nodes(typed)) > allowed * target.node_budget:
                    raise TooLarge
                cx.program.classes.update(cx.assumptions.classes)
                if shared or speculation.count == learned:
                    return _result(cx, typed)
    return Specialised(graph, _too_large(graph), returns=True)


def _result(cx: Context, typed: Graph) -> Specialised:
    flow, speculation = cx.flow, cx.speculation
    visits, calls = flow.visits, speculation.python_calls.values()
    if any(call.is_trap for call in calls):
        seen = {visit.site for visit in visits}
        visits = [*visits, *(it for it in speculation.visits_past_traps if it.site not in seen)]
    graph_breaks = [*dict.fromkeys(flow.graph_breaks)]
    replaced = [call.candidate.graph_break for call in calls]
    return Specialised(typed, graph_breaks, bool(flow.edges), visits, cx.assumptions, replaced)


def _attempt(cx: Context, graph: Graph, arguments: Sequence[object]) -> Graph:
    ir, body = cx.ir, Block()
    with ir.at_entry():
        symbols = cx.target.enter(cx, arguments)
    with ir.inside(body), contextlib.suppress(PathEnded):
        cx.run(graph.body, symbols)
    cx.target.leave(cx, body)
    subroutines.finish(cx, body)
    ir.prologue.replace_nodes([*ir.prologue.nodes, *body.nodes])
    return Graph(graph.name, graph.qualified_name, graph.span, ir.prologue)


def _too_large(graph: Graph) -> list[GraphBreak]:
    """Leave the calls and loops to be specialised one by one, or else a few runs of nodes."""
    reason = "the function is too large to inline and unroll as a whole"
    parts = [n for n in graph.body.walk() if n.op in (python.CALL, *control.GENERIC_LOOPS)]
    entry = (CallSite(graph.qualified_name),)
    nodes = parts or _even_cuts(graph.body) or graph.body.nodes[:1]
    return [GraphBreak(node.span, reason, entry, node, Remedy.IN_PARTS) for node in nodes]


def _even_cuts(body: Block) -> list[Node]:
    nodes = [node for node in body.walk() if not node.op.effects & Effect.JUMPS]
    step = min(len(nodes) // _MIN_PARTS + 1, _MAX_PART)
    return nodes[step::step]
