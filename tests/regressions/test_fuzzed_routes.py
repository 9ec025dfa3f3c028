"""Faults that fuzzing found in shared state, gradients and exports."""

import numpy as np
import onnx_runs
import pytest
from differential import assert_same_behaviour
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


class Twins:
    def __init__(self):
        self.first, self.second = Counter(), Special()
        self.second.__dict__ = self.first.__dict__

    def forward(self, step):
        self.first.count += step
        return self.second.count


def test_submodules_that_share_a_dict_still_do_once_copied():
    assert_same_behaviour(Twins, lambda: [(1,), (2,), (3,)])


def test_onnx_broadcast_to_no_rows():
    def repeat(row, x):
        return np.broadcast_to(row, (len(x), 4))

    onnx_runs.check(repeat, (np.arange(4.0), np.zeros(0)))


def test_onnx_checks_the_indices_of_an_assignment_of_nothing():
    def assign(table, rows):
        table[rows, :0] = np.zeros(0)
        return table.sum()

    exported = onnx_runs.Exported(recursive.script(assign), (np.ones((2, 3)), np.array([1])), {})
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        exported(np.ones((2, 3)), np.array([2]))
