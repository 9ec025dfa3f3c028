import numpy as np
import pytest
from numpy.testing import assert_allclose

from recursive import script
from samples import EXAMPLES, training
from samples.__main__ import main


def assert_close(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
        return
    tolerance = 1e-5 if np.asarray(expected).dtype == np.float32 else 1e-10
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("name", EXAMPLES)
def test_sample_agrees_with_plain_python(name, optimize):
    model, args = EXAMPLES[name](np.random.default_rng(0))
    fast = script(model, optimize=optimize)
    for _ in range(3):
        assert_close(fast(*args), model.forward(*args))
    for attribute, value in vars(model).items():
        if isinstance(value, (np.ndarray, int, float)):
            assert_close(getattr(fast, attribute), value)


def test_exported_methods_share_state_with_forward():
    model, args = EXAMPLES["calibration"](np.random.default_rng(0))
    fast = script(model)
    for each in (model, fast):
        each.tare("inlet", 1.5)
    assert fast.sensors() == ["inlet", "outlet"]
    assert_close(fast(*args), model.forward(*args))


def test_demo_prints_a_row_and_refuses_unknown_names(capsys):
    assert main(["calibration"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["calibration", "yes"]
    assert main(["nonesuch"]) == 2


def test_training_learns_and_the_loaded_model_predicts(capsys):
    assert training.main(steps=300) == 0
    assert "the loaded model is off by" in capsys.readouterr().out
