"""Corners of Python's object model in which native code once differed from Python."""

import enum
import functools
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from differential import assert_same_behaviour

import recursive

HUGE = 2**62
"""Multiplying by this takes a side exit."""


def given(*calls):
    """Test the function on these arguments. A call that has mutable ones is a lambda."""

    def make(function):
        def test():
            assert_same_behaviour(function, lambda: [c() if callable(c) else c for c in calls])

        return test

    return make


# Dicts


@given((1.0,), (-1.0,))
def test_length_of_a_dict_with_a_key_on_one_path(x):
    found = {}
    if x > 0:
        found["a"] = x
    return len(found)


@given((1.0,), (-1.0,))
def test_order_of_keys_that_depends_on_the_path(x):
    found = {}
    if x > 0:
        found["a"] = x
    found["b"] = x
    found["a"] = x
    return found


@given(({1: 2.0},), ({1.0: 2.0},), ({True: 2.0},))
def test_equal_keys_of_another_type(table):
    return list(table)


@given(lambda: ({"a": 1}, np.array([1, 8])))
def test_exit_from_a_loop_over_a_dict_that_has_just_grown(table, x):
    table["b"] = 2
    total = 0
    for key in table:
        x[0] += 1
        total += table[key] * int(x[1]) * HUGE
    return total


@given((2.0,))
def test_update_from_a_generator_that_reads_the_dict(x):
    table = {"a": x}
    table.update((key, table["a"] + 1) for key in ("a", "b"))
    return table


# Lists and iterators


@given((1,), (2,))
def test_extend_from_a_generator_that_reads_the_list(x):
    items = [x]
    items.extend(items[-1] * 2 for _ in range(3))
    return items


@given((1.0,), (np.float64(1),), (np.array(1.0),), (None,), (np.ones(2),), ((1, 2),))
def test_iter_as_a_test_for_iterables(x):
    try:
        iter(x)
    except TypeError:
        return False
    return True


@given((1.0,))
def test_list_that_grows_after_reversed(x):
    items = [x, 2.0]
    backwards = reversed(items)
    items.append(3.0)
    return list(backwards)


@given(lambda: (np.array([1, 8]),))
def test_exit_from_a_reversed_list_that_then_shrinks(x):
    items, total = [1, 2, 3], 0
    for item in reversed(items):
        x[0] += 1
        total += item * int(x[1]) * HUGE
        if total > 100:
            items.pop()
    return total


@given(lambda: ([1.0, 2.0], [3.0, 4.0]), lambda: ([1.0, 2.0],) * 2)
def test_slice_taken_before_an_alias_grows(a, b):
    tail = a[1:]
    b.append(5.0)
    return tail


@given(([1, 2], 0), ([1, 2], 1.5), ((1, 2), 0), ((1, 2), "a"))
def test_bad_slice(items, step):
    return len(items[::step])


@given((1.5,), (None,), (1,))
def test_bad_position_to_insert_at(position):
    items = [1, 2]
    items.insert(position, 3)
    return items


@given(lambda: ([1.0], np.ones(1)), lambda: ([1.0], np.float64(2)), lambda: ([1.0], (2.0,)))
def test_adding_an_array_to_a_list_in_place(items, x):
    items += x
    return items


def misuse(case):
    if case == 0:
        return list.append((1,), 2)
    if case == 1:
        return dict.get(1.0, "a")
    if case == 2:
        return sum(["a"], "")
    if case == 3:
        return hasattr(1.0, 1)
    if case == 4:
        return super(1, 2.0).real
    return {(1, [2] if case == 5 else slice(2)): 3}


@pytest.mark.parametrize("case", range(7))
def test_builtins_given_the_wrong_kind_of_object(case):
    assert_same_behaviour(misuse, lambda: [(case,)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.array(x, ndmin=1.5),
        lambda x: np.zeros_like(x, dtype=(float, -1)),
        lambda x: x.sum(keepdims=None),
    ],
)
def test_numpy_given_the_wrong_kind_of_option(function):
    assert_same_behaviour(function, lambda: [(np.ones(2),)])


class Tree:
    def __init__(self, parent):
        self.parent, self.children = parent, []


@given((1.0,))
def test_list_in_a_cycle_keeps_its_identity(x):
    root = Tree(None)
    root.children.append(Tree(root))
    return root.children


