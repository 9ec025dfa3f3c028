"""The one intermediate representation: structured SSA."""

from recursive.core.ir.attributes import Attributes
from recursive.core.ir.graph import Block, Graph, Node, Value
from recursive.core.ir.op import Effect, Op, Trait
from recursive.core.support.spans import Source, Span

__all__ = [
    "Attributes",
    "Block",
    "Effect",
    "Graph",
    "Node",
    "Op",
    "Source",
    "Span",
    "Trait",
    "Value",
]
