"""What loaded code does to the settings of the process does not reach its caller."""

import warnings

import numpy as np
import pytest
from archives import loaded, saved

import recursive
from recursive.core.sandbox import Forbidden


class Careless:
    def forward(self, x):
        old = np.seterr(divide="raise")
        try:
            return 1 / x
        except FloatingPointError:
            return "raised"
        finally:
            np.seterr(**old)

    def configure(self):
        np.seterr(over="raise")
        np.set_printoptions(precision=2)
        np.errstate(invalid="ignore").__enter__()

    def settings(self):
        return np.geterr(), np.get_printoptions()

    def steps(self):
        with np.errstate(under="raise"):
            while True:
                yield np.geterr()["under"]

    def silence(self):
        self.open = warnings.catch_warnings()
        self.open.__enter__()
        warnings.simplefilter("ignore")


@pytest.fixture(scope="module")
def archive():
    return saved(recursive.script(Careless(), optimize=False))


def test_a_switch_that_is_put_back(archive):
    assert loaded(archive)(np.zeros(1)) == "raised"


def test_settings_hold_for_the_program_and_not_for_its_caller(archive):
    module, plain = loaded(archive), Careless()
    before = plain.settings()
    module.configure()
    assert plain.settings() == before
    found = module.settings()
    with np.errstate(), np.printoptions():
        plain.configure()
        assert found == plain.settings() != before
    with np.errstate(over="ignore"):
        assert module.settings()[0]["over"] == "ignore"


def test_a_suspended_generator_keeps_its_errstate_to_itself(archive):
    before, steps = np.geterr(), loaded(archive).steps()
    assert [next(steps), np.geterr(), next(steps)] == ["raise", before, "raise"]
    steps.close()
    assert np.geterr() == before


def test_warning_filters_may_not_be_left_changed(archive):
    before = list(warnings.filters)
    with pytest.raises(Forbidden, match=r"test_settings.py:\d+.*`catch_warnings` open"):
        loaded(archive).silence()
    assert warnings.filters == before
