"""Structural ops, unions and early jumps go, for a target that cannot take them."""

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive
from recursive.annotations.types import Union
from recursive.core.analysis.verifier import run_passes
from recursive.core.ops import arrays, control, routines, tensors
from recursive.core.passes.dead_code import remove_dead_code
from recursive.core.passes.legalise.jumps import drop_deopt_states, remove_jumps
from recursive.core.passes.legalise.unions import split_unions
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


def searches(x):
    best = None
    for row in x:
        for value in row:
            if value > 0.99:
                return value
            if value < 0.01:
                break
            best = value if best is None else max(best, value)
    return best


def test_no_union_or_early_jump_is_left():
    (example,) = examples_of(recursive.script(searches), (X,), "a test")
    graph = example.specialise().graph
    run_passes(graph, drop_deopt_states, split_unions, remove_jumps, remove_dead_code)
    nodes = list(graph.body.walk())
    assert {node.op for node in nodes if node.blocks} == {control.IF, control.SCAN}
    assert {block.terminator.op for block in graph.all_blocks()[1:]} == {control.END}
    assert not any(isinstance(value.type, Union) for node in nodes for value in node.results)
