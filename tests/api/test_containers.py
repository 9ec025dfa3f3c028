"""Named stages, entries as attributes, buffers that are not persistent, and `parameters()`."""

import copy
import io
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import recursive
from recursive import (
    ArgumentError,
    Module,
    ModuleDict,
    ModuleList,
    Parameter,
    Sequential,
    explain,
    freeze,
    grad,
    script,
)

X = np.arange(3.0)


class Scale(Module):
    def __init__(self, gain):
        super().__init__()
        self.weight, self.shift = Parameter(np.full(3, float(gain))), 0.0

    def forward(self, x):
        return x * self.weight + self.shift


class Hooked:
    def __call__(self, x):
        return self.forward(x) + 1

    def forward(self, x):
        return x


class Net(Module):
    def __init__(self):
        super().__init__()
        self.trunk = Sequential({"first": Scale(2), "hooked": Hooked(), "abs": np.abs})
        self.heads = ModuleDict({"left": Scale(3), "keys": Scale(4)})
        self.tied = self.trunk.first.weight
        self.register_buffer("scratch", np.zeros(3), persistent=False)

    def forward(self, x):
        return self.heads.left(self.trunk(x)) + self.trunk.first(x) + self.trunk["first"](x)

    def penalty(self):
        return sum((weight * weight).sum() for weight in self.parameters())

    def decay(self, steps):
        for _ in range(steps):
            for name, weight in self.named_parameters():
                if name != "tied":
                    weight *= 0.5
            self.tied -= 1.0

    def tie(self):
        self.heads.left.weight = self.tied
        return len(list(self.parameters()))


def reloaded(module):
    recursive.save(module, file := io.BytesIO())
    return recursive.load(io.BytesIO(file.getvalue()))


def test_named_stages_and_entries_are_attributes():
    fast = script(net := Net())
    assert explain(fast, X).fully_native
    for model in (net, fast, reloaded(fast), pickle.loads(pickle.dumps(net))):
        assert_allclose(model(X), 10 * X + 3)
        assert model.heads.left is model.heads["left"] and model.trunk.first is model.trunk[0]
        assert list(model.heads.keys()) == ["left", "keys"] and not hasattr(model.heads, "right")
        assert list(model.state_dict()) == [
            *("tied", "trunk.first.weight", "heads.left.weight", "heads.keys.weight")
        ]
    for model in (net, fast):
        model.heads.left, model.trunk.first = Scale(1), Scale(0)
        assert_allclose([model(X), model.heads["left"].weight], np.ones((2, 3)))


def test_stages_keep_their_names_as_they_move():
    def names(chain):
        return [name for name, _ in chain.named_children()]

    (chain := Sequential()).add_module("2", Scale(1))
    chain.add_module("b", Scale(2))
    chain.append(Scale(3))
    assert names(chain) == ["2", "b", "2_"] and names(chain[1:]) == ["b", "1"]
    chain.insert(0, Scale(4))
    del chain["2"]
    assert names(chain) == ["0", "b", "2"] and chain.pop("b").weight[0] == 2
    assert_allclose(chain(X), 12 * X)
    with pytest.raises(ArgumentError, match="no dot"):
        Sequential({"a.b": Scale(1)})


def test_a_list_or_dict_of_modules_needs_no_entry():
    assert reloaded(script(ModuleList([Hooked()]), optimize=False))[0](1) == 2
    assert script(ModuleDict({"a": Hooked()}), optimize=False).a(1) == 2


def test_a_buffer_that_is_not_persistent_is_in_no_state_dict():
    fast = script(net := Net(), optimize=False)
    for model in (net, copy.deepcopy(net), fast, reloaded(fast)):
        model.scratch = recursive.Buffer(np.ones(3))
        assert "scratch" in dict(model.named_buffers()) and "scratch" not in model.state_dict()
        assert model.load_state_dict(model.state_dict()) == ([], [])
        model.register_buffer("scratch", X)
        assert "scratch" in model.state_dict()


def test_parameters_are_native_and_follow_the_model():
    @script
    class InPlace(Net):
        pass

    for model in (script(Net()), InPlace()):
        plain = Net()
        assert explain(model.penalty).fully_native and explain(model.decay, 2).fully_native
        for each in (model, plain):
            each.decay(2)
            assert each.penalty() > 0
            each.heads["new"] = Scale(5)
        assert model.penalty() == plain.penalty()
        found = grad(model.penalty, "parameters")()
        for name, weight in plain.named_parameters():
            assert_allclose(found[name], 2 * weight)
        assert model.tie() == plain.tie() == 3
    assert type(model.tied) is Parameter


def test_freeze_leaves_what_is_preserved_assignable():
    stages = Sequential({"a": Scale(1), "b": Scale(2), "c": Scale(3)})
    frozen = freeze(script(stages), preserved=["a.shift", "a.weight", "c"])
    assert list(frozen.state_dict()) == ["a.weight", "c.weight"]
    frozen.c.weight[:], frozen.a.weight = 1, np.full(3, 2.0)
    for shift in (1.0, 2.0, 3.0):
        frozen.a.shift = frozen.c.shift = shift
        assert_allclose(frozen(X), 4 * X + 3 * shift)
    assert frozen.misses == 1
    with pytest.raises(ArgumentError, match="constant"):
        frozen.b.shift = 1.0
    with pytest.raises(ArgumentError, match=r"did you mean `a\.shift`"):
        freeze(script(stages), preserved=["a.shfit"])


def test_script_checks_each_stage():
    class Misspelt(Scale):
        def forward(self, x):
            return x * self.wieght

    with pytest.raises(recursive.CompileError, match="no attribute `wieght`"):
        script(Sequential(Scale(1), Misspelt(1)))


def test_the_version_is_that_of_the_package():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert recursive.__version__ == project["version"]


class OnlyForward:
    def __init__(self):
        self.weight = recursive.Parameter(np.array([2.0]))

    def forward(self, x):
        return x * self.weight


def apply(layer, x):
    return layer(x)


def apply_all(x, *layers):
    for _, layer in enumerate(layers):
        x = apply(x=x, layer=layer)
    return x


class Keeper:
    def __init__(self, layer):
        self.layer = layer

    def run(self, xs):
        return list(map(self.layer, xs))


def test_an_argument_that_has_only_forward_can_be_called():
    layer, x = script(OnlyForward()), np.ones(1)
    assert script(apply)(layer, x) == 2 and recursive.explain(script(apply), layer, x).fully_native
    assert script(apply_all, optimize=False)(x, layer, layer) == 4
    assert script(lambda it: Keeper(it).run([x]), optimize=False)(layer) == [2]
    assert recursive.grad(lambda it: it.forward(x).sum())(layer) == {"weight": 1}
    with pytest.raises(TypeError, match="not callable"):
        script(apply, optimize=False)(OnlyForward(), x)


def test_an_attribute_that_hides_an_entry_is_the_one_assigned():
    heads = ModuleDict()
    heads.left = 1
    heads["left"] = OnlyForward()
    for model in (script(heads), heads):
        model.left = 2
        assert model.left == 2 and isinstance(model["left"], OnlyForward)
