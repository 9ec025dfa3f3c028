"""Text generation: GPT-2, with a cache of the keys and values of the tokens so far."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from samples.hub.layers import LayerNorm, Linear, Weights, softmax


def gelu(x: np.ndarray) -> np.ndarray:
    y: np.ndarray = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return y


def linear(weights: Weights, name: str) -> Linear:
    return Linear(weights[f"{name}.weight"], weights[f"{name}.bias"])


class CausalAttention:
    def __init__(self, weights: Weights, name: str, heads: int, context: int) -> None:
        self.project = linear(weights, f"{name}.c_attn")
        self.output = linear(weights, f"{name}.c_proj")
        self.heads = heads
        shape = heads, context, len(self.output.bias) // heads
        self.keys = np.zeros(shape, np.float32)
        self.values = np.zeros(shape, np.float32)

    def __call__(self, x: np.ndarray, start: int) -> np.ndarray:
        length, width = x.shape
        stop = start + length
        projected = self.project(x).reshape(length, 3, self.heads, width // self.heads)
        q, k, v = projected.transpose(1, 2, 0, 3)
        self.keys[:, start:stop] = k
        self.values[:, start:stop] = v
        scores = q @ self.keys[:, :stop].swapaxes(1, 2) / math.sqrt(q.shape[-1])
        is_past = np.arange(stop) <= np.arange(start, stop)[:, None]
        attended = softmax(np.where(is_past, scores, -np.inf)) @ self.values[:, :stop]
        return self.output(attended.transpose(1, 0, 2).reshape(length, width))


class Block:
    def __init__(self, config: Mapping[str, Any], weights: Weights, name: str) -> None:
        heads, context = config["n_head"], config["n_positions"]
        self.attention_norm = LayerNorm(weights, f"{name}.ln_1", config["layer_norm_epsilon"])
        self.attention = CausalAttention(weights, f"{name}.attn", heads, context)
        self.mlp_norm = LayerNorm(weights, f"{name}.ln_2", config["layer_norm_epsilon"])
        self.widen = linear(weights, f"{name}.mlp.c_fc")
        self.narrow = linear(weights, f"{name}.mlp.c_proj")

    def __call__(self, x: np.ndarray, start: int) -> np.ndarray:
        x = x + self.attention(self.attention_norm(x), start)
        y: np.ndarray = x + self.narrow(gelu(self.widen(self.mlp_norm(x))))
        return y


class TextGenerator:
    def __init__(self, config: Mapping[str, Any], weights: Weights) -> None:
        self.words = weights["transformer.wte.weight"]
        self.positions = weights["transformer.wpe.weight"]
        self.blocks = [
            Block(config, weights, f"transformer.h.{index}") for index in range(config["n_layer"])
        ]
        self.norm = LayerNorm(weights, "transformer.ln_f", config["layer_norm_epsilon"])
        self.cached = 0

    def feed(self, tokens: np.ndarray) -> np.ndarray:
        """Add tokens to the text, and give the logits of the next one."""
        start, stop = self.cached, self.cached + len(tokens)
        if stop > len(self.positions):
            raise ValueError(f"the context holds only {len(self.positions)} tokens")
        x = self.words[tokens] + self.positions[start:stop]
        for block in self.blocks:
            x = block(x, start)
        self.cached = stop
        logits: np.ndarray = self.words @ self.norm(x[-1])
        return logits

    def forward(self, prompt: np.ndarray, count: int) -> np.ndarray:
        """The `count` tokens that follow, each the likeliest in its turn."""
        self.cached = 0
        tokens = np.empty(count, np.int64)
        pending = prompt
        for index in range(count):
            tokens[index] = self.feed(pending).argmax()
            pending = tokens[index : index + 1]
        return tokens
