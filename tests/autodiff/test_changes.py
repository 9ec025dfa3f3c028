"""A gradient keeps up with changes to its model and its function that leave the types alone."""

import functools
import types

import numpy as np
import pytest
from archives import loaded, saved
from numpy.testing import assert_allclose

from recursive import GradientError, Parameter, explain, grad, script, value_and_grad

X = np.array([0.5, -1.0, 2.0])
both_kinds = pytest.mark.parametrize("prepare", [lambda it: it, script], ids=["plain", "scripted"])


class Model:
    def __init__(self):
        self.weight, self.other = Parameter(np.ones(3)), np.ones(3)
        self.first = self.second = Parameter(np.zeros(2))
        self.log, self.pairs = [0.0] * 40, [(k, [0.0]) for k in range(40)]

    def forward(self, x):
        return (x * self.weight * self.other).sum()


@both_kinds
def test_an_attribute_that_becomes_a_view_of_a_parameter(prepare):
    gradient = grad(model := prepare(Model()), "parameters")
    gradient(X)
    model.other = np.asarray(model.weight)[:]
    with pytest.raises(GradientError, match=r"test_changes.py:\d+.*view of the parameter `weight`"):
        gradient(X)
    model.other = np.full(3, 2.0)
    assert_allclose(gradient(X)["weight"], 2 * X)


@both_kinds
def test_parameters_that_appear_in_data_or_are_untied(prepare):
    gradient = grad(model := prepare(Model()), "parameters")
    assert list(gradient(X)) == ["weight", "first"]
    model.second = Parameter(np.zeros(2))
    assert list(gradient(X)) == ["weight", "first", "second"]
    model.log.append(Parameter(np.zeros(1)))
    assert list(gradient(X))[3:] == ["log.40"]
    model.pairs[7][1][0] = Parameter(np.zeros(1))
    assert list(gradient(X))[3:] == ["log.40", "pairs.7.1.0"]
    model.second = model.first
    assert "second" not in gradient(X)


@both_kinds
def test_a_method_that_is_replaced_on_the_instance(prepare):
    gradient = grad(model := prepare(Model()))
    assert_allclose(gradient(X), [1, 1, 1])
    assert explain(gradient, X).fully_native
    model.forward = lambda x: (x * x).sum()
    assert_allclose(gradient(X), 2 * X)
    model.forward = types.MethodType(lambda self, x: 3 * x @ self.weight, model)
    assert_allclose(gradient(X), [3, 3, 3])
    del model.forward
    assert_allclose(gradient(X), [1, 1, 1])


class Power:
    def forward(self, x, power=2):
        return x**power


def test_a_replacement_with_other_defaults_is_refused():
    gradient = grad(model := Power())
    assert gradient(3.0) == 6
    model.forward = lambda x, power=3: x**power
    with pytest.raises(GradientError, match="other defaults"):
        gradient(3.0)


def raised(x, power=2, *, scale=1.0):
    return scale * x**power


@pytest.mark.parametrize("optimize", [False, True])
def test_an_inlined_gradient_follows_defaults(optimize, monkeypatch):
    gradient = grad(raised)
    caller = script(lambda x: gradient(x) + 1, optimize=optimize)
    assert caller(3.0) == 7
    monkeypatch.setattr(raised, "__defaults__", (3,))
    assert caller(3.0) == 28
    monkeypatch.setitem(raised.__kwdefaults__, "scale", 2.0)
    assert caller(3.0) == 55


def test_a_gradient_is_saved_with_the_defaults_of_the_time(monkeypatch):
    gradient = grad(raised)
    monkeypatch.setattr(raised, "__defaults__", (3,))
    assert loaded(saved(gradient))(3.0) == 27


def test_a_second_derivative_follows_defaults(monkeypatch):
    second = grad(grad(raised))
    assert second(3.0) == 2
    monkeypatch.setattr(raised, "__defaults__", (3,))
    assert second(3.0) == 18


SCALE = np.ones(3)


class Table:
    def __init__(self):
        self.weight, self.rows = Parameter(np.ones(3)), [np.ones(3) for _ in range(40)]

    def forward(self, x, row):
        return (x * self.weight * self.rows[row] * SCALE).sum()


