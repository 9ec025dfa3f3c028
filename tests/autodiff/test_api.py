"""What `grad` takes and gives, with models, state and the other ways in."""

import ast
import copy
import logging
import math
import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from archives import loaded, saved
from finite_differences import numeric_gradient
from numpy.testing import assert_allclose, assert_array_equal

import recursive
from recursive import (
    ArgumentError,
    CompilationUnit,
    GradientError,
    Parameter,
    ScriptModule,
    explain,
    grad,
    script,
    script_method,
    trace,
    value_and_grad,
)

X = np.array([0.5, -1.0, 2.0])
Pair = namedtuple("Pair", "left right")
log = logging.getLogger(__name__)


def plainly(target, **options):
    return script(target, optimize=False, **options)


def cube(x):
    return np.sum(x**3)


class Dense:
    def __init__(self, rng):
        self.weight = Parameter(rng.standard_normal((3, 3)) / 2)
        self.bias = Parameter(rng.standard_normal(3))

    def __call__(self, x):
        return np.tanh(x @ self.weight + self.bias)


class Net:
    def __init__(self, depth=2):
        rng = np.random.default_rng(0)
        self.layers = [Dense(rng) for _ in range(depth)]
        self.heads = {"main": Dense(rng), "spare": Dense(rng)}
        self.heads["main"].weight = self.layers[0].weight
        self.scale = np.arange(3.0)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.heads["main"](x) @ self.scale

    def routed(self, x):
        return self.layers[int(x.argmax())](self.layers[0](x)).sum()


def check_parameters(gradients, module, run):
    assert list(gradients) == [name for name, _ in module.named_parameters()]
    for name, weights in module.named_parameters():

        def moved(values, weights=weights, before=weights.copy()):  # noqa: B008
            weights[...] = values
            result, weights[...] = run(), before
            return result

        assert_allclose(gradients[name], numeric_gradient(moved, [weights]), atol=1e-7, strict=True)


@pytest.mark.parametrize(("depth", "method"), [(2, "forward"), (6, "forward"), (3, "routed")])
def test_parameters_that_are_tied_unused_or_picked_at_run_time(depth, method):
    model = script(Net(depth), optimize=depth == 6)
    gradient = grad(getattr(model, method), "parameters")
    check_parameters(gradient(X), model, lambda: getattr(model, method)(X))
    assert explain(gradient, X).fully_native == (depth == 6)


def test_parameters_stay_live_and_come_with_arguments():
    model = plainly(Net())
    both = value_and_grad(model, ("parameters", 0))
    both(X)
    model.layers[1].bias = np.ones(3)
    model.layers.append(Dense(np.random.default_rng(1)))
    value, (of_parameters, of_x) = both(X)
    assert value == model(X)
    check_parameters(of_parameters, model, lambda: model(X))
    assert_allclose(of_x, numeric_gradient(model, [X]), atol=1e-8)


def test_a_model_as_an_argument_and_an_unconverted_one_in_a_closure():
    eager, model = Net(), plainly(Net())
    expected = grad(model, ("parameters", 0))(X)
    for given in (model, eager):
        found = grad(plainly(lambda net, x: net.forward(x)))(given, X)
        assert_allclose(found["layers.0.weight"], expected[0]["layers.0.weight"])
    assert_allclose(grad(plainly(lambda x: eager.forward(x)))(X), expected[1])
    assert_allclose(grad(plainly(lambda x: model(x)))(X), expected[1])


def test_gradients_have_the_types_of_their_arguments_and_memory_of_their_own():
    def f(a, b, c, d, idle):
        return (a + b).sum() * c * d

    single = X.astype(np.float32)
    found = grad(plainly(f), (0, 1, 2, 3, 4, 0))(single, X, 2.0, np.float32(3), np.ones((2, 1)))
    assert [np.asarray(it).dtype.char for it in found] == list("fddfdf")
    assert [type(it) for it in found[2:4]] == [float, np.float32]
    assert_array_equal(found[4], np.zeros((2, 1)), strict=True)
    of_a, of_b = grad(plainly(f), (0, 1))(X, X, 1.0, 1.0, None)
    of_a += 1
    assert (of_b.tolist(), np.shares_memory(found[0], found[5])) == ([1, 1, 1], False)


