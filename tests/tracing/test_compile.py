"""`compile`."""

import copy
import gc
import pickle
import weakref
from collections import defaultdict, deque

import numpy as np
import pytest
from archives import loaded, saved
from traces import array, assert_same, check, sourceless

import recursive
from recursive import ArgumentError, Parameter, ScriptError, TracerWarning

X, OTHER = array(3, 4), array(5, 4, seed=1)
compile_plainly = recursive.compile(optimize=False)


def test_one_trace_for_each_signature():
    fn = compile_plainly(sourceless("def fn(x, by=1): return x[0] * by / len(x[0])", "fn"))
    calls = [([X],), ((X,),), ([OTHER],), ([X.astype("f4")],), ([X], 2), ([X], 2.0), ([X], -0.0)]
    with pytest.raises(ScriptError, match="no trace yet"):
        fn.code  # noqa: B018
    for index, call in enumerate(calls):
        assert not fn.has_trace_for(*call)
        assert_same([fn(*call), fn(*copy.deepcopy(call))], [fn.original(*call)] * 2)
        assert fn.has_trace_for(*call) and (fn.hits, fn.misses) == (index + 1, index + 1)
    assert fn.has_trace_for([X], by=2) and fn.code.startswith("def fn(x, by)")
    fn.clear_cache()
    assert fn.hits == 0 and not fn.has_trace_for([X])


class Base:
    def __init__(self, gain):
        self.gain = gain

    def forward(self, x):
        return x * self.gain


@recursive.compile(nderivs=2, optimize=False)
class Model(Base):
    def __init__(self):
        super(Model, self).__init__(2.0)  # noqa: UP008
        self.weight, self.act, self.steps, self.is_on = Parameter(np.ones(4)), np.tanh, 0, True

    def forward(self, x):
        self.steps += 1
        self.weight *= 0.9
        return self.act(super().forward(x)) * self.weight if self.is_on else x


def test_instances_have_their_own_traces_and_live_state():
    model, other, plain = Model(), Model(), Model()
    changes = [{}, {"gain": 3.0}, {"weight": X[0]}, {"is_on": False}, {"is_on": True}, {"act": abs}]
    for change, is_hit in zip(changes, [False, True, True, False, True, False], strict=True):
        vars(model).update(copy.deepcopy(change))
        vars(plain).update(copy.deepcopy(change))
        hits = model.hits
        assert model.has_trace_for(X) == is_hit
        assert_same(model(X), plain.forward(X))
        assert model.hits == hits + is_hit and type(model.weight) is type(plain.weight)
    assert model.steps == 6 and not other.has_trace_for(X)
    assert pickle.loads(pickle.dumps(model)).hits == 0
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_runs_natively():
    @recursive.compile
    class Scale(Base):
        def __call__(self, x):
            return self.forward(x) + 1

    class Twice(Scale):
        def __call__(self, x):
            return 2 * super().__call__(x)

    assert_same(Twice(X[0])(X), 2 * (X * X[0] + 1))
    model = Scale(Parameter(X[0].copy()))
    assert recursive.explain(model, X).fully_native
    for gain in (model.gain, Parameter(X[1]), Parameter(X[:, :1])):
        model.gain = gain
        assert_same(model(X), X * gain + 1)


def test_failed_guard_traces_again_and_repeats_no_effect():
    def make():
        rng, total = np.random.default_rng(0), np.zeros(4)

        def step(x):
            np.add(total, rng.normal(size=4), out=total)
            return total / len(x[x > 0])

        return step

    compiled, plain = compile_plainly(make()), make()
    for x in (X, -X, X, -X):
        assert_same(compiled(x), plain(x))
    assert (compiled.hits, compiled.misses) == (2, 2)


def test_data_that_decides_is_guarded_until_python_takes_over():
    fn = compile_plainly(lambda x: x * float(x.sum()))
    with pytest.warns(TracerWarning) as caught:
        for scale in range(10):
            assert_same(fn(X * scale), fn.original(X * scale))
    assert "now runs as Python" in str(caught[-1].message)


def test_guard_on_contents_sees_earlier_writes():
    @compile_plainly
    def cleared(x):
        x[0] = 0
        return x.tolist()

    with pytest.warns(TracerWarning):
        assert cleared(np.array([1, 2])) == cleared(np.array([5, 2])) == [0, 2]
    assert cleared.hits == 1


