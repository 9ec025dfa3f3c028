"""The CPU time of a call with annotations, and of the same call without them.

python benchmarks/annotated.py

It fails if annotations add more than a tenth. The case with named axes needs `jaxtyping`.
"""

import importlib.util
import statistics
import sys
import time
from itertools import repeat
from types import FunctionType
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import recursive

ROUNDS, SECONDS, LIMIT = 101, 0.002, 1.1
Points = np.ndarray[tuple[int, Literal[3]], np.dtype[np.float32]]


def by_dtype(self, x: NDArray[np.float32]):
    return x @ self.weight


def by_shape(self, x: Points):
    return x @ self.weight


def by_names(self, x: "Rows", y: "Rows"):
    return x @ self.weight + y


def of_list(self, xs: list[float]):
    total = 0.0
    for x in xs:
        total += x * x
    return total


POINTS = np.ones((2, 3), np.float32)
CASES = {
    "array": (by_dtype, POINTS),
    "shape": (by_shape, POINTS),
    "list of 10": (of_list, [i / 2 for i in range(10)]),
    "list of 1,000": (of_list, [i / 2 for i in range(1000)]),
}
if importlib.util.find_spec("jaxtyping"):
    from jaxtyping import Float

    Rows = Float[np.ndarray, "rows 3"]
    CASES["named axes"] = by_names, POINTS, POINTS.copy()


def scripted(method):
    class Model:
        forward = method

        def __init__(self):
            self.weight = np.eye(3, dtype=np.float32)

    return recursive.script(Model())


def seconds_per_call(module, inputs, calls):
    start = time.process_time()
    for _ in repeat(None, calls):
        module(*inputs)
    return (time.process_time() - start) / calls


def main():
    print(f"{'':14} {'plain, ns':>10} {'annotated, ns':>14} ratio")
    ratios = []
    for name, (method, *inputs) in CASES.items():
        pair = scripted(FunctionType(method.__code__, globals())), scripted(method)
        for _ in range(3):
            np.testing.assert_array_equal(*(module(*inputs) for module in pair))
        calls = int(SECONDS / seconds_per_call(pair[0], inputs, 1000))
        rounds = [[seconds_per_call(it, inputs, calls) for it in pair] for _ in range(ROUNDS)]
        plain, annotated = np.median(rounds, axis=0) * 1e9
        ratios.append(statistics.median(after / before for before, after in rounds))
        print(f"{name:14} {plain:10.0f} {annotated:14.0f} {ratios[-1]:5.2f}")
    return max(ratios) > LIMIT


if __name__ == "__main__":
    sys.exit(int(main()))
