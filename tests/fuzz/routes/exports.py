"""What the two exports have in common."""

import numpy as np
from fuzz.verdict import Verdict
from numpy.testing import assert_array_equal


def failed_alone(number, failure, is_excused):
    """An export has no NumPy to fall back on, so one of its checks may fail where Python goes on.

    Loose programs meet the documented cases, such as a mask of one element that has to broadcast.
    """
    assert is_excused, f"call {number} fails, where Python gives a result: {failure}"
    return Verdict(calls=number, refusal="a check that fails at run time")


def assert_same_values(found, expected, label):
    """A number may come in a wider type, if it has several in Python. An array may not."""
    is_array = isinstance(expected, np.ndarray) and expected.ndim > 0
    assert np.shape(found) == np.shape(expected), f"{label}: {found!r} for {expected!r}"
    assert_array_equal(found, expected, label, strict=is_array)
