"""Code that gains nothing runs as the user's own, and what has failed is not tried again."""

import gc
import operator
import os
import sys
import traceback
import typing
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import recursive
from recursive import is_scripting, script
from recursive.core.backends.llvm import abi
from recursive.core.base import trials
from recursive.core.base.tracebacks import EMISSION
from recursive.core.runtime import plans
from recursive.slots import unwrap

SETTLED = 2 * trials.CALLS
Z = np.array([1 + 2j, 3j])


def originals_run(function, *args, **kwargs):
    """The result, and this file's functions that ran as they were written."""
    names = set()

    def watch(frame, event, _):
        is_original = frame.f_code.co_filename == __file__ and EMISSION not in frame.f_globals
        if event == "call" and is_original:
            names.add(frame.f_code.co_name)

    sys.setprofile(watch)
    try:
        return function(*args, **kwargs), names
    finally:
        sys.setprofile(None)


def settle(function, *args, **kwargs):
    for _ in range(SETTLED):
        function(*args, **kwargs)
    return originals_run(function, *args, **kwargs)


@pytest.fixture
def analysed(monkeypatch):
    names, analyse = [], plans.analyse
    monkeypatch.setattr(plans, "analyse", lambda *it: names.append(it[1].name) or analyse(*it))
    return names


def turn(z):
    return z * 1j


def total(x):
    result = 0.0
    for value in x:
        result += value * value
    return result


class Rotor:
    def __init__(self):
        self.calls, self.scale = 0, 2

    def forward(self, z):
        self.calls += 1
        return turn(z) * self.scale

    def mixed(self, z, x):
        return turn(z) * total(x)

    def anyhow(self, z, /, by=1, *more, shift=0, **named):
        return turn(z) * by + shift, more, named

    def pick(self, z, index):
        return turn(z)[index]  # the failing line


def test_a_method_that_gains_nothing_runs_with_none_of_our_python():
    fast, frames = script(Rotor()), []
    result, originals = settle(fast, Z)
    assert originals == {"forward", "turn"}
    assert_allclose(result, Rotor().forward(Z))
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    fast(Z)
    sys.setprofile(None)
    assert frames == ["forward", "turn"]
    assert fast.calls == fast.hits + fast.misses == SETTLED + 2


def test_a_later_module_starts_with_the_verdict():
    settle(script(Rotor()), Z)
    assert originals_run(script(Rotor()), Z)[1] == {"forward", "turn"}


def test_optimize_false_and_clear_cache_have_no_verdict():
    assert not settle(script(Rotor(), optimize=False), Z)[1]
    settle(fast := script(Rotor()), Z)
    fast.clear_cache()
    assert not originals_run(fast, Z)[1]


def test_a_callee_that_gains_keeps_its_caller_compiled():
    fast, x = script(Rotor(), methods=["mixed"]), np.ones(200)
    result, originals = settle(fast.mixed, Z, x)
    assert originals == {"turn"}
    assert_allclose(result, Rotor().mixed(Z, x))


def test_larger_arguments_have_a_new_trial():
    fast = script(Rotor(), methods=["mixed"])
    assert "mixed" in settle(fast.mixed, Z, np.ones(0))[1]
    assert not originals_run(fast.mixed, Z, np.ones(200))[1]
    assert "mixed" not in settle(fast.mixed, Z, np.ones(200))[1]


def test_other_kinds_of_argument_have_a_trial_of_their_own():
    fast = script(Rotor(), methods=["mixed"])
    assert "mixed" in settle(fast.mixed, Z, np.ones(200, complex))[1]
    assert not originals_run(fast.mixed, Z, np.ones(200))[1]


def test_the_original_gets_every_sort_of_parameter():
    fast = script(Rotor(), methods=["anyhow"])
    result, originals = settle(fast.anyhow, 1j, 2, 3, 4, shift=5, z=6)
    assert (result, "anyhow" in originals) == (Rotor().anyhow(1j, 2, 3, 4, shift=5, z=6), True)


def test_closures_of_one_factory_keep_their_own_cells():
    def scaler(k):
        return lambda z, *, shift=k: turn(z) * k + shift

    for k in (2, 3):
        assert settle(script(scaler(k)), 1j) == (scaler(k)(1j), {"<lambda>", "turn"})


def test_a_traceback_from_the_original_has_only_the_users_frames():
    settle((fast := script(Rotor(), methods=["pick"])).pick, Z, 0)
    with pytest.raises(IndexError) as caught:
        fast.pick(Z, 2)
    assert [it.line for it in traceback.extract_tb(caught.tb)[1:]] == [
        "return turn(z)[index]  # the failing line"
    ]


def test_a_rebound_helper_is_seen(monkeypatch):
    settle(fast := script(Rotor()), Z)
    monkeypatch.setitem(globals(), "turn", operator.neg)
    assert_allclose(fast(Z), -2 * Z)


def asks():
    return is_scripting()


def calls_back(callback, z):
    return callback(z * 1j)


def calls_back_and_asks(callback, z):
    return calls_back(callback, z), is_scripting()


