"""Measure one model under one runner, in a new process whose caches are empty."""

from __future__ import annotations

import itertools
import os
import pickle
import pkgutil
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.runners import RUNNERS, Call
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
CHECKED_PASSES = 2
"""The second shows that state carries over."""
BATCH_SECONDS, FEWEST_BATCHES = 0.02, 3
TIME_LIMIT = 600
TOLERANCES = {"float32": 1e-4, "float64": 1e-10}
"""Of a result's largest value. Other dtypes must be equal."""
CACHES = ("RECURSIVE_CACHE_DIR", "NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")
# Whether glibc hands large blocks back to the system depends on what the process did before.
# Without this, runners that make large temporaries would be timed on their page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


@dataclass(frozen=True)
class Figures:
    per_call: float
    first_result: float
    memory: int | None
    """Growth of the peak resident set in bytes, where the system tells it."""


class CellError(Exception):
    """A runner crashed, or gave another answer than NumPy."""


def run(model: str, runner: str, seconds: float) -> tuple[Figures, list[np.ndarray]]:
    """The figures, and the results of the checked calls."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "output")
        command = [sys.executable, "-m", __name__, model, runner, str(seconds), str(output)]
        environment = os.environ | KEEP_FREED_MEMORY | dict.fromkeys(CACHES, folder)
        for name in ("RECURSIVE_DISABLE", "JAX_COMPILATION_CACHE_DIR"):
            environment.pop(name, None)
        try:
            child = subprocess.run(
                command, cwd=ROOT, env=environment, capture_output=True, timeout=TIME_LIMIT
            )
        except subprocess.TimeoutExpired:
            raise CellError(f"not done after {TIME_LIMIT} s") from None
        if child.returncode:
            details = child.stderr.decode(errors="replace")
            raise CellError(f"exit status {child.returncode}\n{details}")
        results = []
        with output.open("rb") as file:
            while isinstance(item := pickle.load(file), np.ndarray):
                results.append(item)
        return Figures(*item), results


def check(results: list[np.ndarray], reference: list[np.ndarray]) -> None:
    for number, (actual, expected) in enumerate(zip(results, reference, strict=True), 1):
        tolerance = TOLERANCES.get(expected.dtype.name, 0) * np.abs(expected).max()
        try:
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
        except AssertionError as error:
            raise CellError(f"call {number} differs from NumPy's{error}") from None


def peak_memory(*, reset: bool = False) -> int | None:
    try:
        if reset:
            Path("/proc/self/clear_refs").write_text("5")
        status = Path("/proc/self/status").read_text()
    except OSError:
        return None
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def time_per_call(call: Call, arguments: list[Any], seconds: float) -> float:
    """In the quickest batch. Batches are whole passes, since calls may differ in their work."""
    means: list[float] = []
    passes, deadline = 1, time.perf_counter() + seconds
    while len(means) < FEWEST_BATCHES or time.perf_counter() < deadline:
        batch = itertools.chain.from_iterable(itertools.repeat(arguments, passes))
        start = time.perf_counter()
        deque(map(call, batch), maxlen=0)  # a loop in Python would add to the shortest calls
        if (elapsed := time.perf_counter() - start) < BATCH_SECONDS:
            passes *= 2
        else:
            means.append(elapsed / (passes * len(arguments)))
    return min(means)


def measure(name: str, runner: str, seconds: float, output: Path) -> None:
    """The child's part. Results go straight to the file, so that they do not count as memory."""
    backend = pkgutil.resolve_name(RUNNERS[runner].backend)
    model, inputs = WORKLOADS[name](np.random.default_rng(0))
    arguments = [backend.convert(it) for it in inputs]
    with output.open("wb") as file:
        before, start = peak_memory(reset=True), time.perf_counter()
        call = backend.port(name, model, arguments[0])
        for number, argument in enumerate(arguments * CHECKED_PASSES):
            result = call(argument)
            if number == 0:
                first_result = time.perf_counter() - start
            pickle.Pickler(file, protocol=5).dump(np.asarray(result))
            del result
        per_call = time_per_call(call, arguments, seconds)
        after = peak_memory()
        memory = None if before is None or after is None else max(after - before, 0)
        pickle.dump((per_call, first_result, memory), file)


if __name__ == "__main__":
    measure(sys.argv[1], sys.argv[2], float(sys.argv[3]), Path(sys.argv[4]))
