"""Large kernels run in tiles and bands. Sizes change between calls, so both plans are tried."""

import numpy as np
import pytest
from differential import assert_same_behaviour, everything_is_large
from numpy.lib.stride_tricks import sliding_window_view

import recursive
from recursive.core.analysis.verifier import verify
from recursive.core.ops import kernels
from recursive.core.passes.memory import plan_memory


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attention(x):
    batch, length, _ = x.shape
    q, k = (x * 0.5).reshape(batch, length, 2, 2, 3).transpose(2, 0, 3, 1, 4)
    mixed = softmax(q @ k.swapaxes(-1, -2)) @ k
    return mixed.transpose(0, 2, 1, 3).reshape(batch, length, 6) + 1


def convolution(x):
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1))), 3, axis=2)
    y = np.einsum("ncwi,oci->now", windows, np.ones((4, x.shape[1], 3)), optimize=True)
    return np.maximum(y[..., ::2], y[..., 1::2])


def mixes_rows(x):
    y = np.exp(x)
    return y - y.mean(axis=0), y[::-1] + y, y.T * 2


def keeps_views(x):
    y = np.tanh(x.transpose(1, 0, 2))
    z = y[:, :, :3].sum(axis=0)
    return y, y[1], y.T, z


def nearest(x):
    distances = ((x[0, :, None] - x[:, 0]) ** 2).sum(axis=-1)
    return distances.argmin(axis=1), distances.min(axis=1), distances.max(axis=0)


def nearest_of_few(x):
    y = np.exp(x[:2])
    return y.argmax(axis=-1), np.sin(y.max(axis=-1))


def joins(x):
    return np.concatenate([np.exp(x), x * 2], axis=-1).sum(axis=1)


def totals(x):
    flat = x.reshape(-1, 3)
    return np.exp(x).sum(), flat.max(axis=0), (flat > 3).any(), x.argmax(axis=-1), x.max(axis=-1)


def recurs(x):
    weight, h = x[0] * 0.1, x[:, 0]
    for _ in range(8):
        h = np.tanh(h @ weight.T) @ weight
    return h


def updates_argument(x):
    x *= softmax(x)
    x[0] = x[1] + 1


def normals(*shapes):
    return lambda: [(np.random.default_rng(0).standard_normal(shape),) for shape in shapes]


@pytest.mark.parametrize(
    "function",
    [
        attention,
        convolution,
        mixes_rows,
        keeps_views,
        nearest,
        nearest_of_few,
        joins,
        totals,
        recurs,
        updates_argument,
    ],
)
def test_tiles_match_numpy(function):
    calls = normals((16, 9, 12), (19, 9, 12), (3, 5, 12))
    with everything_is_large():
        assert assert_same_behaviour(function, calls, rtol=1e-12).fully_native


@pytest.mark.parametrize("function", [softmax, attention, convolution])
def test_a_whole_layer_is_one_run_of_tiles(function):
    graph = recursive.script(function).graph_for(np.ones((32, 64, 12)).repeat(4, axis=0))
    verify(graph)
    (tiles,) = [node for node in graph.body.nodes if node.op is kernels.TILES]
    assert len(tiles.results) == 1
    assert not any(node.op is kernels.MAP_REDUCE for node in graph.body.nodes)


def test_tiles_may_give_a_result_whose_size_only_its_type_knows():
    def scaled(x, weights):
        y = np.exp(x[x > 0] * weights)
        return y[0] + y[-1]

    with everything_is_large():
        assert_same_behaviour(scaled, lambda: [(np.arange(5.0), np.ones(4))], rtol=1e-12)


def test_small_kernels_are_left_whole():
    graph = recursive.script(softmax).graph_for(np.ones((8, 64)))
    assert all(node.op is not kernels.TILES for node in graph.body.walk())


def diffuse(u):
    u[1:-1, 1:-1] += u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]


def shift_far(u):
    u[5:] = u[:-5] * 2
    u[:-3] -= u[3:]


def shift_flat(u):
    flat = u.reshape(-1)
    flat[1:] += flat[:-1]


def mirror(u):
    u[:] = u[::-1] + u[0]
    u[::-1][1:] += u[::-1][:-1]


def copy_row(u):
    u[0, 1:] = u[2, :-1]


def transpose_corner(u):
    u[:6, :6] += u[:6, :6].T
    u[::2][:3] = u[1:4] + 1


@pytest.mark.parametrize("function", [diffuse, shift_far, shift_flat, mirror, transpose_corner])
def test_a_store_reads_all_its_operands_first(function):
    def calls():
        return [*normals((41, 7), (6, 9), (100, 6))(), (np.arange(140.0).reshape(7, 20).T,)]

    with everything_is_large():
        assert assert_same_behaviour(function, calls).fully_native


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_long_rows_are_stored_whole_at_any_alignment(dtype):
    def calls():
        flat = np.arange(4 * 1101 + 9).astype(dtype)
        return [(flat[start : start + 4 * 1101].reshape(4, -1),) for start in range(9)]

    with everything_is_large():
        assert_same_behaviour(diffuse, calls)
        assert_same_behaviour(copy_row, calls)


def test_a_stencil_makes_no_array():
    assert "allocates" not in str(recursive.explain(recursive.script(diffuse), np.ones((200, 200))))


def centred_twice(x, row):
    y = np.exp(x)
    z = np.sin(y - y.mean(axis=0))
    w = np.cos(z - z.mean(axis=0)) if row > 0 else z
    return (w - w.mean(axis=0))[row] + y[0] + z[1]


def test_large_temporaries_share_a_kept_block_and_survive_a_side_exit():
    def calls():
        return [(*normals((300, 40))()[0], np.int64(row)) for row in (2, 0, 300)]

    assert assert_same_behaviour(centred_twice, calls, rtol=1e-12).raised[-1] is IndexError
    plan = plan_memory(recursive.script(centred_twice).graph_for(*calls()[0]))
    assert plan.arena.offsets


def times_rows(x, matrix):
    return x[x[:, 0] > 0] @ matrix


def test_a_streamed_matrix_takes_any_number_of_rows():
    def calls():
        (matrix,), signs = normals((5, 300))()[0], np.arange(9)[:, None] + np.zeros(5)
        return [(count - signs, matrix) for count in (1, 0, 9, 1)]

    with everything_is_large():
        assert assert_same_behaviour(times_rows, calls, rtol=1e-11).fully_native


def with_vectors(matrix):
    down, across = matrix[:, 0], matrix[1]
    left = down @ matrix, down[None, None] @ matrix[:, 1:], across @ matrix.T[:, ::-1]
    return left, matrix @ across, matrix.T @ down[:, None], matrix[::2] @ across[::-1]


@pytest.mark.parametrize("shape", [(2, 3), (17, 40), (100, 7)])
def test_a_streamed_matrix_times_a_vector_matches_numpy(shape):
    with everything_is_large():
        assert assert_same_behaviour(with_vectors, normals(shape), rtol=1e-11).fully_native
