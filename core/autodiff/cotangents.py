"""The gradient that a rule is given, and the `ir` that it is written with.

A rule is plain arithmetic, such as `g / x`. Whatever it multiplies or divides `g` by, a zero wins
over infinity and NaN, so that what does not affect the result contributes exactly zero.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from recursive.core.autodiff.runtime import numerics
from recursive.core.autodiff.spelling import NUMPY
from recursive.core.autodiff.writer import DerivativeWriter, Expression, call, reference
from recursive.core.ir import Value
from recursive.core.ops.linalg import cofactors


class RuleNamespace(Expression):
    """NumPy, and the functions that only rules have.

    A matrix product that skips zeros cannot fuse. Unless `skips_zeros`, plain ones are written,
    and the derivative must check that it gives no NaN.
    """

    spread, cofactors = reference(numerics.spread), reference(cofactors)

    def __init__(self, skips_zeros: bool) -> None:
        super().__init__(lambda code: code.value(NUMPY))
        self._skips_zeros = skips_zeros
        self.has_plain_products = False

    def where(self, condition: object, *choices: object) -> Expression:
        chosen = call(numerics.where, condition, *choices)
        is_gradient = any(isinstance(choice, Cotangent) for choice in choices)
        return Cotangent(chosen, self) if is_gradient else chosen

    def matmul(self, a: object, b: object) -> Cotangent:
        return self._contract(NUMPY.matmul, a, b)

    def tensordot(self, a: Expression, b: Expression, axes: object) -> Expression:
        return self._contract(NUMPY.tensordot, a, b, axes)

    def _contract(self, product: Expression, *operands: object) -> Cotangent:
        def emit(code: DerivativeWriter) -> Value:
            if self._skips_zeros:
                return code.value(call(numerics.contracted, product, *operands))
            self.has_plain_products = True
            return code.value(product(*operands))

        return Cotangent(Expression(emit, is_new=True), self)


class Cotangent(Expression):
    """A gradient, or a multiple of one."""

    has_priority = True

    def __init__(self, term: Expression, rules: RuleNamespace) -> None:
        super().__init__(lambda code: code.value(term), term.is_new)
        self._term, self._rules = term, rules

    def _scaled(self, function: Callable[..., Any], factor: object) -> Cotangent:
        scaled = Expression(lambda code: code.value(call(function, self, factor)), is_new=True)
        return Cotangent(scaled, self._rules)

    def __mul__(self, other: object) -> Cotangent:
        if not isinstance(other, Expression):  # a rule's own constant
            return Cotangent(self._term * other, self._rules)
        return self._scaled(numerics.times, other)

    __rmul__ = __mul__

    def __truediv__(self, other: object) -> Cotangent:
        return self._scaled(numerics.over, other)

    def __matmul__(self, other: object) -> Cotangent:
        return self._rules.matmul(self, other)

    def __rmatmul__(self, other: object) -> Cotangent:
        return self._rules.matmul(other, self)

    def __neg__(self) -> Cotangent:
        return Cotangent(-self._term, self._rules)

    def __getitem__(self, key: object) -> Cotangent:
        return Cotangent(self._term[key], self._rules)
