"""Data-dependent control flow: an integrator that picks its own step size."""

import math

import numpy as np


class Orbit:
    """Follows a body round a point mass, by Heun's method with Euler's as the error estimate."""

    def __init__(self, mass: float = 1.0, tolerance: float = 1e-3) -> None:
        self.mass = mass
        self.tolerance = tolerance
        self.rejected = 0

    def slope(self, state: np.ndarray) -> np.ndarray:
        pull = -self.mass / math.sqrt(state[0] * state[0] + state[1] * state[1]) ** 3
        rate = np.empty(4)
        rate[:2] = state[2:]
        rate[2:] = pull * state[:2]
        return rate

    def forward(self, state: np.ndarray, duration: float) -> tuple[np.ndarray, int]:
        """The position and velocity after `duration`, and the number of steps taken."""
        if duration < 0:
            raise ValueError(f"the duration is {duration}, but time runs forwards")
        left, step, steps = float(duration), 0.1, 0
        while left > 0:
            step = min(step, left)
            first = self.slope(state)
            second = self.slope(state + step * first)
            error = 0.5 * step * np.abs(second - first).max()
            if error > self.tolerance:
                self.rejected += 1
                step *= 0.5
                continue
            state = state + 0.5 * step * (first + second)
            left -= step
            steps += 1
            if error < 0.25 * self.tolerance:
                step *= 2.0
        return state, steps


def example(rng: np.random.Generator) -> tuple[Orbit, tuple[np.ndarray, float]]:
    return Orbit(), (np.array([1.0, 0.0, 0.0, rng.uniform(0.6, 0.8)]), 6.0)
