"""A repeated read, assignment or call through a handle runs no Python, and skips no check."""

import copy
import gc
import io
import operator
import sys
import weakref
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np
import pytest
from numpy.typing import NDArray

from recursive import (
    ArgumentError,
    Attribute,
    Module,
    Parameter,
    ScriptModule,
    freeze,
    load,
    save,
    script,
)


class Part:
    def __init__(self, size=1):
        self.size = size


class Model(Module):
    depth: Final = 2
    rate: float
    mode: Literal["a", "b"]
    table: NDArray[np.float32]
    default = 5

    def __init__(self):
        super().__init__()
        self.count, self.rate, self.mode, self.history = 0, 0.5, "a", [1.0]
        self.table, self.weight = np.ones(2, np.float32), Parameter(np.ones((40, 40)))
        self.part, self.generator = Part(), np.random.default_rng(0)

    def forward(self, x=1):
        return self.count + x

    def other(self):
        return -self.count

    @property
    def twice(self):
        return 2 * self.count


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0

    def forward(self):
        return self.count


def python_calls(statement, warm_up=3, **names):
    """How many Python functions the statement calls, once it has run a few times."""
    code, events = compile(statement, "<statement>", "exec"), []
    for _ in range(warm_up):
        exec(code, names)
    sys.setprofile(lambda frame, event, _: event == "call" and events.append(frame.f_code))
    try:
        exec(code, names)
    finally:
        sys.setprofile(None)
    return [it.co_name for it in events if it is not code]


def warmed(module, **values):
    for name, value in [*values.items()] * 2:
        setattr(module, name, value)
        getattr(module, name)
    return module


def reloaded(module):
    save(module, stream := io.BytesIO())
    return load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(
    "statement",
    [
        "m.count += 1",
        "m.rate = 1; m.rate = 0.5",
        "m.weight = m.weight * 1",
        "m.table = m.table.copy()",
        "m.history = [*m.history, 2.0]",
        "m.part.size += 1",
        "m.generator = m.generator",
        "m.training = not m.training",
        "m.default, m.depth, m.forward, m.other",
        "getattr(m, ''.join(['cou', 'nt']))",
    ],
)
def test_access_runs_no_python(statement):
    assert python_calls(statement, m=script(Model())) == []


@pytest.mark.parametrize("statement", ["m()", "m(x=2)", "m.other()", "m.twice", "[*map(m, [1])]"])
def test_calls_run_none_of_our_python(statement):
    assert set(python_calls(statement, m=script(Model()))) <= {"__call__", *vars(Model)}


def test_one_access_is_enough_to_warm_up():
    class Fresh(Slotted):
        pass

    fast = script(Fresh())
    fast.count += 1
    assert python_calls("m.count += 1", warm_up=0, m=fast) == []


def test_other_kinds_of_module():
    assert python_calls("m.count += 1", m=script(Slotted())) == []
    loaded = reloaded(script(Model()))
    assert python_calls("m.count += 1; m.table = m.table", m=loaded) == []
    assert loaded() == 5


def test_every_way_of_calling_a_method():
    fast = script(Model())
    method = fast.forward
    assert [method(1), method(*[1]), method(x=1), *map(method, [1]), fast(**{"x": 1})] == [1] * 5


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("rate", 1.0, "fast"),
        ("mode", "b", "c"),
        ("table", np.ones(1, np.float32), np.ones(1)),
        ("weight", np.ones(1), 1.0),
        ("training", False, 0),
    ],
)
def test_checks_still_apply(name, good, bad):
    fast = warmed(script(Model()), **{name: good})
    with pytest.raises(ArgumentError, match=f"Model.{name}"):
        setattr(fast, name, bad)
    assert getattr(fast, name) is good


def test_checks_that_come_later_apply():
    fast = warmed(script(Model()), count=1, extra=1.0)
    fast.count = Attribute(1, int)
    fast.register_parameter("extra", None)
    fast.count = 2
    for name, value in [("count", 0.5), ("extra", 1.0)]:
        with pytest.raises(ArgumentError):
            setattr(fast, name, value)


def test_constants_stay():
    frozen = freeze(script(Model()))
    for _ in range(3):
        for module, name in [(frozen, "count"), (script(Model()), "depth")]:
            with pytest.raises(ArgumentError, match="constant"):
                setattr(module, name, getattr(module, name))
        with pytest.raises(ValueError, match="read-only"):
            np.add.at(frozen.weight, 0, 1)


