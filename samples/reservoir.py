"""A recurrent model with state: an echo state network that reads a stream in chunks."""

import numpy as np


class EchoStateNetwork:
    def __init__(
        self, rng: np.random.Generator | int = 0, channels: int = 3, size: int = 32
    ) -> None:
        rng = np.random.default_rng(rng)
        mixing = rng.standard_normal((size, size))
        self.recurrent = 0.9 * mixing / np.abs(np.linalg.eigvals(mixing)).max()
        self.feed = rng.uniform(-1, 1, (size, channels))
        self.readout = rng.standard_normal(size) / size
        self.leak = 0.3
        self.state = np.zeros(size)
        self.steps = 0

    def forward(self, chunk: np.ndarray) -> np.ndarray:
        """One prediction for each row. The state carries over to the next chunk."""
        predictions = np.empty(len(chunk))
        for t in range(len(chunk)):
            drive = np.tanh(self.feed @ chunk[t] + self.recurrent @ self.state)
            self.state += self.leak * (drive - self.state)
            predictions[t] = self.readout @ self.state
        self.steps += len(chunk)
        return predictions


def example(rng: np.random.Generator) -> tuple[EchoStateNetwork, tuple[np.ndarray]]:
    return EchoStateNetwork(rng), (rng.standard_normal((200, 3)),)
