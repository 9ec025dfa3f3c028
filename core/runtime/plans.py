"""From a generic graph and arguments to machine code, or to the reasons why not."""

from __future__ import annotations

import gc
from collections.abc import Sequence

from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.queries import with_subroutines
from recursive.core.base.function import Function
from recursive.core.ir import Effect, Graph, Node
from recursive.core.ops import control, subroutines
from recursive.core.passes.legalise.driver import specialise_for
from recursive.core.passes.pipeline import optimise
from recursive.core.runtime.dumps import Dump
from recursive.core.runtime.plan import Plan
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.speculation import Profile
from recursive.core.specialise.target import Target
from recursive.core.support import metrics

_ARRAY_OP, _BREAK_EVEN = 4, 8
"""The time that native code saves, and that entering it costs, in operations on NumPy scalars."""


def analyse(
    function: Function, graph: Graph, arguments: Sequence[object], profile: Profile
) -> Specialised:
    """The typed graph, optimised if it can run. No user code runs."""
    with function.program.compiling():
        if gc.isenabled():
            gc.collect(1)  # the last plan's graphs and LLVM objects are megabytes, in cycles
        dump = Dump(graph)
        with metrics.timed(graph.qualified_name, "specialising"):
            result = specialise_for(Target(), function, graph, arguments, profile)
        metrics.count(graph.qualified_name, "blocked" if result.graph_breaks else "specialised")
        if result.graph is not graph:  # as it is if that was too large
            dump.write("specialise", result.graph)
        if not result.graph_breaks:
            optimise(result.graph, dump.write)
    return result


def build(result: Specialised) -> Plan:
    # Late, since llvmlite is slow to import.
    from recursive.core.backends.cpython.function import compile_graph

    name = result.graph.qualified_name
    has_subroutines = len(with_subroutines(result.graph)) > 1
    metrics.count(name, "plans built")
    with metrics.timed(name, "machine code"):
        return Plan(name, compile_graph(result.graph), result.assumptions, has_subroutines)


def is_worthwhile(graph: Graph) -> bool:
    """Whether the graph saves more than a call into it costs."""
    return sum(map(_saving, graph.body.walk())) >= _BREAK_EVEN


def _saving(node: Node) -> int:
    if node.op in (*control.LOOPS, subroutines.CALL):
        return _BREAK_EVEN
    if not node.op.effects & (Effect.READS | Effect.WRITES) or Effect.CAPTURES in node.op.effects:
        return 0
    types = [value.type for value in (*node.inputs, *node.results)]
    is_in_kernel = any(owner.op.effects & Effect.READS for owner in node.ancestors())
    if is_in_kernel or (node.blocks or all(isinstance(type, Array) for type in types)):
        return _ARRAY_OP
    return any(isinstance(type, Scalar) and not type.is_python for type in types)
