"""What a trace records of arrays, sizes, inputs and outputs."""

import collections
import copy
import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
from numpy import asarray
from scipy.linalg import solve
from traces import array, assert_same, check, quietly, sourceless

import recursive
from recursive import ArgumentError, TraceMismatch

X, OTHER = array(3, 4), array(5, 4, seed=1)
TABLE = array(4, 4, seed=2)


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True)
class Box:
    item: object


def stores(x):
    out = np.zeros(4)
    out[0] = x.sum()
    out[1:] += x[0, 1:]
    np.add(out, 1, out=out)
    np.add.at(out, [0, 0], x[0, :2])
    row = np.array([1.0, 2.0])
    np.copyto(row, x[1, :2])
    return out, row


def writes_through_views(x):
    column = x[:, 0]
    column *= 2
    x.T[1] = -1
    x[x > 1] = 0
    x.flat[2] = 7
    before = x.copy()
    x.sort(axis=0)
    np.exp(x, x)
    return before


def changes_a_plain_array(x):
    gain = np.exp([0.0, 1.0, 2.0, 3.0])  # no tracer meets this call
    first = x * gain
    gain[0] = 5
    return first + x * gain, gain


def uses_sizes(x):
    rows, columns = x.shape
    half, _ = divmod(columns, 2)
    parts = x.reshape(*x.shape[:-1], 2, half), x.reshape((1,) + x.shape)  # noqa: RUF005
    return parts, x[: rows // 2] / np.sqrt(rows), np.arange(rows) * x.size, math.prod(x.shape)


@functools.cache
def cached_ones(n):
    return np.ones(n)


CASES = {
    "operators": lambda x: (-x + 2) * x / (1 + abs(x)) ** 2 - (x > 0) @ TABLE,
    "scalars": lambda x: (np.float32(2) * x.sum(), x[0, 0] + 1, round(x.max(), 1), x.argmax() // 2),
    "asarray": lambda x: (
        np.asarray(x, dtype=np.float32) + asarray(x) + np.array([x[0, 0], 1, 2, 3])
    ),
    "lists": lambda x: ([1, 2] - x.sum(), [1, 2, 3, 4] * x, [x[0, 0]] * x.ndim),
    "indexed global": lambda x: TABLE[x.argmax(axis=1)],
    "methods": lambda x: x.T.astype(x.dtype).clip(0, None).sum(axis=0, keepdims=True).real,
    "ufunc methods": lambda x: (np.add.reduce(x), np.multiply.outer(x[0], x[1]), np.modf(x)),
    "several results": lambda x: (np.split(x, 2, axis=1), np.linalg.eigh(x.T @ x).eigenvalues),
    "builders": lambda x: (np.r_[x[0], 1], np.c_[x, x], x[np.s_[1:]], np.full(2, x.min())),
    "scipy": lambda x: scipy.special.softmax(x, axis=1) @ solve(TABLE, x[0]),
    "callback": lambda x: np.apply_along_axis(np.sort, 1, x),
    "masks": lambda x: (x[x > 0], np.where(x > 0, x, -np.inf), np.nan_to_num(x, nan=np.nan)),
    "copies": lambda x: copy.deepcopy({"x": x}),
    "types": lambda x: x * np.finfo(x.dtype).eps if isinstance(x, np.ndarray) else None,
    "cache": lambda x: x + cached_ones(x.shape[1]),
    "outputs": lambda x: {"a": [x, None, "s"], "b": Pair(x + 1, 3), "c": Box(-x), "d": x.shape},
    "mappings": lambda x: collections.OrderedDict(a=x * 2),
    **{fn.__name__: fn for fn in (stores, writes_through_views, changes_a_plain_array, uses_sizes)},
}


@pytest.mark.parametrize("name", CASES)
def test_trace_serves_other_data_and_shapes(name):
    check(CASES[name], (X,), (OTHER,), (OTHER[:2] * 3,))


def test_native():
    traced = check(
        lambda x: (uses_sizes(x)[:3], CASES["asarray"](x)), (X,), (OTHER,), optimize=True
    )
    assert recursive.explain(traced, X).fully_native


def test_cache_never_holds_a_tracer():
    cached_ones.cache_clear()
    quietly(CASES["cache"], X)
    assert type(cached_ones(4)) is np.ndarray and np is __import__("numpy")


def test_constant_result_is_fresh_on_each_call():
    traced = quietly(changes_a_plain_array, X)
    traced(X)[1][:] = 0
    assert traced(X)[1][0] == 5


def test_nested_inputs_and_numbers():
    def mix(parts, table, box, scale):
        table["a"] = table["a"] * scale
        return [parts[0] + parts[1][0] * table["a"], parts[1].second + box.item]

    def inputs(x, scale):
        return [x, Pair(x * 2, x * 3)], {"a": x[0]}, Box(x[1]), scale

    traced = quietly(mix, *inputs(X, 2.0))
    given, plain = inputs(OTHER, 3.0), inputs(OTHER, 3.0)
    assert_same((traced(*given), given), (mix(*plain), plain))
    with pytest.raises(TraceMismatch, match=r"`len\(parts\)` at 2, but it is now 3"):
        traced([X, X, X], *given[1:])
    with pytest.raises(TraceMismatch, match=r"`list\(table\)`"):
        traced(given[0], {"b": X}, *given[2:])


def test_one_array_given_twice_is_two_inputs():
    assert_same(quietly(lambda a, b: a - b, X, X)(X, 2 * X), -X)


def test_settings_and_absent_values_are_guarded():
    def run(x, mode, mask):
        return x * (mode == "on") + (0 if mask is None else 1)

    traced = quietly(run, X, "on", X)
    with pytest.raises(TraceMismatch, match="`mode` at on, but it is now off"):
        traced(X, "off", X)
    with pytest.raises(TraceMismatch, match="`mask` as not None"):
        traced(X, "on", None)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x / len(x),
        lambda x: np.zeros(x.shape[0]) + x.sum(),
        lambda x: np.ones(x.shape) + x,
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: sum(row for row in x),
        lambda x: x / math.sqrt(x.shape[0]),
        lambda x: x if x.shape[0] < 4 else -x,
        lambda x: np.stack([x] * x.shape[0]),
        lambda x: x / len(np.concatenate([x, x])),
    ],
)
def test_forced_size_is_guarded(fn):
    traced = check(fn, (X,), (X * 2,))
    line = fn.__code__.co_firstlineno
    with pytest.raises(TraceMismatch, match=rf"test_values\.py:{line}: the trace fixed"):
        traced(OTHER)


