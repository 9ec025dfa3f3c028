"""The networks and the decoder in Numba.

Small ones are one compiled call. Large matrix products stay with NumPy's BLAS, with compiled loops
between them. Loops take the place of array expressions, which allocate and are slow to compile.
"""

from __future__ import annotations

from functools import partial

import numba
import numpy as np
from numpy import float32

from benchmarks.models import networks, programs
from benchmarks.ports.numba_layers import (
    ONE,
    ZERO,
    add,
    add_product,
    dense,
    gelu,
    jit,
    logistic,
    normalise,
    softmax,
    tanh,
)
from benchmarks.runners import Call


def weights(*layers: networks.Dense | networks.Normalise) -> tuple[np.ndarray, ...]:
    return tuple(array for layer in layers for array in vars(layer).values())


def mlp(model: networks.Perceptron) -> Call:
    @jit
    def forward(w1, b1, w2, b2, w3, b3, batch):
        out = np.zeros((len(batch), len(b3)), float32)
        for n in range(len(batch)):
            x = batch[n]
            for weight, bias in ((w1, b1), (w2, b2)):
                x = dense(x, weight, bias)
                for i in range(len(x)):
                    x[i] = tanh(x[i])
            add(dense(x, w3, b3), out[n])
        return out

    return partial(forward, *weights(*model.hidden, model.output))


def lstm(model: networks.Lstm) -> Call:
    n = model.width

    @jit
    def recur(drives, bias, feedback):
        length, batch, _ = drives.shape
        history, cells = np.zeros((length + 1, batch, n), float32), np.zeros((batch, n), float32)
        for step in range(length):
            for row in range(batch):
                z, cell, hidden = drives[step, row], cells[row], history[step + 1, row]
                add(bias, z)
                add_product(history[step, row], feedback, z)
                for i in range(n):
                    cell[i] = logistic(z[n + i]) * cell[i] + logistic(z[i]) * tanh(z[2 * n + i])
                for i in range(n):
                    hidden[i] = logistic(z[3 * n + i]) * tanh(cell[i])
        return history[1:]

    def forward(sequence):
        drives = sequence.reshape(-1, sequence.shape[2]) @ model.drive.weight
        return recur(drives.reshape(*sequence.shape[:2], -1), model.drive.bias, model.feedback)

    return forward


def encoder(model: networks.EncoderBlock) -> Call:
    @jit
    def normalised(rows, scale, shift):
        out = np.empty_like(rows)
        for i in range(len(rows)):
            normalise(rows[i], scale, shift, out[i])
        return out

    @jit
    def finish(rows, bias, residue, is_activated):
        for i in range(len(rows)):
            add(bias, rows[i])
            if len(residue):
                add(residue[i], rows[i])
            if is_activated:
                gelu(rows[i])
        return rows

    @jit
    def softmax_rows(rows, scale):
        for i in range(len(rows)):
            softmax(rows[i], scale)

    nothing = np.empty((0, 0), float32)

    def apply(layer, rows, residue=nothing, is_activated=False):
        return finish(rows @ layer.weight, layer.bias, residue, is_activated)

    def forward(sequences):
        batch, length, width = sequences.shape
        x = sequences.reshape(-1, width)
        parts = apply(model.project, normalised(x, *weights(model.before_attention)))
        parts = parts.reshape(batch, length, 3, model.heads, -1)
        query, key, value = parts.transpose(2, 0, 3, 1, 4)
        scores, context = query @ key.mT, np.empty_like(x)
        softmax_rows(scores.reshape(-1, length), float32(query.shape[-1] ** -0.5))
        np.matmul(scores, value, out=context.reshape(batch, length, model.heads, -1).swapaxes(1, 2))
        x = apply(model.merge, context, residue=x)
        wide = apply(model.widen, normalised(x, *weights(model.before_mixing)), is_activated=True)
        return apply(model.narrow, wide, residue=x).reshape(sequences.shape)

    return forward


