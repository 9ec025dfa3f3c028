"""Subclasses of `ScriptModule`."""

import abc
import copy
import pickle

import numpy as np
import pytest
from archives import reloaded
from numpy.testing import assert_array_equal

import recursive
from recursive import (
    ArgumentError,
    Attribute,
    CompileError,
    Parameter,
    ScriptModule,
    script_method,
)

X = np.arange(3.0)


class Shift:
    def __init__(self):
        self.offset = np.ones(3)

    def __call__(self, x):
        return x + self.offset * recursive.is_scripting()


class Base(ScriptModule):
    __constants__ = ("gain",)

    def __init__(self, optimize=False):
        super().__init__(optimize)
        self.gain, self.weight = 2, Parameter(np.full(3, 3.0))
        self.shift, self.names = Shift(), Attribute([], list[str])

    @script_method
    def scale(self, x):
        return x * self.gain

    @script_method
    def forward(self, x):
        return self.shift(self.scale(x)) * self.weight


class Derived(Base):
    __constants__ = ("extra",)

    def __init__(self):
        super().__init__()
        self.extra = 10  # too late, if the base's `__init__` had compiled

    @script_method
    def scale(self, x):
        return super().scale(x) + self.extra


def test_instance_is_a_native_module():
    module = Base(optimize=True)
    assert isinstance(module, Base) and isinstance(module, ScriptModule)
    assert issubclass(Base, ScriptModule) and not issubclass(Shift, ScriptModule)
    assert not isinstance(recursive.script(Shift()), Base)
    assert_array_equal(module(X), (2 * X + 1) * 3)
    assert recursive.explain(module, X).fully_native
    assert "self.gain" in module.scale.code
    assert list(dict(module.named_parameters())) == ["weight"]
    assert list(module.state_dict()) == ["weight", "shift.offset"]
    assert isinstance(module.shift, ScriptModule) and recursive.script(module) is module
    assert not recursive.explain(Base(optimize=False), X).fully_native


def test_methods_are_inherited_and_overridden_and_constants_accumulate():
    module = Derived()
    assert_array_equal(module(X), (2 * X + 11) * 3)
    for name in ("gain", "extra"):
        with pytest.raises(ArgumentError, match="is a constant"):
            setattr(module, name, 1)


def test_attribute_declares_a_type():
    module = Base()
    module.names = ["a"]
    with pytest.raises(ArgumentError, match=r"Base\.names"):
        module.names = [1]


def test_slots_cannot_be_deleted_nor_submodules_replaced():
    module = Base()
    with pytest.raises(ArgumentError, match=r"Base\.weight cannot be deleted"):
        del module.weight
    with pytest.raises(ArgumentError, match=r"Base\.shift is a compiled submodule"):
        module.shift = Shift()
    module.weight = np.zeros(3)
    assert_array_equal(module(X), 0 * X)


def test_mistake_is_reported_when_init_returns():
    class Typo(Base):
        @script_method
        def other(self):
            return self.wieght

    with pytest.raises(CompileError, match=r"(?s)test_subclasses\.py:\d+.*did you mean `weight`"):
        Typo()


def test_skipped_init_and_misplaced_decorator():
    class Careless(ScriptModule):
        def __init__(self):
            self.value = 1

    with pytest.raises(CompileError, match=r"super\(\).__init__"):
        Careless()
    with pytest.raises(ArgumentError, match="takes a method"):
        script_method(Shift)


class Plain(recursive.Module):
    def twice(self, x):
        return 2 * x


class Mixed(ScriptModule, Plain, abc.ABC):
    def __init__(self):
        ScriptModule.__init__(self, optimize=False)
        self.inner = Derived()

    @abc.abstractmethod
    def forward(self, x): ...


class Outer(Mixed):
    @script_method
    def forward(self, x):
        return self.twice(self.inner(x))


@pytest.mark.parametrize(
    "remake", [reloaded, copy.deepcopy, recursive.freeze, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_nested_modules_with_other_bases_survive_copying(remake):
    with pytest.raises(TypeError, match="abstract"):
        Mixed()
    assert_array_equal(remake(Outer())(X), (2 * X + 11) * 6)


def test_disabled(monkeypatch):
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    assert type(Base()) is Base
    assert_array_equal(Base()(X), 6 * X)
