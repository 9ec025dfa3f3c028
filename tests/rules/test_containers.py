"""Sorted lists, deques and the builtins round them, against plain Python."""

import copy
import math
import sys
from collections import deque

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive


def test_a_list_is_sorted_in_place_and_equal_keys_keep_their_order():
    def best(solutions, reverse):
        solutions.sort(key=lambda pair: pair[1], reverse=reverse)
        return np.array([pair[0] for pair in solutions])

    def calls():
        costs = [2.0, 0.0, 2.0, -0.0, 1.0], [1.0, math.nan, 0.5], [], [3.0]
        lists = [[(np.full(2, k), c) for k, c in enumerate(row)] for row in costs * 2]
        return [(pairs, k > 3) for k, pairs in enumerate(lists)]

    assert assert_same_behaviour(best, calls).fully_native


def test_sorted_takes_any_iterable_and_leaves_it_alone():
    def ranked(x, ints):
        low, _, high = sorted((x[0], x[1], x[2]))
        order = sorted(range(len(x)), key=lambda i: -x[i])
        return low, high, order, sorted(ints, reverse=True), sorted(x > 1, reverse=True)

    def calls():
        return [(np.array([3.0, 1, 2, 1]), [5, -(2**63), 7])]

    assert assert_same_behaviour(ranked, calls).fully_native


def test_a_key_finds_the_list_empty():
    def by_itself(items):
        items.sort(key=lambda i: items[i])

    assert assert_same_behaviour(by_itself, lambda: [([1, 0, 2],)]).raised == [IndexError]


class Window:
    def __init__(self):
        self.recent, self.frames = deque(maxlen=3), deque()

    def forward(self, x):
        self.recent.append(x)
        self.frames.appendleft(np.full(2, x))
        oldest = self.frames.pop() if len(self.frames) > self.recent.maxlen else self.frames[0]
        spread = 0.0
        for value in self.recent:
            spread += abs(value - self.recent[-1])
        if self.recent and x < 0:
            self.recent.clear()
            self.recent.popleft()
        return np.max(self.recent), np.stack(self.frames), oldest, spread


def test_deques_hold_a_moving_window():
    summary = assert_same_behaviour(Window, lambda: [(x,) for x in (1.0, 4.0, 2.0, 8.0, -1.0, 3)])
    assert summary.fully_native
    assert summary.raised[3:] == [None, IndexError, None]


def test_a_deque_that_changes_under_a_loop_raises():
    def doubled(queue, same):
        for value in queue:
            same.append(value)

    def calls():
        return [(queue := deque([1, 2], maxlen=2), queue)]

    assert assert_same_behaviour(doubled, calls).raised == [RuntimeError]


def first_past(x, limit):
    found = next((i for i, value in enumerate(x) if value > limit), None)
    return found, next(iter(x)), next(value for value in x if value > limit)


def twice_next(x, limit):
    items = iter(x)
    return next(items), next(items)


def table(x, limit):
    return np.array([[value * k for value in np.tile(x, 9)] for k in (1, limit)])


def coded(x, limit):
    weights = {0: 1.5, 2: None, -1: x}
    return [weights.get(i, limit) for i in range(-1, len(x))], weights[int(limit)]


def quiet(x, limit):
    with np.errstate(divide="ignore"):
        y = 1 / (x - limit)
        z = y[int(limit)]
    return (
        y,
        z,
        math.log(limit, 2),
        copy.copy([x]),
        copy.deepcopy([limit, x[0]]),
        sys.float_info.epsilon,
    )


def quiet_writes(x, limit):
    with np.errstate(all="ignore"):
        x[0] += 1
        return x[int(limit)]


@pytest.mark.parametrize("function", [first_past, twice_next, table, coded, quiet, quiet_writes])
def test_builtins(function):
    summary = assert_same_behaviour(
        function, lambda: [(np.arange(4.0), k) for k in (2.0, 9.0, 0.0)]
    )
    assert summary.fully_native == (function not in (twice_next, quiet_writes))


def test_a_constant_in_a_set_follows_the_set():
    def scale(x, names):
        return x * (("double" in names) + 1) + (x.dtype not in names)

    def grow(x, seen):
        for i in range(2000):
            x = np.sqrt(x + (3 in seen))
            if i == 1500:
                seen.add(3)
        return x

    x, names = np.ones(3), set()
    fast = recursive.script(scale, require_native=True)
    for change in (names.clear, lambda: names.add("double"), lambda: names.add(x.dtype)):
        change()
        np.testing.assert_equal(fast(x, names), scale(x, names))
    np.testing.assert_equal(recursive.script(grow)(x, set()), grow(x, set()))
