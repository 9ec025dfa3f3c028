"""Affine forms of ints, the sizes that are made of them, and their ranges."""

import itertools
import math

import numpy as np
import pytest
from typed_graphs import Builder, dense

from recursive.annotations.types import BOOL, INT, Scalar
from recursive.core.analysis.affine import Affine, AffineForms, unknown
from recursive.core.analysis.ranges import Ranges, interval_of
from recursive.core.analysis.sizes import Size, Sizes, product
from recursive.core.ops import arrays, checks, control
from recursive.core.ops import elementwise as ew

VECTOR, MATRIX, INT8 = dense(None), dense(None, None), Scalar(np.int8)


def number(b, op, *operands):
    return b.add(op, *operands, type=INT)


def test_sums_and_multiples_cancel():
    b = Builder(VECTOR, INT)
    x, i = b.arguments
    twice = b.add(
        checks.CHECKED, 2, b.add(arrays.DIM, x, axis=0, type=INT), b.miss, operation="mul", type=INT
    )
    k = number(b, ew.SUBTRACT, twice, i)
    y = b.add(ew.EXP, b.add(arrays.EMPTY, k, type=VECTOR), type=VECTOR)
    whole = number(b, ew.ADD, number(b, ew.ADD, k, 3), i)
    forms = AffineForms(b.returns(y).body.walk())
    assert forms.shape(y) == [unknown(x, 0) * 2 - unknown(i)]
    assert {forms.of(whole), unknown(x, 0) * 2 + 3} == {Affine(3, {(x, 0): 2})}


def test_what_is_not_affine_or_wraps_round_is_an_unknown():
    b = Builder(INT, INT8)
    n, small = b.arguments
    opaque = [
        number(b, ew.MULTIPLY, n, n),
        number(b, ew.MAXIMUM, n, 0),
        number(b, ew.ADD, 2**62, 2**62),
        b.add(ew.ADD, small, small, type=INT8),
    ]
    forms = AffineForms(b.returns(n).body.walk())
    assert [*map(forms.of, opaque)] == [*map(unknown, opaque)]


def test_a_long_chain_needs_no_deep_recursion():
    b = Builder(INT)
    last = n = b.arguments[0]
    for _ in range(2000):
        last = number(b, ew.ADD, last, 1)
    assert AffineForms(b.returns(last).body.walk()).of(last) == unknown(n) + 2000


def test_sizes_see_through_products_quotients_and_slices():
    b = Builder(VECTOR, INT, INT, INT8)
    x, n, m, small = b.arguments
    rows = number(b, ew.ADD, number(b, ew.MULTIPLY, n, 2), 2)
    matrix = b.add(arrays.EMPTY, rows, m, type=MATRIX)
    count = number(b, ew.MULTIPLY, m, number(b, ew.ADD, 1, n))
    part = b.add(arrays.SLICE, x, 0, count, axis=0, step=1, type=VECTOR)
    quotient = number(b, ew.FLOOR_DIVIDE, count, m)
    wrapped = number(b, ew.CAST, b.add(ew.MULTIPLY, small, small, type=INT8))
    sizes = Sizes(b.returns(matrix))
    assert product(sizes.shape(matrix)).over(*sizes.shape(part)) == Size(2)
    assert sizes.of(quotient) * Size(2) == sizes.of(rows)
    assert sizes.of(wrapped).over(sizes.of(small)) is None


def test_guards_and_branches_narrow_a_range_only_where_they_hold():
    b = Builder(INT)
    (n,) = b.arguments
    guard = b.add(checks.GUARD, b.add(ew.LESS, n, 10, type=BOOL), b.miss)
    branch = b.add(control.IF, b.add(ew.GREATER_EQUAL, n, -3, type=BOOL))
    with b.inside(branch):
        square = number(b, ew.MULTIPLY, n, n)
        taken = b.add(control.END)
    with b.inside(branch):
        other = b.add(control.END)
    ranges = Ranges([b.returns(n)])
    assert ranges.interval(n, guard) == (-math.inf, math.inf)
    assert ranges.interval(n, taken) == (-3, 9) and ranges.interval(n, other) == (-math.inf, -4)
    assert ranges.interval(square, taken)[1] == 81


def test_a_counter_and_what_its_loop_carries_are_bounded():
    b = Builder(INT)
    stop = number(b, ew.MINIMUM, *b.arguments, 8)
    loop = b.add(control.FOR_RANGE, 2, stop, 0)
    with b.inside(loop) as body:
        i, total = body.add_param(INT), body.add_param(INT)
        repeat = b.add(control.CONTINUE, number(b, ew.ADD, total, 3), target=loop)
    with b.inside(loop):
        b.add(control.BREAK, total, target=loop)
    graph = b.returns(result := loop.add_result(INT))
    ranges = Ranges([graph])
    assert ranges.interval(i, repeat) == (2, 7) and ranges.trips(loop, repeat) == 6
    assert ranges.most(unknown(i) - ranges.forms.of(stop), repeat) == -1
    assert ranges.interval(result, graph.body.terminator) == (0, 18)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "subtract",
        "multiply",
        "floor_divide",
        "remainder",
        "bitwise_and",
        "maximum",
        "minimum",
        "less",
    ],
)
def test_an_interval_holds_all_that_numpy_gives(name):
    ufunc, intervals = (
        getattr(np, name),
        [*itertools.combinations_with_replacement((-7, -1, 0, 2, 5), 2)],
    )
    for a, b in itertools.product(intervals, repeat=2):
        with np.errstate(all="ignore"):
            found = ufunc.outer(np.arange(a[0], a[1] + 1), np.arange(b[0], b[1] + 1))
        for wider in (a, (a[0], math.inf), (-math.inf, a[1])):
            low, high = interval_of(ufunc, wider, b)
            assert low <= found.min() and found.max() <= high
