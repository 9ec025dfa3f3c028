"""A report says what the next call will do, and puts first what costs the most."""

import warnings

import numpy as np
import pytest
from scipy import signal, special

import recursive
from recursive import explain, script
from recursive.core.runtime.plan_cache import MAX_PLANS
from recursive.core.support.remedies import Remedy

X = np.ones(200)


def native_calls(fast):
    (entry,) = fast.session.executor.entries.values()
    return sum(plan.native.hits for plan in entry.cache.plans)


def checked(fast, *args):
    """The report, which the call then bears out."""
    report, before = explain(fast, *args), native_calls(fast)
    fast(*args)
    assert report.fully_native == (native_calls(fast) > before)
    return report


def assert_refused(report, remedy, words):
    found = report.to_dict()
    assert not report.fully_native and words in found["summary"]
    assert found["obstacles"][0]["remedy"] == remedy.value
    assert {line["mark"] for line in found["functions"][0]["lines"]} <= {None, "numpy"}


def test_with_the_plans_used_up():
    fast = script(lambda x, dtype: x.astype(dtype) + 1)
    kinds = [(X[:2].astype(a), np.dtype(b)) for a in "bhil" for b in "bhilf"]
    for args in kinds[:MAX_PLANS]:
        fast(*args)
    assert checked(fast, *kinds[0]).fully_native
    assert_refused(checked(fast, *kinds[-1]), Remedy.FEWER_KINDS, "none of the 16 plans")
    fast.clear_cache()
    assert checked(fast, *kinds[-1]).fully_native


def test_when_floating_point_errors_would_raise():
    fast = script(lambda x: x / 2)
    assert checked(fast, X).fully_native
    with np.errstate(all="raise"):
        assert_refused(checked(fast, X), Remedy.ERRORS, "np.errstate")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_refused(explain(fast, X), Remedy.ERRORS, "warning filter")
        with np.errstate(all="ignore"):
            assert checked(fast, X).fully_native


def test_while_a_retry_is_not_due():
    fast = script(lambda x: x / 3)
    with np.errstate(all="raise"):
        for _ in range(3):
            fast(X)
    assert_refused(checked(fast, X), Remedy.CLEAR, "not yet due")
    fast.clear_cache()
    assert checked(fast, X).fully_native


@pytest.mark.parametrize(
    "stage", ["backends.cpython.lowering.PlanLowering._node", "runtime.plans.optimise"]
)
def test_when_the_compiler_fails(stage, monkeypatch):
    def fail(*_):
        raise KeyError("our mistake")

    monkeypatch.setattr(f"recursive.core.{stage}", fail)
    fast = script(lambda x: x / 5)
    with pytest.warns(recursive.CompilerWarning):
        assert_refused(checked(fast, X), Remedy.REPORT, "our mistake")


def test_when_calls_keep_leaving_native_code():
    def power(n):
        result = 1
        for _ in range(n):
            result *= 1000
        return result

    fast = script(power)
    for _ in range(80):
        fast(30)
    assert_refused(checked(fast, 30), Remedy.RARE_EXITS, "side exit")
    fast.clear_cache()
    assert checked(fast, 3).fully_native


def test_when_the_users_own_function_takes_the_call():
    def initials(words):
        return "".join(sorted({word[0].upper() for word in words}))

    fast, words = script(initials), ["one", "two"]
    assert "plain Python" not in explain(fast, words).to_dict()["summary"]
    for _ in range(600):
        fast(words)
    found = explain(fast, words).to_dict()
    assert "runs as plain Python" in found["summary"] and found["obstacles"]
    assert {line["mark"] for line in found["functions"][0]["lines"]} <= {None, "numpy"}


def test_a_report_runs_nothing_of_a_plan_but_its_guards():
    def bump(x):
        x += 1

    (fast := script(bump))(x := np.zeros(3))
    assert explain(fast, x).fully_native and x.tolist() == [1, 1, 1] and native_calls(fast) == 1


def reasons(function, *args):
    return [it["reason"] for it in explain(script(function), *args).to_dict()["obstacles"]]


def test_the_hottest_obstacle_comes_first():
    def inner(x):
        return special.j0(x)

    def nested(x):
        special.j1(x)
        for _ in range(5):
            special.y0(x)
        for value in x:
            if value > 0:
                special.y1(x)
            for _ in range(10):
                inner(x)

    names = [reason.split("`")[1].rpartition(".")[2] for reason in reasons(nested, X)]
    assert names == ["j0", "y1", "y0", "j1"]


def test_an_obstacle_behind_another_is_found():
    def demand(seed, days):
        rng, total = np.random.default_rng(seed), 0
        for _ in range(days):
            total += rng.poisson(5)
        return total

    first, second = reasons(demand, 0, 1000)
    assert "`numpy.random.Generator.poisson`" in first and "default_rng" in second


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (X + 1j, "`complex128`"),
        (X.astype("M8[s]"), "`datetime64[s]`"),
        (X.astype(">f8"), "swapped byte order"),
        (np.zeros(17, np.uint8)[1:].view(float), "unaligned array of `float64`"),
    ],
)
def test_the_dtype_is_named(array, words):
    assert words in reasons(lambda x: x[0], array)[0]


def test_a_function_has_its_public_name():
    assert "`scipy.signal.lfilter`" in reasons(lambda x: signal.lfilter([1.0], [1.0], x), X)[0]
    assert "`scipy.special.j0`" in reasons(lambda x: special.j0(x), X)[0]
