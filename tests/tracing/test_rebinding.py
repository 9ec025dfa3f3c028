"""A trace notices when a name that its code used comes to mean something else."""

import argparse
import collections
import os
import sys

import numpy as np
import pytest
from archives import loaded, saved
from traces import array, assert_same, quietly

import recursive
from recursive import TraceMismatch

X = array(3)

PROGRAM = """
import argparse, array, collections, dataclasses, functools, operator, types
import numpy as np

RATE, WEIGHT, UNUSED, NAMES = 0.5, np.ones(3), 1, {"a"}
config = types.ModuleType("config")
config.RATE = 2.0
OPTIONS, BYTES = argparse.Namespace(rate=2.0), array.array("b", [2])
SETTINGS = {"gain": 2.0}
VIEW, CHAIN = types.MappingProxyType(SETTINGS), collections.ChainMap({}, SETTINGS)

def helper(x, by=2.0, *, shift=1.0):
    return x * by + shift
helper.gain = 2.0

def other(x, by=0.0, *, shift=0.0):
    return -x

@functools.lru_cache(maxsize=4)
def table(size):
    return np.full(size, SETTINGS["gain"])

def make():
    scale = 2.0
    def rescale(new):
        nonlocal scale
        scale = new
    return (lambda x: x * scale), rescale
scaled, rescale = make()

@dataclasses.dataclass
class Options:
    gain: float = 2.0
Pair = collections.namedtuple("Pair", "gain", defaults=[2.0])

class Base:
    __version__ = 2
    gain = 2.0
    def act(self, x):
        return x + 1
    @staticmethod
    def static(x):
        return x + 2
    @classmethod
    def shared(cls, x):
        return x * cls.gain
    @property
    def size(self):
        return 3

class Part(Base):
    def __call__(self, x):
        return x - 1
    shifted = functools.partialmethod(Base.act)
outside, preset = Part(), functools.partial(helper, by=2.0)

class Tuning(type):
    level = 2.0

class Tuned(metaclass=Tuning):
    def __getattr__(self, name):
        if name == "level":
            return 2.0
        raise AttributeError(name)

class Model(Base):
    def __init__(self):
        self.part, self.fallback, self.bias = Part(), Tuned(), 2.0
    def act(self, x):
        return super().act(x) * 2
    def forward(self, x):
        return EXPRESSION
"""

