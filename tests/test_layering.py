"""Imports run one way, counting those inside functions and those for types."""

import ast
import collections
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent

CORE = """
    support ir objects library ops frontend declarations analysis persistence unparse datamodel base
    specialise rules passes drawing backends/llvm backends/cpython backends/c backends/onnx autodiff
    sandbox runtime
"""
PUBLIC = "state convert report binding tracing archive api exporting checker annotator cli"
ORDER = [
    "annotations",
    *(f"core/{name}" for name in CORE.split()),
    *(f"recursive/{name}" for name in PUBLIC.split()),
]
"""Each package imports only those before it."""
WITH_STATE = {"containers", "markers", "module", "slots", "state_dict"}
"""Loose files that belong with `recursive/state`, and stay where users' pickles name them."""


def module_of(path):
    name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
    return name if path.parts[0] == "recursive" else f"recursive.{name}"


FILES = {
    module_of(path.relative_to(ROOT)): path.relative_to(ROOT)
    for folder in ("annotations", "core", "recursive")
    for path in sorted((ROOT / folder).rglob("*.py"))
}


def imported_modules(path):
    for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in FILES else node.module


MODULES = {path: set(imported_modules(path)) for path in FILES.values()}
IMPORTS = {path: {FILES[it] for it in names if it in FILES} for path, names in MODULES.items()}


def rank(path):
    if path.parent == Path("recursive"):
        return ORDER.index("recursive/state") if path.stem in WITH_STATE else len(ORDER)
    (position,) = [i for i, package in enumerate(ORDER) if path.is_relative_to(package)]
    return position


def reach(path):
    found, pending = set(), [path]
    while pending:
        pending += (new := IMPORTS[pending.pop()] - found)
        found |= new
    return found


def test_each_package_imports_only_those_before_it():
    breaches = [
        f"{path} imports {other}"
        for path, others in IMPORTS.items()
        for other in others
        if rank(other) > rank(path)
    ]
    assert breaches == []


def test_the_source_imports_nothing_else_of_the_checkout():
    folders = {"annotations", "benchmarks", "core", "samples", "tests"}
    assert {
        name.partition(".")[0] for names in MODULES.values() for name in names
    } & folders == set()


def test_circles_are_small_and_stay_in_one_folder():
    reached = {path: reach(path) for path in IMPORTS}
    circles = {frozenset(it for it in reached[path] if path in reached[it]) for path in IMPORTS}
    assert [sorted(it) for it in circles if len(it) > 8 or len({p.parent for p in it}) > 1] == []


def test_no_folder_is_crowded():
    counts = collections.Counter(path.parent for path in FILES.values())
    assert counts[Path("recursive")] <= 10
    assert {folder: count for folder, count in counts.items() if count > 25} == {}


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
