"""A gradient works on the very object, does what the function does once, and keeps up with it."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from archives import loaded, saved
from numpy.testing import assert_allclose, assert_array_equal

from recursive import (
    Buffer,
    GradientError,
    Parameter,
    explain,
    export,
    grad,
    script,
    value_and_grad,
)

X = np.array([0.5, -1.0, 2.0])


class Line:
    def __init__(self):
        self.weight, self.bias = Parameter(np.ones(3)), np.zeros(3)
        self.mean, self.calls, self.extras = Buffer(np.zeros(3)), 0, []

    def forward(self, x):
        self.calls += 1
        self.mean += x
        return ((x * self.weight + self.bias) ** 2).sum()


@pytest.mark.parametrize("is_method", [False, True])
def test_a_plain_model_is_not_copied(is_method):
    model = Line()
    before = dict(vars(model))
    both = value_and_grad(model.forward if is_method else model, "parameters")
    gradient = both(X)[1]["weight"]
    assert vars(model).keys() == before.keys() and explain(both, X).fully_native
    assert model.weight is before["weight"] and model.mean is before["mean"]
    assert (model.calls, model.mean.tolist()) == (1, X.tolist())
    model.weight, model.bias = model.weight - 0.1 * gradient, np.ones(3)
    for again in (both, value_and_grad(model, "parameters")):
        value, gradients = again(X)
        assert value == pytest.approx(model.forward(X)) and list(gradients) == ["weight"]
        assert_allclose(gradients["weight"], 2 * X * (X * model.weight + 1))


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it)), lambda it: loaded(saved(it))],
)
def test_the_gradient_of_a_plain_model_is_copied_with_it(duplicate):
    gradient = grad(model := Line(), "parameters")
    assert_allclose(duplicate(gradient)(X)["weight"], 2 * X * X)
    model.weight = model.weight * 2
    assert_allclose(duplicate(gradient)(X)["weight"], 4 * X * X)
    assert model.calls == 0


class Exported:
    scale = 1.0

    def __prepare_scriptable__(self):
        return self

    @export
    def loss(self, x):
        return self.scale * x.sum()


def test_a_plain_model_with_no_forward_is_not_copied_either():
    gradient = grad(model := Exported())
    model.scale = 3.0
    assert gradient(X).tolist() == [3, 3, 3]


def test_a_plain_model_is_freed():
    grad(model := Line(), "parameters")(X)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


class Scale:
    def __init__(self, factor):
        self.factor = Parameter(np.full(3, factor))


class Deep:
    def __init__(self):
        self.layers = [Scale(1 + k / 10) for k in range(6)]

    def forward(self, x):
        for layer in self.layers:
            x = np.tanh(x * layer.factor)
        return (x * self.layers[int(x.argmax())].factor).sum()


def test_plain_layers_that_are_picked_at_run_time():
    gradient = grad(model := Deep(), "parameters")
    for updated in (model.layers[3:4], model.layers, []):
        expected, found = grad(script(model, optimize=False), "parameters")(X), gradient(X)
        assert_allclose([*found.values()], [*expected.values()])
        assert len(found) == 6
        assert updated is model.layers or explain(gradient, X).fully_native
        for layer in updated:
            layer.factor = layer.factor * 2


@pytest.mark.parametrize("prepare", [lambda model: model, script], ids=["plain", "scripted"])
def test_parameters_that_are_added_later(prepare):
    model, spare = prepare(Line()), Scale(2.0)
    gradient = grad(model, "parameters")
    assert list(gradient(X)) == ["weight"]
    model.bias = Parameter(np.zeros(3))
    assert_allclose(gradient(X)["bias"], 2 * X)
    model.extras.append(spare)
    assert list(gradient(X)) == ["weight", "bias", "extras.0.factor"]
    model.weight = Buffer(np.ones(3))
    assert list(gradient(X)) == ["bias", "extras.0.factor"]


@pytest.mark.parametrize("prepare", [lambda model: model, script], ids=["plain", "scripted"])
def test_an_array_that_is_tied_to_a_parameter_later(prepare):
    gradient = grad(model := prepare(Line()), "parameters")
    model.weight = np.ones(3)
    gradient(X)
    model.bias = model.weight
    assert_allclose(gradient(X)["weight"], 2 * (X + 1) ** 2)


def test_one_gradient_for_models_with_different_parameters():
    models, gradient = [Line(), Line()], grad(lambda model, x: model.forward(x))
    models[1].bias = Parameter(models[1].bias)
    for model, names in zip(map(script, models * 2), [["weight"], ["weight", "bias"]] * 2):  # noqa: B905
        assert list(gradient(model, X)) == names


class Busy:
    def __init__(self):
        self.total, self.calls, self.seen = np.zeros(3), 0, []
        self.rng = np.random.default_rng(0)

    def act(self, x):
        self.total += x
        self.calls += 1
        self.seen.append(1.0)
        print("acted")
        return x * self.rng.random(3)

    def raises(self, x):
        best = None
        for _ in range(3):
            y = self.act(x)
            best = y[0] if best is None else best + y[0]
            if self.calls % 3 == 2 and x[0] < 0:
                raise ValueError(f"{type(best).__name__} {best:.6f} {y.sum():.6f}")
        return (x * self.total).sum()

    def indexes(self, x):
        with np.errstate(all="ignore"):
            return self.act(x)[int(x[0] < 0) * 7]

    def factorises(self, x):
        y = self.act(x)
        self.calls += 1
        return np.linalg.cholesky(np.diag(y[:1])).sum()

    def counts_and_factorises(self, x):
        self.calls += 1
        return np.linalg.cholesky(np.diag(x[:1])).sum()

    def draws_badly(self, x):
        self.calls += 1
        return x.sum() * self.rng.normal(0.0, float(np.sign(x[0])))

    def handles(self, x):
        y = self.act(x)
        try:
            return y[int(x[0] < 0) * 7]
        except IndexError:
            return self.act(x)[0]

    def broadcasts(self, x):
        return (self.act(x)[: 1 + 2 * int(x[0] > 0)] * x).sum()

    def state(self):
        return [*self.total, self.calls, len(self.seen), self.rng.random()]


FAILING = ["raises", "indexes", "factorises", "counts_and_factorises", "draws_badly", "handles"]


@pytest.mark.parametrize(
    ("name", "optimize"), [*((name, False) for name in [*FAILING, "broadcasts"]), ("raises", True)]
)
def test_a_call_that_fails_does_nothing_twice(name, optimize, capsys):
    eager, model = Busy(), script(Busy(), methods=[name], optimize=optimize)
    errors, outputs = [], []
    for function in (getattr(eager, name), grad(getattr(model, name))):
        function(X)
        try:
            function(-X)
        except Exception as error:
            errors.append(error)
        outputs.append(capsys.readouterr().out)
    assert_array_equal(model.state(), eager.state())
    assert outputs[0] == outputs[1]
    if len(errors) == 1:
        assert isinstance(errors[0], GradientError)
    else:
        assert repr(errors[0]) == repr(errors[1])


@pytest.mark.filterwarnings("error")
def test_a_warning_that_is_an_error_leaves_the_state_so_far():
    gradient = grad(model := Line())
    assert_allclose(gradient(X), 2 * X)
    with pytest.raises(RuntimeWarning, match="overflow"):
        gradient(X * 1e200)
    assert model.calls == 2


FACTOR = 2.0


def helper(x, power=2):
    return x**power


class Scaled:
    def __init__(self):
        self.weight = Parameter(np.ones(3))

    def inner(self, x):
        return helper(x * self.weight)

    def forward(self, x):
        return FACTOR * self.inner(x).sum()


@pytest.mark.parametrize("prepare", [lambda model: model, script], ids=["plain", "scripted"])
def test_a_gradient_follows_names_that_are_rebound(prepare, monkeypatch):
    gradient = grad(prepare(Scaled()))
    assert_allclose(gradient(X), 4 * X)
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert_allclose(gradient(X), 6 * X)
    monkeypatch.setattr(helper, "__defaults__", (3,))
    assert_allclose(gradient(X), 9 * X**2)
    monkeypatch.setitem(globals(), "helper", lambda x: np.sin(x))
    assert_allclose(gradient(X), 3 * np.cos(X))
    monkeypatch.setattr(Scaled, "inner", lambda self, x: x)
    assert_allclose(gradient(X), [3, 3, 3])
    monkeypatch.setattr(Scaled.forward, "__code__", (lambda self, x: x[0]).__code__)
    assert_allclose(gradient(X), [1, 0, 0])
    monkeypatch.setattr(Scaled, "forward", lambda self, x: x[1])
    assert_allclose(gradient(X), [0, 1, 0])


def test_a_gradient_follows_the_defaults_of_its_function(monkeypatch):
    gradient = grad(helper)
    assert gradient(3.0) == 6
    monkeypatch.setattr(helper, "__defaults__", (3,))
    assert gradient(3.0) == 27


class Called:
    def __call__(self, x):
        return x * x


def test_the_gradient_of_a_callable_module_is_saved():
    assert loaded(saved(grad(script(Called(), optimize=False))))(3.0) == 6


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:],
        lambda x: x[...],
        lambda x: x.T,
        lambda x: x.reshape(-1),
        lambda x: x.squeeze(),
        lambda x: np.asarray(x),
    ],
)
def test_a_kept_view_of_a_whole_array_has_its_identity_in_python(view, optimize):
    class Keeper:
        def forward(self, x):
            self.kept = view(x)
            return (self.kept * x).sum()

    module, x = script(Keeper(), optimize=optimize), X.copy()[::-1]
    assert_allclose(grad(module.forward, 0)(x), 2 * x)
    assert (module.kept is x) == (view(x) is x) and np.shares_memory(module.kept, x)
