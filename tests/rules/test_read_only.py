"""NumPy refuses most writes to a read-only array before it looks at how much there is to write."""

import numpy as np
import pytest
from differential import assert_same_behaviour


def through_mask(x, none):
    x[x > 5] = 1.0


def through_indices(x, none):
    x[none] = 1.0


def rows(x, none):
    x[none] = x[:0]


def along_an_axis(x, none):
    np.put_along_axis(x, none.reshape(0, 1), 1.0, 0)


def at(x, none):
    np.add.at(x, none, 1.0)


def slices(x, none):
    x[:0] += 1.0


def sorts(x, none):
    x[:0].sort()


def fills(x, none):
    x[:0].fill(1.0)


def diagonal(x, none):
    np.fill_diagonal(x[:0], 1.0)


def copies(x, none):
    np.copyto(x[:0], 1.0)


def accumulates(x, none):
    np.cumsum(x[:0], 0, out=x[:0])


@pytest.mark.parametrize(
    "write",
    [
        *(through_mask, through_indices, rows, along_an_axis, at),
        *(slices, sorts, fills, diagonal, copies, accumulates),
    ],
)
@pytest.mark.parametrize("shape", [(), (3, 2)])
def test_a_write_of_nothing_raises_where_numpy_does(write, shape):
    frozen = np.broadcast_to(np.ones(shape), (3, 2))
    assert_same_behaviour(write, lambda: [(frozen, np.zeros(0, int))])
