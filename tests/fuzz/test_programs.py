"""The quick run of the fuzzer. `make fuzz` is the long one."""

import pytest
from fuzz.programs import program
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
    # Programs that all raised, or were all refused, would prove little.
    assert sum(v.calls > 0 for v in verdicts) >= count / 2
    assert sum(v.raised for v in verdicts) < sum(v.calls for v in verdicts) / 2
    return verdicts


@pytest.mark.parametrize("route", ["onnx", "c"])
def test_exports_behave_as_in_python(route):
    verdicts_of(4, routes=[route])


def test_gradients_agree_with_finite_differences():
    assert sum(v.gradients for v in verdicts_of(4, routes=["grad"])) >= 2
