"""An attribute is an entry of a `__dict__`, and may hide a method."""

import types

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive


class Switching:
    def step(self, x):
        self.step = self.running
        return x

    def running(self, x):
        return 10 * x

    def forward(self, xs):
        total = 0.0
        for x in xs:
            total += self.step(x)
        return total


class SwitchedByAnother(Switching):
    def __init__(self):
        self.peers = [self] * 6

    def step(self, x):
        self.peers[int(x)].step = self.running
        return x


class SwitchedByName(Switching):
    def step(self, x):
        vars(self)["step"] = self.running
        return x


@pytest.mark.parametrize("cls", [Switching, SwitchedByAnother, SwitchedByName])
def test_method_that_the_call_hides(cls):
    fast, plain = recursive.script(cls()), cls()
    for _ in range(2):
        assert fast(np.ones(3)) == plain.forward(np.ones(3))
    assert fast.step(2.0) == 20.0


class Through:
    def __init__(self):
        self.total = 0.0

    def forward(self, n):
        own = self.__dict__
        for _ in range(n):
            own["total"] += 1.0
            self.total *= 2.0
        return self.total, vars(self)["total"]


def test_dict_of_the_object_itself():
    assert_same_behaviour(Through, lambda: [(3,), (4,), (5,)])


class Left:
    def __init__(self):
        self.count = 0.0


class Right:
    pass


def add_to_both(a, b, n):
    for _ in range(n):
        a.count += 1.0
        b.count += 10.0
    return a.count


def add_to_all(a, others, n):
    for i in range(n):
        a.count += 1.0
        others[i % len(others)].count += 10.0
    return a.count


def add_to_entry(entries, others, n):
    for i in range(n):
        entries["count"] += 1.0
        others[i % len(others)].count += 10.0
    return entries["count"]


def counts_keys(a, entries):
    a.added = 1.0
    return len(entries)


def twins(cls, is_shared):
    one, other = Left(), cls()
    other.__dict__ = vars(one) if is_shared else dict(vars(one))
    return one, other


@pytest.mark.parametrize("cls", [Left, Right])
def test_objects_that_share_a_dict(cls):
    summary = assert_same_behaviour(
        add_to_both, lambda: [(*twins(cls, is_shared), 3) for is_shared in (False, True, False)]
    )
    assert summary.fully_native


def test_object_picked_at_run_time_that_shares_a_dict():
    def calls():
        pairs = (twins(Right, is_shared) for is_shared in (False, True))
        return [(one, [other] * 9, 3) for one, other in pairs]

    assert_same_behaviour(add_to_all, calls)


def test_dict_that_is_passed_beside_its_object():
    assert_same_behaviour(add_to_entry, lambda: [(vars(one := Left()), [one] * 9, 3)])
    assert_same_behaviour(counts_keys, lambda: [(Left(), {"count": 0}), (a := Left(), vars(a))])


def test_member_that_a_module_defines_when_first_asked():
    lazy = types.ModuleType("lazy")

    def define(name):
        if name != "gain":
            raise AttributeError(name)
        return vars(lazy).setdefault(name, 2.0)

    lazy.__getattr__ = define

    def scaled(x):
        return x * lazy.gain

    assert recursive.explain(recursive.script(scaled), 1.5).fully_native
