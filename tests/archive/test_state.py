"""Every kind of state survives an archive."""

import array
import collections
import copy
import datetime
import decimal
import fractions
import functools
import gc
import itertools
import logging
import operator
import pathlib
import pickle
import random
import re
import threading
import types
import weakref
from typing import Final

import numpy as np
import pytest
from archives import loaded, members_of, reloaded, saved
from numpy.testing import assert_array_equal

import recursive
from recursive import ArchiveError, ArgumentError, Attribute, Buffer, Parameter, script


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def forward(self):
        return self.value


def through(value, allow=()):
    return reloaded(Holder(value=value), allow, optimize=False)()


RECORD = np.dtype([("a", "<i2"), ("b", "<f8", (2,)), ("c", [("d", "S3")])], align=True)
VALUES = [
    *(None, True, 0, -(1 << 200), 1.0, -0.0, float("inf"), float("nan"), 1 - 2j),
    *("\ud800é\0", b"\xff", ..., NotImplemented, bytearray(b"ab")),
    *(range(1, 9, 2), slice(None, (1, 2))),
    *((), (1, [2.0, {"a": {3}}]), frozenset({1, (2, 3)}), {1: 2, (3,): 4, None: 5}),
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(list, a=[1]),
    collections.Counter("aab"),
    collections.ChainMap({1: 2}, {3: 4}),
    collections.deque([1, 2], maxlen=3),
    types.SimpleNamespace(a=1),
    types.MappingProxyType({"a": 1}),
    array.array("d", [1.5]),
    fractions.Fraction(1, 3),
    datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC),
    datetime.timedelta(1, 2, 3),
    re.compile("a+", re.I),
    itertools.count(3, 2),
    ValueError("no", 2),
    *(np.float32(1.5), np.float64(2), np.bool_(True), np.str_("ab"), np.str_(""), np.uint8(7)),
    *(np.datetime64("2020-01-02"), np.longdouble(1) / 3, np.zeros(1, RECORD)[0]),
    *(np.dtype(">f4"), RECORD, np.float32, float, np.tanh, np.linalg.norm, len, np.finfo("f4")),
    np.poly1d([1, 2]),
    np.polynomial.Chebyshev([1, 2], domain=[0, 1]),
    functools.partial(np.clip, a_min=0),
]  # fmt: skip


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_value_survives(value):
    got = through(copy.copy(value) if type(value) is itertools.count else value)
    assert type(got) is type(value) or got == value  # the sandbox guards some callables
    assert repr(got) == repr(value)


ARRAYS = [
    *(np.arange(6).astype(code) for code in ["?", "u1", ">i4", "f2", "c8", "c16", "U2", "m8[ms]"]),
    np.array(1.5),
    np.empty((0, 3)),
    np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0)[::-1, ::2],
    np.broadcast_to(np.arange(3), (4, 3)),
    np.ones(3, RECORD),
    np.array([[None, "a"], [(1, 2), 2.0]], object).T,
    np.array(["a", "bcd"], np.dtypes.StringDType()),
    np.ma.array([1.0, 2.0], mask=[0, 1], fill_value=7.0, hard_mask=True),
    np.ma.array([1, 2]),
    np.arange(4).reshape(2, 2).view(np.matrix),
]


@pytest.mark.parametrize("value", ARRAYS, ids=lambda a: f"{type(a).__name__}-{a.dtype}-{a.shape}")
def test_array_survives(value):
    got = through(value)
    assert (type(got), repr(got)) == (type(value), repr(value))
    assert_array_equal(got, value, strict=True)
    assert got.flags.writeable == value.flags.writeable
    assert got.strides == value.strides or not value.size


def test_views_of_one_array_still_share_it_and_it_is_stored_once():
    base = np.arange(10_000.0)
    module = script(Holder(value=[base[::-2], base, base.reshape(100, 100).T, base.view("u1")[3:]]))
    data = saved(module)
    assert len(data) < 1.1 * base.nbytes
    backwards, whole, square, raw = loaded(data)()
    whole[-1] = -1.0
    assert backwards[0] == square[-1, -1] == -1.0
    assert raw[-8:].tobytes() == whole[-1:].tobytes()


