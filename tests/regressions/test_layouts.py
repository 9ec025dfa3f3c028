"""Where a view, a copy or a memory order follows from strides that a type does not hold."""

import numpy as np
import pytest
from differential import assert_same_behaviour
from numpy.lib.stride_tricks import as_strided

import recursive

PACKERS = [
    np.ravel,
    np.ascontiguousarray,
    lambda x: np.asarray(x, order="C"),
    lambda x: np.asarray(x.T, order="F"),
    lambda x: x.astype(x.dtype, order="C", copy=False),
    lambda x: x.reshape(-1),
]


def strided_then_packed():
    wide = [np.arange(8.0)[::2], np.arange(24.0).reshape(3, 8)[:, :4]]
    return [(x,) for strided in wide for x in (strided, strided.copy(), strided)]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_plan_for_strided_arrays_copies_no_contiguous_one(pack):
    def write(x):
        pack(x)[...] = 7

    def is_itself(x):
        return pack(x) is x

    for function in (write, is_itself, lambda x: pack(x)):
        assert_same_behaviour(function, strided_then_packed)


@pytest.mark.parametrize("pack", PACKERS)
def test_slices_that_turn_out_to_have_no_gaps(pack):
    def write(x):
        pack(x[::-1][::-1])[...] += 1
        pack(x[:, 0:3])[...] += 2

    assert_same_behaviour(write, lambda: [(np.zeros((2, 3)),)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tile(np.diag(x), 2),
        lambda x: np.pad(x[..., np.arange(len(x)) % 2], 1),
        lambda x: (x[:, :, None] * np.ones((3, 3)).T).sum(axis=0),
    ],
)
@pytest.mark.parametrize("counts", [[0], [2, 3, 0]])
def test_results_made_from_empty_arrays(function, counts):
    assert_same_behaviour(function, lambda: [(np.ones((n, 3), order="F"),) for n in counts])


def with_unit_axes(x):
    fresh = np.zeros((3, 1, 2), order="F"), x.T[:, None] + 1, (x + 1)[1:2]
    reshaped = x.reshape(-1, 1), x.reshape(1, -1), np.expand_dims(x, 1)
    return x[:1], x[:, :1], x[::-2][:1].T, x[None], x[None][:, 1], *reshaped, *fresh


def test_an_axis_of_size_one_has_the_stride_that_numpy_gives_it():
    x, fast = np.arange(12.0).reshape(3, 4), recursive.script(with_unit_axes, require_native=True)
    assert [it.strides for it in fast(x)] == [it.strides for it in with_unit_axes(x)]


def test_windows_from_the_strides_of_a_column():
    def column(x):
        return x.reshape(-1, 1)[:4]

    x = np.arange(6.0)
    found, expected = recursive.script(column, require_native=True)(x), column(x)
    assert (as_strided(found, (4, 3), found.strides) == as_strided(expected, (4, 3), (8, 8))).all()


def test_a_contraction_owns_its_memory_and_is_copied_only_for_that():
    def contractions(x):
        return np.einsum("ij,kj->ki", x, x), np.inner(x, x), np.einsum("ij,kl->ijkl", x, x)

    def passed_on(x):
        return np.einsum("ij,kj->ik", x, x) @ x

    def inside(x):
        first = np.einsum("ij,kj->ik", x, x)
        first += 1
        return first @ np.einsum("ij,kj->ik", x, x)

    x = np.arange(12.0).reshape(3, 4)
    assert all(it.flags.owndata for it in recursive.script(contractions, require_native=True)(x))
    assert_same_behaviour(inside, lambda: [(x,)])
    assert " = map(" not in str(recursive.script(passed_on).graph_for(x))