@pytest.mark.parametrize("function", [calls_back, calls_back_and_asks])
def test_a_callback_that_comes_after_the_verdict_is_still_scripting(function):
    fast, plainly = script(function), recursive.ignore(lambda: asks())

    def late(z):
        return [asks(), plainly()]

    assert "calls_back" in settle(fast, lambda z: z, 1j)[1]
    assert fast(late, 1j) == script(function, optimize=False)(late, 1j)
    assert calls_back(late, 1j) == [False, False]


@recursive.unused
def never():
    return "ran"


@typing.overload
def only_ints(x: int): ...
@typing.overload
def only_ints(x: bool): ...
def only_ints(x):
    return "ran"


class Extended:
    """Each method does something on a rare branch that only compiled code does."""

    limit: typing.Final = 3
    __overloads__: typing.ClassVar = {"either": ["for_int"]}

    def __init__(self):
        self.part = Rotor()

    def for_int(self, x: int):
        return "an int"

    def scripting(self, z, rare):
        return asks() if rare[0] else turn(z)

    def mode(self, z, rare):
        return self.training if rare[0] else turn(z)

    def identity(self, z, rare):
        return rare[0] is self.part if rare[0] else turn(z)

    def overloaded(self, z, rare):
        return self.either(1) if rare[0] else turn(z)

    def unused(self, z, rare):
        return never() if rare[0] else turn(z)

    def checked(self, z, rare):
        return only_ints("a") if rare[0] else turn(z)

    def constant(self, z, rare):
        if rare[0]:
            self.limit = 4
        return turn(z)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, True) for name in ("scripting", "mode", "identity")],
        ("overloaded", "an int"),
        ("unused", recursive.CompileError),
        ("constant", recursive.CompileError),
        ("checked", recursive.ArgumentError),
    ],
)
def test_what_only_compiled_code_does_goes_on_being_done(name, expected):
    method = getattr(fast := script(Extended(), methods=[name]), name)
    assert settle(method, Z, [None])[1] == {"turn"}
    if isinstance(expected, type):
        with pytest.raises(expected):
            method(Z, [fast.part])
    else:
        assert method(Z, [fast.part]) == expected


class Dropping:
    def __call__(self, z):
        return self.training


class Turning:
    def __call__(self, z):
        return turn(z)


class Holder:
    def __init__(self):
        self.layer = Turning()

    def forward(self, z):
        return self.layer(z)


def test_a_new_submodule_can_take_the_floor_away():
    fast = script(Holder())
    assert "forward" in settle(fast, Z)[1]
    fast.layer = Dropping()
    assert fast(Z) is True


def test_a_function_may_end_with_the_name_id():
    def key_for(z):
        turn(z).tolist()
        return id

    assert settle(script(key_for), Z)[0] is id


def descend(z, depth):
    return z if depth == 0 else descend(turn(z), depth - 1)


def test_a_trial_leaves_recursion_its_depth():
    assert script(descend)(1j, 800) == descend(1j, 800)


def test_another_thread_may_start_a_trial_while_they_are_listed():
    meter = trials.Meter()
    held = [trials.Trial(meter, bool) for _ in range(3)]

    def start_another(frame, event, _):  # at each line, where a thread could take over
        if len(held) < 50:
            held.append(trials.Trial(meter, bool))
        return start_another

    tracer = sys.gettrace()
    sys.settrace(start_another)
    try:
        listed = meter.trials()
    finally:
        sys.settrace(tracer)
    assert listed[:3] == held[:3]


# Failures


def test_a_failure_is_not_repeated(analysed):
    fast = script(Rotor())
    for _ in range(100):
        fast(Z)
    assert analysed.count("forward") <= 3  # the whole, and its regions
    analysed.clear()
    for _ in range(100):
        script(Rotor())(Z) if _ < 2 else fast(Z)
    assert "forward" not in analysed


class Lazy:
    def __init__(self):
        self.inner = Rotor()
        self.inner.scale = 1j

    def forward(self, x):
        scale, self.inner.scale = self.inner.scale, 2.0
        return abs(x * scale)


def test_a_failure_is_tried_again_once_the_state_has_changed():
    fast, x = script(Lazy()), np.ones(3)
    assert [fast(x)[0], fast(x)[0]] == [1, 2]
    assert fast.forward.session.executor.entries[Lazy.forward].cache.plans


def shout(z, word):
    return turn(z), word


def test_ever_new_strings_are_one_failure(analysed):
    fast = script(shout)
    for number in range(30):
        assert fast(1j, str(number)) == (-1, str(number))
    assert analysed.count("shout") < 10


def power(base, times):
    result = 1
    for _ in range(times):
        result *= base
    return result


def test_a_plan_that_keeps_exiting_is_not_built_again(monkeypatch):
    built, build = [], plans.build
    monkeypatch.setattr(plans, "build", lambda *it: built.append(it) or build(*it))
    fast = script(power)
    assert all(fast(3, 50) == 3**50 for _ in range(100))
    assert len(built) == 1


