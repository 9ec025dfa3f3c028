"""What is copied, what is shared, and what keeps its identity."""

import copy
import functools
import random
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from recursive import Attribute, Buffer, Parameter, ScriptModule, script
from recursive.slots import unwrap

Pair = namedtuple("Pair", "left right")


class Bag:
    def __init__(self, **values):
        for name, value in values.items():
            setattr(self, name, value)

    def forward(self):
        return 1

    def get(self, name):
        return getattr(self, name)

    def closure(self):
        near = [self]
        return lambda name: near[0].get(name)

    def default(self):
        return lambda name, part=self: part.get(name)


class Marker:
    pass


SENTINEL = Marker()


def clone(**values):
    return unwrap(script(Bag(**values), optimize=False))


def test_no_code_of_the_class_runs():
    class Guarded:
        __slots__ = ("__dict__", "__hidden", "unset")

        def __init__(self):
            object.__setattr__(self, "_Guarded__hidden", [1])

        def refuse(self, *args):
            raise AssertionError

        __getstate__ = __setattr__ = __deepcopy__ = __reduce_ex__ = refuse
        trap = property(refuse)

    original = Guarded()
    copied = clone(part=original).part
    assert type(copied) is Guarded
    assert copied._Guarded__hidden == [1]
    assert copied._Guarded__hidden is not original._Guarded__hidden
    assert not hasattr(copied, "unset")


