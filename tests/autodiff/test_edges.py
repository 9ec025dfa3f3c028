"""Gradients at zeros, ties and infinities, and past what does not affect the result."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
from finite_differences import numeric_gradient
from numpy.lib.stride_tricks import sliding_window_view
from numpy.linalg import det, eigh, norm, slogdet, solve
from numpy.testing import assert_allclose

from recursive import GradientError, explain, grad, script, value_and_grad
from recursive.core.ops import elementwise

special = pytest.importorskip("scipy.special")

NAN, INF = np.nan, np.inf
SEEN = np.array([1.0, NAN, 3.0])
ROWS = np.array([[1.0, 2.0, 0.5], [NAN, 1.0, INF], [3.0, -1.0, 2.0]])
IS_WHOLE = np.array([True, False, True])
BARRED = np.array([-INF, -INF, 0.0])
KNOTS, VALUES = np.array([0.0, 1.0, 3.0]), np.array([1.0, 2.0, 8.0])
WEIGHTS = np.arange(1.0, 10.0).reshape(3, 3)
X = [0.5, 2.0, 1.5]


def plainly(function):
    return script(function, optimize=False)


def recurrence(w):
    total = 0.0
    for row in np.stack([ROWS, WEIGHTS, WEIGHTS], 1)[1]:
        total += np.nansum(np.tanh(row @ w))
    return total


def off_the_diagonal(x):
    inverse = 1 / (x[:, None] - x) ** 2
    np.fill_diagonal(inverse, 0)
    return inverse.sum()


def unread_stack(function):
    return lambda a: np.sum(function(np.stack([a, a * 0]))[0])


CASES = {
    "where": (lambda x: np.where(x > 0.5, np.sqrt(x) * np.log(x), 1).sum(), [0, 4, -1]),
    "maximum": (lambda x: np.maximum(np.log(x * x), -3).sum(), [0, 4]),
    "clip": (lambda x: np.clip(1 / x**2, 0, 3).sum(), [0, 4]),
    "mask": (lambda x: (x**-0.5)[x > 0.5].sum(), [0, 4, -1]),
    "factor of zero": (lambda x: np.sqrt(x * IS_WHOLE).sum(), X),
    "unread element": (lambda x: np.arcsin(x)[0] + np.log(x - 2)[2:].size, X),
    "unread diagonal": (off_the_diagonal, X),
    "nansum": (lambda x: np.nansum((x - SEEN) ** 2 / SEEN), X),
    "nanmean": (lambda x: np.nanmean(x * SEEN) + np.nanstd(x * ROWS[:, 0], ddof=1), X),
    "nanmax": (lambda x: np.nanmax(x * SEEN) + np.nanmin(x * ROWS, axis=0).sum(), X),
    "nanprod": (lambda x: np.nanprod(x * SEEN) + np.nancumsum(x * SEEN).sum(), X),
    "nan_to_num": (lambda x: np.nan_to_num(np.exp(x * SEEN)).sum(), X),
    "missing rows": (lambda x: np.where(IS_WHOLE, ROWS @ x, 0).sum(), X),
    "missing rows, matrix": (lambda w: (np.tanh(ROWS @ w) @ w)[IS_WHOLE].sum(), WEIGHTS / 9),
    "missing rows, einsum": (lambda w: np.nansum(np.einsum("ij,jk->ik", ROWS, w)), WEIGHTS),
    "missing rows, loop": (recurrence, WEIGHTS / 20),
    "missing column": (lambda x: solve(WEIGHTS + np.diag(x) * 9, ROWS.T)[:, 0].sum(), X),
    "logaddexp": (lambda x: np.logaddexp(np.logaddexp(*(x + BARRED)[:2]), x[2]), X),
    "logaddexp2": (lambda x: np.logaddexp2(np.logaddexp2(x + BARRED, BARRED), x).sum(), X),
    "logsumexp": (lambda x: np.exp(special.logsumexp(BARRED[:, None] + x, 1)).sum(), X),
    "norm": (lambda x: norm(x[:, None] - x, axis=-1).sum(), [[0, 1], [2, 4]]),
    "distances": (lambda x: np.sqrt(((x[:, None] - x) ** 2).sum(-1)).sum(), [[0, 1], [2, 4]]),
    "origin": (lambda x: norm(x) + x.std() + np.hypot(*x) + math.hypot(x[0], x[1]), [0, 0]),
    "sigmoid": (lambda x: (1 / (1 + np.exp(-x)) + special.expit(x)).sum(), [-800, 0, 800]),
    "log of expit": (lambda x: np.log(special.expit(x)).sum(), [-700, 0, 800]),
    "powers": (lambda x: (x**0 + x**1 + x ** np.full(2, 2.0) + 0.0 ** (x + 1)).sum(), [0, 2]),
    "prod": (lambda x: x.prod(0).sum() + x.prod() + x.cumprod().sum(), [[0, 2, 0], [3, 4, 0]]),
    "empty": (lambda x: x[:0].prod() + x[:0].sum() + (x[:, :0] @ x[:0]).sum(), WEIGHTS),
    "size one": (lambda x: x.prod(0).max(0) + x.std(0).sum() + x.T.cumsum(1).sum(), [X]),
    "det, rank 2": (lambda a: det(a), [[1, 2, 3], [2, 4, 6], [1, 0, 1]]),
    "det, rank 1": (lambda a: det(a), np.ones((3, 3))),
    "det, one zero": (lambda a: det(a), [[0]]),
    "det, stack": (lambda a: det(a) @ SEEN[::2], [[[1, 2], [2, 4]], [[1, 2], [3, 4]]]),
    "slogdet, unread": (unread_stack(lambda a: slogdet(a)[1]), [[1, 2], [3, 5]]),
    "interp, x": (lambda x: np.interp(x, KNOTS, VALUES) @ x, [-1, 0.5, 1, 2, 7]),
    "interp, xp": (lambda x: np.interp([-1, 0.5, 1, 2, 7], x, VALUES).sum(), KNOTS),
    "interp, fp": (lambda x: np.interp([-1, 0, 0.5, 1, 3, 7], KNOTS, x).sum(), VALUES),
    "interp, ends": (lambda x: np.interp([-1, 7, 8], KNOTS, VALUES, x[0], right=x[1]).sum(), X),
    "interp, one knot": (lambda x: np.interp(x[0], x[1:2], x[2:]), X),
    "window": (lambda x: (sliding_window_view(x, (3, 2)) * WEIGHTS[:, :2]).sum(), WEIGHTS),
    "whole window": (lambda x: (sliding_window_view(x, (3, 3)) * WEIGHTS).sum(), WEIGHTS),
    "window of one": (lambda x: (sliding_window_view(x, 1, 0)[..., 0] * WEIGHTS).sum(), WEIGHTS),
    "correlate": (lambda x: np.correlate(x, np.arange(20.0))[0], np.ones(20)),
    "convolve": (lambda x: np.convolve(x, x**2, "valid")[0], np.arange(20) / 9),
    "top vector": (lambda a: eigh(a)[1][:, -1] ** 2 @ VALUES, np.outer(X, X)),
    "top pair": (lambda a: (s := eigh(a))[0].sum() * s[1][0, -1] ** 2, np.outer(X, X)),
    "det, unread NaN": (lambda a: np.linalg.det(np.stack([a, a * np.nan]))[0], np.eye(2) + 0.5),
    "eigenvalues": (lambda a: (eigh(a)[0] ** 2).sum(), np.eye(3)),
}
NATIVE = ["where", "norm", "missing rows, matrix", "det, rank 2"]


def check(function, compiled, point):
    point = np.array(point, float)
    with np.errstate(all="ignore"):
        expected = function(point), numeric_gradient(function, [point])
        for _ in range(2):
            value, gradient = compiled(point)
            assert_allclose(value, expected[0], atol=1e-12)
            assert_allclose(gradient, expected[1], rtol=1e-5, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("name", CASES)
def test_edge(name):
    function, point = CASES[name]
    check(function, value_and_grad(plainly(function)), point)


@pytest.mark.parametrize("name", NATIVE)
def test_edge_in_native_code(name):
    function, point = CASES[name]
    check(function, both := value_and_grad(function), point)
    assert explain(both, np.array(point, float)).fully_native


@pytest.mark.parametrize(
    "name", ["where", "nansum", "missing rows, matrix", "logaddexp", "sigmoid", "det, rank 1"]
)
def test_edge_at_the_second_order(name):
    function, point = CASES[name]
    first = grad(plainly(function))

    def slope(x):
        return np.sin(first(x) + 1).sum()

    check(slope, value_and_grad(plainly(slope)), point)


def test_a_gradient_that_happens_to_be_zero_still_has_a_derivative():
    assert grad(grad(plainly(lambda x: (np.exp(x) - 1) ** 2)))(0.0) == 2


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (lambda x: np.logaddexp(x[0], x[1]), [1e10, 1e10], [0.5, 0.5]),
        (lambda x: np.logaddexp(x[0], x[1]), [INF, 1], [1, 0]),
        (lambda x: np.logaddexp(x[0], x[1]), [-INF, -INF], [0, 0]),
        (lambda x: np.arctan2(x[0], x[1]), [0, 0], [0, 0]),
        (lambda x: np.hypot(x[0], x[1]), [3e30, 4e30], [0.6, 0.8]),
        (lambda x: np.arccosh(x[0]) + np.arcsinh(x[1]), [1e30, 1e30], [1e-30, 1e-30]),
        (lambda x: (np.tanh(x) + np.arctan(x) + special.erf(x)).sum(), [1e30, -INF], [0, 0]),
        (lambda x: special.expit(x).sum(), [0, -200], [0.25, 0]),
        (lambda x: np.sqrt(x).sum(), [0, 4], [INF, 0.25]),
        (lambda x: (x * SEEN[:2]).sum(), [1, 1], [1, NAN]),
        (lambda x: (ROWS[:, :2] @ x).sum(), [1, 1], [NAN, 2]),
        (lambda x: np.interp(x, KNOTS, VALUES).sum(), [0, 3], [1, 3]),
    ],
)
def test_far_points_in_float32(function, point, expected):
    with np.errstate(all="ignore"):
        found = grad(plainly(function))(np.float32(point))
    assert_allclose(found, np.float32(expected), rtol=1e-6, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("optimize", [False, True])
def test_floating_point_errors_are_those_of_the_function(optimize):
    def quiet(x):
        with np.errstate(all="ignore"):
            logarithms = np.log(x)
        return np.where(x > 0, logarithms + x**0.25, 0).sum()

    def loud(x):
        return np.log(x).sum()

    x, before = np.array([0.0, 1.0]), np.geterr()
    with np.errstate(all="raise"):
        assert_allclose(grad(script(quiet, optimize=optimize))(x), [0, 1.25])
        with pytest.raises(FloatingPointError):
            grad(script(loud, optimize=optimize))(x)
    assert np.geterr() == before


def logarithm(a):
    values, vectors = eigh(a)
    return ((vectors * np.log(values)) @ vectors.T)[0, 1]


@pytest.mark.parametrize("function", [logarithm, lambda a: eigh(a)[1][0, 0]])
def test_eigenvectors_of_a_repeated_eigenvalue_are_refused(function):
    both = value_and_grad(plainly(function))
    check(function, both, WEIGHTS @ WEIGHTS.T + np.diag(X))
    for repeated in (np.eye(3), np.eye(3) + np.outer(SEEN > 0, SEEN > 0) / 3):
        with pytest.raises(GradientError, match=r"(?s)test_edges.py:\d+.*repeated eigenvalue"):
            both(repeated)


def test_knots_out_of_order_are_refused():
    with pytest.raises(GradientError, match=r"test_edges.py:\d+"):
        grad(plainly(lambda x: np.interp(x, KNOTS[::-1], VALUES)))(0.5)


def test_an_exponent_that_turns_out_to_be_a_half():
    def root(x, p):
        return (x**p)[0]

    for function in (root, lambda x, p: x[0] ** p, lambda x, p: np.power(x[0], p)):
        both = value_and_grad(function)
        with np.errstate(all="ignore"):
            for x in np.array([[-INF, 1], [-0.0, 1], [4, 1]]):
                assert repr(both(x, 0.5)[0]) == repr(function(x, 0.5))


def test_a_mask_that_overlaps_its_target_is_refused():
    def f(x, flags, mask):
        flags[mask] = False
        return (x * flags).sum()

    flags = np.ones(4, bool)
    with pytest.raises(GradientError, match="shares memory"):
        grad(plainly(f))(np.ones(3), flags[1:], flags[:-1])


def test_a_rule_may_use_any_arithmetic(monkeypatch):
    def vjp(ir, g, out, x):
        sign = ir.where((x >= 0) & ~(x != x) & ~(x + 1 == 0), +1, -1)
        return (g * (1 + abs(x) ** 2) ** -1 * 2 ** (x // 99 % 1) * sign * ir.sign(x),)

    monkeypatch.setitem(vars(elementwise.ARCTAN), "vjp", vjp)
    x = np.array([-2.0, 0.5])
    assert_allclose(grad(plainly(lambda x: np.arctan(x).sum()))(x), 1 / (1 + x * x))


def test_zeros_win_in_arrays_that_are_large_enough_for_plain_arithmetic():
    gradient = grad(lambda w, x: np.where(x > 0, np.sqrt(w * x) / x, 0).sum())
    x = np.ones(5000)
    assert gradient(4.0, x) == 1250
    assert "times(" not in gradient.code
    x[:1000] = 0
    assert gradient(4.0, x) == 1000


def test_zeros_win_in_an_outer_product_that_follows_a_plain_one():
    def loss(w, v, x):
        return (np.tanh(x @ w) @ v)[0]

    w, v = np.zeros((3, 2)), np.array([[1.0, INF], [2.0, NAN]])
    assert_allclose(grad(loss)(w, v, np.array(X)), np.outer(X, [1, 2]))


@pytest.mark.parametrize(
    ("modes", "raises"),
    [({"divide": "ignore"}, True), ({"divide": "ignore", "invalid": "ignore"}, False)],
)
def test_an_errstate_silences_only_the_errors_that_it_names(modes, raises):
    def loss(x):
        with np.errstate(**modes):
            _unused = x / 0, (x - x) / 0
        return x.sum()

    for function in (loss, grad(loss)):
        outcome = pytest.raises(FloatingPointError) if raises else nullcontext()
        with np.errstate(all="raise"), outcome:
            function(np.ones(2))
