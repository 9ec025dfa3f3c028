"""Faults that fuzzing found in gradients, archives and exports, each cut down to what showed it."""

import numpy as np
from numpy.testing import assert_array_equal

import recursive


class Counter:
    def __init__(self):
        self.count = 0


class Special(Counter):
    pass


class Counters:
    def __init__(self):
        self.counters = [Counter(), Special()] * 3

    def forward(self, x):
        for j in range(len(x)):
            self.counters[j].count += 1
        return (x * x).sum()


def test_gradient_of_a_loop_that_assigns_to_an_object_picked_at_run_time():
    model, x = recursive.script(Counters()), np.arange(5.0)
    assert_array_equal(recursive.grad(model)(x), 2 * x)
    assert [counter.count for counter in model.counters] == [3, 2] * 3
