"""A network: a small residual classifier, served one request at a time."""

from typing import Final

import numpy as np


class Dense:
    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        self.weight = rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y: np.ndarray = x @ self.weight + self.bias
        return y


class Residual:
    epsilon: Final = 1e-6

    def __init__(self, rng: np.random.Generator, width: int) -> None:
        self.widen = Dense(rng, width, 2 * width)
        self.narrow = Dense(rng, 2 * width, width)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        scaled = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.epsilon)
        y: np.ndarray = x + self.narrow(np.maximum(self.widen(scaled), 0))
        return y


class DigitClassifier:
    """Gives the probability of each digit for 8 by 8 images."""

    def __init__(self, rng: np.random.Generator | int = 0, width: int = 32, depth: int = 4) -> None:
        rng = np.random.default_rng(rng)
        self.embed = Dense(rng, 64, width)
        self.blocks = [Residual(rng, width) for _ in range(depth)]
        self.head = Dense(rng, width, 10)

    def forward(self, images: np.ndarray) -> np.ndarray:
        x = self.embed(images.reshape(-1, 64))
        for block in self.blocks:
            x = block(x)
        logits = self.head(x)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        probabilities: np.ndarray = odds / odds.sum(axis=-1, keepdims=True)
        return probabilities


def example(rng: np.random.Generator) -> tuple[DigitClassifier, tuple[np.ndarray]]:
    return DigitClassifier(rng), (rng.random((1, 8, 8), np.float32),)
