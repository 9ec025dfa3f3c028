"""Each model at its size, with its inputs.

`WORKLOADS[name](rng)` gives a model, and the argument of its `forward` for each call of a pass.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.random import Generator

from benchmarks.models import programs
from benchmarks.models.networks import NETWORKS, noise, plain

Workload = tuple[Any, list[Any]]


def network(name: str, rng: Generator) -> Workload:
    model, (x,) = NETWORKS[name](rng)
    return plain(model), [x, noise(rng, *x.shape)]


def signals(rng: Generator, count: int, *shape: int) -> list[Any]:
    return [rng.standard_normal(shape) for _ in range(count)]


def decoder(rng: Generator) -> Workload:
    words, context = 256, 128
    model = plain(programs.Decoder(rng, words, width=128, context=context))
    return model, rng.integers(words, size=context).tolist()


def centres(rng: Generator) -> Workload:
    model = programs.NearestCentre(noise(rng, 32, 16))
    # Points lie close to a centre, so that no port's rounding changes which one is nearest.
    return model, [rng.choice(model.centres, 4096) + noise(rng, 4096, 16) / 4 for _ in range(2)]


WORKLOADS: dict[str, Callable[[Generator], Workload]] = {
    **{name: partial(network, name) for name in NETWORKS},
    "decoder": decoder,
    "kalman": lambda rng: (programs.Tracker(interval=0.1), signals(rng, 20, 3)),
    "viterbi": lambda rng: (programs.Viterbi(rng, states=32), signals(rng, 3, 500, 32)),
    "filters": lambda rng: (programs.Cascade([0.01, 0.03, 0.1, 0.3]), signals(rng, 2, 4800)),
    "stencil": lambda rng: (programs.Diffusion(rate=0.2, steps=20), signals(rng, 2, 512, 512)),
    "centres": centres,
    "forest": lambda rng: (programs.Forest(rng, 50, features=16, depth=8), signals(rng, 8, 64, 16)),
    "call": lambda rng: (programs.Average(rate=0.1), rng.random(20).tolist()),
}
