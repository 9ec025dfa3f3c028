"""Reading, assigning and calling through a `ScriptModule`."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import pytest

from recursive import ArgumentError, Attribute, Parameter, ScriptModule, script


class Add:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, x):
        return x + self.amount


class Chain:
    depth: Final = 2
    steps: list[Add]
    limit: float
    __constants__ = ("shape",)

    def __init__(self):
        self.steps = [Add(1), Add(10)]
        self.named = {"first": self.steps[0], "rest": (self.steps[1], 0)}
        self.limit = None
        self.shape = [2, 3]
        self.log: list[int] = []
        self.label = Attribute("a", str)
        self.weight = Parameter(np.ones(1))
        self._gain = 1

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x * self._gain

    def pick(self, index):
        return self, self.steps[index]

    def holds(self, step: Add):
        return any(step is each for each in self.steps)

    @property
    def gain(self):
        return self._gain

    @gain.setter
    def gain(self, value):
        self._gain = 2 * value

    @staticmethod
    def double(x):
        return 2 * x

    @classmethod
    def name(cls):
        return cls.__name__

    def __len__(self):
        return len(self.steps)

    def __getitem__(self, index):
        return self.steps[index]

    def __iter__(self):
        yield from self.steps

    def __neg__(self):
        return -self._gain


@pytest.fixture
def chain():
    return script(Chain())


def test_handles_are_stable(chain):
    assert isinstance(chain.steps[0], ScriptModule) and isinstance(chain.steps[0], Add)
    assert chain.steps[0] is chain.named["first"] is chain[0]
    assert chain.steps[1] is chain.named["rest"][0]
    assert chain.forward is chain.forward
    assert (chain.original_name, chain.steps[0].original_name) == ("Chain", "Add")


def test_handles_cross_calls_in_both_directions(chain):
    me, step = chain.pick(1)
    assert me is chain and step is chain.steps[1]
    assert chain.holds(step) and not chain.holds(Add(10))


def test_every_kind_of_member(chain):
    assert (chain.double(2), chain.name(), len(chain), -chain) == (4, "Chain", 2, -1)
    assert [step(0) for step in chain] == [1, 10]
    chain.gain = 2
    assert (chain.gain, chain(0)) == (4, 44)
    assert {"steps", "pick", "train"} <= set(dir(chain))
    assert not hasattr(chain, "nonesuch") and not hasattr(chain, "__add__")


def test_assignment_takes_effect_on_the_next_call(chain):
    assert chain(0) == 11
    chain.steps[0].amount = 0.5
    assert chain(0) == 10.5
    chain.steps = [chain.steps[1], outside := Add(5)]
    outside.amount = 0
    assert chain(0) == 15


def test_containers_write_through(chain):
    chain.log.append(1)
    chain.steps.append(Add(100))
    chain.steps += [chain.steps[0]]
    del chain.steps[1]
    assert (chain(0), chain.log, type(chain.log)) == (102, [1], list)
    assert isinstance(chain.steps, list) and isinstance(chain.named, dict)
    chain.named.update(extra=Add(3))
    assert isinstance(chain.named.pop("extra"), ScriptModule)
    assert list(chain.named) == ["first", "rest"]


def test_failed_write_to_a_container_changes_nothing(chain):
    with pytest.raises(ArgumentError, match=r"Chain.steps\[2\]: expected Add, found int"):
        chain.steps.append(3)
    assert chain(0) == 11


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("depth", 3, "Chain.depth is a constant"),
        ("shape", [1], "Chain.shape is a constant"),
        ("limit", "a", r"Chain.limit: expected float \| None, found str"),
        ("log", [1, None], r"Chain.log\[1\]: expected int, found None"),
        ("label", 1, "Chain.label: expected str, found int"),
        ("label", Parameter(np.ones(1)), "Chain.label: expected str, found np.ndarray"),
        ("weight", 1.0, "Chain.weight: expected np.ndarray or None for a parameter, found float"),
    ],
)
def test_bad_assignment_changes_nothing(chain, name, value, message):
    before = getattr(chain, name)
    with pytest.raises(ArgumentError, match=message):
        setattr(chain, name, value)
    assert getattr(chain, name) == before
    assert len(list(chain.parameters())) == 1


def test_good_assignments_are_not_converted(chain):
    for value in (1, np.float32(2), None):
        chain.limit = value
        assert chain.limit is value


def test_replacing_a_method(chain):
    assert chain(1) == chain.forward(1) == 12
    chain.forward = lambda x: -x
    assert chain(1) == chain.forward(1) == -1
    del chain.forward
    assert chain(1) == 12


def test_a_method_that_replaces_itself():
    class Warm:
        def forward(self):
            self.forward = self.steady
            return "first"

        def steady(self):
            return "later"

    fast = script(Warm())
    assert [fast(), fast(), fast.forward()] == ["first", "later", "later"]


def test_the_users_names_win():
    class Learner:
        def __init__(self):
            self.parameters = {"w": Parameter(np.ones(1))}

        def forward(self):
            self.code = 7

        def train(self, data):
            return len(data)

    fast = script(Learner())
    assert "def forward" in fast.code
    fast()
    assert (fast.train([1, 2]), list(fast.parameters), fast.code) == (2, ["w"], 7)
    assert fast.eval().training is False
    assert ScriptModule.train(fast).training is True
    assert len(list(ScriptModule.parameters(fast))) == 1


def test_submodule_made_by_compiled_code():
    class Lazy:
        def forward(self):
            self.step = Add(2)
            return self.step

    fast = script(Lazy())
    assert type(fast()) is Add
    assert isinstance(fast.step, ScriptModule) and fast.step is fast.step
    fast.alias = fast.step
    fast.alias.amount = 3
    assert fast.step(0) == 3


def test_dataclass_state_compares_and_stays_frozen():
    @dataclass(frozen=True)
    class Config:
        rate: float

        def forward(self):
            return self.rate

    fast = script(Config(0.5))
    assert fast == Config(0.5) and Config(1) != fast
    assert hash(fast) == hash(Config(0.5))
    with pytest.raises(AttributeError):
        fast.rate = 1.0
