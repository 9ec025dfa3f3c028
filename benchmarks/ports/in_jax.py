"""The JAX ports: one jitted function each, with weights on the device and state donated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.models import programs
from benchmarks.models.jax_networks import IN_JAX, Weights, dense, normalise
from benchmarks.ports.layouts import node_table
from benchmarks.runners import Backend, Call

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
# Each result is waited for, so handing the work to another thread would only add to a call.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def arrays(model: Any, path: tuple[str, ...] = ()) -> Weights:
    """A model's arrays, by their dotted names."""
    if isinstance(model, np.ndarray):
        return {".".join(path): model}
    items = enumerate(model) if isinstance(model, list) else getattr(model, "__dict__", {}).items()
    return {name: it for key, item in items for name, it in arrays(item, (*path, str(key))).items()}


def stateless(forward: Callable[[Any, Any], Any], weights: Any) -> Call:
    compiled, weights = jax.jit(forward), jax.device_put(weights)
    return lambda x: compiled(weights, x).block_until_ready()


def stateful(step: Callable[[Any, Any, Any], Any], weights: Any, state: Any) -> Call:
    compiled = jax.jit(step, donate_argnums=1)
    weights, state = jax.device_put(weights), jax.tree.map(jnp.array, state)

    def forward(x):
        nonlocal state
        state, result = compiled(weights, state, x)
        return result.block_until_ready()

    return forward


def decoder(model: programs.Decoder) -> Call:
    """Shapes must be fixed, so attention covers the whole cache and masks what is unfilled."""
    heads, context, size = model.blocks[0].keys.shape

    def step(weights, state, token):
        position, caches = state
        x, updated = weights["words"][token] + weights["places"][position], []
        for number, (keys, values) in enumerate(caches):
            at = f"blocks.{number}."
            parts = dense(weights, at + "project", normalise(weights, at + "before_attention", x))
            query, key, value = parts.reshape(3, heads, size)
            keys, values = keys.at[:, position].set(key), values.at[:, position].set(value)
            updated.append((keys, values))
            scores = jnp.einsum("hts,hs->ht", keys, query) * size**-0.5
            attention = jax.nn.softmax(scores, where=jnp.arange(context) <= position)
            x += dense(weights, at + "merge", jnp.einsum("ht,hts->hs", attention, values).ravel())
            wide = dense(weights, at + "widen", normalise(weights, at + "before_mixing", x))
            x += dense(weights, at + "narrow", jax.nn.gelu(wide))
        scores = dense(weights, "scores", normalise(weights, "normalise", x))
        return ((position + 1) % context, updated), scores

    caches = [(block.keys, block.values) for block in model.blocks]
    return stateful(step, arrays(model), (np.int64(model.position), caches))


def kalman(model: programs.Tracker) -> Call:
    motion, sensor = model.motion, model.sensor

    def step(_, state, reading):
        mean, covariance = motion @ state[0], motion @ state[1] @ motion.T + model.motion_noise
        cross = sensor @ covariance
        gain = jnp.linalg.solve(cross @ sensor.T + model.sensor_noise, cross).T
        mean += gain @ (reading - sensor @ mean)
        covariance -= gain @ cross
        return (mean, (covariance + covariance.T) / 2), sensor @ mean

    return stateful(step, None, (model.mean, model.covariance))


def viterbi(model: programs.Viterbi) -> Call:
    def forward(moves, evidence):
        def advance(best, seen):
            routes = best[:, None] + moves
            return routes.max(axis=0) + seen, routes.argmax(axis=0)

        best, origins = jax.lax.scan(advance, evidence[0], evidence[1:])
        last = best.argmax()
        first, rest = jax.lax.scan(lambda at, origin: (origin[at], at), last, origins, reverse=True)
        return jnp.append(first, rest)

    return stateless(forward, model.moves)


def filters(model: programs.Cascade) -> Call:
    def advance(memory, x):
        updated = []
        for notch, (near, far) in zip(model.filters, memory, strict=True):
            b0, b1, b2, a1, a2 = notch.coefficients
            y = b0 * x + near
            updated.append((b1 * x + far - a1 * y, b2 * x - a2 * y))
            x = y
        return jnp.array(updated), x

    memory = np.array([notch.memory for notch in model.filters])
    return stateful(lambda _, state, samples: jax.lax.scan(advance, state, samples), None, memory)


def stencil(model: programs.Diffusion) -> Call:
    def sweep(_, grid):
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        return grid + jnp.pad(model.rate * (around - 4 * grid[1:-1, 1:-1]), 1)

    return stateless(lambda _, start: jax.lax.fori_loop(0, model.steps, sweep, start), None)


def centres(model: programs.NearestCentre) -> Call:
    def forward(centres, points):
        return ((centres**2).sum(axis=1) / 2 - points @ centres.T).argmin(axis=1)

    return stateless(forward, model.centres)


def forest(model: programs.Forest) -> Call:
    def forward(table, rows):
        roots, left, feature, split, value = table
        nodes = jnp.broadcast_to(roots, (len(rows), len(roots)))
        for _ in range(max(tree.depth for tree in model.trees)):
            seen = jnp.take_along_axis(rows, feature[nodes], axis=1, mode="promise_in_bounds")
            nodes = left[nodes] + (seen > split[nodes])
        return value[nodes].mean(axis=1)

    return stateless(forward, node_table(model))


def call(model: programs.Average) -> Call:
    def step(_, level, sample):
        level += model.rate * (sample - level)
        return level, level

    return stateful(step, None, np.float64(model.level))


PORTS = {
    it.__name__: it for it in (decoder, kalman, viterbi, filters, stencil, centres, forest, call)
}


def port(name: str, model: Any, example: Any) -> Call:
    return stateless(IN_JAX[name], arrays(model)) if name in IN_JAX else PORTS[name](model)


JAX = Backend(port, jax.device_put)
