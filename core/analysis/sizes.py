"""Sizes as products of a number and affine forms, so that a pass can divide and compare them."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable

from recursive.annotations.lazy_dataclasses import dataclass
from recursive.core.analysis.affine import Affine, AffineForms, is_int64, unchecked_op
from recursive.core.ir import Graph, Node, Value
from recursive.core.ops import arrays, elementwise


@dataclass(frozen=True)
class Size:
    factor: int
    unknowns: frozenset[tuple[Affine, int]] = frozenset()
    """Each with its power."""

    def __mul__(self, other: Size) -> Size:
        powers = Counter(dict(self.unknowns)) + Counter(dict(other.unknowns))
        return Size(self.factor * other.factor, frozenset(powers.items()))

    def over(self, other: Size) -> Size | None:
        """The quotient, if it is sure to be whole."""
        own, others = Counter(dict(self.unknowns)), Counter(dict(other.unknowns))
        if not other.factor or self.factor % other.factor or others - own:
            return None
        return Size(self.factor // other.factor, frozenset((own - others).items()))


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(Size.__mul__, sizes, Size(1))


class Sizes:
    """The symbolic sizes of a graph's arrays. Two that differ as symbols may still be equal."""

    def __init__(self, graph: Graph) -> None:
        self.forms, self._bounds = AffineForms(graph.body.walk()), dict[Affine, int]()
        for node in (node for node in graph.body.walk() if node.op is arrays.SLICE):
            if not (whole := self.shape(node.inputs[0])[node.attrs["axis"]]).unknowns:
                self._bounds[self.forms.of(node.inputs[2])] = whole.factor

    def estimate(self, sizes: Iterable[Size], typical: int) -> int:
        """Their product, if each unknown is `typical`, or as near to that as it can be."""
        size = product(sizes)
        guesses = (min(self._bounds.get(name, typical), typical) ** n for name, n in size.unknowns)
        return size.factor * math.prod(guesses)

    def of(self, number: Value) -> Size:
        return self._factorised(self.forms.of(number))

    def shape(self, array: Value) -> list[Size]:
        return [*map(self._factorised, self.forms.shape(array))]

    def space(self, node: Node) -> dict[int, Size]:
        return {loop: self._factorised(size) for loop, size in self.forms.space(node).items()}

    def _factorised(self, form: Affine) -> Size:
        if not form.terms:
            return Size(form.constant)
        ((value, _), count), *others = form.terms.items()
        if value.node and not (others or form.constant) and (defined := self._defined(value.node)):
            return defined * Size(count)
        common = math.gcd(form.constant, *form.terms.values())
        rest = Affine(form.constant // common, {a: n // common for a, n in form.terms.items()})
        return Size(common, frozenset([(rest, 1)]))

    def _defined(self, node: Node) -> Size | None:
        """What no affine form sees through: the length of a slice, a product or a quotient."""
        op = unchecked_op(node)
        if op is arrays.SLICE:
            return self.of(node.inputs[2])
        if op in (elementwise.MULTIPLY, elementwise.FLOOR_DIVIDE) and is_int64(node.result):
            a, b = map(self.of, node.inputs[:2])
            return a * b if op is elementwise.MULTIPLY else a.over(b)
        return None
