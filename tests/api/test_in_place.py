"""`@script` on a class, and as a decorator with options."""

import abc
import copy
import dataclasses
import functools
import inspect
import io
import linecache
import pickle
import sys
import types
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import recursive
from recursive import ArgumentError, CompileError, CompilerWarning, explain, is_scripting, script

X = np.arange(4.0)


class Plain:
    def twice(self, x):
        return 2 * x, is_scripting()


@script
class Smoother(Plain):
    def __init__(self, rate):
        self.rate, self.level = rate, 0.0

    def step(self, sample):
        self.level += self.rate * (sample - self.level)
        return self.level

    def forward(self, samples):
        out = np.empty_like(samples)
        for i, sample in enumerate(samples):
            out[i] = self.step(sample)
        return out

    def loss(self, x):
        return (self.square(self.twice(x)[0]) * self.scaled(self.gain)).sum()

    @property
    def gain(self):
        return 2 * self.rate

    @gain.setter
    def gain(self, value):
        self.rate = value / 2

    @staticmethod
    def square(x):
        return x * x

    @classmethod
    def scaled(cls, x):
        return 3 * x


class Shifted(Smoother):
    def step(self, sample):
        return super().step(sample) + 1


SMOOTHED = [0, 0.5, 1.25, 2.125]


def test_an_instance_is_an_ordinary_object_with_native_methods():
    model = Smoother(0.5)
    assert explain(model.forward, X).fully_native
    assert_allclose(model.forward(X), SMOOTHED)
    assert type(model) is Smoother and vars(model) == {"rate": 0.5, "level": 2.125}
    assert model.forward.hits + model.forward.misses > 0
    assert model.forward == model.forward and inspect.ismethod(model.forward)
    assert inspect.isfunction(Smoother.forward) and isinstance(Smoother.gain, property)
    assert str(inspect.signature(model.forward)) == "(samples)"
    model.helpers = [model.step, model.square, model.scaled]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.helpers == [twin.step, Smoother.square, Smoother.scaled]
        assert twin.level == 2.125 and twin.step(0.125) == 1.125 and model.level == 2.125


def test_every_kind_of_member_is_compiled_and_inlined():
    model = Smoother(0.25)
    model.gain = 1.0
    assert (model.rate, model.gain, Smoother.square(3), model.scaled(2)) == (0.5, 1.0, 9, 6)
    assert model.twice(1) == (2, True) and Plain().twice(1) == (2, False)
    assert explain(model.loss, X).fully_native and model.loss(X) == 168
    assert_allclose(recursive.grad(model.loss)(X), 24 * X)


def test_subclasses_are_compiled_too_and_keep_their_order():
    model = Shifted(0.5)
    assert explain(model.step, 1.0).fully_native and explain(model.forward, X).fully_native
    assert_allclose(model.forward(X), np.add(SMOOTHED, 1))

    class Sibling(Plain):
        def twice(self, x):
            return "sibling"

    class Both(Smoother, Sibling):
        pass

    assert Both(0.5).twice(1) == "sibling" and Both.twice is Sibling.twice


def test_a_replaced_method_takes_effect(monkeypatch):
    model = Smoother(0.5)
    model.forward(X)
    model.step = abs
    assert_allclose(model.forward(-X), X)
    monkeypatch.setattr(Plain, "twice", lambda self, x: "new")
    assert model.twice(1) == "new"


def test_an_inherited_method_runs_no_python_until_a_base_changes():
    class Base:
        def run(self, x):
            return x + 1

    @script
    class Derived(Base):
        pass

    class Other(Base):
        run = str

    class Both(Derived, Other):
        pass

    model, events = Derived(), []
    assert [model.run(1), model.run(x=1), Both().run(1), model.run(1)] == [2, 2, "1", 2]
    sys.setprofile(lambda frame, event, _: events.append(event))
    model.run(1)
    sys.setprofile(None)
    assert "call" not in events
    bound, Base.run = model.run, lambda self, x: -x
    results = model.run(1), bound(1)
    assert results == (-1, 2)


