"""Our own loader of object files, with LLVM's as the oracle."""

import ctypes
import math
import platform
import sys

import numpy as np
import pytest

import recursive
from recursive.core.backends.llvm import elf, jitlink, optimiser

TEXT = """
@count = internal global i64 0
@start = internal global i64 40
@outside = external global i64
@table = internal constant [2 x ptr] [ptr @cos, ptr @sin]
declare double @cos(double)
declare double @sin(double)

define i64 @next() {
  %count = load i64, ptr @count
  %start = load volatile i64, ptr @start
  %step = load i64, ptr @outside
  %later = add i64 %count, %step
  store i64 %later, ptr @count
  %sum = add i64 %later, %start
  ret i64 %sum
}

define double @wave(i64 %which, double %x) {
  %place = getelementptr ptr, ptr @table, i64 %which
  %function = load ptr, ptr %place
  %first = call double %function(double %x)
  %second = call double @cos(double %first)
  %scaled = fmul double %second, 2.5
  ret double %scaled
}
"""
IS_OURS = sys.platform == "linux" and platform.machine() == "x86_64"


def object_file(text):
    return optimiser.object_file(text, optimiser.host_machine("foreground"))


@pytest.mark.parametrize("loader", [elf, jitlink] if IS_OURS else [jitlink])
def test_calls_constants_and_variables_are_linked(loader):
    step = ctypes.c_int64(2)
    imports = {"outside": ctypes.addressof(step)}
    addresses, _memory = loader.load(object_file(TEXT), ("next", "wave"), imports)
    count = ctypes.CFUNCTYPE(ctypes.c_int64)(addresses[0])
    wave = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_double)(addresses[1])
    assert [count(), count()] == [42, 44]
    assert [wave(i, 0.5) for i in (0, 1)] == [2.5 * math.cos(f(0.5)) for f in (math.cos, math.sin)]


def test_what_the_loader_does_not_know_is_left_to_llvm(monkeypatch):
    with pytest.raises(elf.CannotLoad):
        elf.load(object_file(TEXT), ("next",), {})
    monkeypatch.setattr(elf, "_MACHINE", b"??")
    scale = recursive.script(lambda x: x[0] * 31.25, require_native=True)
    assert scale(np.ones(2)) == 31.25