def test_views_of_an_object_array_still_share_it():
    cells = np.array([None, 1, "a"], object)
    whole, tail = through((cells, cells[1:]))
    tail[0] = "changed"
    assert list(whole) == [None, "changed", "a"]


def test_memory_between_the_elements_of_a_view_is_not_saved():
    secret = np.frombuffer(bytearray(b"aXbXcX" * 4), np.uint8)
    secret.flags.writeable = False
    assert b"X" not in members_of(saved(script(Holder(value=secret[::2]))))["arrays.safetensors"]


def test_the_arrays_are_a_safetensors_file():
    safetensors = pytest.importorskip("safetensors.numpy")
    weight = np.arange(6, dtype=np.float32).reshape(2, 3)
    member = members_of(saved(script(Holder(value=(weight, np.ones(1, "U1"))))))[
        "arrays.safetensors"
    ]
    assert_array_equal(safetensors.load(member)["0"], weight, strict=True)


def test_shared_objects_and_cycles():
    shared, ring = [1], []
    ring.append((ring,))
    child = Holder(value=shared)
    model = Holder(value=(shared, ring), left=child, right=child)
    child.parent, child.weak = model, weakref.ref(model)
    module = reloaded(model)
    got, cycle = module()
    assert cycle[0][0] is cycle and module.left.value is got
    assert module.left is module.right and module.left.parent is module
    assert module.left.weak() == module


def test_a_long_chain_needs_no_recursion():
    chain = None
    for _ in range(1200):
        chain = [chain]
    chain, length = through(chain), 0
    while chain:
        (chain,), length = chain, length + 1
    assert length == 1200


def test_tuples_nested_past_the_limit_are_refused():
    nest = functools.reduce(lambda inner, _: (inner,), range(600), ())
    with pytest.raises(ArchiveError, match=r"Holder\.value.* nested past the limit of 500"):
        saved(script(Holder(value=nest)))


