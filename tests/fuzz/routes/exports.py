"""What the two exports have in common."""

import numpy as np
from numpy.testing import assert_array_equal


def assert_same_values(found, expected, label):
    """A number may come in a wider type, if it has several in Python. An array may not."""
    is_array = isinstance(expected, np.ndarray) and expected.ndim > 0
    assert np.shape(found) == np.shape(expected), f"{label}: {found!r} for {expected!r}"
    assert_array_equal(found, expected, label, strict=is_array)
