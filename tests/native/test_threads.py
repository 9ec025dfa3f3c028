import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import recursive
from recursive.core.support import threads


def layer(x, weight):
    y = np.tanh(x @ weight)
    return y / y.sum(axis=1, keepdims=True), y.sum()


@pytest.fixture(scope="module")
def call():
    rng, fast = np.random.default_rng(0), recursive.script(layer)
    x, weight = rng.random((701, 90), np.float32), rng.random((90, 130), np.float32) / 90
    assert_allclose(fast(x, weight)[0], layer(x, weight)[0], rtol=1e-5)
    return lambda: fast(x, weight)


@pytest.fixture(autouse=True)
def default_count(monkeypatch):
    monkeypatch.setattr(threads, "_is_chosen", False)
    yield
    monkeypatch.undo()
    recursive.get_num_threads()


def test_results_do_not_depend_on_the_number_of_threads(call):
    recursive.set_num_threads(1)
    expected = call()
    for count in (2, 7, 3, 1000):
        recursive.set_num_threads(count)
        for actual, wanted in zip(call(), expected, strict=True):
            assert_array_equal(actual, wanted)


def test_python_threads_share_the_pool(call):
    recursive.set_num_threads(3)
    expected = call()[0]
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(lambda _: np.array_equal(call()[0], expected), range(100)))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads in /proc")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers(call):
    recursive.set_num_threads(3)
    expected = call()[0]

    def child():
        assert_array_equal(call()[0], expected)
        assert len(os.listdir("/proc/self/task")) == 3

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("RECURSIVE_NUM_THREADS", "5")
    assert recursive.get_num_threads() == 5
    monkeypatch.setenv("RECURSIVE_NUM_THREADS", "many")
    with pytest.raises(recursive.ArgumentError, match=r"RECURSIVE_NUM_THREADS .* 'many'"):
        recursive.get_num_threads()


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", True])
def test_a_bad_count_is_refused(count):
    with pytest.raises(recursive.ArgumentError, match="positive int"):
        recursive.set_num_threads(count)
