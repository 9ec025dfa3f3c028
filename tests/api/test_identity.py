"""Copying never splits what was one object."""

import collections
import copy
import ctypes
import dataclasses
import enum
import functools
import mmap
import multiprocessing
import pickle
import queue
import sys
import types
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
from archives import reloaded
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import recursive
from recursive import ArgumentError, Parameter, freeze, replicate, script
from recursive.slots import unwrap


class Preset:
    def __init__(self):
        self.uses = 0

    def use(self, x):
        self.uses += x


class Holder:
    def __init__(self, held):
        self.held = held

    def forward(self, x):
        self.held[0] = x


@dataclasses.dataclass
class Options:
    preset: Preset


FAST, UNREAD, TABLE = Preset(), Preset(), np.zeros((2, 3))
BY_NAME, NESTED, OPTIONS = {"fast": [FAST]}, Holder(Holder(FAST)), Options(FAST)
SPACE, CHAIN = types.SimpleNamespace(a=FAST), collections.ChainMap({"a": FAST})
THIS = sys.modules[__name__]


class Speed(enum.Enum):
    HIGH = FAST


class Registry:
    best = FAST


class Chooser:
    def __init__(self):
        self.chosen = FAST


def helper():
    return FAST


@functools.cache
def cached():
    return Preset()


def registry_of(_):
    return Registry


def by_default(preset=FAST):
    return preset


def through_closure(preset):
    return lambda: preset


CLOSURE = through_closure(FAST)
WAYS = {
    "global": lambda self: self.held is FAST,
    "helper": lambda self: self.held is helper(),
    "container": lambda self: self.held is BY_NAME["fast"][0],
    "attributes": lambda self: self.held is NESTED.held.held,
    "namespace": lambda self: self.held is SPACE.a,
    "library": lambda self: self.held is CHAIN["a"],
    "dataclass": lambda self: Options(self.held) == OPTIONS,
    "module": lambda self: self.held is THIS.FAST,
    "class": lambda self: self.held is Registry.best,
    "own class": lambda self: self.held is self.best,
    "computed": lambda self: self.held is getattr(Registry, "BEST".lower()),
    "looked up": lambda self: self.held is getattr(registry_of("presets"), "BEST".lower()),
    "enum": lambda self: self.held is Speed.HIGH.value,
    "default": lambda self: self.held is by_default(),
    "closure": lambda self: self.held is CLOSURE(),
    "constructor": lambda self: self.held is Chooser().chosen,
}


@pytest.mark.parametrize("way", WAYS)
def test_what_a_method_can_also_reach_is_shared(way):
    model = type("Model", (Holder,), {"later": WAYS[way], "best": FAST})(FAST)
    fast = script(model, optimize=False)
    assert model.later() and fast.later()
    assert unwrap(fast) is not model


class Picky(Holder):
    def forward(self, x):
        return x * 2 if self.held is FAST else x * 3


@pytest.mark.parametrize(
    "derive",
    [
        lambda it: it,
        copy.deepcopy,
        freeze,
        lambda it: replicate(it, 1)[0],
        lambda it: copy.deepcopy(reloaded(it)),
        lambda it: pickle.loads(pickle.dumps(it)),
    ],
)
def test_every_copy_keeps_a_global_whole(derive):
    assert derive(script(Picky(FAST)))(1.0) == 2.0


def test_an_assigned_global_is_shared():
    fast = script(Picky(Preset()))
    assert fast(1.0) == 3.0
    fast.held = FAST
    assert fast(1.0) == 2.0


def test_a_cached_singleton_is_shared():
    class Model(Holder):
        def forward(self):
            return self.held is cached()

    assert script(Model(cached()), optimize=False)()


def test_a_global_that_the_code_never_reads_is_copied():
    class Model:
        def __init__(self):
            self.UNREAD = UNREAD

        def forward(self):
            self.UNREAD.use(Model.step)

        step = 1

    fast = script(Model())
    fast()
    assert (fast.UNREAD.uses, UNREAD.uses) == (1, 0)


def test_a_view_of_a_global_array_stays_one():
    class Model(Holder):
        def forward(self, x):
            self.held[0] = x
            return TABLE[1, 0]

    fast = script(Model(TABLE[1]))
    assert (fast(4.0), freeze(fast)(5.0)) == (4.0, 5.0)


