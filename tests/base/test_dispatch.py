"""Whatever way leads to the user's code, the compiled version runs and gives Python's answer."""

import contextlib
import dataclasses
import enum
import functools
import heapq
import sys
import typing

import numpy as np
import pytest
import scipy.optimize

from recursive.core.base.program import Program
from recursive.core.base.tracebacks import EMISSION
from recursive.core.objects.directives import ignore, is_scripting
from recursive.core.support.errors import ArgumentError

CASES = []


def case(function):
    CASES.append(function)
    return function


def run_compiled(function, *args):
    """The result, and the names of this file's functions that ran as their original code."""
    compiled, originals = Program().entry(function), []

    def watch(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename == __file__ and EMISSION not in frame.f_globals:
            originals.append(code.co_qualname)

    sys.setprofile(watch)
    try:
        return compiled(*args), originals
    finally:
        sys.setprofile(None)


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __add__(self, other):
        return Money(self.cents + other.cents) if isinstance(other, Money) else NotImplemented

    def __radd__(self, other):
        return Money(self.cents + other)

    def __imul__(self, factor):
        self.cents *= factor
        return self

    def __neg__(self):
        return Money(-self.cents)

    def __abs__(self):
        return Money(abs(self.cents))

    def __eq__(self, other):
        return self.cents == other.cents if isinstance(other, Money) else NotImplemented

    def __lt__(self, other):
        return self.cents < other.cents

    def __bool__(self):
        return self.cents != 0

    def __float__(self):
        return self.cents / 100

    def __repr__(self):
        return f"{self.cents}c"


class Tip(Money):
    def __radd__(self, other):
        return "the subclass goes first"


@case
def comparisons_with_none():
    money, nothing = Money(5), None
    return money != nothing, nothing != money, money == nothing, nothing == money


@case
def operators():
    a, b = Money(5), Money(0)
    a *= 3
    b += a
    b += Money(1) + (2 + -a)
    tests = [a == b, a != b, a > b, a == 3, a != 3, not a, bool(Money(0) or a)]
    return f"{a} {b!r} {abs(-a)!s}", tests, float(a), a + Tip(1), 1 + 2


@case
def unsupported_operands():
    try:
        return Money(1) + "a"
    except TypeError as error:
        return str(error)


@case
def ties_in_heaps_and_sorts():
    coins, heap = [Money(n * 7 % 5) for n in range(40)], []
    for coin in coins:
        heapq.heappush(heap, coin)
    popped = [heapq.heappop(heap) for _ in coins]
    places = {id(coin): index for index, coin in enumerate(coins)}
    return [places[id(coin)] for coin in (*popped, *sorted(coins), min(coins), max(coins))]


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if not self.n:
            raise StopIteration
        self.n -= 1
        return self.n


class Shelf:
    def __init__(self):
        self.items = [1, 2, 3]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, key):
        return self.items[key]

    def __setitem__(self, key, value):
        self.items[key] = value

    def __delitem__(self, key):
        del self.items[key]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.items.append("closed")
        return True


@case
def containers():
    with Shelf() as shelf:
        shelf[0] += 10
        del shelf[1]
        shelf[9]
    first, *rest = shelf
    pairs = list(zip(shelf, Countdown(5), strict=False))
    totals = sum(Countdown(4)), next(Countdown(2)), [n for n in Countdown(2) if n], max(*shelf[:2])
    return first, rest, pairs, totals, len(shelf), 3 in shelf, list(reversed(shelf))


class Doubled:
    def __get__(self, instance, owner):
        return instance.raw * 2

    def __set__(self, instance, value):
        instance.raw = value


class Gauge:
    level = Doubled()

    @property
    def size(self):
        return self._size

    @size.setter
    def size(self, value):
        self._size = value + 1

    @functools.cached_property
    def history(self):
        return []

    @staticmethod
    def unit():
        return "m"

    @classmethod
    def make(cls):
        return cls()


class Loud(Gauge):
    @property
    def shout(self):
        return super().size * 10

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return name.upper()

    def __call__(self, x):
        return x + self.level


class Strict:
    def __setattr__(self, name, value):
        super().__setattr__(name, [value])


