"""Native draws against NumPy's: the numbers, their types, and the state that they leave."""

import copy
import threading

import numpy as np
import pytest
from differential import assert_same_behaviour
from expression_tables import arguments, assert_same, function_of, lines, outcome

import recursive
from recursive.core.library.c_routines import stream_layout

pytestmark = pytest.mark.skipif(
    not stream_layout(np.random.Generator), reason="this build of NumPy makes the draws itself"
)

COMMON = """
    j.random()
    j.random((2, n))
    j.standard_normal(3)
    j.normal()
    j.normal(v, abs(m))
    j.normal(1, 0.5, ())
    j.uniform(-2, v[0] + 9, size=n)
    j.uniform(v, 99, (2, n))
    j.exponential(2, 3)
    j.permutation(n)
    j.permutation(v)
    j.permutation(m)
    j.shuffle(v[::-1])
    j.shuffle(t)
    j.choice(n)
    j.choice(1, 2)
    j.choice(v)
    j.choice([1, 5], (2, 9))
    j.choice(n, p=abs(v) / abs(v).sum())
    j.choice(v[:3], 9, p=[0.5, 0, 0.5])
"""
MODERN = """
    j.random(3, np.float32)
    j.standard_normal(dtype=np.float32)
    j.integers(n)
    j.integers(-3, n, (2, 5), endpoint=True)
    j.integers(2**40, size=3)
"""
LEGACY = """
    j.rand()
    j.randn(n, 1)
    j.random_sample(2)
    j.randint(n)
    j.randint(-(2**40), n, 9)
    j.choice(v, 2, replace=False)
"""
REFUSED = """
    j.normal(0, -v[0] * 0 * np.sign(v[0]))
    j.normal(m, 1, n)
    j.uniform(0, v[0] * np.inf)
    j.uniform(n, 0)
    j.random(-n)
    j.choice(n - n)
    j.choice(n, p=abs(v))
    j.choice(2, p=[1.5, -0.5])
    j.choice(n, n + 1, False)
    j.shuffle(np.broadcast_to(v, n))
    j.shuffle(m[:, :0])
    j.permutation(-n)
"""


def compare(expressions, generator, sizes, **options):
    function = function_of(expressions)
    scripted = recursive.script(function, **options)
    ours, theirs = copy.deepcopy(generator), generator
    for n in sizes:
        given, twins = ([*arguments("float64", "C", n)[:5], j, n] for j in (ours, theirs))
        found, expected = outcome(scripted, given), outcome(function, twins)
        assert_same(found, expected, (), (), str(expressions))
        assert_same(given[:5], twins[:5], (), (), "the arguments afterwards")
        assert list(ours.standard_normal(3)) == list(theirs.standard_normal(3))
        assert ours.bytes(4) == theirs.bytes(4)


@pytest.mark.parametrize(
    ("generator", "table"),
    [(np.random.default_rng(0), MODERN), (np.random.RandomState(0), LEGACY)],
    ids=["Generator", "RandomState"],
)
def test_draws_match_as_sizes_change(generator, table):
    compare(lines(COMMON) + lines(table), generator, (4, 7, 30), require_native=True)


@pytest.mark.parametrize("source", [np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_any_bit_generator_serves(source):
    for cls in np.random.Generator, np.random.RandomState:
        compare(lines(COMMON)[:4], cls(source(1)), [4], require_native=True)


@pytest.mark.parametrize(("seed", "expression"), list(enumerate(lines(REFUSED))))
def test_bad_arguments_raise_or_pass_as_in_numpy(seed, expression):
    make = np.random.default_rng if seed % 2 else np.random.RandomState
    compare(["j.normal()", expression], make(seed), [4])


def test_the_global_stream_is_shared_with_python():
    def noise(n):
        return np.random.randn(n), np.random.randint(9)

    def run(function):
        np.random.seed(3)
        return [(function(3), np.random.randn()) for _ in range(3)]

    assert_same(run(recursive.script(noise, require_native=True)), run(noise), (), (), "global")


class Walker:
    def __init__(self):
        self.rng, self.visits = np.random.default_rng(5), np.zeros(9, int)

    def forward(self, steps):
        place = 4
        for _ in range(steps):
            self.rng.random()
            place += 1 if self.rng.random() < 0.7 else -1
            self.visits[place] += 1
        return sum(self.rng.normal() * k for k in (1.0, 2.0))


def test_a_side_exit_repeats_no_draw():
    summary = assert_same_behaviour(Walker, lambda: [(3,), (99,), (2,)])
    assert summary.raised == [None, IndexError, None]


def test_a_draw_waits_for_the_thread_that_holds_the_lock():
    @recursive.script
    def draw(generator):
        return generator.random()

    generator, drawn = np.random.default_rng(0), []
    draw(np.random.default_rng(1))
    thread = threading.Thread(target=lambda: drawn.append(draw(generator)))
    with generator.bit_generator.lock:
        thread.start()
        thread.join(0.05)
        assert not drawn
    thread.join()
    assert drawn == [np.random.default_rng(0).random()]
