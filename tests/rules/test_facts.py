"""The table of facts about library functions."""

import logging

import numpy as np
import pytest

from recursive.core.library.facts import ANY, Fact, find
from recursive.core.rules import differentiable


@pytest.mark.parametrize("fact", [it for it in Fact if it not in (Fact.SAFE, Fact.DRAWS)], ids=str)
def test_each_listed_name_exists(fact):
    for owner in fact.by_owner.keys() - {ANY}:
        if owner.startswith(("scipy", "numpy.fft", "numpy.testing")):
            pytest.importorskip(owner)
        assert [name for name in fact.names(owner) if not find(f"{owner}.{name}")] == []


def test_a_fact_is_of_the_function_and_not_of_its_name():
    assert Fact.PURE.holds_for(round)
    assert not Fact.PURE.holds_for(np.round)
    assert Fact.REPORTS.holds_for(logging.Logger.info)
    assert not Fact.REPORTS.holds_for(logging.info)
    assert not Fact.PURE.holds_for(None)


def test_what_the_user_puts_in_a_library_has_no_facts(monkeypatch):
    def percentile(a, q):
        return 0

    monkeypatch.setattr(np, "percentile", percentile)
    assert not Fact.PYTHON_CALL.holds_for(np.percentile)


def test_each_formula_is_written():
    for function in Fact.HAS_FORMULA.functions():
        assert differentiable.formula_for(function).__module__ == differentiable.__name__


def test_only_names_with_an_owner_are_safe():
    assert ANY not in Fact.SAFE.by_owner
