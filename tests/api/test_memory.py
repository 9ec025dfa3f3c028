"""Replaced submodules are freed, and untouched pages stay untouched."""

import copy
import gc
import mmap
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from archives import reloaded
from numpy.testing import assert_array_equal

from recursive import ModuleList, Parameter, freeze, replicate, script


class Layer:
    def __init__(self):
        self.weight = Parameter(np.ones(4))

    def forward(self, x):
        return x * self.weight


class Slotted:
    __slots__ = ("weight",)
    __init__, forward = Layer.__init__, Layer.forward


class Stack:
    def __init__(self, make=Layer):
        self.first, self.rest = make(), [make()]
        self.table, self.listed = {"a": make()}, ModuleList([make()])

    def forward(self, x):
        for layer in (self.rest[0], self.table["a"], self.listed[0]):
            x = layer.forward(x)
        return self.first.forward(x)


class Shrinking(Stack):
    def shrink(self):
        self.first = self.table["a"]
        self.rest.pop()


def watched(fast):
    fast(1.0)
    list(fast.modules())
    layers = (fast.first, fast.rest[0], fast.table["a"], fast.listed[0])
    for layer in layers:
        layer(1.0)
    return [weakref.ref(layer.weight) for layer in layers]


@pytest.mark.parametrize("make", [Layer, Slotted])
def test_submodules_that_python_takes_out_are_freed(make):
    fast = script(Stack(make))
    weights = watched(fast)
    fast.first = fast.rest[0] = fast.table["a"] = fast.listed[0] = make()
    gc.collect()
    assert [weight() for weight in weights] == [None] * 4
    weights = watched(fast)
    del fast.first, fast.table
    fast.rest.clear()
    del fast.listed[0]
    gc.collect()
    assert [weight() for weight in weights] == [None] * 4


@pytest.mark.parametrize("derive", [lambda it: it, reloaded])
def test_submodules_that_compiled_code_takes_out_are_freed(derive):
    fast = derive(script(Shrinking(), methods=["shrink"]))
    weights = watched(fast)
    fast.shrink()
    gc.collect()
    assert [weight() is None for weight in weights] == [True, True, False, False]


def test_a_replaced_submodule_needs_no_collection():
    fast = script(Stack(), optimize=False)
    fast.first = Layer()
    gc.disable()
    try:
        weight = watched(fast)[0]
        fast.first = Layer()
        assert weight() is None
    finally:
        gc.enable()


def test_a_submodule_that_is_put_back_is_what_it_was():
    fast = script(Stack(), optimize=False)
    old, fast.first = fast.first, Layer()
    gc.collect()
    fast.first = old
    assert fast.first is old and "first.weight" in dict(fast.named_parameters())


def test_a_handle_lasts_while_no_submodule_is_replaced():
    fast = script(Stack(), optimize=False)
    handles = list(map(weakref.ref, fast.modules()))
    gc.collect()
    assert all(old() is new for old, new in zip(handles, fast.modules(), strict=True))


class Sparse:
    def __init__(self, table):
        self.table = table

    def forward(self, i):
        return self.table[i, i]


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("view", [lambda it: it, np.transpose, lambda it: it[::2, ::2]])
def test_untouched_pages_stay_untouched(view):
    table = np.zeros((4000, 4000))
    table[2000, 2000] = 1
    freeze(script(Sparse(np.zeros((1, 1))), optimize=False))
    before = resident()
    fast = script(Sparse(view(table)), optimize=False)
    copies = [fast, copy.deepcopy(fast), freeze(fast), *replicate(fast, 1)]
    assert resident() - before < table.nbytes / 2
    assert all(module.table.sum() == 1 for module in copies)


@pytest.mark.parametrize("dtype", ["f8", "u1", "M8[s]", "U3", [("a", "i2"), ("b", "f4")]])
def test_a_large_array_is_copied_to_the_bit(dtype):
    data = np.zeros(3 * 400_008 * 8, np.uint8)
    data[[0, 4095, 1_500_001, -1]], data[2_000_000:5_000_000] = 128, 1
    table = data.view(dtype).reshape(2, -1).T
    copied = script(Sparse(table), optimize=False).table
    assert (copied.dtype, copied.strides) == (table.dtype, table.strides)
    assert_array_equal(copied.T.view(np.uint8), table.T.view(np.uint8))
