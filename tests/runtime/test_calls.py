"""The way in from Python, and the attributes that native code remembers the places of."""

import gc
import sys
import time
import traceback
import weakref

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive import script


class Base:
    def forward(self, a, /, b: int = 2, *, c=3):
        return 100 * a + 10 * b + c


class Derived(Base):
    def forward(self, a, /, b: int = 2, *, c=3):
        return super().forward(a, b, c=c), a


@pytest.mark.parametrize("cls", [Base, Derived])
def test_usual_calls_are_bound_without_python(cls):
    fast, seen = script(cls()), []
    calls = [((1,), {}), ((1, 5), {}), ((1,), {"c": 7, "b": 4}), ((1, 6), {"c": 8})]
    expected = [cls().forward(*args, **kwargs) for args, kwargs in calls]
    for _ in range(2):
        assert [fast(*args, **kwargs) for args, kwargs in calls] == expected
    for method in (fast, fast.forward):
        for (args, kwargs), result in zip(calls, expected, strict=True):
            sys.setprofile(lambda frame, event, _: event == "call" and seen.append(frame))
            found = method(*args, **kwargs)
            sys.setprofile(None)
            assert (found, seen) == (result, [])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing the argument `a`"),
        ((), {"a": 1}, "no keyword argument `a`"),
        ((1, 2, 3), {}, "too many"),
        ((1,), {"d": 1}, "no keyword argument `d`"),
        ((1,), {"b": 1.5}, "argument b"),
        ((1, 2), {"b": 1}, "multiple values"),
    ],
)
def test_bad_calls_are_refused_after_good_ones(args, kwargs, message):
    fast = script(Base())
    fast(1), fast(1, b=2)
    with pytest.raises(TypeError, match=message):
        fast(*args, **kwargs)


def invert(x):
    return 1 // x


def test_a_traceback_has_only_the_users_frames():
    fast = script(invert)
    fast(1), fast(2)
    with pytest.raises(ZeroDivisionError) as caught:
        fast(0)
    assert [frame.name for frame in traceback.extract_tb(caught.tb)[1:]] == ["invert"]


class Point:
    def __init__(self, *names):
        for value, name in enumerate(names):
            setattr(self, name, float(value))
        vars(self)  # which gives it a real dict


def step(point):
    point.y = point.x * 2 + point.y
    return point.y


def test_attributes_are_found_wherever_they_have_moved():
    def calls():
        points = [Point(*names) for names in ("xy", "xy", "yx", "zxy", "xy", "xy", "xy", "xy")]
        del points[4].x
        points[5].__dict__ = {"y": 4.0, "x": 5.0}
        vars(points[6])[1] = 1.0
        return [(point,) for point in (*points, points[0]) for _ in range(3)]

    assert assert_same_behaviour(step, calls).fully_native


def test_a_descriptor_that_arrives_later_is_not_bypassed(monkeypatch):
    fast, point = script(step), Point("x", "y")
    fast(point), fast(point)
    monkeypatch.setattr(Point, "x", property(lambda self: 50.0), raising=False)
    assert fast(point) == 101


def tie(point):
    point.x = [point]


def test_a_cycle_made_by_a_store_is_collected():
    fast = script(tie, require_native=True)
    fast(Point("x")), fast(point := Point("x"))
    watched = weakref.ref(point)
    del point
    gc.collect()
    assert watched() is None


def elapsed(n):
    start, first, total = time.perf_counter(), time.monotonic_ns(), np.zeros(3)
    for _ in range(n):
        total += 1
    return time.perf_counter() - start, time.monotonic_ns() - first, start


def test_clocks_are_read_each_time():
    fast = script(elapsed)
    assert recursive.explain(fast, 10_000).fully_native
    before, (seconds, nanoseconds, start) = time.perf_counter(), fast(10_000)
    assert before <= start < start + seconds <= time.perf_counter()
    assert type(nanoseconds) is int and nanoseconds > 0


def kinds(first, second: Point = None):
    return type(first[0]), second


def test_a_class_that_has_passed_lets_no_other_through():
    fast, point, module = script(kinds), Point(), script(Base())
    for _ in range(3):
        assert fast((1.0,), point) == (float, point)
        assert fast((module,), point)[0] is Base
        with pytest.raises(recursive.ArgumentError, match="second"):
            fast((1.0,), Base())


def test_a_sentinel_does_not_excuse_a_missing_argument():
    fast = script(lambda x: x is None)
    assert not any(fast(object()) for _ in range(3))
    with pytest.raises(recursive.ArgumentError, match="missing"):
        fast()
