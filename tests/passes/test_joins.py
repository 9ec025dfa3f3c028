"""Kernels read through joins and gathers. Sizes change between calls, so both plans are tried."""

import numpy as np
import pytest
from differential import assert_same_behaviour, everything_is_large

import recursive
from recursive.core.analysis.verifier import verify
from recursive.core.ops import arrays, kernels


def scales_join(u):
    return np.tanh(np.concatenate([u * 2, u[:3], np.abs(u)])) * u[0]


def rolls(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


def stencil(p):
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]


def pads(u):
    return stencil(np.pad(u, 1, constant_values=0.5)) * u


def pads_edges(u):
    return stencil(np.pad(u, 1, mode="edge"))


def pads_by_wrapping(u):
    return np.pad(u, ((2, 0), (1, 3)), mode="wrap") ** 2


def averages_stack(u):
    return np.stack([u, u * u, np.exp(u)]).mean(axis=0)


def measures_points(u):
    return (np.stack([u, u + 1, -u], axis=-1) ** 2).max(axis=-1)


def totals_join(u):
    return np.concatenate([u, u[:2] * 3]).sum()


def counts_in_join(u):
    return (np.vstack([u, -u[1:], u]) > 0).sum(axis=0)


FUSED = [
    *(scales_join, rolls, pads, pads_edges, pads_by_wrapping),
    *(averages_stack, measures_points, totals_join, counts_in_join),
]


def diffuses(u):
    for _ in range(3):
        u += 0.1 * rolls(u)


def shifts_in_place(u):
    u[:] = np.roll(u, 2, 0) * u
    u[:] = np.concatenate([u[1:], u[:1]])


def changes_source_first(u):
    joined = np.concatenate([u, u + 1])
    u[0] = 7
    return joined * 2


def reads_twice(u):
    joined = np.hstack([u, -u])
    return joined - joined.max(axis=1, keepdims=True), (joined > 0).any(), joined.argmin()


def keeps_join(u):
    joined = np.vstack([u, u])
    return joined, joined + 1


def overwrites_join(u):
    joined = np.pad(u, 1)
    joined[1:3, 2:] = -1
    joined[2:4] = u[0, 0]
    return joined[1:] - joined[:-1]


def leaves_a_gap(u):
    room = np.empty_like(u)
    room[:1], room[2:] = u[:1], u[2:]
    return np.where(np.arange(len(u))[:, None] == 1, 5.0, room)


def rolls_by_data(u):
    return np.roll(u, int(u[0, 0] * 40), 0) * u + np.roll(u, 1, 1)


def broadcasts_join(u):
    return np.concatenate([u[0, :2], u[1, 2:]]) * u, np.pad(u, 1).sum(axis=1), np.pad(u, 1).max()


def normals(*shapes):
    return lambda: [(np.random.default_rng(0).standard_normal(shape),) for shape in shapes]


@pytest.mark.parametrize(
    "function",
    [
        *FUSED,
        *(diffuses, shifts_in_place, changes_source_first, reads_twice, keeps_join),
        *(overwrites_join, leaves_a_gap, rolls_by_data, broadcasts_join),
    ],
)
def test_joins_match_numpy(function):
    with everything_is_large():
        summary = assert_same_behaviour(function, normals((9, 7), (4, 7)), rtol=1e-12)
    assert summary.fully_native


@pytest.mark.parametrize("function", FUSED)
def test_a_large_join_is_never_made(function):
    graph = recursive.script(function).graph_for(np.ones((96, 100)))
    verify(graph)
    made = [node for node in graph.body.walk() if node.op in (arrays.EMPTY, kernels.MAP)]
    assert sum(node.result.type.rank > 1 for node in made) <= 1


def test_a_join_of_unknown_lengths_is_never_made():
    def squares(a, b):
        return np.concatenate([a, b]) ** 2

    compiled = recursive.script(squares)
    for sizes in [(2, 3), (4, 5), (0, 6)]:
        a, b = map(np.arange, sizes)
        np.testing.assert_array_equal(compiled(a, b), squares(a, b))
    assert all(node.op is not kernels.MAP for node in compiled.graph_for(a, b).body.walk())


def looks_up(table, index):
    return np.exp(table[0][index]) * 2


def embeds(table, index):
    return (table[index] * table[0]).sum(axis=-1)


def picks_columns(table, index):
    return table[:, index] + 1, table[index, index[::-1]], table[index[:, None], index] - 1


def gathers_new_array(table, index):
    squares = table * table
    return squares[index] + squares[:, index].max()


@pytest.mark.parametrize("function", [looks_up, embeds, picks_columns, gathers_new_array])
def test_gathers_match_numpy(function):
    def calls():
        table = np.random.default_rng(0).standard_normal((6, 7))
        indices = [[0, -6, 5, 2], [1, 7, 0, 0], [1, -8, 0, 0], [3] * 9, []]
        return [(table, np.array(index, np.int8)) for index in indices]

    with everything_is_large():
        summary = assert_same_behaviour(function, calls, rtol=1e-12)
    assert summary.fully_native
    assert summary.raised[1:3] == [IndexError] * 2


@pytest.mark.parametrize("function", [looks_up, embeds])
def test_a_large_gather_shares_tiles_with_its_reader(function):
    graph = recursive.script(function).graph_for(np.ones((50, 64)), np.zeros(100_000, int))
    verify(graph)
    (gather,) = [node for node in graph.body.walk() if node.op is arrays.GATHER]
    tiles = gather.parent.owner
    assert tiles.op is kernels.TILES
    assert gather.result not in tiles.blocks[0].terminator.inputs
