"""`save` and `pickle` take an object's state as its class gives it, and `load` restores it so."""

import copy
import copyreg
import os
import pickle
import threading
from collections import deque

import numpy as np
import pytest
from archives import loaded, reloaded, saved

import recursive
from recursive import ArchiveError, script


def repickled(value):
    return pickle.loads(pickle.dumps(value))


class Client:
    def __init__(self):
        self.size, self.token = 3, "hunter" + "2"

    def __getstate__(self):
        return {"size": self.size}

    def forward(self, x):
        return x * self.size, hasattr(self, "token")


class Slotted:
    __slots__ = ("size", "token")

    def __init__(self):
        self.size, self.token = 3, "hunter2"

    def __getstate__(self):
        return None, {"size": self.size}

    def forward(self, x):
        return x * self.size, hasattr(self, "token")


class Guarded:
    def __init__(self, token="hunter2"):
        self.weight, self.token = np.arange(3.0), token
        self.lock, self.cache = threading.Lock(), {"old": token}

    def __getstate__(self):
        state = super().__getstate__().copy()
        del state["lock"], state["cache"]
        state.pop("token", None)
        return state

    def __setstate__(self, state):
        self.__dict__ = state
        self.lock, self.cache = threading.Lock(), {}

    def forward(self, x):
        with self.lock:
            return self.cache.setdefault(x, self.weight.sum() * x), list(self.cache)


class Reduced:
    def __init__(self, size=3):
        self.size, self.step, self.token = size, self.double, None

    def __reduce__(self):
        return Reduced, (self.size,)

    def double(self, x):
        self.size *= 2
        return x * self.size

    def forward(self, x):
        return self.step(x), self.size, self.token


class Made(Reduced):
    def __reduce__(self):
        return Made.of_size, (self.size,), {"extra": 1}

    @classmethod
    def of_size(cls, size):
        return cls(size + 1)


class Registered(Reduced):
    pass


copyreg.pickle(Registered, lambda it: (Registered, (it.size + 2,)))


def signed_in(cls):
    made = cls()
    made.token = "hunter2"
    return made


class Layer(recursive.Module):
    def __init__(self, token):
        super().__init__()
        self.weight, self.token = recursive.Parameter(np.ones(2)), token

    def __getstate__(self):
        return [np.asarray(self.weight)]

    def __setstate__(self, state):
        (self.weight,) = state
        self.total = self.weight.sum()

    def forward(self, x):
        return x * self.total


class Stacked:
    """Its hook reads what its part's hook has restored."""

    def __init__(self):
        self.layer = Layer("hunter2")
        self.layer.total = self.total = 2.0

    def __getstate__(self):
        return {"layer": self.layer}

    def __setstate__(self, state):
        vars(self).update(state, total=state["layer"].total)

    def forward(self, x):
        return self.layer.forward(x) + self.total


class Node:
    def __init__(self, name, graph):
        self.name, self.graph, self.token = name, graph, "hunter2"

    def __hash__(self):
        return hash(self.name)

    def __getstate__(self):
        return self.name, self.graph

    def __setstate__(self, state):
        self.name, self.graph = state


class Graph:
    def __init__(self):
        self.first, self.count = Node("a", self), 0
        self.weights = {self.first: 2, Node("b", self): 3}

    def __setstate__(self, state):
        self.__dict__.update(state, count=len(state["weights"]))

    def forward(self, x):
        return x * self.weights[self.first], self.first.graph is self, self.count


MODELS = [Client, Slotted, Guarded, Stacked, Graph]
MODELS += [lambda cls=cls: signed_in(cls) for cls in (Reduced, Made, Registered)]


@pytest.mark.parametrize("make", MODELS)
def test_same_as_a_plain_pickle_and_nothing_more_is_written(make):
    fast = script(make(), optimize=False)
    assert b"hunter" not in saved(fast) + pickle.dumps(fast)
    expected = repickled(make()).forward(2)
    assert loaded(saved(fast))(2) == repickled(fast)(2) == expected


def test_a_loaded_module_is_saved_and_copied_by_its_hooks_too():
    module = reloaded(Guarded())
    assert module(2) == copy.deepcopy(module)(2) == (6, [2])
    assert loaded(saved(module))(3) == (9, [3])


def test_a_module_keeps_its_mode_and_parameters():
    module = repickled(script(Stacked()).eval())
    assert not module.layer.training
    assert [name for name, _ in module.named_parameters()] == ["layer.weight"]


def test_each_unpickled_copy_restores_itself():
    data = pickle.dumps(script(Guarded(), optimize=False))
    assert pickle.loads(data).lock is not pickle.loads(data).lock


def test_a_constructor_that_code_may_call_is_kept():
    class Parent:
        def __init__(self):
            self.client = Client()

        def forward(self):
            return Client().token

    assert loaded(saved(script(Parent())))() == "hunter2"


def test_hooks_run_confined_and_only_in_load(tmp_path):
    class Opener:
        def __init__(self):
            self.path = str(tmp_path / "marker")

        def __setstate__(self, state):
            os.mkdir(state["path"])

        def forward(self):
            return 1

    data = saved(script(Opener()))
    with pytest.raises(ArchiveError, match=r"test_recipes.py:\d+.*os\.mkdir"):
        loaded(data)
    assert not list(tmp_path.iterdir())
    assert loaded(data, allow=["os"])() == 1
    assert list(tmp_path.iterdir())


def test_an_object_that_refuses_to_be_pickled_is_left_out():
    class Secret:
        def __getstate__(self):
            raise TypeError("not to be stored")

    class Holder:
        def __init__(self):
            self.secret = Secret()
            self.secret.token = "hunter" * 50_000

        def forward(self):
            return 1

    class Reader(Holder):
        def forward(self):
            return self.secret.token

    assert b"hunterhunter" not in saved(script(Holder()))
    with pytest.raises(ArchiveError, match=r"py:\d+.*Reader\.secret.*not to be stored"):
        saved(script(Reader()))


def test_a_dropped_field_is_missing_as_after_a_plain_pickle():
    class Broken(Client):
        def forward(self, x):
            return self.token

    module = loaded(saved(script(Broken())))
    with pytest.raises(AttributeError, match="token"):
        module(1)


UNITS = {}


def unit_named(name):
    return UNITS[name]


class Unit:
    def __init__(self, name, scale):
        self.name, self.scale, UNITS[name] = name, scale, self

    def __reduce__(self):
        return unit_named, (self.name,)


class Tagged(np.ndarray):
    def __reduce__(self):
        make, arguments, state = super().__reduce__()
        return make, arguments, (*state, self.tag)

    def __setstate__(self, state):
        self.tag = state[-1]
        super().__setstate__(state[:-1])


def test_objects_that_no_recipe_can_make():
    class Holder:
        def __init__(self):
            self.unit, self.array = Unit("km", 1000), np.ones(2).view(Tagged)
            self.array.tag, self.array.token = "tag", "hunter2"

        def forward(self):
            return self.unit.scale, self.unit is unit_named("km"), self.array.tag

    assert b"hunter" not in (data := saved(script(Holder())))
    assert loaded(data)() == (1000, True, "tag")


def recent(items, maxlen):
    return Recent(items, maxlen)


class Recent(deque):
    def __reduce__(self):
        return recent, (list(self), self.maxlen)


class Window:
    def __init__(self):
        self.last = Recent([1, 2], 2)

    def forward(self, x):
        self.last.append(x)
        return list(self.last)


def test_a_deque_that_a_function_restores_keeps_its_maxlen():
    assert reloaded(Window())(3) == repickled(Window()).forward(3) == [2, 3]
