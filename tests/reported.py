"""Small programs whose reports have one of everything."""

import numpy as np

import recursive

X = np.ones((4, 8), np.float32)


class Layer:
    def __init__(self):
        self.w, self.b = np.ones((8, 8), np.float32), np.zeros(8, np.float32)

    def forward(self, x):
        return np.tanh(x @ self.w + self.b)


class Net:
    def __init__(self):
        self.layers, self.calls, self.is_loud = [Layer(), Layer()], 0, False

    def forward(self, x):
        if x.ndim != 2 or x[0, 0] > 100:
            raise ValueError("too large")
        if self.is_loud:
            print(x)
        self.calls += 1
        for layer in self.layers:
            x = layer.forward(x) + x
        return np.exp(x).sum(axis=1)


def total_of(xs):
    total = 0
    for x in xs:
        total += x
    return total


@recursive.ignore
def opaque(x):
    return x


def mixed(x, steps):
    y = np.tanh(x * 2) + 1
    for _ in range(steps):
        y = opaque(y)
    z = np.sqrt(y) * 2
    return z.sum() + 1


def explained(target, *args, **options):
    return recursive.explain(recursive.script(target, **options), *args)
