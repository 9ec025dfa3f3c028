"""Plain NumPy models. Each module's `example(rng)` gives a model and arguments for `forward`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from samples import calibration, digits, echo_canceller, orbit, reservoir, slots

Example = Callable[[np.random.Generator], tuple[Any, tuple[Any, ...]]]

EXAMPLES: dict[str, Example] = {
    "slots": slots.example,
    "digits": digits.example,
    "reservoir": reservoir.example,
    "echo_canceller": echo_canceller.example,
    "calibration": calibration.example,
    "orbit": orbit.example,
}
