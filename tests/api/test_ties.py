"""Two ways to one object stay two ways to one object, in `script`, `deepcopy` and `pickle`."""

import collections
import copy
import functools
import gc
import io
import itertools
import operator
import pickle
import threading
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from recursive import ArchiveError, Parameter, grad, ignore, script

OUTSIDE = None


class Part:
    def __init__(self):
        self.n = 0

    def count(self):
        return self.n


class Model:
    """`forward` changes all its state, and `look` has some other way to a piece of that."""

    def __init__(self, way=lambda _: None):
        self.n, self.part, self.table, self.array = 0, Part(), {"n": 0}, np.zeros(2)
        self.items, self.stream = [0], io.BytesIO()
        self.way = way(self)

    def forward(self):
        self.n += 1
        self.part.n += 1
        self.table["n"] += 1
        self.array += 1
        self.items[0] += 1
        self.stream.write(b"a")
        return self.look()

    def capture(self, value):
        return lambda: value


def with_dict_of(owner):
    other = Part()
    other.__dict__ = owner.__dict__
    return other


WAYS = {
    "the model's dict": (vars, lambda it, _: it["n"]),
    "a part's dict": (lambda m: vars(m.part), lambda it, _: it["n"]),
    "an object on the model's dict": (with_dict_of, lambda it, _: it.n),
    "an object on a part's dict": (lambda m: with_dict_of(m.part), lambda it, _: it.n),
    "values": (lambda m: m.table.values(), lambda it, _: sum(it)),
    "mapping proxy": (lambda m: types.MappingProxyType(m.table), lambda it, _: it["n"]),
    "proxy of a dict": (lambda m: types.MappingProxyType(vars(m.part)), lambda it, _: it["n"]),
    "chain map": (lambda m: collections.ChainMap(m.table), lambda it, _: it["n"]),
    "iterator": (lambda m: iter(m.items), lambda it, _: next(it)),
    "flat iterator": (lambda m: m.array.flat, lambda it, _: it[0]),
    "memoryview": (lambda m: memoryview(m.array), lambda it, _: it[0]),
    "partial": (lambda m: functools.partial(np.sum, m.array[1:]), lambda it, _: it()),
    "sparse": (
        lambda m: sparse.csr_array((m.array[:], [0, 1], [0, 2]), copy=False),
        lambda it, _: it.sum(),
    ),
    "thread": (lambda m: threading.Thread(args=m.items), lambda it, _: it._args[0]),
    "text stream": (lambda m: io.TextIOWrapper(m.stream), lambda it, _: it.buffer.tell()),
    "weak keys": (lambda m: weakref.WeakKeyDictionary({m.part: 1}), lambda it, m: it.get(m.part)),
    "weak values": (lambda m: weakref.WeakValueDictionary(a=m.part), lambda it, _: it["a"].n),
    "weak set": (lambda m: weakref.WeakSet([m.part]), lambda it, m: m.part in it),
    "weak method": (lambda m: weakref.WeakMethod(m.part.count), lambda it, _: it()()),
    "id of the model": (lambda m: {id(m): 1}, lambda it, m: it.get(id(m))),
    "id of a part": (lambda m: {id(m.part)}, lambda it, m: id(m.part) in it),
    "hash of a part": (lambda m: {hash(m.part)}, lambda it, m: hash(m.part) in it),
    "ctypes": (lambda m: np.ctypeslib.as_ctypes(m.array), lambda it, _: it[0]),
    "id of an array": (lambda m: id(m.array), lambda it, m: id(m.array) == it),
}


def by_attribute(way, read):
    class Holding(Model):
        def look(self):
            return read(self.way, self)

    return Holding(way)


def by_own_closure(way, read):
    class Capturing(Model):
        def look(self):
            return read(self.way(), self)

    return Capturing(lambda model: model.capture(way(model)))


def by_callers_closure(way, read):
    model = by_own_closure(lambda _: None, read)
    value = way(model)
    model.way = lambda: value
    return model


def by_global(way, read):
    class Naming(Model):
        def look(self):
            return read(OUTSIDE, self)

    globals()["OUTSIDE"] = way(model := Naming())
    return model


def by_class_attribute(way, read):
    class Borg(Model):
        def look(self):
            return read(Borg.shared, self)

    Borg.shared = way(model := Borg())
    return model


@pytest.mark.parametrize(
    "build", [by_attribute, by_own_closure, by_callers_closure, by_global, by_class_attribute]
)
@pytest.mark.parametrize("way", WAYS)
def test_a_second_way_to_the_state_sees_a_change(way, build):
    expected = build(*WAYS[way]).forward()
    assert expected and script(build(*WAYS[way]), optimize=False)() == expected


