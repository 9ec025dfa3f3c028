"""Sentence embeddings: a BERT encoder, averaged over the tokens, as all-MiniLM-L6-v2 is used."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from samples.hub.layers import LayerNorm, Linear, Weights, softmax


def erf(x: np.ndarray) -> np.ndarray:
    """NumPy has none. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = 0.254829592 + t * (
        -0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))
    )
    y: np.ndarray = np.copysign(1 - t * series * np.exp(-x * x), x)
    return y


def gelu(x: np.ndarray) -> np.ndarray:
    y: np.ndarray = 0.5 * x * (1 + erf(x / math.sqrt(2)))
    return y


def linear(weights: Weights, name: str) -> Linear:
    return Linear(weights[f"{name}.weight"].T, weights[f"{name}.bias"])


class SelfAttention:
    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        self.query = linear(weights, f"{name}.self.query")
        self.key = linear(weights, f"{name}.self.key")
        self.value = linear(weights, f"{name}.self.value")
        self.output = linear(weights, f"{name}.output.dense")
        self.heads = heads

    def split_heads(self, x: np.ndarray) -> np.ndarray:
        batch, length, width = x.shape
        return x.reshape(batch, length, self.heads, width // self.heads).transpose(0, 2, 1, 3)

    def __call__(self, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
        q = self.split_heads(self.query(x))
        k = self.split_heads(self.key(x))
        v = self.split_heads(self.value(x))
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
        attended = softmax(np.where(mask[:, None, None, :] == 1, scores, -1e9)) @ v
        return self.output(attended.transpose(0, 2, 1, 3).reshape(x.shape))


class EncoderLayer:
    def __init__(self, weights: Weights, name: str, heads: int, epsilon: float) -> None:
        self.attention = SelfAttention(weights, f"{name}.attention", heads)
        self.attention_norm = LayerNorm(weights, f"{name}.attention.output.LayerNorm", epsilon)
        self.widen = linear(weights, f"{name}.intermediate.dense")
        self.narrow = linear(weights, f"{name}.output.dense")
        self.output_norm = LayerNorm(weights, f"{name}.output.LayerNorm", epsilon)

    def __call__(self, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
        x = self.attention_norm(x + self.attention(x, mask))
        return self.output_norm(x + self.narrow(gelu(self.widen(x))))


def mean_pool(hidden: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """One unit vector for each sentence."""
    total = (hidden * mask[:, :, None].astype(hidden.dtype)).sum(axis=1)
    unit: np.ndarray = total / np.linalg.norm(total, axis=-1, keepdims=True)
    return unit


class SentenceEncoder:
    def __init__(self, config: Mapping[str, Any], weights: Weights) -> None:
        heads, epsilon = config["num_attention_heads"], config["layer_norm_eps"]
        self.words = weights["embeddings.word_embeddings.weight"]
        self.positions = weights["embeddings.position_embeddings.weight"]
        self.segments = weights["embeddings.token_type_embeddings.weight"]
        self.norm = LayerNorm(weights, "embeddings.LayerNorm", epsilon)
        self.layers = [
            EncoderLayer(weights, f"encoder.layer.{index}", heads, epsilon)
            for index in range(config["num_hidden_layers"])
        ]

    def forward(self, tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Both are sentences by tokens. `mask` is 1 for a token and 0 for padding."""
        x = self.norm(self.words[tokens] + self.segments[0] + self.positions[: tokens.shape[1]])
        for layer in self.layers:
            x = layer(x, mask)
        return mean_pool(x, mask)
