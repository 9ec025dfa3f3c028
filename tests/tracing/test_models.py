"""Traced objects: their state, their random draws, and mixing with scripted code."""

import copy
import functools
import pickle
import random
import types

import numpy as np
import pytest
from archives import loaded, reloaded, saved
from traces import array, assert_same, check, quietly, sourceless

import recursive
from recursive import ArgumentError, CompileError, Parameter, TraceMismatch

X, OTHER = array(3, 4), array(5, 4, seed=1)


class Linear:
    def __init__(self, seed=0):
        self.weight, self.bias = Parameter(array(4, 4, seed=seed)), None

    def __call__(self, x):
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


class Net(recursive.Module):
    GAIN = 2.0

    def __init__(self):
        super().__init__()
        self.layers = recursive.Sequential(Linear(1), Linear(2))
        self.heads = {"out": Linear(3)}
        self.heads["out"].weight = self.layers[0].weight
        self.options = types.SimpleNamespace(shift=0.5, unused="a")
        self.act = lambda x: np.tanh(x @ self.layers[1].weight)
        self.name = "net"

    def forward(self, x):
        x = self.act(self.layers(x)) * self.GAIN + self.options.shift
        penalty = sum((weight**2).sum() for weight in self.parameters())
        return self.heads["out"](x) + (penalty if self.training else 0)


def test_parameters_and_numbers_stay_live_and_tied():
    net = Net()
    traced = check(net, (X,), (OTHER,), optimize=True)
    assert isinstance(traced, Net) and recursive.explain(traced, X).fully_native
    assert list(dict(traced.named_parameters())) == ["layers.0.weight", "layers.1.weight"]
    assert traced.heads["out"].weight is traced.layers[0].weight
    for model in (traced, net):
        model.layers[1].weight = Parameter(array(4, 4, seed=9))
        model.options.shift, model.name, model.GAIN = 3.0, "other", 4.0
    net.layers[0].weight *= 0.5  # whose memory is shared
    assert_same(traced(OTHER), net(OTHER))
    assert_same(traced.layers[0](X), net.layers[0](X))


@pytest.mark.parametrize(
    "remake",
    [
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        lambda m: recursive.replicate(m, 1)[0],
    ],
)
def test_copy_has_its_own_state(remake):
    traced = quietly(net := Net(), X)
    (twin := remake(traced)).options.shift = 9.0
    assert_same(traced(OTHER), net(OTHER))
    net.options.shift = 9.0
    assert_same(twin(OTHER), net(OTHER))


def test_freeze_and_astype():
    traced = quietly(net := Net().eval(), X)
    assert_same(recursive.freeze(traced)(OTHER), net(OTHER))
    assert traced.astype(np.float32)(X.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.eval(), "`self.training` at True"),
        (lambda m: m.layers.append(Linear()), "at 2, but it is now 3"),
        (lambda m: setattr(m.layers[0], "bias", X[0]), r"\.bias` at None"),
        (lambda m: m.heads.update(out=Net()), "at Linear"),
    ],
)
def test_change_to_what_was_taken_for_granted_raises(change, message):
    change(traced := quietly(Net(), X))
    for each in (traced, loaded(saved(traced))):
        with pytest.raises(TraceMismatch, match=message):
            each(X)


def test_function_in_a_slot_cannot_be_replaced():
    with pytest.raises(ArgumentError, match=r"Net\.act is a constant"):
        quietly(Net(), X).act = np.tanh


def test_nodes_carry_the_path_of_their_module():
    graph = quietly(Net(), X).graph
    scopes = [node.span.scope for node in graph.body.nodes if node.op.name == "matmul"]
    assert scopes == ["Net.layers[0]", "Net.layers[1]", "Net", "Net.heads['out']"]
    assert "# Net.layers[1]" in str(graph)


class Stateful:
    def __init__(self):
        self.mean, self.window = np.zeros(4), np.zeros((2, 4))
        self.newest = self.window[0]
        self.count, self.last, self.is_fresh = 0, None, False
        self.pair, self.cells = (np.zeros(4), 0), [np.zeros(4), np.ones(4)]
        self.rng = np.random.default_rng(0)
        self.draw = np.random.RandomState(1).normal

    @functools.cached_property
    def table(self):
        return np.arange(4.0)

    def forward(self, x):
        old, self.last = self.mean, x.sum(axis=0)
        self.mean = 0.9 * self.mean + 0.1 * self.last
        self.window[self.count % 2] = self.last
        self.count += 1
        self.is_fresh = False
        self.pair = (self.pair[0] + old, self.pair[1] + 1)
        self.cells.reverse()
        kept = self.rng.random(x.shape) < 0.5
        return (
            x * kept + self.draw(size=4),
            old + self.newest + self.cells[0] * self.table,
            self.pair,
        )


