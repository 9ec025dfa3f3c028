"""What cannot be recorded is refused, or guarded with a warning."""

import concurrent.futures
import gc
import itertools
import math
import sys
import time

import numpy as np
import pytest
from traces import array, assert_same, quietly

import recursive
from recursive import CompileError, ScriptError, TracerWarning

X = array(3, 4)
COUNT = itertools.count()
OUTBOX = concurrent.futures.Future()
collections = 0


def warning_for(fn):
    with pytest.warns(TracerWarning) as caught:
        traced = recursive.trace(fn, X, optimize=False)
    assert [warning.filename for warning in caught] == [__file__]
    return traced, caught[0]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x * float(x[0, 0]),
        lambda x: x * int(x.argmax()),
        lambda x: x * x.sum().item(),
        lambda x: x.tolist(),
        lambda x: x * math.exp(x[0, 0]),
        lambda x: [1, 2, 3, 4][x[0].argmax()],
        lambda x: max(x[0, 0], x[0, 1]),
        lambda x: f"{x.sum():.1f}",
        lambda x: np.float32(x),
        lambda x: x if np.allclose(x, 0) else -x,
        lambda x: np.exp([1.0, 2.0])[(x[0] > 0) * 1],
    ],
)
def test_escape_warns_and_is_guarded_at_its_line(fn):
    traced, warning = warning_for(fn)
    assert warning.lineno == fn.__code__.co_firstlineno
    assert_same(traced(X), fn(X))
    with pytest.raises(recursive.TraceMismatch, match=f"py:{warning.lineno}:"):
        traced(-X if "allclose" not in fn.__code__.co_names else 0 * X)


def test_data_written_into_a_constant_is_data():
    def flagged(x):
        flags = np.zeros(2)
        view = flags[:1]
        flags += x[0, :2]
        return x if view[0] > 0 else -x

    assert "decided a branch" in str(warning_for(flagged)[1].message)


def test_float_argument_that_leaves_is_guarded_and_warned_about():
    with pytest.warns(TracerWarning, match="has no gradient"):
        traced = recursive.trace(lambda rate: math.exp(-rate), 1.0, optimize=False)
    with pytest.raises(recursive.TraceMismatch):
        traced(2.0)


def test_what_the_collector_runs_is_no_part_of_the_trace():
    def count(phase, info):
        global collections
        collections += 1

    def allocates(x):
        return x * len([[] for _ in range(5 * gc.get_threshold()[0])])

    gc.callbacks.append(count)
    try:
        assert_same(quietly(allocates, X)(X), allocates(X))
    finally:
        gc.callbacks.remove(count)
    assert gc.isenabled()


def test_value_left_in_an_unknown_place_is_refused_and_still_works():
    with pytest.raises(CompileError, match="left outside the trace"):
        quietly(lambda x: OUTBOX.set_result(x * 2), X)
    assert_same(OUTBOX.result() + 1, X * 2 + 1)


def stores_an_item(x):
    out = np.ndarray(4)
    out[0] = x[0, 0]


def stores_a_row_and_hides_the_error(x):
    try:
        np.ndarray(4)[:] = x[0]
    except Exception:
        return x


def adds_in_place(x):
    out = np.exp([0.0] * 4)
    out += 0 * x[0]


def reshapes_in_place(x):
    x.shape = (12,)


def draws_unseen(x):
    import numpy

    return x + 0 * numpy.random.rand()


def uses_a_thread(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(np.exp, x).result()


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (stores_an_item, "stored in an array"),
        (stores_a_row_and_hides_the_error, "stored in an array"),
        (adds_in_place, "stored in an array"),
        (reshapes_in_place, r"in place by `\.shape`"),
        (draws_unseen, "the generator `np.random`"),
        (uses_a_thread, "another thread"),
        (lambda x: x + time.perf_counter_ns() % 10**9, "cannot repeat `perf_counter_ns`"),
        (lambda x: x + next(COUNT), "the result differs by"),
        (lambda x: np.apply_along_axis(lambda row: row * x[0], 1, x), "callback"),
        (lambda x: np.random.shuffle([x, -x, 2 * x, 3 * x, 4 * x] * 9), "changes a container"),
        (lambda x: (row for row in x), "cannot be a value in a trace"),
        (lambda x: np.random.RandomState(0), "cannot be a value in a trace"),
        (lambda x: memoryview(x).nbytes, "not on traced values: TypeError"),
        (lambda x: lambda: x, "cannot be a value in a trace"),
    ],
)
def test_refusals(fn, message):
    state = np.random.get_state()[1:3]
    with pytest.raises(CompileError, match=message) as caught:
        quietly(fn, X)
    assert caught.value.span.source.path == __file__
    assert np.random.get_state()[2] == state[1] and sys.getprofile() is None


def test_users_own_error_comes_through_and_undoes_the_writes():
    def fails(x):
        x += 1
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        quietly(fails, x := X.copy())
    assert_same(x, X)
    with pytest.raises(ScriptError, match="being traced"):
        quietly(lambda x: recursive.trace(np.tanh, x), X)
