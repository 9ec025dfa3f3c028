"""The user's code runs compiled even when it is a library function that calls it."""

import collections
import collections.abc
import copy
import dataclasses
import functools
import itertools
import math
import operator
import sys

import numpy as np
import pytest

import recursive
from recursive.core.base.tracebacks import EMISSION

CASES = []


def case(function):
    CASES.append(function)
    return function


def watched(compiled, *args):
    """The result, and the names of this file's functions that ran as their original code."""
    originals = []

    def watch(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename == __file__ and EMISSION not in frame.f_globals:
            originals.append(code.co_qualname)

    sys.setprofile(watch)
    try:
        return compiled(*args), originals
    finally:
        sys.setprofile(None)


def outcome(function, *args):
    try:
        return function(*args)
    except (TypeError, KeyError, ValueError) as error:
        return type(error)


class Length:
    def __init__(self, metres):
        self.metres = metres

    def __add__(self, other):
        return Length(self.metres + other.metres) if type(other) is Length else NotImplemented

    def __radd__(self, other):
        return Length(other + self.metres)

    def __divmod__(self, other):
        return divmod(self.metres, other)

    def __rdivmod__(self, other):
        return divmod(other, self.metres)

    def __pow__(self, exponent):
        return self.metres**exponent

    def __lt__(self, other):
        return self.metres < other.metres

    def __neg__(self):
        return -self.metres

    def __floor__(self):
        return int(self.metres)

    def __array__(self, dtype=None, copy=None):
        return np.full(2, self.metres, dtype)


@case
def operators_as_functions():
    one, two = Length(1.5), Length(7)
    sums = [
        sum([one, two]),
        sum([0.1] * 10 + [one, two], 1),
        sum((one for _ in range(3)), start=two),
        operator.add(one, two),
        functools.reduce(operator.iadd, [one, two, one]),
    ]
    return (
        [total.metres for total in sums],
        (sum([0.1] * 10), sum([(1,), (2,)], ()), sum(np.eye(2)).tolist(), pow(2, 5, 7)),
        (divmod(two, 2), divmod(9, two), divmod(9, 2), pow(two, 2), operator.neg(one)),
        (outcome(lambda: sum([one, 1])), outcome(lambda: sum(["a"], "")), math.floor(one)),
    )


@case
def sorting():
    lengths = [Length(n % 3) for n in range(7)]
    order = list(lengths)
    order.sort(reverse=True)
    order += [*sorted(lengths, reverse=True), min(lengths, default=None), max(lengths)]
    return [[one is other for other in lengths].index(True) for one in order]


@case
def conversion_to_arrays():
    arrays = [np.array(Length(2)), np.asarray(Length(2), np.float32), np.array(Length(1), object)]
    return [(array.dtype, array.tolist()) for array in arrays]


def double(x):
    return 2 * x


def mark_edges(vector, widths, axis, options):
    vector[: widths[0]] = 9


@case
def numpy_callbacks():
    x = np.arange(4.0)
    return (
        np.piecewise(x, [x < 1, x > 2], [-1, double, double]).tolist(),
        np.pad(x, 1, mark_edges).tolist(),
        np.pad(x, 1, mode="edge").tolist(),
        np.ma.apply_along_axis(double, 0, x).tolist(),
    )


class Table(collections.abc.MutableMapping):
    def __init__(self):
        self.held = {}

    def __getitem__(self, key):
        return self.held[key.lower()]

    def __setitem__(self, key, value):
        self.held[key.lower()] = value

    def __delitem__(self, key):
        del self.held[key.lower()]

    def __iter__(self):
        return iter(self.held)

    def __len__(self):
        return len(self.held)


class Row(collections.abc.MutableSequence):
    def __init__(self):
        self.held = []

    def __getitem__(self, index):
        return self.held[index]

    def __setitem__(self, index, value):
        self.held[index] = value

    def __delitem__(self, index):
        del self.held[index]

    def __len__(self):
        return len(self.held)

    def insert(self, index, value):
        self.held.insert(index, value)


@case
def mapping_mixins():
    table = Table()
    table.update({"A": 1}, B=2, C=3)
    seen = [table.get("a"), table.get("z", 0), "B" in table, table.setdefault("D", 4)]
    seen += [table.pop("c"), outcome(lambda: table.pop("c")), dict(table), set(table)]
    seen += [list(table.items()), [-value for value in table.values()], table.popitem()]
    table.clear()
    return seen, table.held


@case
def sequence_mixins():
    row = Row()
    for item in [(1, 2), (3, 4), (5, 6)]:
        row.append(item)
    row.reverse()
    seen = [row.index((3, 4)), row.count(0), (1, 2) in row, list(reversed(row)), dict(row)]
    return seen, list(itertools.pairwise(row)), row.pop(), list(row)


class Lengths(dict):
    def __missing__(self, key):
        return len(key)


def fresh():
    return [0]


@dataclasses.dataclass(slots=True)
class Settings:
    history: list = dataclasses.field(default_factory=fresh)
    unit: Length = dataclasses.field(default_factory=functools.partial(Length, 1), init=False)
    activation: object = dataclasses.field(default=double, init=False)

    def __post_init__(self):
        self.history.append(1)


@case
def factories():
    lists, counts = collections.defaultdict(fresh), collections.defaultdict(int)
    lists["a"].append(1)
    counts["a"] += 1
    settings = Settings()
    return (
        (lists, counts, Lengths(a=5)["a"], Lengths()["abc"]),
        outcome(lambda: collections.defaultdict(None)["a"]),
        (settings.history, settings.unit.metres, settings.activation is double),
        Settings([]).history,
    )


class Stateful:
    def __init__(self, held):
        self.held, self.scratch = held, "full"

    def __getstate__(self):
        return {"held": self.held}

    def __setstate__(self, state):
        self.held, self.scratch = state["held"], "empty"


class Counted:
    copies = 0

    def __copy__(self):
        return "shallow"

    def __deepcopy__(self, memo):
        made = Counted()
        made.copies = self.copies + 1
        return made


class Slotted:
    __slots__ = ("__dict__", "inner")


@case
def copying():
    shared, holder, constant = np.ones(2), Slotted(), (1, "a")
    holder.inner, holder.itself = Stateful([shared, Counted()]), (holder, constant)
    deep = copy.deepcopy({"holder": holder, "shared": shared})
    new, shallow = deep["holder"], copy.copy(holder.inner)
    return (
        (new.inner.scratch, new.inner.held[1].copies, shallow.scratch, copy.copy(Counted())),
        (new.inner.held[0] is deep["shared"], deep["shared"] is shared),
        (new.itself[0] is new, new.itself[1] is constant, shallow.held is holder.inner.held),
    )


@pytest.mark.parametrize("function", CASES)
def test_only_compiled_code_runs(function):
    assert watched(recursive.script(function, optimize=False)) == (function(), [])


class Signal(np.ndarray):
    @property
    def energy(self):
        return float(np.sum(np.asarray(self) ** 2))


class Meter:
    def __init__(self, signal):
        self.signal = signal

    def forward(self):
        return self.signal.energy


def test_array_subclasses_in_state_and_arguments_run_compiled():
    signal = np.arange(3.0).view(Signal)
    assert watched(recursive.script(Meter(signal), optimize=False)) == (5.0, [])
    assert watched(recursive.script(lambda x: x.energy, optimize=False), signal) == (5.0, [])
