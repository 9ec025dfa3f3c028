"""A finaliser runs at the assignment that lets go of its object, and sees what Python shows it."""

import functools
import types
import weakref
from collections import deque

import numpy as np
import pytest

import recursive


class Resource:
    def __init__(self, on_death):
        self.on_death = on_death

    def __del__(self):
        self.on_death()


class Holder:
    def __init__(self):
        self.stage, self.gain = 0, 1.0
        self.held, self.items, self.table = None, [], {}


def in_attribute(holder, x):
    holder.stage = 1
    holder.held = None
    holder.stage = 2
    return x.sum() * holder.gain


def in_list(holder, x):
    holder.stage = 1
    holder.items[0] = x
    holder.stage = 2
    return x.sum() * holder.gain


def in_dict(holder, x):
    holder.stage = 1
    holder.table["held"] = x
    holder.stage = 2
    return x.sum() * holder.gain


def observe(function, place, kind):
    seen, holder = [], Holder()

    def on_death(*_):
        seen.append(holder.stage)
        holder.gain = 10.0

    held = Resource(on_death) if kind == "del" else np.ones(2)
    _watcher = None if kind == "del" else getattr(weakref, kind)(held, on_death)
    setattr(holder, place, {"held": held, "items": [held], "table": {"held": held}}[place])
    del held
    return function(holder, np.ones(3)), seen


@pytest.mark.parametrize("kind", ["del", "ref", "finalize"])
@pytest.mark.parametrize(
    ("function", "place"), [(in_attribute, "held"), (in_list, "items"), (in_dict, "table")]
)
def test_a_finaliser_sees_and_changes_the_attributes(function, place, kind):
    scripted = recursive.script(function)
    for _ in range(3):
        assert observe(scripted, place, kind) == observe(function, place, kind)


def scenario(function, fill):
    """`fill` gets the holder, and a function that makes an object with a finaliser."""
    seen, holder = [], Holder()

    def on_death():
        seen.append(holder.stage)
        holder.gain = 10.0

    holder.on_death = on_death
    fill(holder, lambda: Resource(on_death))
    return function(holder, np.ones(3)), seen.copy()


def view_of_watched(make):
    memory = np.ones(4)
    weakref.finalize(memory, lambda resource: None, make())
    return memory[1:]


HOLDERS = {
    "itself": lambda make: make(),
    "list": lambda make: [1.0, (make(),)],
    "object": lambda make: types.SimpleNamespace(parts={"a": make()}),
    "view": view_of_watched,
}


@pytest.mark.parametrize("held", HOLDERS)
@pytest.mark.parametrize(
    ("function", "place"), [(in_attribute, "held"), (in_list, "items"), (in_dict, "table")]
)
def test_a_plan_does_not_replace_what_has_since_come_to_hold_a_finaliser(function, place, held):
    def filling(make_value):
        def fill(holder, make):
            value = make_value(make)
            setattr(
                holder, place, {"held": value, "items": [value], "table": {"held": value}}[place]
            )

        return fill

    scripted, plain = recursive.script(function), filling(lambda _: [np.ones(1)])
    scenario(scripted, plain)
    assert scripted.misses == 1 and scenario(scripted, plain) == scenario(function, plain)
    for _ in range(2):
        fill = filling(HOLDERS[held])
        assert scenario(scripted, fill) == scenario(function, fill)


def open_resource(holder):
    return Resource(holder.on_death)


def from_a_helper(holder, x):
    resource = open_resource(holder)
    holder.stage = 1
    for item in x:
        x = x + item
    resource = None
    holder.stage = 2
    return x.sum() * holder.gain, resource


def kept_in_a_local(holder, x):
    for item in x:
        x = x + item
    former = holder.held  # noqa: F841
    holder.stage = len(x)
    holder.held = None
    holder.stage = 2
    return x.sum() * holder.gain


def from_a_queue(holder, x):
    holder.stage = 1
    holder.items.append(None)
    holder.stage = 2
    return x.sum() * holder.gain


def in_each_member(holder, x):
    for member in holder.items:
        holder.stage += 1
        member.held = None
    return x.sum() * holder.gain


def members(holder, make):
    holder.items = [Holder() for _ in range(40)]
    holder.items[7].held = make()


