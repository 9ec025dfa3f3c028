"""The passes that hide latency in loops over scalars."""

import functools

import numpy as np
import pytest
from differential import assert_same_behaviour, everything_is_large

import recursive
from recursive.core.analysis import costs
from recursive.core.analysis.verifier import verify
from recursive.core.backends.cpython import parallel
from recursive.core.ops import checks, control, elementwise


def ops_of(target, *arguments):
    graph = recursive.script(target).graph_for(*arguments)
    verify(graph)
    return [node.op for node in graph.body.walk()]


def ramp(n):
    return np.sin(np.arange(n, dtype=float))


def smooth(x, rate):
    out, level = np.empty_like(x), 0.0
    for i in range(len(x)):
        level += rate * (x[i] - level)
        out[i] = level
    return out


def cascade(x):
    return smooth(smooth(smooth(x, 0.5), 0.25), 0.125)


def reads_ahead(x):
    y, total = smooth(x, 0.5), 0.0
    for i in range(len(x)):
        total = 0.5 * total + y[-1 - i]
    return total


def needs_the_total(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return smooth(x, total)


def perhaps_twice(x):
    y = smooth(x, 0.5)
    if x.size and x[0] == 0:
        return y
    return smooth(y, 0.5)


def may_return_early(x):
    return perhaps_twice(x) + 1


def keeps_a_level(x):
    y, level = np.empty_like(x), 0.0
    for i in range(len(x)):
        y[i] = level = 0.5 * level + x[i]
    return 2 * float(level), smooth(y, 0.5)


def writes_argument(x):
    level = 0.0
    for i in range(len(x)):
        x[i] = level = 0.5 * level + x[i]
    return smooth(x, 0.5)


def fails_in_the_second(x):
    y, total = smooth(x, 0.5), 0.0
    for i in range(len(x)):
        total += y[i] * x[2 * i]
    return total


@pytest.mark.parametrize(
    ("function", "loops"),
    [
        (cascade, 1),
        (keeps_a_level, 1),
        (fails_in_the_second, 1),
        (reads_ahead, 2),
        (needs_the_total, 2),
        (may_return_early, 2),
        (writes_argument, 2),
    ],
)
def test_recurrences_join_only_where_they_stay_in_step(function, loops):
    assert ops_of(function, ramp(50)).count(control.FOR_RANGE) == loops
    assert_same_behaviour(function, lambda: [(ramp(n),) for n in (50, 1, 0, 70)])


class Section:
    def __init__(self, gain):
        self.gain, self.level = gain, 0.0

    def process(self, xs):
        out, level = np.empty_like(xs), self.level
        for i, x in enumerate(xs):
            out[i] = level = self.gain * level + x
        self.level = level
        return out


class Chain:
    def __init__(self, count):
        self.sections = [Section(0.1 + i / 50) for i in range(count)]

    def forward(self, xs):
        for section in self.sections:
            xs = section.process(xs)
        return xs


@pytest.mark.parametrize(("count", "loops"), [(3, 1), (8, 1), (40, 2)])
def test_a_short_list_of_filters_shares_one_loop(count, loops):
    assert ops_of(Chain(count), ramp(50)).count(control.FOR_RANGE) == loops
    assert_same_behaviour(functools.partial(Chain, count), lambda: [(ramp(n),) for n in (50, 0, 9)])


def test_an_index_that_counts_along_its_axis_is_not_checked():
    assert checks.POSITION not in ops_of(cascade, ramp(50))


def pick(flags, low, high):
    total = 0.0
    for i in range(len(flags)):
        j = i - 2
        total += low[j] if flags[i] > 0 else high[j]
    return total


def test_a_select_checks_only_the_arm_that_is_taken():
    def calls():
        short, positive = ramp(3), np.ones(9)
        return [(ramp(9), ramp(9), -ramp(9)), (positive, ramp(9), short), (ramp(9), ramp(9), short)]

    assert elementwise.WHERE in ops_of(pick, *calls()[0])
    assert assert_same_behaviour(pick, calls).raised == [None, None, IndexError]


class Tree:
    def __init__(self, seed):
        rng, inner = np.random.default_rng(seed), np.arange(15)
        self.left, self.right = (np.r_[2 * inner + side, [-1] * 16] for side in (1, 2))
        self.left[rng.integers(1, 15, 2)] = -1
        self.column, self.limit = rng.integers(-1, 3, 31), rng.standard_normal(31)

    def leaf(self, row):
        node = 0
        while self.left[node] >= 0:
            if row[self.column[node]] < self.limit[node]:
                node = self.left[node]
            else:
                node = self.right[node]
        return node


class Wood:
    def __init__(self):
        self.trees = [Tree(seed) for seed in range(20)]

    def forward(self, rows):
        out = np.zeros((len(rows), len(self.trees)), int)
        for i, row in enumerate(rows):
            for j, tree in enumerate(self.trees):
                out[i, j] = tree.leaf(row)
        return out


def test_trees_are_walked_side_by_side():
    def calls():
        return [(ramp(n * width).reshape(n, width),) for n, width in [(70, 3), (5, 3), (9, 2)]]

    assert elementwise.BITWISE_AND in ops_of(Wood(), *calls()[0])
    assert assert_same_behaviour(Wood, calls).raised == [None, None, IndexError]


class Thicket:
    """Chains of links, each a row of one array."""

    def __init__(self):
        self.links = np.maximum(np.arange(90) - np.arange(1, 21)[:, None], 0)

    def forward(self, starts):
        ends = np.zeros((len(starts), 20), int)
        for i in range(len(starts)):
            for j in range(20):
                node = starts[i]
                while self.links[j, node] > 3:
                    node = self.links[j, node]
                ends[i, j] = node
        return ends


class Shelves:
    """Its searches add ints, which may overflow, and then only Python can go on."""

    def __init__(self):
        self.tables = np.sort(ramp(20 * 300).reshape(20, 300))

    def forward(self, keys):
        found = np.zeros((len(keys), 20), int)
        for i in range(len(keys)):
            for j in range(20):
                low, high = 0, 300
                while low < high:
                    middle = (low + high) // 2
                    if self.tables[j, middle] < keys[i]:
                        low = middle + 1
                    else:
                        high = middle
                found[i, j] = low
        return found


class Grafts:
    """It compares objects on the way to each walk."""

    def __init__(self):
        self.new = [Tree(seed) for seed in range(20)]
        self.old = self.new[:10] + [Tree(seed) for seed in range(10)]

    def forward(self, rows):
        out = np.zeros(len(rows), int)
        for i, row in enumerate(rows):
            for new, old in zip(self.new, self.old):  # noqa: B905
                is_kept = new is old
                out[i] += new.leaf(row) + is_kept + len(old.left)
        return out


@pytest.mark.parametrize(
    ("model", "calls", "is_shared"),
    [
        (Wood, lambda: [(ramp(n * 3).reshape(n, 3),) for n in (200, 200, 65, 1)], True),
        (Thicket, lambda: [(np.arange(n)[::-1].copy(),) for n in (90, 90, 70, 91)], True),
        (Grafts, lambda: [(ramp(210).reshape(70, 3),)] * 2, False),
        (Shelves, lambda: [(ramp(n),) for n in (130, 130, 9)], False),
    ],
)
def test_threads_share_out_the_walks_that_need_no_way_out(model, calls, is_shared, monkeypatch):
    monkeypatch.setattr(costs, "STEPS_TO_HAND_OVER", 0)
    with everything_is_large():
        graph = recursive.script(model()).graph_for(*calls()[0])
        (loop,) = (node for node in graph.body.walk() if node.attrs.get("parallel"))
        assert parallel.suits_threads(loop) == is_shared
        assert assert_same_behaviour(model, calls).fully_native


def search(table, keys):
    found = np.empty(len(keys), int)
    for i in range(len(keys)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < keys[i]:
                low = middle + 1
            else:
                high = middle
        found[i] = low
    return found


def follow(links, starts):
    ends = np.empty_like(starts)
    for i, node in enumerate(starts):
        while links[node] != node:
            node = links[node]
        ends[i] = node
    return ends


def follow_and_cut(links, starts):
    total = 0
    for node in starts:
        while links[node] != node:
            node = links[node]
        links[node + 1] = node + 1
        total += node
    return total


def chain():
    return [(np.maximum(np.arange(200) - 1, 0), np.arange(150, 0, -1))]


@pytest.mark.parametrize(
    ("function", "calls", "looks_ahead"),
    [
        (search, lambda: [(np.sort(ramp(n)), ramp(130)) for n in (100, 0, 7)], True),
        (follow, chain, True),
        (follow_and_cut, chain, False),
    ],
)
def test_walks_look_ahead_unless_the_loop_changes_their_way(function, calls, looks_ahead):
    assert (elementwise.BITWISE_AND in ops_of(function, *calls()[0])) == looks_ahead
    assert_same_behaviour(function, calls)