@pytest.mark.parametrize("way", [it for it in WAYS if it.startswith(("weak", "the", "val", "spa"))])
def test_a_second_way_that_can_be_copied_leaves_the_original_alone(way):
    script(model := by_attribute(*WAYS[way]), optimize=False)()
    assert (model.n, model.part.n, model.table["n"], model.array[0]) == (0, 0, 0, 0)


class Calling:
    def __init__(self, callback):
        self.callback = callback

    def forward(self):
        self.callback(1)


@pytest.mark.parametrize(
    "bind",
    [
        lambda array: array[1:].fill,
        lambda array: functools.partial(np.copyto, array[1:]),
        lambda array: functools.partial(lambda arrays, x: arrays[0][1:].fill(x), (array,)),
    ],
)
def test_a_callback_on_a_view_or_a_tuple_reaches_the_callers_array(bind):
    script(Calling(bind(array := np.zeros(2))), optimize=False)()
    assert_array_equal(array, [0, 1])


def test_a_callback_on_a_view_of_the_models_own_memory_is_bound_to_the_copy():
    model = Calling(None)
    model.array = np.zeros(3)[1:]
    model.callback = model.array[1:].fill
    (fast := script(model, optimize=False))()
    assert_array_equal([fast.array, model.array], [[0, 1], [0, 0]])


def test_a_class_attribute_is_found_through_subclasses():
    class Plugin:
        pass

    class Logging(Plugin):
        pass

    Logging.log = []

    class Host(Calling):
        def forward(self):
            self.callback.append(1)
            return len(Plugin.__subclasses__()[0].log)

    assert script(Host(Logging.log), optimize=False)() == 1


class Comparing(Part):
    def forward(self):
        self.n += 1
        return OUTSIDE is self, OUTSIDE.n


@pytest.mark.parametrize("optimize", [False, True])
def test_a_global_that_is_bound_later_tells_the_original_from_the_copy(optimize, monkeypatch):
    model = Comparing()
    fast, plain = script(model, optimize=optimize), copy.deepcopy(model)
    monkeypatch.setitem(globals(), "OUTSIDE", model)
    assert fast() == plain.forward() == (False, 0)


class Linear:
    def __init__(self, order="C"):
        self.weight = Parameter(np.zeros((2, 3), order=order))
        self.row = self.weight[0]

    def forward(self):
        return self.weight.sum(), self.row.sum()


class Restored(Linear):
    def __getstate__(self):
        return {name: it for name, it in vars(self).items() if name != "secret"}

    def __setstate__(self, state):
        vars(self).update(state)


class Optimiser:
    def __init__(self, weight):
        self.weights = [weight]

    def forward(self):
        for weight in self.weights:
            weight += 1


def repickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, repickled])
@pytest.mark.parametrize("model", [Linear, Restored, functools.partial(Linear, "F")])
@pytest.mark.parametrize(
    "optimiser",
    [
        lambda plain, fast: script(Optimiser(plain.weight), optimize=False),
        lambda plain, fast: script(Optimiser(fast.weight), optimize=False),
        lambda plain, fast: Optimiser(fast.weight),
    ],
)
def test_a_model_and_its_optimiser_are_copied_together(optimiser, model, duplicate, step):
    fast = script(plain := model(), optimize=False)
    pair = (fast, optimiser(plain, fast))
    for _ in range(2):
        new_model, new_optimiser = duplicate(pair[::step])[::step]
        new_optimiser.forward()
        assert new_model() == (6, 3)
    assert fast() == (0, 0)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("model", [Linear, Restored, functools.partial(Linear, "F")])
def test_a_module_is_pickled_together_with_an_optimiser_over_its_original(model, step):
    fast = script(plain := model(), optimize=False)
    for _ in range(2):
        together = fast, Optimiser(plain.weight), plain
        new_model, optimiser, new_plain = repickled(together[::step])[::step]
        optimiser.forward()
        assert new_model() == (6, 3) and new_plain.weight.sum() == 6
    assert fast() == (0, 0)


def test_a_pickle_has_each_array_once_and_only_those_that_are_saved():
    model = Restored()
    model.weight, model.secret = Parameter(np.arange(9.0, 99)), Parameter(np.arange(100.0, 200))
    fast = script(model, optimize=False)
    assert pickle.dumps(fast).count(model.weight.tobytes()) == 1
    held = fast.weight, fast.secret
    assert pickle.dumps(fast).count(model.weight.tobytes()) == 1
    assert model.secret.tobytes() not in pickle.dumps(fast)
    assert_array_equal(repickled(fast).weight, held[0])


class Registered:
    def __init__(self):
        self.part = Part()

    def forward(self, items):
        found = [OUTSIDE is self, self is not OUTSIDE, OUTSIDE is None]
        for item in items:
            found += [item is self, item is self.part, item is OUTSIDE]
        return found

    def addresses(self, items):
        same = [operator.is_(it, self) for it in items]
        return id(OUTSIDE) == id(self), [it == id(self) for it in map(id, items)], same


