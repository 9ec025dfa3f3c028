"""`is`, `id` and `type` in traced code."""

import operator

import numpy as np
import pytest
from archives import loaded, saved
from traces import array, assert_same, check, quietly

import recursive
from recursive import TraceMismatch

X, Y = array(3), array(3, seed=1)


def renamed(a, b):
    first = a
    return a + 1 if first is not b else a - b


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: a + 1 if a is b else a - b,
        lambda a, b: a + 1 if any(it is a for it in [b]) else a - b,
        lambda a, b: a + 1 if np.asarray(a) is b else a - b,
        lambda a, b: a + 1 if operator.is_(a, b) else a - b,
        lambda a, b: a + 1 if id(a) == id(b) else a - b,
        lambda a, b: a * len({id(a), id(b)}),
        renamed,
    ],
)
def test_whether_two_arguments_are_one_array(fn):
    compiled = recursive.compile(fn, optimize=False)
    for example, other in [((X, Y), (X, X)), ((X, X), (X, Y))]:
        traced = quietly(fn, *example)
        assert_same([traced(*example), compiled(*example)], [fn(*example)] * 2)
        for each in (traced, loaded(saved(traced))):
            with pytest.raises(TraceMismatch):
                each(*other)


class Tied:
    def __init__(self):
        self.a, self.b = X, Y

    def forward(self, x):
        return x * (self.a is self.b) + (x is self.a)


def test_attributes_that_become_one_array():
    traced = quietly(Tied(), Y + 1)
    compiled = recursive.compile(type("Compiled", (Tied,), {}), optimize=False)()
    compiled(Y + 1)
    traced.b, compiled.b = traced.a, compiled.a
    with pytest.raises(TraceMismatch):
        traced(Y + 1)
    for x in (Y + 1, X):
        assert_same(compiled(x), compiled.forward(x))


def test_conversion_that_may_give_its_operand():
    def doubled(x):
        y = x.astype(float, copy=False)
        return y * 2 if y is x else y

    with pytest.raises(TraceMismatch):
        quietly(doubled, X)(np.arange(3))


def test_member_that_was_none():
    with pytest.raises(TraceMismatch):
        quietly(lambda x: x if x.base is None else x.copy(), X)(X[:])


def test_bool_that_came_from_data():
    with pytest.warns(recursive.TracerWarning):
        traced = recursive.trace(lambda a, b: a if np.array_equal(a, b) is True else -a, (X, Y))
    with pytest.raises(TraceMismatch):
        traced(X, X.copy())


MISSING = object()


def test_other_tests_of_identity_leave_the_arrays_free():
    def fn(a, b, act=np.tanh, extra=MISSING):
        is_plain = a is not None and act is np.tanh and extra is MISSING and type(a) is type(b)
        return a + b if is_plain else a

    check(fn, (X, Y), (X, X))
    check(fn, (X, X), (X, Y))


def test_type_is_that_of_the_value():
    def fn(x):
        assert type(type(x)) is type and isinstance(float, type)
        return x * 2 if type(x) is np.ndarray else x

    traced = check(fn, (X,), (Y,), optimize=True)
    assert recursive.explain(traced, X).fully_native and "type" not in globals()
    with pytest.raises(TraceMismatch):
        traced(1.0)


class Cell:
    def __init__(self):
        self.total = 0.0


class Cells:
    def __init__(self, count):
        self.cells = [Cell() for _ in range(count)]

    def forward(self, x):
        for cell in self.cells:
            cell.total = cell.total + x
        return self.cells[-1].total


@pytest.mark.parametrize("count", [10, 34])
def test_many_assigned_objects_must_stay_distinct(count):
    traced = check(Cells(count), (1.0,), (2.0,))
    traced.cells[-1] = traced.cells[3]
    with pytest.raises(TraceMismatch):
        traced(1.0)
