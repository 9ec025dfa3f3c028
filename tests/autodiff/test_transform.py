"""Gradients of whole functions, against finite differences."""

import numpy as np
import pytest
from finite_differences import check_gradients, numeric_gradient
from gradient_cases import CASES
from gradient_fuzzer import check_program
from numpy.testing import assert_allclose

from recursive import explain, grad, script, value_and_grad

NATIVE = ["windows", "swaps_buffers", "recurrence", "until_it_converges"]
TWICE = ["reductions", "spectra", "writes_through_a_view", "swaps_buffers", "recurrence", "grows"]


def inputs(seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((3, 4)), rng.standard_normal(4)


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    both = value_and_grad(script(CASES[name], optimize=False), (0, 1))
    for seed in range(3):
        check_gradients(both, CASES[name], inputs(seed))


@pytest.mark.parametrize("name", NATIVE)
def test_gradient_is_native(name):
    both = value_and_grad(CASES[name], (0, 1))
    check_gradients(both, CASES[name], inputs(0))
    check_gradients(both, CASES[name], inputs(1))
    assert explain(both, *inputs(0)).fully_native
    assert (both.hits, both.misses) == (1, 1)


@pytest.mark.parametrize("name", TWICE)
def test_gradient_of_a_function_of_a_gradient(name):
    first = grad(script(CASES[name], optimize=False), (0, 1))

    def penalty(a, v):
        of_a, of_v = first(a, v)
        return np.sin(of_a).sum() + of_v @ of_v

    check_gradients(value_and_grad(script(penalty, optimize=False), (0, 1)), penalty, inputs(1))


@pytest.mark.parametrize("seed", range(4))
def test_random_program(seed):
    check_program(seed, optimize=False)


def test_third_derivative_through_a_loop_of_unknown_length():
    def power(x, limit):
        y = x
        while y < limit:
            y *= x
        return y

    derivative, expected = script(power, optimize=False), 1.0
    for order in range(1, 4):
        derivative, expected = grad(derivative), expected * (7 - order)
        assert derivative(2.0, 40.0) == pytest.approx(expected * 2.0 ** (6 - order))
    assert derivative(2.0, 20.0) == pytest.approx(60 * 2.0**2)


def test_large_operands_that_native_code_leaves_to_routines():
    def f(x):
        system = np.outer(x[:40], x[40:80]) + 50 * np.eye(40)
        solved = np.linalg.solve(system, np.sort(x)[::5])
        return solved @ solved + np.sin(x[x > 0]).sum() + x[np.argsort(np.rint(x))[0]]

    x = np.random.default_rng(0).standard_normal(200)
    assert_allclose(grad(script(f, optimize=False))(x), numeric_gradient(f, [x]), atol=1e-6)


def test_a_weight_used_in_a_loop_gets_one_product_and_nothing_idle_is_saved():
    def run(weight, xs):
        h, unused = xs[0], xs[0]
        for x in xs:
            h, unused = np.tanh(weight @ h + x), np.cos(unused + h)
        return h.sum()

    gradient = grad(script(run, optimize=False))
    gradient(np.eye(3), np.ones((5, 3)))
    backward = gradient.code.partition("reversed(")[2]
    assert [line[:5] for line in backward.splitlines() if "tensordot" in line] == ["    g"]
    assert "cos" not in gradient.code and "sin" not in gradient.code
