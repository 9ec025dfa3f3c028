"""Train a small recurrent network, save it, load it and predict: `python -m samples.training`."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import recursive
from recursive import Parameter


class Forecaster:
    """Reads noisy waves of unknown frequency, and predicts the next value of each."""

    def __init__(self, rng: np.random.Generator | int = 0, width: int = 16) -> None:
        rng = np.random.default_rng(rng)
        self.feed = Parameter(rng.standard_normal(width))
        self.recurrent = Parameter(rng.standard_normal((width, width)) / (2 * width**0.5))
        self.bias = Parameter(np.zeros(width))
        self.readout = Parameter(np.zeros(width))

    def forward(self, waves: np.ndarray) -> np.ndarray:
        state = np.zeros((len(waves), len(self.bias)))
        for values in waves.T:
            state = np.tanh(values[:, None] * self.feed + state @ self.recurrent + self.bias)
        predictions: np.ndarray = state @ self.readout
        return predictions

    def loss(self, waves: np.ndarray, following: np.ndarray) -> float:
        return float(((self.forward(waves) - following) ** 2).mean())


def batch(rng: np.random.Generator, size: int, length: int = 12) -> tuple[np.ndarray, np.ndarray]:
    frequency, phase = rng.uniform(0.3, 1.2, (size, 1)), rng.uniform(0, 2 * np.pi, (size, 1))
    clean = np.sin(frequency * np.arange(length + 1) + phase)
    return clean[:, :-1] + 0.02 * rng.standard_normal((size, length)), clean[:, -1].copy()


def train(model: Any, rng: np.random.Generator, steps: int, rate: float = 0.05) -> None:
    """Gradient descent with momentum, in place."""
    loss_and_gradients = recursive.value_and_grad(model.loss, wrt="parameters")
    velocities = {name: np.zeros_like(weights) for name, weights in model.named_parameters()}
    for step in range(steps + 1):
        loss, gradients = loss_and_gradients(*batch(rng, 32))
        for name, weights in model.named_parameters():
            velocities[name] = 0.9 * velocities[name] - rate * gradients[name]
            weights += velocities[name]
        if step % (steps // 5) == 0:
            print(f"step {step:>5}   loss {loss:.4f}")


def main(steps: int = 2000) -> int:
    rng = np.random.default_rng(0)
    model = recursive.script(Forecaster(rng))
    train(model, rng, steps)
    with tempfile.TemporaryDirectory() as folder:
        recursive.save(model, path := Path(folder, "forecaster.rsm"))
        loaded = recursive.load(path)
    waves, following = batch(rng, 500)
    error = np.sqrt(np.mean((loaded(waves) - following) ** 2))
    naive = np.sqrt(np.mean((waves[:, -1] - following) ** 2))
    print(f"the loaded model is off by {error:.3f}; repeating the last value, by {naive:.3f}")
    return int(error > naive / 2)


if __name__ == "__main__":
    sys.exit(main())