@case
def attributes():
    gauge, strict = Loud.make(), Strict()
    unset = gauge.size
    gauge.size = gauge.level = strict.x = 3
    gauge.history.append(1)
    read = getattr(gauge, "shout", None), hasattr(gauge, "_no"), gauge.other, gauge.history
    return unset, gauge.size, gauge.shout, gauge(1), gauge.unit(), read, strict.x


@dataclasses.dataclass
class Box:
    side: int

    def __post_init__(self):
        self.volume = self.side**3


class Pair(typing.NamedTuple):
    a: int
    b: int

    def total(self):
        return self.a + self.b


class Colour(enum.Enum):
    RED = 1

    def describe(self):
        return self.name.lower()


class Even(int):
    def __new__(cls, n):
        return super().__new__(cls, 2 * n)


@case
def constructors():
    return Box(2).volume, Box(2) == Box(2), Pair(1, 2).total(), Colour(1).describe(), Even(4)


def negate(x, scale=1):
    return -x * scale


@contextlib.contextmanager
def bracket(log):
    log.append("(")
    yield
    log.append(")")


@functools.singledispatch
def kind_of(x):
    return "thing"


@kind_of.register
def _(x: int):
    return "number"


@case
def callbacks():
    with bracket(log := []):
        numbers = sorted([1, 3, 2], key=negate)
    numbers.sort(key=functools.partial(negate, scale=-1))
    apply = [map][0]
    return (
        log,
        numbers,
        list(apply(negate, numbers)),
        functools.reduce(negate, numbers),
        np.apply_along_axis(negate, 0, np.eye(2)).tolist(),
        np.vectorize(negate)([1, 2]).tolist(),
        scipy.optimize.brentq(negate, -1, 2),
        kind_of(1) + kind_of(""),
    )


@pytest.mark.parametrize("function", CASES)
def test_only_compiled_code_runs(function):
    assert run_compiled(function) == (function(), [])


def test_stored_functions_are_the_originals():
    def keep(items):
        items.append(negate)
        return items[0] is negate

    assert run_compiled(keep, items := []) == (True, [])
    assert items == [negate]


def test_code_is_remade_when_a_class_turns_up():
    def add(a, b):
        return a + b

    program = Program()
    compiled = program.entry(add)
    plain = compiled.__code__
    assert plain.co_code == add.__code__.co_code
    program.see(Gauge)
    assert compiled.__code__ is plain
    program.see(Money(1))
    assert compiled(Money(1), Money(2)).cents == 3
    assert "Money.__add__" in [function.name for function in program.functions]


@pytest.mark.parametrize("size", [None, 8])
@pytest.mark.parametrize("typed", [False, True])
def test_cache_keeps_what_it_remembered(size, typed):
    @functools.lru_cache(size, typed)
    def fresh(*args, **kwargs):
        return []

    def ask():
        return fresh(1), fresh(1.5, 2), fresh(1, key=2), fresh()

    before = ask()
    after, originals = run_compiled(ask)
    assert list(map(id, after)) == list(map(id, before))
    assert not originals


def test_cache_is_the_one_that_python_sees():
    table = {"gain": 1}

    @functools.lru_cache(4)
    def look_up(key):
        return [table[key]]

    compiled = Program().entry(lambda: look_up("gain"))
    assert compiled() is look_up("gain")
    assert look_up.cache_info()[:2] == (1, 1)
    table["gain"] = 2
    look_up.cache_clear()
    assert compiled() == [2]


@ignore
def left_alone():
    return is_scripting()


def test_ignored_function_is_not_scripting():
    assert run_compiled(lambda: (is_scripting(), left_alone())) == ((True, False), ["left_alone"])


class Overloaded:
    __overloads__: typing.ClassVar = {"apply": ["of_int", "of_str"]}

    def of_int(self, x: int):
        return "int"

    def of_str(self, x: str):
        return "str"


def test_overloads_pick_by_type():
    compiled = Program().entry(lambda x: Overloaded().apply(x))
    assert (compiled(1), compiled("a")) == ("int", "str")
    with pytest.raises(ArgumentError, match="candidates"):
        compiled(None)
