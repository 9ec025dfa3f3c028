"""Python that should stay native, compared with plain Python."""

import enum
import functools
import math
from dataclasses import dataclass, field
from typing import Final, NamedTuple, overload

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive

NATIVE = {}


def native(*calls):
    """Each call is a tuple of arguments, in which arrays are copied for each tier."""

    def register(target):
        NATIVE[target.__name__] = target, calls
        return target

    return register


def ramp(*shape):
    return (np.arange(float(math.prod(shape))) - 2).reshape(shape)


V, W, M = ramp(5), ramp(7), ramp(3, 4)


@native((V,), (ramp(0),), (W,))
def total_changes_type(x):
    total = 0
    for value in x:
        total += value
    return total


@native((V, 1.0), (V, 9.0), (W, -5.0))
def optional_best(x, floor):
    best = where = None
    for i, value in enumerate(x):
        if value > floor and (best is None or value > best):
            best, where = value, i
    return best, where


@native((M,), (ramp(1, 4),), (ramp(6, 4),))
def optional_array(rows):
    previous, total = None, np.zeros(4)
    for row in rows:
        if previous is not None:
            total = total + (row - previous)
        previous = row
    return total, previous


@native((5, 3), (9, 100), (0, 1))
def loop_exits(n, stop):
    count = 0
    for i in range(n):
        if i % 2:
            continue
        for j in range(i, 0, -1):
            if i * j == stop:
                return -1
            count += j
        else:
            count += 100
        if count > 250:
            break
    else:
        count = -count
    return count


