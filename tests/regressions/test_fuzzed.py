"""Faults that the fuzzer found, each cut down to what showed it."""

import numpy as np

from differential import assert_same_behaviour


def test_dot_with_a_number_is_not_a_plain_product():
    def scale(factor, a):
        return np.dot(factor, a)

    assert_same_behaviour(scale, lambda: [(k, np.array([0.0, np.inf, 2.0])) for k in (-1.0, 0.0)])