def test_containers_defaults_and_keywords():
    def f(tree, *more, power=2):
        pair, terms = tree["pair"], tree["terms"]
        return pair.left @ pair.right + sum(term**power for term in terms) + more[0][0]

    tree = {"pair": Pair(X, X), "terms": [1.0, 1.0, 2.0, 3.0, 4.0, 5.0], "none": None}
    found, of_more = grad(plainly(f), (0, 1))(tree, X, power=3)
    assert type(found["pair"]) is Pair and found["none"] is None
    assert_array_equal(found["pair"], [X, X])
    assert (found["terms"], of_more.tolist()) == ([3, 3, 12, 27, 48, 75], [1, 0, 0])
    assert grad(plainly(f))(tree, X)["terms"][-1] == 10


def test_annotations_are_still_checked():
    def f(x: np.ndarray, times: int = 2):
        return x.sum() * times

    assert grad(plainly(f))(X).tolist() == [2, 2, 2]
    with pytest.raises(ArgumentError, match="argument times"):
        grad(f)(X, "2")


def test_sizes_are_generalised_and_a_size_of_one_still_broadcasts():
    def f(x, y, count):
        return (x[:count] * y).sum()

    gradient = grad(plainly(f))
    for length, width, count in [(4, 2, 2), (5, 3, 3), (6, 4, 4), (7, 5, 5), (6, 1, 4), (6, 4, 1)]:
        args = np.arange(float(length)), np.arange(1.0, width + 1), count
        assert_allclose(gradient(*args), numeric_gradient(f, args))
    assert gradient.code.count("def f_derivative") == 4
    gradient.clear_cache()
    assert "f_derivative" not in gradient.code


class Noisy:
    def __init__(self):
        self.weight, self.rng = Parameter(X.copy()), np.random.default_rng(0)
        self.average, self.calls, self.losses = np.zeros(3), 0, []

    def forward(self, x):
        kept = self.weight * x * (self.rng.random(x.shape) > 0.3)
        self.average *= 0.5
        self.average += kept
        self.calls += 1
        loss = self.last = (kept * kept).sum()
        self.losses.append(loss)
        log.debug("loss %s", loss)
        print(f"{loss:.3f}")
        return loss


@pytest.mark.parametrize("optimize", [False, True])
def test_state_and_draws_advance_as_in_one_forward_call(optimize, capsys):
    eager, model = Noisy(), script(Noisy(), optimize=optimize)
    both = value_and_grad(model, "parameters")
    for _ in range(3):
        before, expected = eager.average.copy(), eager.forward(X)
        value, gradients = both(X)
        assert value == pytest.approx(expected)
        assert_allclose(gradients["weight"], 2 * (eager.average - before / 2) * X)
    assert_allclose([model.calls, model.last, *model.losses], [3, eager.last, *eager.losses])
    assert_allclose(model.average, eager.average)
    lines = capsys.readouterr().out.split()
    assert lines[::2] == lines[1::2] and len(lines) == 6


def test_a_library_call_that_needs_no_gradient_may_stay():
    def f(x, data):
        return (x * np.percentile(data, 30) * math.gamma(data[0])).sum()

    assert_allclose(grad(plainly(f))(X, X), np.full(3, np.percentile(X, 30) * math.gamma(0.5)))


def test_code_is_python_that_shows_the_derivative():
    gradient = grad(plainly(lambda x: np.sin(x).sum()))
    gradient(X)
    assert len(ast.parse(gradient.code).body) == 2
    assert "np.cos(x)" in gradient.code


def test_scripted_code_inlines_a_gradient():
    slope = grad(cube)

    def descend(x, steps):
        for _ in range(steps):
            x = x - 0.01 * slope(x)
        return x

    fast = script(descend, require_native=True)
    for x in (X, np.ones(4), np.ones(5)):
        assert_allclose(fast(x, 3), descend(x, 3))
    assert fast.misses == 2
    assert_allclose(loaded(saved(plainly(descend)))(X, 3), descend(X, 3))


def test_gradients_are_saved_pickled_and_made_of_loaded_code():
    model = plainly(Net())
    expected = grad(model, "parameters")(X)
    for gradient in (
        loaded(saved(grad(model, "parameters"))),
        pickle.loads(pickle.dumps(grad(model, "parameters"))),
        grad(loaded(saved(model)), "parameters"),
        grad(copy.deepcopy(model), "parameters"),
    ):
        found = gradient(X)
        assert list(found) == list(expected)
        assert_allclose(found["layers.0.weight"], expected["layers.0.weight"])
    second = loaded(saved(grad(grad(cube))))
    assert (second(2.0), explain(second, 2.0).fully_native) == (12.0, True)


def test_a_gradient_saved_in_format_1_still_loads():
    gradient = recursive.load(Path(__file__).with_name("v1-gradient.rsm"))
    assert_allclose(gradient(X), 3 * X**2)


