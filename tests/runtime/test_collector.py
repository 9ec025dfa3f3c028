"""Compiling holds the garbage collector back, and leaves it as the user had it."""

import gc
import sys
import types
import weakref

import pytest

from recursive.core.support.collector import collecting_rarely, import_as_old


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def _usual_threshold():
    before = gc.get_threshold()
    gc.set_threshold(700, *before[1:])
    yield
    gc.set_threshold(*before)


def test_uses_that_overlap_put_the_threshold_back():
    first, second = collecting_rarely(), collecting_rarely()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold()[0] > 700
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold()[0] == 700


def test_garbage_of_a_first_compile_goes_with_the_next_young_collection(monkeypatch):
    with collecting_rarely():
        garbage = weakref.ref(Cycle())
        for number in range(50):
            monkeypatch.setitem(sys.modules, f"made_up_{number}", types.ModuleType("made_up"))
    gc.collect(0)
    assert garbage() is None


@pytest.mark.skipif(gc.get_freeze_count() > 0, reason="this Python starts with frozen objects")
def test_an_import_is_old_at_once_but_takes_no_garbage_along(tmp_path, monkeypatch):
    (tmp_path / "large_package.py").write_text("TABLE = [[]]")
    monkeypatch.syspath_prepend(tmp_path)
    garbage = weakref.ref(Cycle())
    import_as_old("large_package")
    table = sys.modules.pop("large_package").TABLE
    assert garbage() is None
    assert not any(it is table for young in (0, 1) for it in gc.get_objects(young))
