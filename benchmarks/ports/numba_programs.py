"""The models with loops and branches in Numba. State is in arrays, which each call is given."""

from __future__ import annotations

from functools import partial

import numba
import numpy as np

from benchmarks.models import programs
from benchmarks.ports.layouts import node_table
from benchmarks.ports.numba_layers import jit
from benchmarks.runners import Call

BLOCK = 128


def kalman(model: programs.Tracker) -> Call:
    """At these sizes, loops with constant bounds beat calls to BLAS and LAPACK."""
    m, n = model.sensor.shape

    @jit(forceinline=True)
    def dot(a, b):
        total = 0.0
        for k in range(n):
            total += a[k] * b[k]
        return total

    @jit
    def forward(motion, sensor, motion_noise, sensor_noise, mean, covariance, work, reading):
        moved, cross, gain, system, guess = work[0], work[1], work[2], work[3], work[4, 0]
        for i in range(n):
            guess[i] = dot(motion[i], mean)
            for j in range(n):
                moved[i, j] = dot(motion[i], covariance[j])  # symmetric, so a row is a column
        for i in range(n):
            mean[i] = guess[i]
            for j in range(n):
                covariance[i, j] = dot(moved[i], motion[j]) + motion_noise[i, j]
        for i in range(m):
            for j in range(n):
                cross[i, j] = gain[i, j] = dot(sensor[i], covariance[j])
            for j in range(m):
                system[i, j] = dot(cross[i], sensor[j]) + sensor_noise[i, j]
        for k in range(m):  # Gauss-Jordan; a positive definite system needs no pivoting
            for i in range(m):
                if i != k:
                    factor = system[i, k] / system[k, k]
                    for j in range(m):
                        system[i, j] -= factor * system[k, j]
                    for j in range(n):
                        gain[i, j] -= factor * gain[k, j]
        for k in range(m):
            surprise = reading[k] - dot(sensor[k], guess)
            for i in range(n):
                share = gain[k, i] / system[k, k]
                mean[i] += share * surprise
                for j in range(n):
                    covariance[i, j] -= share * cross[k, j]
        for i in range(n):
            for j in range(i):
                covariance[i, j] = covariance[j, i] = (covariance[i, j] + covariance[j, i]) / 2
        position = np.empty(m)
        for i in range(m):
            position[i] = dot(sensor[i], mean)
        return position

    constants = model.motion, model.sensor, model.motion_noise, model.sensor_noise
    return partial(forward, *constants, model.mean, model.covariance, np.empty((5, n, n)))


def viterbi(model: programs.Viterbi) -> Call:
    """The inner loop is over destinations, so that it becomes vector compares and selects."""

    @numba.njit
    def forward(moves, evidence):
        length, states = evidence.shape
        origins, path = np.zeros((length, states), np.int64), np.empty(length, np.int64)
        best, ahead = evidence[0].copy(), np.empty(states)
        for step in range(1, length):
            origin = origins[step]
            ahead[:] = -np.inf
            for i in range(states):
                so_far, onward = best[i], moves[i]
                for j in range(states):
                    route, rival, source = so_far + onward[j], ahead[j], origin[j]
                    # As a select, this would become a masked store, which some CPUs do slowly.
                    origin[j] = max(source, i * (route > rival))
                    ahead[j] = max(rival, route)
            for j in range(states):
                best[j] = ahead[j] + evidence[step, j]
        state = 0
        for j in range(states):
            if best[j] > best[state]:
                state = j
        for step in range(length - 1, -1, -1):
            path[step] = state
            state = origins[step, state]
        return path

    return partial(forward, model.moves)


def filters(model: programs.Cascade) -> Call:
    """Each sample goes through all filters in turn, so that their recurrences overlap."""
    count = len(model.filters)

    @jit
    def forward(coefficients, memory, samples):
        out, state = np.empty_like(samples), memory.copy()  # nothing aliases a copy
        for i in range(len(samples)):
            x = samples[i]
            for k in range(count):
                b0, b1, b2, a1, a2 = coefficients[k]
                y = b0 * x + state[2 * k]
                state[2 * k] = b1 * x + state[2 * k + 1] - a1 * y
                state[2 * k + 1] = b2 * x - a2 * y
                x = y
            out[i] = x
        for k in range(2 * count):
            memory[k] = state[k]
        return out

    coefficients = tuple(notch.coefficients for notch in model.filters)
    return partial(forward, coefficients, np.ravel([notch.memory for notch in model.filters]))


def stencil(model: programs.Diffusion) -> Call:
    """Two grids take turns."""

    @jit(parallel=True)
    def sweep(rate, grid, out):
        for y in numba.prange(len(grid) - 2):
            above, row, below, target = grid[y], grid[y + 1], grid[y + 2], out[y + 1]
            for x in range(len(row) - 2):
                around = above[x + 1] + below[x + 1] + row[x] + row[x + 2]
                target[x + 1] = row[x + 1] + rate * (around - 4 * row[x + 1])

    def forward(start):
        grid, spare = start.copy(), start.copy()
        for _ in range(model.steps):
            sweep(model.rate, grid, spare)
            grid, spare = spare, grid
        return grid

    return forward


def centres(model: programs.NearestCentre) -> Call:
    """Points are transposed a block at a time, so that each vector lane has its own point."""
    size = model.centres.shape[1]

    @jit
    def label(centres, points, labels):
        block = np.zeros((size, BLOCK), np.float32)
        least, nearest = np.full(BLOCK, np.float32(1e38)), np.zeros(BLOCK, np.int32)
        for i in range(len(points)):
            for k in range(size):
                block[k, i] = points[i, k]
        for number in range(len(centres)):
            for i in range(BLOCK):
                distance = np.float32(0)
                for k in range(size):
                    gap = block[k, i] - centres[number, k]
                    distance += gap * gap
                nearest[i] = max(nearest[i], np.int32(number if distance < least[i] else 0))
                least[i] = min(least[i], distance)
        for i in range(len(points)):
            labels[i] = nearest[i]

    @jit(parallel=True)
    def forward(centres, points):
        labels = np.empty(len(points), np.int64)
        for block in numba.prange((len(points) + BLOCK - 1) // BLOCK):
            start = block * BLOCK
            label(centres, points[start : start + BLOCK], labels[start : start + BLOCK])
        return labels

    return partial(forward, model.centres)


def forest(model: programs.Forest) -> Call:
    """All rows go down a tree level by level, with no branches, so that their loads overlap."""

    @numba.njit
    def forward(depth, roots, left, feature, split, value, rows):
        totals, nodes = np.zeros(len(rows)), np.empty(len(rows), np.uint32)
        for root in roots:
            nodes[:] = root
            for _ in range(depth):
                for i in range(len(rows)):
                    node = nodes[i]
                    nodes[i] = left[node] + (rows[i, feature[node]] > split[node])
            for i in range(len(rows)):
                totals[i] += value[nodes[i]]
        for i in range(len(rows)):
            totals[i] /= len(roots)
        return totals

    return partial(forward, max(tree.depth for tree in model.trees), *node_table(model))


def call(model: programs.Average) -> Call:
    rate = model.rate

    @numba.njit
    def forward(level, sample):
        level[0] += rate * (sample - level[0])
        return level[0]

    return partial(forward, np.array([model.level]))


PORTS = {it.__name__: it for it in (kalman, viterbi, filters, stencil, centres, forest, call)}
