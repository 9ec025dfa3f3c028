"""Modules of one class type share a program, and nothing that users see shows it."""

import gc
import math
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import recursive
from recursive import script
from recursive.binding import sharing
from recursive.core.runtime import plans

X = np.arange(3.0)
SHIFT = LATE = 1.0
MADE = 0
HERE = sys.modules[__name__]


def damp(x, rate=0.5):
    return x * rate


def late(x):
    return x * LATE


class Filter:
    made = 0

    def __init__(self, size=3, mode="plain"):
        global MADE
        MADE += 1
        Filter.made += 1
        self.weight, self.mode = np.arange(float(size)), mode
        self.scale = lambda x: x * self.weight

    @property
    def gain(self):
        return 2.0

    def forward(self, x):
        return damp(x) * self.gain * math.sqrt(4.0) + self.weight + SHIFT

    def mixed(self, x):
        y = np.tanh(x * 2) * x + np.sqrt(x) / 3 - x.mean()
        print(end="")
        return self.scale(y)

    def apply_to(self, f, x):
        return f(x) + 1

    def pick(self, i):
        return self.weight[i] * 2


@pytest.fixture
def analysed(monkeypatch):
    calls, analyse = [], plans.analyse
    monkeypatch.setattr(plans, "analyse", lambda *args: calls.append(1) or analyse(*args))
    return calls


def program_of(module):
    return module.__record__.session.executor.program


def test_a_later_module_compiles_nothing_and_counts_as_if_it_had(analysed):
    def drive():
        fast = script(Filter())
        for x in (X, X, X.astype("f4"), X):
            assert_allclose(fast(x), Filter().forward(x))
        return fast.misses, fast.hits

    counts = drive()
    gc.collect()
    analysed.clear()
    assert drive() == counts == (2, 2)
    assert not analysed


def test_regions_are_settled_by_the_second_module(analysed):
    for number in range(12):
        if number == 2:
            assert analysed
            analysed.clear()
        fast = script(Filter(), methods=["mixed"])
        for _ in range(12):
            assert_allclose(fast.mixed(X), Filter().mixed(X))
        assert (fast.mixed.misses, fast.mixed.hits) == (1, 11)
    assert not analysed


def test_each_module_keeps_the_sizes_that_it_has_seen():
    first, second = script(damp), script(damp)
    first(np.ones(3)), first(np.ones(4)), second(np.ones(5))
    assert "float64[?]" in str(first.graph_for(np.ones(5)))
    assert "float64[5]" in str(second.graph_for(np.ones(5)))
    assert program_of(script(Filter(3))) is not program_of(script(Filter(4)))


def test_a_module_has_the_plans_that_it_would_have_had_alone():
    def drive(sizes):
        fast, misses = script(damp), []
        for size in sizes:
            assert_allclose(fast(np.ones(size)), damp(np.ones(size)))
            misses.append(fast.misses)
        return misses, fast.hits, str(fast.graph_for(np.ones(sizes[0])))

    histories = [(3, 3), (3, 4, 5), (4, 3, 4), (5, 5), (1, 3, 3), (3, 1, 4)]
    alone = [sharing.forget() or drive(sizes) for sizes in histories]
    assert [drive(sizes) for sizes in histories * 2] == alone * 2


def test_clear_cache_and_options_belong_to_one_module(analysed):
    first, second = script(Filter()), script(Filter())
    first(X), second(X)
    first.clear_cache()
    first(X), second(X)
    assert (first.misses, first.hits, second.misses, second.hits) == (1, 0, 1, 1)
    assert len(analysed) == 2
    script(Filter(), methods=["mixed"]).mixed(X)
    with pytest.raises(recursive.CompileError, match="print"):
        script(Filter(), methods=["mixed"], require_native=True).mixed(X)


def test_a_call_that_raises_decides_nothing_for_later_modules():
    with pytest.raises(IndexError):
        script(Filter(), methods=["pick"]).pick(7)
    fast = script(Filter(), methods=["pick"])
    assert fast.pick(2) == 4
    assert fast.pick.session.executor.entries[Filter.pick].cache.plans


