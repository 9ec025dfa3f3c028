"""The oracle for gradients."""

import numpy as np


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
