"""`run`, `explain`, `save`, `inspect` and `bench`."""

import io
import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import recursive
from recursive.cli import terminal

MODEL = """
import numpy as np
import recursive

class Layer:
    def __init__(self):
        self.weight = recursive.Parameter(np.full((3, 3), 2, np.float32))

class Net:
    def __init__(self):
        self.layers, self.table, self.calls = [Layer()], {"a": np.zeros(2)}, 0

    def forward(self, x: np.ndarray, shift: float = 0.0) -> tuple[np.ndarray, int]:
        self.calls += 1
        return x @ self.layers[0].weight + shift, self.calls

    def spectrum(self, x):
        return np.fft.fft(x)
"""


def test_save_and_run_without_the_source(cli, write):
    write(MODEL)
    cli("save model.py:Net -o net.rsm")
    Path("model.py").unlink()
    np.save("x.npy", np.ones(3))
    assert cli("run net.rsm x.npy -1").stdout == "(array([5., 5., 5.]), 1)\n"
    assert json.loads(cli("run net.rsm x.npy --json -o y.npz").stdout) == [[6.0, 6.0, 6.0], 1]
    with np.load("y.npz") as result:
        assert {name: it.tolist() for name, it in result.items()} == {"arr_0": [6] * 3, "arr_1": 1}
    assert "needs an .npz file" in cli("run net.rsm x.npy -o y.npy", status=1).stderr
    assert not Path("y.npy").exists()


