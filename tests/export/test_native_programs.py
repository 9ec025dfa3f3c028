"""Idioms that need objects, lists or NumPy's routines in a plan, and none of them in C."""

from typing import NamedTuple

import numpy as np
import pytest
from c_programs import check, needs

import recursive

pytestmark = needs("gcc")
RNG = np.random.default_rng(0)


def normal(*shape, calls=3):
    return [(RNG.standard_normal(shape),) for _ in range(calls)]


class Node:
    def __init__(self, depth):
        self.feature, self.threshold = int(RNG.integers(4)), float(RNG.normal())
        self.left = self.right = None
        if depth:
            self.left, self.right = Node(depth - 1), Node(int(RNG.integers(depth)))


class Trees:
    def __init__(self):
        self.roots = [Node(2) for _ in range(70)]
        self.tables = [RNG.standard_normal(size) for size in range(4, 74)]

    def forward(self, x):
        total = 0.0
        for node, table in zip(self.roots, self.tables):  # noqa: B905
            while node.left is not None:
                node = node.left if x[node.feature] < node.threshold else node.right
            total += node.threshold * (table**2).sum()
        return total, self.tables[x.argmax()][:4] * x


def stacked_steps(xs):
    h, steps, path = np.zeros(4), [], []
    for x in xs:
        h = np.tanh(h + x)
        steps.append(h)
        path.append(h.argmax())
    path.reverse()
    steps[0] += 1
    return np.stack(steps[1:]), np.array(path)


def bounded(x, n: int):
    assert n <= 50
    grown = x[:2]
    for i in range(20):
        grown = np.concatenate([grown, x[: i % 3]])
    counts = [0] * max(n, 1)
    for i in range(n):
        counts[i // 2] += i
    return np.arange(n).sum() + np.ones(min(n * n, 99)).sum() + grown.sum() + sum(counts)


def diffused(field):
    u = field.copy()
    u[1:-1] += u[:-2] - u[2:]
    u[1:] = u[:0:-1] * 2
    field[:, 1:] += field[:, :-1]
    return u


def routines(x):
    ties = np.maximum(x[0], 0)
    square = x @ x.T + np.eye(len(x))
    return (
        np.sort(x, axis=0),
        ties[np.argsort(ties)],
        np.argsort(ties, kind="stable"),
        np.median(x),
        np.linalg.solve(square - 9, x),
        np.linalg.cholesky(square),
        np.linalg.slogdet(x).sign,
    )


class Pose(NamedTuple):
    position: np.ndarray
    angle: float


def structures(pose, gains, flag: bool, small, out, unused=None, scale=3):
    out[1:] = out[:-1] + gains["p"]
    turned = Pose(pose.position.T * gains["d"][0], pose.angle * scale)
    return {"pose": turned, "rest": [not flag, small + small, None, out[::-1]]}


def factorised(x, count):
    part = x[: min(max(count, 1), len(x))]
    square = part @ part.T
    sign, logarithm = np.linalg.slogdet(x)
    inverse = np.linalg.inv(square).sum()
    return np.linalg.solve(x, x[0]), np.linalg.cholesky(x @ x.T), sign, logarithm, inverse


def test_factorisations_of_large_and_varying_sizes(tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 20))
    singular = x * (np.arange(20) != 3)
    check(factorised, [(x, 5), (x.T, 17), (x * 1e-9, 1), (singular, 5)], tmp_path)


def test_large_matrix_that_is_nearly_singular_is_solved(tmp_path):
    def solved(a):
        return np.linalg.solve(a, a[:, 0])

    check(solved, [(1 + np.eye(16) * 2.0**-32,)], tmp_path)


def test_objects_picked_at_run_time(tmp_path):
    check(Trees(), normal(4), tmp_path)


def test_lists_that_a_loop_builds(tmp_path):
    check(stacked_steps, normal(40, 4), tmp_path)


def test_sizes_that_vary_within_a_bound(tmp_path):
    check(bounded, [(RNG.standard_normal(4), n) for n in (3, 50, 0, 51)], tmp_path)


def test_stores_that_overlap_their_operands(tmp_path):
    check(diffused, normal(150, 70, calls=1), tmp_path)


def test_sorts_and_factorisations(tmp_path):
    check(routines, normal(14, 14), tmp_path)


def test_structured_arguments_and_results(tmp_path):
    pose, gains = Pose(np.asfortranarray(RNG.random((2, 3))), 0.5), {"p": 2, "d": [np.float32(3)]}
    check(structures, [(pose, gains, True, np.int8(-7), np.arange(5), None)], tmp_path)


class Network:
    def __init__(self):
        self.weights = [recursive.Parameter(RNG.standard_normal((4, 4))) for _ in range(2)]
        self.h = np.zeros(4)

    def forward(self, x):
        for weight in self.weights:
            x = np.tanh(x @ weight.T + self.h)
        self.h = x * 0.5
        return x


@pytest.mark.parametrize("way", ["loaded", "frozen", "traced", "used"])
def test_modules_of_every_origin(way, tmp_path):
    model, calls = Network(), normal(4)
    scripted = recursive.script(model, optimize=way != "used")
    if way == "loaded":
        recursive.save(scripted, tmp_path / "model.rsm")
        scripted = recursive.load(tmp_path / "model.rsm")
    elif way == "frozen":
        scripted = recursive.freeze(scripted)
    elif way == "traced":
        scripted = recursive.trace(model, calls[0])
    elif way == "used":
        scripted(*calls[1]), model.forward(*calls[1])
    before = scripted.h.copy()
    check(model, calls, tmp_path, scripted)
    np.testing.assert_array_equal(scripted.h, before)