@pytest.mark.parametrize(
    "value",
    [
        [1, [2]],
        {"a": {1: 2}},
        {1, 2},
        deque([1, 2], maxlen=2),
        OrderedDict(b=1, a=2),
        defaultdict(list, a=[1]),
        Counter("aab"),
        Pair([1], 2),
        SimpleNamespace(a=[1]),
        bytearray(b"ab"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_containers_are_copied_and_keep_their_types(value):
    copied = clone(value=value).value
    assert copied is not value
    assert (type(copied), repr(copied)) == (type(value), repr(value))


def test_identity_and_cycles_are_kept():
    shared, loop = Bag(), ([],)
    loop[0].append(loop)
    shared.me = shared
    copied = clone(a=shared, b=[shared], loop=loop)
    assert copied.a is copied.b[0] is copied.a.me is not shared
    assert copied.loop[0][0] is copied.loop is not loop


def test_keys_are_hashed_once_they_are_complete():
    @dataclass(frozen=True)
    class Key:
        parts: tuple

    key = Key((1, Key(())))
    copied = clone(frozen=frozenset([key]), table={key: 1}, members={key}, key=key)
    assert copied.table[key] == 1
    assert key in copied.members and key in copied.frozen
    assert key in clone(key=key, later=Bag(frozen=(frozenset([key]),))).later.frozen[0]


def test_iterator_keeps_its_place():
    cursor = iter(items := [1, 2, 3])
    next(cursor)
    copied = clone(items=items, cursor=cursor)
    copied.items[1] = 5
    assert (next(copied.cursor), next(cursor)) == (5, 2)


def test_an_object_that_is_its_own_namespace():
    class Options(dict):
        def __init__(self):
            self.__dict__ = self

    options = Options()
    options.rate = 1
    copied = clone(options=options).options
    copied.rate = 2
    assert (copied["rate"], options["rate"]) == (2, 1)


def test_long_chains_need_no_recursion():
    chain, cells = None, ([],)
    for _ in range(3000):
        chain, cells = Bag(next=chain), (cells,)
    fast = script(Bag(chain=chain, cells=cells), optimize=False).eval()
    assert sum(not module.training for module in fast.modules()) == 3001
    assert unwrap(fast).cells is not cells


def test_views_of_one_base_still_alias():
    base = np.arange(24.0).reshape(4, 6)
    views = {"a": base[:, ::2], "b": base[::-1].T, "windows": sliding_window_view(base[1], 3)}
    for extra in ({}, {"base": base}):
        copied = clone(**views, **extra)
        for name, view in views.items():
            assert_array_equal(getattr(copied, name), view, strict=True)
            assert getattr(copied, name).strides == view.strides
        copied.a[1, 0] = -1
        assert copied.b[0, 2] == copied.windows[0, 0] == -1
        assert base[1, 0] == 6
        assert not copied.windows.flags.writeable


def test_parameters_and_read_only_arrays_share_memory_with_the_original():
    weight, table, mean = np.ones(3), np.broadcast_to(1.0, 3), np.zeros(3)
    copied = clone(weight=Parameter(weight), row=weight[:1], table=table, mean=Buffer(mean))
    assert type(copied.weight) is type(copied.mean) is np.ndarray
    assert np.shares_memory(copied.weight, weight) and np.shares_memory(copied.row, weight)
    assert np.shares_memory(copied.table, table)
    assert not np.shares_memory(copied.mean, mean)


def test_masked_object_and_subclassed_arrays():
    class Tagged(np.ndarray):
        pass

    tagged, part = np.ones(2).view(Tagged), Bag()
    tagged.tags = ["a"]
    masked, things = np.ma.array([1, 2], mask=[0, 1]), np.array([[part, None], [[1], 2]], object)
    copied = clone(tagged=tagged, masked=masked, things=things, column=things[:, 0], part=part)
    assert type(copied.tagged) is Tagged
    assert copied.tagged.tags == ["a"] and copied.tagged.tags is not tagged.tags
    copied.masked[1] = 5
    assert (copied.masked.tolist(), masked.tolist()) == ([1, 5], [1, None])
    assert copied.things[0, 0] is copied.part
    copied.column[1] = "new"
    assert (copied.things[1, 0], things[1, 0]) == ("new", [1])


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_generators_are_copied_with_their_bound_methods(make):
    rng, reference = make(0), make(0)
    copied = clone(draw=rng.random, rng=rng)
    expected = [reference.random(), reference.random()]
    assert [copied.draw(), copied.rng.random()] == expected
    assert rng.random() == expected[0]


def test_the_global_generators_stay_global():
    copied = clone(draw=np.random.rand, pick=random.random)
    assert copied.draw.__self__ is np.random.rand.__self__
    assert copied.pick.__self__ is random.random.__self__


def test_callables_that_refer_to_state_are_bound_to_the_clone():
    part, log = Bag(), []
    copied = clone(
        part=part,
        log=log,
        method=part.get,
        partial=functools.partial(Bag.get, part),
        cached=functools.cache(part.get),
        closure=part.closure(),
        default=part.default(),
        append=log.append,
        ref=weakref.ref(part),
        proxy=weakref.proxy(part),
    )
    copied.part.tag, part.tag = "clone", "original"
    getters = ["method", "partial", "cached", "closure", "default"]
    assert {getattr(copied, name)("tag") for name in getters} == {"clone"}
    assert copied.ref().tag == copied.proxy.tag == "clone"
    copied.append(1)
    assert (copied.log, log) == ([1], [])


def test_what_is_shared():
    outside = np.zeros(2)
    values = {"lock": threading.Lock(), "closure": lambda: outside, "sentinel": SENTINEL}
    copied = clone(**values)
    assert all(getattr(copied, name) is value for name, value in values.items())


def test_attribute_is_unwrapped():
    assert clone(names=Attribute(["a"], list[str])).names == ["a"]


def test_prepare_scriptable_stands_in():
    class Lazy:
        def __prepare_scriptable__(self):
            return Bag(ready=True)

    lazy = Lazy()
    copied = clone(a=lazy, b=lazy)
    assert copied.a is copied.b and copied.a.ready
    assert script(lazy, optimize=False).ready


def test_training_is_kept_out_of_a_namespace_that_the_class_reads():
    class Lister:
        def __init__(self):
            self.a = 1

        def forward(self):
            return list(vars(self))

    fast = script(Lister()).eval()
    assert (fast(), fast.training) == (["a"], False)


def test_scripted_submodule_is_copied_and_still_callable():
    class Outer:
        def __init__(self, inner):
            self.inner = inner

        def forward(self):
            return self.inner() + self.inner.forward()

    inner = script(Bag(state=np.zeros(1)))
    outer = script(Outer(inner))
    assert outer() == 2
    assert list(outer.state_dict()) == ["inner.state"]
    assert not np.shares_memory(outer.inner.state, inner.state)


def test_deepcopy_shares_nothing():
    fast = script(Bag(weight=Parameter(np.ones(2))))
    copied = copy.deepcopy(fast)
    assert isinstance(copied, ScriptModule) and copied() == 1
    assert [name for name, _ in copied.named_parameters()] == ["weight"]
    assert not np.shares_memory(copied.weight, fast.weight)


@pytest.mark.parametrize("start", [{}, {"count": 1}])
@pytest.mark.parametrize("kind", [SimpleNamespace, type("Plain", (), {})])
def test_a_namespace_that_is_also_held_as_a_dict_stays_one(kind, start):
    class Model:
        def __init__(self):
            self.options = kind()
            self.table = vars(self.options)
            self.table.update(start)

        def forward(self):
            self.table["count"] = 2
            return self.options.count

    assert script(model := Model(), optimize=False)() == Model().forward()
    assert model.table == start
