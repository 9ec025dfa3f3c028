"""Functions of a 3 x 4 matrix and a vector of 4, each with a gradient for both."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

ROWS = np.array([2, 0, 2, 1])
OFFSETS = np.linspace(-1, 1, 4)


# Whole arrays


def broadcasting(a, v):
    return (np.tanh(a * v + v[:3, None]) / (2 + a.mean(0, keepdims=True) ** 2) + OFFSETS).sum()


def reductions(a, v):
    return a.max(1) @ a.prod(1) + a.min() * v.std() + np.linalg.norm(a) + a.var(0) @ v


def views(a, v):
    turned = a.T.reshape(2, 6)[::-1, 1::2]
    return (
        (turned**3).sum() + np.trace(a[:, 1:]) * v[-1] + (np.broadcast_to(v, (3, 4)) * a)[1].sum()
    )


def windows(a, v):
    patches = sliding_window_view(np.pad(a, 1), (2, 2))
    total = np.sin(np.einsum("yxij,ij->yx", patches, v.reshape(2, 2))).sum()
    return total + (sliding_window_view(v, 2)[1:] ** 2).sum()


def joins(a, v):
    both = np.concatenate([a, v[None], a[:1] * 2])
    left, right = np.split(np.stack([both[3], both[4] * v, v]), 2, axis=1)
    return (left * right**2).sum() + np.array([v[0] * v[1], a[0, 0]]) @ v[2:]


def contractions(a, v):
    stack = a[:, None] * np.outer(v, v)
    mixed = np.tensordot(stack @ a.T, a, ([2], [0]))
    return np.sin(mixed).sum() + np.einsum("ij,kj,j", a, a, v).sum() + v @ a.T @ a @ v


def gathers(a, v):
    picked = a[ROWS, np.argsort(v)] * v + a[ROWS][:, 1]
    return np.sin(picked).sum() + (a[a > 0] ** 2).sum() + np.sort(v) @ OFFSETS


def series(a, v):
    sums = np.cumsum(a, axis=1) * np.cumprod(v)
    return np.sin(sums).sum() + np.convolve(a[0], v) @ np.arange(7) + np.median(a) + np.diff(v)[1]


def choices(a, v):
    gated = np.where(a > 0, a * v, np.exp(a)) + np.clip(a, -0.5, v.max()) + np.maximum(a, v)
    return (gated * np.floor(3 * a)).sum() + abs(v).sum()


def factorisations(a, v):
    m = a.T @ a + np.eye(4)
    logs = np.linalg.slogdet(m)[1] + np.linalg.det(m[:2, :2]) + np.linalg.inv(m)[0, 1]
    return np.linalg.solve(m + np.tri(4), v) @ v + logs + np.linalg.cholesky(m)[2] @ v


def spectra(a, v):
    values, vectors = np.linalg.eigh(a.T @ a + np.diag(v))
    return values @ v + (vectors[:, 0] ** 2) @ OFFSETS + np.linalg.eigvalsh(a @ a.T)[0]


def library_formulas(a, v):
    odds = special.softmax(a, axis=1) * special.log_softmax(a) + special.erf(a) * special.expit(v)
    powers = np.linalg.matrix_power(a[:, :3], 2) + np.linalg.multi_dot([a, a.T, a[:, 1:]])
    sums = np.vecdot(odds, v) @ special.logsumexp(powers, 0) + special.logsumexp(v)
    return sums + np.trapezoid(a[0], v)


def python_numbers(a, v):
    x, y = float(a[0, 0]), v.tolist()[1]
    return math.sin(x) * y**2 + math.exp(x / (2 + y * y)) + max(x, y) + x % 0.3 + math.erf(y)


def zero_dimensional(a, v):
    total = np.array(v[0])
    total += a.sum()
    return np.asarray(total * total.reshape(1)[0])


# Writes


def writes_in_place(a, v):
    b = a * 2
    b += v
    b *= b
    b[0] = b[1] * v
    b[1:, 0] = np.sin(b[:-1, 0])
    b[2, 3] *= b[0, 0]
    return np.tanh(b / 9).sum()


def writes_to_arguments(a, v):
    a *= v
    v[1:] = np.cos(v[:-1])
    return (a * v).sum()


def writes_through_a_view(a, v):
    b = np.exp(a)
    row, flat = b[1], b.reshape(-1)
    before = row @ v
    flat[4:6] = v[:2] * before
    np.multiply(row, v, out=b[0])
    return (b * b).sum()


def scatters(a, v):
    b = np.zeros((3, 4))
    b[ROWS] = a[0] * v[:, None]
    np.add.at(b, (ROWS, ROWS), v)
    b[a > 0] = 0.5
    return (b * b * a).sum()


def writes_to_whichever(a, v):
    first, second = a[0] * 1, a[1] * 1
    chosen = first if v[0] > 0 else second
    chosen *= v
    return first @ np.sin(second)


def swaps_buffers(a, v):
    old, new = v.copy(), np.zeros(4)
    for _ in range(3):
        new[1:] = np.tanh(old[:-1] * a[0, 1:] + new[1:])
        old, new = new, old
    return old @ a[1] + new @ a[2]


def fills_rows(a, v):
    out = np.empty((4, 4))
    out[0] = v
    for t in range(1, 4):
        out[t] = np.tanh(out[t - 1] * a[t - 1])
    return (out**2).sum()


# Control flow


def branches(a, v):
    if a.sum() > 0:
        v = np.sin(v) * a[0]
    elif v[0] > 0:
        return a[0] @ v
    return (a @ v).max()


def recurrence(a, v):
    h = np.zeros(4)
    for row in a:
        h = np.tanh(a.T @ (a @ h) + row * v + h @ a.T @ a)
    return h.sum()


def until_it_converges(a, v):
    x = v * v + 1
    target = x + (a * a).sum(0)
    while np.abs(x * x - target).max() > 1e-13:
        x = (x + target / x) / 2
    return x @ OFFSETS


def nested_exits(a, v):
    total = 0
    for i in range(3):
        for j in range(i, 4):
            if a[i, j] < -0.8:
                break
            if v[j] < 0:
                continue
            total += a[i, j] * v[j]
            if total > 1.5:
                return total * total
        else:
            total = total * a[i, 0]
    return total + v[0]


def starts_as_none(a, v):
    h = None
    for row in a:
        h = row * v if h is None else np.sin(h) * row
    return h.sum()


def grows(a, v):
    x = v[:2]
    for row in a:
        x = np.concatenate([np.sin(x), row[:2] * x.sum()])
    return x @ x


def collects(a, v):
    states, costs = [v], []
    for t in range(20):
        states.append(np.tanh(states[-1] * a[t % 3] + states[t // 2]))
        costs.append(states[-1][0] * v[1])
    return np.stack(states).sum() + sum(costs) + np.array(costs)[3] ** 2


def updates_what_it_collected(a, v):
    rows = [None] * 70
    for t in range(70):
        rows[t] = a[t % 3] * v
    rows[int(v[0] > 0)] *= v
    return rows[0] @ rows[1]


def closures_and_generators(a, v):
    def scaled(row, by=2.0):
        return by * row @ v

    with np.errstate(over="ignore"):
        return sum(np.exp(scaled(row) / 4) for row in a)


CASES = {
    name: function
    for name, function in list(vars().items())
    if getattr(function, "__module__", None) == __name__
}
