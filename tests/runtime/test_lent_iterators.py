"""A loop over an iterator that only Python can advance is native, and Python cannot tell."""

import itertools
import types

import numpy as np
import pytest
from large_library import install, uninstall
from traces import assert_same

from recursive import ignore, script
from recursive.core.objects.iterators import LentIterator

X = np.linspace(1, 2, 40)
LOG = []


@ignore
def watched(items, action=None):
    try:
        for item in items:
            LOG.append(action() if action else "next")
            yield item
    finally:
        LOG.append("closed")


@pytest.fixture
def resumed(monkeypatch):
    """Has an entry for each time that the base tier, not a plan, has taken up a lent iterator."""
    found, peek, take_up = [], LentIterator.peek, LentIterator.__iter__
    monkeypatch.setattr(LentIterator, "peek", lambda it: found.append("lent") or peek(it))
    monkeypatch.setattr(LentIterator, "__iter__", lambda it: found.append("base") or take_up(it))
    return found


def outcome(call, *args):
    LOG.clear()
    try:
        result = call(*args)
    except Exception as error:
        return type(error), str(error), LOG.copy()  # while the traceback is alive
    return result, LOG.copy()


def check(fn, *calls):
    fast = script(fn)
    for args in calls * 2:
        assert_same(outcome(fast, *args), outcome(fn, *args))


def decay(x, items, limit=np.inf):
    level = 0.0
    for i in watched(items):
        level = level * 0.5 + x[i] * x[i] - x[0] / x[i]
        if level > limit:
            break
    else:
        level = -level
    LOG.append("after")
    return level


def test_a_loop_over_a_progress_bar_stays_in_its_plan(tmp_path, resumed):
    big = install(tmp_path / "site-packages")

    def total(x):
        level = 0.0
        for i in big.progress(range(len(x))):
            level = max(level * 0.5, x[i] * x[i] - x[0])
        return level

    assert_same(script(total)(X), total(X))
    assert resumed == ["lent"] and [*range(40), "closed"] * 2 == big.CALLS
    uninstall(big)


def test_the_iterator_is_closed_when_python_would_close_it(resumed):
    check(decay, (X, range(40), 3.0), (X, range(40)), (X, ()))
    assert "lent" in resumed and "base" not in resumed
    check(decay, (X, range(50)))


def test_an_item_of_another_type_is_neither_lost_nor_repeated(resumed):
    check(decay, (X, [1, 2, np.int32(3), 4, True, 5]), (X, [1, "a"]), (X, [1, LOG]), (X, [object]))
    assert "base" in resumed


class Rewinding:
    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        self.position += 1
        if self.position == len(X):
            raise StopIteration
        return self.position

    def __getitem__(self, key):
        return key


def test_an_iterator_is_started_only_once(resumed):
    def total(x, keys):
        level = 0.0
        for i in keys:
            level += x[i] * x[i] - x[0] / x[i]
        return level

    check(total, (X, types.MappingProxyType(Rewinding())))
    assert "lent" in resumed


def test_an_error_of_the_iterator_reaches_the_handler():
    @ignore
    def failing(count):
        yield from range(count)
        raise KeyError(count)

    def guarded(x, count):
        level = 0.0
        try:
            for i in failing(count):
                level = x[i] * x[i] - x[0] / x[i]
                x[0] = x[0] * 1
        except KeyError as error:
            return level, error.args
        return None

    check(guarded, (X, 5), (X, 0))
    check(lambda x, count: [x[i] * x[i] - x[0] for i in failing(count)], (X, 5))


def test_tuples_and_arrays_are_items_too(resumed):
    def rows(x):
        total = 0.0
        for index, (row, weight) in enumerate(zip(watched(x), itertools.cycle([1.0, 2.0]))):
            total += (row * weight).sum() * index
        return total

    check(rows, (X.reshape(10, 4).round(),))
    assert "lent" in resumed and "base" not in resumed


class Tracker:
    def __init__(self):
        self.level, self.gain = 0.0, 1.0

    @ignore
    def look(self):
        return self.level

    @ignore
    def meddle(self):
        self.gain += 1
        self.level += 0.5

    def forward(self, x, is_meddling):
        for i in watched(range(len(x)), self.meddle if is_meddling else self.look):
            self.level = self.level * 0.5 + x[i] * x[i] * self.gain - x[0] / x[i]
        return self.level


def test_the_iterator_sees_the_state_and_may_change_it(resumed):
    plain, fast = Tracker(), script(Tracker())
    for is_meddling in (False, False, *[True] * 7, False):
        assert_same(outcome(fast, X, is_meddling), outcome(plain.forward, X, is_meddling))
    assert resumed[:2] == ["lent", "lent"]


def test_the_body_may_use_the_iterable_and_call_python(resumed):
    def skipping(x):
        items, level = watched(range(len(x))), 0.0
        for i in items:
            level = level * 0.5 + x[i] * x[i] - x[0] / x[i]
            if i % 10 == 3:
                LOG.append(f"{next(items)}")
        return level

    check(skipping, (X,))
    assert "lent" in resumed
