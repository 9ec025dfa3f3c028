"""What is compiled goes when the function or module that it serves does."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import recursive
from recursive.core.backends.llvm import jit, optimiser, tiers
from recursive.core.ir import Node


def compile_and_drop(numbers):
    for k in numbers:
        unit = recursive.CompilationUnit(f"def f(v):\n    return v[0] * {k}.25\n")
        assert unit.f(np.ones(3)) == k + 0.25


def test_graphs_and_machine_code_go_with_their_function():
    def census():
        for _ in range(3):  # each round's callbacks let more go
            gc.collect()
        return sum(type(x) in (Node, jit.Loaded, tiers.QuickCode) for x in gc.get_objects())

    compile_and_drop([0])
    before = census()
    compile_and_drop(range(1, 4))
    assert census() <= before


def test_a_unit_keeps_only_the_names_that_its_text_mentions():
    def make():
        scale, unrelated = 2, np.ones(3)  # noqa: F841
        return recursive.CompilationUnit("def f(x): return x * scale"), weakref.ref(unrelated)

    unit, unrelated = make()
    assert unit.f(4) == 8
    assert unrelated() is None


class MallocInfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 7),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="asks glibc")
def test_llvm_keeps_nothing_of_a_module_that_it_has_optimised():
    statistics = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))
    text, machine = "define i32 @one() { ret i32 1 }", optimiser.host_machine("foreground")
    optimiser.object_file(text, machine)
    before = statistics().used
    for _ in range(20):
        optimiser.object_file(text, machine)
    assert statistics().used - before < 20 * 10_000


def test_a_finaliser_in_the_same_dead_cycle_can_still_call_the_code():
    results = []

    class Owner:
        def __del__(self):
            results.append(self.function(np.ones(3)))

    function = recursive.CompilationUnit("def f(v):\n    return v[0] * 77.5\n").f
    function(np.ones(3))
    owner = Owner()
    owner.function, owner.cycle = function, owner
    del function, owner
    gc.collect()
    assert results == [77.5]


class Scale:
    def __init__(self):
        self.weight = np.ones((40, 40))

    def forward(self, x):
        return x @ self.weight


def test_a_program_that_waits_for_its_next_module_holds_no_arrays():
    fast, x = recursive.script(Scale()), np.ones(40)
    arrays = [weakref.ref(array) for array in (fast(x), x, fast.weight)]
    del fast, x
    gc.collect()
    assert [array() for array in arrays] == [None] * 3
