"""The machine-code cache on disk."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from recursive.core.support import disk

PROGRAM = """
import numpy as np, recursive
from recursive.core.backends.llvm import optimiser
from samples import EXAMPLES

generated, generate = [], optimiser.object_file
optimiser.object_file = lambda *given: generated.append(given) or generate(*given)
for make in EXAMPLES.values():
    model, args = make(np.random.default_rng(0))
    recursive.script(model)(*args)
print(len(generated))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RECURSIVE_CACHE_DIR", str(tmp_path))
    return tmp_path / "code"


def test_a_second_process_generates_no_code(folder):
    def generated():
        root = Path(__file__).parents[2]
        return int(subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=root))

    assert generated() > 0
    assert generated() == 0


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_made_again(folder, damage):
    disk.cached("key", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert disk.cached("key", lambda: b"second") == b"second"
    assert disk.cached("key", lambda: b"third") == b"second"


def test_a_folder_that_cannot_be_made_or_trusted_is_not_used(folder):
    folder.touch()
    assert disk.cached("key", lambda: b"code") == b"code"
    folder.unlink()
    disk.cached("key", lambda: b"planted")
    folder.chmod(0o777)
    assert disk.cached("key", lambda: b"code") == b"code"


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 2500)
    monkeypatch.setattr(disk, "_WRITES_BETWEEN_TRIMS", 1)
    for key in "ab":
        disk.cached(key, lambda: bytes(1000))
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    disk.cached("a", bytes)
    disk.cached("c", lambda: bytes(1000))
    assert [len(disk.cached(key, bytes)) for key in "acb"] == [1000, 1000, 0]