GUARDED = [
    ("x * RATE", "RATE = 3.0"),
    ("x * WEIGHT", "WEIGHT = np.zeros(3)"),
    ("helper(x)", "helper = other"),
    ("abs(x)", "abs = other"),
    ("x * ('b' in NAMES)", "NAMES.add('b')"),
    ("scaled(x)", "rescale(5.0)"),
    ("x * config.RATE", "config.RATE = 3.0"),
    ("x * getattr(config, 'RA' + 'te'.upper())", "config.RATE = 3.0"),
    ("x * getattr(config, 'LATE', 1)", "config.LATE = 3.0"),
    ("x * getattr(Model, 'late', 1)", "Base.late = 3.0"),
    ("x * OPTIONS.rate", "OPTIONS.rate = 3.0"),
    ("x * BYTES[0]", "BYTES[0] = 3"),
    ("x * Base.gain", "Base.gain = 3.0"),
    ("x * vars(Base)['gain']", "Base.gain = 3.0"),
    ("x * config.__dict__['RATE']", "config.RATE = 3.0"),
    ("x * vars(config)['rate'.upper()]", "config.RATE = 3.0"),
    ("x * config.__dict__['rate'.upper()]", "config.RATE = 3.0"),
    ("x * [config][0].__dict__['rate'.upper()]", "config.RATE = 3.0"),
    ("x * Base.__dict__['GAIN'.lower()]", "Base.gain = 3.0"),
    ("x * helper.__dict__['GAIN'.lower()]", "helper.gain = 3.0"),
    ("x * vars(OPTIONS)['RATE'.lower()]", "OPTIONS.rate = 3.0"),
    ("x * getattr(helper, 'GAIN'.lower())", "helper.gain = 3.0"),
    ("x * config.__dict__.get('late'.upper(), 1)", "config.LATE = 3.0"),
    ("x * len(vars(config))", "config.LATE = 3.0"),
    ("x * operator.attrgetter('rate'.upper())(config)", "config.RATE = 3.0"),
    ("x * config.__getattribute__('rate'.upper())", "config.RATE = 3.0"),
    ("x * self.__dict__.get('late', 1)", "model.late = 3.0"),
    ("x * ('late' in vars(self.part))", "model.part.late = 3.0"),
    ("x * len(vars(self))", "model.late = 3.0"),
    ("x * len(dir(self.part))", "model.part.late = 3.0"),
    ("x * sum(it for it in self.part.__dict__.values())", "model.part.late = 3.0"),
    ("x * len([name for name in vars(outside)])", "outside.late = 3.0"),
    ("x * len(vars(self))", "del model.fallback"),
    ("x * ('fallback' in vars(self))", "del model.fallback"),
    ("x * ('fallback' not in self.__dict__)", "del model.fallback"),
    ("x * ('bias' in vars(self))", "del model.bias"),
    ("x * vars(self).get('bias', 7)", "del model.bias"),
    ("x * vars(self).get('LATE'.lower(), 1)", "model.late = 3.0"),
    ("x * ('la' + 'TE'.lower() in vars(self))", "model.late = 3.0"),
    ("x * Options().gain", "Options.__init__.__defaults__ = (3.0,)"),
    ("x * Pair().gain", "Pair.__new__.__defaults__ = (3.0,)"),
    ("x * self.__version__", "Base.__version__ = 3"),
    ("x if self.part else -x", "Base.__len__ = lambda self: 0"),
    ("x * (self.part == 1)", "Part.__eq__ = lambda self, other: True"),
    ("x * eval('RATE')", "RATE = 3.0"),
    ("x * Tuned.level", "Tuning.level = 3.0"),
    ("x * Tuned.level", "Tuned.level = 3.0"),
    ("x * self.fallback.level", "model.fallback.level = 3.0"),
    ("outside.act(x)", "outside.__class__ = Model"),
    ("preset(x)", "preset.keywords['by'] = 3.0"),
    ("x * type(self).gain", "Model.gain = 3.0"),
    ("x * self.__class__.gain", "Base.gain = 3.0"),
    ("x * Part().gain", "Base.gain = 3.0"),
    ("self.shared(x)", "Base.gain = 3.0"),
    ("x * helper.gain", "helper.gain = 3.0"),
    ("helper(x)", "helper.__code__ = other.__code__"),
    ("helper(x)", "helper.__defaults__ = (3.0,)"),
    ("helper(x)", "helper.__kwdefaults__['shift'] = 3.0"),
    ("x + 1", "Model.forward = lambda self, x: -x"),
    ("self.act(x)", "Base.act = lambda self, x: -x"),
    ("self.part.act(x)", "Part.act = lambda self, x: -x"),
    ("self.part(x)", "Part.__call__ = lambda self, x: -x"),
    ("x * self.size", "Base.size = property(lambda self: 4)"),
    ("self.act(x)", "model.act = other"),
    ("self.part.act(x)", "model.part.act = other"),
    ("self.static(x)", "model.static = other"),
    ("self.shared(x)", "model.shared = other"),
    ("self.part.shifted(x)", "model.part.shifted = other"),
    ("outside.act(x)", "outside.act = other"),
    ("x * table(3)", "SETTINGS['gain'] = 3.0; table.cache_clear()"),
    ("x * CHAIN['gain']", "CHAIN['gain'] = 3.0"),
]
HARMLESS = [
    ("x * RATE", "RATE = float('0.5'); UNUSED = 2"),
    ("x * WEIGHT", "WEIGHT *= 2"),
    ("x * self.gain", "Base.gain = 3.0"),
    ("x * self.__dict__['part'].gain", "Base.gain = 3.0"),
    ("x * vars(outside).get('gain', 2) * ('gain' not in vars(outside))", "outside.late = 3.0"),
    ("x * table(3)", "table.cache_clear()"),
    ("x * VIEW['gain'] + CHAIN['gain']", "SETTINGS['gain'] = 3.0"),
    ("self.part(x)", "Base.act = Part.other = other"),
]


def program(expression):
    exec(PROGRAM.replace("EXPRESSION", expression), scope := {"__name__": "typed_at_a_prompt"})
    return scope


def change(scope, statement, *models):
    for scope["model"] in models:
        exec(statement, scope)


@pytest.mark.parametrize(("expression", "statement"), GUARDED)
def test_trace_is_guarded_and_compile_traces_again(expression, statement):
    scope = program(expression)
    plain, traced = scope["Model"](), quietly(scope["Model"](), X)
    compiled = recursive.compile(type("Compiled", (scope["Model"],), {}), optimize=False)()
    assert_same([traced(X), compiled(X), compiled(X)], [before := plain.forward(X)] * 3)
    assert compiled.hits == 1
    change(scope, statement, plain, traced, compiled)
    assert not np.array_equal(plain.forward(X), before)
    with pytest.raises(TraceMismatch, match="the trace fixed"):
        traced(X)
    assert_same(compiled(X), plain.forward(X))


@pytest.mark.parametrize(("expression", "statement"), HARMLESS)
def test_change_that_a_trace_can_follow(expression, statement):
    scope = program(expression)
    traced = quietly(plain := scope["Model"](), X, optimize=True)
    traced(X)
    change(scope, statement, None)
    assert_same(traced(X), plain.forward(X))


