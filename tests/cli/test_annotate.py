import os
import textwrap
from pathlib import Path

import pytest

BEFORE = '''\
"""A café."""
from numpy import zeros


class Net:
    """Counts."""

    def __init__(self, size=3):  # three
        self.steps = 0
        self.total = 0
        self.cell, self.last = Cell( size ), None
        self.history = []

    def forward(self, x, scale = 1.0, *rest):
        self.steps += 1
        self.total += x.sum()
        self.last = x
        self.history.append((self.steps, scale))
        return self.cell(x) * scale


class Cell:
    def __init__(self, size):
        self.__state = zeros(size)

    def __call__(self, x): return x + self.__state'''

AFTER = '''\
"""A café."""
from numpy import zeros
import numpy as np


class Net:
    """Counts."""

    steps: int
    total: float
    cell: "Cell"
    last: np.ndarray | None
    history: list[tuple[int, float]]

    def __init__(self, size: int = 3) -> None:  # three
        self.steps = 0
        self.total = 0
        self.cell, self.last = Cell( size ), None
        self.history = []

    def forward(self, x: np.ndarray, scale: float = 1.0, *rest) -> np.ndarray:
        self.steps += 1
        self.total += x.sum()
        self.last = x
        self.history.append((self.steps, scale))
        return self.cell(x) * scale


class Cell:
    __state: np.ndarray

    def __init__(self, size: int) -> None:
        self.__state = zeros(size)

    def __call__(self, x: np.ndarray) -> np.ndarray: return x + self.__state'''

COMMAND = "annotate model.py:Net float64[3]"
FILES = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: f"{text}\n".replace("\n", "\r\n").encode(),
    "cr": lambda text: f"{text}\n".replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("= []\n", "= []  \r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"#!/bin/python\n# coding: latin-1\n{text}".encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: text.replace("\n\nclass Cell", "\n\f\nclass Cell").encode(),
    "wide names": lambda text: text.replace("size", "größe").encode(),
}


@pytest.mark.parametrize("kind", FILES)
def test_only_annotations_are_added_and_only_once(cli, kind):
    (file := Path("model.py")).write_bytes(FILES[kind](BEFORE))
    cli(f"{COMMAND} --write")
    assert file.read_bytes() == FILES[kind](AFTER)
    assert "nothing to add" in cli(f"{COMMAND} --write").stderr
    assert file.read_bytes() == FILES[kind](AFTER)


def test_the_result_passes_its_own_checks(cli):
    Path("model.py").write_bytes(AFTER.encode())
    cli("check model.py:Net float64[3]")
    assert cli("run model.py:Net float64([1,2,3]) 2.0").stdout == "array([2., 4., 6.])\n"


def test_without_write_it_prints_a_diff(cli):
    (file := Path("model.py")).write_bytes(BEFORE.encode())
    diff = cli(COMMAND).stdout
    assert diff.startswith("--- model.py\n+++ model.py\n@@")
    assert "\n+    steps: int\n" in diff
    assert diff.endswith("\n\\ No newline at end of file\n")
    assert file.read_bytes() == BEFORE.encode()


def test_without_inputs_it_writes_only_what_is_sure(cli):
    Path("model.py").write_bytes(BEFORE.encode())
    result = cli("annotate model.py:Net")
    assert "+    steps: int\n" in result.stdout
    assert "total:" not in result.stdout
    assert "no sure type for Net.total, Net.last" in result.stderr


def test_a_failed_write_leaves_the_file_and_nothing_else(cli, monkeypatch):
    def fail(source, target):
        raise OSError(28, "No space left on device", target)

    (file := Path("model.py")).write_bytes(BEFORE.encode())
    monkeypatch.setattr(os, "replace", fail)
    assert "No space left" in cli(f"{COMMAND} --write", status=1).stderr
    assert (os.listdir(), file.read_bytes()) == (["model.py"], BEFORE.encode())


def test_links_and_modes_stay_and_some_files_are_refused(cli, write):
    (file := Path("real.py")).write_bytes(BEFORE.encode())
    Path("model.py").symlink_to(file)
    file.chmod(0o444)
    assert "read-only" in cli(f"{COMMAND} --write", status=1).stderr
    file.chmod(0o750)
    cli(f"{COMMAND} --write")
    assert Path("model.py").is_symlink()
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (AFTER.encode(), 0o750)
    write("def f(): pass", "site-packages/lib.py")
    assert "installed package" in cli("annotate site-packages/lib.py:f --write", status=1).stderr


def model(init, forward="return x", above="", members=""):
    parts = [f"def __init__(self):\n{textwrap.indent(init, '    ')}", members]
    parts.append(f"def forward(self, x):\n{textwrap.indent(forward, '    ')}")
    return f"{above}\nclass Net:\n" + textwrap.indent("\n".join(parts), "    ") + "\n"


