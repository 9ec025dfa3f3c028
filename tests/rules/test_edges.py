"""Corners in which NumPy's answer follows from how it computes, and not from arithmetic."""

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.core.ops import scalar_rules

OUT_OF_RANGE = [np.nan, np.inf, -np.inf, -1.5, 300, -7e4, 3e9, -3e9, 5e9, 1e19, -1e19, 3e19]


def to_integers(x):
    return x.astype(np.int8), x.astype(np.uint16), x.astype(np.int64), x.astype(np.uint64)


def to_uint32(x):
    stored = np.empty(len(x), np.uint32)
    stored[:] = x
    return stored, x.astype(np.uint32), x[::2].astype(np.uint32), x[0].astype(np.uint32)


@pytest.mark.parametrize("function", [to_integers, to_uint32])
def test_floats_that_an_integer_cannot_hold(function):
    def calls():
        return [(np.arange(36.0),), (np.repeat(OUT_OF_RANGE, 3),)]

    assert assert_same_behaviour(function, calls).fully_native


def test_a_cast_is_left_to_a_numpy_that_does_it_otherwise(monkeypatch):
    monkeypatch.setattr(scalar_rules, "casts_like_numpy", lambda source, target: False)
    fast = recursive.script(lambda x: x.astype(np.int8))
    assert "guard(%" in str(fast.graph_for(np.ones(3))).partition("map_reduce")[2]
    assert fast(np.array([-128.5, 127.5, 0])).tolist() == [-128, 127, 0]


def products(factor, matrix):
    return np.dot(factor, matrix), np.inner(matrix.T, factor), np.tensordot(factor, matrix, 1)


def test_dot_with_one_element():
    def calls():
        row = np.array([[np.inf, -1.0, 0.0]])
        known = [(np.array([value]), row) for value in (-2.0, 0.0)]
        varied = [(np.ones(k), np.ones((k, 3))) for k in (2, 3)]
        return [*known, *varied, (np.zeros(1), row), (np.array([-1.0]), np.zeros((1, 1)))]

    assert assert_same_behaviour(products, calls).fully_native


def powers(x, exponents):
    return x**exponents


@pytest.mark.parametrize("edge", [-np.inf, -0.0])
def test_an_array_that_broadcasts_a_half(edge):
    def calls():
        column, half = np.array([[0.5], [2.0]]), np.broadcast_to(0.5, 9000)
        bases = np.full((2, 9000), 4.0), np.full((2, 9000), edge)
        return [(base, exponents) for exponents in (column, half) for base in bases]

    assert assert_same_behaviour(powers, calls).fully_native


def sum_of_rows(x):
    return x.sum(0)


def any_of_rows(x):
    return x.T.any(2)


def joined(x):
    return np.concatenate([x, np.ones((2, 3, 4), order="F")])


def stacked(x):
    row = np.ones((1, 3, 4))
    return np.concatenate([x, row, row])


@pytest.mark.parametrize("function", [sum_of_rows, any_of_rows, joined, stacked])
def test_the_order_of_what_is_computed_from_an_empty_array(function):
    def calls():
        empty = np.ones((2, 3, 4), order="F")[:0], np.ones((4, 3, 0)).T
        full = np.ones((2, 3, 4)), np.ones((5, 3, 4))
        return [(x,) for x in (*empty, *full, *empty)]

    assert_same_behaviour(function, calls)


def flat_copies(x):
    return x.flatten(), x[0].flatten(), x.T.ravel(), x.ravel(), x[1:], x


def test_copies_own_their_memory_and_views_have_the_base_of_numpy():
    fast, whole = recursive.script(flat_copies, require_native=True), np.arange(12.0)
    for x in (whole.reshape(3, 4), np.ones((3, 4))):
        for found, expected in zip(fast(x), flat_copies(x), strict=True):
            assert found.base is expected.base and (found is x) == (expected is x)
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_flat_axis_may_be_sliced_to_nothing(order):
    def curl(field):
        out = np.zeros(field.shape)
        out[:, :, :-1] += field[:, :, 1:] - field[:, :, :-1]
        return out, field[:, :, 1:], field[:, :, :0] * 2

    fields = [np.arange(24.0).reshape(3, 4, 1, 2).copy(order)]
    assert assert_same_behaviour(curl, lambda: [(it.copy("K"),) for it in fields]).fully_native


def totals(x):
    return x.sum(), np.mean(x), np.nansum(x), np.prod(x), np.max(x)


@pytest.mark.parametrize("make", [np.array, np.float64, np.float32])
def test_a_sum_of_one_number_starts_from_zero(make):
    summary = assert_same_behaviour(totals, lambda: [(make(x),) for x in (-0.0, 1.5, np.nan)])
    assert summary.fully_native
