"""The ways to run a model. Nothing here imports a peer: each is optional, and slow to import."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import recursive
from benchmarks.models.networks import NETWORKS
from benchmarks.workloads import WORKLOADS

Call = Callable[[Any], Any]


@dataclass(frozen=True)
class Backend:
    port: Callable[[str, Any, Any], Call]
    """Takes a workload's name, its NumPy model and an example argument."""
    convert: Callable[[Any], Any] = lambda argument: argument
    """To the runner's own type of array. It is not timed."""


@dataclass(frozen=True)
class Runner:
    title: str
    backend: str
    """Where to import it from, as `module:name`."""
    packages: tuple[str, ...]
    models: Collection[str] = tuple(WORKLOADS)
    is_default: bool = True

    def reason_to_skip(self, model: str) -> str | None:
        for package in self.packages:
            if importlib.util.find_spec(package) is None:
                return f"`{package}` is not installed"
        return None if model in self.models else "no port"


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


NUMPY = Backend(lambda name, model, example: model.forward)
RECURSIVE = Backend(lambda name, model, example: recursive.script(model))

STATELESS = (*NETWORKS, "stencil", "centres")
IN_TORCH = (*STATELESS, "decoder", "kalman")
RUNNERS = {
    "numpy": Runner("NumPy", "benchmarks.runners:NUMPY", ("numpy",)),
    "recursive": Runner("recursive", "benchmarks.runners:RECURSIVE", ("llvmlite",)),
    "numba": Runner("Numba", "benchmarks.ports.in_numba:NUMBA", ("numba",)),
    "jax": Runner("JAX", "benchmarks.ports.in_jax:JAX", ("jax",)),
    "torchscript": Runner("TorchScript", "benchmarks.ports.in_torch:SCRIPT", ("torch",), IN_TORCH),
    # With cold caches, its compile times alone would take longer than all the rest.
    "torch.compile": Runner(
        "torch.compile",
        "benchmarks.ports.in_torch:COMPILE",
        ("torch",),
        STATELESS,
        is_default=False,
    ),
    "onnxruntime": Runner(
        "ONNX Runtime",
        "benchmarks.ports.in_onnx:ONNX_RUNTIME",
        ("onnxruntime", "onnx", "torch"),
        (*NETWORKS, "centres"),
    ),
}
PEERS = [name for name in RUNNERS if name not in ("numpy", "recursive")]
