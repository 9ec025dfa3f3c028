"""A typed graph, boiled down to the work that it does and what each piece of work uses.

Checks, boxing, views and the arithmetic on sizes and indices are left out. What they pass along
goes straight from the step that made it to the step that uses it.

The names of the dataclasses' fields are keys of `Report.to_dict`.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from recursive.annotations.types import DYNAMIC, Array
from recursive.core.analysis import queries
from recursive.core.analysis.aliases import viewed_array
from recursive.core.drawing.labels import formula_of, path_of
from recursive.core.ir import Block, Effect, Graph, Node, Span, Value
from recursive.core.ops import (
    arrays,
    checks,
    control,
    elementwise,
    kernels,
    objects,
    python,
    routines,
    subroutines,
)

_WRITES = Effect.WRITES | Effect.WRITES_HEAP
_DATA = {arrays.EMPTY: 0, arrays.ELEMENT: 1, arrays.SET_ELEMENT: 2, arrays.DIM: 0, objects.TAG: 0}
"""How many of these ops' first inputs are data. The rest are sizes and indices."""
_SILENT = (control.CONSTANT, arrays.DIM, objects.TAG, checks.MISS, checks.DEOPT_STATE)


@dataclass(frozen=True, order=True)
class SourcePlace:
    """A position in the source. Lines and columns count from 1."""

    file: str
    line: int
    column: int

    @staticmethod
    def of(span: Span) -> SourcePlace:
        return SourcePlace(span.source.path, span.line, span.column + 1)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Kernel:
    place: SourcePlace
    formula: str
    type: str
    in_strips: bool


@dataclass(eq=False)
class Step:
    """A piece of work, or a loop or branch that holds some."""

    id: int
    kind: Literal["input", "kernel", "native", "numpy", "output", "block"]
    label: str
    type: str
    place: SourcePlace | None
    inputs: list[int] = field(default_factory=list)
    """The steps that it uses. One that does not come before it is from the last time round."""
    steps: list[Step] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        yield self
        for inner in self.steps:
            yield from inner.walk()


def find_steps(graph: Graph) -> list[Step]:
    """Numbered in the order in which they run. Each input comes just before its first use."""
    return _StepFinder(graph).steps


def find_kernels(graph: Graph) -> list[Kernel]:
    """Each once, though it may have been inlined many times."""
    found = (
        Kernel(
            SourcePlace.of(node.span),
            formula_of(node),
            str((node.results or node.inputs)[0].type),
            any(owner.op is kernels.TILES for owner in node.ancestors()),
        )
        for node in graph.body.walk()
        if node.op in kernels.KERNELS
    )
    return [*dict.fromkeys(found)]


class _StepFinder:
    def __init__(self, graph: Graph) -> None:
        self._senders: dict[Value, list[Value]] = defaultdict(list)
        self._writers: dict[Value, list[Node]] = defaultdict(list)
        nodes = [node for node in graph.body.walk() if not _is_in_kernel(node)]
        self._positions = {node: position for position, node in enumerate(nodes)}
        for node in nodes:
            for sender, receiver in _transfers(node):
                self._senders[receiver].append(sender)
            if _writes_first_input(node):
                self._writers[viewed_array(node.inputs[0])].append(node)

        self._uses: dict[Node, list[Node | Value]] = {}
        pending = [node for node in nodes if _is_work(node)]
        while pending:
            if (node := pending.pop()) not in self._uses:
                self._uses[node] = self._origins(node)
                pending += [origin for origin in self._uses[node] if isinstance(origin, Node)]
                pending += node.ancestors()

        self._ids = itertools.count(1)
        self._made: dict[Node | Value, Step] = {}
        self.steps = [*self._block(graph.body)]
        for node, origins in self._uses.items():
            if step := self._made.get(node):
                ids = [self._made[origin].id for origin in origins]
                step.inputs += dict.fromkeys(id for id in ids if id not in step.inputs)

    def _origins(self, user: Node) -> list[Node | Value]:
        """The nodes that made what `user` uses, and the values that came from outside."""
        found: dict[Node | Value, None] = {}
        pending, seen = [*reversed(_data(user))], set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            node = value.node
            if writer := self._last_writer(value, user):
                found[writer] = None
            elif value in self._senders:
                pending += self._senders[value][::-1]
            elif not node or _is_input(value):
                found[value] = None
            elif _passes_on(node):
                pending += node.inputs[:1]
            elif node.op not in _SILENT and not _is_construct(node):
                found[node] = None
        return [*found]

    def _last_writer(self, array: Value, user: Node) -> Node | None:
        writers = self._writers.get(array, [])
        earlier = bisect.bisect_left(
            writers, self._positions[user], key=self._positions.__getitem__
        )
        return writers[earlier - 1] if earlier else None

    def _block(self, block: Block) -> Iterator[Step]:
        shown = [node for node in block.nodes if node in self._uses]
        for span, group in itertools.groupby(shown, lambda node: node.span):
            nodes = [*group]
            parts = [part for node in nodes for part in node.walk() if part in self._uses]
            has_loop = any(part.op in control.LOOPS for part in parts)
            if has_loop and all(part.span == span for part in parts):  # one library function
                yield from self._inputs(parts)
                step = Step(next(self._ids), "native", _excerpt(span), "", SourcePlace.of(span))
                self._made.update(dict.fromkeys(parts, step))
                for part in parts:
                    self._uses[part] = [it for it in self._uses[part] if self._made.get(it) != step]
                yield step
            else:
                yield from (step for node in nodes for step in self._node(node))

    def _node(self, node: Node) -> Iterator[Step]:
        if node.op is control.SCOPE:
            yield from self._block(node.blocks[0])
            return
        yield from self._inputs([node])
        self._made[node] = step = _step(next(self._ids), node)
        if _is_construct(node):
            step.steps = [*self._arms(node)]
        yield step

    def _inputs(self, users: Sequence[Node]) -> Iterator[Step]:
        for origin in (origin for user in users for origin in self._uses[user]):
            if isinstance(origin, Value) and origin not in self._made:
                name, type = path_of(origin) or "constant", _type([origin])
                self._made[origin] = Step(next(self._ids), "input", name, type, None)
                yield self._made[origin]

    def _arms(self, node: Node) -> Iterator[Step]:
        for label, block in zip(("then", "else"), node.blocks, strict=False):
            if node.op is not control.IF:
                yield from self._block(block)
            elif any(inner in self._uses for inner in block.nodes):
                arm = Step(next(self._ids), "block", label, "", None)
                arm.steps = [*self._block(block)]
                yield arm


