"""NumPy's C code imports some helpers at their first use, through the calling frame's globals."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
import numpy as np
import recursive

def describe(x):
    return f"{x} {x!r}", x.mean(), x.clip(0, 1), str(x.dtype)

class Lazy:
    def __init__(self):
        self.hidden = None

    def forward(self, x):
        if self.hidden is None:
            self.hidden = np.zeros_like(x)
        return x + self.hidden

x = np.arange(3.0)
if sys.argv[1] == "trace":
    try:
        recursive.trace(Lazy(), (x,))
    except recursive.CompileError as error:
        print(error)
else:
    compiled = recursive.script(describe)
    if sys.argv[1] == "load":
        recursive.save(compiled, "describe.rsm")
        compiled = recursive.load("describe.rsm")
    print(compiled(x))
"""


@pytest.mark.parametrize("way_in", ["script", "load", "trace"])
def test_generated_code_may_be_the_first_to_print_an_array(way_in, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "program.py", way_in]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert ("second call" if way_in == "trace" else "[0. 1. 2.] array([0., 1., 2.])") in output


SUBCLASS = """
class Double(recursive.ScriptModule):
    def forward(self, x):
        return 2 * x

made = Double()
"""
UNIT = "made = recursive.CompilationUnit('def double(x): return 2 * x').double"


@pytest.mark.parametrize("making", [SUBCLASS, UNIT], ids=["subclass", "unit"])
def test_what_is_compiled_without_script_can_be_pickled(making, tmp_path):
    program = f"import pickle, recursive\n{making}\nprint(pickle.loads(pickle.dumps(made))(2))"
    (tmp_path / "program.py").write_text(program)
    assert subprocess.check_output([sys.executable, "program.py"], cwd=tmp_path).strip() == b"4"
