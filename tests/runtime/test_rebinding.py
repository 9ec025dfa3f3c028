"""A name means what it means now, in every tier."""

import abc
import io
import itertools
import sys
import types
import warnings
import weakref

import numpy as np
import pytest

import recursive

SOURCE = """
import math
import numpy as np

RATE, TABLE, PAIR = 0.5, np.ones(3), (1, 2)


def helper(x, gain=2.0, *, shift=0.0):
    return x * gain + shift


def other(x, gain=3.0, *, shift=1.0):
    return x - gain - shift


@np.errstate(all="ignore")
def quiet(x):
    return x + 1


class Point:
    def __init__(self, x):
        self.x = x

    def __add__(self, other):
        return self.x + other


class Base:
    def inherited(self, x):
        return x + 2


class Model(Base):
    offset = 1.0

    def __init__(self):
        self.point = Point(4.0)

    @property
    def size(self):
        return 3.0

    @staticmethod
    def static(x):
        return x * 5

    def inherited(self, x):
        return super().inherited(x) * 2

    def step(self, x):
        return x + 7

    def forward(self, x, scale=1.0, *, bias=0.0):
        total = 0.0
        for item in x:
            total += abs(helper(item)) * RATE + np.tanh(item) + math.pi + config.GAIN
            total += self.step(item) + self.inherited(item) + self.static(item) + self.size
            total += Point(item).x + (self.point + item) + TABLE[0] + PAIR[1] + self.offset
        return total * scale + bias


def decorated(x):
    return quiet(x)


def with_default(x, gain=2.0):
    return x * gain


def calls_default(x):
    return with_default(x).sum()


def scaled(x):
    return (x * RATE * TABLE).sum() + helper(x).sum()


def applies(x):
    return act(x).sum()
"""
X = np.array([1.0, -2.0, 3.0])


def tenfold(self, x, scale=10.0):
    return x.sum() * scale


def negated(x):
    return -x


def init_doubled(self, x):
    self.x = 2 * x


REBINDINGS = {
    "number": lambda m: (m, "RATE", 4.0),
    "number of another type": lambda m: (m, "RATE", np.float32(3)),
    "array": lambda m: (m, "TABLE", np.arange(5, 9)),
    "tuple": lambda m: (m, "PAIR", (3, 4, 5)),
    "helper": lambda m: (m, "helper", m.other),
    "helper by a library's function": lambda m: (m, "helper", np.exp),
    "builtin": lambda m: (m, "abs", negated),
    "library function": lambda m: (np, "tanh", np.sin),
    "library constant": lambda m: (m.math, "pi", 3.0),
    "module": lambda m: (m, "np", types.SimpleNamespace(tanh=negated)),
    "member of a module": lambda m: (m.config, "GAIN", 9),
    "code": lambda m: (m.helper, "__code__", m.other.__code__),
    "defaults": lambda m: (m.helper, "__defaults__", (8.0,)),
    "keyword defaults": lambda m: (m.helper, "__kwdefaults__", {"shift": 5.0}),
    "method": lambda m: (m.Model, "step", tenfold),
    "inherited method": lambda m: (m.Base, "inherited", tenfold),
    "static method": lambda m: (m.Model, "static", staticmethod(negated)),
    "property": lambda m: (m.Model, "size", property(lambda self: 11.0)),
    "property by a number": lambda m: (m.Model, "size", 12.0),
    "number by a property": lambda m: (m.Model, "offset", property(lambda self: 13.0)),
    "operator": lambda m: (m.Point, "__add__", tenfold),
    "constructor": lambda m: (m.Point, "__init__", init_doubled),
    "entry": lambda m: (m.Model, "forward", tenfold),
    "entry's defaults": lambda m: (m.Model.forward, "__defaults__", (6.0,)),
    "entry's keyword defaults": lambda m: (m.Model.forward, "__kwdefaults__", {"bias": 2.0}),
}


@pytest.fixture
def module(tmp_path):
    (path := tmp_path / "live.py").write_text(SOURCE)
    made = types.ModuleType("live")
    made.__file__, made.config = str(path), types.ModuleType("config")
    made.config.GAIN = 1.0
    exec(compile(SOURCE, path, "exec"), vars(made))
    return made


