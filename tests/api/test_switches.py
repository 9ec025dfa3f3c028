"""`RECURSIVE_DISABLE`, `RECURSIVE_DUMP`, `RECURSIVE_TIME` and `RECURSIVE_STATS`."""

import bdb
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from reported import Layer, Net, X, explained, mixed

import recursive
from recursive.core.passes.pipeline import PASSES

COUNTED = """
import recursive

@recursive.script
def square(n):
    return n * n

for n in (2, 3, 4, 2**40):
    square(n)
"""


def new_class(base=object):
    class Model(base):
        training = True

        def forward(self, x):
            y = x + 1
            return y

    return Model


def plain(x):
    y = x + 1
    return y


def defined():
    (module := recursive.ScriptModule()).define("def forward(self, x):\n y = x + 1\n return y")
    return module


WAYS_IN = {
    "script": lambda: recursive.script(new_class()(), example_inputs=X, require_native=True),
    "script a function": lambda: recursive.script(plain),
    "script a method": lambda: recursive.script(new_class()().forward),
    "subclass": lambda: new_class(recursive.ScriptModule)(),
    "define": defined,
    "unit": lambda: recursive.CompilationUnit("def f(x):\n y = x + 1\n return y").f,
    "trace": lambda: recursive.trace(new_class()(), X),
    "@trace": lambda: recursive.trace(X)(plain),
    "compile a class": lambda: recursive.compile(new_class())(),
    "compile a function": lambda: recursive.compile(nderivs=0)(plain),
    "freeze": lambda: recursive.freeze(recursive.script(new_class()())),
    "replicate": lambda: recursive.replicate(recursive.script(new_class()()), 2)[1],
}


class Stepper(bdb.Bdb):
    """Steps through the user's lines, and notes the locals that a debugger would show."""

    def __init__(self):
        super().__init__(skip=["bdb", "recursive.*"])
        self.stops = []

    def user_line(self, frame):
        self.stops.append({*frame.f_locals} - {"self"})
        self.set_step()


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_disabled_code_can_be_stepped_through(way_in, monkeypatch):
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    monkeypatch.setattr("recursive.core.runtime.Executor.entry", None)
    model, debugger = WAYS_IN[way_in](), Stepper()
    np.testing.assert_array_equal(debugger.runcall(model, X), X + 1)
    assert debugger.stops == [{"x"}, {"x", "y"}]
    assert "because of `RECURSIVE_DISABLE`" in str(recursive.explain(model, X))


def test_disabled_freeze_still_gives_a_copy_in_eval_mode(monkeypatch):
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    model = new_class()()
    assert not recursive.freeze(model).training and model.training


def test_a_class_that_ran_disabled_still_compiles(monkeypatch):
    monkeypatch.setenv("RECURSIVE_DISABLE", "1")
    assert recursive.script(model := new_class()()) is model
    monkeypatch.setenv("RECURSIVE_DISABLE", "0")
    assert explained(model, X).fully_native


def test_dump_has_the_graph_and_its_picture_after_each_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("RECURSIVE_DUMP", str(root := tmp_path / "new"))
    report = explained(Net(), X)
    explained(lambda x: mixed(x, 30), X)
    whole, blocked = sorted(root.iterdir())
    graphs, pictures = sorted(whole.glob("*.ir")), sorted(whole.glob("*.svg"))
    stages = ["specialise", *(run.__name__ for run in PASSES)]
    assert whole.name == "001-Net.forward" and blocked.name.endswith(".locals.lambda")
    assert [path.stem[3:] for path in graphs] == ["generic", *stages]
    assert [path.stem[3:] for path in pictures] == stages
    assert graphs[-1].read_text() == str(report.graph) != graphs[1].read_text()
    assert all("matmul" in ElementTree.parse(path).getroot().itertext() for path in pictures)
    assert len([*blocked.iterdir()]) == 3


def test_a_dump_that_cannot_be_written_warns_and_goes_on(tmp_path, monkeypatch):
    (file := tmp_path / "file").write_text("mine")
    monkeypatch.setenv("RECURSIVE_DUMP", str(file))
    with pytest.warns(RuntimeWarning, match="RECURSIVE_DUMP: .*file") as caught:
        assert explained(Layer(), X).fully_native
    assert len(caught) == 1 and file.read_text() == "mine"


def test_time_logs_each_stage(monkeypatch, caplog, capsys):
    recursive.script(lambda x: x - 1)(1)
    assert not caplog.records
    monkeypatch.setenv("RECURSIVE_TIME", "1")
    recursive.script(lambda x: x - 2)(1)
    stages = [record.args[1] for record in caplog.records if record.name == "recursive.time"]
    assert stages == ["parsing", "specialising", *(run.__name__ for run in PASSES), "machine code"]
    assert capsys.readouterr().err == ""


def test_stats_come_at_exit_with_no_logging_set_up(tmp_path):
    (program := tmp_path / "counted.py").write_text(COUNTED)
    env = {**os.environ, "RECURSIVE_STATS": "1"}
    done = subprocess.run([sys.executable, program], env=env, capture_output=True, text=True)
    counts = "specialised 2, plans built 2, side exits 1, native calls 4"
    assert done.stderr == f"recursive.stats: square: {counts}\n"
