"""The compiler's `dataclass`, with the standard one as the oracle."""

import copy
import dataclasses
import inspect
from dataclasses import field

import pytest

from recursive.annotations import lazy_dataclasses

OPTIONS = [
    {},
    {"frozen": True},
    {"frozen": True, "eq": False},
    {"frozen": True, "slots": True},
    {"slots": True, "repr": False},
]


def behaviour(dataclass, options):
    @dataclass(**options)
    class Base:
        size: int
        note: str = field(default="", compare=False, kw_only=True)

    @dataclass(**options)
    class Derived(Base):
        items: tuple = field(default_factory=tuple, repr=False)
        seen: bool = field(default=False, init=False)

        def __post_init__(self):
            made.append(self.size)

    made, outcomes = [], []
    one = Derived(1, (2,), note="a")
    for attempt in [
        lambda: [(it.name, it.kind) for it in inspect.signature(Derived).parameters.values()],
        lambda: dataclasses.astuple(Derived(3)),
        lambda: Derived(),
        lambda: Derived(1, (), "a"),
        lambda: repr(one).partition(" at 0x")[0],
        lambda: (one == Derived(1, (2,)), one == Derived(1), Base(1) == Derived(1), one == 1),
        lambda: len({one, Derived(1, (2,)), Derived(2)}),
        lambda: dataclasses.astuple(dataclasses.replace(one, size=4)),
        lambda: dataclasses.astuple(copy.deepcopy(one)),
        lambda: setattr(one, "size", 5),
        lambda: delattr(one, "size"),
    ]:
        try:
            outcomes.append(attempt())
        except Exception as error:
            outcomes.append(type(error))
    return outcomes, made, Derived.__match_args__


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_it_behaves_as_the_standard_one(options):
    expected = behaviour(dataclasses.dataclass, options)
    assert behaviour(lazy_dataclasses.dataclass, options) == expected


def test_methods_of_the_class_stay_and_the_rest_wait_for_their_first_use():
    @lazy_dataclasses.dataclass(frozen=True)
    class Point:
        x: int

        def __eq__(self, other):
            return True

    assert not inspect.isfunction(vars(Point)["__init__"])
    assert len({Point(1), Point(1)}) == 1 and Point(1) == 2
    assert inspect.isfunction(vars(Point)["__init__"])
