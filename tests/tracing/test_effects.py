"""Errors, output and changes to globals in traced code: each is repeated, guarded or refused."""

import contextlib
import io
import logging
import math
import os
import queue
import sys
import warnings

import numpy as np
import pytest
from archives import loaded, saved
from traces import array, assert_same, check, quietly

import recursive
from recursive import CompileError, TraceMismatch, TracerWarning

X = array(3)
compile_plainly = recursive.compile(optimize=False)


def factor(x):
    try:
        return np.linalg.cholesky(np.diag(x))
    except np.linalg.LinAlgError:
        return x


def inverse(x):
    with contextlib.suppress(FloatingPointError), np.errstate(invalid="raise"):
        return np.sqrt(x) + 1
    return x


@pytest.mark.filterwarnings("ignore::recursive.TracerWarning")
@pytest.mark.parametrize("fn", [factor, inverse])
@pytest.mark.parametrize("sign", [1, -1])
def test_whether_an_error_is_caught_is_guarded(fn, sign):
    x = sign * np.abs(X)
    traced, compiled = recursive.trace(fn, x), compile_plainly(fn)
    for each in (traced, loaded(saved(traced))):
        assert_same(each(2 * x), fn(2 * x))
        with pytest.raises(TraceMismatch):
            each(-x)
    assert_same([compiled(x), compiled(-x), compiled(x)], [fn(x), fn(-x), fn(x)])


def test_errstate_is_recorded():
    def divides(x):
        with np.errstate(divide="ignore"):
            y = np.exp(-1 / np.abs(x))
        with np.errstate(divide="raise"):
            return y / (x - 1)

    traced = check(divides, (X,), (X * 2,), optimize=True)
    with np.errstate(all="raise"):
        assert_same(traced(0 * X), divides(0 * X))
    with pytest.raises(FloatingPointError):
        traced(np.ones(3))


def test_try_and_a_quiet_errstate_stay_native_and_differentiable():
    def fn(x):
        try:
            with np.errstate(all="ignore"):
                y = x * x
            return (y * x).sum()
        except ValueError:
            return 0.0

    traced = quietly(fn, X, optimize=True)
    assert recursive.explain(traced, X).fully_native
    assert_same(recursive.grad(traced)(X), 3 * X * X)


def reports(x):
    print("sum", x.sum(), [x[0]], sep=": ")
    print(len(x), file=sys.stderr)
    logging.getLogger("traced").warning("largest %.2f", x.max())
    return x


@pytest.mark.parametrize("make", [lambda fn: quietly(fn, X), compile_plainly])
def test_output_is_made_once_for_each_call(make, capsys, caplog):
    def output_of(make):
        fn = make(reports)
        fn(X), fn(-X)
        found = capsys.readouterr(), caplog.messages
        caplog.clear()
        return found

    assert output_of(make) == output_of(lambda fn: fn)


def test_logger_that_is_off_costs_only_a_guard(caplog):
    def fn(x):
        logging.getLogger("traced").debug("at %s", x)
        return x * 2

    traced = check(fn, (X,), (-X,), optimize=True)
    assert recursive.explain(traced, X).fully_native
    with caplog.at_level(logging.DEBUG), pytest.raises(TraceMismatch, match="logger `traced`"):
        traced(X)


def test_compile_never_repeats_output_for_a_guard_that_fails(capsys):
    @compile_plainly
    def fn(x):
        print("called")
        return x if x[0] > 0 else -x

    with pytest.warns(TracerWarning, match="runs as Python"):
        assert_same(fn(X), fn(-X))
    assert capsys.readouterr().out == "called\n" * 2


LOG, SEEN, STATS, CACHE, OUTBOX = [], set(), {"calls": 0}, {}, queue.Queue()
BUFFER, calls, last = io.StringIO(), 0, None


class Counted:
    calls = 0


def appends(x):
    LOG.append(x * 2)


def counts(x):
    global calls
    calls += 1


