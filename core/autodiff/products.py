"""Find the gradient of a matrix that a loop multiplies by with one product, after the loop.

for t in reversed(steps):            becomes        for t in reversed(steps):
    grad_w += h[t].T @ g                                hs[t], gs[t] = h[t], g
                                                    grad_w += tensordot(hs, gs, ...)
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.autodiff.adjoints import Adjoints
from recursive.core.autodiff.cotangents import RuleNamespace
from recursive.core.autodiff.ops import shape_of
from recursive.core.autodiff.spelling import NUMPY
from recursive.core.autodiff.tapes import Tapes
from recursive.core.autodiff.writer import Expression
from recursive.core.ir import Block, Node, Value
from recursive.core.ops import arrays, control


@dataclass
class _Postponed:
    """A matrix whose gradient waits until the end of a loop."""

    position: int
    """Of the matrix among the operands."""
    before: Block
    """A gap before the reversed loop."""
    trips: Expression
    rows: tuple[Expression, Expression] | None = None
    """For each iteration, the other operand and the gradient of the result."""


class Products:
    def __init__(self, tapes: Tapes, adjoints: Adjoints, rules: RuleNamespace) -> None:
        self._tapes, self._adjoints, self._rules = tapes, adjoints, rules
        self._code, self._memory = tapes.code, tapes.memory
        self._postponed: dict[Node, _Postponed] = {}

    def postpones(self, product: Node, position: int) -> bool:
        return product in self._postponed and self._postponed[product].position == position

    @contextmanager
    def gathered_over(self, scan: Node, trips: Expression) -> Iterator[None]:
        """Write the reversal of `scan` in this context. The postponed products come after it."""
        products = [node for node in scan.blocks[0].nodes if node.op is arrays.MATMUL]
        for node in products:
            for position, matrix in enumerate(node.inputs):
                other = shape_of(node.inputs[1 - position])
                is_regular = len(other) <= 2 and None not in (*other, *shape_of(node.result))
                if is_regular and len(shape_of(matrix)) == 2 and self._is_fixed(matrix, scan):
                    self._postponed[node] = _Postponed(position, self._code.gap(), trips)
        yield
        for node in filter(self._postponed.__contains__, products):
            self._finish(node, self._postponed[node])

    def record(self, product: Node, other: Expression, gradient: Expression) -> None:
        code, postponed, scan = self._code, self._postponed[product], next(product.ancestors())
        counter, start = map(self._tapes.restore, (scan.blocks[0].params[0], scan.inputs[0]))
        values = product.inputs[1 - postponed.position], product.result
        with code.inside(postponed.before):
            shapes = [(postponed.trips, *shape_of(value)) for value in values]
            first, second = (code.let("rows", NUMPY.empty(it, other.dtype)) for it in shapes)
        code.set_item(first, counter - start, other)
        code.set_item(second, counter - start, gradient)
        postponed.rows = first, second

    def _is_fixed(self, matrix: Value, scan: Node) -> bool:
        memory = self._memory
        if not self._adjoints.wants(matrix) or memory.may_alias(matrix):
            return False
        if any(scan in write.ancestors() for write in memory.writes_to(matrix)):
            return False
        while memory.is_inside(matrix, scan):
            if not (view := matrix.node) or view.op not in arrays.VIEWS:
                return False
            matrix, *sizes = view.inputs
            varying = (it for it in sizes if not (it.node and it.node.op is control.CONSTANT))
            if any(memory.is_inside(size, scan) for size in varying):
                return False
        return True

    def _finish(self, product: Node, postponed: _Postponed) -> None:
        if postponed.rows:
            (others, gradients), position = postponed.rows, postponed.position
            is_vector = len(shape_of(product.inputs[1 - position])) == 1
            axes = (0,) if is_vector else (0, 2 - position)
            pair = (others, gradients) if position else (gradients, others)
            total = self._rules.tensordot(*pair, (axes, axes))
            self._adjoints.add(product.inputs[position], total)
