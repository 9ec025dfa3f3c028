"""The versions of all that machine code depends on, apart from the user's own code."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Iterator

import numpy as np

_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part")


@functools.cache
def of_environment() -> str:
    """Of the processor, Python, NumPy, LLVM and this library."""
    import llvmlite  # which by itself loads nothing

    arrays = sys.modules["numpy._core._multiarray_umath"]
    usable = [name for name, is_there in arrays.__cpu_features__.items() if is_there]
    python = sys.version, sys.abiflags, sys.flags.optimize
    numpy = np.__version__, of_module(arrays.__name__)
    found = _processor(), usable, python, numpy, llvmlite.__version__, sorted(_own_files())
    return hashlib.sha256(ascii(found).encode()).hexdigest()


@functools.cache
def of_module(name: str) -> tuple[object, ...]:
    """Of a library's module that has been imported."""
    package = getattr(sys.modules.get(name.partition(".")[0]), "__dict__", {})
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    status = os.stat(path) if path and os.path.isfile(path) else None
    return name, str(package.get("__version__")), status and (status.st_size, status.st_mtime_ns)


def _processor() -> list[str]:
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(1 << 13).partition("\n\n")[0].splitlines()
    except OSError:
        first = []
    if found := [line for line in first if line.partition(":")[0].strip() in _CPU_FIELDS]:
        return found
    import llvmlite.binding as llvm  # late: it is slow to import

    return [llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()]


def _own_files() -> Iterator[tuple[str, int, int]]:
    """They go by size and time, as Python's own cache does, since a checkout has no version."""
    packages = ("recursive", "recursive.core", "recursive.annotations")
    pending, seen = [path for name in packages for path in sys.modules[name].__path__], set()
    while pending:
        if (folder := pending.pop()) not in seen:
            seen.add(folder)
            for entry in os.scandir(folder):
                if entry.name.endswith((".py", ".pyc")):
                    yield entry.path, (status := entry.stat()).st_size, status.st_mtime_ns
                elif entry.name != "__pycache__" and entry.is_dir():
                    pending.append(entry.path)
