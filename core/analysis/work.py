"""How long an optimised graph can run with no safepoint, roughly, in nanoseconds.

Time in Python and in C routines is left out. Sizes that follow from what the prologue reads have a
bound as long as that stays within a limit.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from recursive.annotations.types import Array
from recursive.core.analysis import costs, queries
from recursive.core.analysis.affine import Affine, AffineForms, Atom, is_integer, space_axes
from recursive.core.ir import Block, Effect, Graph, Node, Value
from recursive.core.ops import arrays, checks, control, kernels, objects, subroutines
from recursive.core.ops import elementwise as ew

_LIMITS = 1 << 16, 1 << 13, 1 << 10, 1 << 8, 1 << 6, 1 << 4
_SCALAR_STEP, _OBJECT_STEP, _KERNEL_CALL, _LANES_IN_NANOSECOND = 0.5, 5, 20, 20
_LONG_LIST = 20_000
"""Making the items of a list has taken far longer than a kernel's pass over them."""
_LOOP_NESTS = (*kernels.KERNELS, arrays.MATMUL, arrays.GATHER)
_SLOW = Effect.READS_HEAP | Effect.WRITES_HEAP | Effect.ALLOCATES


class Bound(NamedTuple):
    nanoseconds: float
    """With each loop that has a safepoint counted once."""
    in_all: float
    """With the trips of those loops too, where they are known."""
    inputs: tuple[Atom, ...]
    limit: int
    """What none of `inputs` may exceed in magnitude."""


def bound_within(graph: Graph, allowed: float) -> Bound | None:
    """The bound with the highest limit that keeps it within `allowed`, if there is one."""
    work = _Work(graph)
    for limit in _LIMITS:
        if (bound := work.bound(limit)).nanoseconds <= allowed:
            return bound
        if bound.nanoseconds == math.inf or not bound.inputs:
            break
    return None


class _Work:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._limit = graph, 0
        self._inputs: dict[Atom, None] = {}
        self._magnitudes: dict[Atom, float] = {}

    def bound(self, limit: int) -> Bound:
        self._limit, self._magnitudes = limit, {}
        once, in_all = (self._block(self._graph.body, repeats) for repeats in (False, True))
        return Bound(once, in_all, tuple(self._inputs), limit)

    def _block(self, block: Block, repeats: bool) -> float:
        return sum(self._node(node, repeats) for node in block.nodes)

    def _node(self, node: Node, repeats: bool) -> float:
        op = node.op
        if op is subroutines.CALL:
            return math.inf
        if op in control.LOOPS:
            trips = queries.known_trips(node)
            is_counted = 0 < trips < math.inf and (repeats or not queries.safepoint_in(node))
            return (trips if is_counted else 1) * sum(
                self._block(it, repeats) for it in node.blocks
            )
        if op in _LOOP_NESTS:
            return _KERNEL_CALL + costs.weight(node) * self._positions(node) / _LANES_IN_NANOSECOND
        if op is arrays.COMPRESS:
            return max(self._elements(it) for it in node.inputs if isinstance(it.type, Array))
        if op in (checks.SAFEPOINT, checks.DEOPT_STATE, control.CONSTANT):
            return 0
        if node.blocks:
            return max(self._block(block, repeats) for block in node.blocks)
        return _OBJECT_STEP if op.effects & _SLOW else _SCALAR_STEP

    def _positions(self, nest: Node) -> float:
        """The product of the sizes of its loops."""
        axes: dict[int, list[tuple[Value, int]]] = {}
        for value, loops in zip(nest.inputs, space_axes(nest), strict=False):
            for axis, loop in enumerate(loops):
                if loop >= 0 and queries.array_type(value).shape[axis] != 1:
                    axes.setdefault(loop, []).append((value, axis))
        return math.prod(map(self._size, axes.values()))

    def _elements(self, array: Value) -> float:
        axes = range(queries.array_type(array).rank)
        return math.prod(self._size([(array, axis)]) for axis in axes)

    def _size(self, alike: list[tuple[Value, int]]) -> float:
        """At least 1. Guards have made these axes agree, so a bound on any will do."""
        for array, axis in alike:
            if (known := queries.array_type(array).shape[axis]) is not None:
                return max(known, 1)
        bounds = (self._most(self._forms.of(array, axis)) for array, axis in alike)
        return max(next((it for it in bounds if it < math.inf), math.inf), 1)

    # Sizes. `Ranges` would find more, but can take longer than LLVM does.

    @functools.cached_property
    def _forms(self) -> AffineForms:
        return AffineForms(self._graph.body.walk())

    @functools.cached_property
    def _given(self) -> set[Value]:
        loaded = (value for node in queries.prologue(self._graph) for value in node.results)
        return {*self._graph.body.params, *loaded}

    @functools.cached_property
    def _slices_by_count(self) -> dict[Value, Node]:
        return {it.inputs[2]: it for it in self._graph.body.walk() if it.op is arrays.SLICE}

    def _most(self, form: Affine) -> float:
        terms = (abs(factor) * self._magnitude(atom) for atom, factor in form.terms.items())
        return abs(form.constant) + sum(terms)

    def _magnitude(self, atom: Atom) -> float:
        if atom not in self._magnitudes:
            self._magnitudes[atom] = math.inf  # should it depend on itself
            self._magnitudes[atom] = self._derive(*atom)
        return self._magnitudes[atom]

    def _derive(self, value: Value, axis: int | None) -> float:
        if not (is_integer(value) if axis is None else isinstance(value.type, Array)):
            return math.inf
        if axis is None and (cut := self._slices_by_count.get(value)):
            bound = self._most(self._forms.of(cut.inputs[0], cut.attrs["axis"]))
            if bound < math.inf:
                return bound
        if value in self._given:
            self._inputs[value, axis] = None
            return self._limit
        if not (node := value.node):
            return math.inf
        if node.op is arrays.SLICE:
            return self._most(self._forms.of(node.inputs[0], axis))
        if node.op in (ew.MINIMUM, ew.MAXIMUM) and axis is None:
            return max(self._most(self._forms.of(operand)) for operand in node.inputs)
        return _LONG_LIST if node.op is objects.LENGTH else math.inf
