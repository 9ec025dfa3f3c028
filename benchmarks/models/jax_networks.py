"""The five networks in JAX. Each takes its weights by their dotted names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Array = Any
Weights = dict[str, Array]
HEADS = 4


def dense(weights: Weights, name: str, x: Array) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def normalise(weights: Weights, name: str, x: Array) -> Array:
    deviation = x - x.mean(-1, keepdims=True)
    standard = deviation * jax.lax.rsqrt((deviation**2).mean(-1, keepdims=True) + 1e-5)
    return standard * weights[f"{name}.scale"] + weights[f"{name}.shift"]


def mlp(weights: Weights, x: Array) -> Array:
    for name in ("hidden.0", "hidden.1"):
        x = jnp.tanh(dense(weights, name, x))
    return dense(weights, "output", x)


def lstm(weights: Weights, sequence: Array) -> Array:
    def step(state: tuple[Array, Array], drive: Array) -> tuple[Any, Array]:
        hidden, cell = state
        admit, keep, news, show = jnp.split(drive + hidden @ weights["feedback"], 4, axis=1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(news)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return (hidden, cell), hidden

    start = jnp.zeros((sequence.shape[1], len(weights["feedback"])), sequence.dtype)
    return jax.lax.scan(step, (start, start), dense(weights, "drive", sequence))[1]


def encoder(weights: Weights, x: Array) -> Array:
    parts = dense(weights, "project", normalise(weights, "before_attention", x))
    query, key, value = parts.reshape(*x.shape[:2], 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    context = jax.nn.softmax(query @ key.mT / query.shape[-1] ** 0.5) @ value
    x = x + dense(weights, "merge", context.transpose(0, 2, 1, 3).reshape(x.shape))
    wide = dense(weights, "widen", normalise(weights, "before_mixing", x))
    return x + dense(weights, "narrow", jax.nn.gelu(wide))


def cnn(weights: Weights, maps: Array) -> Array:
    for name in ("stages.0", "stages.1"):
        maps = jax.lax.conv(maps, weights[f"{name}.filters"], (1, 1), "SAME")
        maps = jnp.maximum(maps + weights[f"{name}.bias"][:, None, None], 0)
        maps = jnp.maximum(maps[:, :, 0::2], maps[:, :, 1::2])
        maps = jnp.maximum(maps[..., 0::2], maps[..., 1::2])
    return dense(weights, "scores", maps.reshape(len(maps), -1))


def pointwise(weights: Weights, x: Array) -> Array:
    return jax.nn.softmax(jax.nn.gelu(normalise(weights, "normalise", x)))


IN_JAX: dict[str, Callable[[Weights, Array], Array]] = {
    network.__name__: network for network in (mlp, lstm, encoder, cnn, pointwise)
}
