"""Native code needs about as much memory as NumPy does."""

import mmap
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from differential import assert_same_behaviour, everything_is_large

import recursive
from recursive.core.backends.cpython import free_list, tables
from recursive.core.passes.kernels import fusion


def peak(function, *arguments):
    tracemalloc.start()
    try:
        result = function(*arguments)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def twice(x):
    return x.cumsum(0).cumsum(0) / 1e4


def chain(x, n):
    for _ in range(n):
        x = twice(twice(twice(x)))
    return x


def branches(x, n):
    for i in range(3 * n):
        if i % 3 == 0:
            x = twice(x)
        elif i % 3 == 1:
            x = twice(x + 1)
        else:
            x = twice(x + 2)
    return x


def python_calls(x, n):
    for _ in range(n):
        x = np.gradient(np.gradient(np.gradient(np.gradient(np.gradient(np.gradient(x))))))
    return x


def stage(x, n):
    parts = []
    for i in range(n + 1):
        parts.append(x * i)
    return parts[1] + parts[n]


def lists(x, n):
    return stage(stage(stage(stage(x, n), n), n), n)


def many_shapes(x, n):
    total = 0.0
    for _ in range(n):
        for start in (1, 2, 3, 4, 5, 6):
            total += x[start:].cumsum()[-1]
    return total


def long_sum(x, n):
    total = x
    for start in (1, 2, 3, 4, 5, 6, 7, 8):
        total = total + (x + start).cumsum()
    return total


@pytest.mark.parametrize("function", [chain, branches, python_calls, lists, many_shapes, long_sum])
def test_temporaries_peak_near_those_of_numpy(function, monkeypatch):
    monkeypatch.setattr(fusion, "MAX_HELD_BYTES", 0)
    x = np.random.default_rng(0).random(free_list.KEPT_BYTES // 8 + 100)
    fast = recursive.script(function)
    fast.prepare(x, 2)
    tables.ARENA[0] = b""
    (plain, expected), (native, found) = peak(function, x, 2), peak(fast, x, 2)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert native < 1.75 * plain


def six_terms(x):
    sums = x.cumsum(0) + x.cumsum(1) + x.cumprod(0) + x.cumprod(1)
    return sums + np.maximum.accumulate(x, 0) + np.minimum.accumulate(x, 1)


def test_a_long_sum_holds_its_total_and_two_terms():
    x, fast = np.ones((40_000, 32)), recursive.script(six_terms)
    fast.prepare(x)
    tables.ARENA[0] = b""
    native, found = peak(fast, x)
    assert native < 3.1 * x.nbytes and np.array_equal(found, six_terms(x))


def addresses(x, n):
    seen = []
    for _ in range(n):
        x = x.cumsum()[::-1] / 1e5
        seen.append(x)
        x = x + 1
    return seen


def test_an_array_that_is_still_held_is_not_used_again():
    assert_same_behaviour(addresses, lambda: [(np.ones(40_000), 4)], rtol=1e-9)


def drain(queue, n):
    x = queue.pop()
    for _ in range(n):
        x = np.cumsum(x * 2) + x[::-1]
        x = x[::-1] + 1
    return x


@pytest.mark.parametrize("is_view", [False, True])
def test_memory_that_python_can_still_see_is_not_used_again(is_view):
    memory, fast = np.ones(40_000), recursive.script(drain)
    queue = [memory[:] if is_view else memory.copy()]
    watcher = weakref.ref(queue[0])
    np.testing.assert_allclose(fast(queue, 2), drain([np.ones(40_000)], 2))
    assert (memory == 1).all() and watcher() is None


def table(n):
    counts = np.zeros((n, n))
    counts[1, 1] += 1
    return counts


def columns(n):
    counts = np.zeros((n, n), np.int64, order="F")
    counts[:, :2] = 1
    return counts


def in_a_loop(n):
    for i in range(3):
        counts = np.zeros((n, n))
        counts[i, i] = 1
    return counts


def untouched(n):
    return np.empty((n, n))


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("function", [table, columns, in_a_loop, untouched])
def test_pages_that_nothing_uses_are_not_touched(function):
    fast = recursive.script(function)
    fast.prepare(4000)
    before = resident_bytes()
    result = fast(4000)
    assert resident_bytes() - before < result.nbytes / 4


def zeros_of_all_sorts(x, n):
    total = np.zeros_like(x)
    for i in range(n):
        fresh, signed = np.zeros_like(x), np.full(x.shape, -0.0)
        fresh[i, 0, 0] = 1
        total[i, 0] += fresh.sum()
    scratch = np.zeros(x.shape, bool)
    scratch[0, 0, 0] = True
    return total, fresh, signed, scratch.sum(), np.eye(len(x))


def test_cleared_memory_has_the_values_and_order_of_numpy():
    def calls():
        shapes = [(3, 4, 5), (2, 3, 2), (4, 5, 3), (3, 4, 5)]
        return [(np.ones(shape).transpose(1, 2, 0), 3) for shape in shapes]

    with everything_is_large():
        assert assert_same_behaviour(zeros_of_all_sorts, calls).fully_native
    assert_same_behaviour(zeros_of_all_sorts, calls)
