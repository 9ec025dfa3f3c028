"""Time and peak memory of `save` and `load`, beside safetensors alone plus the checksum.

    python benchmarks/archives.py [gigabytes]

Each measurement has a process of its own, and the best of three counts. Peak memory is the growth
of the resident set, weights included. Files go to the temporary folder, and stay in the page cache.
"""

from __future__ import annotations

import multiprocessing
import resource
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import recursive

WIDTH = 2048
ROUNDS = 3
TIME_LIMIT, MEMORY_LIMIT = 1.5, 1.2


class Layer:
    def __init__(self, weight: np.ndarray) -> None:
        self.weight = recursive.Parameter(weight)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weight


def weights(count: int) -> dict[str, np.ndarray]:
    return {str(n): np.full((WIDTH, WIDTH), n, np.float32) for n in range(count)}


def scripted(arrays: dict[str, np.ndarray]) -> Any:
    return recursive.script(recursive.Sequential(*map(Layer, arrays.values())))


def checksum(arrays: dict[str, np.ndarray]) -> list[int]:
    return [zlib.crc32(array.data) for array in arrays.values()]


def save_archive(path: Path, count: int) -> Callable[[], object]:
    module = scripted(weights(count))
    return lambda: recursive.save(module, path)


def load_archive(path: Path, count: int) -> Callable[[], object]:
    def load() -> None:
        assert recursive.load(path)[count - 1].weight[-1, -1] == count - 1

    return load


def save_tensors(path: Path, count: int) -> Callable[[], object]:
    arrays = weights(count)
    return lambda: (safetensors.numpy.save_file(arrays, path), checksum(arrays))


def load_tensors(path: Path, count: int) -> Callable[[], object]:
    return lambda: checksum(safetensors.numpy.load_file(path))


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(prepare: Callable[..., Any], path: Path, count: int) -> tuple[float, float, int]:
    warm = path.with_suffix(".warm")  # so that imports are not measured
    recursive.save(scripted({"0": np.ones((1, 1))}), warm)
    recursive.load(warm)
    before, step = peak_bytes(), prepare(path, count)
    start, cpu_start = time.perf_counter(), time.process_time()
    step()
    return time.perf_counter() - start, time.process_time() - cpu_start, peak_bytes() - before


def best(prepare: Callable[..., Any], path: Path, count: int) -> tuple[float, float, int]:
    results = []
    for _ in range(ROUNDS):
        if prepare in (save_archive, save_tensors):
            path.unlink(missing_ok=True)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results.append(pool.apply(measure, (prepare, path, count)))
    return min(results)


def main(gigabytes: float = 1.0) -> int:
    count = round(gigabytes * 2**30 / (4 * WIDTH**2))
    size, is_met = count * 4 * WIDTH**2, True
    columns = "archive   safetensors + CRC-32   time ratio   CPU ratio   peak / size"
    print(f"{size / 2**30:.2f} GiB   {columns}")
    with tempfile.TemporaryDirectory() as folder:
        for verb, ours, theirs in (
            ("save", save_archive, save_tensors),
            ("load", load_archive, load_tensors),
        ):
            seconds, cpu, peak = best(ours, Path(folder, "model.rsm"), count)
            baseline, baseline_cpu, _ = best(theirs, Path(folder, "model.safetensors"), count)
            ratio = seconds / baseline
            ratios = f"{ratio:12.2f} {cpu / baseline_cpu:11.2f} {peak / size:13.2f}"
            print(f"{verb:8} {seconds:7.2f} s {baseline:20.2f} s {ratios}")
            is_met &= ratio <= TIME_LIMIT and peak <= MEMORY_LIMIT * size
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
