"""The forms of TARGET and INPUT, good and bad."""

from pathlib import Path

import numpy as np
import pytest

from recursive.cli.values import read_inputs

MODEL = """
import sys
import numpy as np
import recursive

assert len(sys.argv) == 1

class Gain:
    def __init__(self, gain=2):
        self.gain = gain
    def forward(self, x: int):
        return self.gain * x
    def invert(self, x):
        return 1 // x

class Needy:
    def __init__(self, size): ...
    def step(self): ...

class Broken:
    def __init__(self):
        raise KeyError("no weights")

def triple(x):
    return 3 * x

five, fast, needy, number = Gain(5), recursive.script(Gain(7)), Needy(1), 3
"""


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("model.py:Gain", 2),
        ("model.py:five", 5),
        ("model.py:triple", 3),
        ("model.py:fast", 7),
        ("model.py:fast -m invert", 1),
        ("model.py:five.invert", 1),
        ("model:five", 5),
        ("pack.inner:five", 5),
        ("pack/inner.py:five", 5),
        ("'odd folder/my-model.py:five'", 5),
        ("other/random.py:five", 5),
    ],
)
def test_targets(cli, write, target, expected):
    for name in ("model.py", "pack/sibling.py", "odd folder/my-model.py", "other/random.py"):
        write(MODEL, name)
    write("", "pack/__init__.py")
    write("from .sibling import five", "pack/inner.py")
    assert cli(f"run {target} 1").stdout == f"{expected}\n"


def read(*texts):
    arguments = read_inputs(texts, lambda x, y, z=0: None)
    return arguments.positional, arguments.named


def test_literals_and_keywords():
    texts = "-1.5", "'a=b'", "[1, (2, None)]", "-inf", "z={'k': True}"
    assert read(*texts) == ([-1.5, "a=b", [1, (2, None)], -np.inf], {"z": {"k": True}})


def test_shapes_and_typed_values():
    texts = "float32[8, 64]", "int64[3]", "bool[]", "complex64[0,2]", "uint8([1,2])", "float32(2)"
    values, _ = read(*texts)
    assert [it.shape for it in values] == [(8, 64), (3,), (), (0, 2), (2,), ()]
    assert all(text.startswith(it.dtype.name) for text, it in zip(texts, values, strict=True))
    assert type(values[-1]) is np.float32
    np.testing.assert_array_equal(values[0], read(texts[0])[0][0])
    assert values[0].std() > 0.5


def test_files():
    np.save("a=b.npy", np.ones((2, 3), order="F"))
    np.savez("ordered.npz", 1, 2.5)
    np.savez_compressed("named.npz", y=2, x=1)
    np.savez("others.npz", b=2, a=1)
    np.savez("one.npz", data=[4])
    assert read("a=b.npy")[0][0].flags.f_contiguous
    assert read("ordered.npz") == ([1, 2.5], {})
    assert read("named.npz") == ([], {"x": 1, "y": 2})
    assert read("others.npz") == ([2, 1], {})
    assert read("z=one.npz") == ([], {"z": np.array([4])})


BAD = {
    "run absent.py:Net": "absent.py: no such file",
    "run absent.rsm": "absent.rsm: No such file",
    "inspect absent.rsm": "absent.rsm: No such file",
    "inspect model.py": "not an archive",
    "run text.npy": "not an archive",
    "run absent.deep:Net": "there is no module `absent.deep`",
    "run model.py": "a TARGET is file.py:Name",
    "run model.py:Gian": "did you mean `Gain`?",
    "run model.py:xyz": "it has Gain, Needy, Broken, triple, five, fast, needy",
    "run model.py:number": "found int",
    "run numpy:ndarray": "a library's class",
    "run model.py:Needy": "model = Needy(size)",
    "run model.py:Broken": "calling Broken() raised KeyError: 'no weights'\n  model.py:21:",
    "run model.py:needy": "`--method step`",
    "run model.py:five -m inverse": "did you mean `invert`?",
    "run model.py:triple -m step": "this is a function",
    "check syntax.py:Net": "importing syntax.py raised SyntaxError",
    "annotate needs.py:Net": "No module named 'not_installed'\n  needs.py:1:",
    "run needs:Net": "No module named 'not_installed'",
    "save exits.py:Net -o a.rsm": "importing exits.py raised SystemExit: 0",
    "save model.py:five -o absent/a.rsm": "a.rsm: No such file",
    "save model.py:five -o model.py": "the name of a source file",
    "run model.py:five": "is missing the argument `x`",
    "explain model.py:five 1 2": "1 positional argument too many",
    "bench model.py:five 1.5": "expected int, found float 1.5",
    "annotate model.py:five 1 2": "the call raised TypeError",
    "run model.py:five x=1 x=2": "`x` is given twice",
    "run model.py:five.invert 0": "ZeroDivisionError",
    "run model.py:five absent.npy": "absent.npy: No such file",
    "run model.py:five text.npy": "text.npy is not a NumPy file",
    "run model.py:five cut.npy": "cannot read cut.npy",
    "run model.py:five cut.npz": "cannot read cut.npz",
    "run model.py:five objects.npy": "holds Python objects",
    "run model.py:five syntax.py": "is not a .npy or .npz file",
    "run model.py:five inlet": "write \"'inlet'\"",
    "run model.py:five [1,": "an INPUT is",
    "run model.py:five float33[2]": "`float33` in `float33[2]` is not a dtype",
    "run model.py:five float32[-1]": "not whole numbers",
    "run model.py:five float32[99999999999,99999999999]": "cannot make",
    "run model.py:five int8([300])": "is not an array of int8",
    "run model.py:five exit(3)": "is not a dtype",
    "run model.py:five 1 -o out.csv": "must end in .npy or .npz",
}


@pytest.mark.parametrize("line", BAD)
def test_bad_input_gets_a_short_message(cli, write, line):
    write(MODEL)
    write("def f(:", "syntax.py")
    write("import not_installed", "needs.py")
    write("raise SystemExit(0)", "exits.py")
    write("1,2,3", "text.npy")
    np.save("objects.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("objects.npy").read_bytes()[:20])
    Path("cut.npz").write_bytes(b"PK\3\4")
    result = cli(line, status=1)
    assert BAD[line] in result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) <= 4
    assert str(Path(__file__).parents[2] / "recursive") not in result.stderr


def test_a_wrong_option_is_not_taken_for_an_input(cli, write):
    write(MODEL)
    assert "--jsno" in cli("run model.py:five 1 --jsno", status=2).stderr
    assert "--jsno" in cli("run --jsno model.py:five 1", status=2).stderr
