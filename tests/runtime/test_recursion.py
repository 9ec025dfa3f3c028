"""Recursion is native, and a side exit at any depth gives what Python gives."""

import collections
import dataclasses
import math
import signal
import subprocess
import sys
import textwrap
import traceback

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive

TABLE = np.arange(40.0)


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def extended_gcd(a, b):
    if b == 0:
        return a, 1, 0
    divisor, x, y = extended_gcd(b, a % b)
    return divisor, y, x - (a // b) * y


def halving(n, total=0):
    return total if n == 0 else halving(n - 1, total / 2 + TABLE[n])


def first_negative(x, i=0):
    if i == len(x):
        return None
    return i if x[i] < 0 else first_negative(x, i + 1)


def quicksort(x):
    if len(x) > 1:
        kept = 0
        for i in range(len(x)):
            if x[i] <= x[-1]:
                x[i], x[kept] = x[kept], x[i]
                kept += 1
        quicksort(x[: kept - 1])
        quicksort(x[kept:])
    return x


def matrix_power(matrix, n):
    if n == 1:
        return matrix
    half = matrix_power(matrix, n // 2)
    return half @ half @ matrix if n % 2 else half @ half


def count_until(n, stop):
    calls = 0

    def visit(k):
        nonlocal calls
        calls += 1
        return 1 // (calls - stop) if k < 2 else visit(k - 1) + visit(k - 2)

    try:
        return visit(n), calls
    except ZeroDivisionError:
        return None, calls


def moves(n):
    made = [(0, 0)]

    def hanoi(k, source, target):
        if k:
            hanoi(k - 1, source, 3 - source - target)
            made.append((source, target))
            hanoi(k - 1, 3 - source - target, target)

    hanoi(n, 0, 2)
    return made


def integrate(f, a, b, depth):
    if depth == 0:
        return f((a + b) / 2) * (b - a)
    return integrate(f, a, (a + b) / 2, depth - 1) + integrate(f, (a + b) / 2, b, depth - 1)


def two_integrals(scale):
    return integrate(lambda x: scale * x, 0.0, 1.0, 8) + integrate(math.sqrt, 0.0, scale, 8)


def sums_of_fibs(n):
    return 0 if n == 0 else fib(n) + sums_of_fibs(n - 1)


def in_a_loop(n):
    total = 0
    for i in range(n):
        total += factorial(i + 8) % 7
    return total


def recovering(n):
    try:
        return 1 // (n - 3) if n < 4 else recovering(n - 1) + recovering(n - 2)
    except ZeroDivisionError:
        return n


class Quadrature:
    def __init__(self):
        self.rate, self.evaluations = 1.0, 0

    def density(self, x):
        self.evaluations += 1
        return math.sin(1 / (x + 0.1)) * math.exp(-self.rate * x)

    def refine(self, a, b, fa, fb, tolerance):
        middle = (a + b) / 2
        fm = self.density(middle)
        coarse, fine = (fa + fb) * (b - a) / 2, (fa + 2 * fm + fb) * (b - a) / 4
        if abs(fine - coarse) < tolerance:
            return fine
        return self.refine(a, middle, fa, fm, tolerance) + self.refine(middle, b, fm, fb, tolerance)

    def forward(self, start, end):
        self.rate *= 1.5
        return self.refine(start, end, self.density(start), self.density(end), 1e-6)


@dataclasses.dataclass
class Split:
    threshold: float
    low: object
    high: object


def grow(depth, middle=0.0):
    step = 0.5**depth
    return (
        Split(middle, grow(depth - 1, middle - step), grow(depth - 1, middle + step))
        if depth
        else middle
    )


class Tree:
    def __init__(self):
        self.root = grow(8)

    def descend(self, node, x):
        if not isinstance(node, Split):
            return node
        return self.descend(node.low if x < node.threshold else node.high, x)

    def forward(self, x):
        return self.descend(self.root, x)


class Balanced:
    def __init__(self):
        self.depth = 0

    def forward(self, n):
        self.depth += 1
        try:
            self.forward(n + 1)
        finally:
            self.depth -= 1


def noise(size):
    return np.random.default_rng(size).standard_normal(size)


CASES = {
    fib: lambda: [(15,), (0,), (16,), (9.5,)],
    factorial: lambda: [(12,), (30,), (13,), (-1,)],
    is_even: lambda: [(31,), (300,)],
    extended_gcd: lambda: [(832040, 514229), (12, 18)],
    halving: lambda: [(30,), (50,), (20,)],
    first_negative: lambda: [(np.ones(20),), (np.arange(15.0, -5, -1),)],
    quicksort: lambda: [(noise(50),), (noise(9),), (noise(80)[::2],)],
    matrix_power: lambda: [(np.array([[1, 1], [1, 0]]), n) for n in (200, 1, 77)],
    count_until: lambda: [(10, -1), (10, 60), (11, -1)],
    moves: lambda: [(8,), (3,)],
    two_integrals: lambda: [(2.0,), (-1.0,)],
    sums_of_fibs: lambda: [(12,), (3,)],
    in_a_loop: lambda: [(5,), (20,)],
    recovering: lambda: [(12,), (2,)],
    Quadrature: lambda: [(0.0, 1.0), (-0.7, 0.5), (0.0, 2.0)],
    Tree: lambda: [(0.3,), (-0.2,)],
}


@pytest.mark.parametrize("target", CASES, ids=lambda target: target.__name__)
def test_recursion_is_native(target):
    assert assert_same_behaviour(target, CASES[target]).fully_native


def nests(n):
    return [] if n == 0 else [nests(n - 1), n]


def chains(n, tail=None):
    return tail if n == 0 else chains(n - 1, Split(n, tail, None))


@pytest.mark.parametrize("target", [nests, chains])
def test_recursion_that_links_new_objects(target):
    assert_same_behaviour(target, lambda: [(9,), (0,), (10,)])


def test_a_function_is_compiled_once_for_its_calls():
    assert str(recursive.script(fib).graph_for(20)).count("graph fib") == 2  # the plan, and one


def test_endless_recursion_raises_and_runs_each_finally():
    scripted = recursive.script(Balanced())
    with pytest.raises(RecursionError):
        scripted(0)
    assert scripted.depth == 0


def test_a_traceback_has_each_call():
    def frames(function):
        with pytest.raises(IndexError) as caught:
            function(TABLE, 9)
        return [(it.name, it.lineno) for it in traceback.extract_tb(caught.tb)]

    assert frames(recursive.script(overrun)) == frames(overrun)


def overrun(x, n):
    return x[100 + n] if n == 0 else overrun(x, n - 1) + x[n] if n > 0 else 0.0


class Searching:
    def __init__(self):
        self.stop = False

    def forward(self, n):
        return 0 if self.stop or n == 0 else 1 + self.forward(n - 1) % 2 + self.forward(n - 1) % 2


def test_a_handler_can_stop_a_recursion_with_no_loop():
    scripted = recursive.script(Searching())
    assert recursive.explain(scripted, 200).fully_native
    scripted.forward.prepare(200)
    former = signal.signal(signal.SIGVTALRM, lambda *_: setattr(scripted, "stop", True))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
    try:
        assert scripted(200) in (1, 2, 3)
    finally:
        signal.signal(signal.SIGVTALRM, former)


def test_a_high_recursion_limit_does_not_overflow_a_large_or_small_stack(tmp_path):
    program = """
        import sys, threading, recursive

        def total(n):
            return 0 if n == 0 else n + total(n - 1)

        def run():
            print({scripted(100_000) for _ in range(3)})

        sys.setrecursionlimit(200_000)
        for size in (2 << 20, 128 << 10):
            (scripted := recursive.script(total)).prepare(100_000)
            threading.stack_size(size)
            (thread := threading.Thread(target=run)).start()
            thread.join()
    """
    (path := tmp_path / "deep.py").write_text(textwrap.dedent(program))
    run = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True)
    assert run.stdout == "{5000050000}\n" * 2, run.stderr


def test_a_recursion_between_scripted_functions_stops_before_the_stack_ends(tmp_path):
    program = """
        import sys, threading, recursive

        @recursive.script
        def spin(z, n):
            return turn(z * 1j, n - 1) if n else z

        @recursive.script
        def turn(z, n):
            return spin(z * 1j, n - 1) if n else z

        def run():
            try:
                spin(1j, 100_000)
            except RecursionError:
                print(spin(1j, 100))

        sys.setrecursionlimit(1_000_000)
        spin(1j, 100)
        threading.stack_size(1 << 20)
        (thread := threading.Thread(target=run)).start()
        thread.join()
    """
    (path := tmp_path / "deep.py").write_text(textwrap.dedent(program))
    run = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True)
    assert run.stdout == "1j\n", run.stderr


class Window:
    def __init__(self):
        self.recent = collections.deque([1.0, 2.0], maxlen=4)

    def push(self, n):
        return self.push(n - 1) if n else self.recent.append(3.0)

    def forward(self, n):
        self.push(n)
        for _ in self.recent:
            self.push(n)


def test_a_recursion_that_changes_a_deque_stops_the_loop_over_it():
    assert assert_same_behaviour(Window, lambda: [(9,), (10,)]).raised == [RuntimeError] * 2


def test_a_recursion_through_a_scripted_name_goes_as_deep_as_in_python():
    @recursive.script
    def checked(items: list[complex], n: int):
        return checked(items, n - 1) if n else items[0] * 1j

    @recursive.script
    def variadic(*items, n):
        return variadic(*items, n=n - 1) if n else items[0] * 1j

    for n in [deep := sys.getrecursionlimit() * 3 // 4, *[2] * 600, deep]:
        assert checked([1j], n) == variadic(1j, n=n) == -1