def test_writes_and_draws_are_recorded_and_tracing_changes_nothing():
    model = Stateful()
    before = pickle.dumps(model)
    traced = quietly(model, X)
    assert pickle.dumps(model) == before and "__getattribute__" not in vars(Stateful)
    traced.is_fresh = True
    traced(X)
    assert traced.is_fresh is False and traced.count == 1 and model.count == 0
    check(model, (X,), (OTHER,), (X,), (OTHER,), optimize=True)


def test_global_generators():
    def noisy(x):
        fresh = np.random.default_rng(3).normal(size=x.shape)
        return x + np.random.rand(*x.shape) + random.random() + fresh

    def draws(fn):
        np.random.seed(0)
        random.seed(0)
        return [fn()(OTHER) for _ in range(2)]

    assert_same(draws(lambda: quietly(noisy, X)), draws(lambda: noisy))


def test_object_in_a_closure_keeps_its_state():
    model, plain = Stateful(), Stateful()
    traced = quietly(lambda x: model.forward(x), X)
    for x in (X, OTHER):
        assert_same(traced(x), plain.forward(x))
    assert model.count == 2


class Doubling:
    def __init__(self):
        self.total = np.ones(4)

    def __setattr__(self, name, value):
        vars(self)[name] = 2 * value

    def step(self, x):
        self.total = self.total + x[0]
        return self.total


def test_method_and_users_own_setattr():
    traced, plain = quietly(Doubling().step, X), Doubling()
    assert_same([traced(X), traced(OTHER)], [plain.step(X), plain.step(OTHER)])
    with pytest.raises(ArgumentError, match="no `forward` or `__call__`"):
        quietly(plain, X)


class Unsettled:
    def __init__(self, step):
        self.step, self.history, self.hidden, self.items = step, [], None, iter(range(9))

    def forward(self, x):
        return self.step(self, x)


def starts_lazily(self, x):
    self.hidden = x if self.hidden is None else self.hidden + x


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, x: self.history.append(x), r"second call.*len\(self.history\)"),
        (starts_lazily, r"second call.*`self.hidden` at None"),
        (lambda self, x: x * next(self.items), "neither recorded nor put back"),
    ],
)
def test_state_that_a_trace_cannot_follow_is_refused(step, message):
    with pytest.raises(CompileError, match=message):
        quietly(model := Unsettled(step), X)
    assert (model.history, model.hidden, next(model.items)) == ([], None, 0)


def halved(x):
    while np.abs(x).max() > 1:
        x = x / 2
    return x


class Counter:
    def __init__(self):
        self.calls = 0

    def forward(self):
        self.calls += 1
        return {"sign": 1 if self.calls % 2 else -1}


scripted_halved = recursive.script(halved, optimize=False)
unit = recursive.CompilationUnit("def flip(m, x): return m(x) if x[0, 0] > 0 else -x", False)


class Mixed:
    def __init__(self):
        self.counter = recursive.script(Counter(), optimize=False)
        self.shrink, self.linear = scripted_halved, Linear()

    def forward(self, x):
        x = unit.flip(self.linear, scripted_halved(x * 9))
        return self.shrink(x * 5) * self.counter()["sign"]


def test_scripted_code_keeps_its_control_flow_and_state():
    traced = check(Mixed(), (X,), (OTHER * 100,), (-X,), optimize=True)
    assert traced.counter.calls == 3 and recursive.explain(traced, X).fully_native


SOURCELESS = """
class Inner:
    def __init__(self): self.gain = np.full(4, 2.0)
    def __call__(self, x): return x * self.gain
class Model:
    def __init__(self): self.inner = Inner()
    def forward(self, x): return np.tanh(self.inner(x))
"""


def test_traces_without_source_inside_scripted_and_traced_code():
    model = sourceless(SOURCELESS, "Model")()
    square = quietly(sourceless("def square(x): return x * x", "square"), X)

    class Outer:
        def __init__(self):
            self.inner = check(model, (X,), (OTHER,))

        def forward(self, x):
            for _ in range(2):
                x = square(self.inner(x))
            return x

    expected = Outer().forward(OTHER)
    scripted = recursive.script(Outer())
    assert recursive.explain(scripted, OTHER).fully_native
    assert_same([scripted(OTHER), reloaded(Outer(), optimize=False)(OTHER)], [expected] * 2)
    assert list(check(Outer(), (X,), (OTHER,)).state_dict()) == ["inner.inner.gain"]


def test_arithmetic_that_may_raise_comes_before_a_result_that_is_used_once():
    class Heads:
        def __init__(self):
            self.heads = 2

        def forward(self, x):
            size = x.shape[0] // self.heads
            return (x + 1).reshape(self.heads, size)

    traced, x = recursive.trace(Heads(), (np.ones(4),)), np.arange(6.0)
    np.testing.assert_array_equal(traced(x), Heads().forward(x))
