"""A typed graph, boiled down to the work that it does and what each piece of work uses.

Checks, boxing, views and the arithmetic on sizes and indices are left out. What they pass along
goes straight from the step that made it to the step that uses it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from recursive.annotations.types import DYNAMIC, Array
from recursive.core.executor.report.findings import Place, Step
from recursive.core.executor.report.kernels import formula_of
from recursive.core.executor.report.names import path_of
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ops import arrays, checks, control, elementwise, kernels, objects, routines
from recursive.core.passes import queries
from recursive.core.passes.aliases import viewed_array

_WRITES = Effect.WRITES | Effect.WRITES_HEAP
_DATA = {arrays.EMPTY: 0, arrays.ELEMENT: 1, arrays.SET_ELEMENT: 2, arrays.DIM: 0, objects.TAG: 0}
"""How many of these ops' first inputs are data. The rest are sizes and indices."""
_SILENT = (control.CONSTANT, arrays.DIM, objects.TAG, checks.MISS, checks.CHECKPOINT)
_LOADS = (objects.LOAD_ATTRIBUTE, objects.LOAD_ITEM, objects.LOOKUP)


def find_steps(graph: Graph) -> list[Step]:
    """Numbered in the order in which they run. Each input comes just before its first use."""
    return _Outline(graph).steps


class _Outline:
    def __init__(self, graph: Graph) -> None:
        self._senders: dict[Value, list[Value]] = defaultdict(list)
        self._writers: dict[Value, list[Node]] = defaultdict(list)
        nodes = [node for node in graph.body.walk() if not _is_in_kernel(node)]
        self._positions = {node: position for position, node in enumerate(nodes)}
        for node in nodes:
            for sender, receiver in _transfers(node):
                self._senders[receiver].append(sender)
            if Effect.WRITES in node.op.effects and not _is_python(node) and node.inputs:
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
            if node in self._made:
                self._made[node].inputs = [self._made[origin].id for origin in origins]

    def _origins(self, user: Node) -> list[Node | Value]:
        """The nodes that made what `user` uses, and the values that came from outside."""
        found: dict[Node | Value, None] = {}
        pending, seen = _data(user)[::-1], set()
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
        position = self._positions[user]
        earlier = [w for w in self._writers.get(array, ()) if self._positions[w] < position]
        return earlier[-1] if earlier else None

    def _block(self, block: Block) -> Iterator[Step]:
        for node in block.nodes:
            if node not in self._uses:
                continue
            if node.op is control.SCOPE:
                yield from self._block(node.blocks[0])
                continue
            for origin in self._uses[node]:
                if isinstance(origin, Value) and origin not in self._made:
                    name, type = path_of(origin) or "constant", _type([origin])
                    self._made[origin] = Step(next(self._ids), "input", name, type, None)
                    yield self._made[origin]
            self._made[node] = step = _step(next(self._ids), node)
            if _is_construct(node):
                step.steps = [*self._arms(node)]
            yield step

    def _arms(self, node: Node) -> Iterator[Step]:
        for label, block in zip(("then", "else"), node.blocks, strict=False):
            if node.op is not control.IF:
                yield from self._block(block)
            elif any(inner in self._uses for inner in block.nodes):
                arm = Step(next(self._ids), "block", label, "", None)
                arm.steps = [*self._block(block)]
                yield arm


def _step(id: int, node: Node) -> Step:
    step = Step(id, "native", node.op.name, _type(node.results), Place.of(node.span))
    if _is_construct(node):
        step.kind, step.type = "block", ""
    elif node.op in kernels.KERNELS:
        step.kind, step.label = "kernel", formula_of(node)
    elif node.op is control.RETURN:
        step.kind = "output"
    elif node.op is objects.STORE_ATTRIBUTE:
        step.kind = "output"
        step.label = f"set {path_of(node.inputs[0]) or ''}.{node.attrs['name']}"
    elif node.op is routines.DETOUR:
        step.kind, step.label = "numpy", node.attrs["function"].__name__
    elif _is_python(node):
        step.kind, step.label = "numpy", _excerpt(node)
    elif detail := next((node.attrs[k] for k in ("operation", "task") if k in node.attrs), None):
        step.label = str(detail)
    return step


def _excerpt(node: Node) -> str:
    span = node.span
    return span.text[span.column : span.end_column if span.line == span.end_line else None]


def _type(values: Sequence[Value]) -> str:
    return ", ".join(str(value.type) for value in values if value.type != DYNAMIC)


def _is_construct(node: Node) -> bool:
    """Whether it holds steps. The block of a kernel is part of one."""
    return bool(node.blocks) and node.op not in kernels.KERNELS


def _is_in_kernel(node: Node) -> bool:
    return bool(node.parent and node.parent.owner and node.parent.owner.op in kernels.KERNELS)


def _is_python(node: Node) -> bool:
    return node.op.effects == Effect.ANY and node.op is not objects.CALL_BUILTIN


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
    return bool(node and node.op in _LOADS and path_of(value))


def _passes_on(node: Node) -> bool:
    is_view = Effect.VIEWS in node.op.effects and node.op.effects != Effect.ANY
    return is_view or (node.op is elementwise.CAST and not queries.is_array_arithmetic(node))


def _data(node: Node) -> list[Value]:
    if node.op is objects.STORE_ATTRIBUTE:
        return node.inputs[1:]
    if node.op is not control.IF and _is_construct(node):
        return []
    return queries.operands(node)[: _DATA.get(node.op)]


def _transfers(node: Node) -> Iterator[tuple[Value, Value]]:
    """As `queries.transfers`, and into and out of strips."""
    if node.op is kernels.STRIPS:
        (block,) = node.blocks
        yield from zip(node.inputs[1:], block.params, strict=True)
        yield from zip(block.terminator.inputs, node.results, strict=True)
    else:
        yield from queries.transfers(node)
