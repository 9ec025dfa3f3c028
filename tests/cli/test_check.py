import json
import re
from pathlib import Path

import pytest

FAULTY = """
import numpy as np
import recursive
from typing import Final

def scaled(x):
    return x * factor  # `factor` is not defined

class Layer:
    def __call__(self, x):
        if x.ndim > 2:
            return self.absent  # Layer has no attribute `absent`
        return x

class Net:
    steps: int  # Net.steps: expected int, found float
    names: list[str]  # Net.names[1]: expected str, found int
    table: Final
    gain: Final = 2.0
    total: int
    rate: int = 0.5  # Net.rate: expected int, found float

    def __init__(self):
        self.steps, self.names, self.table, self.total = 0.5, ["a", 1], {1}, 0
        self.weight, self.layers = np.ones(3), [Layer(), Layer()]

    def label(self, n: int, width: int = "3") -> str:  # `width` of `Net.label` is declared int
        return n  # declared to return str, but returns int

    def forward(self, x: np.ndarray, mode=0) -> np.ndarray:
        for layer in self.layers:
            x = layer(x)
        if mode == 1:
            return x @ self.wieght  # did you mean `weight`?
        if mode == 2:
            class Local: pass  # a class defined inside a function
        if mode == 3:
            self.gain = 3.0  # `gain` is a constant
            x = np.zerps(3)  # did you mean `zeros`?
        while mode == 4:
            self.label(1, 2, 3)  # too many positional arguments
            self.label("one")  # `n` of `Net.label` is declared int, but is given str
            self.total /= 2  # Net.total is declared int, but is given float
            return 0.0  # declared to return np.ndarray, but returns float
        return [scaled(x) for _ in map(lambda n: self.gone, x)][0]  # no attribute `gone`

    async def fetch(self): ...  # warning: `Net.fetch` is an `async def`
"""

SOUND = """
import abc
import numpy as np
import recursive

class Base(abc.ABC):
    def size(self) -> int: ...

    def forward(self, x: np.ndarray, scale: float = 1, mask: np.ndarray = None) -> np.ndarray:
        if not recursive.is_scripting():
            eval("x")
        if hasattr(self, "extra"):
            x = x + self.extra
        try:
            x = x + self.optional + maybe
        except (AttributeError, NameError):
            pass
        if hasattr(np, "trapezium"):
            x = np.trapezium(x)
        if x.ndim > 5:
            self.plot(x)
            self.later = x
        if isinstance(self.key, str):
            self.name = self.key
        if self.cache is not None:
            return self.cache + self.later
        self.count += len(x)
        self.name = None
        return x * self.gain() * scale

    @recursive.ignore
    def plot(self, x):
        class Figure: pass

class Net(Base):
    name: str
    count: int

    def __init__(self):
        class Options: pass
        self.key, self.name, self.cache, self.count = 1, None, None, np.int64(0)

    def gain(self) -> float:
        return 2

    def __eq__(self, other) -> bool:
        return NotImplemented
"""


def test_every_problem_is_reported_at_its_line(cli, write):
    lines = write(FAULTY).read_text().splitlines()
    expected = {n: line.partition("  # ")[2] for n, line in enumerate(lines, 1) if "  # " in line}
    result = cli("check model.py:Net", status=1)
    found = [re.fullmatch(r"model\.py:(\d+):\d+: (.*)", it) for it in result.stdout.splitlines()]
    assert [int(match[1]) for match in found] == list(expected)
    pairs = zip(expected.values(), found, strict=True)
    assert [it for it, match in pairs if it not in match[2]] == []
    assert result.stderr == f"{len(expected) - 1} errors, 1 warning\n"


def test_json_has_the_column(cli, write):
    write("def double(x):\n    return 2 * y\n")
    (problem,) = json.loads(cli("check model.py:double --json", status=1).stdout)
    assert problem.items() >= {"file": "model.py", "line": 2, "column": 16}.items()
    assert (problem["message"], problem["severity"]) == ("`y` is not defined", "error")


def test_what_is_guarded_or_allowed_is_no_problem(cli, write):
    write(SOUND)
    assert cli("check model.py:Net").output == "no problems\n"


@pytest.mark.parametrize("name", ["orbit:Orbit", "echo_canceller:EchoCanceller"])
def test_samples_are_sound(cli, name):
    assert cli(f"check samples.{name}").output == "no problems\n"


def test_an_input_shows_what_the_text_does_not(cli, write):
    write("def total(x) -> int:\n    return x.sum()\n")
    cli("check model.py:total")
    assert "returns float" in cli("check model.py:total float64[3]", status=1).stdout
    cli("check model.py:total float64[3] --no-check-types")


def test_a_warning_does_not_fail_and_no_entry_means_every_public_method(cli, write):
    write("class A:\n    def step(self): return 1\n    def plot(self): return plt\n")
    assert "warning: `plt` is not defined" in cli("check model.py:A -m step").stdout
    assert "model.py:3:28: `plt`" in cli("check model.py:A", status=1).stdout
    assert "no method `stop`" in cli("check model.py:A -m stop", status=1).stdout


def test_a_module_that_scripts_its_model_is_checked_whole(cli, write):
    write("""
        import recursive
        class A:
            def forward(self, x):
                y = self.first
                return self.second if x else y
        fast = recursive.script(A())
    """)
    assert len(cli("check model.py:fast", status=1).stdout.splitlines()) == 2


def test_an_archive_is_checked_too(cli, write):
    write("class A:\n    def forward(self, x):\n        return self.gone if x else 0\n")
    cli("save model.py:A -o a.rsm")
    Path("model.py").unlink()
    assert cli("check a.rsm", status=1).stdout.startswith("model.py:3:1: A has no attribute `gone`")


def test_colour_is_for_terminals(cli, write, monkeypatch):
    write("def f():\n    return y\n")
    assert "\x1b[" not in cli("check model.py:f", status=1).output
    assert "\x1b[" in cli("check model.py:f", status=1, color=True).output
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in cli("check model.py:f", status=1, color=True).output
