"""Time the value and gradient of each network, beside its forward pass and beside JAX.

    python benchmarks/gradients.py [--cpu-time] [--inputs] [name ...]

The loss is the mean square of the output, and the gradient is for the parameters or, with
`--inputs`, for the input as well. JAX is timed if it is installed, with its arrays already on the
device, and must give the same gradients. The exit status says whether the targets were met.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from models.networks import NETWORKS

import recursive

MOST_FORWARD_PASSES = 4
ROUNDS, ROUND_SECONDS = 15, 0.02
ROW = "{:<11}{:>14}{:>15}{:>7}{:>11}{:>10}"


class MeanSquare:
    def __init__(self, network: Any) -> None:
        self.network = network

    def forward(self, x: np.ndarray) -> np.floating:
        return (self.network.forward(x) ** 2).mean()


def best_times(calls: list[Callable[[], object]], clock: Callable[[], float]) -> list[float]:
    """In microseconds. The calls take turns, so that a busy spell hits them all alike."""
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for position, call in enumerate(calls):
            call()
            count, start = 0, clock()
            while (elapsed := clock() - start) < ROUND_SECONDS:
                for _ in range(batch := 1 + count // 4):
                    call()
                count += batch
            best[position] = min(best[position], 1e6 * elapsed / count)
    return best


def in_jax(name: str, loss: Any, x: np.ndarray, with_input: bool) -> Callable[[], Any]:
    import jax
    from models.jax_networks import IN_JAX

    def mean_square(weights: Any, x: Any) -> Any:
        return (IN_JAX[name](weights, x) ** 2).mean()

    weights, x = jax.device_put((dict(loss.network.named_parameters()), x))
    both = jax.jit(jax.value_and_grad(mean_square, (0, 1) if with_input else (0,)))
    return lambda: jax.block_until_ready(both(weights, x))


def check_agreement(ours: dict[str, np.ndarray], theirs: dict[str, Any]) -> None:
    for key, expected in theirs.items():
        tolerance = 2e-3 * np.abs(expected).max()
        np.testing.assert_allclose(ours[f"network.{key}"], expected, atol=tolerance, err_msg=key)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(NETWORKS))
    parser.add_argument("--inputs", action="store_true", help="differentiate by the input too")
    parser.add_argument("--cpu-time", action="store_true", help="count all threads' CPU time")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NETWORKS):
        parser.error(f"no network `{unknown.pop()}`")
    has_jax = importlib.util.find_spec("jax") is not None
    clock = time.process_time if options.cpu_time else time.perf_counter

    print(ROW.format("network", "forward (us)", "gradient (us)", "ratio", "JAX (us)", "speed-up"))
    ratios, speed_ups = [], []
    for name in options.names or NETWORKS:
        network, (x,) = NETWORKS[name](np.random.default_rng(0))
        loss = recursive.script(MeanSquare(network))
        both = recursive.value_and_grad(
            loss, ("parameters", 0) if options.inputs else ("parameters",)
        )
        calls: list[Callable[[], Any]] = [functools.partial(it, x) for it in (loss, both)]
        if has_jax:
            calls.append(in_jax(name, loss, x, options.inputs))
            check_agreement(calls[1]()[1][0], calls[2]()[1][0])
        forward, gradient, *peer = best_times(calls, clock)
        ratios.append(gradient / forward)
        speed_ups += [it / gradient for it in peer]
        compared = (f"{peer[0]:.1f}", f"{speed_ups[-1]:.2f}x") if peer else ("-", "-")
        cells = f"{forward:.1f}", f"{gradient:.1f}", f"{ratios[-1]:.2f}", *compared
        print(ROW.format(name, *cells), flush=True)
    mean = statistics.geometric_mean(speed_ups) if has_jax else None
    print(f"against JAX, in geometric mean: {mean:.2f}x" if mean else "JAX is not installed")
    return int(max(ratios) > MOST_FORWARD_PASSES or (mean is not None and mean <= 1))


if __name__ == "__main__":
    sys.exit(main())
