import warnings

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive

scipy = pytest.importorskip("scipy")
pytest.importorskip("scipy.linalg")
pytest.importorskip("scipy.sparse")
pytest.importorskip("scipy.special")


def factors(a):
    upper, lower = scipy.linalg.cholesky(a), scipy.linalg.cholesky(a, lower=True)
    curves = scipy.special.expit(a * 300 - 700), scipy.special.erf(a)
    return upper, lower, scipy.linalg.inv(a), scipy.sparse.issparse(a), curves


def test_small_matrices_are_native_and_keep_scipys_layouts_and_errors():
    a = np.array([[4.0, 1, 0], [2, 3, 1], [0.5, 0, 2]])

    def calls():
        return [(a,), (a.T,), (a @ a.T,), (np.diag(a[0] + 1),), (np.triu(a),), (-a,), (a * np.nan,)]

    summary = assert_same_behaviour(factors, calls, rtol=1e-13)
    assert summary.fully_native
    assert summary.raised[-2:] == [np.linalg.LinAlgError, ValueError]


def test_scipy_still_warns_of_an_ill_conditioned_matrix():
    def inverse(a):
        return scipy.linalg.inv(a)

    def given_by(function):
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            function(np.array([[1, 1e-20], [1, 3e-20]]))
        return [warning.category for warning in given]

    assert given_by(recursive.script(inverse)) == given_by(inverse)


def test_a_replacement_of_the_users_is_not_taken_for_scipys(monkeypatch):
    def inv(a):
        return a + 1

    def inverse(a):
        return scipy.linalg.inv(a)

    monkeypatch.setattr(scipy.linalg, "inv", inv)
    assert_same_behaviour(inverse, lambda: [(np.eye(2),)])
