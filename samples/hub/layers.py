"""What the two transformers have in common."""

from collections.abc import Mapping

import numpy as np

Weights = Mapping[str, np.ndarray]


class Linear:
    """`weight` is inputs by outputs."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.weight = weight
        self.bias = bias

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y: np.ndarray = x @ self.weight + self.bias
        return y


class LayerNorm:
    def __init__(self, weights: Weights, name: str, epsilon: float) -> None:
        self.weight = weights[f"{name}.weight"]
        self.bias = weights[f"{name}.bias"]
        self.epsilon = epsilon

    def __call__(self, x: np.ndarray) -> np.ndarray:
        centred = x - x.mean(axis=-1, keepdims=True)
        variance = (centred**2).mean(axis=-1, keepdims=True)
        y: np.ndarray = centred / np.sqrt(variance + self.epsilon) * self.weight + self.bias
        return y


def softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    probabilities: np.ndarray = odds / odds.sum(axis=-1, keepdims=True)
    return probabilities