def test_float_argument_stays_a_value():
    square = compile_plainly(lambda x: x * x)
    assert square(3.0) == 9.0 and "x * x" in square.code


def test_rebound_closure_traces_again():
    gain = 2
    fn = compile_plainly(lambda x: x * gain)
    fn(X)
    gain = 3
    assert_same(fn(X), X * 3)


@compile_plainly
def doubled(x):
    return 2 * x


class Holder:
    def __init__(self):
        self.inner, self.fn = Model(), doubled
        self.inner.weight = np.ones(4)  # a buffer, so that each copy decays its own

    def forward(self, x):
        return doubled(self.fn(self.inner(x)))


def test_mixes_with_the_other_ways_in():
    expected = Holder().forward(X)
    check(Holder(), (X,), (OTHER,))
    scripted = recursive.script(Holder())
    assert recursive.explain(scripted, X).fully_native
    assert_same([loaded(saved(scripted))(X), scripted(X)], [expected] * 2)
    assert_same([loaded(saved(doubled))(X), loaded(saved(Model()))(X)], [2 * X, Model()(X)])
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert "self.steps" in recursive.script(Model(), optimize=False).code
    assert_same(compile_plainly(lambda x: scripted(doubled(x) / 2))(X), scripted_again(X))


def scripted_again(x):
    (holder := Holder()).forward(x)
    return holder.forward(x)


def test_disabled_and_bad_arguments():
    assert recursive.compile(enabled=False)(Base) is Base and not callable(Base(1))
    assert recursive.compile(scripted_again, enabled=False) is scripted_again
    for target, options in [(Base(1), {}), (3, {}), (dict, {}), (Base, {"nderivs": -1})]:
        with pytest.raises(ArgumentError, match="compile: expected"):
            recursive.compile(target, **options)


@pytest.mark.parametrize(
    ("expression", "first", "second"),
    [
        ("max(it)", {1}, {1.0}),
        ("max(it)", frozenset([1]), frozenset([1.0])),
        ("it.start", range(0), range(3, 3)),
        ("it.maxlen", deque(maxlen=3), deque(maxlen=4)),
        ("it.default_factory()", defaultdict(int), defaultdict(float)),
        ("max(it)", {np.int64(1): 0}, {np.int64(2): 0}),
    ],
)
def test_equal_arguments_that_behave_differently(expression, first, second):
    fn = compile_plainly(sourceless(f"def fn(x, it): return x * {expression}", "fn"))
    for it in (first, second):
        assert_same(fn(np.arange(3), it), fn.original(np.arange(3), it))


def test_one_array_passed_twice_is_another_signature():
    fn = compile_plainly(lambda a, b: a + 1 if a is b else a + b)
    assert_same([fn(X, X.copy()), fn(X, X)], [X + X, X + 1])


def through_items(a, b):
    a[0] = a[0] + 1
    return b[0] * 2


def through_attributes(a, b):
    a.gain = a.gain + 1
    return b.gain * 2


@pytest.mark.parametrize(
    ("fn", "make"), [(through_items, lambda: [X]), (through_attributes, lambda: Base(X))]
)
def test_a_write_shows_through_another_argument(fn, make):
    compiled, traced = compile_plainly(fn), recursive.trace(fn, (make(), make()), optimize=False)
    assert_same([compiled(make(), make()), compiled(it := make(), it)], [X * 2, (X + 1) * 2])
    with pytest.raises(recursive.TraceMismatch, match="`a` as another object than `b`"):
        traced(it, it)


def test_parts_that_become_one_are_traced_again():
    fn = compile_plainly(lambda pair: through_attributes(*pair.gain))
    pair = Base([Base(X), Base(X)])
    fn(pair)
    pair.gain[0] = pair.gain[1]
    assert_same(fn(pair), (X + 1) * 2)


def test_a_global_that_is_named_as_an_attribute_is_no_part_of_the_trace():
    fn = compile_plainly(sourceless("def fn(x): return x.mean()", "fn"))
    for _ in range(3):
        fn.original.__globals__["mean"] = fn(X)
    assert fn.misses == 1
