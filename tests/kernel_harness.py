"""Run one kernel on NumPy arrays, with a random part of their layout hidden until run time."""

import ctypes

import numpy as np

from recursive.core.backends.llvm import ir, jit
from recursive.core.backends.llvm.emit import I64, POINTER, Code, Pointer, Strided

DTYPES = [np.dtype(code) for code in "?bBhHiIqQfdfdfd"]


class Kernel:
    """A function whose arguments are the int64 words that `word` has handed out."""

    def __init__(self, rng=None, hidden=0.0):
        self.rng, self.hidden = rng or np.random.default_rng(0), hidden
        self.module = ir.Module()
        function = ir.Function(self.module, "run", ir.VOID, [POINTER])
        self.code = Code(function)
        self.words, self.arrays = [], []

    def word(self, value):
        self.words.append(value)
        return Pointer(self.code, self.code.function.args[0], I64) + (len(self.words) - 1)

    def index(self, value):
        return self.word(value).load() if self.rng.random() < self.hidden else value

    def shape(self, sizes):
        return tuple(map(self.index, sizes))

    def array(self, array, shape):
        self.arrays.append(array)
        data = self.word(array.ctypes.data).load_pointer(array.dtype)
        strides = [stride // array.itemsize for stride in array.strides]
        return Strided(data, tuple(shape), tuple(s and self.index(s) for s in strides))

    def scalar(self, value):
        return self.array(np.array(value), ()).data.load()

    def functions(self):
        return [f.name for f in self.module.functions if not f.name.startswith(("llvm.", "run"))]

    def compile(self):
        self.code.give()
        self.loaded = jit.load(self.module, "run")
        words = (ctypes.c_int64 * len(self.words))(*self.words)
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.loaded.address)
        return lambda: function(words)

    def run(self):
        self.compile()()


def small_values(rng, shape, dtype):
    """Whole numbers, so that sums are exact in any order."""
    return rng.integers(*{"b": (0, 2), "u": (0, 7)}.get(dtype.kind, (-3, 4)), shape).astype(dtype)


def random_view(rng, shape, dtype, broadcast=True):
    """An array of `shape` inside a larger `base`: permuted, stepped, reversed or broadcast."""
    rank, plain = len(shape), rng.random() < 0.4
    order = np.arange(rank) if plain else rng.permutation(rank)
    steps = [1 if plain else rng.choice([1, 1, 1, 2, 3, -1, -2]) for _ in shape]
    sizes = [1 if broadcast and n and rng.random() < 0.15 else n for n in shape]
    room = [sizes[i] * abs(steps[i]) for i in order]
    base = small_values(rng, int(np.prod(room)) + 80, dtype)
    view = base[41:-39].reshape(room).transpose(np.argsort(order))
    view = view[(*(slice(None, None, step) for step in steps), ...)]
    return np.broadcast_to(view, shape) if broadcast else view
