"""Scripted code follows a file that IPython's `%autoreload` patches in."""

import subprocess
import sys

import pytest

SESSION = '''
import os, pathlib
os.environ["IPYTHONDIR"] = os.getcwd()
from IPython.core.interactiveshell import InteractiveShell

TEXT = """
import numpy as np

def unchanged(x):
    return np.sum(x)

def helper(x, shift={n}):
    return (x * {n}
            + shift)

{added}

class Base:
    def bias(self):
        return {n}

class Model(Base):
    @property
    def gain(self):
        return {n}.5

    def bias(self):
        "A docstring."
        return super().bias() * {n}

    def forward(self, x):
        return helper(x).sum() * self.gain + self.bias() + {call}
"""


def edit(n, added="", call="0"):
    path = pathlib.Path("edited.py")
    path.write_text("\\n" * n + TEXT.format(n=n, added=added, call=call))
    os.utime(path, (path.stat().st_mtime + 10 * n,) * 2)


def run(cell):
    InteractiveShell.instance().run_cell(cell).raise_error()


edit(1)
run("%load_ext autoreload\\n%autoreload 2")
run("import io, edited, recursive, numpy as np; x = np.ones(3); plain = edited.Model()")
run("models = [recursive.script(plain, optimize=on) for on in (True, False)]")
for arguments in [(1,), (2, "", "unchanged(x)"), (3, "def new(x): return x[0] * 7", "new(x)")]:
    edit(*arguments)
    run("assert [model(x) for model in models] == [plain.forward(x)] * 2")
run("saved = io.BytesIO(); recursive.save(models[0], saved); saved.seek(0)")
run("assert recursive.load(saved)(x) == plain.forward(x) == 79")
'''


def test_edits_take_effect(tmp_path):
    pytest.importorskip("IPython")
    command = [sys.executable, "-B", "-c", SESSION]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
