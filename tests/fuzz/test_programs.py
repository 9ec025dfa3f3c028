"""The quick run of the fuzzer. `make fuzz` is the long one."""

import pytest
from c_programs import needs
from fuzz.programs import program
from fuzz.styles import FEATURES
from fuzz.trial import check


def verdicts_of(count, **only):
    verdicts = []
    for seed in range(count):
        source = program(seed, **only)
        try:
            verdicts.append(check(source))
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise
    assert sum(v.calls > 0 for v in verdicts) >= count / 2, "too few were compared"
    return verdicts


def test_calls_behave_as_in_python():
    verdicts = verdicts_of(14, routes=["call"])
    # Programs that all raised, or never left the base tier, would prove little.
    assert sum(v.plans > 0 for v in verdicts) > len(verdicts) / 2
    assert sum(v.raised for v in verdicts) < sum(v.calls for v in verdicts) / 3


@pytest.mark.parametrize("feature", [feature.name for feature in FEATURES])
def test_each_feature_behaves_as_in_python(feature):
    verdicts_of(2, routes=["call"], features=[feature])


@pytest.mark.parametrize("route", ["save", "onnx", pytest.param("c", marks=needs("cc"))])
def test_archives_and_exports_behave_as_in_python(route):
    verdicts_of(4, routes=[route])


def test_gradients_agree_with_finite_differences():
    assert sum(v.gradients for v in verdicts_of(4, routes=["grad"])) >= 2