COLD = "if x > 99:\n    {}\nreturn x".format
CASES = {
    "a cold assignment": (model("self.n = 0", COLD("self.n = 'many'")), "n: int | str", ""),
    "a cold unknown": (model("self.n = 0", COLD("self.n = x.real")), "x: float", "n:"),
    "a branch in one line": (model("self.n = 0", "self.n = x.real if x > 99 else 1"), "", "n:"),
    "a cold return": (model("pass", COLD("return None")), "-> float | None", ""),
    "a cold append": (model("self.h = [1]", COLD("self.h.append('a')")), "h: list[int | str]", ""),
    "a cold extend": (model("self.h = [1]", COLD("self.h.extend(x)")), "h: list\n", ""),
    "a cold item": (model("self.d = {'a': 1}", COLD("self.d['b'] = x")), "dict[str, float]", ""),
    "a cold call": (
        model("self.f(1)", COLD("self.f(None)"), members="def f(self, v): pass"),
        "v: int | None",
        "",
    ),
    "another method": (
        model("self.n = 1", members="def reset(self): self.n = None"),
        "n: int | None",
        "",
    ),
    "a setter": (model("self.n = 1", members="def put(self, n): self.n = n"), "", "n:"),
    "a subclass": (
        model("self.n = 1") + "class Sub(Net):\n    def f(self): self.n = ''\n",
        "n: int | str",
        "",
    ),
    "a write from outside": (
        model("self.a = A()", COLD("self.a.n = ''"), "class A:\n def __init__(self): self.n = 1"),
        "n: int | str",
        "",
    ),
    "another instance": (model("self.n = 1") + "b = Net()\nb.n = 0.5\n", "n: float", ""),
    "a function beside it": (
        model("self.n = 1") + "def reset(net, y):\n    net.n = ''\n    net.forward(y.z)\n",
        "n: int | str",
        "reset(net, y) ->",
    ),
    "a class beside it": (model("pass") + "class B:\n def f(self): self.n = 1\n", "", "n:"),
    "an older namesake": (model("self.n = ''") + model("self.n = 1"), "Net:\n    def", ""),
    "a reader of annotations": (model("self.n = 1", COLD("Net.__annotations__")), "", "n:"),
    "a long history": (
        model(
            "self.h = []",
            "for n in range(300): self.log(n)",
            members="def log(self, n): self.h.append((n, n.real))",
        ),
        "h: list[tuple[int, int]]",
        "",
    ),
    "only None": (model("self.n = None"), "", "n:"),
    "a hidden builtin": (model("self.n = 1.5", above="float = 3"), "n: builtins.float", ""),
    "a member's name": (model("self.n = [1]", members="def list(self): ..."), "builtins.list[", ""),
    "numpy's own alias": (model("self.a = N.ones(1)", above="import numpy as N"), "N.ndarray", ""),
    "np is taken": (
        model("self.a = ones(1)", above="from numpy import ones\nnp = 2"),
        "a: numpy.ndarray",
        "",
    ),
    "a late import": (model("self.a = np.ones(1)") + "import numpy as np\n", '"np.ndarray"', ""),
    "a generator": (
        model("self.r = default_rng()", above="from numpy.random import default_rng"),
        "r: np.random.Generator",
        "",
    ),
    "a future import": (
        model(
            "from numpy import ones\nself.a = ones(1)", above="from __future__ import annotations"
        ),
        "annotations\nimport numpy as np\n",
        "",
    ),
    "a dataclass": (
        model("self.n = 1", above="import dataclasses\n@dataclasses.dataclass"),
        "x: float",
        "n:",
    ),
    "slots": (model("self.n = 1", members="__slots__ = ('n',)"), "n: int", ""),
    "a declared one": (model("self.n: float = 1"), "", "n: int"),
    "a type comment": (model("pass", "# type: (float) -> float\nreturn x"), "", "x:"),
    "an Attribute": (
        model("self.n = Attribute(1, int | None)", above="from recursive import Attribute"),
        "",
        "n:",
    ),
    "overloads": (model("pass", members="__overloads__ = {'f': ['forward']}"), "", "x:"),
    "a generator function": (model("pass", "yield x"), "", "x) ->"),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_is_true_is_written(cli, write, case):
    source, wanted, unwanted = CASES[case]
    file = write(source)
    cli("annotate model.py:Net 1.5 --write")
    assert wanted in (text := file.read_text())
    assert not unwanted or text.count(f" {unwanted}") == source.count(f" {unwanted}")
    assert cli("annotate model.py:Net 1.5").stdout == ""


def test_a_function_under_a_comment(cli, write):
    file = write("#!/usr/bin/env python\n# Doubles.\ndef double(x):\n    return x * 2\n")
    cli("annotate model.py:double float32[2] --write")
    assert file.read_text() == (
        "#!/usr/bin/env python\nimport numpy as np\n\n\n# Doubles.\n"
        "def double(x: np.ndarray) -> np.ndarray:\n    return x * 2\n"
    )


def test_layers_in_a_container_and_subclasses_of_script_module(cli, write):
    file = write("""
        import recursive
        class Layer:
            def forward(self, x): return x
        class Counter(recursive.ScriptModule):
            def __init__(self):
                super().__init__()
                self.n = 0
            @recursive.script_method
            def forward(self, x): return x
        net = recursive.Sequential(Layer())
    """)
    cli("annotate model.py:net 1 --write")
    cli("annotate model.py:Counter 1.5 --write")
    assert "(self, x: int) -> int:" in (text := file.read_text())
    assert "(self, x: float) -> float:" in text
    assert "    n: int\n" in text
