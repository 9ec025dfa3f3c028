"""Give copies of random generators streams of their own."""

from __future__ import annotations

import hashlib
import random
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from recursive.core.objects.instances import derives_from

_OF_NUMPY = ("Generator", "RandomState", "BitGenerator", "SeedSequence")


def is_generator(value: object) -> bool:
    paths = (f"numpy.random.{name}" for name in _OF_NUMPY)
    return issubclass(type(value), random.Random) or derives_from(type(value), *paths)


def branch_streams(copies: Iterable[Any], branch: int) -> None:
    """Seed each generator among `copies` afresh, from its present state and the number `branch`.

    A `Generator` or a `RandomState` draws from a bit generator, which was copied with it.
    """
    generators = {id(it): it for it in copies if is_generator(it)}.values()
    for it in generators:
        if isinstance(it, np.random.BitGenerator):
            seeds = np.random.SeedSequence(_seed(it.state, branch))
            it.__setstate__(type(it)(seeds).__getstate__())  # type: ignore[attr-defined]
        elif isinstance(it, np.random.SeedSequence):
            np.random.SeedSequence.__init__(it, _seed(it.state, branch), pool_size=it.pool_size)
        elif isinstance(it, random.Random):
            it.seed(_seed(random.Random.getstate(it), branch))
    for it in generators:
        if isinstance(it, np.random.RandomState):  # it may have kept a normal draw in hand
            it.set_state({**it.get_state(legacy=False), "has_gauss": 0})


def global_generators() -> list[object]:
    """`np.random.normal` is a bound method of one of these, and must keep drawing from it."""
    methods: list[Any] = [np.random.normal, random.random]
    of_numpy, of_python = (method.__self__ for method in methods)
    return [of_numpy, of_numpy._bit_generator, of_python]


def existing_global_generators() -> list[object]:
    """NumPy makes its own as `numpy.random` is imported, which takes long."""
    of_python: Any = random.random
    return global_generators() if "numpy.random" in sys.modules else [of_python.__self__]


def _seed(state: object, branch: int) -> int:
    import json  # late: only replicas need it

    text = json.dumps([state, branch], default=lambda numbers: np.asarray(numbers).tolist())
    return int.from_bytes(hashlib.sha256(text.encode()).digest())
