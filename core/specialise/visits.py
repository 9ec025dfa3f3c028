"""The generic nodes that the specialiser visited, which `explain` shows beside the source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from recursive.core.ir import Graph, Node
from recursive.core.specialise.symbols import Symbol


@dataclass(slots=True)
class Visit:
    """One node of the user's generic graph, at one place where it was inlined."""

    graph: Graph
    site: tuple[Node, ...]
    """The calls that led to the node, outermost first, and then the node."""
    inputs: Sequence[Symbol]
    results: Sequence[Symbol] = ()
    is_blocked: bool = False
    is_undecided: bool = False
    """It uses what a blocked node gives."""

    @property
    def node(self) -> Node:
        return self.site[-1]
