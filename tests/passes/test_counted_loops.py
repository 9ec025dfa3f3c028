"""`for_range`: where it comes from, and that every consumer gives what Python does."""

import numpy as np
import pytest
from differential import assert_same_behaviour
from onnx_runs import check

import recursive
from recursive.core.ops import control


def over_a_range(x, n):
    total = 0.0
    for i in range(n, 0, -2):
        total = total * 0.5 + x[i]
    return total


def over_a_zip(x, n):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, x[n:])):  # noqa: B905
        total += a * b * i
    return total


def with_a_counter(x, n):
    i, total = 1, 0.0
    while i < n:
        total = total * 0.5 + x[i]
        i += 1
    return total * i


def with_a_numpy_counter(x, n):
    i, total = np.int64(2), 0.0
    while i < n:
        total += x[i] ** 2
        i += 1
    return total * i


def with_two_ways_out(x, n):
    i, total = 0, 0.0
    while i < n:
        if total > 1.6:
            break
        total, i = total + x[i], i + 1
    else:
        return total * x[i] - i
    return total * i


def in_twos(x, n):
    i, total = 0, 0.0
    while i < n:
        total, i = total + x[i], i + 2
    return total


def towards_a_moving_bound(x, n):
    i, total = 0, 0.0
    while i < n:
        total, i, n = total + x[i], i + 1, n - 1
    return total


COUNTED = [over_a_range, over_a_zip, with_a_counter, with_a_numpy_counter, with_two_ways_out]
OTHERS = [in_twos, towards_a_moving_bound]
X = np.sin(np.arange(1.0, 13.0))
SIZES = [np.int64(n) for n in (5, 0, -3, 1, 2, 3, 11)]
every_loop = pytest.mark.parametrize("function", COUNTED + OTHERS)


@every_loop
def test_only_a_loop_that_counts_to_a_fixed_bound_is_a_for_range(function):
    graph = recursive.script(function).graph_for(X, SIZES[0])
    loops = [node.op for node in graph.body.walk() if node.op in control.LOOPS]
    assert loops == [control.FOR_RANGE if function in COUNTED else control.LOOP]


@every_loop
def test_native_code_agrees_with_python(function):
    sizes = [*SIZES, np.int64(40), *map(int, SIZES)]  # 40 is past the end
    assert assert_same_behaviour(function, lambda: [(X, n) for n in sizes]).fully_native


@every_loop
def test_gradients_agree_with_finite_differences(function):
    slope, steps = recursive.grad(function), 1e-6 * np.eye(len(X))
    for n in SIZES:
        expected = [(function(X + step, n) - function(X - step, n)) / 2e-6 for step in steps]
        np.testing.assert_allclose(slope(X, n), expected, atol=1e-7)


@every_loop
def test_onnx_is_told_the_number_of_trips(function):
    model = check(function, *((X, n) for n in SIZES)).model
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    assert bool(loop.input[0]) == (function in COUNTED)


def test_a_list_is_counted_only_if_the_loop_leaves_its_length_alone():
    def reads(items):
        total = 0.0
        for item in items:
            total += item
        return total

    def grows(items):
        for item in items:
            if item > 1:
                items.append(item / 2)
        return items

    for function, op in ((reads, control.FOR_RANGE), (grows, control.LOOP)):
        graph = recursive.script(function).graph_for([float(n) for n in range(200)])
        assert [node.op for node in graph.body.walk() if node.op in control.LOOPS] == [op]
        assert_same_behaviour(function, lambda: [([float(n) for n in range(200)],)])