@pytest.mark.parametrize("algorithm", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_generator_carries_on_and_spawns_alike(algorithm):
    rng = np.random.Generator(getattr(np.random, algorithm)(7))
    rng.random(3, np.float32), rng.spawn(1)
    got, draw = through((rng, rng.normal))
    assert draw() == rng.normal() and got.random(dtype="f4") == rng.random(dtype="f4")
    assert got.spawn(1)[0].random() == rng.spawn(1)[0].random()


def test_older_generators_keep_their_spare_gaussian():
    legacy, python = np.random.RandomState(1), random.Random(1)
    legacy.randn(), python.gauss()
    got_legacy, got_python = through((legacy, python))
    assert_array_equal(got_legacy.randn(3), legacy.randn(3))
    assert got_python.gauss() == python.gauss()


def test_the_global_generator_stays_global():
    draw, state = through((np.random.normal, np.random.mtrand._rand))
    np.random.seed(3)
    expected = np.random.normal(size=2).tolist()
    np.random.seed(3)
    assert [draw(), state.normal()] == expected


def test_bound_methods_stay_bound_to_the_loaded_state():
    log = []
    got, append, first = through((log, log.append, operator.itemgetter(0)))
    append(5)
    assert first(got) == 5 and log == []


def test_other_libraries_need_permission():
    values = (decimal.Decimal("1.5"), pathlib.Path("a/b"), logging.getLogger("some.name"))
    assert through(values, allow=["decimal", "pathlib", "logging"]) == values
    assert "forbidden" in repr(through(values)[1])


def test_iterators_carry_on():
    items = [1, 2, 3]
    iterators = [iter(items), iter(range(3)), itertools.cycle("ab"), itertools.cycle(items)]
    for iterator in (*iterators, *iterators[2:] * 2):
        next(iterator)
    got = through(iterators)
    for iterator, expected in zip(got, iterators, strict=True):
        assert list(itertools.islice(iterator, 5)) == list(itertools.islice(expected, 5))


def test_objects_of_scipy():
    sparse, stats = map(pytest.importorskip, ["scipy.sparse", "scipy.stats"])
    assert through(stats.norm(1, 2), ["scipy"]).cdf(1) == 0.5
    assert_array_equal(through(sparse.csr_matrix(np.eye(2)), ["scipy"]).toarray(), np.eye(2))


class Layer(recursive.Module):
    gain: Final = 2.0

    def __init__(self, weight):
        super().__init__()
        self.weight, self.mean = Parameter(weight), Buffer(np.zeros(2))
        self.names = Attribute([], list[str])
        self.rate: float = 0.5

    def forward(self, x):
        return (x - self.mean) @ self.weight * self.gain


def test_kinds_constants_declared_types_ties_and_mode():
    weight = np.eye(2)
    original = script(recursive.Sequential(Layer(weight), Layer(weight))).eval()
    module = loaded(saved(original))
    assert_array_equal(module(np.ones(2)), [4.0, 4.0])
    assert list(module.state_dict()) == list(original.state_dict())
    assert [name for name, _ in module.named_buffers()] == ["0.mean", "1.mean"]
    assert np.shares_memory(module[0].weight, module[1].weight)
    assert not module.training and not module[1].training and repr(module) == repr(original)
    for name, value in {"gain": 3.0, "names": [1], "rate": "fast"}.items():
        with pytest.raises(ArgumentError, match=name):
            setattr(module[0], name, value)


def test_a_frozen_module_stays_frozen():
    module = loaded(saved(recursive.freeze(script(Layer(np.eye(2))))))
    assert module.state_dict() == {}
    assert_array_equal(module(np.ones(2)), [2.0, 2.0])


class Counter:
    def __init__(self):
        self.count, self.lock, self.later = 0, threading.Lock(), None

    def forward(self):
        self.count += 1
        step = self.count
        self.later = lambda x: x + step
        return self.count

    def guarded(self):
        try:
            return self.lock.locked()
        except Exception:
            return 2


def test_state_is_saved_as_it_is_after_calls():
    module = script(Counter())
    module(), module()
    again = loaded(saved(module))
    assert again.later(10) == 12 and again() == 3 and again.misses == 1


def test_an_unsavable_attribute_that_no_entry_reads_raises_when_used():
    module = reloaded(Counter())
    assert module() == 1 and not hasattr(module, "lock")
    for use in (lambda: module.lock, module.guarded):
        with pytest.raises(ArchiveError, match=r"Counter\.lock was left out"):
            use()


def test_an_unsavable_attribute_that_an_entry_reads_is_named_with_its_line():
    line = Counter.guarded.__code__.co_firstlineno + 2
    with pytest.raises(ArchiveError, match=rf"test_state.py:{line}: cannot save Counter\.lock"):
        saved(script(Counter(), methods=["guarded"]))
    with pytest.raises(ArchiveError, match=r"Holder\.value\['a'\]\[0\]: it is a `generator`"):
        saved(script(Holder(value={"a": [(n for n in ())]})))


def test_a_loaded_program_is_freed():
    module = loaded(saved(script(Layer(np.eye(2)))))
    module(np.ones(2))
    remade = weakref.ref(module.__class__)
    del module
    for _ in range(3):
        gc.collect()
    assert remade() is None


def test_extra_files(tmp_path):
    script(Counter()).save(tmp_path / "m.rsm", {"notes/a.txt": "é", "b": b"\0"})
    wanted = {"notes/a.txt": None}
    recursive.load(tmp_path / "m.rsm", wanted)
    assert wanted == {"notes/a.txt": "é".encode()}
    with pytest.raises(ArchiveError, match=r"no extra file 'c'; it has 'b', 'notes/a\.txt'"):
        recursive.load(tmp_path / "m.rsm", {"c": None})
    with pytest.raises(ArgumentError, match="relative file name"):
        saved(script(Counter()), extra_files={"../a": b""})


def test_pickle_goes_through_an_archive_and_allows_everything():
    data = pickle.dumps(script(Holder(value=pathlib.Path("a"))))
    assert b"manifest.json" in data and pickle.loads(data)() == pathlib.Path("a")
    method = pickle.loads(pickle.dumps(script(Counter()).forward))
    assert [method(), method()] == [1, 2]


def test_a_loaded_module_can_be_copied_and_held_by_another():
    module = reloaded(Counter())
    assert copy.deepcopy(module)() == 1 and module.count == 0

    class Outer:
        def forward(self):
            return self.inner() * 10

    outer = Outer()
    outer.inner = module
    assert reloaded(outer)() == 10


class Counters:
    def __init__(self):
        self.first, self.second = Holder(), Holder()
        self.second.__dict__ = vars(self.first)

    def forward(self):
        self.first.count = 1
        return self.second.count, vars(self).get("table", {}).get("count")


def test_objects_that_share_a_dict():
    model = Counters()
    assert reloaded(model)() == (1, None)
    model.table = vars(model.first)
    assert reloaded(model, allow=["builtins"])() == (1, 1)
    with pytest.raises(ArchiveError, match="`__dict__`"):
        reloaded(model)


@pytest.mark.parametrize("maxsize", [None, 3])
@pytest.mark.parametrize("typed", [False, True])
def test_a_cache_keeps_its_entries(maxsize, typed):
    @functools.lru_cache(maxsize, typed)
    def noise(*args, **kwargs):
        return np.random.random(2)

    def draw():
        return [it.tolist() for it in (noise(7), noise((1, 2), 0.5), noise("a", b=None, c=1))]

    expected = draw()
    assert reloaded(draw)() == expected


@pytest.mark.parametrize("cut", [np.s_[::50, 3], np.s_[::-40], np.s_[::30, ::-2], np.s_[:, 1:3]])
def test_a_packed_view_is_contiguous_along_the_same_axes(cut):
    view = np.arange(40_000.0).reshape(200, 200)[cut].T
    data = saved(recursive.script(lambda: view, optimize=False))
    assert len(data) < 40_000
    found = loaded(data)()
    assert np.array_equal(found, view)
    assert found.ravel("K").tolist() == view.ravel("K").tolist()
    assert not found.flags.forc


def test_a_time_keeps_its_fold_and_the_name_of_its_zone():
    zone = datetime.timezone(datetime.timedelta(hours=1), "east")
    moment = datetime.datetime(2020, 1, 2, tzinfo=zone, fold=1)
    assert repr(through(moment)) == repr(moment)


@pytest.mark.parametrize("count", [8, 100_000])
def test_what_lies_between_the_fields_of_an_array_is_not_saved(count):
    table = np.zeros(count, [("a", "u1"), ("left_out", "S7"), ("b", "f8")])
    table["left_out"], table["b"] = b"private", np.arange(count)
    scripted = script(Holder(value=table[["a", "b"]]), optimize=False)
    assert b"private" not in saved(scripted)
    assert loaded(saved(scripted)).value.tolist() == table[["a", "b"]].tolist()


def test_a_copy_keeps_a_view_of_what_lies_between_the_fields_of_another():
    table = np.zeros(8, [("a", "u1"), ("name", "S7"), ("b", "f8")])
    table["name"] = b"between"
    scripted = script(Holder(value=[table[["a", "b"]], table["name"]]), optimize=False)
    for module in (scripted, loaded(saved(scripted))):
        assert module.value[1].tolist() == table["name"].tolist()


def test_the_padding_of_a_record_is_not_saved():
    padded = np.dtype({"names": ["a"], "formats": ["u1"], "itemsize": 32})
    scripted = script(Holder(value=None), optimize=False)
    scripted.value = np.full(32, 255, np.uint8).view(padded)[0]
    [np.full(32, 255, np.uint8) for _ in range(8)]  # memory that a copy would be given
    assert b'"ff' + b"00" * 31 + b'"' in members_of(saved(scripted))["manifest.json"]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="only x87's numbers are padded")
@pytest.mark.parametrize("dtype", ["g", "G", ">g", [("a", "g", 2), ("b", "G")]])
def test_the_padding_of_long_doubles_is_not_saved(dtype):
    def archive_with(filler):
        size = np.dtype("g").itemsize
        number = np.longdouble(1.5).tobytes()[:10].ljust(size, filler)
        data = np.frombuffer(bytearray((number[::-1] if dtype == ">g" else number) * 8), dtype)
        parts = data, data[0], data.copy()[::2]
        archive = saved(recursive.script(lambda: parts))
        for found, expected in zip(loaded(archive)(), parts, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
        return archive

    assert archive_with(b"a") == archive_with(b"b")
