import math

import numpy as np
import pytest
from kernel_harness import DTYPES, Kernel, random_view
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from recursive.core.backends.llvm.kernels import emit_map, emit_reduce
from recursive.core.ops.reductions import ALL, ANY, ARGMAX, ARGMIN, MAX, MIN, PROD, SUM

SIZES = [0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 40, 67, 130]


def random_shape(rng, smallest=0):
    while True:
        shape = tuple(max(int(n), smallest) for n in rng.choice(SIZES, rng.integers(0, 5)))
        if math.prod(shape) < 20_000:
            return shape


def first(values):
    return values[0]


def run_map(kernel, out, operands, body, order=None):
    shape = kernel.shape(out.shape)
    inputs = [
        kernel.array(x, shape) if isinstance(x, np.ndarray) else kernel.scalar(x) for x in operands
    ]
    order = range(out.ndim) if order is None else order
    emit_map(kernel.code, kernel.array(out, shape), inputs, body, order, body)
    kernel.run()


def check_reduce(kernel, reduction, x, axes, other=None):
    """Compare with NumPy on `x`, or on `x * other`, and return both answers."""
    source = x if other is None else x * other
    axis = tuple(axes)
    if reduction in (ARGMAX, ARGMIN):
        axis = axes[0] if len(axes) == 1 else None
    with np.errstate(all="ignore"):
        expected = np.asarray(reduction.reference(source, axis=axis, keepdims=True))
    out = np.full_like(expected, 99)

    def body(values):
        value = values[0] if other is None else values[0] * values[1]
        return value.cast(out.dtype) if reduction in (SUM, PROD, ANY, ALL) else value

    shape = kernel.shape(x.shape)
    operands = [kernel.array(array, shape) for array in (x, other) if array is not None]
    result = kernel.array(out, [1 if i in axes else size for i, size in enumerate(shape)])
    order = kernel.rng.permutation(x.ndim).tolist()
    emit_reduce(kernel.code, result, operands, body, order, body, reduction, axes, shape)
    kernel.run()
    return out, expected


@pytest.mark.parametrize("seed", range(60))
def test_map_matches_numpy_and_writes_nothing_else(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), DTYPES[seed % len(DTYPES)]
    out = random_view(rng, shape, dtype, broadcast=False)
    x = out if seed % 4 == 0 else random_view(rng, shape, dtype)
    y, scale = random_view(rng, shape, DTYPES[rng.integers(len(DTYPES))]), dtype.type(3)
    before, original = out.base.copy(), out.copy()
    expected = np.where(y != 0, x * scale, x)

    def body(values):
        return values[1].ne(0).select(values[0] * values[2], values[0])

    kernel = Kernel(rng, hidden=rng.choice([0, 0, 0.5, 1]))
    run_map(kernel, out, [x, y, scale], body, rng.permutation(len(shape)).tolist())
    assert_array_equal(out, expected, strict=True)
    out[...] = original
    assert_array_equal(out.base, before)


@pytest.mark.parametrize("hidden", [0, 1])
def test_fill_and_copies(hidden):
    image = np.arange(2 * 9 * 37, dtype=np.float32).reshape(2, 9, 37)
    windows = sliding_window_view(image, (3, 3), axis=(1, 2))
    for source in (np.float32(7), image.T, image[..., ::2], image[..., ::-1], windows):
        out = np.zeros(source.shape or (5, 11), np.float32)
        run_map(Kernel(hidden=hidden), out, [source], first)
        assert_array_equal(out, source)


def test_equal_kernels_share_one_function():
    kernel, x = Kernel(), np.arange(100.0)
    outs = [np.zeros(100), np.zeros((4, 25)), np.zeros(50)]
    for out in outs:
        source = kernel.array(x[: out.size].reshape(out.shape), out.shape)
        emit_map(kernel.code, kernel.array(out, out.shape), [source], first, range(out.ndim), "id")
    kernel.run()
    assert len(kernel.functions()) == 2
    for out in outs:
        assert_array_equal(out.ravel(), x[: out.size])


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("reduction", [SUM, PROD, MAX, MIN, ANY, ALL, ARGMAX, ARGMIN], ids=repr)
def test_reduction_matches_numpy(reduction, seed):
    rng = np.random.default_rng([seed, *reduction.name.encode()])
    shape = random_shape(rng, smallest=int(reduction.needs_elements))
    dtype = DTYPES[rng.integers(len(DTYPES))]
    x = random_view(rng, shape, dtype, broadcast=False)
    other = random_view(rng, shape, dtype) if rng.random() < 0.3 else None
    axes = [i for i in range(x.ndim) if rng.random() < 0.6]
    if reduction in (ARGMAX, ARGMIN):
        axes = axes[-1:] or list(range(x.ndim))
    if reduction == PROD and dtype.kind == "f":
        x[...], other = np.where(x < 0, -1, 1), None
    if dtype.kind == "f" and x.size and seed % 2:
        x.flat[rng.integers(x.size, size=3)] = rng.choice([np.nan, np.inf, -np.inf], 3)
        other = None
    kernel = Kernel(rng, hidden=rng.choice([0, 0, 0.5, 1]))
    assert_array_equal(*check_reduce(kernel, reduction, x, axes, other), strict=True)


@pytest.mark.parametrize("hidden", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3_000_001,), (500_000, 3)])
def test_long_sums_stay_accurate(shape, dtype, hidden):
    out, _ = check_reduce(Kernel(hidden=hidden), SUM, np.full(shape, 0.1, dtype), [0])
    exact = shape[0] * float(dtype(0.1))
    assert np.all(abs(out.astype(float) - exact) <= 3 * np.finfo(dtype).eps * exact)


def test_long_sums_keep_infinities_and_drop_the_sign_of_zero():
    x = np.full((5, 3000), -0.0, np.float32)
    x[1, 5], x[2, [5, 2900]], x[3, 77], x[4] = np.inf, (np.inf, -np.inf), np.nan, -3e38
    out, expected = check_reduce(Kernel(), SUM, x, [1])
    assert_array_equal(out, expected)
    assert not np.signbit(out[0, 0])


def test_float_product_does_not_overflow_by_reordering():
    assert_array_equal(*check_reduce(Kernel(), PROD, np.tile([2.0**600, 2.0**-600], 64), [0]))


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_argmax_takes_the_first_of_equals_in_c_order(axes):
    x = np.full((45, 37), -np.inf).T
    x[[30, 9, 9], [2, 40, 20]] = 1
    assert_array_equal(*check_reduce(Kernel(), ARGMAX, x, axes))


@pytest.mark.parametrize("hidden", [0, 0.5])
@pytest.mark.parametrize("reduction", [SUM, MIN, ALL], ids=repr)
def test_columns_of_a_large_matrix(reduction, hidden):
    rng = np.random.default_rng(1)
    x = rng.integers(-2, 400, (203, 141)).astype(float)
    assert_array_equal(*check_reduce(Kernel(rng, hidden), reduction, x, [0]), strict=True)


@pytest.mark.parametrize("hidden", [0, 1])
@pytest.mark.parametrize("shape", [(130, 128), (130, 131), (9, 3)])
def test_long_body(shape, hidden):
    def polynomial(values):
        total = values[0]
        for coefficient in range(8):
            total = total * values[0] + coefficient
        return total

    x = np.random.default_rng(0).standard_normal((shape[0], shape[1] + 1), np.float32)[:, 1:]
    out = np.zeros(shape, np.float32)
    run_map(Kernel(hidden=hidden), out, [x], polynomial)
    assert_array_equal(out, polynomial([x]), strict=True)