def test_what_is_assigned_to_a_member_reaches_its_function():
    @script(optimize=False)
    class Model:
        @staticmethod
        def scale(x, by=2):
            return x * by + Model.scale.offset

    Model.scale.offset = 1
    assert Model.scale(1) == 3
    Model.scale.__defaults__ = (5,)
    assert Model.scale(1) == 6


def test_a_table_of_overloads_holds_for_calls_from_python():
    @script(optimize=False)
    class Model:
        __overloads__ = {"kind": ["of_int", "of_str"]}  # noqa: RUF012

        def of_int(self, x: int):
            return "int"

        def of_str(self, x: str):
            return "str"

        def both(self):
            return self.kind(1), self.kind("a")

    class Loud(Model):
        def of_str(self, x: str):
            return "STR"

    assert Model().both() == Model.both(Model()) == ("int", "str")
    assert Loud().both() == Loud.both(Loud()) == ("int", "STR")
    assert Model.kind(Model(), 1) == "int"


def test_a_callee_with_no_source_runs_as_python():
    model = Smoother(0.5)
    model.forward(X)
    with (
        mock.patch.object(model, "step", autospec=True, return_value=7.0),
        pytest.warns(CompilerWarning, match="no source"),
    ):
        assert_allclose(model.forward(X), 7)


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_class_decorator_finds_the_functions(is_warm):
    def logged(fn, log):
        @functools.wraps(fn)
        def wrapper(*args):
            log.append((fn.__name__, fn.__code__.co_argcount, sorted(vars(wrapper))))
            return fn(*args)

        return wrapper

    def calls(decorate):
        @decorate
        class Base(Plain):
            def step(self, x):
                return self.twice(x)[0] + 1

            step.tag = 1

        class Derived(Base):
            def run(self, x):
                return self.step(x) * 2

        log = [is_warm and Derived().run(1)]
        for cls in (Base, Derived):
            for name, member in list(vars(cls).items()):
                if inspect.isfunction(member):
                    setattr(cls, name, logged(member, log))
        return Derived().run(1), Derived().run(2), log

    assert calls(script) == calls(lambda cls: cls)


@pytest.mark.parametrize("name", ["step", "twice"])
def test_autospec_knows_about_self(name):
    model = Smoother(0.5)
    with mock.patch.object(Smoother, name, autospec=True, return_value=7) as patched:
        assert getattr(model, name)(1) == 7
    patched.assert_called_once_with(model, 1)
    double = mock.create_autospec(Smoother, instance=True)
    getattr(double, name)(1), double.square(1), double.scaled(1)
    with pytest.raises(TypeError):
        getattr(double, name)(1, 2)


def test_surplus_arguments_are_packed_as_python_does():
    def outcomes(decorate):
        @decorate
        class Model:
            def both(self, first, /, second=2, *rest, scale=3, **named):
                return first, second, rest, scale, list(named.items())

            def rest(self, *rest):
                return rest

            def named(self, x, **named):
                return x, named

        made = "".join(["sca", "le"])  # equal to a parameter's name, but not interned
        keywords = [{}, {"second": 5}, {"z": 1, "scale": 4, "first": 0}, {made: 6}, {"x": 7}]
        keywords.append({sys.intern(f"k{i}"): i for i in range(40)})
        for method in (Model().both, Model().rest, Model().named):
            for args in [(1,), (), (1, 2.5, "c", None), (1, 2, Plain)]:
                for kwargs in keywords:
                    try:
                        yield method(*args, **kwargs)
                    except TypeError:
                        yield TypeError

    assert list(outcomes(script)) == list(outcomes(lambda cls: cls))


def test_copies_archives_and_traces_take_an_instance():
    model, file = Smoother(0.5), io.BytesIO()
    recursive.save(model, file)
    made = recursive.load(io.BytesIO(file.getvalue())), script(model), recursive.trace(model, X)
    for module in made:
        assert_allclose(module(X), SMOOTHED)
    assert model.level == 0.0


