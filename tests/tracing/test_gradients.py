"""The gradient of each way in, alone and mixed."""

import copy
import functools
import pickle

import numpy as np
import pytest
from archives import loaded, saved
from traces import array, assert_same, quietly, sourceless

import recursive
from recursive import GradientError, Parameter, grad

X, OTHER = array(3), array(5, seed=1)
CUBES = "def cubes(x): return (x * x * x).sum() / x.shape[0]"


def cubes(x):
    return (x * x * x).sum() / x.shape[0]


class Authored(recursive.ScriptModule):
    @recursive.script_method
    def forward(self, x):
        return cubes(x)


def defined():
    (module := recursive.ScriptModule()).define("def forward(self, x): return cubes(x)")
    return module


def traced():
    return quietly(sourceless(CUBES, "cubes"), X)


def in_scripted(inner):
    return recursive.script(lambda x: inner(x), optimize=False)


def in_traced(inner):
    return quietly(lambda x: inner(x), X)


WAYS = {
    "subclass": Authored,
    "define": defined,
    "unit": lambda: recursive.CompilationUnit(CUBES, optimize=False).cubes,
    "trace": traced,
    "loaded trace": lambda: loaded(saved(traced())),
    "compile": lambda: recursive.compile(cubes),
    "traced in scripted": lambda: in_scripted(traced()),
    "scripted in traced": lambda: in_traced(recursive.script(cubes, optimize=False)),
    "subclass in traced": lambda: in_traced(Authored()),
}


@pytest.mark.parametrize("way", WAYS)
def test_gradient(way):
    assert_same(grad(WAYS[way]())(OTHER), 3 * OTHER**2 / 5)


def test_gradient_saves_and_is_called_under_a_trace():
    slope = grad(traced())
    assert_same([loaded(saved(slope))(OTHER), in_traced(slope)(OTHER)], [3 * OTHER**2 / 5] * 2)


class Weighted:
    def __init__(self):
        self.first = self.second = Parameter(np.arange(3.0))

    def forward(self, x):
        out = np.zeros(2)
        out[0] = (self.first * self.second) @ x
        return out.sum()


@recursive.compile
class CompiledWeighted(Weighted):
    pass


def test_gradient_for_tied_parameters():
    for model in (quietly(Weighted(), X), CompiledWeighted()):
        assert_same(grad(model, "parameters")(X), {"first": 2 * np.arange(3.0) * X})


def cube(x):
    return x * x * x


@pytest.mark.parametrize("wrap", [lambda fn: fn, in_scripted])
@pytest.mark.parametrize("nderivs", [0, 2])
def test_nderivs_is_the_highest_order(nderivs, wrap):
    fn = wrap(recursive.compile(cube, nderivs=nderivs, optimize=False))
    for expected in [12.0, 12.0][:nderivs]:
        fn = grad(fn)
        assert fn(2.0) == expected
    with pytest.raises(GradientError, match="nderivs") as caught:
        grad(fn)(2.0)
    assert caught.value.span.source.path == __file__


def test_nderivs_of_a_class():
    @recursive.compile(nderivs=0)
    class Flat(Weighted):
        pass

    with pytest.raises(GradientError, match="nderivs"):
        grad(Flat())(X)


def scaled(x, first=1.0, second=2.0, *, last=1.0):
    return (x * first * second**2 * last).sum()


@pytest.mark.parametrize("named", [{}, {"second": 3.0}, {"last": 3.0}])
def test_wrt_may_name_an_argument_that_is_left_out(named):
    slope = grad(recursive.compile(scaled, optimize=False), 1)
    assert slope(X, **named) == pytest.approx(scaled(X, **named))


def test_wrt_never_means_a_keyword():
    slope = grad(recursive.compile(lambda *xs, by: (xs[0] * by).sum()), 1)
    with pytest.raises(GradientError, match="names argument 1"):
        slope(X, by=2.0)


def test_gradient_of_compiled_code_under_a_trace():
    slope = grad(recursive.compile(cubes))
    assert_same([in_traced(slope)(OTHER), quietly(slope, X)(OTHER)], [3 * OTHER**2 / 5] * 2)


@pytest.mark.parametrize(
    ("make", "duplicate"),
    [
        (CompiledWeighted, copy.deepcopy),
        (CompiledWeighted, lambda pair: pickle.loads(pickle.dumps(pair))),
        (lambda: recursive.script(Weighted(), optimize=False), copy.deepcopy),
    ],
)
def test_a_copied_gradient_follows_the_copy_of_its_model(make, duplicate):
    slope = grad(model := make())
    slope(X)
    model, slope = duplicate((model, slope))
    model.first[...] = 3
    assert_same(slope(X), np.full(3, 9.0))


class Called:
    def __call__(self, x):
        return cubes(x)


def test_gradient_of_a_special_method_in_loaded_code():
    model = recursive.script(Called(), optimize=False)
    slopes = grad(loaded(saved(model))), loaded(saved(grad(model)))
    assert_same([slope(OTHER) for slope in slopes], [3 * OTHER**2 / 5] * 2)


@recursive.compile
class Holding:
    def __init__(self):
        self.steps = [lambda x: x * x, functools.partial(np.multiply, 2.0), self.halve]

    def halve(self, x):
        return x / 2

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x.sum()


def test_guards_on_callables_are_native():
    model = Holding()
    assert recursive.explain(model, X).fully_native
    assert_same(grad(model)(X), 2 * X)


@recursive.compile(optimize=False)
class Switched:
    is_on = True

    def forward(self, x):
        return (x * x if self.is_on else x).sum()


def test_gradient_is_traced_again_when_a_setting_changes():
    slope = grad(model := Switched())
    assert_same(slope(X), 2 * X)
    model.is_on = False
    assert_same(slope(X), np.ones(3))