@native((27,), (97,), (1,))
def collatz(n):
    steps = 0
    while n != 1:
        n, steps = (n // 2 if n % 2 == 0 else 3 * n + 1), steps + 1
    return steps


@native((7, 2), (-7, 2), (7, -3), (3, 0), (2**40, 62))
def int_operators(a, b):
    return a // b, a % b, a / b, divmod(a, b), abs(a), a & b, a**3, a ** abs(b), a << abs(b), ~a


@native((2.5, 0.5), (-2.5, 2.0), (-2.5, 0.5), (1.0, 0.0))
def float_operators(a, b):
    return round(a), int(a), math.floor(a), min(a, b), max(a, b, 1), a**b, a // b, a % b


@native((V,), (W,))
def folds(x):
    return (
        sum(v * v for v in x),
        sum(float(v) / 10 for v in x),
        max(x, key=lambda v: -abs(v)),
        any(v > 3 for v in x),
        all(v < 3 for v in x),
        [v + 1 for v in x if v > 0],
        sum(map(abs, x)),
    )


@native((V, 3), (W, 300), (W, 0))
def repeated_lists(x, n):
    gains, totals = [x] * n, [0.0] * len(x)
    for i, gain in enumerate(gains):
        totals[i % len(x)] += float(gain[0])
    return totals, len(gains), [1, 2] - x[0]


def pairs(x):
    for i in range(len(x) - 1):
        yield x[i], x[i + 1]


@native((V,), (W,))
def generator_in_a_loop(x):
    total = 0.0
    for i, (a, b) in enumerate(pairs(x)):
        if i > 4:
            break
        total += a * b
    return total


@native((V, 2.0), (W, 3.0))
def closures(x, scale):
    calls = 0

    def apply(v, shift=1.0, *, gain=scale):
        nonlocal calls
        calls += 1
        return v * gain + shift

    for i in range(len(x)):
        x[i] = apply(x[i]) + apply(x[i], 0.0, gain=2)
    return calls


def combine(first, *rest, weight=1.0, **named):
    for other in (*rest, *named.values()):
        first = first + other * weight
    return first


@native((V,))
def star_arguments(x):
    head, *tail = [x, x * 2, x * 3]
    options = {"weight": 0.5, "extra": x}
    return combine(head, *tail, **options), tail, options


class Point(NamedTuple):
    x: float
    y: float = 2.0

    def norm(self):
        return abs(self.x) + abs(self.y)


@dataclass
class Box:
    corner: Point
    tags: list = field(default_factory=list)

    def __post_init__(self):
        self.size = self.corner.norm()


class Vector:
    def __init__(self, values):
        self.values = values

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(self.values + other.values)

    def __rmul__(self, factor):
        return Vector(self.values * factor)

    def __getitem__(self, i):
        return self.values[i]

    def __len__(self):
        return len(self.values)


@native((V, 1.5))
def new_objects(x, a):
    box = Box(Point(a))
    box.tags.append(a)
    both = 2.0 * Vector(x) + Vector(x)
    return box, box.tags, both, both[1], len(both)


@native((V, 1), (V, 7), (V, 2))
def handled_error(x, i):
    try:
        x[0] += 1
        value = x[i]
    except IndexError:
        value = -1.0
    finally:
        x[1] += 1
    return value


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


@native((V, Mode.FAST, "a"), (V, Mode.EXACT, "B"))
def constants_pick_branches(x, mode, name):
    if mode is Mode.FAST and name.lower() in ("a", "b"):
        return x * mode.value
    return x - np.finfo(x.dtype).eps if isinstance(name, str | bytes) else None


@overload
def doubled(value: int) -> int: ...
@overload
def doubled(value: tuple) -> tuple: ...
def doubled(value):
    return tuple(map(doubled, value)) if isinstance(value, tuple) else 2 * value


@recursive.script
def already_scripted(x):
    return x + 1


@native((3,), (4,))
def overloads_and_recursion(n):
    return doubled((n, (n, 1))), already_scripted(n)


class Gain:
    LIMIT = 8.0

    def __init__(self, gain):
        self._gain, self.uses = gain, 0

    @property
    def gain(self):
        return self._gain

    @gain.setter
    def gain(self, value):
        self._gain = min(value, self.LIMIT)

    @staticmethod
    def bound(x):
        return np.minimum(x, Gain.LIMIT * 100)

    def __call__(self, x):
        self.uses += 1
        self.gain += 0.5
        return self.bound(x * self.gain)


class Shifted(Gain):
    def __call__(self, x):
        return super().__call__(x) + 1


@native((V, 0), (V, 7), (W, -1), (V, 99))
class ManyLayers:
    def __init__(self):
        self.layers = [Gain(i / 4) for i in range(9)]
        self.mixed = [Gain(1.0), Shifted(2.0)] * 4

    def forward(self, x, pick):
        for layer in self.layers[1:]:
            x = layer(x)
        return self.mixed[pick](x), self.layers[0].uses


@native((V,), (W,))
class Cascade:
    def __init__(self):
        self.stages = [Gain(i / 4) for i in range(6)]
        self.stages[4] = self.stages[1]

    def forward(self, x):
        for i in range(len(x)):
            for stage in self.stages:
                x[i] = stage(x[i])


class Lookup:
    def __init__(self, size):
        self.table, self.span, self.hits = ramp(size), (0, size), 0

    def __call__(self, i):
        return self.table[i] + self.span[1]


@native((4, 3), (5, 3), (2, 4))
class Ensemble:
    def __init__(self):
        self.members = [Lookup(4 + i % 3) for i in range(80)]

    def forward(self, rounds, i):
        total = 0.0
        for _ in range(rounds):
            for member in self.members[1:]:
                member.hits += 1
                total += member(i)
        return total


class Node:
    def __init__(self, depth):
        self.threshold = depth - 2.0
        self.left, self.right = (Node(depth - 1), Node(depth // 2)) if depth else (None, None)


@native((0.5,), (-3.0,), (9.0,))
class LinkedTree:
    def __init__(self):
        self.root = Node(4)

    def forward(self, value):
        node, steps = self.root, 0
        while node.left is not None:
            node, steps = (node.left if value < node.threshold else node.right), steps + 1
        return node.threshold, steps


@native((V, "a"), (V, "b"), (W, "a"), (V, "c"))
class Tables:
    scale: Final = 0.5

    def __init__(self):
        self.table = {"a": 1.0, "b": V.copy()}
        self.history, self.seen = [], {}
        self.squash = functools.partial(combine, weight=0.5)
        self.shift = self.shifted

    def shifted(self, x):
        return x + self.scale

    def forward(self, x, key):
        self.seen[key] = self.seen.get(key, 0) + 1
        self.history.append(x.max())
        if not hasattr(self, "first"):
            self.first = x
        return self.shift(self.squash(x, self.table[key])), sum(self.history), list(self.table)


class Scale(recursive.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.calls = recursive.Parameter(np.full(5, factor)), 0

    def forward(self, x):
        self.calls += 1
        return x * self.factor


class Containers(recursive.Module):
    def __init__(self):
        super().__init__()
        self.trunk = recursive.Sequential(*(Scale(i + 1.0) for i in range(7)))
        self.extra = recursive.ModuleList([Scale(0.5), Scale(0.25), Scale(2.0)])
        self.heads = recursive.ModuleDict({"a": Scale(3.0), "b": recursive.Sequential(Scale(4.0))})

    def forward(self, x):
        x = self.extra[-1](self.trunk(x)) * len(self.extra)
        for layer in self.extra[:2]:
            x = layer(x)
        return [head(x) for _, head in self.heads.items()]


@pytest.mark.parametrize("name", NATIVE)
def test_is_native_and_agrees_with_python(name):
    target, calls = NATIVE[name]

    def fresh():
        return [tuple(a.copy() if isinstance(a, np.ndarray) else a for a in c) for c in calls]

    assert assert_same_behaviour(target, fresh).fully_native


def test_containers_of_modules_are_native():
    scripted = recursive.script(Containers())
    assert recursive.explain(scripted, V).fully_native
    np.testing.assert_array_equal(scripted(V), Containers()(V))
    assert scripted.trunk[3].calls == 1


class ClassDefault:
    peak = 0.0

    def forward(self, value):
        if value > self.peak:
            self.peak = value
        return value * 2


def test_attribute_of_the_class_is_shadowed_only_when_assigned():
    assert_same_behaviour(ClassDefault, lambda: [(-1.0,), (2.0,), (1.0,), (3.0,)])


def first_and_rest(x):
    items = iter(x)
    for first in items:  # noqa: B007
        break
    return first, [v for v in items]  # noqa: C416


def reshape_then_write(x):
    flat = x[:, :2].reshape(-1) if x[0, 0] else x[:1, :2].reshape(-1)
    flat[0] = 99.0
    return x


@pytest.mark.parametrize("function", [first_and_rest, reshape_then_write])
def test_what_cannot_be_native_still_agrees(function):
    calls = lambda: [(ramp(3, 4),), (ramp(3, 2),), (ramp(3, 4) + 2,)]  # noqa: E731
    assert not assert_same_behaviour(function, calls).fully_native


class SharedEntries:
    def __init__(self):
        self.main = {"gain": 1.0}
        self.all = [self.main, *({"gain": 2.0} for _ in range(8))]

    def forward(self, gain, pick):
        self.main["gain"] = gain
        return self.all[pick]["gain"]


class SharedLists:
    def __init__(self):
        self.rows = [[1.0] for _ in range(8)]
        self.first = self.rows[0]

    def forward(self, value, pick):
        (self.rows[pick] if value else self.rows[pick - 1]).append(value)
        return len(self.first)


class SharedFields:
    def __init__(self):
        self.layers = [Gain(1.0) for _ in range(8)]

    def forward(self, gain, pick):
        self.layers[0].uses += 1
        self.layers[pick].uses += 10
        return self.layers[0].uses, self.layers[pick].uses


@pytest.mark.parametrize("model", [SharedEntries, SharedLists, SharedFields])
def test_object_reached_by_a_fixed_path_and_picked_at_run_time(model):
    assert_same_behaviour(model, lambda: [(5.0, 1), (6.0, 2), (7.0, 0), (8.0, 0)])


def bump_both(a, b):
    a.uses += 1
    b.uses += 1
    return a.uses


def test_arguments_that_turn_out_to_be_one_object():
    one = lambda gain: (gain, gain)  # noqa: E731
    calls = lambda: [(Gain(1.0), Gain(1.0)), one(Gain(1.0)), (Gain(1.0), Gain(1.0))]  # noqa: E731
    assert assert_same_behaviour(bump_both, calls).fully_native
