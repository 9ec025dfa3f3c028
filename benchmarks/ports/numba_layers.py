"""Layers in float32 as Numba loops, each on one row. Those with no result work in place."""

from __future__ import annotations

import math
from functools import partial

import numba
import numpy as np
from numpy import float32

jit = partial(numba.njit, fastmath=True, error_model="numpy")
ZERO, ONE, TWO = float32(0), float32(1), float32(2)
LOG_2, LOG2_E = float32(math.log(2)), float32(1 / math.log(2))
C2, C3, C4, C5, C6 = (float32(1 / math.factorial(n)) for n in range(2, 7))
GELU_1, GELU_3 = (float32(2 * math.sqrt(2 / math.pi) * it) for it in (1, 0.044715))


@jit(forceinline=True)
def exp(x):
    """Numba's own calls the C library, which keeps a loop from being vectorised."""
    x = min(max(x, float32(-80)), float32(80))
    power = np.floor(x * LOG2_E + float32(0.5))
    r = x - power * LOG_2
    series = ONE + r * (ONE + r * (C2 + r * (C3 + r * (C4 + r * (C5 + r * C6)))))
    return series * np.int32((np.int32(power) + 127) << 23).view(float32)


@jit(forceinline=True)
def logistic(x):
    return ONE / (ONE + exp(-x))


@jit(forceinline=True)
def tanh(x):
    return TWO * logistic(TWO * x) - ONE


@jit
def gelu(row):
    for i in range(len(row)):
        x = row[i]
        row[i] = x * logistic(x * (GELU_1 + GELU_3 * x * x))


@jit(forceinline=True)
def ordered(bits):
    """Between a float's bits and an integer that sorts as the float does, in either direction."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@jit
def softmax(row, scale):
    top = np.int32(-(2**31))  # LLVM vectorises a maximum of integers, but not Numba's of floats
    for i in range(len(row)):
        top = max(top, ordered(float32(row[i]).view(np.int32)))
    peak, total = np.int32(ordered(top)).view(float32), ZERO
    for i in range(len(row)):
        row[i] = exp((row[i] - peak) * scale)
        total += row[i]
    for i in range(len(row)):
        row[i] /= total


@jit
def normalise(row, scale, shift, out):
    total, squares, size = ZERO, ZERO, float32(len(row))
    for i in range(len(row)):
        total += row[i]
    mean = total / size
    for i in range(len(row)):
        squares += (row[i] - mean) * (row[i] - mean)
    factor = ONE / np.sqrt(squares / size + float32(1e-5))
    for i in range(len(row)):
        out[i] = (row[i] - mean) * factor * scale[i] + shift[i]


@jit
def add_product(x, matrix, out):
    """`out += x @ matrix[:len(x)]`, four rows at a time to save loads and stores of `out`."""
    whole = len(x) // 4 * 4
    for i in range(0, whole, 4):
        a, b, c, d = x[i], x[i + 1], x[i + 2], x[i + 3]
        p, q, r, s = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for j in range(len(out)):
            out[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]
    for i in range(whole, len(x)):
        for j in range(len(out)):
            out[j] += x[i] * matrix[i, j]


@jit
def dense(x, weight, bias):
    out = bias.copy()
    add_product(x, weight, out)
    return out


@jit
def add(addend, out):
    for i in range(len(out)):
        out[i] += addend[i]