SQUARES = tuple(i * i for i in range(1000))


def sum_squares(factor):
    total = 0
    for square in SQUARES:
        total += factor * square
    return total


def test_long_global_tuple_is_a_loop():
    assert assert_same_behaviour(sum_squares, lambda: [(2,), (3,)]).fully_native


# Named tuples


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __eq__(self, other):
        return self.x == other.x


class Span(NamedTuple):
    start: int
    stop: int

    def __len__(self):
        return self.stop - self.start

    def __contains__(self, item):
        return self.start <= item < self.stop


def add_vectors(a, b):
    a += b
    return a + b, 2 * a, b == Vector(3.0, 0.0)


def test_operators_of_a_named_tuple():
    calls = [(Vector(1.0, 2.0), Vector(3.0, 4.0))]
    assert assert_same_behaviour(add_vectors, lambda: calls).fully_native


@given((Span(2, 7),), (Span(2, 2),))
def test_named_tuple_that_is_its_own_kind_of_container(span):
    return len(span), 3 in span, bool(span)


# Calls


def scale(factor, x, offset=0):
    return factor * x + offset


SCALES = [functools.partial(scale, i, offset=1) for i in range(20)]


@given(lambda: (np.array([0, 3]),))
def test_partial_that_is_picked_at_run_time(x):
    function = SCALES[x[1]]
    x[0] += 1
    return function(int(x[1]) * HUGE)


class Scores:
    values = (0, 0, 0)


def score(position):
    return Scores.values[position]


def best_position():
    return max(range(3), key=score)


def test_key_function_runs_on_each_call(monkeypatch):
    compiled = recursive.script(best_position)
    for values in [(3, 2, 1), (1, 2, 3)]:
        monkeypatch.setattr(Scores, "values", values)
        assert compiled() == best_position()


# Classes


@dataclass
class Plain:
    x: float


class Unfinished(Plain):
    def __post_init__(self):
        self.x = 0.0


class Preset:
    def fill(self, x):
        self.x = x

    __init__ = functools.partialmethod(fill, 1.0)


class Talkative:
    def __init__(self, x):
        x[0] += 1
        if x[0] > 2:
            return x


@given((1.0,))
def test_post_init_that_the_constructor_does_not_know(x):
    return Unfinished(x).x


@given(())
def test_constructor_that_is_no_function():
    return Preset()


@given(lambda: (np.full(1, 2.0),))
def test_constructor_that_returns_a_value(x):
    return Talkative(x)


class Tagged(str):
    def __new__(cls, text, weight):
        self = super().__new__(cls, text)
        self.weight = weight
        return self


@given((Tagged("a", 1.0),), (Tagged("a", 2.0),))
def test_subclass_of_str_with_state(name):
    return name.weight


class Count(int):
    def __rmul__(self, other):
        return 0


@given((2.0, Count(3)))
def test_float_takes_a_subclass_of_int(x, count):
    return x * count


class Marked:
    def method(self):
        pass

    method.weight = 2.0


@given(lambda: (Marked(),))
def test_attribute_of_a_bound_method(owner):
    return getattr(owner.method, "weight", 1.0)


ROOT = Tree(None)


def through_a_proxy(proxy):
    return isinstance(proxy, Tree), hasattr(proxy, "children"), proxy.__class__


def test_weak_proxy():
    proxy = weakref.proxy(ROOT)
    assert recursive.script(through_a_proxy)(proxy) == through_a_proxy(proxy)


class Doubled:
    def __get__(self, instance, cls):
        return 2 * cls.source[0]


class Settings:
    source = np.zeros(1)
    doubled = Doubled()


@given((1.0,), (2.0,))
def test_descriptor_read_through_its_class(x):
    Settings.source[0] = x
    return Settings.doubled


SWITCHES = {}


class Feature(enum.Enum):
    SMOOTHING = 1

    def __bool__(self):
        return SWITCHES[self.name] > 0

    def __add__(self, other):
        return SWITCHES[self.name] + other


def use_feature(x):
    return (x if Feature.SMOOTHING else -x), Feature.SMOOTHING + 1


def test_an_enums_own_operators_are_not_folded():
    scripted = recursive.script(use_feature)
    for level in (1, 0, 2):
        SWITCHES["SMOOTHING"] = level
        assert scripted(3.0) == use_feature(3.0)