def test_loaded_code_stays_confined_when_it_is_differentiated():
    def f(x):
        return x.sum() * x.ctypes.data

    with pytest.raises(recursive.ScriptError, match="ctypes"):
        grad(loaded(saved(plainly(f))))(X)


class Authored(ScriptModule):
    def __init__(self):
        super().__init__()
        self.weight = Parameter(X.copy())

    @script_method
    def forward(self, x):
        return cube(self.weight * x)


def test_the_other_ways_in():
    unit = CompilationUnit("def f(x): return (x * x * x).sum()", optimize=False)
    sourceless = eval("lambda x: (x**3).sum()")
    traced = trace(sourceless, X, optimize=False)
    for target in (unit.f, traced, recursive.compile(sourceless, optimize=False)):
        assert_allclose(grad(target)(X), 3 * X**2)
    assert_allclose(loaded(saved(grad(traced)))(np.ones(5)), np.full(5, 3))
    assert_allclose(grad(Authored(), "parameters")(X)["weight"], 3 * X**5)
    slope = grad(plainly(cube))
    assert_allclose(trace(lambda x: slope(x) + x, X, optimize=False)(2 * X), 12 * X**2 + 2 * X)
    model = trace(Net(), X, optimize=False)
    check_parameters(grad(model, "parameters")(X), model, lambda: model(X))


def test_a_compiled_instance_keeps_its_own_live_state():
    @recursive.compile
    class Scale:
        def __init__(self):
            self.weight = Parameter(X.copy())

        def forward(self, x):
            return (self.weight**2 * x).sum()

    model = Scale()
    gradient = grad(model, "parameters")
    assert_allclose(gradient(X)["weight"], 2 * X * X)
    model.weight = Parameter(np.ones(3))
    assert_allclose(gradient(X)["weight"], 2 * X)
    assert (gradient.hits, explain(gradient, X).fully_native) == (1, True)
    assert_allclose(loaded(saved(gradient))(X)["weight"], 2 * X)


@pytest.mark.parametrize("nderivs", [0, 1, 2])
def test_no_order_past_nderivs(nderivs):
    compiled = recursive.compile(cube, nderivs=nderivs, optimize=False)
    for derivative in (compiled, plainly(lambda x: compiled(x))):
        for expected in (12.0, 12.0)[:nderivs]:
            derivative = grad(derivative)
            assert derivative(np.float64(2)) == expected
        with pytest.raises(GradientError, match=r"test_api.py:\d+.*`cube`.*`nderivs`"):
            grad(derivative)(np.float64(2))


def test_gradients_work_while_scripting_is_disabled(monkeypatch):
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    assert_allclose(grad(script(cube))(X), 3 * X**2)


class Terms:
    def __init__(self, count, is_tied):
        self.weights = tuple(recursive.Parameter(np.ones(2)) for _ in range(count))
        self.last = self.weights[0] if is_tied else recursive.Parameter(np.ones(2))

    def forward(self, x):
        return (self.weights[0] * x + 2 * self.last).sum()


@pytest.mark.parametrize("count", [1, 10])
def test_a_derivative_notices_that_parameters_are_tied(count):
    x, first = np.array([3.0, 4.0]), recursive.script(Terms(count, is_tied=False))
    gradient = grad(first, "parameters")
    assert gradient(x)["weights.0"].tolist() == [3, 4]
    first.last = first.weights[0]
    for tied in (gradient, grad(Terms(count, is_tied=True), "parameters")):
        assert tied(x)["weights.0"].tolist() == [5, 6] and "last" not in tied(x)
        assert recursive.explain(tied, x).fully_native


def test_modules_of_one_class_may_have_different_parameters():
    models = [Terms(1, is_tied=False) for _ in range(2)]
    models[1].last = np.ones(2)
    gradients = [grad(model, "parameters") for model in models]
    assert [[*each(np.ones(2))] for each in gradients] == [["weights.0", "last"], ["weights.0"]]


def test_the_gradient_of_a_local_class_is_sent_with_its_model():
    cloudpickle = pytest.importorskip("cloudpickle")

    class Local:
        def forward(self, x):
            return (self.scale * x).sum()

    model = Local()
    model.scale = 2.0
    gradient = grad(model.forward)
    assert_allclose(pickle.loads(pickle.dumps(gradient))(X), np.full_like(X, 2.0))
    model, gradient = pickle.loads(cloudpickle.dumps((model, gradient)))
    model.scale = 3.0
    assert_allclose(gradient(X), np.full_like(X, 3.0))
