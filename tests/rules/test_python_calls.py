"""Calls that a plan makes to NumPy and SciPy."""

import re
import warnings

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive


class Sampler:
    def __init__(self):
        self.rng, self.total = np.random.default_rng(0), 0.0

    def forward(self, x):
        self.total += 1
        _, values, _ = np.linalg.svd(x + self.rng.gamma(2.0, size=x.shape))
        self.total += np.percentile(values, 50) + len(np.unique(x > 0))
        return values * self.total


def test_one_plan_runs_past_each_call(side_exits):
    def calls():
        return [(np.arange(3.0 * n).reshape(3, n),) for n in (5, 4, 7)]

    assert_same_behaviour(Sampler, calls)
    assert not side_exits


def test_explain_names_each_call_and_draws_no_numbers():
    scripted = recursive.script(Sampler())
    state = scripted.rng.bit_generator.state
    report = recursive.explain(scripted, np.ones((3, 5)))
    names = [re.search(r"(\w+)`", graph_break.reason)[1] for graph_break in report.graph_breaks]
    assert names == ["gamma", "svd", "percentile", "unique"]
    assert not report.fully_native
    assert scripted.rng.bit_generator.state == state


def test_require_native_refuses_one():
    with pytest.raises(recursive.CompileError, match="gamma"):
        recursive.script(Sampler(), require_native=True)(np.ones((3, 5)))


def test_an_error_is_raised_at_the_call_with_the_state_so_far():
    calls = [(np.ones((2, 2)),), (np.full((2, 2), np.nan),), (np.ones((2, 2)),)]
    summary = assert_same_behaviour(Sampler, lambda: calls)
    assert summary.raised == [None, np.linalg.LinAlgError, None]


def test_an_error_reaches_the_handler_round_the_call():
    def shares(x, q):
        found = []
        for k in range(3):
            x[k] += 1
            try:
                found.append(np.quantile(x, q * k))
            except ValueError:
                found.append(-1.0)
        return found

    assert_same_behaviour(shares, lambda: [(np.arange(4.0), q) for q in (0.3, 0.9, 0.1)])


def test_a_result_of_another_type_is_used_and_not_computed_again(side_exits):
    def repeated(a, counts):
        return np.nanmean(a * np.nan), np.linalg.matrix_power(a, counts[0]) * 2

    turn, forwards, back = np.array([[0, -1], [1, 0]]), np.array([2]), np.array([-1])
    assert_same_behaviour(repeated, lambda: [(turn, forwards), (turn, back)] * 20)
    assert 0 < len(side_exits) < 20
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        recursive.script(repeated)(turn, back)
    assert len(given) == 1


def test_what_the_function_writes_or_gives_back_is_the_array_itself():
    def edited(x):
        y = x * 2
        before = y[0]
        np.put(y, [0, 1], -1)
        view = np.rot90(y.reshape(2, 2))
        view[0, 0] = 7
        return before, y[0], y + 1, view, y

    assert_same_behaviour(edited, lambda: [(np.arange(4.0) + 1,)])


def test_a_function_that_would_run_the_users_code_is_not_tried():
    seen = []
    noting = np.frompyfunc(seen.append, 1, 1)

    def padded(x):
        return noting(x), np.pad(x, 1, lambda *args: seen.append(args))

    assert not recursive.explain(recursive.script(padded), np.ones(2)).fully_native
    assert not seen
