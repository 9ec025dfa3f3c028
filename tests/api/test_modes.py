"""The `training` that a scripted module gains, and `Final` lists."""

import contextlib
import copy
from typing import Final

import numpy as np
import pytest
from archives import reloaded

import recursive
from recursive import ArgumentError, script

both_tiers = pytest.mark.parametrize("optimize", [False, True])


def mode_of(module):
    return getattr(module, "training", None)


def attempt(self):
    try:
        return self.training
    except AttributeError:
        return None


def suppressed(self):
    with contextlib.suppress(AttributeError):
        return self.training


PROBES = [
    lambda self: mode_of(self),
    lambda self: self.training if hasattr(self, "training") else None,
    lambda self: vars(self).get("training"),
    lambda self: getattr(self, "TRAINING".lower(), None),
    attempt,
    suppressed,
]


@both_tiers
@pytest.mark.parametrize("probe", PROBES)
def test_training_does_not_show_until_it_is_set(probe, optimize):
    def plainly(self):
        return self.training

    fast = script(type("Model", (), {"forward": probe, "plainly": plainly})(), optimize=optimize)
    assert (fast(), fast.training, fast.plainly()) == (None, True, True)
    assert (fast.eval()(), fast.training, fast.plainly()) == (False, False, False)
    assert fast.train()() is True


class Dropout:
    def forward(self, x):
        return x * 0.5 if self.training else x


class Net:
    def __init__(self):
        self.layers = [Dropout() for _ in range(3)]

    def forward(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return x + 1 if getattr(self, "training", False) else x


def test_plain_reads_stay_native_beside_a_probe():
    fast = script(Net(), require_native=True)
    assert fast(8.0) == copy.deepcopy(fast)(8.0) == reloaded(fast)(8.0) == 1.0
    fast.training = True
    fast.layers[0].training = False
    assert fast(8.0) == 3.0
    assert recursive.freeze(fast)(8.0) == 8.0


def test_a_gradient_follows_the_mode():
    fast = script(Net())
    slope = recursive.grad(fast.forward)
    assert slope(8.0) == 0.125
    fast.eval()
    assert slope(8.0) == 1.0


def test_an_ignored_method_reads_training():
    class Model:
        @recursive.ignore
        def mode(self):
            return self.training

        def forward(self):
            return self.mode()

    assert script(Model())() is True


def test_a_wrapper_gives_the_mode_of_what_it_wraps():
    class Wrapper:
        def __init__(self):
            self.inner = recursive.Sequential().eval()

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def forward(self):
            return self.training

    assert script(Wrapper())() is False


class Scaled:
    def __init__(self):
        self.gains: Final = [1.0, 2.0]
        self.sizes: Final = ([1],)
        self.layers: Final = [Dropout()]

    def forward(self, x):
        for gain in self.gains:
            x = x * gain
        return np.full(self.sizes[0][0], x + self.gains[0] + len(self.layers))


@both_tiers
def test_a_final_list_changes_as_in_python(optimize):
    def use(model):
        yield model.forward(1.0).tolist()
        model.gains[0] = 5.0
        yield model.forward(1.0).tolist()
        model.gains.append(3.0)
        model.sizes[0][0] = 2
        model.layers.append(Dropout())
        yield model.forward(1.0).tolist()

    fast = script(Scaled(), optimize=optimize)
    assert list(use(fast)) == list(use(Scaled()))
    with pytest.raises(ArgumentError, match="is a constant"):
        fast.gains = []
