"""Rough savings of a typed graph over plain Python, in nanoseconds.

They decide only whether code is worth running natively, so they need be right only where it is
close: for a few scalars and small arrays.
"""

from __future__ import annotations

import itertools

from recursive.annotations.types import Array, Scalar
from recursive.core.analysis.queries import all_nodes, falls_through, is_scalar_arithmetic
from recursive.core.ir import Block, Effect, Graph, Node
from recursive.core.objects.array_subclasses import Subclassed
from recursive.core.ops import arrays, checks, control, kernels, objects, routines, subroutines
from recursive.core.ops.elementwise import Elementwise

GROWING, ELEMENTS_IN_NANOSECOND = (*kernels.KERNELS, kernels.TILES), 4
"""These ops save one for each so many elements of their operands, besides a fixed amount."""
PARALLEL_ITERATION = 1000
CROSSING = 60
"""The cost of a call into a plan from Python code."""

_PYTHON_OP, _NUMPY_SCALAR_OP, _VIEW, _ARRAY_OP = 25, 60, 100, 400
_SUBCLASS = 1000
"""What it costs more than NumPy to make an array of a subclass."""
_BY_OP = {
    subroutines.CALL: 60,
    routines.PYTHON_CALL: -250,
    checks.CHECKED: _PYTHON_OP,
    checks.GUARD: -2,
    objects.UNBOX: -3,
    objects.BOX: -10,
    objects.IS_WATCHED: -20,
    control.CONTINUE: 15,
    **dict.fromkeys(objects.LOADS, 5),
    **dict.fromkeys([arrays.ELEMENT, arrays.SET_ELEMENT], _NUMPY_SCALAR_OP),
    **dict.fromkeys(arrays.VIEWS, _VIEW),
    **dict.fromkeys([routines.DRAW, routines.LAPACK], 2 * _ARRAY_OP),
}
_SPECULATIVE_LOAD, _USUAL_LOADS = 15, 48
"""A prologue reads what any branch may use, so a long one reads much that Python would not."""
_WORTH_COMPILING = 2 * _ARRAY_OP


def saving(block: Block) -> int:
    """Of one run through it, less the blocks that its control flow leads to."""
    return sum(savings_by_run(block).values())


def savings_by_run(block: Block) -> dict[Node, int]:
    """By the first node of each run that no early jump divides, so is reached as a whole."""
    loads = sum(node.op in (*objects.LOADS, objects.HAS_METHOD) for node in block.nodes)
    first = block.nodes[0]
    totals = {first: 0 if block.owner else -_SPECULATIVE_LOAD * max(loads - _USUAL_LOADS, 0)}
    may_have_left = False
    for _, group in itertools.groupby(block.nodes, lambda node: node.span):
        nodes = list(group)  # one operation in Python, with the arithmetic of its checks
        first = nodes[0] if may_have_left else first
        total = max((_saving(it) for it in nodes if is_scalar_arithmetic(it)), default=0)
        total += sum(_saving(it) for it in nodes if not is_scalar_arithmetic(it))
        totals[first] = totals.get(first, 0) + total
        arms = (arm for node in nodes if node.op is control.IF for arm in node.blocks)
        may_have_left = not all(map(falls_through, arms))
    return totals


def _saving(node: Node) -> int:
    if "_cost" in node.attrs:
        return -node.attrs["_cost"]
    if node.op is objects.CALL_BUILTIN and isinstance(node.attrs["function"], Subclassed):
        return -_SUBCLASS
    if node.op in _BY_OP:
        return _BY_OP[node.op]
    if node.op is kernels.TILES:
        return saving(node.blocks[0])
    if node.op in kernels.KERNELS:
        steps = sum(isinstance(step.op, Elementwise) for step in node.blocks[0].nodes)
        return _ARRAY_OP * (max(steps, 1) + 4 * (node.op is kernels.MAP_REDUCE))
    types = [value.type for value in (*node.inputs, *node.results)]
    if isinstance(node.op, Elementwise):
        is_numpys = any(isinstance(type, Scalar) and not type.is_python for type in types)
        return _NUMPY_SCALAR_OP if is_numpys else _PYTHON_OP
    if Effect.CAPTURES in node.op.effects or not any(isinstance(type, Array) for type in types):
        return 0
    return _ARRAY_OP if node.op.effects & (Effect.READS | Effect.WRITES | Effect.ALLOCATES) else 0


def is_worthwhile(graph: Graph) -> bool:
    """Whether the graph may save enough to be worth compiling, where it need not be."""
    repeats = any(node.op in (*control.LOOPS, subroutines.CALL) for node in graph.body.walk())
    return repeats or _best_case(graph.body) >= _WORTH_COMPILING


def may_lose(graph: Graph) -> bool:
    """Whether some calls may take longer than in Python."""
    calls_python = any(node.op is routines.PYTHON_CALL for node in all_nodes(graph))
    return calls_python or saving(graph.body) < -CROSSING


def _best_case(block: Block) -> int:
    branching = (node for node in block.nodes if node.op in (control.IF, control.SCOPE))
    return saving(block) + sum(max(map(_best_case, node.blocks)) for node in branching)
