"""How rules are declared, and in what form they get their arguments."""

import functools
import math
import runpy
import sys
from typing import Any

import numpy as np
import pytest

import recursive
from recursive.core.ir import Value
from recursive.core.library import shipped_numpy
from recursive.core.rules import Size, Symbol, registry, rule, rulebook
from recursive.core.rules.numpy.terms import Term
from recursive.core.specialise.symbols import Known, is_array


@recursive.ignore
def first(*args, **kwargs):
    raise AssertionError("its rule stands in for it")


@recursive.ignore
def second(*args, **kwargs):
    raise AssertionError("its rule stands in for it")


@pytest.fixture(autouse=True)
def _forget_rules():
    yield
    for function in (first, second):
        registry.rules().pop(function, None)


def test_each_member_of_a_family_brings_its_own_value():
    @rule({first: 1, second: 2})
    def _(number, cx):
        return Known(number)

    assert recursive.script(lambda: (first(), second()), require_native=True)() == (1, 2)


def test_function_that_was_replaced_before_the_rules_loaded_gets_no_rule(monkeypatch):
    ours = registry.rules()[np.tril].function
    for replacement in (lambda x: x + 100, functools.partial(np.triu, k=1)):
        monkeypatch.setattr(np, "tril", replacement)
        rule(np.tril)(ours)
        x = np.ones((2, 2))
        np.testing.assert_array_equal(recursive.script(lambda x: np.tril(x))(x), np.tril(x))


def test_rule_that_is_written_with_a_patched_function_keeps_the_original(monkeypatch):
    def both(x):
        return np.average(x), np.mean(x)

    monkeypatch.setattr(np, "mean", np.max)
    x = np.array([1.0, 2.0, 6.0])
    assert recursive.script(both, require_native=True)(x) == both(x) == (3, 6)


def test_rules_that_load_after_a_patch_get_the_originals(monkeypatch):
    originals = np.mean, np.tril, np.abs, np.linalg.inv
    monkeypatch.setattr(np, "mean", np.nanmean)
    monkeypatch.setattr(np, "tril", lambda x: x)
    monkeypatch.setattr(np, "abs", np.fabs)
    monkeypatch.setattr(np.linalg, "inv", np.linalg.pinv)
    late = runpy.run_path(shipped_numpy.__file__)
    assert (late["mean"], late["tril"], late["abs"], late["linalg"].inv) == originals


def test_annotations_convert_arguments_and_no_result_is_none():
    seen = []

    @rule(first)
    def _(cx, a: Value, b: Term, n: Size, plain: Symbol, *, keep: bool, mode: Any, k: int = 7):
        seen[:] = is_array(a), b.sizes, n, plain.value, keep, mode, k

    def function(x):
        return first([1.0, 2.0], x, np.int8(2), 5, mode=("same", 1), keep=1)

    assert recursive.script(function, require_native=True)(np.ones(3)) is None
    assert seen == [True, (3,), 2, 5, True, ("same", 1), 7]


def test_a_constant_that_depends_on_the_data_is_named():
    @rule(first)
    def _(cx, keep: bool):
        return Known(keep)

    report = recursive.explain(recursive.script(lambda x: first(x[0] > 0)), np.ones(3))
    assert "`keep` is `np.bool`, known only at run time" in str(report)


def test_no_rule_that_forwards_its_arguments_asks_for_a_conversion():
    for callee, found in registry.rules().items():
        annotations = {parameter.annotation for parameter in found.signature.parameters.values()}
        assert not (found.forwards and annotations & rulebook.CONVERSIONS.keys()), callee


def test_deferred_file_of_rules_waits_for_a_miss_and_leaves_the_users_rule(tmp_path, monkeypatch):
    text = """
import math
from recursive.core.rules import rule
from recursive.core.specialise.symbols import Known
__name__ = "recursive.late_rules"
rule(math.lcm, math.perm)(lambda cx: Known("ours"))
"""
    (tmp_path / "late_rules.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    registry.rules()
    monkeypatch.setattr(registry, "_rules", {})
    rule(math.lcm)(users := lambda cx: Known("the user's"))
    registry.defer(["late_rules"])
    assert registry.has_rule(math.lcm) and not registry.has_rule(first)
    assert "late_rules" not in sys.modules
    assert registry.has_rule(math.perm) and registry.rules()[math.lcm].function is users
    del sys.modules["late_rules"]
