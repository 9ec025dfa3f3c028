"""Scripted modules in other processes: by pickle, multiprocessing, joblib and Dask."""

import multiprocessing
import operator
import os
import pickle
import threading

import joblib
import numpy as np
import pytest
from dask.base import tokenize
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from recursive import ArgumentError, Parameter, freeze, script
from recursive.core.support.locking import COMPILER
from samples import cluster
from samples.digits import DigitClassifier

X = np.arange(3.0)
TABLE = np.array([1.0, 2.0, 4.0])
RNG = np.random.default_rng(0)
tally = 0


class Accumulator:
    def __init__(self, gain):
        self.gain = Parameter(np.full(3, gain))
        self.total = np.zeros(3)

    def forward(self, x):
        self.total += self.gain * x * TABLE
        return self.total.copy()


def scale(x):
    return x * TABLE


@pytest.mark.parametrize("part", [lambda m: m, operator.attrgetter("forward")])
def test_unpickling_again_reuses_the_plans_and_none_of_the_state(part):
    pickled = pickle.dumps(part(script(Accumulator(1.5))))
    copies = [pickle.loads(pickled) for _ in range(2)]
    for each in copies:
        assert_array_equal(each(X), Accumulator(1.5).forward(X))
    late = pickle.loads(pickled)
    assert_array_equal(late(X), Accumulator(1.5).forward(X))
    assert (late.misses, late.hits) == (1, 2)


def test_the_objects_of_a_library_and_reflection_do_not_prevent_reuse():
    class Density:
        def forward(self, x):
            return norm.pdf(x)

        def restore(self, state):
            self.__dict__.update(state)

    pickled = pickle.dumps(script(Density(), optimize=False))
    assert pickle.loads(pickled).__class__ is pickle.loads(pickled).__class__


def test_unpickled_modules_have_their_own_parameters():
    pickled = pickle.dumps(script(Accumulator(2.5)))
    pickle.loads(pickled).gain[:] = 0
    assert pickle.loads(pickled).gain[0] == 2.5


def test_a_frozen_module_stays_frozen_and_a_loaded_one_can_be_frozen():
    fast = script(Accumulator(3.5))
    for frozen in (
        pickle.loads(pickle.dumps(freeze(fast))),
        freeze(pickle.loads(pickle.dumps(fast))),
    ):
        assert list(frozen.state_dict()) == ["total"]
        assert_array_equal(frozen(X), Accumulator(3.5).forward(X))
        with pytest.raises(ArgumentError, match="frozen"):
            frozen.gain = X


def by_global():
    global tally
    tally += 1
    return tally


def by_global_array():
    TABLE[0] += 1
    return TABLE[0]


def by_global_generator():
    return RNG.random()


def by_default(seen=[]):  # noqa: B006
    seen.append(1)
    return len(seen)


def counter():
    count = 0

    def by_nonlocal():
        nonlocal count
        count += 1
        return count

    return by_nonlocal


class ByClassAttribute:
    count = 0

    def forward(self):
        type(self).count += 1
        return self.count


class ByClassList:
    seen = []  # noqa: RUF012

    def forward(self):
        self.seen.append(1)
        return len(self.seen)


@pytest.mark.parametrize(
    "target",
    [
        *(by_global, by_global_array, by_global_generator, by_default),
        *(counter(), ByClassAttribute(), ByClassList()),
    ],
)
def test_a_program_that_changes_its_surroundings_starts_afresh_each_time(target):
    pickled = pickle.dumps(script(target, optimize=False))
    first, second = pickle.loads(pickled), pickle.loads(pickled)
    assert first() == second() != first()


def test_tokens_follow_code_and_state():
    def tokens(gain):
        fast = script(Accumulator(gain))
        return [tokenize(it, ensure_deterministic=True) for it in (fast, fast.forward)]

    assert tokens(1.0) == tokens(1.0)
    assert len({*tokens(1.0), *tokens(2.0)}) == 4
    functions = [
        tokenize(script(fn), ensure_deterministic=True) for fn in (scale, scale, by_global)
    ]
    assert functions[0] == functions[1] != functions[2]


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_pool_compiles_once(method):
    fast = script(scale)
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.map_async(fast, [X, 2 * X, 3 * X], chunksize=1).get(120)
        counts = pool.apply_async(operator.attrgetter("misses", "hits"), [fast]).get(120)
    assert_array_equal(results, [scale(n * X) for n in (1, 2, 3)])
    assert counts == (1, 2)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_a_thread_that_is_compiling():
    is_held, is_forking = threading.Event(), threading.Event()

    def compile_slowly():
        with COMPILER:
            is_held.set()
            is_forking.wait()
            script(Accumulator(4.5))(X)

    def check():
        assert_array_equal(script(Accumulator(5.5))(X), Accumulator(5.5).forward(X))

    (thread := threading.Thread(target=compile_slowly)).start()
    is_held.wait()
    os.register_at_fork(before=is_forking.set)  # the last to be registered runs first
    (child := multiprocessing.get_context("fork").Process(target=check)).start()
    child.join(120)
    child.kill()
    thread.join()
    assert child.exitcode == 0


def test_joblib_gives_each_task_the_state_that_was_sent():
    fast = script(Accumulator(6.5))
    results = joblib.Parallel(2, batch_size=1)(joblib.delayed(fast)(n * X) for n in range(4))
    assert_array_equal(results, [Accumulator(6.5).forward(n * X) for n in range(4)])


def test_a_dask_cluster_compiles_once_in_each_worker():
    rng = np.random.default_rng(0)
    model = DigitClassifier(rng, width=4, depth=1)
    fast, images = script(model), rng.random((8 * cluster.BATCH, 8, 8), np.float32)
    with cluster.local_cluster() as workers, Client(workers) as client:
        for classify in (cluster.by_futures, cluster.by_blocks):
            assert_allclose(classify(client, fast, images), model.forward(images), atol=1e-5)
        assert_array_equal(client.gather(client.map(script(scale), [X])), [scale(X)])
        processes = set(client.run(os.getpid).values())
        counts = client.run(operator.attrgetter("misses", "hits"), fast).values()
    assert len(processes - {os.getpid()}) == 2
    assert max(misses for misses, _ in counts) == 1
    assert sum(map(sum, counts)) == 16
