import numpy as np
import pytest
from kernel_harness import DTYPES, Kernel, random_view, small_values
from numpy.testing import assert_allclose, assert_array_equal

from recursive.core.backends.llvm.kernels import emit_matmul

SIZES = [0, 1, 1, 1, 2, 3, 6, 7, 8, 13, 16, 33, 64, 150, 300]


def add_product(kernel, a, b):
    """The result, inside a buffer of nines, once the kernel has run."""
    *batch, m, k, n = kernel.shape((*a.shape, b.shape[-1]))
    shape = (*a.shape[:-1], b.shape[-1])
    out = np.full(np.prod(shape) + 64, 9, a.dtype)[32:-32].reshape(shape)
    left, right = kernel.array(a, (*batch, m, k)), kernel.array(b, (*batch, k, n))
    emit_matmul(kernel.code, kernel.array(out, (*batch, m, n)), left, right)
    return out


def check(kernel, a, b):
    out = add_product(kernel, a, b)
    kernel.run()
    assert_array_equal(out, a @ b, strict=True)
    assert_array_equal(out.base[np.r_[:32, -32:0]], a.dtype.type(9))


@pytest.mark.parametrize("seed", range(60))
def test_matches_numpy(seed):
    rng = np.random.default_rng(seed)
    dtype = DTYPES[seed % len(DTYPES)] if seed % 2 else DTYPES[-1 - seed // 2 % 2]
    m, k, n = rng.choice(SIZES, 3).tolist()
    batch = rng.choice([1, 2, 3], rng.integers(3)).tolist()
    a, b = random_view(rng, (*batch, m, k), dtype), random_view(rng, (*batch, k, n), dtype)
    check(Kernel(rng, hidden=rng.choice([0, 0, 0.5, 1])), a, b)


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("sizes", [(3, 3, 3), (6, 6, 6), (1, 70, 90), (90, 70, 1), (8, 600, 10)])
def test_small_shapes_in_either_order(sizes, orders):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    a, b = (small_values(rng, shape, np.dtype("f8")) for shape in [(m, k), (k, n)])
    check(Kernel(), np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1]))


@pytest.mark.parametrize("hidden", [0, 1])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
def test_large_product(orders, hidden):
    rng, kernel = np.random.default_rng(0), Kernel(hidden=hidden)
    a, b = (small_values(rng, shape, np.dtype("f4")) for shape in [(203, 521), (521, 275)])
    check(kernel, np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("sizes", [(16, 8192, 27), (2, 1025, 2), (7, 2063, 70), (64, 1024, 5)])
def test_few_long_rows_times_long_columns(sizes, dtype):
    rng, kernel, (m, k, n) = np.random.default_rng(0), Kernel(), sizes
    a, b = (small_values(rng, (rows, k), np.dtype(dtype)) for rows in (m, n))
    check(kernel, a, b.T)
    assert kernel.functions() == ["kernel.dots"]


def test_general_routine_is_emitted_once():
    rng, kernel = np.random.default_rng(0), Kernel()
    matrices = [small_values(rng, (n, 2 * n), np.dtype("f4"))[:, ::2] for n in (40, 90, 130)]
    outs = [add_product(kernel, x, x.T) for x in matrices]
    kernel.run()
    assert kernel.functions() == ["kernel.gemm"]
    for out, x in zip(outs, matrices, strict=True):
        assert_array_equal(out, x @ x.T)


def test_batch_times_one_matrix():
    rng = np.random.default_rng(0)
    a, b = (small_values(rng, shape, np.dtype("f4")) for shape in [(4, 5, 1, 20), (20, 24)])
    check(Kernel(), a, np.broadcast_to(b, (4, 5, 20, 24)))


def test_long_dot_product_stays_accurate():
    kernel, x = Kernel(), np.full((1, 3_000_001), 0.1, np.float32)
    out = add_product(kernel, x, np.ones_like(x).T)
    kernel.run()
    assert_allclose(out, x.sum(dtype=float), rtol=3e-6)
