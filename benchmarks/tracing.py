"""Five networks, traced and scripted: the CPU time to a first result, and that of a later call.

python benchmarks/tracing.py
"""

import os
import time

os.environ["RECURSIVE_CACHE_DIR"] = ""

import numpy as np
from models.networks import NETWORKS

import recursive

ROUNDS, SECONDS = 9, 0.05


def seconds_per_call(module, inputs):
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS:
        for _ in range(10):
            module(*inputs)
        count += 10
    return spent / count


def main():
    print(
        f"{'':10} {'trace, s':>9} {'compile, s':>11} {'traced, us':>11} {'scripted, us':>13} ratio"
    )
    for name, make in NETWORKS.items():
        model, inputs = make(np.random.default_rng(0))
        scripted = recursive.script(model, example_inputs=inputs)
        start = time.process_time()
        traced = recursive.trace(model, inputs)
        recorded = time.process_time()
        result = traced(*inputs)
        compiled = time.process_time()
        np.testing.assert_allclose(result, model.forward(*inputs), rtol=1e-3, atol=1e-4)
        rounds = [
            [seconds_per_call(it, inputs) for it in (traced, scripted)] for _ in range(ROUNDS)
        ]
        ours, theirs = np.min(rounds, axis=0) * 1e6
        first = f"{recorded - start:9.2f} {compiled - recorded:11.2f}"
        print(f"{name:10} {first} {ours:11.1f} {theirs:13.1f} {ours / theirs:5.2f}")


if __name__ == "__main__":
    main()