@pytest.mark.parametrize("optimize", [False, True])
def test_a_script_module_is_its_object_to_compiled_code(optimize, monkeypatch):
    def use(model):
        monkeypatch.setitem(globals(), "OUTSIDE", model)
        lists = [model], [model.part], [model, Registered()]
        return [(model.forward(items), model.addresses(items)) for items in lists]

    assert use(script(Registered(), optimize=optimize)) == use(Registered())


def test_native_code_tells_whether_a_script_module_is_its_object(monkeypatch):
    class Asking:
        def forward(self, items):
            return OUTSIDE is self, items[0] is self

    one, other = (script(Asking(), require_native=True) for _ in range(2))
    for module in (one, other):
        monkeypatch.setitem(globals(), "OUTSIDE", module)
        assert one([module]) == (module is one, module is one)


class Gain:
    def __init__(self):
        self.gain = 2.0

    def forward(self, x):
        return x * self.gain


class Amplifier:
    def __init__(self):
        self.stages = [Gain(), Gain()]

    def forward(self, x):
        return self.stages[1].forward(x)

    def first(self, x):
        return self.stages[0].forward(x)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, repickled])
def test_a_module_stays_one_with_its_parts_and_methods(duplicate):
    def use(model):
        first, model, stage, method = duplicate(
            (model.first, model, model.stages[1], model.stages[1].forward)
        )
        stage.gain, model.stages[0].gain = 5.0, 7.0
        return model.forward(1.0), method(1.0), first(1.0), model.stages[1] is stage

    assert use(script(Amplifier())) == use(Amplifier())


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, repickled])
def test_a_module_stays_one_with_its_gradient(duplicate, order):
    fast = script(Amplifier())
    model, slope = duplicate((fast, grad(fast))[::order])[::order]
    model.stages[1].gain = 5.0
    assert (model(1.0), slope(1.0), fast(1.0)) == (5.0, 5.0, 2.0)


class Cubic:
    def __init__(self):
        self.weight, self.gain = Parameter(np.ones(1)), 1.0

    def loss(self, x):
        return (self.weight * self.gain * x**3).sum()


@pytest.mark.parametrize("order", [1, -1])
def test_a_plain_model_stays_one_with_its_gradients(order):
    plain = Cubic()
    plain.step = grad(plain.loss, "parameters")
    plain.weight = plain.weight * 2  # which takes off the mark
    model, curvature = repickled((plain, grad(grad(plain.loss)))[::order])[::order]
    model.gain = 5.0
    assert (curvature(1.0), model.step(2.0)["weight"].item()) == (60.0, 40.0)


def test_a_model_cannot_follow_its_part_in_one_pickle():
    fast = script(Amplifier())
    with pytest.raises(ArchiveError, match="put the whole model first"):
        pickle.dumps((fast.stages[0], fast))


def test_a_pickle_takes_nothing_from_another_that_is_still_open():
    fast = script(Amplifier())
    for earlier, later in itertools.permutations([fast, fast.stages[0]]):
        alone = pickle.dumps(later)
        (pickler := pickle.Pickler(io.BytesIO())).dump(earlier)
        assert len(beside := pickle.dumps(later)) < len(alone) + 100
        assert pickle.loads(beside)(1.0) == 2.0
        pickler.clear_memo()


GAINS = {}


class Listed(Amplifier):
    def forward(self):
        return GAINS.get(id(self)), GAINS.get(id(self.stages[0])), GAINS.get(self), id(self)


class Hashed(Listed):
    def __hash__(self):
        return id(self)


class Notifying:
    def forward(self, table, look_up):
        table[id(self)] = 1.0
        return self.total(table, look_up)

    def total(self, table, look_up):
        total = 0.0
        for _ in range(3):
            total += look_up(table, self)
        return total


def test_a_plain_callback_finds_the_id_that_compiled_code_does():
    def key_of(model):
        return id(model)

    look_up = ignore(lambda table, model: table.get(key_of(model), 0.0))
    fast, table = script(Notifying()), {}
    assert {fast(table, look_up) for _ in range(600)} == {3.0} and [*table] == [id(fast)]
    assert {fast.total(table, look_up) for _ in range(600)} == {3.0}


def test_a_table_may_be_keyed_by_a_module_or_by_its_id(monkeypatch):
    fast, hashed = script(Listed()), script(Hashed())
    monkeypatch.setitem(
        globals(), "GAINS", {id(fast): 1, id(fast.stages[0]): 2, fast: 3, hashed: 4}
    )
    assert {fast() for _ in range(600)} == {(1, 2, 3, id(fast))} and hashed()[2] == 4
    stage = weakref.ref(fast.stages[0].__target__)
    fast.stages[0] = Gain()
    gc.collect()
    assert stage() is None
