"""A filter: normalised least mean squares, which learns an echo and takes it out of a signal."""

from typing import Final

import numpy as np


class EchoCanceller:
    floor: Final = 1e-8

    def __init__(self, taps: int = 32, rate: float = 0.5) -> None:
        self.rate = rate
        self.weights = np.zeros(taps)
        self.recent = np.zeros(taps)

    def step(self, played: float, heard: float) -> float:
        self.recent[1:] = self.recent[:-1]
        self.recent[0] = played
        error = heard - float(self.weights @ self.recent)
        self.weights += self.rate * error / (self.recent @ self.recent + self.floor) * self.recent
        return error

    def forward(self, played: np.ndarray, heard: np.ndarray) -> np.ndarray:
        """What the microphone heard, less the echo of what the speaker played."""
        cleaned = np.empty_like(heard)
        for i in range(len(heard)):
            cleaned[i] = self.step(played[i], heard[i])
        return cleaned


def example(rng: np.random.Generator) -> tuple[EchoCanceller, tuple[np.ndarray, np.ndarray]]:
    played = rng.standard_normal(512)
    room = rng.standard_normal(24) * 0.8 ** np.arange(24)
    heard = np.convolve(played, room)[: len(played)] + 0.01 * rng.standard_normal(len(played))
    return EchoCanceller(), (played, heard)