@pytest.mark.parametrize("optimize", [False, True])
def test_loaded_trace_sees_an_attribute_that_hides_a_member(optimize):
    scope = program("self.part.act(self.static(x)) * self.gain")
    module = loaded(saved(quietly(plain := scope["Model"](), X, optimize=optimize)))
    assert not optimize or recursive.explain(module, X).fully_native
    for owner, name in ((module.part, "act"), (module, "static")):
        assert_same(module(X), plain.forward(X))
        setattr(owner, name, np.negative)
        with pytest.raises(TraceMismatch, match=name):
            module(X)
        delattr(owner, name)
    module.gain = plain.gain = 5.0
    assert_same(module(X), plain.forward(X))


@pytest.mark.parametrize("base", [object, recursive.Module])
def test_loaded_trace_sees_an_attribute_that_a_listing_gains(base):
    class Gains(base):
        def __init__(self):
            super().__init__()
            self.gain_a, self.gain_b = 2.0, 3.0

        def forward(self, x):
            return x * sum(it for name, it in vars(self).items() if name.startswith("gain"))

    traced = quietly(plain := Gains(), X, optimize=True)
    for module in (traced, loaded(saved(traced))):
        module.gain_a = plain.gain_a = plain.gain_a + 1
        assert_same(module(X), plain.forward(X))
        module.gain_c = 4.0
        with pytest.raises(TraceMismatch, match="which attributes `self` has"):
            module(X)


def test_native_code_keeps_the_guards():
    scope = program(
        "self.act(self.static(scaled(helper(x)))) * Base.gain * table(3) * RATE * len(NAMES)"
        " * len(config.__dict__)"
    )
    traced = quietly(plain := scope["Model"](), X, optimize=True)
    assert recursive.explain(traced, X).fully_native
    for statement, undo in [
        ("RATE = 3.0", "RATE = 0.5"),
        ("Base.gain = 3.0", "Base.gain = 2.0"),
        ("rescale(3.0)", "rescale(2.0)"),
        ("helper.__defaults__ = (3.0,)", "helper.__defaults__ = (2.0,)"),
        ("NAMES.add('b')", "NAMES.remove('b')"),
        ("config.LATE = 1", "del config.LATE"),
        ("model.act = other", "del model.act"),
        ("model.static = other", "del model.static"),
        (
            "SETTINGS['gain'] = 3.0; table.cache_clear()",
            "SETTINGS['gain'] = 2.0; table.cache_clear()",
        ),
    ]:
        assert_same(traced(X), plain.forward(X))
        change(scope, statement, traced)
        with pytest.raises(TraceMismatch):
            traced(X)
        change(scope, undo, traced)


RATE = 2.0


def rated(x):
    return (x * x).sum() * RATE


def test_callers_and_gradients_keep_the_guards(monkeypatch):
    traced = quietly(rated, X, optimize=True)
    callers = [recursive.script(lambda x: traced(x) + 1), recursive.grad(traced), traced.original]
    assert_same([call(X) for call in callers], [rated(X) + 1, 4 * X, rated(X)])
    monkeypatch.setitem(globals(), "RATE", 3.0)
    for call in callers:
        with pytest.raises(TraceMismatch, match=r"py:\d+:.* what `RATE` is bound to"):
            call(X)


def test_an_archive_stands_alone_and_an_outdated_trace_is_not_saved(monkeypatch):
    archive = saved(traced := quietly(rated, X))
    expected = rated(X)
    monkeypatch.setitem(globals(), "RATE", 3.0)
    assert_same(loaded(archive)(X), expected)
    with pytest.raises(TraceMismatch):
        saved(traced)


def test_member_of_a_library(monkeypatch):
    traced = quietly(lambda x: np.tanh(x), X)
    monkeypatch.setattr(np, "tanh", np.sin)
    with pytest.raises(TraceMismatch, match=r"numpy\.tanh"):
        traced(X)


def test_environment_variable(monkeypatch):
    traced = quietly(lambda x: x * float(os.environ.get("TRACED_RATE", "2")), X, optimize=True)
    monkeypatch.setenv("TRACED_OTHER", "3")
    assert_same(traced(X), 2 * X)
    monkeypatch.setenv("TRACED_RATE", "3")
    with pytest.raises(TraceMismatch, match="TRACED_RATE"):
        traced(X)


def test_library_containers_in_attributes_stay_live():
    class Configured:
        def __init__(self):
            self.options = argparse.Namespace(rate=2.0)
            self.chain = collections.ChainMap({"shift": 1.0})

        def forward(self, x):
            return x * self.options.rate + self.chain["shift"]

    traced = quietly(Configured(), X)
    traced.options.rate, traced.chain["shift"] = 3.0, 4.0
    assert_same(traced(X), X * 3 + 4)


def test_module_that_the_code_imports_by_itself(tmp_path, monkeypatch):
    def rated(x):
        from late_settings import RATE

        return x * RATE

    (tmp_path / "late_settings.py").write_text("RATE = 2.0")
    monkeypatch.syspath_prepend(tmp_path)
    traced = quietly(rated, X)
    sys.modules.pop("late_settings").RATE = 3.0
    with pytest.raises(TraceMismatch, match=r"late_settings\.RATE"):
        traced(X)