def test_what_a_shared_object_holds_is_shared():
    outer = Holder([0])

    class Model:
        def __init__(self):
            self.outer, self.items = outer, outer.held

        def forward(self):
            self.items[0] = 7
            return self.outer is outer and self.outer.held[0]

    assert script(Model())() == 7


def test_a_model_that_its_code_names_is_not_copied():
    class Model:
        def __init__(self):
            self.count, self.weight = 0, Parameter(np.ones(2))

        def forward(self):
            self.count += 1
            return model.count * self.weight.sum()

    model = Model()
    fast = script(model)
    assert (fast(), fast(), fast.count) == (2, 4, 2)
    assert list(dict(fast.named_parameters())) == ["weight"]


def test_freeze_leaves_the_mode_of_a_shared_submodule_to_its_owner():
    shared = recursive.Sequential()

    class Model(Holder):
        def forward(self):
            return self.held is shared and self.held.training

    fast = script(Model(shared), optimize=False)
    with pytest.raises(ArgumentError, match=r"Model\.held is in training mode"):
        freeze(fast)
    assert freeze(fast.eval())() is False


class Reporting(Holder):
    def forward(self, x):
        self.held(x)


@pytest.mark.parametrize(
    ("make", "bind", "count"),
    [
        (list, lambda it: it.append, len),
        (set, lambda it: it.add, len),
        (dict, lambda it: it.setdefault, len),
        (collections.deque, lambda it: it.appendleft, len),
        (queue.Queue, lambda it: it.put, queue.Queue.qsize),
        (Preset, lambda it: it.use, lambda it: it.uses),
        (list, lambda it: functools.partial(it.insert, 0), len),
        (list, lambda it: functools.partial(list.append, it), len),
    ],
)
def test_a_callback_reaches_the_callers_object(make, bind, count):
    log = make()
    fast = script(Reporting(bind(log)), optimize=False)
    fast(1)
    assert count(log) == 1
    replicate(fast, 1)[0](2)
    assert count(log) > 1


def test_a_callback_into_the_models_own_owner():
    owner = Preset()
    owner.model = Reporting(owner.use)
    script(owner.model)(3)
    assert owner.uses == 3


def test_a_helper_that_only_a_bound_method_holds_is_state():
    fast = script(Reporting(Preset().use))
    fast(1)
    (replica,) = replicate(fast, 1)
    replica(2)
    assert [unwrap(it).held.__self__.uses for it in (fast, replica)] == [1, 3]


def test_the_callers_closure_keeps_what_it_has_captured():
    log = []
    model = Reporting(lambda x: log.append(x))
    model.log = log
    fast = script(model)
    fast(1)
    assert fast.log is log and log == [1]


def test_a_closure_over_its_holder_is_bound_to_the_copy():
    model = Reporting(None)
    model.seen, model.held = [], lambda x: model.seen.append(x)
    fast = script(model)
    fast(1)
    assert (fast.seen, model.seen) == ([1], [])


def test_a_closure_from_a_finished_builder_is_bound_to_the_copy():
    def build():
        part = Preset()
        made = Reporting(lambda x: part.use(x))
        made.part = part
        return made

    fast = script(model := build())
    fast(1)
    assert (fast.part.uses, model.part.uses) == (1, 0)


def test_a_submodule_in_the_callers_variable_is_shared():
    part = Preset()
    model = Reporting(lambda x: part.use(x))
    model.part = part
    fast = script(model)
    fast(1)
    assert fast.part.uses == part.uses == 1


def test_a_helper_that_the_models_closure_captures_is_searched():
    class Model(Holder):
        def __init__(self, held, find):
            self.held, self.forward = held, lambda: self.held is find()

    assert script(Model(FAST, helper), optimize=False)()


class Linear(recursive.Module):
    def __init__(self):
        super().__init__()
        self.w, self.level = Parameter(np.zeros(2)), np.zeros(2)
        self.more = {"a": [Parameter(np.zeros((2, 2)))]}

    def forward(self):
        self.w = self.w * 2


def stepped(model):
    model()
    return model


