"""Machine code links wherever the loader finds room for it."""

import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, mmap
import numpy as np, recursive

def wave(x):
    return np.tanh(x @ x) * np.sin(x) + np.log1p(x).sum()

def agrees(x):
    return np.allclose(recursive.script(wave)(x), wave(x))

def address(mapping):
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

assert agrees(np.ones((3, 3)))
above = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(6)]
wall = mmap.mmap(-1, 6 << 30, flags=mmap.MAP_PRIVATE)
while address(above[-1]) > address(wall):
    above.append(mmap.mmap(-1, mmap.PAGESIZE))
above.pop().close()
for size, page in enumerate(above[:6:2], start=30):
    page.close()  # room for one section on this side of the wall
    assert agrees(np.ones((size, size)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux places mappings")
def test_free_pages_on_both_sides_of_a_large_mapping(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run([sys.executable, program], check=True)
