"""Every ONNX rule in the op tables, in ONNX Runtime, against NumPy."""

import functools
import math

import numpy as np
import pytest
from expression_tables import arguments, function_of, lines
from onnx_runs import check, session_of
from scalar_kernels import DTYPES, has_loop, operands

from recursive.core.backends.onnx import protos
from recursive.core.backends.onnx.builder import ModelBuilder, TensorType
from recursive.core.ir import Source, Span
from recursive.core.ops import elementwise, reductions

WITHOUT_RULES = {np.gcd, np.lcm, np.nextafter, np.spacing, math.nextafter, math.remainder}
REDUCTIONS = [x for x in vars(reductions).values() if isinstance(x, reductions.Reduction)]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def run(rules):
    """Each value is a rule and its operands. They all go into one model."""
    graph, feed, inputs = ModelBuilder(Span(Source("rules", []), 1, 0, 1, 0)), {}, {}
    for array in (array for _, arrays in rules.values() for array in arrays):
        if id(array) not in inputs:
            feed[name := f"x{len(feed)}"] = array
            inputs[id(array)] = graph.input(name, TensorType(array.dtype, array.shape))
    outputs = {
        f"y{k}": rule(graph, *(inputs[id(array)] for array in arrays))
        for k, (rule, arrays) in enumerate(rules.values())
    }
    model = protos.ProtoWriter(graph, [*inputs.values()], outputs).model("rules", protos.inline, {})
    return dict(zip(rules, session_of(model).run(None, feed), strict=True))


def assert_agrees(found, expected, label, cancels=False):
    found = found.astype(expected.dtype)  # as the translator does
    if expected.dtype.kind == "f":
        info = np.finfo(expected.dtype)
        floor = 4 * info.eps if cancels else info.tiny
        ulps = 1000 if label == "tan" else 8  # whose sine and cosine have only absolute accuracy
        np.testing.assert_allclose(
            found, expected, ulps * info.eps, floor, err_msg=label, strict=True
        )
    else:
        np.testing.assert_array_equal(found, expected, label, strict=True)


def inputs_for(ufunc, dtype):
    arrays = operands(dtype, ufunc.nin)
    if ufunc is np.power and dtype.kind == "i":
        return [x[arrays[1] >= 0] for x in arrays]
    if ufunc in (np.signbit, np.copysign):  # ONNX cannot see the sign of a NaN
        return [x[arrays[-1] == arrays[-1]] for x in arrays]
    return arrays


def test_all_but_a_few_ops_have_a_rule():
    table = elementwise.UFUNCS | elementwise.LIBM
    assert {function for function, op in table.items() if not op.onnx} == WITHOUT_RULES


@every_dtype
def test_ufuncs(dtype):
    rules = {
        ufunc: (op.onnx, inputs_for(ufunc, dtype))
        for ufunc, op in elementwise.UFUNCS.items()
        if op.onnx and has_loop(ufunc, dtype)
    }
    a, b = operands(dtype, 2)
    rules[np.where] = elementwise.WHERE.onnx, [a > b[::-1], a, b]
    rules[np.clip] = elementwise.CLIP.onnx, [a, b, a[::-1].copy()]
    for function, found in run(rules).items():
        cancels = function in (np.logaddexp, np.logaddexp2, np.sin, np.cos)
        assert_agrees(found, function(*rules[function][1]), function.__name__, cancels)


@every_dtype
def test_casts(dtype):
    (x,) = operands(dtype, 1)
    x = x[(x > -1) & (x < 128)] if dtype.kind == "f" else x  # C leaves the others undefined
    for to, found in run({to: (lambda _, x, to=to: x.cast(to), [x]) for to in DTYPES}).items():
        np.testing.assert_array_equal(found, x.astype(to), strict=True)


def test_functions_of_math():
    def defined(function, *numbers):
        try:
            return function(*numbers)
        except (ValueError, OverflowError):
            return math.nan

    rules, expected = {}, {}
    for function, op in elementwise.LIBM.items():
        if op.onnx:
            arrays = inputs_for(getattr(np, function.__name__, np.exp), np.dtype(float))
            values = np.array([defined(function, *row) for row in zip(*arrays, strict=True)])
            rules[function] = op.onnx, [x[values == values] for x in arrays]
            expected[function] = values[values == values]
    for function, found in run(rules).items():
        cancels = function in (math.erfc, math.sin, math.cos)
        assert_agrees(found, expected[function], function.__name__, cancels)


@every_dtype
def test_reductions(dtype):
    (x,) = operands(dtype, 1)
    cube = np.random.default_rng(0).choice(x[:40], (3, 4, 5))
    tame = np.where(abs(cube) > 4, dtype.type(2), cube) if dtype.kind == "f" else cube
    rules, expected = {}, {}
    for reduction in REDUCTIONS:
        folds = reduction in (reductions.SUM, reductions.PROD)
        array = (
            cube != 0 if reduction in (reductions.ANY, reductions.ALL) else tame if folds else cube
        )
        options = {"dtype": dtype} if folds else {}
        for source in [array, *[array[:, :0]] * (not reduction.needs_elements)]:
            for axis, keepdims in [(1, False), (2, True), (None, False)]:
                key = reduction, source.shape, axis
                axes = (0, 1, 2) if axis is None else (axis,)
                rules[key] = (
                    functools.partial(reduction.onnx, axes=axes, keepdims=keepdims),
                    [source],
                )
                expected[key] = reduction.reference(source, axis, keepdims=keepdims, **options)
    for key, found in run(rules).items():
        assert_agrees(found, np.asarray(expected[key]), str(key), cancels=True)


ARRAY_OPS = """
    t[1, ::-1, 1:-1:2].T.flatten()
    windows(t, (2, 3), axis=(1, 2)) + np.broadcast_to(v[:3], (2, 3))
    np.diagonal(s) * m[2, -1]
    m.T @ m[:, 0], t @ s, v @ v, (m > 0) @ (s > 0)
    assigned(t, (slice(None), -1, slice(None, None, -2)), 7)
    assigned(t.T, (1, slice(1, None)), m[:2, 0]) + np.eye(3, 2, dtype=int)
    t[:, j, i], m[..., i], t[t > 0], np.nonzero(m)
    assigned(m, (slice(None), i), np.arange(5)), assigned(t, (0, j, i), 2)
    changed(np.add.at, v, i, v[i]), changed(np.subtract.at, m, (j, i), m[0, 0])
    np.concatenate([t, t[..., :0], t * 2], axis=-1), np.stack(rows(m), -1), np.hstack(prefixes(v))
    np.cumsum(t, 1), np.arange(n, 0, -2), np.pad(m, 1)
    np.sort(np.where(t > 3, np.nan, t), 1), np.argsort(m // 2, stable=True)
    np.linalg.solve(s[::-1], m.T), np.linalg.det(s[::-1]), np.linalg.cholesky(s)
"""


@pytest.mark.parametrize(
    ("dtype", "sizes"), [("float32", [4]), ("int16", [4, 6])], ids=["fixed", "free"]
)
def test_array_ops(dtype, sizes):
    free = {"v": 0, "m": 1, "t": 2, "s": [0, 1]} if len(sizes) > 1 else None
    calls = [arguments(dtype, "C", n) for n in sizes]
    check(function_of(lines(ARRAY_OPS)), *calls, dynamic_axes=free)
