"""Drop the test of NumPy's error state from a short plan that does none of NumPy's arithmetic.

Python's own numbers never consult that state, and the test is a large part of an empty call. It
runs before dead code goes, since an unused result may still be an error.
"""

from __future__ import annotations

from recursive.annotations.join import members
from recursive.annotations.types import Array, Scalar
from recursive.core.ir import Graph, Node
from recursive.core.ops import checks, control, objects, routines, subroutines

_LONG = (*control.LOOPS, subroutines.CALL, routines.PYTHON_CALL)
"""These have safepoints, which test the state again."""
_PASSIVE = (objects.BOX, objects.UNBOX, checks.DEOPT_STATE)


def drop_needless_error_test(graph: Graph) -> None:
    tests = [node for node in graph.body.nodes if node.op is checks.FLOAT_ERRORS_PASS]
    if tests and not any(map(_needs_test, graph.body.walk())):
        for guard in [user for user in tests[0].result.users if user.op is checks.GUARD]:
            guard.erase()


def _needs_test(node: Node) -> bool:
    types = (type for value in (*node.inputs, *node.results) for type in members(value.type))
    is_numpys = (isinstance(t, Array) or (isinstance(t, Scalar) and not t.is_python) for t in types)
    return node.op in _LONG or (node.op not in _PASSIVE and any(is_numpys))
