"""Effort follows the code that is reached, and not the length of its data."""

import random
import sys

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.core.backends.cpython import frame
from recursive.core.backends.llvm import optimiser
from recursive.core.specialise import specialiser

X = np.random.default_rng(0).random(10)
COEFFICIENTS = tuple(k / 7 for k in range(60))


@pytest.fixture
def define(tmp_path):
    def function_from(*lines):
        (path := tmp_path / "generated.py").write_text(text := "\n".join([*lines, ""]))
        exec(compile(text, str(path), "exec"), scope := {"__name__": "generated", "np": np})
        return scope["f"]

    return function_from


def nodes_for(function, *arguments):
    fast = recursive.script(function, require_native=True)
    np.testing.assert_equal(fast(*arguments), function(*arguments))
    return len(str(fast.graph_for(*arguments)).splitlines())


def tree(pick, depth, indent, leaf):
    if not depth:
        return [f"{indent}{leaf} {pick.random()}"]
    left, right = (tree(pick, depth - 1, indent + " ", leaf) for _ in range(2))
    test = f"{indent}if x[{pick.randrange(10)}] <= {pick.random()}:"
    return [test, *left, f"{indent}else:", *right]


def test_the_budget_grows_with_the_code(define, monkeypatch):
    monkeypatch.setattr(specialiser, "MAX_NODES", 50)
    forest = [line for k in range(3) for line in tree(random.Random(k), 4, " ", "s +=")]
    assert nodes_for(define("def f(x):", " s = 0.0", *forest, " return s"), X) > 50


def test_a_long_sum(define):
    terms = " - ".join(f"x[{k % 9}] * {k} + {k} // 3" for k in range(300))
    assert nodes_for(define(f"def f(x): return {terms}"), X)


@pytest.mark.parametrize("spilled", [0, 1000])
def test_a_function_too_long_to_optimise_keeps_its_loops_and_exits(define, monkeypatch, spilled):
    monkeypatch.setattr(frame, "_MOST_SPILLED_AT_EXITS", spilled)
    monkeypatch.setattr(optimiser, "LONGEST_OPTIMISED", 150)
    names = [f"t{k}" for k in range(12)]
    kinds = "x[{0}]", "float(x[{0}])", "int(x[{0}] * 9)", "x[{0}] > 0.5", "np.float32(x[{0}])"
    kinds += "bool(x[{0}] > 0.5)", "x[{0}:]", "(None if x[{0}] > 0.5 else 1)", "label"
    f = define(
        "def f(x, n, label):",
        *(f" {name} = {kinds[k % len(kinds)].format(k % 10)}" for k, name in enumerate(names)),
        " power = 1",
        " for i in range(n):",
        "  power *= 3",
        *tree(random.Random(0), 3, " ", "leaf ="),
        f" return power, leaf, {', '.join(names)}",
    )
    calls = [(5, "a"), (6, "b"), (70, "c")]
    assert assert_same_behaviour(f, lambda: [(X.copy(), *it) for it in calls]).fully_native


def test_straight_code_that_is_too_large_is_cut_into_a_few_parts(define, monkeypatch):
    monkeypatch.setattr(specialiser, "MAX_NODES", 60)
    monkeypatch.setattr(specialiser, "_NODES_PER_NODE", 0)
    f = define("def f(x):", *(f" x = x * 0.5 + {k}" for k in range(40)), " return x")
    assert len(recursive.explain(recursive.script(f), X).to_dict()["obstacles"]) <= 3
    assert_same_behaviour(f, lambda: [(X.copy(),)] * 3)


def test_constants_are_looked_up_in_a_table():
    def polynomial(x):
        total = 0.0
        for c in COEFFICIENTS:
            total = total * x + c
        return total, [3, 1, 4, 1, 5, 9, 2, 6][int(x * 8)], COEFFICIENTS[-int(x * 50)]

    assert nodes_for(polynomial, 0.3) < 80
    assert_same_behaviour(polynomial, lambda: [(0.9,), (0.0,), (1.5,)])


def test_constants_whose_values_are_needed_are_unrolled():
    axes = (0, 1) * 10

    def centre(x):
        for axis in axes:
            x = x - x.max(axis, keepdims=True)
        return x

    assert nodes_for(centre, X.reshape(2, 5))


def test_constants_are_not_unrolled_in_vain():
    def polynomial(x):
        total = x[0]
        for c in COEFFICIENTS:
            total = total * x[1] + c
            if total > 1e9:
                print(c)
        return total

    fast = recursive.script(polynomial)
    assert fast(X) == polynomial(X)
    assert len(str(fast.graph_for(X)).splitlines()) < 150


def test_a_nest_over_long_tuples_is_not_unrolled():
    def closest(these, those):
        best = 1e9
        for a in these:
            for b in those:
                best = min(best, abs(a - b))
        return best

    assert nodes_for(closest, tuple((X * 2).tolist() * 4), tuple(X.tolist() * 4)) < 1500


@pytest.mark.parametrize(("lengths", "most"), [(range(1, 30), 7), ([20] * 12, 1)])
def test_tuples_of_data_do_not_use_up_the_plans(lengths, most):
    def weigh(x, counts):
        return sum(count * x[1] for count in counts), counts

    fast, pick = recursive.script(weigh, require_native=True), random.Random(0)
    for length in lengths:
        counts = tuple(pick.randrange(2) if length == 20 else 1 for _ in range(length))
        assert fast(X, counts) == weigh(X, counts)
    assert fast.misses <= most


def test_a_table_of_lists_is_not_unrolled():
    def paths(n, m):
        d = [[1] * m for _ in range(n)]
        for i in range(1, n):
            for j in range(1, m):
                d[i][j] = (d[i - 1][j] + d[i][j - 1]) % 1000
        return d[-1][-1]

    assert nodes_for(paths, 50, 50) < 1000


def test_a_short_count_is_no_loop():
    def horner(x, order):
        coefficients, y, k = [1, -6, 16, 2**62, 9], 0, 0
        while order >= 0:
            order -= 1
            k += 1
            if k == 2:
                continue
            y = y * x + coefficients[k]
        else:
            y += 1
        return y, k

    assert "loop" not in str(recursive.script(horner).graph_for(0.5, 3))
    for call in (0.5, 3), (7, 3), (0.5, 5):  # the last two leave by a side exit
        assert_same_behaviour(horner, lambda call=call: [call])


def test_the_version_of_python_is_a_constant():
    def scale(x):
        return x * sys.version_info.major if (3, 2) <= sys.version_info < (4,) else print(x)

    assert nodes_for(scale, X)