@pytest.mark.parametrize("optimize", [False, True])
def test_each_rebinding_takes_effect_and_is_undone(module, optimize):
    plain = module.Model()
    assert recursive.explain(recursive.script(plain), X).fully_native
    for what, rebinding in REBINDINGS.items():
        fast = recursive.script(plain, optimize=optimize)
        assert fast(X) == fast.forward(X) == pytest.approx(before := plain.forward(X))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*rebinding(module), raising=False)
            assert (after := plain.forward(X)) != before, what
            assert fast(X) == fast.forward(X) == pytest.approx(after), what
        assert fast(X) == fast.forward(X) == pytest.approx(before), what


@pytest.mark.parametrize("optimize", [False, True])
def test_function_whose_own_definition_changes(module, optimize):
    fast = recursive.script(module.helper, optimize=optimize)
    assert fast(1.0) == 2.0
    module.helper.__kwdefaults__["shift"] = 4.0
    assert fast(1.0) == 6.0
    module.helper.__code__, module.helper.__defaults__ = tenfold.__code__, None
    assert fast(None, X, 3.0) == 6.0
    assert "scale" in fast.schema


def test_function_behind_a_librarys_decorator(module):
    fast = recursive.script(module.decorated)
    assert fast(1.0) == 2.0
    module.quiet.__wrapped__.__code__ = negated.__code__
    assert fast(1.0) == -1.0


def test_deleted_global(module):
    fast = recursive.script(module.scaled)
    fast(X)
    del module.RATE
    with pytest.raises(NameError, match="RATE"):
        fast(X)


def test_method_that_was_taken_earlier_stays_what_it_was(module):
    fast = recursive.script(module.Model())
    step = fast.step
    module.Model.step = tenfold
    assert (step(1.0), fast.step(X)) == (8.0, 20.0)


@pytest.mark.parametrize(
    ("entry", "change"),
    [
        ("scaled", lambda m, k: setattr(m, "RATE", k / 4)),
        ("scaled", lambda m, k: setattr(m, "RATE", k)),
        ("scaled", lambda m, k: setattr(m, "TABLE", np.full(3, k / 2))),
        ("scaled", lambda m, k: setattr(m, "unrelated", k)),
        ("calls_default", lambda m, k: setattr(m.with_default, "__defaults__", (k / 2,))),
        ("applies", lambda m, k: setattr(m, "act", lambda x: x * (k / 2))),
        ("applies", lambda m, k: setattr(m, "act", (m.helper, m.other)[k % 2])),
    ],
)
def test_what_keeps_changing_does_not_keep_compiling(module, entry, change):
    change(module, 1)
    fast = recursive.script(plain := getattr(module, entry), require_native=True)
    for k in range(2, 30):
        change(module, k)
        assert fast(X) == pytest.approx(plain(X))
    assert fast.misses <= 3


def test_class_data_that_keeps_changing_needs_one_plan(module):
    fast = recursive.script(plain := module.Model())
    for module.Model.offset in np.arange(5.0).tolist():
        assert fast(X) == pytest.approx(plain.forward(X))
    assert fast.misses == 1


def test_many_redefinitions_stay_native(module, tmp_path):
    fast = recursive.script(module.applies, require_native=True)
    for k in range(20):
        (cell := tmp_path / f"cell{k}.py").write_text(text := f"def act(x):\n    return x + {k}\n")
        exec(compile(text, cell, "exec"), vars(module))
        assert fast(X) == 2 + 3 * k


def test_a_rebound_array_is_freed(module):
    fast = recursive.script(module.scaled)
    fast(X)
    former, module.TABLE = weakref.ref(module.TABLE), np.zeros(3)
    assert former() is None


def test_gradient_follows_rebinding(module):
    gradient = recursive.grad(module.scaled)
    for module.RATE, gain in itertools.product([0.5, 3.0, 7.0], [2.0, 4.0]):
        module.helper.__defaults__ = (gain,)
        np.testing.assert_allclose(gradient(X), module.RATE + gain)
    module.helper = module.other
    np.testing.assert_allclose(gradient(X), 8.0)