def test_run_writes_arrays_and_strict_json(cli, write):
    write("def same(x):\n    print('chatter')\n    return x\n")
    cli("run model.py:same int8([1,2]) -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), np.int8([1, 2]), strict=True)
    cli("""run model.py:same "{'file': 1, 'b': (2, 3)}" -o y.npz""")
    assert np.load("y.npz").files == ["file", "b.0", "b.1"]
    assert json.loads(cli("run model.py:same [nan,1j] --json").stdout) == ["nan", "1j"]
    assert "it is None" in cli("run model.py:same None -o y.npy", status=1).stderr


def test_explain(cli, write):
    write(MODEL)
    assert "Net.forward is fully native" in cli("explain model.py:Net float32[2,3]").stdout
    text = cli("explain model.py:Net float32[4] -m spectrum --html page.html").stdout
    assert "return np.fft.fft(x)" in text
    assert "not fully native" in text
    assert Path("page.html").read_text().lower().startswith("<!doctype html>")
    assert json.loads(cli("explain model.py:Net float32[2,3] --json").stdout)["fully_native"]


def test_bench(cli, write):
    write(MODEL)
    figures = json.loads(cli("bench model.py:Net float32[2,3] --seconds 0 --json").stdout)
    assert figures["agrees"] and figures["fully_native"]
    assert figures["speedup"] == figures["eager_seconds"] / figures["compiled_seconds"]
    cli("save model.py:Net -o net.rsm")
    assert "agrees    yes" in cli("bench net.rsm float32[2,3] --seconds 0").stdout


@pytest.mark.parametrize(
    ("line", "place"),
    [("return x + off", "result"), ("self.n += off", "self.n"), ("x[0] = off", "argument.0")],
)
def test_bench_finds_a_difference(cli, write, line, place):
    write(f"""
        import numpy as np, recursive
        class Net:
            n = 0
            def forward(self, x):
                self.noise = np.random.rand()
                off = 1 if recursive.is_scripting() else 2
                {line}
    """)
    result = cli("bench model.py:Net float64[2] --seconds 0 --json", status=1)
    assert json.loads(result.stdout)["differs_in"] == [place]


def test_explain_fails_for_an_input_of_the_wrong_kind(cli, write):
    write("def first(x):\n    return x[0]\n")
    assert "raises an exception" in cli("explain model.py:first 3", status=1).stdout


def test_the_entry_is_named_when_none_is_the_main_one(cli, write):
    write("class Pair:\n    def one(self): return 1\n    def two(self): return 2\n")
    cli("save model.py:Pair -m two -m one -o pair.rsm")
    result = cli("run pair.rsm")
    assert result.stdout == "2\n" and "using `two`" in result.stderr
    assert not cli("run pair.rsm -m one").stderr


def test_inspect(cli, write):
    write(MODEL)
    cli("save model.py:Net -o net.rsm -m spectrum")
    head, rest = cli("inspect net.rsm").stdout.split("\n", 1)
    assert head.startswith("net.rsm: format version 2; total ")
    assert rest.splitlines() == [
        *("", "Tree", "  Net", "    layers.0: Layer"),
        "      weight: float32[3,3], parameter, 36 B",
        "    table.a: float64[2], buffer, 16 B",
        *("", "Schemas"),
        "  forward(self, x: np.ndarray, shift: float = 0.0) -> tuple[np.ndarray, int]",
        *("  spectrum(self, x)", "", "Permissions", "  none needed"),
    ]


def test_the_permissions_that_inspect_lists_are_those_that_run_needs(cli, write):
    write("""
        import colorsys, numpy as np
        class Net:
            def forward(self, x):
                return self.hue(x)
            def hue(self, x):
                return colorsys.rgb_to_hsv(x, x, x)
            def dump(self):
                np.save("a", 1)
    """)
    cli("save model.py:Net -o net.rsm")
    assert json.loads(cli("inspect net.rsm --json").stdout)["permissions"] == [
        {"module": "colorsys", "uses": ["colorsys.rgb_to_hsv"], "is_for_entries": True},
        {"module": "numpy", "uses": ["numpy.save"], "is_for_entries": False},
    ]
    assert "pass --allow colorsys" in cli("run net.rsm 1.0", status=1).stderr
    assert cli("run net.rsm 1.0 --allow colorsys").stdout == "(0.0, 0.0, 1.0)\n"


def edit(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members["manifest.json"]
    members["manifest.json"] = members["manifest.json"].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def test_inspect_runs_and_imports_nothing(cli, write, monkeypatch):
    write("""
        import colorsys
        class Key:
            def __hash__(self):
                print("hashed")
                return 1
        class Net:
            def __init__(self):
                self.table = {Key(): colorsys.rgb_to_hsv}
            def forward(self):
                return self.table
    """)
    cli("save model.py:Net -o net.rsm")
    write("open('imported', 'w')", "marker.py")
    monkeypatch.syspath_prepend(".")
    edit("net.rsm", b"colorsys:rgb_to_hsv", rb"marker:\u001b[2J")
    output = cli("inspect net.rsm", color=True).output
    assert r"--allow marker: marker.\x1b[2J" in output
    assert "hashed" not in output
    assert not Path("imported").exists()
    assert "hashed" in cli("check net.rsm").output  # as loading does


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"root":[', b'"root":[99'), (b'"shape":[3,3]', b'"shape":[{}]'), (b'"code/', b'"gone/')],
)
def test_inspect_refuses_a_damaged_archive(cli, write, old, new):
    write(MODEL)
    cli("save model.py:Net -o net.rsm")
    edit("net.rsm", old, new)
    assert "net.rsm: the archive is corrupted" in cli("inspect net.rsm", status=1).stderr


@pytest.mark.parametrize("file", sorted(Path(__file__).parents[1].glob("archive/fixtures/*.rsm")))
def test_inspect_reads_every_kind_of_record(cli, file):
    assert json.loads(cli(f"inspect '{file}' --json").stdout)["tree"][0]["kind"] == "module"


def halve(x: int | None, *, exact=True):
    return x / 2


def test_inspect_a_function_with_extra_files(cli):
    recursive.save(recursive.script(halve), "f.rsm", {"notes.txt": "abc"})
    output = cli("inspect f.rsm").stdout
    assert "halve(x: int | None, *, exact=True)" in output
    assert "notes.txt, 3 B" in output


def test_progress_shows_on_a_terminal_and_is_taken_away(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(terminal, "_TICK", 0.001)
    with terminal.working("compiling"):
        while not screen.getvalue():
            time.sleep(0.001)
    assert "compiling... " in screen.getvalue()
    assert screen.getvalue().endswith("\r\x1b[K")


def test_help_lists_every_command(cli):
    listed = cli("--help").stdout.partition("Commands:\n")[2].splitlines()
    names = [line.split()[0] for line in listed]
    assert names == [
        *("check", "summary", "explain", "profile", "annotate"),
        *("save", "run", "inspect", "bench", "export"),
    ]
    assert "float32[8,64]" in cli("run --help").stdout


def test_a_real_process(write):
    write("def double(x):\n    return 2 * x\n")
    command = [sys.executable, "-m", "recursive", "run", "model:double", "21"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("42\n", "")


def test_summary_and_profile_take_a_method_of_a_class(cli, write, monkeypatch):
    monkeypatch.setattr("recursive.core.runtime.sampling._ENOUGH_SAMPLES", 10)
    write("""
        class Gain:
            def __init__(self):
                self.gain = 2
            def process(self, x):
                return self.gain * x
            @staticmethod
            def negate(x):
                return -x
    """)
    assert cli("run model.py:Gain.process 3").stdout == "6\n"
    assert cli("run model.py:Gain.negate 3").stdout == "-3\n"
    assert "process(self, x)" in cli("summary model.py:Gain.process --html gain.html").stdout
    assert "<td><code>gain</code>" in Path("gain.html").read_text()
    assert '"share": ' in cli("profile model.py:Gain.process 'float64[999]' --json").stdout
    assert "is a function" in cli("summary model.py:Gain.negate", status=1).stderr
