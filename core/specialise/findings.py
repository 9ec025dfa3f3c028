"""What specialising finds out about the user's code, for the runtime and for reports."""

from __future__ import annotations

from collections.abc import Sequence

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.base.function import Function
from recursive.core.ir import Graph, Node, Span
from recursive.core.specialise.symbols import Symbol
from recursive.core.support.errors import CallSite, CompileError
from recursive.core.support.remedies import Remedy


@dataclass(frozen=True)
class GraphBreak:
    """Something that keeps code from running natively."""

    span: Span
    reason: str
    calls: tuple[CallSite, ...]
    node: Node
    """The node of the outermost function that led here."""
    remedy: Remedy = Remedy.REWRITE

    def as_error(self) -> CompileError:
        return CompileError(self.span, self.reason, None, self.calls)


@dataclass(frozen=True)
class Candidate:
    """A graph break, with what decides whether Python could be called there instead."""

    function: Function
    graph_break: GraphBreak
    loop: tuple[Node, ...] | None
    """The site of the innermost rolled loop round it."""
    is_conditional: bool
    """Whether an iteration of the outermost loop, or else a call, may not reach it."""
    is_unlikely: bool
    """Whether that depends on more than a count, as `i % 100 == 0` does not."""
    is_atomic: bool
    """Whether it lies within one step, such as an operator, where the base tier cannot resume."""


@dataclass(frozen=True)
class PythonCall:
    """What takes the place of a graph break."""

    candidate: Candidate
    nodes: tuple[Node, ...]
    """What Python runs: the node and some that follow. A trap may have none."""
    form: object = None
    """What its result is expected to be like. A trap has none."""

    @property
    def is_trap(self) -> bool:
        return self.form is None


@dataclass(slots=True)
class Visit:
    """One node of the user's generic graph, at one place where it was inlined, for `explain`."""

    graph: Graph
    site: tuple[Node, ...]
    """The calls that led to the node, outermost first, and then the node."""
    inputs: Sequence[Symbol]
    results: Sequence[Symbol] = ()
    is_graph_break: bool = False
    is_undecided: bool = False
    """It uses the result of a graph break."""
    candidate: Candidate | None = None

    @property
    def node(self) -> Node:
        return self.site[-1]