REBINDINGS = {
    "global": (HERE, "SHIFT", 5.0),
    "function": (HERE, "damp", late),
    "default": (damp, "__defaults__", (3.0,)),
    "property": (Filter, "gain", property(lambda self: 7.0)),
    "property by data": (Filter, "gain", 7.0),
    "library": (math, "sqrt", math.exp),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("what", REBINDINGS)
def test_a_later_script_sees_what_has_been_rebound(monkeypatch, what, optimize):
    def check():
        assert_allclose(script(Filter(), optimize=optimize)(X), Filter().forward(X))

    check()
    with monkeypatch.context() as patch:
        patch.setattr(*REBINDINGS[what])
        check()
    check()


@pytest.mark.parametrize("what", ["default", "property", "library"])
def test_code_made_during_a_passing_change_is_not_shared(monkeypatch, what):
    first = script(Filter())
    with monkeypatch.context() as patch:
        patch.setattr(*REBINDINGS[what])
        first(X)
    assert_allclose(script(Filter())(X), Filter().forward(X))


@pytest.mark.parametrize("optimize", [True, False])
def test_what_script_has_not_reached_is_bound_by_no_module(monkeypatch, optimize):
    first, second = (script(Filter(), optimize=optimize) for _ in range(2))
    assert program_of(first) is program_of(second)
    first.apply_to(late, X)
    monkeypatch.setattr(HERE, "LATE", 9.0)
    assert_allclose(second.apply_to(late, X), X * 9 + 1)


def test_closures_of_one_factory_keep_their_own_variables():
    def scaler(k):
        return lambda x, shift=k: x * k + shift

    assert [script(scaler(k))(2.0) for k in (2.0, 3.0, 4)] == [6, 9, 12]


@pytest.mark.parametrize("optimize", [True, False])
def test_a_kept_program_keeps_no_state(optimize):
    fast = script(Filter(), methods=["mixed"], optimize=optimize)
    fast(X), fast.mixed(X)
    weight, program = weakref.ref(fast.weight), weakref.ref(program_of(fast))
    del fast
    gc.collect(), gc.collect()
    assert program() and weight() is None


def test_a_local_class_goes_with_its_last_module():
    class Local:
        rate: float

        def __init__(self):
            self.rate = 2.0

        def forward(self, x: np.ndarray):
            return x * self.rate

    first, second = script(Local()), script(Local())
    assert program_of(first) is program_of(second)
    first(X), second(X)
    watched = weakref.ref(Local), weakref.ref(program_of(first))
    del Local, first, second
    gc.collect(), gc.collect()
    assert [reference() for reference in watched] == [None, None]


def test_only_so_many_programs_wait(monkeypatch):
    monkeypatch.setattr(sharing, "MAX_KEPT", 2)
    programs = [weakref.ref(program_of(script(Filter(size)))) for size in range(4)]
    gc.collect()
    assert [bool(program()) for program in programs] == [False, False, True, True]


def test_threads_script_and_call_side_by_side():
    def work(seed):
        for dtype in np.random.default_rng(seed).choice(["f4", "f8"], 6):
            fast, x = script(Filter(), methods=["mixed"]), (X + seed).astype(dtype)
            for _ in range(5):
                assert_allclose(fast(x), Filter().forward(x))
                assert_allclose(fast.mixed(x), Filter().mixed(x), atol=1e-4)
            assert (fast.misses, fast.hits) == (1, 4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def in_stages(x, report):
    report = {report}.pop()  # so that only the region can tell that the call is not native
    for i in range(len(x)):
        x[i] += i
    report(x)
    for i in range(len(x)):
        x[i] *= 2
    return x


def test_a_region_outlasts_the_cutting_of_its_parent(analysed):
    for number in range(2):
        analysed.clear()
        fast = script(in_stages)
        for x in (np.ones(3), np.ones(3, "f4")):
            assert_allclose(fast(x.copy(), repr), in_stages(x.copy(), repr))
        assert bool(analysed) == (number == 0)
