"""Each rule of the op table, run on plain arrays, against finite differences."""

import inspect
import math
from types import SimpleNamespace

import numpy as np
import pytest
from finite_differences import numeric_gradient
from numpy.testing import assert_allclose

from recursive.core.ops import arrays, elementwise, reductions
from recursive.core.ops.elementwise import LIBM, UFUNCS, Elementwise
from recursive.core.ops.linalg import FACTORISATIONS, SOLVE, cofactors

IR = SimpleNamespace(**vars(np), cofactors=cofactors)
ELEMENTWISE = {
    op.name: op
    for op in (*vars(elementwise).values(), *LIBM.values())
    if isinstance(op, Elementwise)
}
REDUCTIONS = [it for it in vars(reductions).values() if isinstance(it, reductions.Reduction)]


def check(function, vjp, *operands):
    out = function(*operands)
    several = isinstance(out, tuple)
    rng = np.random.default_rng(1)
    g = [rng.standard_normal(np.shape(it)) for it in (out if several else [out])]

    def loss(*moved):
        found = function(*moved)
        return sum(np.sum(a * b) for a, b in zip(g, found if several else [found], strict=True))

    partials = vjp(IR, g if several else g[0], out, *operands)
    for position, (operand, partial) in enumerate(zip(operands, partials, strict=True)):
        if operand.dtype.kind == "f":
            found = np.zeros_like(operand) if partial is None else partial
            expected = numeric_gradient(loss, operands, position)
            assert_allclose(found, expected, rtol=1e-5, atol=1e-7, strict=True)


@pytest.mark.parametrize("name", [name for name, op in ELEMENTWISE.items() if op.vjp])
def test_elementwise(name):
    op, rng = ELEMENTWISE[name], np.random.default_rng(0)
    count = getattr(op.reference, "nin", None) or max(
        len(inspect.signature(op.vjp).parameters) - 3, 1
    )
    if name.startswith("math_"):
        count = getattr(getattr(np, op.reference.__name__, None), "nin", 1)
    operands = [rng.uniform(0.1, 0.9, 12) + ("cosh" in name) for _ in range(count)]
    if not any(word in name for word in ("log", "sqrt", "pow", "cosh")):
        operands = [x * rng.choice([-1, 1], 12) for x in operands]
    if op is elementwise.WHERE:
        operands[0] = operands[0] > 0
    check(
        np.vectorize(op.reference) if name.startswith("math_") else op.reference, op.vjp, *operands
    )


def test_only_the_functions_of_a_float_s_bits_lack_a_rule():
    floating = [u for u, op in UFUNCS.items() if "f" in op.kinds and f"{'d' * u.nin}->d" in u.types]
    assert {u.__name__ for u in floating if not UFUNCS[u].vjp} == {"nextafter", "spacing"}
    assert [f for f, op in LIBM.items() if not op.vjp] == [math.nextafter]


def test_powers_of_zero_and_ties():
    zero, one = np.zeros(3), np.ones(3)
    exponent = np.array([0.0, 1.0, 2.0])
    of_base, of_exponent = elementwise.POWER.vjp(np, one, zero**exponent, zero, exponent)
    assert (of_base.tolist(), of_exponent.tolist()) == ([0, 1, 0], [0, 0, 0])
    for op in (elementwise.MAXIMUM, elementwise.MINIMUM, elementwise.FMAX, elementwise.FMIN):
        check(op.reference, op.vjp, one, one)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
@pytest.mark.parametrize("reduction", [it for it in REDUCTIONS if it.vjp], ids=repr)
def test_reduction(reduction, axes):
    x = np.random.default_rng(0).standard_normal((3, 4))
    x[1, 2] = 0

    def vjp(*arguments):
        return [np.broadcast_to(*reduction.vjp(*arguments, axes), x.shape)]

    check(lambda x: reduction.reference(x, axes, keepdims=True), vjp, x)


@pytest.mark.parametrize("left", [(3,), (1, 3), (2, 3), (4, 2, 3), (5, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("right", [(3,), (3, 2), (4, 3, 2), (1, 3, 2)], ids=str)
def test_matmul(left, right):
    rng = np.random.default_rng(0)
    check(np.matmul, arrays.MATMUL.vjp, rng.standard_normal(left), rng.standard_normal(right))


@pytest.mark.parametrize("stack", [(), (2,)], ids=str)
@pytest.mark.parametrize("op", FACTORISATIONS.values(), ids=repr)
def test_factorisation(op, stack):
    rng = np.random.default_rng(0)
    a = rng.uniform(-1, 1, (*stack, 3, 3)) + np.diag([3.0, 5.0, 8.0])
    check(op.reference, op.vjp, a, *[rng.standard_normal((3, 2))] * (op is SOLVE))
