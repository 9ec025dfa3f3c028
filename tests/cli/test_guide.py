"""The examples in the guide run, in their order."""

import re
import runpy
from pathlib import Path

import numpy as np

GUIDE = Path(__file__).parents[2] / "docs" / "guide.md"


def test_guide(cli):
    (_, model), *steps = re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.S)
    Path("detector.py").write_text(model)
    names, output = runpy.run_path("detector.py"), ""
    for language, text in steps:
        if language == "python":
            exec(text, names)
        else:
            output += "".join(cli(it.removeprefix("recursive ")).stdout for it in text.splitlines())
    assert "no problems" in output
    assert "agrees    yes" in output
    assert "Detector.forward is fully native" in output
    assert "    steps: int\n" in Path("detector.py").read_text()
    assert np.load("scores.npy").shape == (5,)