def test_plans_that_calls_only_pass_through_are_dropped():
    fast = script(lambda x: x * 2)
    for dtype in ("f4", "f8", "i4", "i8"):
        fast(np.ones(1, dtype))
    (entry,) = fast.session.executor.entries.values()
    for call in range(4100):
        assert fast(1j) == 2j and (call % 1000 or fast(np.ones(1))[0] == 2)
    assert len(entry.cache.plans) == 1
    assert fast(np.ones(1, "f4"))[0] == 2


class Guarded:
    def __init__(self):
        self.weights = {str(number): 1.0 for number in range(150)}

    def forward(self, x):
        return sum(self.weights.values()) if x < 0 else x * 2


def test_a_plan_whose_guards_cost_more_than_it_saves_is_dropped():
    fast = script(Guarded())
    assert recursive.explain(fast, 1.0).fully_native
    for _ in range(4):
        result, originals = settle(fast, 1.0)
    assert (result, originals, fast(-1.0)) == (2, {"forward"}, 150)


def drain(queue, z):
    count = 0
    for item in queue:
        count += item
    return z * 1j, count


def test_a_region_that_saves_less_than_its_call_is_dropped(monkeypatch):
    built, build = [], plans.build
    monkeypatch.setattr(plans, "build", lambda *it: built.append(build(*it)) or built[-1])

    def asking(queue, z):
        return drain(queue, z), is_scripting()

    fast = script(asking)
    monkeypatch.setattr(trials, "CALLS", 1 << 30)
    monkeypatch.setattr(trials, "MAX_LOSS", 1 << 60)
    for _ in range(20_000):
        assert fast([], 1j) == ((-1, 0), True)
    assert built and all(plan.native.has_lost and plan.native.hits < 15_000 for plan in built)
    assert fast([1, 2], 1j) == ((-1, 3), True)


# The state


def has_dict(instance):
    return any(type(part) is dict for part in gc.get_referents(instance))


@pytest.mark.skipif(not abi.SHARED_KEYS, reason="only Python 3.11 is known")
def test_python_runs_on_objects_that_have_no_dict_unless_someone_holds_it():
    model = Holder()
    model.parts = [Rotor(), Rotor()]
    del model.parts[0].calls
    model.parts[0].calls = 7
    state = unwrap(fast := script(model))
    held = vars(state.parts[1])
    settle(fast, Z)
    assert [has_dict(it) for it in (state, *state.parts)] == [False, False, True]
    assert vars(state.parts[1]) is held
    assert [*vars(state.parts[0]).items()] == [("scale", 2), ("calls", 7)]
    assert [*vars(state)] == ["layer", "parts"]
    fast(Z)
    assert not has_dict(state)
    watched = weakref.ref(state.layer)
    state.layer.cycle = state
    del fast, state
    gc.collect(), gc.collect()
    assert watched() is None


def bump(rotor):
    rotor.calls += rotor.scale
    return rotor.mixed, rotor.calls


def test_native_code_gives_no_instance_a_dict():
    fast, rotors = script(lambda rotor: bump(rotor)[1], require_native=True), [Rotor(), Rotor()]
    vars(rotors[0])
    assert [fast(rotor) for rotor in rotors * 3] == [2, 2, 4, 4, 6, 6]
    assert not (abi.SHARED_KEYS and has_dict(rotors[1]))
    del rotors[1].scale
    with pytest.raises(AttributeError, match="scale"):
        fast(rotors[1])


# Loaded code


class Series:
    def __init__(self):
        self.values = []

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self.values[index]  # the missing item

    @property
    def last(self):
        return self[-1]

    def add(self, z):
        self.values.append(turn(z))

    def forward(self, z, index):
        self.add(z)
        return len(self), self.last, self[index], is_scripting()


class Caller:
    def forward(self, callback, rare):
        return callback(1j, rare)


def test_a_callback_of_loaded_code_stays_confined(tmp_path):
    def callback(z, rare):
        return os.getcwd() if rare[0] else z * 1j

    recursive.save(script(Caller()), tmp_path / "caller")
    loaded = recursive.load(tmp_path / "caller")
    for _ in range(2):
        with pytest.raises(recursive.ArchiveError, match="getcwd"):
            loaded(callback, [True])
        assert settle(loaded, callback, [False]) == (-1, set())


def test_loaded_code_calls_its_own_with_no_rerouting(tmp_path):
    recursive.save(script(Series()), tmp_path / "series")
    loaded, ours = recursive.load(tmp_path / "series"), set()
    for _ in range(SETTLED):
        loaded(1j, 0)

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_filename != __file__:
            ours.add(frame.f_code.co_name)

    sys.setprofile(watch)
    result = loaded(2j, 0)
    sys.setprofile(None)
    assert result == (SETTLED + 1, -2, -1, True)
    assert ours <= {"resolve", "admit", "<lambda>", "link"}  # for `is_scripting`, and the entry
    with pytest.raises(IndexError) as caught:
        loaded(1j, SETTLED + 5)
    assert [it.name for it in traceback.extract_tb(caught.tb)[1:]] == ["forward", "__getitem__"]
