"""Models with state, loops and branches, in plain NumPy and written with no compiler in mind."""

from __future__ import annotations

import math

import numpy as np
from numpy.random import Generator

from benchmarks.models.networks import Dense, Normalise, gelu, noise, softmax


class Tracker:
    """A Kalman filter for a position and a velocity in three dimensions."""

    def __init__(self, interval: float) -> None:
        self.motion = np.eye(6) + interval * np.eye(6, k=3)
        self.sensor = np.eye(3, 6)
        push = np.vstack([interval**2 / 2 * np.eye(3), interval * np.eye(3)])
        self.motion_noise, self.sensor_noise = push @ push.T, 0.2 * np.eye(3) + 0.05
        self.mean, self.covariance = np.zeros(6), np.eye(6)

    def forward(self, reading: np.ndarray) -> np.ndarray:
        mean = self.motion @ self.mean
        covariance = self.motion @ self.covariance @ self.motion.T + self.motion_noise
        cross = self.sensor @ covariance
        gain = np.linalg.solve(cross @ self.sensor.T + self.sensor_noise, cross).T
        self.mean = mean + gain @ (reading - self.sensor @ mean)
        covariance -= gain @ cross
        self.covariance = (covariance + covariance.T) / 2
        return self.sensor @ self.mean


class DecoderBlock:
    def __init__(self, rng: Generator, width: int, heads: int, context: int) -> None:
        self.before_attention, self.before_mixing = Normalise(rng, width), Normalise(rng, width)
        self.project, self.merge = Dense(rng, width, 3 * width), Dense(rng, width, width)
        self.widen, self.narrow = Dense(rng, width, 4 * width), Dense(rng, 4 * width, width)
        self.keys = np.zeros((heads, context, width // heads), np.float32)
        self.values = np.zeros_like(self.keys)

    def attend(self, x: np.ndarray, position: int) -> np.ndarray:
        heads, _, size = self.keys.shape
        query, key, value = self.project(x).reshape(3, heads, size)
        self.keys[:, position] = key
        self.values[:, position] = value
        scores = np.einsum("hts,hs->ht", self.keys[:, : position + 1], query)
        attention = softmax(scores / math.sqrt(size))
        return self.merge((attention[:, None] @ self.values[:, : position + 1]).ravel())

    def __call__(self, x: np.ndarray, position: int) -> np.ndarray:
        x = x + self.attend(self.before_attention(x), position)
        return x + self.narrow(gelu(self.widen(self.before_mixing(x))))


class Decoder:
    """Takes one token and scores the next. Starts again when its caches are full."""

    def __init__(self, rng: Generator, words: int, width: int, context: int) -> None:
        self.words, self.places = noise(rng, words, width), noise(rng, context, width)
        self.blocks = [DecoderBlock(rng, width, 4, context) for _ in range(4)]
        self.normalise, self.scores = Normalise(rng, width), Dense(rng, width, words)
        self.position = 0

    def forward(self, token: int) -> np.ndarray:
        x = self.words[token] + self.places[self.position]
        for block in self.blocks:
            x = block(x, self.position)
        self.position = (self.position + 1) % len(self.places)
        return self.scores(self.normalise(x))


class Viterbi:
    """The likeliest path of a hidden Markov model. All chances are logarithms."""

    def __init__(self, rng: Generator, states: int) -> None:
        odds = rng.exponential(size=(states, states))
        self.moves = np.log(odds / odds.sum(axis=1, keepdims=True))

    def forward(self, evidence: np.ndarray) -> np.ndarray:
        origins = np.zeros(evidence.shape, np.int64)
        best = evidence[0]
        for step in range(1, len(evidence)):
            routes = best[:, None] + self.moves
            origins[step] = routes.argmax(axis=0)
            best = routes.max(axis=0) + evidence[step]
        path = np.empty(len(evidence), np.int64)
        state = best.argmax()
        for step in reversed(range(len(evidence))):
            path[step] = state
            state = origins[step, state]
        return path


class Notch:
    """A second-order IIR filter that removes one frequency, given in cycles per sample."""

    def __init__(self, frequency: float, radius: float = 0.95) -> None:
        turn = -2 * math.cos(2 * math.pi * frequency)
        self.coefficients = (radius, radius * turn, radius, radius * turn, radius**2)
        self.memory = (0.0, 0.0)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        b0, b1, b2, a1, a2 = self.coefficients
        near, far = self.memory
        filtered = np.empty_like(samples)
        for i, x in enumerate(samples):
            y = b0 * x + near
            near = b1 * x + far - a1 * y
            far = b2 * x - a2 * y
            filtered[i] = y
        self.memory = (float(near), float(far))
        return filtered


class Cascade:
    def __init__(self, frequencies: list[float]) -> None:
        self.filters = [Notch(frequency) for frequency in frequencies]

    def forward(self, samples: np.ndarray) -> np.ndarray:
        for notch in self.filters:
            samples = notch(samples)
        return samples


class Diffusion:
    """A five-point stencil, applied in place. The edges keep their values."""

    def __init__(self, rate: float, steps: int) -> None:
        self.rate, self.steps = rate, steps

    def forward(self, start: np.ndarray) -> np.ndarray:
        grid = start.copy()
        for _ in range(self.steps):
            around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
            grid[1:-1, 1:-1] += self.rate * (around - 4 * grid[1:-1, 1:-1])
        return grid


class NearestCentre:
    def __init__(self, centres: np.ndarray) -> None:
        self.centres = centres

    def forward(self, points: np.ndarray) -> np.ndarray:
        return ((points[:, None] - self.centres) ** 2).sum(axis=2).argmin(axis=1)


class Tree:
    """A random regression tree, as a table of nodes. A leaf's children are -1."""

    def __init__(self, rng: Generator, features: int, depth: int) -> None:
        depths, children = [0], []
        for level in depths:  # grows as nodes split
            if level < depth and (level < 2 or rng.random() < 0.9):
                children.append((len(depths), len(depths) + 1))
                depths += [level + 1] * 2
            else:
                children.append((-1, -1))
        self.depth = max(depths)
        self.left, self.right = np.array(children).T.copy()
        self.feature = rng.integers(features, size=len(depths))
        self.split, self.value = rng.uniform(-1, 1, (2, len(depths)))

    def predict(self, row: np.ndarray) -> float:
        node = 0
        while self.left[node] != -1:
            goes_left = row[self.feature[node]] <= self.split[node]
            node = self.left[node] if goes_left else self.right[node]
        return self.value[node]


class Forest:
    def __init__(self, rng: Generator, trees: int, features: int, depth: int) -> None:
        self.trees = [Tree(rng, features, depth) for _ in range(trees)]

    def forward(self, rows: np.ndarray) -> np.ndarray:
        totals = np.zeros(len(rows))
        for tree in self.trees:
            for i, row in enumerate(rows):
                totals[i] += tree.predict(row)
        return totals / len(self.trees)


class Average:
    """So little work that its time is the cost of a call."""

    def __init__(self, rate: float) -> None:
        self.rate, self.level = rate, 0.0

    def forward(self, sample: float) -> float:
        self.level += self.rate * (sample - self.level)
        return self.level
