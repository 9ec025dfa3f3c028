"""The gradient that a rule is given, and the `ir` that it is written with.

A rule is plain arithmetic, such as `g / x`. Whatever it multiplies or divides `g` by, a zero wins
over infinity and NaN, so that what does not affect the result contributes exactly zero.
"""

from __future__ import annotations

from recursive.core.autodiff.runtime import numerics
from recursive.core.autodiff.spelling import NUMPY
from recursive.core.autodiff.writer import DerivativeWriter, Expression, call, reference
from recursive.core.ir import Value
from recursive.core.ops.linalg import cofactors


class RuleNamespace(Expression):
    """NumPy, and the functions that only rules have.

    A matrix product that skips zeros cannot fuse, and an element-wise one is slower. A plain one
    differs only by giving NaN, which then reaches the gradient. So plain ones may be written, if
    the derivative checks for that.
    """

    spread, cofactors = reference(numerics.spread), reference(cofactors)

    def __init__(self, allows_plain_matmul: bool, allows_plain_elementwise: bool) -> None:
        super().__init__(lambda code: code.value(NUMPY))
        self._plain_matmul, self._plain_elementwise = allows_plain_matmul, allows_plain_elementwise
        self.plain_products = 0
        """How many have been written."""

    def where(self, condition: object, *choices: object) -> Expression:
        chosen = call(numerics.where, condition, *choices)
        is_gradient = any(isinstance(choice, Cotangent) for choice in choices)
        return Cotangent(chosen, self) if is_gradient else chosen

    def matmul(self, a: object, b: object) -> Cotangent:
        return self._contract(NUMPY.matmul, a, b)

    def tensordot(self, a: Expression, b: Expression, axes: object) -> Expression:
        return self._contract(NUMPY.tensordot, a, b, axes)

    def times(self, a: object, b: object) -> Cotangent:
        exact = call(numerics.times, a, b)
        return self._product(self._plain_elementwise, NUMPY.multiply(a, b), exact)

    def over(self, a: object, b: object) -> Cotangent:
        return self._product(self._plain_elementwise, NUMPY.divide(a, b), call(numerics.over, a, b))

    def _contract(self, product: Expression, *operands: object) -> Cotangent:
        exact = call(numerics.contracted, product, *operands)
        return self._product(self._plain_matmul, product(*operands), exact)

    def _product(self, is_plain: bool, plain: Expression, exact: Expression) -> Cotangent:
        def emit(code: DerivativeWriter) -> Value:
            self.plain_products += is_plain
            return code.value(plain if is_plain else exact)

        return Cotangent(Expression(emit, is_new=True), self)


class Cotangent(Expression):
    """A gradient, or a multiple of one."""

    has_priority = True

    def __init__(self, term: Expression, rules: RuleNamespace) -> None:
        super().__init__(lambda code: code.value(term), term.is_new)
        self._term, self._rules = term, rules

    def __mul__(self, other: object) -> Cotangent:
        if not isinstance(other, Expression):  # a rule's own constant
            return Cotangent(self._term * other, self._rules)
        return self._rules.times(self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: object) -> Cotangent:
        return self._rules.over(self, other)

    def __matmul__(self, other: object) -> Cotangent:
        return self._rules.matmul(self, other)

    def __rmatmul__(self, other: object) -> Cotangent:
        return self._rules.matmul(other, self)

    def __neg__(self) -> Cotangent:
        return Cotangent(-self._term, self._rules)

    def __getitem__(self, key: object) -> Cotangent:
        return Cotangent(self._term[key], self._rules)
