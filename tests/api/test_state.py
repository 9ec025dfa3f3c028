"""Kinds of slot, and the methods that walk them, in eager and in scripted modules alike."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recursive import (
    ArgumentError,
    Attribute,
    Buffer,
    CompileError,
    Module,
    ModuleDict,
    ModuleList,
    Parameter,
    ScriptModule,
    Sequential,
    script,
)


class Scale(Module):
    def __init__(self, gain):
        super().__init__()
        self.weight = Parameter(np.full(2, float(gain)))
        self.register_parameter("bias", None)

    def forward(self, x):
        return x * self.weight if self.training else x


class Shift:
    def __init__(self):
        self.offset = Parameter(np.ones(2))

    def __call__(self, x):
        return x + self.offset


class Net(Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", np.zeros(2))
        self.table = {"a": np.ones(1), "pair": (np.ones(1), 3)}
        self.calls = Attribute(0, int)
        self.layers = Sequential(Scale(2), Shift(), Sequential(Scale(3)))
        self.heads = ModuleDict({"x": ModuleList([Scale(5)])})

    def forward(self, x):
        self.calls += 1
        return self.heads["x"][-1](self.layers[1:](self.layers(x - self.mean)))

    def decay(self):
        for parameter in self.parameters():
            parameter *= 0.5


PARAMETERS = ["layers.0.weight", "layers.1.offset", "layers.2.0.weight", "heads.x.0.weight"]
BUFFERS = ["mean", "table.a", "table.pair.0"]
X = np.array([1.0, 2.0])


@pytest.fixture(params=["eager", "scripted"])
def net(request):
    return Net() if request.param == "eager" else script(Net(), optimize=False)


@pytest.mark.parametrize("optimize", [False, True])
def test_containers_compile(optimize):
    fast = script(Net(), optimize=optimize)
    assert_allclose(fast(X), Net()(X))
    assert_allclose(fast.eval()(X), Net().eval()(X))
    assert fast.calls == 2


def test_names(net):
    assert [name for name, _ in net.named_parameters()] == PARAMETERS
    assert [name for name, _ in net.named_buffers()] == BUFFERS
    assert list(net.state_dict()) == BUFFERS + PARAMETERS
    assert [name for name, _ in net.named_children()] == ["layers", "heads"]
    assert [name for name, _ in net.named_modules()][:4] == ["", "layers", "layers.0", "layers.1"]
    assert "\n  layers: Sequential\n    0: Scale\n" in repr(net)


def test_kind_survives_rebinding(net):
    net.layers[0].weight = net.layers[0].weight * 2
    net.layers[0].bias = np.zeros(2)
    assert {"layers.0.weight", "layers.0.bias"} <= dict(net.named_parameters()).keys()


def test_a_method_sees_the_same_parameters(net):
    net.decay()
    assert [p[0] for p in net.parameters()] == [1.0, 0.5, 1.5, 2.5]


def test_modes_reach_the_whole_tree(net):
    assert net.eval() is net
    assert not net.heads["x"][0].training
    assert net.train().layers[2][0].training


def test_apply_visits_children_first(net):
    seen = []
    net.layers.apply(lambda module: seen.append(type(module).__name__))
    assert seen == ["Scale", "Shift", "Scale", "Sequential", "Sequential"]


def test_load_state_dict(net):
    net.load_state_dict({name: array + 1 for name, array in net.state_dict().items()})
    assert_array_equal(net.layers[0].weight, [3, 3])
    keys = net.load_state_dict({"mean": X, "stray": X}, strict=False)
    assert keys.unexpected_keys == ["stray"] and "table.a" in keys.missing_keys
    assert_array_equal(net.mean, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stray": X}, "`stray` is unexpected"),
        ({"table.a": X}, r"`table.a`: expected shape \(1,\), found \(2,\)"),
        ({"table.a": np.array([1j])}, "expected dtype float64, found complex128"),
    ],
)
def test_failed_load_changes_nothing(net, change, message):
    with pytest.raises(ArgumentError, match=message):
        net.load_state_dict({**net.state_dict(), "mean": X, **change})
    assert not net.mean.any()


def test_astype_keeps_kinds_and_aliases(net):
    net.first, net.count = net.mean[:1], np.arange(2)
    net.astype(np.float32)
    dtypes = {name: array.dtype for name, array in net.state_dict().items()}
    assert dtypes.pop("count").kind == "i" and set(dtypes.values()) == {np.dtype(np.float32)}
    assert [name for name, _ in net.named_parameters()] == PARAMETERS
    assert np.shares_memory(net.first, net.mean)
    assert net(X.astype(np.float32)).dtype == np.float32


def test_shared_module_has_every_name_but_counts_once(net):
    net.again = net.layers[2]
    net.again.parent = net
    assert net.state_dict().keys() - {*BUFFERS, *PARAMETERS} == {"again.0.weight"}
    assert len(list(net.parameters())) == len(PARAMETERS)


def test_containers_from_python(net):
    assert (len(net.layers), len(net.layers[1:]), "x" in net.heads) == (3, 2, True)
    assert list(net.layers)[-1] is net.layers[-1] is net.layers[1:][1]
    assert [*net.heads.values()] == [net.heads["x"]] == [m for _, m in net.heads.items()]
    net.layers.append(Scale(0))
    net.register_buffer("extra", X)
    assert {"layers.3.weight", "extra"} <= net.state_dict().keys()
    assert isinstance(net.layers[3], ScriptModule) == isinstance(net, ScriptModule)
    assert_allclose(net.layers[2:](X), 0)


def test_modules_added_by_name():
    class Grown(Module):
        def __init__(self):
            super().__init__()
            self.add_module("chain", Sequential(Scale(2)))
            self.add_module("heads", ModuleDict())
            self.chain.add_module("ignored", Scale(3))
            self.heads.add_module("x", Scale(5))

        def forward(self, x):
            return self.heads["x"](self.chain(x))

    fast = script(model := Grown())
    assert list(fast.state_dict()) == ["chain.0.weight", "chain.1.weight", "heads.x.weight"]
    assert_allclose([fast(X), model(X)], [30 * X] * 2)


def test_module_that_skips_its_base():
    class Hasty(Module):
        def __init__(self, weight):
            self.weight = weight

    with pytest.raises(CompileError, match=r"Sequential\[0\]: Hasty(.|\n)*super\(\).__init__"):
        script(Sequential(Hasty(X)))
    with pytest.raises(CompileError, match=r"Hasty\.weight"):
        Hasty(Parameter(X))


@pytest.mark.parametrize("marker", [Parameter, Buffer])
def test_operations_on_marked_arrays_give_plain_ones(marker):
    p = marker(np.ones((2, 2)))
    results = [p + 1, -p, p @ p, p.T, p[0], next(iter(p)), p.reshape(4), p.copy(), p.sum(0)]
    results += [np.dot(p, p), np.stack([p, p]), np.linalg.inv(p + np.eye(2)), np.zeros_like(p)]
    results += [p.astype(int), p.cumsum(), p.clip(0, 1), p.mean(0), p.argmax(0), np.eye(2).dot(p)]
    assert [type(result) for result in results] == [np.ndarray] * len(results)
    assert type(p.sum()) is np.float64
    same = p
    same -= 1
    assert same is p and not p.any()
    assert type(copy.deepcopy(p)) is type(pickle.loads(pickle.dumps(p))) is marker
