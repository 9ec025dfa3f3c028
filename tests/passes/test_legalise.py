"""Structural ops stay whole for a target that takes them, and are expanded for any other."""

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.core.ops import arrays, control, routines, tensors
from recursive.core.specialise.target import Target
from recursive.exporting.examples import examples_of

X = np.random.default_rng(0).random((20, 30)).T
CASES = [
    (lambda x: np.concatenate([x * 2, x.astype("f4")], 1), tensors.CONCATENATE, arrays.STORE),
    (lambda x: np.cumsum(x > 0.5, 1), tensors.CUMSUM, control.LOOP),
    (lambda x: np.maximum.accumulate(x), tensors.ACCUMULATE, control.LOOP),
    (lambda x: np.sort(x, 0), tensors.SORTED, routines.SORT),
    (lambda x: np.argsort(x), tensors.SORTED, routines.ARGSORT),
]


def ops_for(function, *whole_ops):
    target = Target()
    target.whole_ops = frozenset(whole_ops)
    (example,) = examples_of(recursive.script(function), (X,), "a test")
    return {node.op for node in example.specialise(target).graph.body.walk()}


@pytest.mark.parametrize(("function", "whole", "part"), CASES)
def test_the_target_decides_what_stays_whole(function, whole, part):
    assert ops_for(function, whole) & {whole, part} == {whole}
    assert ops_for(function) & {whole, part} == {part}


def test_expansions_feed_each_other_inside_a_loop():
    def grow(x, steps):
        for _ in range(steps):
            x = np.sort(np.concatenate([np.cumsum(x, 0), np.concatenate([x[:1], x[-1:]])]), 0)
        return x

    assert_same_behaviour(grow, lambda: [(X, 2), (X[:, :9], 3), (X, 0)])
