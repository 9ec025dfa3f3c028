"""The wheel holds the whole library, under one import name."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "recursive": "recursive",
    "core": "recursive/core",
    "annotations": "recursive/annotations",
}

PROGRAM = """\
import annotations, core, numpy, recursive, recursive.core.ir

class Scale:
    def forward(self, x):
        return x * core.GAIN + annotations.OFFSET

print(recursive.core.ir.__file__)
print(recursive.script(Scale())(numpy.arange(3.0)).tolist())
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, stdout=subprocess.DEVNULL)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def test_wheel_holds_every_source_file_and_nothing_else(wheel):
    expected = {
        f"{installed}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, installed in FOLDERS.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == expected | {"recursive/py.typed"}


def test_wheel_works_beside_a_users_own_core_and_annotations(wheel, tmp_path):
    wheel.extractall(site := tmp_path / "site")
    (tmp_path / "core.py").write_text("GAIN = 2.0")
    (tmp_path / "annotations.py").write_text("OFFSET = 1.0")
    (tmp_path / "main.py").write_text(PROGRAM)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    command = [sys.executable, "main.py"]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    origin, answer = output.splitlines()
    assert Path(origin).is_relative_to(site)
    assert answer == "[1.0, 3.0, 5.0]"
