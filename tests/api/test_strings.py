"""`CompilationUnit` and `define`."""

import copy
import linecache
import traceback

import numpy as np
import pytest
from archives import reloaded
from numpy.testing import assert_array_equal

import recursive
from recursive import ArgumentError, CompilationUnit, CompileError, ScriptModule

X = np.arange(3.0)
OFFSET = 100


def test_functions_call_each_other_and_the_callers_scope():
    gain = recursive.script(lambda x: 3 * x)  # noqa: F841
    unit = CompilationUnit("""
        from math import sqrt
        def first(x: np.ndarray, n=4) -> Unknown:
            return second(x) * sqrt(n)
        def second(x):
            return gain(x) + OFFSET
    """)
    unit.define("def third(x): return -first(x)")
    assert_array_equal(unit.third(X), -2 * (3 * X + 100))
    assert recursive.explain(unit.third, X).fully_native
    assert recursive.explain(recursive.script(lambda x: unit.third(x)), X).fully_native
    assert "second(x)" in unit.first.code
    with pytest.raises(ArgumentError, match="argument x"):
        unit.first("text")
    with pytest.raises(AttributeError, match="no function `fourth`; it has first, second, third"):
        unit.fourth  # noqa: B018


def test_scripted_code_calls_them_and_they_save():
    unit = CompilationUnit("def fact(n):\n  return 1 if n < 2 else n * fact(n - 1)", optimize=False)
    linecache.clearcache()
    assert reloaded(unit.fact)(5) == 120
    assert reloaded(lambda n: unit.fact(n) + 1, optimize=False)(4) == 25


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("def f(x):\n    return x +", 2, "invalid syntax"),
        ("def f(x):\n    if x:\n        return missing", 3, "name `missing` is not defined"),
        ("def f(x): pass\nprint(1)", 2, "expected a `def`"),
        ("def f(x): pass\ndef f(y): pass", 2, "already defined"),
        ("def f(x): pass\ndef known(): pass", 2, "already defined"),
        ("def f(x=missing): pass", 1, "NameError"),
        ("def f(x):\n    class C: pass", 2, "class"),
    ],
)
def test_errors_point_into_the_string_and_define_nothing(text, line, message):
    unit = CompilationUnit("def known(): pass", optimize=False)
    with pytest.raises(CompileError, match=message) as caught:
        unit.define(text)
    assert (caught.value.span.line, caught.value.span.text) == (line, text.split("\n")[line - 1])
    assert not hasattr(unit, "f")


def test_traceback_shows_the_string():
    unit = CompilationUnit("def f(x):\n    return x[7]")
    with pytest.raises(IndexError) as caught:
        unit.f(X)
    assert "return x[7]" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(ArgumentError, match="expected source text"):
        unit.define(b"def g(): pass")


class Scale:
    __slots__ = ("gain",)
    subclasses = ()

    def __init_subclass__(cls):
        Scale.subclasses += (cls,)

    def __init__(self):
        self.gain = 2.0

    def forward(self, x):
        return x * self.gain


def test_define_adds_methods_to_one_module():
    module, other = recursive.script(Scale()), recursive.script(Scale())
    module.define("def shifted(self, x): return self.forward(x) + OFFSET")
    module.define("def __len__(self): return int(self.gain)")
    for each in (module, copy.deepcopy(module), reloaded(module)):
        assert_array_equal(each.shifted(X), 2 * X + 100)
        assert len(each) == 2 and each.original_name == "Scale"
    assert not hasattr(other, "shifted") and not hasattr(Scale, "shifted")
    assert isinstance(module, Scale) and Scale.subclasses == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [("def forward(self): pass", "already defined"), ("def bad(self): self.gian", "`gain`")],
)
def test_failed_define_leaves_the_module_as_it_was(text, message):
    module = recursive.script(Scale(), optimize=False)
    with pytest.raises(CompileError, match=message):
        module.define(text)
    assert not hasattr(module, "bad")
    assert_array_equal(module(X), 2 * X)


class Defined(ScriptModule):
    def __init__(self, power):
        super().__init__(optimize=False)
        self.define("def forward(self, x): return self.shift(x ** power)")
        self.offset = 1

    @recursive.script_method
    def shift(self, x):
        return x + self.offset


def test_define_in_init_and_on_an_empty_module():
    assert [Defined(power)(3) for power in (2, 3)] == [10, 28]
    empty = ScriptModule(optimize=False)
    empty.inner = Defined(2)
    empty.define("def forward(self, x): return -self.inner(x)")
    assert empty(3) == reloaded(empty)(3) == -10
    assert "self.inner" in empty.code