def test_values_that_need_converting_get_it():
    fast = warmed(script(Model()), history=[1.0], weight=np.ones((2, 3)).T)
    fast.history = [outside := Part()]
    assert isinstance(fast.history[0], ScriptModule) and fast.history[0].__target__ is not outside
    weight = fast.weight
    fast.weight = fast.state_dict()["weight"]  # a read-only copy, which stands for its source
    assert fast.weight is weight


def test_a_replaced_submodule_is_freed():
    fast = warmed(script(Model()), history=[1.0])
    fast.history = [Part()]
    parts = [weakref.ref(it.__target__) for it in (fast.part, fast.part, fast.history[0])]
    fast.part, fast.history = Part(2), [1.0]
    gc.collect()
    assert [part() for part in parts] == [None] * 3 and fast.part.size == 2


def test_changes_to_the_class_are_seen():
    class Changing(Model):
        pass

    fast = warmed(script(Changing()), count=1)
    assert (fast.other(), fast.other(), fast.twice, fast.default, fast()) == (-1, -1, 2, 5, 2)
    Changing.count = property(lambda self: 7, lambda self, value: vars(self).update(rate=value))
    Changing.other, Changing.twice, Changing.default = lambda self: "new", 0, 6
    Changing.forward = lambda self: "forward"
    fast.count = 3
    assert (fast.count, fast.rate, fast.other(), fast.twice, fast.default) == (7, 3, "new", 0, 6)
    assert fast() == "forward"


def test_changes_to_the_instance_are_seen():
    fast = warmed(script(Model()), count=1)
    assert fast.other() == fast.other() == -1 and fast() == fast() == 2
    vars(fast.__target__).update(other=lambda: "own", forward=lambda: "main")
    assert (fast.other(), fast()) == ("own", "main")
    del fast.count
    assert not hasattr(fast, "count")
    fast.count = 4
    assert (fast.count, copy.deepcopy(warmed(script(Model()), count=2)).count) == (4, 2)


def test_the_users_hooks_run_every_time():
    @dataclass
    class Counting:
        count: int = 0

        def __setattr__(self, name, value):
            vars(self)[name] = value + 1

        def forward(self):
            return self.count

    assert warmed(script(Counting()), count=1).count == 2


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_module_has_no_attributes_but_those_of_its_object(is_warm):
    class Fresh(Model):
        pass

    fast = warmed(script(Fresh()), count=0) if is_warm else script(Fresh())
    with pytest.raises(AttributeError, match="count"):
        object.__setattr__(fast, "count", 5)
    vars(fast)["count"] = 7
    assert (fast.count, fast.__dict__["count"], fast()) == (7, 7, 8)


def test_setattr_that_is_called_by_hand():
    fast, assign = warmed(script(Model()), count=0), operator.call
    assign(ScriptModule.__setattr__, fast, "count", 1)
    assign(ScriptModule.__setattr__, fast, "count", value=fast.count + 1)
    assert fast.count == 2
    for arguments in [(fast, "count"), (0.5, "count", 1)]:
        with pytest.raises((TypeError, AttributeError)):
            assign(ScriptModule.__setattr__, *arguments)


def test_many_names():
    fast = warmed(script(Model()), **{f"a{i}": i for i in range(200)})
    assert [getattr(fast, f"a{i}") for i in range(200)] == [*range(200)]
    assert fast.other() == fast.other() == 0


def test_references_are_counted():
    fast, value = script(Model()), np.ones(3)
    method, before = warmed(fast, count=value).other, sys.getrefcount(value)
    counts = sys.getrefcount(method), sys.getrefcount(fast.part)
    for _ in range(100):
        fast.count = fast.count
        assert fast.other is method and fast.part.size == 1
    assert (sys.getrefcount(method), sys.getrefcount(fast.part)) == counts
    assert sys.getrefcount(value) == before


def test_only_numpys_arithmetic_tests_the_error_state():
    def unused_quotient(x):
        x / 0
        return 1

    def total(x):
        return x + 1.5

    assert "float_errors_pass" not in str(script(total).graph_for(1.0))
    fast = script(unused_quotient)
    with np.errstate(all="ignore"):
        assert fast(np.float64(1)) == 1
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        fast(np.float64(1))
