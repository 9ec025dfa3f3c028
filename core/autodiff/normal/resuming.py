"""Keep what the function needs in order to go on from a check that fails after a write or a draw.

    %c = deopt state(%x)        becomes        ...
    ...                                       resume(%x)
    guard(%test, %c)                          guard(%test)

The function then raises its own error, and does nothing twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from recursive.annotations.types import FLOAT, Type, Union
from recursive.core.autodiff.normal.ops import RESUME
from recursive.core.ir import Graph, Node
from recursive.core.ops import checks, objects

_MAY_FAIL = (checks.GUARD, checks.POSITION, checks.EXIT, objects.UNBOX)


@dataclass(frozen=True, eq=False)
class Resumption:
    side_exit: Callable[..., Any]
    types: Sequence[Type]
    """Of the live values."""

    def __call__(self, *parts: Any) -> Any:
        """Takes the inputs of a `resume`, as the derivative holds them."""
        rest, live = iter(parts), []
        for type in self.types:
            held = next(rest)
            if isinstance(type, Union):
                type, held = [(member, next(rest)) for member in type.members][held]
            live.append(float(held) if type == FLOAT else held)
        return self.side_exit(None, *live)


def add_resume_points(graph: Graph) -> None:
    for block in graph.all_blocks():
        nodes = []
        for node in block.nodes:
            deopt_state = node.inputs[-1].node if node.op in _MAY_FAIL else None
            if deopt_state and deopt_state.op is checks.DEOPT_STATE:
                types = [value.type for value in deopt_state.inputs]
                side_exit = deopt_state.attrs.get("_resume")
                point = side_exit and Resumption(side_exit, types)
                nodes.append(Node(RESUME, list(deopt_state.inputs), node.span, {"point": point}))
            nodes.append(node)
        block.replace_nodes(nodes)
