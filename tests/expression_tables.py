"""Compiles tables of expressions over a few arrays, and compares the results with NumPy's."""

import linecache
import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recursive.annotations.layout import Layout

REORDERED = (
    "linalg",
    "cov",
    "special",
    "einsum",
    "dot",
    "inner",
    "trace",
    "convolve",
    "correlate",
    "average",
)
"""Words in the expressions whose sums may round differently."""


def rows(array):
    found = []
    for k in range(len(array)):
        found.append(array[k] + 1)
    return found


def prefixes(vector):
    found = []
    for k in range(len(vector)):
        found.append(vector[:k] * 2)
    return found


def assigned(array, key, value):
    array = np.array(array)
    array[key] = value
    return array


def store(array, key, value):
    array[key] = value


def overlapped(vector):
    vector = vector.copy()
    vector[[1, 2, 3]] = vector[:3]
    return vector


def changed(function, array, *rest):
    array = np.array(array)
    function(array, *rest)
    return array


def arguments(dtype, layout, n):
    """A vector, a matrix, a tensor, a positive definite matrix, two index arrays and a size."""
    rng = np.random.default_rng(n)

    def laid_out(array):
        array = array.astype(dtype)
        if layout == "strided":
            return np.repeat(array[::-1], 2, axis=-1)[::-1, ...][..., ::2]
        return np.asarray(array, order=layout)

    def distinct(*shape):
        count = np.prod(shape)
        values = (rng.permutation(count) - count // 2).reshape(shape)
        return laid_out(values if np.dtype(dtype).kind != "f" else values / 4 + 0.1)

    root = rng.integers(-2, 3, (n, n))
    square = laid_out(root @ root.T + 2 * np.eye(n))
    indices = np.array([1, -1, 0, 1, -n]), np.array([[1], [-2], [0]])
    return distinct(n), distinct(3, n), distinct(2, 3, n), square, *indices, n


def function_of(expressions):
    source = f"def function(v, m, t, s, i, j, n):\n    return ({', '.join(expressions)},)\n"
    name = f"<table {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {**globals(), "windows": sliding_window_view}
    exec(compile(source, name, "exec"), namespace)
    return namespace["function"]


def outcome(function, given):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error")
        try:
            return function(*given)
        except Exception as error:
            return error


def traits(array, given):
    layout = Layout.of(array.shape, array.strides, array.itemsize)
    aliases = [np.shares_memory(array, argument) for argument in given]
    return array.dtype, array.shape, layout, array.flags.writeable, aliases


def assert_same(found, expected, ours, theirs, label):
    assert type(found) is type(expected), f"{label}: {found!r}, not {expected!r}"
    if isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, ours, theirs, label)
    elif not isinstance(expected, Exception | None):
        if isinstance(expected, np.ndarray):
            assert traits(found, ours) == traits(expected, theirs), label
        dtype = np.asarray(expected).dtype
        if dtype.kind == "f" and any(word in label for word in REORDERED):
            slack = 200 * np.finfo(dtype).eps
            np.testing.assert_allclose(found, expected, slack, slack, err_msg=label)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=label)
            signs = [np.signbit(x) & np.equal(x, 0) for x in (found, expected)]
            np.testing.assert_array_equal(*signs, err_msg=label)


def compare(scripted, function, expressions, *description):
    ours, theirs = arguments(*description), arguments(*description)
    found, expected = outcome(scripted, ours), outcome(function, theirs)
    assert type(found) is type(expected), f"{found!r}, not {expected!r}"
    if not isinstance(expected, Exception):
        for label, *pair in zip(expressions, found, expected, strict=True):
            assert_same(*pair, ours, theirs, label)
    assert_same(ours, theirs, (), (), "the arguments afterwards")
    return expected


def lines(table):
    return [line.strip() for line in table.strip().splitlines()]
