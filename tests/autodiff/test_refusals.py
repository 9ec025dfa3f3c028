"""What has no gradient gets an error at its line, and the function's own errors stay its own."""

import math
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose

from recursive import ArgumentError, GradientError, Parameter, grad, ignore, script

X = np.array([0.5, 1.0, 2.0])


@ignore
def opaque(x):
    return x


def recursion(x):
    return x[0] if x.sum() < 1 else recursion(x / 2)


def handles_an_error(x):
    try:
        return x[int(x[2] * 9)]
    except IndexError:
        return x[0]


def changes_its_list(x):
    x.append(1.0)
    return x[0]


def refusal(target, *args, wrt=0, optimize=False):
    with pytest.raises(GradientError) as caught:
        grad(script(target, optimize=optimize), wrt)(*args)
    assert caught.value.span.source.path == __file__
    return caught.value


@pytest.mark.parametrize(
    ("function", "words", "place"),
    [
        (lambda x: np.spacing(x).sum(), "`spacing` has no gradient", "np.spacing(x)"),
        (lambda x: math.gamma(x[0]), "`math.gamma` has no gradient", "math.gamma(x[0])"),
        (lambda x: np.percentile(x, 30), "percentile` has no gradient", "np.percentile(x, 30)"),
        (lambda x: np.random.normal(x).sum(), "normal` has no gradient", "np.random.normal(x)"),
        (lambda x: opaque(x).sum(), "`@ignore`", "opaque(x)"),
        (lambda x: np.put(x, 0, 1) or x.sum(), "numpy.put", "np.put(x, 0, 1)"),
        (recursion, "is recursive", "def recursion"),
        (handles_an_error, "may handle an exception", "x[int(x[2] * 9)]"),
        (lambda x: x * 2, "returns `float64[3]`, not one real number", "x * 2"),
        (lambda x: (x[0], x[1]), "returns `tuple`", "x[0], x[1]"),
        (lambda x: x.argmax(), "returns `np.int64`", "x.argmax()"),
    ],
)
def test_no_gradient(function, words, place):
    error = refusal(function, X)
    assert words in str(error)
    assert place in error.span.text[error.span.column :]


def test_the_error_is_the_same_with_native_code():
    assert "has no gradient" in refusal(lambda x: np.spacing(x).sum(), X, optimize=True).message


@pytest.mark.parametrize("argument", [3, True, np.arange(3), [1.0, 2], "text", X + 0j])
def test_an_argument_that_is_not_real_floats(argument):
    assert "is in `wrt`, but" in refusal(lambda x: 1.0, argument).message


def test_bad_targets_and_positions():
    for wrt in (1, -1, "weights", 0.0, (), (0, None)):
        with pytest.raises(ArgumentError, match="wrt: "):
            grad(lambda x: x, wrt)
    for target in (3, Stateful, np.sin):
        with pytest.raises(ArgumentError, match="expected a function"):
            grad(target)
    assert "has no parameters" in refusal(lambda x: x, wrt="parameters").message
    assert "may not change" in refusal(changes_its_list, [1.0]).message
    with pytest.raises(GradientError, match="has 0 by position"):
        grad(script(lambda *xs: 1.0, optimize=False))()


class Cell:
    def __init__(self):
        self.level, self.trail = 0.0, np.zeros(3)


class Stateful:
    def __init__(self):
        self.weight = Parameter(np.eye(3))
        self.turned = self.weight.T
        self.cells = [Cell() for _ in range(70)]
        self.history, self.window = [1.0], deque([1.0])

    def forward(self, x):
        return (x @ self.turned).sum()

    def through_an_attribute(self, x):
        self.cells[int(x[0])].level = x[1]
        return self.cells[int(x[0] / 2)].level

    def through_an_array(self, x):
        self.cells[int(x[0])].trail[:] = x
        return self.cells[0].trail.sum()

    def through_a_list(self, x):
        self.history.append(float(x[0]))
        return self.history[-1]

    def through_a_deque(self, x):
        self.window.append(float(x[0]))
        return self.window[-1]


@pytest.mark.parametrize("name", [name for name in vars(Stateful) if name.startswith("through")])
def test_a_path_that_cannot_be_followed_is_no_silent_zero(name):
    assert "a gradient cannot pass" in refusal(getattr(Stateful(), name), X).message


def test_shared_memory_that_would_hide_a_gradient():
    def writes(x, y):
        x *= 2
        return y.sum()

    assert (
        "stored view of the parameter `weight`" in refusal(Stateful(), X, wrt="parameters").message
    )
    for optimize in (False, True):
        gradient, x = grad(script(writes, optimize=optimize)), X.copy()
        assert_allclose(gradient(x, X), np.zeros(3))
        with pytest.raises(GradientError, match="shares memory"):
            gradient(x, x[:])


@pytest.mark.parametrize("optimize", [False, True])
def test_the_function_s_own_errors(optimize):
    def f(x, labels):
        if x[0] < 0:
            raise ValueError(f"negative: {x[0]}")
        return x[labels].sum() + math.log(x[1])

    gradient, labels = grad(script(f, optimize=optimize)), np.array([0, 0])
    for error, words, args in [
        (ValueError, "negative: -0.5", (-X, labels)),
        (IndexError, "index 7 is out of bounds", (X, labels + 7)),
        (ValueError, "math domain", (X * [1, 0, 1], labels)),
    ]:
        assert_allclose(gradient(X, labels), [2, 1, 0])
        with pytest.raises(error, match=words):
            gradient(*args)
    with pytest.raises(ValueError, match="mismatch in its core dimension"):
        grad(script(lambda x: x @ x[1:], optimize=optimize))(X)
    assert gradient.code.count("def f_derivative") == 1


def test_an_error_that_a_setting_decides():
    def f(x, mode):
        if mode != "sum":
            raise KeyError(f"unknown mode {mode}")
        return x.sum()

    with pytest.raises(KeyError, match="unknown mode mean"):
        grad(f)(X, "mean")
