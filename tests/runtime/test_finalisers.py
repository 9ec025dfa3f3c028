"""A finaliser runs at the assignment that lets go of its object, and sees what Python shows it."""

import weakref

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
