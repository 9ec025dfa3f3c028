"""From a generic graph and arguments to machine code, or to the reasons why not."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING

from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.queries import with_subroutines
from recursive.core.base.assumptions import Assumptions
from recursive.core.base.program import Function
from recursive.core.ir import Effect, Graph, Node
from recursive.core.ops import control, subroutines
from recursive.core.passes.legalise.driver import specialise_for
from recursive.core.passes.pipeline import optimise
from recursive.core.runtime.dumps import Dump
from recursive.core.specialise.specialiser import Specialised
from recursive.core.specialise.speculation import Profile
from recursive.core.specialise.target import Target
from recursive.core.support import metrics

if TYPE_CHECKING:
    from recursive.core.backends.cpython.function import NativeFunction

_ARRAY_OP, _BREAK_EVEN = 4, 8
"""The time that native code saves, and that entering it costs, in operations on NumPy scalars."""


class Plan:
    """Machine code for one graph, which checks that a call's arguments and names fit it."""

    def __init__(
        self, name: str, native: NativeFunction, assumptions: Assumptions, has_subroutines: bool
    ) -> None:
        self.has_subroutines = has_subroutines
        self._name, self.native, self.assumptions = name, native, assumptions
        metrics.count_at_exit(name, "native calls", native.read_hits)
        self.exits = 0
        self.tried_by: int | None = None
        """The thread that is running the very call that it was made for."""

    def copy(self) -> Plan:
        """The same machine code, with its counters at zero."""
        return Plan(self._name, self.native.copy(), self.assumptions, self.has_subroutines)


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
