"""Loaded code takes the caller's enums and classes for its own, and gives the caller's back."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import operator
import pickle
import types
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from archives import loaded, saved

import recursive
from recursive import ArgumentError, script


class Op(enum.Enum):
    ADD, MULTIPLY = 1, 2


class Style(enum.Flag):
    BOLD, WIDE = 1, 2


class Step(NamedTuple):
    op: Op
    amount: float


@dataclasses.dataclass(frozen=True)
class Key:
    op: Op


@dataclasses.dataclass
class Job:
    op: Op = None
    log: list = dataclasses.field(default_factory=list)
    parent: object = None


class Slotted:
    __slots__ = ("op",)

    def __init__(self, op):
        self.op = op


class Failure(Exception):
    pass


def first(value):
    if isinstance(value, Job | Key | Slotted) or hasattr(value, "op"):
        return first(value.op)
    return value if isinstance(value, Op | Style) else first(next(iter(value)))


class Machine:
    def __init__(self):
        self.mode, self.plan, self.kept, self.history = Op.ADD, [], None, [Op.ADD]

    def forward(self, value):
        found = first(value)
        return found is Op.ADD or found is Style.BOLD | Style.WIDE

    @recursive.export
    def work(self, job: Job, out, counts: dict[Op, int]):
        job.op = Op.MULTIPLY if job.op is Op.ADD else Op.ADD
        job.log.append(job.op)
        out.append(Step(job.op, 1.0))
        counts[job.op] = counts.get(job.op, 0) + 1
        return job, {Key(job.op): [job.op]}

    @recursive.export
    def keep(self, value):
        self.kept = value

    @recursive.export
    def give(self, job, out=None):
        job.op = Op.ADD
        if out is not None:
            out.append(self.kept)
        return job

    @recursive.export
    def advance(self):
        self.kept.append(Op.MULTIPLY)
        return [op is Op.ADD for op in (*self.kept, *self.plan, self.mode)]

    @recursive.export
    def run(self, callback, ops):
        callback()
        ops.append(Op.ADD)

    @recursive.export
    def ask(self, callback):
        return callback([self.mode]) is Op.MULTIPLY, callback

    @recursive.export
    def ops(self):
        while (yield self.mode) is Op.ADD:
            self.mode = Op.MULTIPLY

    @recursive.export
    def fail(self, x):
        raise Failure(Op.ADD, x)


@pytest.fixture(scope="module")
def archive():
    return saved(script(Machine()))


@pytest.fixture(scope="module", params=["load", "pickle"])
def machine(request, archive):
    if request.param == "load":
        return loaded(archive)
    return pickle.loads(pickle.dumps(script(Machine(), optimize=False)))


class Stranger:
    def __init__(self, op):
        self.op = op


class Urgent(Job):
    pass


HOLDERS = [
    *(lambda op: [[op]], lambda op: {op: 1}, lambda op: {frozenset([(op,)])}),
    *(lambda op: collections.deque([Step(op, 1)]), lambda op: collections.Counter([Key(op)])),
    *(lambda op: np.array([[op]]), lambda op: (np.array([Job(op)]),), lambda op: [Urgent(op)]),
    *(lambda op: [Slotted(op)], Stranger, lambda op: types.SimpleNamespace(op=[op])),
    *(lambda op: {1: op}.values(), lambda op: (it for it in [op]), lambda op: iter([op])),
]


def test_at_any_depth(machine):
    for holder in HOLDERS:
        for op in (Op.ADD, Op.MULTIPLY, Style.BOLD | Style.WIDE, Op.ADD):
            assert machine(holder(op)) is Machine().forward(holder(op)), holder(op)


def test_writes_and_results_reach_the_caller(machine):
    def use(model):
        job, out, counts = Job(Op.ADD), [], {Op.MULTIPLY: 1}
        log, results = job.log, [model.work(job, out, counts) for _ in range(3)]
        assert all(result[0] is job for result in results)
        return job, log, out, counts, results, type(out[0])

    assert use(machine) == use(Machine())


def test_what_the_program_keeps_stays_one_object(archive):
    def use(model):
        model.keep(ops := [Op.ADD])
        before = model.advance()
        ops[1] = Op.ADD
        model.plan.append(Op.ADD)
        model.history.append(Op.MULTIPLY)
        model.mode = Op.MULTIPLY
        between = model.advance()
        model.plan = [Op.MULTIPLY, Op.ADD]
        return before, between, model.advance(), ops, model.kept is ops, model.history, model.mode

    assert use(loaded(archive)) == use(Machine())


def test_a_record_of_numbers_that_is_kept_or_given_an_enum(archive):
    machine, job = loaded(archive), Job(log=None)
    machine.keep(job)
    job.op = Op.ADD
    kept, other = [], Job(log=None)
    machine.give(job, kept)
    assert kept[0] is job
    assert loaded(archive).give(other) is other
    assert other.op is Op.ADD


def test_nothing_is_kept_alive_that_the_program_has_dropped(machine):
    job = Job(Op.ADD)
    job.parent, alive = [(job,)], weakref.ref(job)
    assert machine(job)
    del job
    gc.collect()
    assert alive() is None


def test_generators_and_exceptions(archive):
    steps = (machine := loaded(archive)).ops()
    assert [next(steps), steps.send(Op.ADD)] == [Op.ADD, Op.MULTIPLY]
    for _ in range(3):
        with pytest.raises(Failure) as caught:
            machine.fail(1)
        assert caught.value.args == (Op.ADD, 1)
        assert not caught.value.__suppress_context__


def test_a_callback_that_names_the_callers_enum(archive):
    def callback(ops):
        return Op.MULTIPLY if ops[0] is Op.ADD else None

    assert loaded(archive).ask(callback) == (True, callback)


def test_a_change_to_a_mirror_is_saved_and_copied(archive):
    for derive in (copy.deepcopy, lambda module: loaded(saved(module))):
        (machine := loaded(archive)).history.append(Op.MULTIPLY)
        assert derive(machine).history == [Op.ADD, Op.MULTIPLY]


def test_threads_may_share_an_argument(machine):
    jobs = [Job(Op.ADD)]
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(machine, [jobs] * 200))
    assert jobs == [Job(Op.ADD)]


def test_inside_another_model(archive):
    class Outer:
        def __init__(self):
            self.inner = loaded(archive)

        def forward(self):
            return self.inner([Op.ADD])

    assert script(Outer())()


def test_an_object_whose_own_methods_test_what_it_holds(machine):
    class Judge(Stranger):
        def __init_subclass__(cls):
            raise AssertionError

        def append(self, op):
            self.verdicts = self.op is Op.ADD, op is Op.ADD

    judge = Judge(Op.ADD)
    assert machine(judge)
    machine.run(int, judge)
    assert judge.verdicts == (True, True)


def test_a_callback_that_changes_an_argument(machine, monkeypatch):
    ops = [Op.MULTIPLY]
    machine.run(ops.clear, ops)
    assert ops == [Op.ADD]
    monkeypatch.setitem(globals(), "unseen", ops)
    with pytest.raises(ArgumentError, match="at once"):
        machine.run(lambda: operator.methodcaller("clear")(globals()["unseen"]), ops)


DEFAULTS = {"op": Op.MULTIPLY}


class Policy:
    def __call__(self, ops):
        return DEFAULTS["op"] if ops[0] is Op.ADD else None


class Holding:
    def __init__(self):
        self._ops = [Op.MULTIPLY]

    def choose(self, ops):
        return self._ops[0]


def returning(op):
    return lambda ops: op


@pytest.mark.parametrize(
    "callback",
    [
        *(lambda ops: DEFAULTS["op"], returning(Op.MULTIPLY), lambda ops, op=Op.MULTIPLY: op),
        *(Policy(), Holding().choose, functools.partial(Policy())),
        functools.partial(lambda op, ops: op, Op.MULTIPLY),
    ],
)
def test_a_callback_that_reaches_the_callers_enum(machine, callback):
    assert machine.ask(callback) == Machine().ask(callback)


def test_a_callback_that_keeps_what_it_is_given(machine):
    seen = []
    machine.ask(seen.extend)
    machine.ask(lambda ops: seen.extend(ops))
    assert seen == [Op.ADD] * 2

    def replace(ops):
        nonlocal seen
        seen = ops[0]

    machine.ask(replace)
    assert seen is Op.ADD


def test_a_list_that_both_sides_hold_before_it_has_an_enum(archive):
    def use(model):
        plan = model.plan
        model.keep(ops := [])
        model.forward(Op.ADD), model.forward(Op.ADD)
        plan.append(Op.ADD)
        first = model.advance()
        ops.append(Op.ADD)
        return first, model.advance(), ops

    def assign(model):
        model.kept = ops = []
        model.forward(Op.ADD)
        return model.advance(), ops

    assert use(loaded(archive)) == use(Machine())
    assert assign(loaded(archive)) == assign(Machine())


class Scale:
    def __init__(self):
        self.mode = Op.ADD

    def __call__(self, x, op=None):
        return x + 2 if self.is_adding(op or self.mode) else x * 3

    def is_adding(self, op):
        return op is Op.ADD

    def other(self):
        return Op.MULTIPLY if self.is_adding(self.mode) else Op.ADD


@pytest.mark.parametrize("optimize", [False, True])
def test_direct_calls_from_compiled_code(optimize):
    class Outer:
        def __init__(self, inner):
            self.inner, self.op = inner, Op.ADD

        def forward(self, x, op):
            inner = self.inner
            return inner(x, op), inner(x, self.op), inner.other() is Op.MULTIPLY, inner.other()

        @recursive.export
        def numbers(self, x):
            return self.inner(x) + 1

    inner = loaded(saved(script(Scale())))
    fast, plain = script(Outer(inner), optimize=optimize), Outer(Scale())
    for op in (Op.ADD, Op.MULTIPLY):
        assert fast(2.0, op) == plain.forward(2.0, op)
        assert script(lambda op: inner(2.0, op), optimize=optimize)(op) == Scale()(2.0, op)
    assert fast.numbers(2.0) == plain.numbers(2.0)
    assert not optimize or recursive.explain(fast.numbers, 2.0).fully_native


def test_an_enum_in_an_attribute_of_a_loaded_module():
    class Outer:
        def __init__(self, inner):
            self.inner = inner

        def forward(self):
            return self.inner.mode.value

    class Comparing(Outer):
        def forward(self):
            return self.inner.mode is Op.ADD

    inner = loaded(saved(script(Scale())))
    assert script(lambda: inner.mode is Op.ADD)()
    assert script(Outer(inner))() == 1
    with pytest.raises(recursive.CompileError, match=r"py:\d+.*`mode` holds its own copy"):
        script(Comparing(inner))
    fast = script(Outer(inner))
    assert fast.inner.mode is Op.ADD
    fast.inner.mode = Op.MULTIPLY
    assert fast.inner(2.0) == 6.0


def test_an_enum_and_its_loaded_copy_are_not_saved_together():
    inner = loaded(saved(script(Scale())))
    with pytest.raises(recursive.ArchiveError, match=r"cannot save .*`Op` and a loaded copy"):
        saved(script(lambda x: inner(x, Op.ADD)))


def test_an_empty_list_that_a_call_gives_and_keeps():
    class Planner(Machine):
        def forward(self):
            return self.plan

    def use(model):
        model.keep([])
        for _ in range(2):
            model.forward().append(Op.ADD)
        return model.advance()

    assert use(loaded(saved(script(Planner())))) == use(Planner())


class Relay:
    def __init__(self, source, sink):
        self.source, self.sink = source, sink

    def forward(self, x):
        return self.sink(x, self.source.other()), self.sink(x, self.sink.other())


def test_two_loaded_modules_share_one_copy_of_an_enum_when_saved_together():
    fast = script(Relay(*(loaded(saved(script(Scale()))) for _ in range(2))))
    fast.source.mode = (plain := Relay(Scale(), Scale())).source.mode = Op.MULTIPLY
    again = pickle.loads(pickle.dumps(fast))
    assert again(2.0) == plain.forward(2.0) == (4.0, 6.0)
    assert again.source.other() is Op.ADD


def test_two_loaded_copies_of_an_enum_with_methods_are_not_saved_together():
    class Sign(enum.Enum):
        PLUS = 1

        def apply(self, x):
            return x * self.value

    class Signed:
        def forward(self, x):
            return Sign.PLUS.apply(x)

    one, other = (loaded(saved(script(Signed()))) for _ in range(2))
    with pytest.raises(recursive.ArchiveError, match="`Sign` and a loaded copy"):
        saved(script(lambda x: one(other(x))))


class Gain:
    def __init__(self):
        self.rate = 0.5

    def scale(self, x):
        return self.rate * x


SPARE = Gain()


class Rack:
    def __init__(self):
        self.stages, self.first = [SPARE], SPARE

    def forward(self, x):
        return self.first.scale(x), self.stages[0]


@pytest.mark.parametrize("reads_first", [False, True])
@pytest.mark.parametrize(
    "trip", [lambda it: pickle.loads(pickle.dumps(it)), lambda it: loaded(saved(it))]
)
def test_a_result_and_the_attribute_that_holds_it_stay_one_object(trip, reads_first):
    rack = trip(script(Rack()))
    held = rack.first if reads_first else None
    _, stage = rack(1.0)
    stage.rate = 3.0
    assert (rack.first.rate, rack.stages[0].rate, rack(2.0)[0]) == (3, 3, 6)
    (held or rack.first).rate = 4.0
    assert (rack(2.0)[0], stage.rate, rack.first.scale(1.0)) == (8, 4, 4)
