"""Where a program can tell when an object dies, it dies when it would in Python."""

import weakref

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive


class Noisy:
    def __init__(self, log):
        self.log = log

    def __del__(self):
        self.log.append("released")


def rebound(log, n):
    noisy = Noisy(log)
    alias = noisy
    noisy = None
    for i in range(n):
        log.append(i)
    del alias
    for i in range(n):
        log.append(i)


def watched(log, n):
    array = np.zeros(n)
    watcher = weakref.ref(array)
    for i in range(n):
        array[i] = i
    array = array + 1
    for i in range(n):
        array[i] = i
    log.append(watcher() is None)


def resized(log, n):
    array = np.zeros(n)
    for i in range(n):
        array[i] = i
    array.resize(2 * n)
    log.append(array)


@pytest.mark.parametrize("function", [rebound, watched, resized])
def test_variables(function):
    assert assert_same_behaviour(function, lambda: [([], 2), ([], 3)]).raised == [None, None]


class Growing:
    def __init__(self):
        self.buffers, self.count = [np.zeros(1)], 0

    def forward(self, values):
        for value in values:
            if self.count == len(self.buffers[0]):
                self.buffers[0].resize(2 * self.count)
            self.buffers[0][self.count] = value
            self.count += 1
        return self.buffers[0].sum()


@pytest.mark.parametrize("optimize", [False, True])
def test_an_array_in_the_state_can_be_resized(optimize):
    plain, fast = Growing(), recursive.script(Growing(), optimize=optimize)
    for _ in range(20):
        assert fast(np.arange(5.0)) == plain.forward(np.arange(5.0))


class Closing:
    def __init__(self):
        self.log = []
        self.resource = Noisy(self.log)

    def forward(self, n):
        self.resource = None
        for i in range(n):
            self.log.append(i)
        return self.log


def test_replacing_an_attribute_runs_its_finaliser_at_once():
    original = Closing()
    assert list(recursive.script(original)(2)) == Closing().forward(2)
