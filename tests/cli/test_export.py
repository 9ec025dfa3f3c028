import os
from pathlib import Path

import numpy as np
import pytest

MODEL = """
import numpy as np

class Net:
    def __init__(self):
        self.total = np.ones(3)

    def forward(self, x):
        self.total += x.sum(axis=0)
        return x * self.total

    def double(self, x, gain=2.0, shift=0.0):
        return gain * x + shift

    def text(self, x):
        return np.array2string(x)
"""


def test_onnx_with_state_and_a_free_axis(cli, write):
    runtime = pytest.importorskip("onnxruntime")
    write(MODEL)
    assert "also takes total" in cli("export model.py:Net float64[2,3] --onnx a.onnx").stderr
    cli("export model.py:Net x=float64[2,3] --onnx a.onnx --dynamic x:0 --state s.npz")
    feeds = {"x": np.ones((4, 3)), **np.load("s.npz")}
    result = runtime.InferenceSession("a.onnx").run(None, feeds)[0]
    np.testing.assert_array_equal(result, np.full((4, 3), 5.0))


def test_native_from_an_archive(cli, write):
    write(MODEL)
    cli("save model.py:Net -o net.rsm")
    cli("export net.rsm float32[4] -m double --native out --name tiny")
    assert sorted(os.listdir("out")) == ["tiny.h", "tiny.o"]
    assert "int tiny_double(" in Path("out/tiny.h").read_text()


@pytest.mark.parametrize(
    ("rest", "status", "message"),
    [
        ("float64[2,3]", 2, "give --onnx FILE or --native FOLDER"),
        ("float64[2,3] --onnx a --dynamic x", 2, "as in x:0"),
        ("float64[2,3] --native a --dynamic x:0", 2, "need --onnx"),
        ("--native a", 1, "is missing the argument `x`"),
        ("float64[3] shift=1.0 -m double --native a", 1, "`shift` cannot go by keyword"),
        ("float64[3] -m text --native a", 1, "model.py:15"),
    ],
)
def test_a_refusal_leaves_no_file(cli, write, rest, status, message):
    write(MODEL)
    assert message in cli(f"export model.py:Net {rest}", status=status).stderr
    assert os.listdir() == ["model.py"]
