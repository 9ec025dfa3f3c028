"""What `fixtures/v1-modules.pickle` holds: everything that the manual says may be pickled."""

import numpy as np

import recursive


class Gain(recursive.Module):
    def __init__(self):
        super().__init__()
        self.weight = recursive.Parameter(np.arange(3.0))
        self.total = recursive.Buffer(np.zeros(3))
        self.calls = recursive.Attribute(0, int)

    def forward(self, x):
        self.total += x
        return (self.weight * x + self.total).sum()


def double(x):
    return 2 * x


def made():
    module = recursive.script(Gain())
    return {
        "module": module,
        "method": recursive.script(Gain()).forward,
        "function": recursive.script(double),
        "frozen": recursive.freeze(recursive.script(Gain())),
        "stages": recursive.script(recursive.Sequential(Gain(), double)),
        "trace": recursive.trace(double, (np.ones(3),)),
        "gradient": recursive.grad(recursive.script(Gain()).forward),
        "plain": recursive.Sequential(Gain(), double),
        "state": module.state_dict(),
    }