def remembers(x):
    global last
    last = x


def counts_in_a_class(x):
    Counted.calls += 1


def adds_to_a_class(x):
    Counted.later = getattr(Counted, "later", 0) + 1


def adds_to_a_set(x):
    SEEN.add(len(SEEN))


def writes(x):
    sys.stdout.write("x")


def enqueues(x):
    OUTBOX.put(1)


@pytest.mark.parametrize(
    ("fn", "count"),
    [
        (appends, lambda: len(LOG)),
        (counts, lambda: calls),
        (counts_in_a_class, lambda: Counted.calls),
        (adds_to_a_class, lambda: getattr(Counted, "later", 0)),
        (adds_to_a_set, lambda: len(SEEN)),
        (enqueues, OUTBOX.qsize),
    ],
)
def test_effect_is_refused_by_trace_and_left_to_python_by_compile(fn, count):
    before, compiled = count(), compile_plainly(fn)
    with pytest.raises(CompileError, match="a trace cannot repeat") as caught:
        quietly(fn, X)
    assert 0 <= caught.value.span.line - fn.__code__.co_firstlineno <= 2 and count() == before
    with pytest.warns(TracerWarning, match="runs as Python"):
        for _ in range(12):
            compiled(X)
    assert count() == before + 12


@pytest.mark.parametrize(
    "fn",
    [
        remembers,
        writes,
        lambda x: open(os.devnull).close(),
        lambda x: BUFFER.write("x"),
        lambda x: x * globals()["calls"],
        lambda x: np.seterr(over="raise") and x,
    ],
)
def test_other_effects_are_refused(fn):
    with np.errstate(over="warn"):
        with pytest.raises(CompileError, match="a trace cannot repeat"):
            quietly(fn, X)
        assert np.geterr()["over"] == "warn"


def test_item_of_a_global_container_is_assigned_again():
    def fn(x):
        STATS["calls"] += 1
        return x

    traced, before = quietly(fn, X), STATS["calls"]
    traced(X), traced(X)
    assert STATS["calls"] == before + 2


def test_cache_that_the_first_call_fills():
    def fn(x):
        if len(x) not in CACHE:
            CACHE[len(x)] = np.arange(len(x))
        return x * CACHE[len(x)]

    check(fn, (X,), (-X,))
    CACHE.clear()
    compiled = compile_plainly(fn)
    with warnings.catch_warnings(action="ignore"):
        assert_same([compiled(X) for _ in range(3)], [fn(X)] * 3)
    assert compiled.hits == 1


@pytest.mark.filterwarnings("ignore::recursive.TracerWarning")
@pytest.mark.parametrize("leave", [float, math.exp, lambda it: it.item()])
def test_gradient_through_a_value_that_left_the_trace(leave):
    def fn(x, y):
        return (x * y * leave(x[0])).sum()

    traced = recursive.trace(fn, (X, X + 1), optimize=False)
    for each in (traced, loaded(saved(traced))):
        with pytest.raises(recursive.GradientError, match="constant of this value"):
            recursive.grad(each)
    assert_same(recursive.grad(traced, 1)(X, X + 1), X * leave(X[0]))

    def caller(x, y):
        return 2 * traced(x, y)

    with pytest.raises(recursive.GradientError, match="constant of this value"):
        recursive.grad(caller)(X, X + 1)
    assert_same(recursive.grad(caller, 1)(X, X + 1), 2 * X * leave(X[0]))
    assert_same(recursive.grad(compile_plainly(fn))(X, X + 1), recursive.grad(fn)(X, X + 1))


@pytest.mark.filterwarnings("ignore::recursive.TracerWarning")
def test_gradient_of_a_caller_through_an_array_that_left_the_trace():
    traced = recursive.trace(lambda x: (x * x.tolist()[0]).sum(), X, optimize=False)
    with pytest.raises(recursive.GradientError, match="constant of this value"):
        recursive.grad(lambda x: 2 * traced(x))(X)
