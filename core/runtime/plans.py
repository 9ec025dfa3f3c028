"""From a generic graph and arguments to machine code, or to the reasons why not."""

from __future__ import annotations

import functools
import gc
import threading
import zlib
from collections.abc import Sequence

from recursive.core.analysis.escapes import lets_objects_out
from recursive.core.analysis.queries import all_nodes, with_subroutines
from recursive.core.base.function import Function
from recursive.core.base.profile import Profile
from recursive.core.ir import Graph
from recursive.core.passes.legalise.driver import specialise_for
from recursive.core.passes.pipeline import optimise
from recursive.core.runtime.dumps import Dump
from recursive.core.runtime.plan import Plan
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.target import Target
from recursive.core.support import metrics
from recursive.core.support.line_marks import LineMarks

_uncollected = threading.Event()
"""Set once a plan has been built."""


def analyse(
    function: Function, graph: Graph, arguments: Sequence[object], profile: Profile
) -> Specialised:
    """The typed graph, optimised if it can run. No user code runs."""
    with function.program.compiling():
        _collect_last_plan()
        dump = Dump(graph)
        with metrics.timed(graph.qualified_name, "specialising"):
            result = specialise_for(Target(), function, graph, arguments, profile)
        metrics.count(graph.qualified_name, "blocked" if result.graph_breaks else "specialised")
        if result.graph is not graph:  # as it is if that was too large
            dump.write("specialise", result.graph)
        if not result.graph_breaks:
            optimise(result.graph, dump.write)
    return result


def build(result: Specialised, crossing: int | None = None, marks: LineMarks | None = None) -> Plan:
    """With a `crossing`, the cost of calling it, the plan keeps count of the time that it saves."""
    # Late, since `explain` and the exports do without it.
    from recursive.core.backends.cpython.function import compile_graph

    name = result.graph.qualified_name
    has_subroutines = len(with_subroutines(result.graph)) > 1
    metrics.count(name, "plans built")
    with metrics.timed(name, "machine code"):
        native = compile_graph(result.graph, crossing, marks)
    _uncollected.set()
    return Plan(
        name,
        native,
        result.assumptions,
        has_subroutines,
        digest(result.graph),
        lets_objects_out(result.graph),
    )


def _collect_last_plan() -> None:
    """Its graphs and LLVM objects are megabytes, in cycles. Each collection hastens a full one."""
    if _uncollected.is_set() and gc.isenabled():
        _uncollected.clear()
        gc.collect(1)


def digest(graph: Graph) -> int:
    """Graphs that agree in this, in any process, are taken to fare alike."""
    spelled, nodes = functools.cache(str), all_nodes(graph)
    steps = [(node.op.name, *(spelled(it.type) for it in node.results)) for node in nodes]
    return zlib.crc32(ascii(steps).encode())
