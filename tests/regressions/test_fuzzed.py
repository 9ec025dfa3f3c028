"""Faults that fuzzing and review found, each cut down to what showed it."""

import itertools

import numpy as np
import pytest
from differential import assert_same_behaviour
from numpy.testing import assert_array_equal

import recursive


def test_dot_with_a_number_is_not_a_plain_product():
    def scale(factor, a):
        return np.dot(factor, a)

    assert_same_behaviour(scale, lambda: [(k, np.array([0.0, np.inf, 2.0])) for k in (-1.0, 0.0)])


class Plain:
    pass


def view_through_a_branch(x, c):
    tail = x[1:]
    return tail, tail if c else x[:3]


def view_round_a_loop(x, c):
    tail = current = x[1:]
    for _ in range(c):
        current = current[::-1]
    return tail, current


def view_under_two_names_at_an_exit(x, c):
    tail = x[1:]
    chosen = tail if c else x[:3]
    x[0] = 1
    return tail, chosen, int(c) * 2**62


def keys_added_in_either_order(x, c):
    table = {}
    if c:
        table["a"], table["b"] = 1, 2
    else:
        table["b"], table["a"] = 3, 4
    return list(table.values())


def attributes_added_in_either_order(x, c):
    made = Plain()
    if c:
        made.a, made.b = 1, 2
    else:
        made.b, made.a = 3, 4
    return made


def key_added_on_one_path(x, c):
    table = {}
    if c:
        table["a"] = 1
    return len(table)


def list_that_grows_after_reversed(x, c):
    items = [1, 2]
    backwards = reversed(items)
    items.append(5)
    return list(backwards)


def list_that_grows_at_an_exit_from_reversed(x, c):
    items, total = [1, 2, 3], 0
    for item in reversed(items):
        items.append(8)
        x[0] += 1
        total = 3 * total + item + int(c) * 2**62
        items.pop()
    return total


def generator_that_watches_what_it_fills(x, c):
    items, table = [1], {}
    items.extend(len(items) for _ in range(3))
    table.update((key, len(table)) for key in "ab")
    return items, table


def repeated_list_that_grows_in_a_loop(x, c):
    rows = [x] * 2
    for _ in range(c):
        rows.append(x)
    return rows


@pytest.mark.parametrize(
    "function",
    [
        view_through_a_branch,
        view_round_a_loop,
        view_under_two_names_at_an_exit,
        keys_added_in_either_order,
        attributes_added_in_either_order,
        key_added_on_one_path,
        list_that_grows_after_reversed,
        list_that_grows_at_an_exit_from_reversed,
        generator_that_watches_what_it_fills,
        repeated_list_that_grows_in_a_loop,
    ],
)
def test_every_path_behaves_as_in_python(function):
    """A NumPy integer is never folded, so one plan takes all three calls. The last overflows."""
    assert_same_behaviour(function, lambda: [(np.arange(4.0), np.int64(c)) for c in (0, 1, 3)])


def test_slice_is_a_copy_though_its_list_is_then_written_by_another_path():
    def overwrite(rows, c):
        head = rows[0][:2]
        rows[c][0] = 9
        return head

    assert_same_behaviour(overwrite, lambda: [([[1, 2], [3, 4]], np.int64(c)) for c in (1, 0)])


def test_slice_of_an_argument_that_grows_in_a_loop():
    def grow(items, c):
        head = items[:1]
        for _ in range(c):
            head.append(0)
        return head

    assert_same_behaviour(grow, lambda: [([1, 2], np.int64(c)) for c in (2, 0)])


def test_a_vector_is_copied_over_itself_in_the_order_that_numpy_takes():
    def copy(target, source):
        target[:] = source

    def calls():
        steps, starts = (-3, -2, -1, 1, 2, 3), (20, 21, 24, 29)
        return [
            ((memory := np.arange(60.0))[24::to][:6], memory[start::step][:6])
            for to, step, start in itertools.product(steps, steps, starts)
        ]

    fast = recursive.script(copy, require_native=True)
    for (target, source), (expected, given) in zip(calls(), calls(), strict=True):
        fast(target, source)
        copy(expected, given)
        assert_array_equal(target.base, expected.base)


def test_a_mask_that_its_assignment_overwrites():
    def spread(flags):
        flags[1:][flags[:-1]] = True

    assert_same_behaviour(spread, lambda: [(np.array([True, False, True, False, False]),)])


def test_a_mask_that_overlaps_its_target_as_another_argument():
    def raises_flags(flags, mask):
        flags[mask] = True

    def calls():
        flags, apart = np.arange(6) == 0, np.arange(5) == 0
        return [(flags[1:], flags[:-1]), (np.zeros(5, bool), apart)]

    assert_same_behaviour(raises_flags, calls)


@pytest.mark.parametrize("make", [float, np.float32, np.float64, np.array, np.atleast_1d])
def test_a_power_that_is_a_half_only_at_run_time(make):
    def powers(x, p):
        return x**p, np.power(x.T, p), np.power(x[0, 0], p), x[0, 0] ** p, x[0, 0, ...] ** p

    def calls():
        x = np.array([[-np.inf, -0.0, 4.0], [np.inf, -1.0, 0.0]])
        return [(x, make(p)) for p in (3.0, 0.5)]

    assert assert_same_behaviour(powers, calls).fully_native


def test_a_mask_that_a_branch_makes_a_view_of_its_target():
    def clears(flags, sign):
        own = flags.copy()
        own[own[::-1] if sign > 0 else flags] = False
        return own

    flags = np.array([1, 0, 1, 1, 0, 1, 1, 1], bool)
    assert_same_behaviour(clears, lambda: [(flags, 1.0), (flags, -1.0)])


def test_the_order_of_a_join_whose_part_turns_out_to_be_a_vector():
    def joins(x):
        return np.concatenate([x, x], 1), np.pad(x, 1)

    shapes = [(3, 2), (4, 3), (5, 1), (1, 2), (0, 2)]
    assert_same_behaviour(joins, lambda: [(np.ones(shape, order="F"),) for shape in shapes])


def test_an_unbound_name_in_a_comprehension_raises_what_this_python_does():
    def plain(n):
        if n:
            gain = 2
        return [gain * k for k in range(2)]

    def in_a_cell(n):
        def assign():
            nonlocal gain
            gain = 3

        if n:
            gain = 2
            assign()
        return [gain * k for k in range(2)]

    for function in (plain, in_a_cell):
        assert_same_behaviour(function, lambda: [(1,), (0,), (1,)])


class Switching:
    def step(self, x):
        return x

    def other(self, x):
        return -x

    def forward(self, x):
        self.kept = x
        for _ in range(3):
            x = self.step(x)
            self.step = self.other
        return x


def test_new_attributes_keep_their_order_when_one_is_stored_at_once():
    assert_same_behaviour(Switching, lambda: [(1.0,), (2.0,)])
