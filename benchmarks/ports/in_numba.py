"""The Numba ports."""

from __future__ import annotations

from benchmarks.ports import numba_networks, numba_programs
from benchmarks.runners import Backend

PORTS = numba_networks.PORTS | numba_programs.PORTS
NUMBA = Backend(lambda name, model, example: PORTS[name](model))
