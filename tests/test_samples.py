import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from recursive import Buffer, Parameter, cli, script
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
            unmarked = np.asarray(value) if isinstance(value, Parameter | Buffer) else value
            assert_close(getattr(fast, attribute), unmarked)


def test_exported_methods_share_state_with_forward():
    model, args = EXAMPLES["calibration"](np.random.default_rng(0))
    fast = script(model)
    for each in (model, fast):
        each.tare("inlet", 1.5)
    assert fast.sensors() == ["inlet", "outlet"]
    assert_close(fast(*args), model.forward(*args))


def test_demo_prints_a_row_and_refuses_unknown_names(capsys):
    assert main(["slots"]) == 0
    output = capsys.readouterr().out
    assert output.splitlines()[1].split()[:2] == ["slots", "yes"]
    assert "Mixer: 1 parameter, 1 buffer, 1 constant, 2 attributes, 1 submodule" in output
    assert "Mixer.gains['music']: expected float" in output
    assert main(["nonesuch"]) == 2


def test_the_index_gives_each_sample_as_a_target(monkeypatch):
    monkeypatch.chdir(Path(training.__file__).parent)
    index = Path("README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| \[`((\w+)\.py:\w+)`.* `(.*)` \|$", index, re.MULTILINE)
    assert [name for _, name, _ in rows] == [*EXAMPLES]
    for target, _, inputs in [*rows, ("training.py:Forecaster", "", "float64[2,5]")]:
        result = CliRunner().invoke(cli.main, ["check", target, *shlex.split(inputs)])
        assert result.exit_code == 0, result.output


def test_training_learns_and_the_loaded_model_predicts(capsys):
    assert training.main(steps=300) == 0
    assert "the loaded model is off by" in capsys.readouterr().out