def cnn(model: networks.Classifier) -> Call:
    """Channels go last, so that a patch is three runs of memory and a convolution one product."""

    @jit
    def patches(framed, run):
        batch, height, line = framed.shape
        channels = run // 3
        out = np.empty((batch, height - 2, line // channels - 2, 3 * run), float32)
        for n in range(batch):
            for y in range(height - 2):
                for x in range(out.shape[2]):
                    for u in range(3):
                        source, target = framed[n, y + u, x * channels :], out[n, y, x, u * run :]
                        for i in range(run):
                            target[i] = source[i]
        return out

    @jit
    def pool(maps, bias):
        batch, height, width, channels = maps.shape
        out = np.empty((batch, height // 2, width // 2, channels), float32)
        for n in range(batch):
            for y in range(height // 2):
                upper, lower = maps[n, 2 * y], maps[n, 2 * y + 1]
                for x in range(width // 2):
                    a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
                    for i in range(channels):
                        out[n, y, x, i] = max(max(a[i], b[i], c[i], d[i]) + bias[i], ZERO)
        return out

    stages = [
        (it.filters.transpose(2, 3, 1, 0).reshape(-1, len(it.bias)).copy(), it.bias)
        for it in model.stages
    ]
    by_channel = model.scores.weight.reshape(len(stages[-1][1]), -1, len(model.scores.bias))
    scores = np.concatenate(by_channel.swapaxes(0, 1))

    def forward(images):
        maps = images.transpose(0, 2, 3, 1)
        for filters, bias in stages:
            batch, height, width, channels = maps.shape
            framed = np.zeros((batch, height + 2, width + 2, channels), float32)
            framed[:, 1:-1, 1:-1] = maps
            rows = patches(framed.reshape(batch, height + 2, -1), 3 * channels)
            products = rows.reshape(-1, len(filters)) @ filters
            maps = pool(products.reshape(batch, height, width, -1), bias)
        return maps.reshape(len(maps), -1) @ scores + model.scores.bias

    return forward


def pointwise(model: networks.Activations) -> Call:
    @jit(parallel=True)
    def forward(scale, shift, rows):
        out = np.empty_like(rows)
        for i in numba.prange(len(rows)):
            normalise(rows[i], scale, shift, out[i])
            gelu(out[i])
            softmax(out[i], ONE)
        return out

    return partial(forward, *weights(model.normalise))


def decoder(model: programs.Decoder) -> Call:
    @jit
    def attend(parts, keys, values, position):
        heads, _, size = keys.shape
        width = heads * size
        context, scores = np.zeros(width, float32), np.zeros(position + 1, float32)
        for head in range(heads):
            query = parts[head * size :]
            key, value = query[width:], query[2 * width :]
            for i in range(size):
                keys[head, position, i], values[head, position, i] = key[i], value[i]
            for step in range(position + 1):
                total = ZERO
                for i in range(size):
                    total += query[i] * keys[head, step, i]
                scores[step] = total
            softmax(scores, float32(size**-0.5))
            add_product(scores, values[head], context[head * size : (head + 1) * size])
        return context

    @jit
    def forward(words, places, blocks, keys, values, ending, counter, token):
        scale1, shift1, scale2, shift2, w1, b1, w2, b2, w3, b3, w4, b4 = blocks
        position = counter[0]
        x, normal = words[token].copy(), words[token].copy()
        add(places[position], x)
        for n in range(len(keys)):
            normalise(x, scale1[n], shift1[n], normal)
            context = attend(dense(normal, w1[n], b1[n]), keys[n], values[n], position)
            add(dense(context, w2[n], b2[n]), x)
            normalise(x, scale2[n], shift2[n], normal)
            wide = dense(normal, w3[n], b3[n])
            gelu(wide)
            add(dense(wide, w4[n], b4[n]), x)
        counter[0] = (position + 1) % len(places)
        normalise(x, ending[0], ending[1], normal)
        return dense(normal, ending[2], ending[3])

    def state(it: programs.DecoderBlock) -> tuple[np.ndarray, ...]:
        norms = weights(it.before_attention, it.before_mixing)
        return *norms, *weights(it.project, it.merge, it.widen, it.narrow), it.keys, it.values

    *blocks, keys, values = map(np.stack, zip(*map(state, model.blocks), strict=True))
    ending, counter = weights(model.normalise, model.scores), np.array([model.position])
    return partial(forward, model.words, model.places, tuple(blocks), keys, values, ending, counter)


PORTS = {port.__name__: port for port in (mlp, lstm, encoder, cnn, pointwise, decoder)}