@pytest.mark.parametrize(
    "make",
    [
        Linear,
        lambda: stepped(Linear()),
        lambda: copy.deepcopy(Linear()),
        lambda: script(Linear()),
        lambda: stepped(script(Linear())),
        lambda: copy.deepcopy(script(Linear())),
        lambda: script(Linear()).astype(np.float32),
        lambda: reloaded(script(Linear())),
    ],
)
def test_a_parameter_is_shared_however_it_was_obtained(make):
    model = make()
    state = model.state_dict()
    views = [model.w[::-1], as_strided(model.w), model.more["a"][0].T, state["more.a.0"][1]]
    for array in (*model.parameters(), state["w"], *views):
        assert np.shares_memory(script(Holder(array), optimize=False).held, array)
    assert not np.shares_memory(script(Holder(model.level), optimize=False).held, model.level)


@pytest.fixture
def buffers(tmp_path):
    block = SharedMemory(create=True, size=24)
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=3)
    locked = multiprocessing.Array("d", 3)
    yield [mapped, mmap.mmap(-1, 24), block.buf, locked.get_obj(), bytearray(24)]
    block.unlink()
    block._buf = block._mmap = None  # `close` refuses while any array is on it


def test_memory_that_others_can_see_is_shared(buffers):
    for buffer in (*buffers, (ctypes.c_double * 3)()):
        fast = script(Holder(np.frombuffer(buffer)[1:]), optimize=False)
        for value, module in enumerate((fast, *replicate(fast, 1), freeze(fast)), 1):
            module(value)
            assert np.frombuffer(buffer)[1] == value
        copy.deepcopy(fast)(9)
        assert np.frombuffer(buffer)[1] == 3


def test_a_map_is_shared_as_it_is(buffers):
    for buffer in buffers[:4]:
        assert script(Holder(buffer), optimize=False).held is buffer
    copied = copy.deepcopy(script(Holder(buffers[0]), optimize=False))
    copied(1.0)
    assert (copied.held[0], copied.held.filename, buffers[0][0]) == (1, None, 0)


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_buffer_that_is_the_arrays_alone_is_copied(protocol):
    model = Holder(pickle.loads(pickle.dumps(np.zeros(999), protocol)))
    script(model, optimize=False)(1.0)
    assert not model.held.any()


def test_an_array_stays_on_the_models_own_buffer():
    model = Holder(None)
    model.raw = bytearray(4)
    model.held = np.frombuffer(model.raw, np.uint8)[2:]
    fast = script(model)
    fast(7)
    assert_array_equal([list(fast.raw), list(model.raw)], [[0, 0, 7, 0], [0, 0, 0, 0]])


def test_a_running_generator_keeps_what_it_reads():
    def watch(items):
        while True:
            yield len(items)

    class Model(Holder):
        def forward(self):
            self.held.append(0)
            return next(self.sizes)

    model = Model([])
    model.sizes = watch(model.held)
    assert script(model, optimize=False)() == 1


def test_a_submodule_that_is_assigned_twice_is_one():
    model, part = Holder([Preset()]), Holder(np.zeros(2))
    part.rng, part.names = np.random.default_rng(0), recursive.Attribute({"a"}, set[str])
    fast = script(model, optimize=False)
    fast.first = fast.second = part
    fast.held.append(Holder(part))
    fast.third = model.held[0]
    assert fast.first is fast.second is fast.held[1].held
    assert fast.third is fast.held[0]


def test_a_submodule_that_has_changed_can_replace_its_copy_but_not_join_it():
    fast, part = script(Holder(None), optimize=False), Preset()
    fast.first = part
    part.uses = 1
    with pytest.raises(ArgumentError, match=r"Holder\.second: .* copied to Holder\.first"):
        fast.second = part
    fast.first = fast.second = part
    assert fast.first is fast.second and fast.first.uses == 1
    old, fast.first, fast.second, part.uses = fast.first, None, None, 2
    fast.second = part
    assert (old.uses, fast.second.uses) == (1, 2)


def test_one_deepcopy_keeps_a_model_and_its_optimiser_together():
    model = script(Holder(Linear()), optimize=False)
    optimiser = script(Holder(model.held.w), optimize=False)
    copied, part, step, weight = copy.deepcopy((model, model.held, optimiser, model.held.w))
    step(5.0)
    assert (copied.held.w[0], model.held.w[0]) == (5, 0)
    assert part is copied.held and weight is part.w
