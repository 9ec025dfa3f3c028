"""The oracle for gradients."""

import numpy as np
from numpy.testing import assert_allclose


def numeric_gradient(function, args, position=0, step=1e-6):
    """Central differences of a scalar function. Each call gets arguments of its own."""
    point = np.array(args[position], dtype=float)
    gradient = np.empty(point.shape)

    def at(index, offset):
        moved = point.copy()
        moved[index] += offset
        own = [np.copy(it) if isinstance(it, np.ndarray) else it for it in args]
        own[position] = moved if isinstance(args[position], np.ndarray) else float(moved)
        return function(*own)

    for index in np.ndindex(point.shape):
        gradient[index] = (at(index, step) - at(index, -step)) / (2 * step)
    return gradient


def check_gradients(value_and_gradients, function, args):
    """`value_and_gradients` is for all the arguments, which are arrays and may be written to."""
    ours, theirs = ([np.copy(it) for it in args] for _ in range(2))
    value, gradients = value_and_gradients(*ours)
    expected = function(*theirs)
    assert type(value) is type(expected)
    assert_allclose(value, expected, rtol=1e-9, atol=1e-12)
    for position, gradient in enumerate(gradients):
        assert_allclose(ours[position], theirs[position], rtol=1e-9, atol=1e-12)
        numeric = numeric_gradient(function, args, position)
        assert_allclose(gradient, numeric, atol=1e-5 * (1 + abs(numeric).max()), strict=True)
