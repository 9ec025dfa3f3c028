"""Code that was typed at a prompt, or in a cell that a magic runs."""

import linecache
import sys
import sysconfig
from types import SimpleNamespace

import pytest

import recursive

TEXT = """\
from typing import Final
class Gain:
    def __init__(self):
        self.gain: Final = 2
    def forward(self, x):
        return self.gain * x
"""


def test_a_timed_cell(monkeypatch):
    """The cell is as IPython leaves it."""
    cell = f"get_ipython().run_cell_magic('time', '', {TEXT!r})\n"
    shell = SimpleNamespace(transform_cell=str)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(linecache.cache, "<cell>", (len(cell), None, [cell], "<cell>"))
    exec(compile(TEXT, "<timed exec>", "exec"), names := {"__name__": "__main__"})
    fast = recursive.script(names["Gain"]())
    assert fast(3) == 6
    with pytest.raises(recursive.ArgumentError, match="is a constant"):
        fast.gain = 3


def test_a_prompt_whose_namespace_has_a_file_of_the_standard_library(monkeypatch):
    """As in Python 3.13.0, and under `python -m asyncio`."""
    file, path = f"{sysconfig.get_path('stdlib')}/asyncio/__main__.py", "<python-input-0>"
    monkeypatch.setitem(linecache.cache, path, (len(TEXT), None, TEXT.splitlines(True), path))
    exec(compile(TEXT, path, "exec"), names := {"__name__": "__main__", "__file__": file})
    assert recursive.explain(recursive.script(names["Gain"]()), 3).fully_native
