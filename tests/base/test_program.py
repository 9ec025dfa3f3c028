"""What generated code promises beyond the right answer."""

import contextlib
import inspect
import sys
import traceback
import warnings
import weakref
from typing import Final

import numpy as np
import pytest

from recursive.core.base.program import Program
from recursive.core.frontend import graph_of
from recursive.core.objects.directives import unused
from recursive.core.objects.libraries import is_library
from recursive.core.support.errors import CompileError

SCALE = 2
CALLS = 0


def test_traceback_shows_the_users_line_and_columns():
    def divide(é, b):
        return 1 + (é / b)

    def last_frame(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function(1, 0)
        frame = traceback.extract_tb(caught.tb)[-1]
        return frame.filename, frame.name, frame.lineno, frame.colno, frame.end_colno

    assert last_frame(Program().entry(divide)) == last_frame(divide)


def test_warning_comes_from_the_users_module():
    def warn():
        return np.log(np.zeros(1))

    with warnings.catch_warnings():
        warnings.filterwarnings("error", module=__name__)
        with pytest.raises(RuntimeWarning):
            Program().entry(warn)()


def test_temporaries_die_when_pythons_do():
    def watched(refs):
        refs.append(weakref.ref(array := np.ones(2)))
        return array

    def use(refs):
        watched(refs)[0] += 1
        total = watched(refs) + [n for n in range(2) if n]
        if watched(refs).any():
            for _ in watched(refs).tolist():
                return total.tolist(), [ref() for ref in refs]

    assert Program().entry(use)([]) == use([]) == ([2, 2], [None] * 4)


def scaled(x):
    return x * SCALE


def counted(x):
    global CALLS
    CALLS += 1
    return (scaled(x) if x else 0), CALLS


def test_globals_are_read_at_each_use(monkeypatch):
    compiled = Program().entry(counted)
    monkeypatch.setitem(globals(), "SCALE", 100)
    monkeypatch.setitem(globals(), "CALLS", 10)
    assert compiled(1) == (100, 11)
    assert CALLS == 11


def test_global_that_is_defined_later(monkeypatch):
    compiled = Program().entry(lambda: LATE)  # noqa: F821
    with pytest.raises(NameError, match="LATE"):
        compiled()
    monkeypatch.setitem(globals(), "LATE", 1)
    assert compiled() == 1
    monkeypatch.setitem(globals(), "LATE", 2)
    assert compiled() == 2


def test_closure_is_a_real_function():
    def make(z, a):
        def inner(x, /, y=a, *rest, k=z, **more):
            return z, a, x, y, k

        return inner

    program = Program()
    made, original = program.entry(make)(1, 2), make(1, 2)
    assert inspect.signature(made) == inspect.signature(original)
    assert (made.__name__, made.__qualname__) == (original.__name__, original.__qualname__)
    assert made(0) == Program().entry(made)(0) == original(0)
    assert program.function(made) in program.functions


class Chain:
    def __init__(self, rest):
        self.rest = rest

    def length(self):
        return 1 + (self.rest.length() if self.rest else 0)

    @property
    def depth(self):
        return 1 + (self.rest.depth if self.rest else 0)


def test_recursion_goes_as_deep_as_pythons():
    chain, depth = None, sys.getrecursionlimit() - len(inspect.stack(0)) - 50
    for _ in range(depth):
        chain = Chain(chain)
    program = Program()
    assert program.entry(chain.length)() == program.get_attribute(chain, "depth") == depth


def test_installed_graph_reaches_existing_callers():
    def other(x):
        return -x

    heard = []
    program = Program(on_compile=heard.append)
    caller = program.entry(lambda x: scaled(x))
    assert caller(3) == 6
    program.function(scaled).install(graph_of(other))
    assert caller(3) == -3
    assert heard == program.functions


@unused
def abandoned():
    return 1


def test_cold_refusal_has_the_chain_and_cannot_be_caught():
    def inner(flag):
        return abandoned() if flag else 0

    def outer(flag):
        try:
            return inner(flag)
        except Exception:
            return -1

    def suppressing():
        with contextlib.suppress(Exception):
            inner(True)

    with pytest.raises(CompileError, match="@unused"):
        Program().entry(suppressing)()
    compiled = Program().entry(outer)
    assert compiled(False) == 0
    with pytest.raises(CompileError, match="@unused") as caught:
        compiled(True)
    assert "abandoned()" in caught.value.span.text
    assert [site.callee for site in caught.value.chain] == [inner.__qualname__, outer.__qualname__]


class Fixed:
    size: Final[int]

    def __init__(self):
        self.resize()

    def resize(self):
        self.size = 1


def test_constant_is_assigned_only_during_construction():
    program = Program()
    fixed = program.entry(Fixed)()
    with pytest.raises(CompileError, match="`size` is a constant"):
        program.entry(fixed.resize)()


def test_users_module_may_have_a_standard_name(tmp_path):
    impostor = type(sys)("queue")
    impostor.__file__ = str(tmp_path / "queue.py")
    assert not is_library(impostor) and not is_library(Fixed) and not is_library(scaled)
    assert all(map(is_library, [inspect, sys, np.linalg.inv, np.ndarray, len, Program]))
