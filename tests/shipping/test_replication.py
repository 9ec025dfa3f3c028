import copy
import gc
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recursive import ArgumentError, Parameter, replicate, script

X = np.arange(4.0)


class Recurrent:
    def __init__(self):
        self.weight = Parameter(np.random.default_rng(0).normal(size=(4, 4)) / 4)
        self.hidden = np.zeros(4)
        self.steps = 0
        self.notes = []

    def forward(self, x):
        self.hidden[:] = np.tanh(self.weight @ self.hidden + x)
        self.steps += 1
        return self.hidden.sum()


def test_replicas_share_parameters_and_start_from_their_own_copy_of_the_rest():
    fast = script(Recurrent())
    fast(X)
    left, right = replicate(fast, 2)
    left(X)
    left.notes.append("left")
    assert [module.steps for module in (fast, left, right)] == [1, 2, 1]
    assert fast.notes == right.notes == []
    assert_array_equal(right.hidden, fast.hidden)
    assert not np.shares_memory(right.hidden, fast.hidden)
    left.weight[0, 0] = 9
    assert fast.weight[0, 0] == right.weight[0, 0] == 9
    assert [name for name, _ in right.named_parameters()] == ["weight"]


def test_a_plan_that_one_makes_is_a_hit_for_the_others():
    fast = script(Recurrent())
    for module in (*replicate(fast, 3), fast):
        module(X)
    assert (fast.misses, fast.hits) == (1, 3)


def test_threads_that_start_together_each_get_their_own_answer():
    count = 4
    start = threading.Barrier(count)

    def run(step, scale):
        return [step(scale * X) for _ in range(300)]

    def run_together(step, scale):
        start.wait()
        return run(step, scale)

    fast = script(Recurrent())
    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(run_together, replicate(fast, count), range(count)))
    assert_allclose(results, [run(Recurrent().forward, scale) for scale in range(count)])
    assert fast.misses == 1


def test_a_replica_is_freed_while_its_source_lives():
    fast = script(Recurrent())
    fast(X)
    (replica,) = replicate(fast, 1)
    replica(X)
    buffer = weakref.ref(replica.hidden)
    del replica
    gc.collect()
    assert buffer() is None


@pytest.mark.parametrize("n", [-1, 1.0, True, None])
def test_the_count_is_checked(n):
    with pytest.raises(ArgumentError, match="expected a number of modules"):
        replicate(script(Recurrent()), n)


def test_an_unscripted_model_is_refused_unless_scripting_is_disabled(monkeypatch):
    with pytest.raises(ArgumentError, match="expected a scripted module"):
        replicate(Recurrent(), 2)
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    left, right = replicate(script(Recurrent()), 2)
    left.forward(X)
    assert (left.steps, right.steps) == (1, 0)


class Noisy:
    def __init__(self, source):
        self.source = source

    def forward(self):
        if callable(self.source):
            return self.source()
        if isinstance(self.source, np.random.BitGenerator):
            return self.source.random_raw()
        return self.source.random()


def captured():
    rng = np.random.default_rng(0)
    return lambda: rng.random()


def with_a_normal_in_hand():
    (legacy := np.random.RandomState(0)).normal()
    return legacy.normal


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.random.default_rng(0),
        lambda: np.random.default_rng(0).normal,
        lambda: np.random.Generator(np.random.Philox(0)),
        lambda: np.random.MT19937(0),
        lambda: np.random.RandomState(0),
        with_a_normal_in_hand,
        captured,
        lambda: random.Random(0),
        lambda: random.Random(0).random,
    ],
)
def test_replicas_have_independent_and_reproducible_streams(make):
    def draws():
        fast = script(Noisy(make()), optimize=False)
        first, second = replicate(fast, 2)
        return [it() for it in (fast, *replicate(fast, 1), *replicate(first, 1), first, second)]

    found = draws()
    assert found == draws() and len(set(found)) == 5
    assert found[0] == Noisy(make()).forward()


def test_replicas_draw_natively_and_spawn_apart():
    replicas = replicate(script(Noisy(np.random.default_rng(0)), require_native=True), 2)
    twins = [copy.deepcopy(it.source) for it in replicas]
    assert [it() for it in replicas] == [it.random() for it in twins]
    assert len({it.source.spawn(1)[0].random() for it in replicas}) == 2