@both_kinds
def test_data_and_globals_that_come_to_share_a_parameter(prepare, monkeypatch):
    gradient = grad(model := prepare(Table()), "parameters")
    model.weight = np.ones(3)
    for row in range(3):
        assert_allclose(gradient(X, row)["weight"], X)
    model.rows[4] = model.weight
    assert_allclose(gradient(X, 4)["weight"], 2 * X)
    model.rows[4] = model.weight[:]
    with pytest.raises(GradientError, match="stored view"):
        gradient(X, 4)
    model.rows[4] = np.ones(3)
    assert_allclose(gradient(X, 4)["weight"], X)
    monkeypatch.setitem(globals(), "SCALE", model.weight[:])
    with pytest.raises(GradientError, match="stored view"):
        gradient(X, 4)


ROWS = [np.ones(3) for _ in range(100)]


class Outside:
    def __init__(self):
        self.weight = Parameter(np.array([1.0, 2.0, 3.0]))

    def by_default(self, x, other=np.ones(3)):  # noqa: B008
        return (self.weight * other).sum()

    def in_an_argument(self, pair):
        return (self.weight * pair[0]).sum()

    def in_a_global(self, x):
        return (self.weight * ROWS[int(x[2])]).sum()


def test_a_default_that_becomes_a_parameter_or_a_view_of_one(monkeypatch):
    gradient = grad((model := Outside()).by_default, "parameters")
    assert_allclose(gradient(X)["weight"], [1, 1, 1])
    for shared in (model.weight, model.weight[:]):
        monkeypatch.setattr(Outside.by_default, "__defaults__", (shared,))
        with pytest.raises(GradientError, match="stored view"):
            gradient(X)


def test_a_view_that_comes_in_an_argument_or_is_picked_from_a_global(monkeypatch):
    model = Outside()
    of_pair, of_row = (grad(it, "parameters") for it in (model.in_an_argument, model.in_a_global))
    assert_allclose(of_pair((X, 0))["weight"], X)
    assert_allclose(of_row(X)["weight"], [1, 1, 1])
    with pytest.raises(GradientError, match="stored view"):
        of_pair((model.weight[:], 0))
    monkeypatch.setitem(globals(), "ROWS", [*ROWS[:2], model.weight, *ROWS[3:]])
    assert_allclose(of_row(X)["weight"], [2, 4, 6])
    ROWS[2] = model.weight[:]
    with pytest.raises(GradientError, match=r"test_changes.py:\d+.*stored view"):
        of_row(X)


def test_defaults_behind_a_decorator_and_of_new_code_are_followed():
    def power(x, n=2):
        return x**n

    wrapped = grad(functools.wraps(power)(lambda *args, **kwargs: power(*args, **kwargs)))
    bare = grad(power)
    assert wrapped(3.0) == bare(3.0) == 6
    power.__defaults__ = (3,)
    assert wrapped(3.0) == 27
    power.__code__, power.__defaults__ = (lambda x, m, k: k * x**m).__code__, (4, 0.5)
    assert bare(3.0) == 54


@both_kinds
def test_a_replacement_that_would_bind_otherwise_is_refused(prepare):
    class Called:
        def __call__(self, x, power=2):
            return x**power

    gradient = grad(prepare(Called()))
    assert gradient(3.0) == 6
    Called.__call__ = lambda self, x, power=2: 2 * x**power
    assert gradient(3.0) == 12
    Called.__call__ = lambda self, x, power=3: x**power
    with pytest.raises(GradientError, match="other defaults"):
        gradient(3.0)
    Called.__call__ = lambda self, x, scale=5, power=2: scale * x**power
    with pytest.raises(GradientError, match="another order"):
        gradient(3.0)


@pytest.mark.parametrize(
    "unused",
    [
        lambda x: np.log(x),
        lambda x: (x * 1e200) @ (x * 1e200),
        lambda x: (x * 1e300).astype(np.float32),
        lambda x: x / 0 if x[0] > 0 else x,
        lambda x: np.arange(3) // int(x[0]),
        lambda x: np.nanmean(x * np.nan),
        lambda x: float(x[0] * 1e200) * 1e200,
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_value_that_is_never_used_raises_as_in_the_function(unused):
    def loss(x):
        unused(x)
        return x.sum()

    def outcome(function):
        try:
            return function(X)
        except RuntimeWarning as error:
            return type(error)

    both = value_and_grad(loss)
    assert outcome(lambda x: both(x)[0]) == outcome(loss)