def test_gradient_follows_defaults_that_keep_changing(module):
    gradient, all_defaults = recursive.grad(module.scaled), [(float(n),) for n in range(6)]
    for module.helper.__defaults__ in all_defaults:
        for _ in range(2):
            np.testing.assert_allclose(gradient(X), 0.5 + module.helper.__defaults__[0])


def test_archive_has_what_the_names_mean_when_it_is_saved(module):
    fast = recursive.script(module.scaled)
    fast(X)
    module.RATE, module.helper = 9.0, module.other
    recursive.save(fast, file := io.BytesIO())
    assert recursive.load(io.BytesIO(file.getvalue()))(X) == pytest.approx(module.scaled(X))


LEVEL = 1.0


@recursive.ignore
def raise_level():
    sys.modules[__name__].LEVEL += 1


def climbs(n):
    total = 0.0
    for _ in range(n):
        total += LEVEL * np.sqrt(LEVEL)
        raise_level()
    return total


def test_rebinding_within_the_call(monkeypatch):
    monkeypatch.setitem(globals(), "LEVEL", 1.0)
    assert recursive.script(climbs)(40) == pytest.approx((np.arange(1.0, 41) ** 1.5).sum())


def ratio(a, b):
    return a / b


@pytest.mark.parametrize(
    ("rule", "raises"),
    [
        ({}, True),
        ({"category": RuntimeWarning}, True),
        ({"message": "divide by zero"}, True),
        ({"module": __name__}, True),
        ({"message": "something else"}, False),
        ({"category": DeprecationWarning}, False),
    ],
)
def test_a_warning_that_is_an_error_raises(rule, raises):
    fast, arguments = recursive.script(ratio), (np.ones(3), np.zeros(3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fast(*arguments)
        warnings.filterwarnings("error", **rule)
        if raises:
            with pytest.raises(RuntimeWarning, match="divide by zero"):
                fast(*arguments)
        else:
            fast(*arguments)
            assert fast.misses == 1
        warnings.simplefilter("ignore", RuntimeWarning)
        assert np.isinf(fast(*arguments)).all()


def loud_ratio(a, b):
    with np.errstate(divide="warn"):
        return a / b


def test_ignored_errors_stay_native_unless_the_code_asks_for_them():
    arguments = np.ones(3), np.zeros(3)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error")
        assert np.isinf(recursive.script(ratio, require_native=True)(*arguments)).all()
        with pytest.raises(RuntimeWarning, match="divide by zero"):
            recursive.script(loud_ratio)(*arguments)


@pytest.mark.parametrize("make", [recursive.script, recursive.grad])
def test_a_class_that_is_registered_later_is_a_subclass(make):
    class Marked(abc.ABC):  # noqa: B024
        pass

    class Thing:
        pass

    def total(x, thing):
        return x.sum() * (3.0 if isinstance(thing, (int, Marked)) else 1.0)

    compiled = make(total)
    before = compiled(X, Thing())
    Marked.register(Thing)
    np.testing.assert_array_equal(compiled(X, Thing()), 3 * before)


class Hidden:
    def __init__(self, extra):
        vars(self).update({f"field{i}": i for i in range(extra)})

    def helper(self, x):
        return x + 1.0

    def forward(self, x, *rest, by=0.0):
        return self.helper(x) + len(rest) + by


@pytest.mark.parametrize("extra", [0, 40])
@pytest.mark.parametrize("name", ["helper", "forward"])
def test_an_attribute_with_a_computed_name_hides_a_method(name, extra):
    scripted = recursive.script(Hidden(extra))
    for _ in range(3):
        assert (scripted(1.0), scripted(1.0, by=2.0), scripted(*[1.0] * 20)) == (2.0, 4.0, 21.0)
    vars(scripted.__target__)["".join(name)] = abs  # equal to the name, and another object
    assert scripted(-5.0) == scripted.forward(-5.0) == 5.0
