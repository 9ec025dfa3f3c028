"""What a new process pays for its first result, with the cache on disk empty and then filled.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS, ROUNDS = ("mlp", "lstm", "decoder", "kalman", "filters", "forest"), 3

PROCESS = """
import sys, time
import numpy as np
from benchmarks.cells import peak_memory
from benchmarks.workloads import WORKLOADS

model, arguments = WORKLOADS[sys.argv[1]](np.random.default_rng(0))
before, start = peak_memory(reset=True) or 0, time.perf_counter()
import recursive
recursive.script(model)(arguments[0])
print((time.perf_counter() - start) * 1e3, ((peak_memory() or 0) - before) / 2**20)
"""


def start(model: str, cache: str) -> list[float]:
    """Milliseconds to the first result, and MiB of peak growth."""
    output = subprocess.check_output(
        [sys.executable, "-c", PROCESS, model],
        env={**os.environ, "RECURSIVE_CACHE_DIR": cache},
        cwd=Path(__file__).parent.parent,
    )
    return [float(figure) for figure in output.split()]


def main() -> None:
    print("| Model | Cold, ms | Cold, MiB | Warm, ms | Warm, MiB |\n|---|--:|--:|--:|--:|")
    for model in MODELS:
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                rounds.append(start(model, cache) + start(model, cache))
        best = (f"{min(column):,.0f}" for column in zip(*rounds, strict=True))
        print("|", " | ".join([model, *best]), "|", flush=True)


if __name__ == "__main__":
    main()
