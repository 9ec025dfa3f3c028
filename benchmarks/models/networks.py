"""Five small networks in plain NumPy. `NETWORKS[name](rng)` gives a model and its arguments.

Weights are marked as `Parameter`s, so that they have gradients. NumPy is slower on such a subclass:
time eager code on `plain(model)`.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from recursive import Parameter


def noise(rng: Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def weights(rng: Generator, fan_in: int, *shape: int) -> np.ndarray:
    return Parameter(noise(rng, *shape) / math.sqrt(fan_in))


def offsets(rng: Generator, size: int, around: float = 0.0) -> np.ndarray:
    return Parameter(around + noise(rng, size) / 10)


def logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def gelu(x: np.ndarray) -> np.ndarray:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)
    return 0.5 * x * (1 + np.tanh(inner))


def softmax(scores: np.ndarray) -> np.ndarray:
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class Dense:
    def __init__(self, rng: Generator, inputs: int, outputs: int) -> None:
        self.weight = weights(rng, inputs, inputs, outputs)
        self.bias = offsets(rng, outputs)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x @ self.weight + self.bias


class Normalise:
    def __init__(self, rng: Generator, width: int) -> None:
        self.scale, self.shift = offsets(rng, width, around=1.0), offsets(rng, width)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        deviation = x - x.mean(axis=-1, keepdims=True)
        spread = np.sqrt((deviation**2).mean(axis=-1, keepdims=True) + 1e-5)
        return deviation / spread * self.scale + self.shift


class Perceptron:
    def __init__(self, rng: Generator, inputs: int, width: int, outputs: int) -> None:
        self.hidden = [Dense(rng, inputs, width), Dense(rng, width, width)]
        self.output = Dense(rng, width, outputs)

    def forward(self, x: np.ndarray) -> np.ndarray:
        for layer in self.hidden:
            x = np.tanh(layer(x))
        return self.output(x)


class Lstm:
    def __init__(self, rng: Generator, inputs: int, width: int) -> None:
        self.width = width
        self.drive = Dense(rng, inputs, 4 * width)
        self.feedback = weights(rng, width, width, 4 * width)

    def forward(self, sequence: np.ndarray) -> np.ndarray:
        length, batch, inputs = sequence.shape
        n = self.width
        drives = self.drive(sequence.reshape(-1, inputs)).reshape(length, batch, 4 * n)
        hidden = np.zeros((batch, n), sequence.dtype)
        cell = np.zeros((batch, n), sequence.dtype)
        history = []
        for drive in drives:
            z = drive + hidden @ self.feedback
            admit, keep = logistic(z[:, :n]), logistic(z[:, n : 2 * n])
            cell = keep * cell + admit * np.tanh(z[:, 2 * n : 3 * n])
            hidden = logistic(z[:, 3 * n :]) * np.tanh(cell)
            history.append(hidden)
        return np.stack(history)


class EncoderBlock:
    def __init__(self, rng: Generator, width: int, heads: int) -> None:
        self.heads = heads
        self.before_attention, self.before_mixing = Normalise(rng, width), Normalise(rng, width)
        self.project, self.merge = Dense(rng, width, 3 * width), Dense(rng, width, width)
        self.widen, self.narrow = Dense(rng, width, 4 * width), Dense(rng, 4 * width, width)

    def attend(self, x: np.ndarray) -> np.ndarray:
        batch, length, width = x.shape
        size = width // self.heads
        parts = self.project(x).reshape(batch, length, 3, self.heads, size)
        query, key, value = parts.transpose(2, 0, 3, 1, 4)
        context = softmax(query @ key.swapaxes(-1, -2) / math.sqrt(size)) @ value
        return self.merge(context.transpose(0, 2, 1, 3).reshape(batch, length, width))

    def forward(self, x: np.ndarray) -> np.ndarray:
        x = x + self.attend(self.before_attention(x))
        return x + self.narrow(gelu(self.widen(self.before_mixing(x))))


class Stage:
    """A 3 x 3 convolution, a rectifier and 2 x 2 max pooling."""

    def __init__(self, rng: Generator, inputs: int, outputs: int) -> None:
        self.filters = weights(rng, 9 * inputs, outputs, inputs, 3, 3)
        self.bias = offsets(rng, outputs)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        framed = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
        patches = sliding_window_view(framed, (3, 3), axis=(2, 3))
        maps = np.einsum("bcyxuv,fcuv->bfyx", patches, self.filters, optimize=True)
        maps = np.maximum(maps + self.bias[:, None, None], 0)
        maps = np.maximum(maps[:, :, 0::2], maps[:, :, 1::2])
        return np.maximum(maps[:, :, :, 0::2], maps[:, :, :, 1::2])


class Classifier:
    def __init__(self, rng: Generator) -> None:
        self.stages = [Stage(rng, 3, 16), Stage(rng, 16, 32)]
        self.scores = Dense(rng, 32 * 8 * 8, 10)

    def forward(self, images: np.ndarray) -> np.ndarray:
        for stage in self.stages:
            images = stage(images)
        return self.scores(images.reshape(len(images), -1))


class Activations:
    """No matrix product: only what fusion can speed up."""

    def __init__(self, rng: Generator, width: int) -> None:
        self.normalise = Normalise(rng, width)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return softmax(gelu(self.normalise(x)))


def plain(model: Any, convert: Callable[[np.ndarray], Any] = np.asarray) -> Any:
    """A copy of a model, with `convert(weight)` in place of each `Parameter`."""
    if isinstance(model, Parameter):
        return convert(model)
    if isinstance(model, list):
        return [plain(item, convert) for item in model]
    if hasattr(model, "__dict__"):
        model = copy.copy(model)
        vars(model).update({name: plain(it, convert) for name, it in vars(model).items()})
    return model


NETWORKS: dict[str, Callable[[Generator], tuple[Any, tuple[np.ndarray, ...]]]] = {
    "mlp": lambda rng: (Perceptron(rng, 64, 256, 8), (noise(rng, 1, 64),)),
    "lstm": lambda rng: (Lstm(rng, 32, 64), (noise(rng, 100, 1, 32),)),
    "encoder": lambda rng: (EncoderBlock(rng, 256, heads=4), (noise(rng, 8, 128, 256),)),
    "cnn": lambda rng: (Classifier(rng), (noise(rng, 8, 3, 32, 32),)),
    "pointwise": lambda rng: (Activations(rng, 1024), (noise(rng, 512, 1024),)),
}