def test_decorator_defaults_and_code_without_source():
    @recursive.trace(X, 2.0, optimize=False)
    def scale(x, by=3.0):
        return x * by

    assert_same((scale(OTHER), scale(x=OTHER, by=4.0)), (OTHER * 3, OTHER * 4))
    assert scale.code == "def scale(x, by):\n    return x * by\n"
    hinge = sourceless(
        "def hinge(x):\n class Local: one = 1\n return np.fmax(Local.one - x, 0)", "hinge"
    )
    check(hinge, (X,), (OTHER,))
    assert_same(recursive.trace(np.tanh, X, optimize=False)(OTHER), np.tanh(OTHER))
    assert recursive.trace(scale, X) is scale


def test_long_chain():
    check(lambda x: functools.reduce(lambda total, _: total + 1, range(520), x), (X,))


def test_error_in_a_trace_is_at_the_users_line():
    def pick(x):
        x = x * 2
        return x[2]

    with pytest.raises(IndexError) as caught:
        quietly(pick, X)(X[:2])
    assert caught.traceback[-1].lineno == pick.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((stores,), "expected example inputs"),
        ((stores, X, X), "in one tuple"),
        ((stores, (X, X)), "do not fit `stores`"),
        ((Box, (X,)), "a function or an instance"),
    ],
)
def test_bad_arguments(args, message):
    with pytest.raises(ArgumentError, match=message):
        recursive.trace(*args)


def test_disabled(monkeypatch):
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    assert recursive.trace(stores, X) is recursive.compile(stores) is stores