def _callee(call: Node) -> str:
    return _excerpt(call.span) if "_changed" in call.attrs else call.attrs["function"].__name__


def _step(id: int, node: Node) -> Step:
    step = Step(id, "native", node.op.name, _type(node.results), SourcePlace.of(node.span))
    if _is_construct(node):
        step.kind, step.type = "block", ""
        step.label = "loop" if node.op in control.LOOPS else step.label
        if node.op is control.IF and (test := node.inputs[0].node):  # its own span is an arm's
            step.place = SourcePlace.of(test.span)
    elif node.op in kernels.KERNELS:
        step.kind, step.label = "kernel", formula_of(node)
    elif node.op is control.RETURN:
        step.kind = "output"
    elif node.op is objects.STORE_ATTRIBUTE:
        step.kind = "output"
        step.label = f"set {path_of(node.inputs[0]) or ''}.{node.attrs['name']}"
    elif node.op is routines.PYTHON_CALL:
        step.kind, step.label = "numpy", _callee(node)
    elif node.op is subroutines.CALL:
        step.label = f"call {node.attrs['callee'].qualified_name}"
    elif _is_python(node):
        step.kind, step.label = "numpy", _excerpt(node.span)
    elif detail := next((node.attrs[k] for k in ("operation", "task") if k in node.attrs), None):
        step.label = str(detail)
    return step


def _excerpt(span: Span) -> str:
    end = span.end_column if span.line == span.end_line else None
    return span.text[span.column : end] or f"line {span.line}"


def _type(values: Sequence[Value]) -> str:
    return ", ".join(str(value.type) for value in values if value.type != DYNAMIC)


def _is_construct(node: Node) -> bool:
    """Whether it holds steps. The block of a kernel is part of one."""
    return bool(node.blocks) and node.op not in kernels.KERNELS


def _is_in_kernel(node: Node) -> bool:
    return bool(node.parent and node.parent.owner and node.parent.owner.op in kernels.KERNELS)


def _is_python(node: Node) -> bool:
    return node.op.effects == Effect.ANY and node.op is not objects.CALL_BUILTIN


def _writes_first_input(node: Node) -> bool:
    is_to_list = node.op in (python.APPEND, objects.STORE_ITEM)
    return is_to_list or (Effect.WRITES in node.op.effects and node.op.effects != Effect.ANY)


def _is_work(node: Node) -> bool:
    if node.op in (objects.CALL_BUILTIN, routines.CLAIM_STREAM):
        return False
    is_array_work = Effect.READS in node.op.effects and Effect.ALLOCATES in node.op.effects
    is_array_work |= queries.is_array_arithmetic(node)
    return is_array_work or bool(node.op.effects & _WRITES) or node.op is control.RETURN


def _is_input(value: Value) -> bool:
    """Whether it was read from an argument, an attribute or a global."""
    node = value.node
    if node and node.op is objects.UNBOX:
        source = node.inputs[0].node
        is_global = source and source.op is control.CONSTANT and isinstance(value.type, Array)
        return bool(path_of(value) or is_global)
    return bool(node and node.op in objects.LOADS and path_of(value))


def _passes_on(node: Node) -> bool:
    is_view = Effect.VIEWS in node.op.effects and node.op.effects != Effect.ANY
    return is_view or (node.op is elementwise.CAST and not queries.is_array_arithmetic(node))


def _data(node: Node) -> Sequence[Value]:
    if node.op is objects.STORE_ATTRIBUTE:
        return node.inputs[1:]
    if node.op is not control.IF and _is_construct(node):
        return []
    return queries.operands(node)[: _DATA.get(node.op)]


def _transfers(node: Node) -> Iterator[tuple[Value, Value]]:
    """As `queries.transfers`, into and out of tiles, and into a counter."""
    if node.op is kernels.TILES:
        (block,) = node.blocks
        yield from zip(node.inputs[1:], block.params, strict=True)
        yield from zip(block.terminator.inputs, node.results, strict=True)
    else:
        yield from queries.transfers(node)
        yield from ((start, queries.counter_of(node)) for start in queries.bounds_of(node)[:1])