def test_export_takes_an_instance_or_a_method(tmp_path):
    recursive.to_native(Smoother(0.5), tmp_path, (X,))
    assert "model_forward" in (tmp_path / "model.h").read_text()
    pytest.importorskip("onnx")
    assert recursive.to_onnx(Smoother(0.5).loss, io.BytesIO(), (X,)) == {}


@pytest.mark.parametrize("is_outermost", [False, True])
def test_dataclasses_with_slots_and_operators(is_outermost):
    class Vector:
        x: float

        def __add__(self, other: "Vector"):
            return type(self)(self.x + other.x) if hasattr(other, "x") else NotImplemented

        def where(self):
            return self.x, is_scripting()

    record = dataclasses.dataclass(slots=True, frozen=True)
    cls = script(record(Vector)) if is_outermost else record(script(Vector))
    assert (cls(1.0) + cls(2.0)).where() == (3.0, True) and cls(1.0).__add__(1) is NotImplemented


def test_hooks_abstract_methods_and_cached_properties():
    @script(optimize=False)
    class Base(abc.ABC):
        def __init_subclass__(cls, tag):
            cls.tag = tag

        @abc.abstractmethod
        def run(self): ...

        @functools.cached_property
        def where(self):
            return [is_scripting()]

    class Partial(Base, tag=1):
        pass

    class Whole(Base, tag=2):
        def run(self):
            return self.tag

    assert inspect.isabstract(Partial)
    assert (whole := Whole()).run() == 2 and whole.where is whole.where and whole.where == [True]


def test_arguments_are_kept_as_they_are():
    @script(optimize=False)
    class Holder:
        def keep(self, value):
            self.value = value
            return value

    for value in (recursive.Parameter(X), script(Smoother(0.5)), script(Plain.twice)):
        assert (holder := Holder()).keep(value) is value and holder.value is value


def test_a_method_that_cannot_compile_runs_as_python_with_a_warning():
    namespace = {"__name__": __name__}
    exec("class Typed:\n    def run(self): return 1", namespace)
    with pytest.warns(CompilerWarning, match="no source"):
        assert script(namespace["Typed"])().run() == 1
    assert namespace["Typed"]().run() == 1
    with pytest.raises(CompileError, match="no source"):
        script(require_native=True)(namespace["Typed"])().run()


def test_options_as_a_decorator():
    @script(require_native=True)
    def show(x):
        print(x)

    class Model:
        @script(require_native=True)
        def inner(self, x):
            return x + 1

        @recursive.export
        @script
        def outer(self, x):
            return self.inner(x) * 2

    with pytest.raises(CompileError, match="require_native"):
        show(1)
    assert explain(Model().outer, 1).fully_native and Model().outer(1) == 4
    assert isinstance(Model.outer, recursive.ScriptFunction) and Model.outer.misses == 1
    assert recursive.script(Model()).schema == Model.outer.schema
    with pytest.raises(CompileError, match="no method `missing`"):
        script(methods=["missing"])(Model)
    with pytest.raises(ArgumentError, match="needs an instance"):
        script(Model, example_inputs=(1,))


CELL = """\
TOKEN = "secret"
class Cell:
    def run(self, x):
        return self.step(x)
"""


def test_a_class_that_is_sent_by_value_takes_its_source_along(monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    for path, text in {"<1>": CELL, "<2>": "def step(x):\n    return x + 1\n"}.items():
        monkeypatch.setitem(linecache.cache, path, (0, None, text.splitlines(True), path))
        exec(compile(text, path, "exec"), vars(main))
    cell = script(main.Cell)()
    cell.step = main.step
    sent = cloudpickle.dumps(cell)
    assert b"secret" not in sent
    del linecache.cache["<1>"], linecache.cache["<2>"]
    cell = pickle.loads(sent)
    assert explain(cell.run, 1).fully_native and cell.run(1) == 2
