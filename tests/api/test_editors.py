"""What type checkers, `help` and `inspect` see of compiled code."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import recursive

USERS_FILE = """
import recursive

class Model:
    def forward(self, x: float, times: int = 2) -> list[float]: return [x] * times
    def reset(self, *, hard: bool) -> None: ...

class Called:
    gain = 2
    def __call__(self, x: float) -> float: return x

@recursive.script
def double(x: int) -> int: return 2 * x

def half(x: float) -> float: return x / 2

fast = recursive.script(Model(), optimize=False)
wrong: str = fast.forward(1.0)  # assignment
fast.forward("one")  # arg-type
fast("one")  # arg-type
fast(1.0)[0] + len(fast.state_dict()), fast.reset(hard=True)
model: Model = fast
recursive.script(Called()).gian  # attr-defined
recursive.freeze(fast)("one")  # arg-type
recursive.trace(Model(), (1.0,))("one")  # arg-type
recursive.trace(half, (1.0,))("one")  # arg-type
recursive.trace(1.0)(half)("one")  # arg-type
recursive.grad(half)("one")  # arg-type
recursive.grad(fast)("one")  # arg-type
recursive.grad(Model())("one")  # arg-type
recursive.value_and_grad(half)(1.0)[0].upper()  # attr-defined
recursive.freeze(fast)(1.0), recursive.trace(half, 1.0)(1.0), recursive.grad(fast)(1.0).shape
recursive.script(Called())("one")  # arg-type
recursive.script(Called()).gain + 1
recursive.script(Model)().reset(hard=1.5)  # arg-type
double("one")  # arg-type
double(1) + double.hits
recursive.script(Model(), optimise=False)  # call-overload
recursive.scirpt  # attr-defined
"""


class Scale:
    """Scales its input."""

    def forward(self, x: float, gain: int = 2) -> float:
        """Multiply by the gain."""
        return x * gain

    def shift(self, x, *, by=1):
        return x + by


def double(x: int) -> int:
    """Twice as much."""
    return 2 * x


def help_on(subject):
    return pydoc.plain(pydoc.render_doc(subject))


def test_signatures():
    model, fast = Scale(), recursive.script(Scale())
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert inspect.signature(fast.shift) == inspect.signature(model.shift)
    assert inspect.signature(fast) == inspect.signature(model.forward)
    assert inspect.signature(recursive.script(double)) == inspect.signature(double)
    assert inspect.signature(recursive.trace(double, (1,))) == inspect.signature(double)
    assert inspect.signature(recursive.freeze(fast)) == inspect.signature(model.forward)
    assert str(inspect.signature(recursive.grad(model))) == "(x: float, gain: int = 2)"
    assert str(inspect.signature(recursive.trace(model, (1.0, 2)))) == "(x, gain=2)"


def test_help():
    fast = recursive.script(Scale())
    assert "x: float, gain: int = 2) -> float" in help_on(fast.forward)
    assert "Multiply by the gain." in help_on(fast.forward)
    assert "x, *, by=1)" in help_on(fast.shift)
    assert "Scales its input." in help_on(fast)
    assert re.search(r"double\(x: int\) -> int>?\n +Twice", help_on(recursive.script(double)))


def test_a_method_stays_bound_as_a_member_of_a_class():
    class Holder:
        scale = recursive.script(Scale()).forward

        def forward(self, x):
            return self.scale(x)

    assert Holder().forward(1.5) == recursive.script(Holder())(1.5) == 3.0


def test_mypy_finds_the_users_mistakes_and_no_others(tmp_path):
    """It reads only the files that declare these types, since the rest takes it a minute."""
    pytest.importorskip("mypy")
    package = tmp_path / "recursive"
    declaring = {
        "": ["__init__", "module"],
        "api": ["__init__", "freezing", "gradients", "scripting", "tracing"],
        "binding": ["__init__", "callables", "script_module"],
    }
    for folder, names in declaring.items():
        (package / folder).mkdir()
        for name in names:
            source = Path(recursive.__path__[0], folder, f"{name}.py")
            (package / folder / source.name).write_bytes(source.read_bytes())
    (package / "slots.py").write_text("class Handle: ...")
    (tmp_path / "user.py").write_text(USERS_FILE)
    flags = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *flags, f"--cache-dir={os.devnull}", "user.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"^user.py:(\d+): error", output, re.MULTILINE)}
    marked = {number for number, line in enumerate(USERS_FILE.split("\n"), 1) if "#" in line}
    assert found == marked, output
