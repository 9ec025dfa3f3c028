"""Idioms from TorchScript and from everyday NumPy that should stay native."""

import functools
import itertools
import typing

import numpy as np
import pytest
from differential import assert_same_behaviour
from numpy.typing import NDArray

from recursive import annotate, explain, script

X = np.arange(4.0)


def test_type_expressions_cost_nothing():
    def annotated(x):
        rows = annotate(typing.List[np.ndarray], [])  # noqa: UP006
        table = annotate(dict[str, NDArray[np.float64]], {})
        best = annotate(typing.Optional[tuple[int, ...]], None)  # noqa: UP045
        rows.append(typing.cast(NDArray[np.float64] | None, x))
        return rows, table, best

    assert assert_same_behaviour(annotated, lambda: [(X.copy(),)]).fully_native


def as_row(a, b):
    return np.r_[a, b]


def as_columns(a, b):
    return np.c_[a, b]


@pytest.mark.parametrize("join", [as_row, as_columns])
def test_joining_by_subscript(join):
    operands = [X.astype("f4"), np.ones(1, "u1"), np.ones((4, 2), order="F"), 300, 0.1, [1, 2]]
    for pair in itertools.combinations_with_replacement(operands, 2):
        summary = assert_same_behaviour(join, lambda pair=pair: [pair])
        assert summary.fully_native or summary.raised[0]


def test_joining_with_a_range_or_a_directive():
    def joined(x):
        return np.r_[x, 0:3], np.r_["0,2", x, x]

    assert_same_behaviour(joined, lambda: [(X,)])


def backtrack(n):
    path = []
    while n > 1:
        path.append(n)
        n = n // 2
    latest, backwards = path[-2:], path[::-1]
    latest.append(0.5)
    path.reverse()
    return path, backwards, latest, sum(latest), path[0] if path else None


def test_slicing_and_reversing_a_list_of_unknown_length():
    assert assert_same_behaviour(backtrack, lambda: [(40,), (0,), (3,)]).fully_native


def test_reduce():
    def horner(coefficients, x):
        total = functools.reduce(lambda value, c: value * x + c, coefficients, 0)
        return total, functools.reduce(max, coefficients)

    calls = lambda: [(X, 2.0), (X[:1], 2), (X[:0], 2.0), ([1, 2.5], X), (X[:3], 1.0)]  # noqa: E731
    summary = assert_same_behaviour(horner, calls)
    assert summary.fully_native and summary.raised[2] is TypeError


class Window:
    def __init__(self):
        self.seen = [0.0]
        self.first = self.seen

    def forward(self, value):
        self.seen.append(value)
        self.seen = self.seen[-3:]
        self.seen.reverse()
        return self.seen[0], self.seen[-1], len(self.first)


def test_list_in_the_state_that_is_cut_to_its_tail():
    assert assert_same_behaviour(Window, lambda: [(float(i),) for i in range(6)]).fully_native


class Tally:
    def __init__(self):
        self.gain, self.calls = 2.0, 0

    def forward(self, x):
        self.calls += 1
        return x * self.gain if self.training else x


class Holder:
    def __init__(self):
        self.inner = script(Tally())
        self.others = [script(Tally()) for _ in range(6)]

    def forward(self, x):
        for other in self.others:
            x = other(x)
        return self.inner(x) + self.inner.forward(x) * self.inner.gain + self.inner.calls


def test_scripted_submodule_with_only_forward():
    eager = Holder()
    fast = script(eager, require_native=True)
    for gain in (2.0, 3.0):
        fast.inner.gain = eager.inner.gain = gain
        np.testing.assert_array_equal(fast(X), eager.forward(X))
    assert fast.inner.calls == eager.inner.calls == 4
    np.testing.assert_array_equal(fast.eval()(X), X + 3 * X + 6)


def test_what_a_handle_adds_is_left_to_python():
    inner = script(Tally())

    def switched(x):
        return inner.eval()(x)

    assert not explain(script(switched), X).fully_native
    np.testing.assert_array_equal(script(switched)(X), X)


def test_method_of_an_array_that_has_one_of_several_types():
    def total(x):
        return (x if x[0] > 0 else x[:1]).sum()

    assert assert_same_behaviour(total, lambda: [(X + 1,), (X - 1,)]).fully_native