@pytest.mark.parametrize(
    ("function", "fill"),
    [
        (from_a_helper, lambda holder, make: None),
        (kept_in_a_local, lambda holder, make: setattr(holder, "held", make())),
        (from_a_queue, lambda holder, make: setattr(holder, "items", deque([make()], 1))),
        (in_each_member, members),
    ],
)
def test_an_object_dies_when_it_does_in_python(function, fill):
    scripted = recursive.script(function)
    if function is in_each_member:
        scenario(scripted, lambda holder, make: members(holder, lambda: None))
    for _ in range(3):
        assert scenario(scripted, fill) == scenario(function, fill)


def test_a_finaliser_that_stays_alive_does_not_keep_code_from_being_native():
    class Owner(Holder):
        def __del__(self):
            pass

    owner = Owner()
    owner.held = [owner]
    recursive.script(in_attribute, require_native=True)(owner, np.ones(3))


def test_code_that_asks_who_owns_an_array_hears_what_numpy_says():
    def ask(x):
        for _ in range(2):
            x = x + 1
        tiled = np.tile(x, 2)
        spaced = np.linspace(0, 1, 4)
        return tiled.base is None, spaced.flags.owndata

    assert recursive.script(ask)(np.ones((2, 3))) == ask(np.ones((2, 3)))


def chain(length, end):
    return functools.reduce(lambda tail, _: [tail], range(length), end)


@pytest.mark.parametrize("is_there_at_first", [False, True])
@pytest.mark.parametrize(
    "bury",
    [
        lambda it: chain(60, [[it]] * 2),
        lambda it: chain(2500, it),
        lambda it: [*map(float, range(5000)), it],
    ],
)
def test_a_finaliser_runs_on_time_however_deep_it_lies(bury, is_there_at_first):
    def fill(holder, make):
        holder.held = bury(make())

    scripted = recursive.script(in_attribute)
    for _ in range(0 if is_there_at_first else 20):
        scenario(scripted, lambda holder, _: fill(holder, object))
    assert scenario(scripted, fill) == scenario(in_attribute, fill)


def test_what_is_only_moved_or_seldom_dropped_may_be_of_any_size():
    def step(holder, is_reset):
        holder.items, holder.held = holder.held, holder.items
        if is_reset[0]:
            holder.table = None

    scripted, holder = recursive.script(step, require_native=True), Holder()
    holder.items, holder.held, holder.table = ([0.5] * 5000 for _ in range(3))
    for _ in range(40):
        scripted(holder, np.zeros(1))
    assert scripted.misses == 1


def from_two_places(holder, x):
    holder.stage = 1
    holder.held = None
    holder.stage = 2
    holder.table = None
    holder.stage = 3
    return holder.gain


def after_a_move(holder, x):
    holder.items = holder.held
    holder.held = holder.table = None
    holder.stage = 1
    for item in x:
        x = x + item
    holder.items = None
    holder.stage = 2
    return holder.gain


def in_a_loop(holder, x):
    holder.table = None
    for i in range(int(x.sum())):
        holder.stage = i
        holder.held = None
    return holder.gain


def from_a_list_too(holder, x):
    holder.held = None
    holder.stage = len(holder.table[0])
    holder.table[0] = None
    holder.stage = 2
    return holder.gain


@pytest.mark.parametrize("depth", [60, 200])
@pytest.mark.parametrize("function", [from_two_places, after_a_move, in_a_loop, from_a_list_too])
def test_a_deep_finaliser_runs_on_time_however_many_references_are_dropped(function, depth):
    def fill(holder, make):
        shared = chain(depth, make())
        holder.held, holder.table = [shared], [shared]

    scripted = recursive.script(function)
    scenario(scripted, lambda holder, _: fill(holder, object))
    assert scenario(scripted, fill) == scenario(function, fill)


def test_a_result_is_a_view_of_a_temporary_where_numpys_is():
    def make(x, picks, count):
        count = int(count[0])
        spaced = np.linspace(0, 1, 4), np.linspace(0, 1, 4, dtype="f4"), np.linspace(0, 1, count)
        picked = x[:, picks], x[picks], np.take(x[:1], picks, 1)
        return np.tile(x, 2), np.tile(x, count), np.cross(x, x), *spaced, *picked

    scripted = recursive.script(make, require_native=True)
    for count in (3, 1):
        inputs = np.arange(9.0).reshape(3, 3), np.array([2, 0]), np.array([count])
        for found, expected in zip(scripted(*inputs), make(*inputs), strict=True):
            assert found.flags.owndata == expected.flags.owndata
            np.testing.assert_array_equal(found, expected, strict=True)
