"""Imports run one way, from `recursive` through `core` to `annotations`."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("annotations", ("recursive.annotations",)),
        ("core", ("recursive.annotations", "recursive.core")),
        ("recursive", ("recursive",)),
    ],
)
def test_layer_imports_only_those_below_it(folder, allowed):
    ours = {"recursive", "core", "annotations", "samples", "tests"}
    breaches = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in (ROOT / folder).rglob("*.py")
        for name in imported_names(path)
        if name.partition(".")[0] in ours and not name.startswith(allowed)
    ]
    assert breaches == []


def test_the_compiler_is_imported_only_as_it_is_needed():
    program = """
import sys, numpy
before = set(sys.modules)
import recursive
print(*set(sys.modules) - before)
assert set(recursive.__all__) <= set(dir(recursive))
from recursive import *
print(*sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    at_first, with_all_names = (set(line.split()) for line in output.splitlines())
    assert at_first == {"recursive"}
    assert not with_all_names & {"libcst", "llvmlite", "onnx", "recursive.core.specialise"}
