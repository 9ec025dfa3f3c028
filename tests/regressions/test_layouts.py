"""Where a view, a copy or a memory order follows from strides that a type does not hold."""

import numpy as np
import pytest
from differential import assert_same_behaviour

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
